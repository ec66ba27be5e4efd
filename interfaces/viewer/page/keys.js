// The keyboard.
import { linkTo, moveTo } from "./address.js";
import { allIn, byId } from "./dom.js";
import { linkBack } from "./pane.js";
import { stepMatch } from "./place.js";
import { isSelected, placeOf } from "./rows.js";
import { state } from "./state.js";

/** @param {number} by */
function stepRow(by) {
  const { list, address } = state;
  if (list?.view !== address.view) return;
  const selected = list.rows.findIndex(isSelected);
  const top = list.topRow();
  const place = selected < 0 && top ? list.rows.indexOf(top) : selected + by;
  const row = list.rows[place];
  if (!row) return;
  const hadFocus = byId("rows").contains(document.activeElement);
  list.reveal(place);
  moveTo(linkTo({ ...placeOf(row), tab: address.tab }));
  if (hadFocus) allIn(byId("rows"), "[aria-current=true]")[0]?.focus();
}

/** @param {string} link */
const visit = (link) => () => location.assign(link);

/** @param {KeyboardEvent} event */
export function onKey(event) {
  const focused = /** @type {HTMLElement} */ (event.target);
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog")) return;
  if (focused.matches("input, select")) {
    if (event.key === "Escape") focused.blur();
    return;
  }
  /** @type {Record<string, () => unknown>} */
  const actions = {
    j: () => stepRow(1),
    k: () => stepRow(-1),
    n: () => stepMatch(1),
    N: () => stepMatch(-1),
    "/": () => byId("search").focus(),
    c: visit(linkTo({ view: "conversations" })),
    e: visit(linkTo({ view: "exchanges" })),
    o: visit(linkTo({ view: "overview" })),
    Escape: visit(linkBack()),
  };
  if (focused.matches(".row")) Object.assign(actions, { ArrowDown: actions.j, ArrowUp: actions.k });
  for (const [at, tab] of allIn(byId("pane"), ".tabs a").entries()) {
    actions[at + 1] = () => moveTo(String(tab.getAttribute("href")));
  }
  if (!actions[event.key]) return;
  event.preventDefault();
  actions[event.key]();
}
