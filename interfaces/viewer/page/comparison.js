// Two runs side by side, turn against turn. A run is a conversation or a session.
import { linkWith, moveTo } from "./address.js";
import { piecesOf } from "./diff.js";
import { fill, h } from "./dom.js";
import { briefMoment, cost, count, number, tokens } from "./format.js";
import { ask } from "./source.js";
import { state } from "./state.js";
import { turnOf } from "./turn.js";
import { awaited, badge, facts, fold, notice, quiet } from "./widgets.js";

const RUN_NAMES = ["first", "second"];

/**
 * @param {"a" | "b"} key
 * @param {string[]} sessions
 * @param {Conversation[]} conversations
 */
function runChooserOf(key, sessions, conversations) {
  const chosen = state.address[key] ?? "";
  /** @type {(value: string, label: string) => Child} */
  const option = (value, label) => h("option", { value, selected: value === chosen ? "" : null }, label);
  const isListed = conversations.some((it) => it.id === chosen) || sessions.some((it) => `session:${it}` === chosen);
  const titled = (/** @type {Conversation} */ it) =>
    option(it.id, `${briefMoment(it.time)}  ${it.question?.slice(0, 70) ?? it.id} (${count(it.turns, "turn")})`);
  const select = /** @type {HTMLSelectElement} */ (
    h(
      "select",
      { name: key, onchange: () => moveTo(linkWith({ [key]: select.value })) },
      !isListed && option(chosen, chosen || "Choose…"),
      sessions.length > 0 &&
        h(
          "optgroup",
          { label: "Sessions" },
          sessions.map((it) => option(`session:${it}`, it)),
        ),
      h("optgroup", { label: "Latest conversations" }, conversations.map(titled)),
    )
  );
  return h("label", key === "a" ? "First run" : "Second run", select);
}

/** @param {Run} run */
function runTotalsOf({ totals }) {
  const uncounted = totals.calls_without_counts;
  const parts = [
    count(totals.calls, "call"),
    uncounted < totals.calls && `tokens: ${tokens(totals)}`,
    uncounted > 0 && `${number(uncounted)} with no count`,
     cost(totals),
  ];
  return h("p.facts", facts(parts), totals.failures > 0 && badge(`${number(totals.failures)} failed`, "bad"));
}

/**
 * @param {(number | null)[]} places
 * @param {boolean | null} isSame
 */
function likenessOf(places, isSame) {
  if (places.includes(null)) return badge(`only in the ${RUN_NAMES[places[0] == null ? 1 : 0]} run`, "warn");
  if (isSame == null) return badge("an answer is missing", "warn");
  return isSame ? badge("the same answer") : badge("the answers differ", "warn");
}

/** @param {Comparison} comparison */
function sideBySide({ runs, pairs: paired }) {
  const pair = (/** @type {Pair} */ { places, is_same_answer, pieces }) => {
    return h(
      "section.pair",
      h("div.bar", likenessOf(places, is_same_answer)),
      h(
        "div.sides",
        places.map((at, side) => h("div", { "data-run": RUN_NAMES[side] }, at != null && turnOf(runs[side].turns[at]))),
      ),
      pieces.length > 0 && fold("The words that differ", () => piecesOf(pieces)),
    );
  };
  const same = paired.filter((it) => it.is_same_answer).length;
  return [
    h("div.sides", runs.map(runTotalsOf)),
    runs.some((run) => run.is_cut) && notice("A run is too long to compare in full, so only a part of it is here."),
    h("p", h("strong", `The answer is the same in ${number(same)} of ${count(paired.length, "step")}.`)),
    paired.map(pair),
  ];
}

/** @implements {PaneScreen} */
export class ComparisonScreen {
  choosers = h("div.sides.choosers");
  result = h("div");
  element = h("div.sheet.comparison", h("h2", "Compare two runs"), this.choosers, this.result);

  async load() {
    const [sessions, { entries }] = await Promise.all([ask("sessions"), ask("conversations")]);
    const conversations = entries.filter((row) => row.type === "conversation");
    fill(this.choosers, runChooserOf("a", sessions, conversations), runChooserOf("b", sessions, conversations));
    this.follow();
  }

  follow() {
    const { a, b } = state.address;
    for (const select of this.choosers.querySelectorAll("select")) select.value = state.address[select.name] ?? "";
    const hint = "Choose two conversations, or two sessions that were named with --session.";
    fill(this.result, a && b ? awaited(ask("comparison", { a, b }), sideBySide) : quiet(hint));
  }
}
