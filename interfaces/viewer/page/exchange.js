// One entry: what it is, then its tabs.
import { linkTo, linkWith } from "./address.js";
import { bodiesOf } from "./body.js";
import { callOf, socketOf } from "./call.js";
import { contextOf } from "./context.js";
import { diffOf } from "./diff.js";
import { h } from "./dom.js";
import { eventContentOf, evidenceOf } from "./evidence.js";
import {
  count,
  dollars,
  duration,
  gapReason,
  moment,
  number,
  period,
  requestLine,
  timeBetween,
  tokens,
} from "./format.js";
import { highlighted } from "./phrase.js";
import { ask } from "./source.js";
import { saved, state } from "./state.js";
import { timingOf } from "./timing.js";
import { warningOf } from "./turn.js";
import {
  awaited,
  copyButton,
  evidenceClass,
  exchangeBadge,
  facts,
  notice,
  problem,
  quiet,
  titledCode,
} from "./widgets.js";

/** @param {Shown} shown */
const isStillRunning = (shown) => shown.type === "exchange" && shown.outcome === "open" && !shown.is_interrupted;

/** @param {Shown} shown */
function headsOf(shown) {
  return shown.heads.map((head, at) => {
    const side = at === 0 ? "Request" : "Response";
    if (!head) return null;
    if (head.problem != null) return h("section", h("h3", side), problem(head.problem));
    const remarks = [head.masked && h("span", "credentials masked"), head.decoded && h("span", "decoded from HTTP/2")];
    return titledCode([side, remarks], `${side.toLowerCase()} head`, head.text);
  });
}

/** @param {Shown} shown */
function tabsOf(shown) {
  const { call, websocket_messages: messages, arrivals } = shown;
  /** @type {[name: string, label: string, build: () => Child][]} */
  const tabs = [];
  if (call) tabs.push(["conversation", "Messages", () => callOf(shown, call, isStillRunning(shown))]);
  if (messages) tabs.push(["messages", "Messages", () => socketOf(messages, shown.socket_message_count ?? 0)]);
  if (shown.type === "event") tabs.push(["content", "Content", () => eventContentOf(shown)]);
  if (shown.type === "exchange") {
    tabs.push(["bytes", "Bodies", () => bodiesOf(shown)], ["heads", "Heads", () => headsOf(shown)]);
    if (arrivals?.length) tabs.push(["timing", "Timing", () => timingOf(shown, arrivals, isStillRunning(shown))]);
  }
  if (call) tabs.push(["diff", "Diff", () => diffOf(shown)]);
  tabs.push(["evidence", "Evidence", () => evidenceOf(shown)]);
  if (call?.messages.length && !saved) tabs.push(["context", "Context", () => contextOf(shown)]);
  return tabs;
}

/** @param {Exchange & Detail} shown */
function valuesOf(shown) {
  const observed = [
    shown.status && `status ${shown.status}`,
    shown.duration_micros != null && duration(shown.duration_micros),
    shown.remote_host != null && `passed on to ${shown.remote_host}`,
    shown.streamed && shown.first_token_micros != null && `first token ${duration(shown.first_token_micros)}`,
    shown.client && `from ${shown.client}`,
  ];
  const declared = [
    shown.model && highlighted(h("span", shown.model)),
    tokens(shown) && `tokens: ${tokens(shown)}`,
    shown.cached_input_tokens && `${number(shown.cached_input_tokens)} cached`,
    shown.finish_reason && ["ended by ", h("span", shown.finish_reason)],
    shown.user && ["user ", h("span", shown.user)],
  ];
  const derived = [shown.cost_usd != null && `cost ${dollars(shown.cost_usd)}`];
  /** @type {(word: string, parts: Child[]) => Child} */
  const line = (word, parts) =>
    parts.some(Boolean) && h("p.values", evidenceClass(word), h("span.facts", facts(parts)));
  return [line("OBSERVED", observed), line("DECLARED", declared), line("DERIVED", derived)];
}

/** @param {Shown} shown */
function summaryOf(shown) {
  if (shown.type === "gap") {
    const missed =
      shown.exchanges == null ? "Traffic may be missing" : `${count(shown.exchanges, "exchange")} went unrecorded`;
    const when = `${period(shown.time, shown.until)} (${timeBetween(shown.time, shown.until)})`;
    return [h("h2", "Gap in the record"), notice(`${missed} from ${when}: ${gapReason(shown.reason)}.`)];
  }
  if (shown.type !== "exchange") return [h("h2", shown.operation ?? "A run"), quiet(moment(shown.time))];
  const { id, conversation } = shown;
  const trouble = shown.unreadable ?? shown.problem;
  const isDamaged = shown.events.some((event) => event.artifacts.some((artifact) => artifact.check === "FAILED"));
  const hasTranscript = conversation && (!saved || conversation in saved.transcripts);
  return [
    highlighted(h("h2", requestLine(shown))),
    h(
      "div.bar",
      h(
        "p.facts",
        facts([
          moment(shown.time),
          shown.origin && highlighted(h("span", shown.origin)),
          shown.session,
          id.slice(0, 8),
        ]),
        exchangeBadge(shown, shown),
      ),
      h(
        "span.actions",
        hasTranscript &&
          h("a.small", { href: linkTo({ view: "conversations", open: conversation, call: id }) }, "Conversation"),
        copyButton("id", () => id, "Copy id"),
      ),
    ),
    valuesOf(shown),
    shown.warning_details.map(warningOf),
    isDamaged && problem("Verification failed: stored bytes of this exchange are altered or missing. See Evidence."),
    shown.is_altered &&
      problem(
        "A record of this exchange was altered or removed. ",
        h("a", { href: linkTo({ view: "overview" }) }, "See Overview"),
      ),
    !isDamaged && trouble != null && problem(trouble),
    shown.is_interrupted && !shown.is_altered && notice("The record of this exchange stops before its end."),
    shown.erased &&
      quiet(shown.in_store ? "Its content is in the store." : `Its content was erased on ${moment(shown.erased)}.`),
    shown.replayed && quiet("This is a replay, and not a model's answer."),
  ];
}

/** @param {Shown} shown */
function entryOf(shown) {
  const tabs = tabsOf(shown);
  const [chosen, label, build] = tabs.find(([name]) => name === state.address.tab) ?? tabs[0];
  const links = tabs.map(([name, label]) =>
    h("a", { key: name, href: linkWith({ tab: name }), "aria-current": name === chosen, "data-tab": name }, label),
  );
  return [
    summaryOf(shown),
    h("nav.tabs", { "aria-label": "Parts of this entry" }, links),
    h(
      `div.tab.${chosen}`,
      { key: chosen, "data-growing": label === "Messages" ? isStillRunning(shown) : null },
      build(),
    ),
  ];
}

/** @param {string} seq */
export function exchangeScreen(seq) {
  /** @type {Load<Shown>} */
  const load = async (before) =>
    before && !(before.type === "exchange" && before.outcome === "open") ? before : ask("exchange", { seq });
  return h("div.sheet", awaited(load, entryOf, { version: state.version }));
}
