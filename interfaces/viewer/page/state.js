// All that the page knows, and all that changes.
import { byId } from "./dom.js";

/** @type {string[] | null} */
const sharedStrings = JSON.parse(byId("strings").textContent);

/** @type {(key: string, value: unknown) => unknown} */
const unshared = (_key, value) =>
  typeof value === "string" && value.startsWith("~") ? sharedStrings?.[Number(value.slice(1))] : value;

/**
 * The data inside a saved page, in which `~12` stands for a shared string.
 * @type {Saved | null}
 */
export const saved = JSON.parse(byId("saved").textContent, unshared);

/** @type {PageState} */
export const state = {
  address: { view: "conversations" },
  ledger: null,
  verification: null,
  list: null,
  screen: null,
  typingTimer: undefined,
  scrollTimer: undefined,
  match: -1,
  reveals: location.search === "?reveal",
  hasMasked: false,
};
