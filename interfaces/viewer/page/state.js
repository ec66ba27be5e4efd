// All that the page knows, and all that changes.

const MOST_CHOICES = 10_000;

/** @param {string} id */
const embedded = (id) => document.getElementById(id)?.textContent ?? "null";

/** @type {string[] | null} */
const sharedStrings = JSON.parse(embedded("strings"));

/** @type {(key: string, value: unknown) => unknown} */
const unshared = (_key, value) =>
  typeof value === "string" && value.startsWith("~") ? sharedStrings?.[Number(value.slice(1))] : value;

/**
 * The data inside a saved page, in which `~12` stands for a shared string.
 * @type {Saved | null}
 */
export const saved = JSON.parse(embedded("saved"), unshared);

/** @type {PageState} */
export const state = {
  address: { view: "conversations" },
  ledger: null,
  version: 0,
  clockLead: 0,
  verification: null,
  list: null,
  choices: new Map(),
  place: { key: "", top: 0, isSettled: false, isFollowing: false, match: -1 },
  typingTimer: undefined,
  scrollTimer: undefined,
  reveals: location.search === "?reveal",
  hasMasked: false,
};

/** @type {(path: string, choice: unknown) => void} */
export function remember(path, choice) {
  state.choices.delete(path);
  state.choices.set(path, choice);
  if (state.choices.size > MOST_CHOICES) state.choices.delete(state.choices.keys().next().value ?? "");
}
