// The reader's place in the pane: where a screen opens, and where it stays while the screen changes.
import { noteInAddress } from "./address.js";
import { allIn, byId, draw, h } from "./dom.js";
import { count, number } from "./format.js";
import { remember, state } from "./state.js";

const NEAR_THE_END = 4;
const THE_END = 1e9;
const SCROLL_PAUSE = 150;
const pane = byId("pane");

const isAtEnd = () => pane.scrollHeight - pane.scrollTop - pane.clientHeight < NEAR_THE_END;
const allMatches = () => allIn(pane, "mark.match");

/** @param {Element} element */
function isInView(element) {
  const [box, view] = [element, pane].map((it) => it.getBoundingClientRect());
  return box.bottom > view.top + NEAR_THE_END && box.top < view.bottom;
}

/** The turn that the address names, by its number or by its call. */
function chosenTurn() {
  const { turn, call } = state.address;
  const isChosen = (/** @type {HTMLElement} */ { dataset }) => (turn ? dataset.turn === turn : dataset.call === call);
  return turn || call ? allIn(pane, ".turns > .turn").find(isChosen) : undefined;
}

/** @param {HTMLElement} mark */
function showMatch(mark) {
  state.place.match = allMatches().indexOf(mark);
  mark.scrollIntoView({ block: "center", inline: "nearest" });
}

/** Goes to where the reader left this screen, or to the chosen turn, or to the first match, or to a growing end. */
function goToStart() {
  const left = state.choices.get(state.place.key);
  const turn = chosenTurn();
  const mark = /** @type {HTMLElement | null} */ ((turn ?? pane).querySelector("mark.match"));
  pane.scrollTop = left ?? 0;
  if (left !== undefined && (!turn || left === THE_END || isInView(turn))) return;
  if (mark) showMatch(mark);
  else if (turn?.previousSibling) turn.scrollIntoView();
  else pane.scrollTop = !turn && pane.querySelector("[data-growing=true]") ? THE_END : 0;
}

/**
 * The address has changed.
 * @param {string} key Stands for what is scrolled through.
 */
export function arriveAt(key) {
  if (key === state.place.key) state.place.isSettled = false;
  else state.place = { key, top: 0, isSettled: false, isFollowing: false, match: -1 };
}

/** @param {boolean} isByReader Whether the pane changed because the reader opened or closed something. */
export function keepPlace(isByReader) {
  const { place } = state;
  // The browser tells of scrolling only at the next frame, which may come after this change.
  const hasScrolledAway = pane.scrollTop < place.top - 1;
  if (isByReader) place.isSettled = true;
  if (!place.isSettled) {
    goToStart();
    place.isSettled = !pane.querySelector("[aria-busy]");
  } else if (place.isFollowing && !isByReader && !hasScrolledAway) {
    pane.scrollTop = THE_END;
  } else if (Math.abs(pane.scrollTop - place.top) > 1) {
    remember(place.key, pane.scrollTop);
  }
  notePosition();
  drawMatches();
}

function notePosition() {
  state.place.top = pane.scrollTop;
  state.place.isFollowing = isAtEnd() && pane.querySelector("[data-growing]") !== null;
}

/** Keeps the address at a turn that is in view, so that loading the page again shows the same. */
function noteTurn() {
  // The reader may have moved to a screen that is still loading, and so is not yet where they left it.
  if (!state.place.isSettled) return;
  const chosen = chosenTurn();
  const first = chosen && isInView(chosen) ? null : allIn(pane, ".turns > .turn").find(isInView);
  if (!first) return;
  noteInAddress({ turn: pane.scrollTop > 0 ? first.dataset.turn : "", call: "" });
  dispatchEvent(new Event("changed"));
}

/** @param {number} turn */
export function showTurn(turn) {
  noteInAddress({ turn: String(turn), call: "" });
  state.place.isSettled = true;
  const element = chosenTurn();
  element?.scrollIntoView();
  element?.focus({ preventScroll: true });
  remember(state.place.key, pane.scrollTop);
  notePosition();
  dispatchEvent(new Event("changed"));
}

/** @param {number} by */
export function stepMatch(by) {
  const marks = allMatches();
  if (!marks.length) return;
  state.place.isSettled = true;
  const from = state.place.match < 0 && by < 0 ? 0 : state.place.match;
  showMatch(marks[(from + by + marks.length) % marks.length]);
  drawMatches();
}

function drawMatches() {
  const { text, seq, open } = state.address;
  if (!text?.trim() || !(seq || open)) return draw(byId("matches"));
  const marks = allMatches();
  const { match, isSettled } = state.place;
  for (const [at, mark] of marks.entries()) mark.classList.toggle("current", at === match);
  const more = pane.querySelector("[data-more-matches]") ? " or more" : "";
  const found = `${match >= 0 ? `${number(match + 1)} of ` : ""}${count(marks.length, "match", "matches")}${more}`;
  /** @type {(name: string, by: number) => Child} */
  const button = (name, by) => h("button.small", { onclick: () => stepMatch(by) }, name);
  const none = isSettled && h("span", seq ? "No match in this tab" : "No match in this conversation");
  draw(byId("matches"), marks.length ? [h("span", found), button("Previous", -1), button("Next", 1)] : none);
}

export function watchPlace() {
  pane.addEventListener("drawn", (event) => keepPlace(/** @type {CustomEvent} */ (event).detail.isByReader));
  /** @type {number | undefined} */
  let timer;
  pane.onscroll = () => {
    if (Math.abs(pane.scrollTop - state.place.top) <= 1) return;
    state.place.isSettled = true;
    notePosition();
    const isWatching = state.place.isFollowing && pane.querySelector("[data-growing=true]");
    remember(state.place.key, isWatching ? THE_END : pane.scrollTop);
    clearTimeout(timer);
    timer = setTimeout(noteTurn, SCROLL_PAUSE);
  };
}
