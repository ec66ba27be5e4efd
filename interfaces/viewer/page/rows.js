// One row of a list. All rows have the same height.
import { linkTo } from "./address.js";
import { h } from "./dom.js";
import {
  briefMoment,
  briefNumber,
  count,
  dollars,
  duration,
  gapReason,
  moment,
  period,
  requestLine,
  timeBetween,
} from "./format.js";
import { highlighted, phraseAt } from "./phrase.js";
import { state } from "./state.js";
import { badge, evidenceClass, exchangeBadge, facts, standingBadge } from "./widgets.js";

/** A row has little room, so an excerpt starts at most so far before its phrase. */
const LETTERS_BEFORE_PHRASE = 12;

/** @param {Row} row */
export const rowKey = (row) => (row.type === "conversation" ? row.id : String(row.seq));

/** @param {Row} row */
export const placeOf = (row) => (row.type === "conversation" ? { open: row.id } : { seq: String(row.seq) });

/** @param {Row} row */
export function isSelected(row) {
  const { open, seq } = state.address;
  return row.type === "conversation" ? row.id === open : String(row.seq) === seq;
}

/** @param {string} excerpt */
function excerptOf(excerpt) {
  const skipped = phraseAt(excerpt) - LETTERS_BEFORE_PHRASE;
  return highlighted(h("span.excerpt", skipped > 0 ? `…${excerpt.slice(skipped)}` : excerpt));
}

/**
 * @param {{time: string, excerpt?: string | null}} row
 * @param {string} title
 * @param {Child[]} parts
 * @param {Child} badges
 */
function rowLines({ time, excerpt }, title, parts, badges) {
  return [
    h("span.line", h("span.what", title), h("time", { title: moment(time) }, briefMoment(time))),
    excerpt && excerptOf(excerpt),
    h("span.line", h("span.facts", facts(parts)), badges),
  ];
}

/** @param {string[]} warnings */
const warningBadge = (warnings) =>
  warnings.length > 0 && badge(warnings.length > 1 ? count(warnings.length, "warning") : warnings[0], "warn");

/** @type {(row: Conversation, secrets: Child) => Child} */
function conversationLines(row, secrets) {
  const total = row.input_tokens + row.output_tokens;
  const spent =
    row.cost_usd != null && !row.unpriced_calls ? dollars(row.cost_usd) : total > 0 && `${briefNumber(total)} tokens`;
  const ofTools = row.failed_tools > 0 && count(row.failed_tools, "tool error");
  const failure = row.failures > row.stopped ? `${count(row.failures - row.stopped, "call")} failed` : ofTools;
  const standing = standingBadge({
    isOpen: row.is_running,
    is_interrupted: row.is_interrupted,
    is_altered: row.is_altered,
    failure,
  });
  const erased = row.erased_turns > 0 && `${row.erased_turns} erased`;
  const parts = [count(row.turns, "turn"), erased, row.models.join(", "), spent, row.user];
  const badges = [secrets, warningBadge(Object.keys(row.warnings)), standing];
  return rowLines({ time: row.until, excerpt: row.excerpt }, row.question ?? "(no question)", parts, badges);
}

/** @type {(row: Exchange, secrets: Child) => Child} */
function exchangeLines(row, secrets) {
  const parts = [
    row.model ?? row.origin,
    row.status !== 200 && row.failure !== "error-status" && row.status,
    row.duration_micros != null && duration(row.duration_micros),
    row.erased && (row.in_store ? "in the store" : "erased"),
    row.replayed && "replay",
  ];
  return rowLines(row, row.gist ?? requestLine(row), parts, [
    secrets,
    warningBadge(row.warnings),
    exchangeBadge(row, row),
  ]);
}

/** @param {Gap} gap */
function gapLines({ time, until, exchanges, reason }) {
  const missed = exchanges == null ? "" : `${count(exchanges, "exchange")} missed, `;
  return [
    h(
      "span.line",
      h("strong.what", `Gap of ${timeBetween(time, until)}`),
      h("span.excerpt", missed + gapReason(reason)),
    ),
    h("span", period(time, until)),
  ];
}

/**
 * @param {Row} row
 * @param {Attributes} placing
 * @param {number} secretCount
 */
export function rowOf(row, placing, secretCount) {
  const key = rowKey(row);
  const link = { key, href: linkTo(placeOf(row)), "data-key": key, "aria-current": isSelected(row), ...placing };
  const secrets = secretCount > 0 && badge(secretCount > 1 ? `${secretCount} secrets` : "secret", "bad");
  switch (row.type) {
    case "conversation":
      return h("a.row.conversation", link, conversationLines(row, secrets));
    case "exchange":
      return h(`a.row.${row.outcome}`, link, exchangeLines(row, secrets));
    case "gap":
      return h("a.row.gap", link, gapLines(row));
    default:
      return h("a.row.event", link, rowLines(row, row.operation, [evidenceClass(row.evidence_class)], null));
  }
}
