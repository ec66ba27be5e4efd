// What fills the model's window, turn by turn, and where a conversation's time went.
import { chartOf, legendOf, splitBarOf } from "./charts.js";
import { h } from "./dom.js";
import { briefNumber, count, dollars, duration, number } from "./format.js";
import { showTurn } from "./place.js";
import { ask } from "./source.js";
import { awaited, firstFew, fold, quiet, tableOf } from "./widgets.js";

/** @type {Record<string, string>} */
const PART_NAMES = {
  system: "System prompt",
  tool: "Tool definitions",
  "tool-result": "Tool results",
  user: "User's text",
  assistant: "Answers",
  reasoning: "Reasoning",
  image: "Images",
  other: "Other",
};
const PARTS = Object.keys(PART_NAMES);
const ITEMS_AT_FIRST = 15;
const NAME_LETTERS = 60;
const MOST_TURN_BARS = 150;

/** @param {Timeline} timeline */
export function timelineOf({ model_micros, waiting_micros, tool_micros, user_micros }) {
  const names = ["Model", "Waiting for the server", "Tools", "User"];
  const times = [model_micros, waiting_micros, tool_micros, user_micros];
  return splitBarOf(
    names.map((name, at) => [name, times[at] || null]),
    duration,
  );
}

/**
 * A long conversation has one bar for several turns: a turn that missed the cache, or else the last of them.
 * @param {ContextTurn[]} turns
 */
function tellingTurns(turns) {
  const step = Math.ceil(turns.length / MOST_TURN_BARS);
  return Array.from({ length: Math.ceil(turns.length / step) }, (_, at) => {
    const some = turns.slice(at * step, (at + 1) * step);
    return some.find((turn) => turn.cache_miss) ?? some[some.length - 1];
  });
}

/** @param {Context} context */
function growthOf({ turns, totals, unused_tools }) {
  const bars = tellingTurns(turns).map((turn) => ({
    label: `Turn ${turn.number}`,
    values: PARTS.map((part) => turn.parts[part] ?? 0),
    remark: turn.cache_miss && `cache miss: ${turn.cache_miss}`,
    onclick: () => showTurn(turn.number),
  }));
  const names = Object.values(PART_NAMES);
  const rows = totals.map((it) => [
    PART_NAMES[it.part],
    number(it.tokens),
    it.cost_usd == null ? "–" : dollars(it.cost_usd),
  ]);
  const inAll = () => [
    tableOf("Tokens by part", ["part", "tokens in", "cost"], rows),
    unused_tools.length > 0 && quiet(`${count(unused_tools.length, "tool")} never called: ${unused_tools.join(", ")}`),
  ];
  return [
    legendOf(names, bars),
    chartOf("tokens in each request", names, bars, briefNumber, number),
    fold("What each part took over all turns", inAll, "part-totals"),
  ];
}

/**
 * @param {Conversation} conversation
 * @param {number} ended How many of its calls have ended.
 */
export function explanationOf({ id, timeline, cache_hit_rate: rate }, ended) {
  const content = () => [
    awaited(
      () => ask("context", { id }),
      (context) => context && growthOf(context),
      { version: ended },
    ),
    h("h3", "Where the time went"),
    timelineOf(timeline),
  ];
  const cached = rate != null && ` (${Math.round(100 * rate)}% of the input was cached)`;
  return fold(["Tokens and time", cached], content, "explanation", true);
}

/** @param {Context | null} context */
function itemsOf(context) {
  if (!context) return quiet("Its request cannot be read.");
  const { context: items, turns, input_tokens: counted, context_window: room } = context;
  const parts = turns[turns.length - 1].parts;
  const row = (/** @type {ContextItem} */ { part, name, tokens, estimated }) => [
    name.length > NAME_LETTERS ? `${name.slice(0, NAME_LETTERS)}…` : name || "(no text)",
    PART_NAMES[part],
    `${estimated ? "~" : ""}${number(tokens)}`,
  ];
  const total = counted == null ? "The server gave no count" : `The server counted ${count(counted, "token")}`;
  return [
    h("h3", total, room && ` of a window of ${number(room)}`),
    splitBarOf(
      PARTS.map((part) => [PART_NAMES[part], parts[part] || null]),
      number,
    ),
    firstFew(items, ITEMS_AT_FIRST, (some) => tableOf("The largest items", ["item", "part", "tokens"], some.map(row))),
    quiet("~ marks an estimate."),
  ];
}

/** @param {Shown} shown */
export const contextOf = ({ seq, event_count }) =>
  awaited(() => ask("context", { seq: String(seq) }), itemsOf, { version: event_count });
