// Two runs side by side, turn against turn. A run is a conversation or a session.
import { linkWith, moveTo } from "./address.js";
import { piecesOf } from "./diff.js";
import { h, Widget } from "./dom.js";
import { briefMoment, cost, count, number, tokens } from "./format.js";
import { ask } from "./source.js";
import { state } from "./state.js";
import { turnOf } from "./turn.js";
import { awaited, badge, facts, fold, notice, quiet } from "./widgets.js";

const RUN_NAMES = ["first", "second"];

/** @param {string} text */
async function findRuns(text) {
  const [sessions, { entries, more }] = await Promise.all([ask("sessions"), ask("conversations", { text })]);
  return {
    sessions: sessions.filter((name) => name.toLowerCase().includes(text.trim().toLowerCase())),
    conversations: entries.filter((row) => row.type === "conversation"),
    more,
  };
}

/**
 * @param {"a" | "b"} key
 * @param {string} label
 * @param {Awaited<ReturnType<typeof findRuns>>} runs
 */
function runListOf(key, label, { sessions, conversations, more }) {
  const chosen = state.address[key] ?? "";
  /** @type {(value: string, label: string) => Child} */
  const option = (value, label) => h("option", { key: value, value }, label);
  const isListed = conversations.some((it) => it.id === chosen) || sessions.some((it) => `session:${it}` === chosen);
  const titled = (/** @type {Conversation} */ it) =>
    option(it.id, `${briefMoment(it.time)}  ${it.question?.slice(0, 70) ?? it.id} (${count(it.turns, "turn")})`);
  const onchange = (/** @type {any} */ event) => moveTo(linkWith({ [key]: event.target.value }));
  const found = `${number(conversations.length + sessions.length)}${more ? " or more" : ""}`;
  return h(
    "select",
    { name: key, value: chosen, onchange, "aria-label": label },
    !isListed && option(chosen, chosen || `Choose from ${found}…`),
    sessions.length > 0 &&
      h(
        "optgroup",
        { label: "Sessions" },
        sessions.map((it) => option(`session:${it}`, it)),
      ),
    h(
      "optgroup",
      { label: more ? "Latest conversations; search for others" : "Conversations" },
      conversations.map(titled),
    ),
  );
}

/** @type {(key: "a" | "b", label: string) => Child} */
const runChooserOf = (key, label) =>
  new Widget("chooser", (self) => {
    const text = self.choice ?? "";
    const oninput = (/** @type {any} */ event) => self.choose(event.target.value);
    return h(
      "div.stack",
      h(
        "label",
        label,
        h("input", { type: "search", name: `find-${key}`, placeholder: "Search", value: text, oninput }),
      ),
      awaited(
        () => findRuns(text),
        (runs) => runListOf(key, label, runs),
        { subject: text },
      ),
    );
  });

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

/** @param {Pair} pair */
function likenessOf({ places, is_same_answer, is_unfinished }) {
  if (places.includes(null)) return badge(`only in the ${RUN_NAMES[places[0] == null ? 1 : 0]} run`, "warn");
  if (is_unfinished) return badge("an answer did not finish", "warn");
  if (is_same_answer == null) return badge("an answer is missing", "warn");
  return is_same_answer ? badge("the same answer") : badge("the answers differ", "warn");
}

/** @param {Comparison} comparison */
function sideBySide({ runs, pairs: paired }) {
  const { a, b } = state.address;
  /** @type {(at: number | null, side: number) => Child} */
  const half = (at, side) =>
    h("div", { "data-run": RUN_NAMES[side] }, at != null && turnOf(runs[side].turns[at], { view: "exchanges", a, b }));
  const pair = (/** @type {Pair} */ pair) =>
    h(
      "section.pair",
      h("div.bar", likenessOf(pair)),
      h("div.sides", pair.places.map(half)),
      pair.pieces.length > 0 && fold("The words that differ", () => piecesOf(pair.pieces)),
    );
  const same = paired.filter((it) => it.is_same_answer).length;
  return [
    h("div.sides", runs.map(runTotalsOf)),
    runs.some((run) => run.is_cut) && notice("A run is too long to compare in full, so only a part of it is here."),
    h("p", h("strong", `The answer is the same in ${number(same)} of ${count(paired.length, "step")}.`)),
    paired.map(pair),
  ];
}

export function comparisonScreen() {
  const { a, b } = state.address;
  const hint = "Choose two conversations, or two sessions that were named with --session.";
  return h(
    "div.sheet.comparison",
    h("h2", "Compare two runs"),
    h("div.sides.choosers", runChooserOf("a", "First run"), runChooserOf("b", "Second run")),
    a && b
      ? h(
          "div",
          { key: `${a} ${b}` },
          awaited(() => ask("comparison", { a, b }), sideBySide),
        )
      : quiet(hint),
  );
}
