// The address holds the whole view, as in `#exchanges?model=llama*&seq=12&tab=timing`.
import { saved, state } from "./state.js";

const VIEWS = ["conversations", "exchanges", "overview", "compare"];
const FILTER_NAMES =
  "text conversation model outcome warning since until user app client session host path status".split(" ");

/** @returns {Address} */
export function readAddress() {
  const [, place, query] = location.hash.match(/^#?([^?]*)\??(.*)/s) ?? [];
  const rest = Object.fromEntries(new URLSearchParams(query));
  if (state.ledger?.shows_only_totals) return { ...rest, view: "overview" };
  if (VIEWS.includes(place)) return { ...rest, view: place };
  if (looksLikeId(place)) return { view: "exchanges", id: place };
  return { ...rest, view: state.ledger?.has_conversations === false ? "exchanges" : "conversations" };
}

/** @param {string} text */
export const looksLikeId = (text) => /^([0-9a-f]{8,16}|sha256:[0-9a-f]{64})$/i.test(text.trim());

/** @param {Address} address */
function spell({ view, ...rest }) {
  const given = /** @type {string[][]} */ (Object.entries(rest).filter(([, value]) => value));
  return given.length ? `#${view}?${new URLSearchParams(given)}` : `#${view}`;
}

/** A saved page knows only the first two filters, and a link for totals only those that give nothing away. */
export function filterNames() {
  if (state.ledger?.shows_only_totals) return ["since", "until", "model", "user"];
  return saved ? FILTER_NAMES.slice(0, 2) : FILTER_NAMES;
}

/** The search and the filters that are in force. */
export function activeFilters() {
  const given = filterNames().filter((name) => state.address[name]?.trim());
  return /** @type {Query} */ (Object.fromEntries(given.map((name) => [name, state.address[name]])));
}

/**
 * Another place, under the same filters.
 * @param {Partial<Address>} place
 */
export const linkTo = (place) => spell({ view: state.address.view, ...activeFilters(), ...place });

/**
 * This place, with something changed.
 * @param {Partial<Address>} changes
 */
export const linkWith = (changes) => spell({ ...state.address, ...changes });

/**
 * Takes effect at once, unlike assigning to `location`, and adds no step to the history.
 * @param {string} link
 */
export function moveTo(link) {
  history.replaceState(null, "", link);
  dispatchEvent(new HashChangeEvent("hashchange"));
}

/**
 * Notes what is already on the screen.
 * @param {Partial<Address>} changes
 */
export function noteInAddress(changes) {
  const link = linkWith(changes);
  if (link === linkWith({})) return;
  state.address = { ...state.address, ...changes };
  history.replaceState(null, "", link);
}
