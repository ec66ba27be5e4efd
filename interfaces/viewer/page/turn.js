// One turn of a conversation: what was new in its request, and its answer.
import { linkTo } from "./address.js";
import { piecesOf } from "./diff.js";
import { h } from "./dom.js";
import { count, dollars, duration, tokens } from "./format.js";
import { greying, messageOf } from "./message.js";
import { ask } from "./source.js";
import { saved } from "./state.js";
import { awaited, badge, exchangeBadge, facts, fold, problem, quiet, silenceOf, textBlock } from "./widgets.js";

/** @type {Record<string, string>} */
const RELATIONS = {
  repeats: "asks the same again",
  varies: "asks again, with changes",
  branches: "goes on from an earlier turn",
  restarts: "starts from a new history",
};

/** In microseconds. */
const NOTABLE_PAUSE = 500_000;

/** @param {Turn} turn */
export const isRunningTurn = (turn) => turn.exchange.outcome === "open" && !turn.is_interrupted;

/** @param {Warning} warning */
export function warningOf({ warning, message, difference, pieces, caused_by }) {
  const cause = (/** @type {string} */ id) => [
    " ",
    h("a", { href: linkTo({ view: "exchanges", id }) }, `Open ${id.slice(0, 8)}`),
  ];
  return h(
    "div.notice.warning",
    h("p", h("strong", warning), " ", message, !saved && caused_by.map(cause)),
    difference && piecesOf(pieces),
  );
}

/** @param {InputChange} change */
function changeOf({ kind, part, before, after }) {
  const passage = (/** @type {string} */ label, /** @type {string | null} */ text) =>
    text != null && h("div.field.lines", h("span.name", label), textBlock(text, "pre", 1200, 12));
  return h(
    "article.message.change",
    h("div.bar", badge(kind, "warn"), h("h3.role", part)),
    h("div.fields", passage("was", before), passage("now", after)),
    before == null && after == null && quiet("The change is in a masked secret, or in data that is not shown."),
  );
}

/**
 * The messages that a turn lost were shown with earlier turns, where the model did see them.
 * @param {Turn} turn
 */
function lostHistoryOf({ exchange, unseen_messages }) {
  const lost = (/** @type {Shown} */ shown) => {
    const messages = shown.call?.messages ?? [];
    return greying(messages, shown).map((options, place) => options.isUnseen && messageOf(messages[place], options));
  };
  const summary = `About ${count(unseen_messages, "earlier message")} that the model never saw in this turn`;
  return fold(summary, () => awaited(() => ask("exchange", { seq: String(exchange.seq) }), lost), "history");
}

/**
 * @param {Turn} turn
 * @param {string} link Leads to its exchange.
 */
function turnLineOf(turn, link) {
  const { exchange } = turn;
  const { tool_micros, user_micros, waiting_micros } = turn.timeline;
  const price = exchange.socket_calls == null && exchange.cost_usd != null && dollars(exchange.cost_usd);
  return h(
    "div.turn-line",
    h("a", { href: link, title: "Open its exchange" }, `Turn ${turn.number}`),
    facts([
      turn.thread > 0 && `thread ${turn.thread + 1}`,
      RELATIONS[turn.relation],
      exchange.model,
      tokens(turn),
      price,
      turn.duration_micros != null && duration(turn.duration_micros),
      waiting_micros > NOTABLE_PAUSE && `waited ${duration(waiting_micros)}`,
      tool_micros > NOTABLE_PAUSE && `after ${duration(tool_micros)} in tools`,
      user_micros > NOTABLE_PAUSE && `after ${duration(user_micros)} with the user`,
      exchange.replayed && "replay",
    ]),
    exchangeBadge(exchange, turn),
  );
}

/**
 * Without `results`, each result is drawn where it was sent, and not beside its call.
 * @param {Turn} turn
 * @param {Partial<Address>} origin Where going back from its exchange leads.
 * @param {Message[]} [results] Of its tool calls.
 */
export function turnOf(turn, origin, results) {
  const { exchange, messages, answer } = turn;
  const isWholeRequest = messages.length > turn.unseen_messages && ["starts", "restarts"].includes(turn.relation);
  const options = greying(messages, isWholeRequest ? turn : { ...turn, unseen_messages: 0 });
  const isBesideItsCall = (/** @type {number} */ at) => results && messages[at].result_of && !options[at].cut;
  return h(
    turn.thread > 0 ? "section.turn.aside" : "section.turn",
    { "data-turn": turn.number, "data-call": exchange.id, tabindex: -1 },
    turn.changes.map(changeOf),
    messages.map((message, at) => !isBesideItsCall(at) && messageOf(message, options[at])),
    turnLineOf(turn, linkTo({ ...origin, seq: String(exchange.seq) })),
    turn.warnings.map(warningOf),
    turn.unseen_messages > 0 && !isWholeRequest && lostHistoryOf(turn),
    answer && messageOf(answer, { isAnswer: true, isRunning: isRunningTurn(turn), results }),
    turn.problem && (turn.was_stopped ? quiet : problem)(turn.problem),
    isRunningTurn(turn) && quiet(silenceOf(turn.heard_at, "The answer is still arriving.")),
    turn.is_altered
      ? problem("A record of this call was altered or removed.")
      : turn.is_interrupted && quiet("The record ends here, before the answer did."),
    exchange.erased && quiet(exchange.in_store ? "Its content is in the store." : "Its content was erased."),
  );
}
