// Counts the occurrences of the phrase in the pane, and goes from one to the next.
import { byId, fill, h } from "./dom.js";
import { count, number } from "./format.js";
import { matchesIn } from "./phrase.js";
import { state } from "./state.js";

/** @param {number} by */
export function stepMatch(by) {
  const marks = matchesIn(byId("pane"));
  if (!marks.length) return;
  for (const mark of marks) mark.classList.remove("current");
  state.match = (state.match + by + marks.length) % marks.length;
  marks[state.match].classList.add("current");
  marks[state.match].scrollIntoView({ block: "center" });
  drawMatches();
}

/** The first time that a screen has any, goes to the first. */
export function drawMatches() {
  const { text, seq, open, turn } = state.address;
  const bar = byId("matches");
  if (!text?.trim() || !(seq || open)) return void fill(bar);
  const total = matchesIn(byId("pane")).length;
  if (total && state.match < 0 && !turn) return stepMatch(1);
  const more = byId("pane").querySelector(".has-more-matches") ? " or more" : "";
  const place = state.match >= 0 ? `${number(state.match + 1)} of ` : "";
  const elsewhere = seq ? "No match in this tab" : "No match in these messages";
  if (!bar.firstChild) {
    const button = (/** @type {string} */ name, /** @type {number} */ by) =>
      h("button.small", { onclick: () => stepMatch(by) }, name);
    fill(bar, h("span"), button("Previous", -1), button("Next", 1));
  }
  fill(
    /** @type {HTMLElement} */ (bar.firstChild),
    total ? place + count(total, "match", "matches") + more : elsewhere,
  );
  for (const button of bar.querySelectorAll("button")) button.hidden = total < 2;
}
