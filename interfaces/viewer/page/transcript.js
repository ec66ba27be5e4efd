// A conversation as one transcript, with an outline. It grows while the conversation does.
import { activeFilters, linkTo } from "./address.js";
import { explanationOf } from "./context.js";
import { h, Widget } from "./dom.js";
import { cost, count, moment, number, timeBetween, tokens } from "./format.js";
import { messageAsText, messageHoldsPhrase } from "./message.js";
import { highlighted, holdsPhrase } from "./phrase.js";
import { showTurn } from "./place.js";
import { ask } from "./source.js";
import { saved, state } from "./state.js";
import { isRunningTurn, turnOf } from "./turn.js";
import { awaited, badge, copyButton, facts, firstFew, fold, problem, quiet, standingBadge } from "./widgets.js";

/** So many turns are asked for first, so that a long conversation opens at once. */
const FIRST_TURNS = 20;
/** The server cuts a question at about this length. */
const QUESTION_LETTERS = 199;
/** For so many milliseconds after it has called a tool, an agent counts as still at work. */
const TOOL_TIME = 120_000;
/** The outline is plain text, where these would only be noise. */
const MARKDOWN_SIGNS = /^#+ |\*\*|`/gm;

/** @param {Conversation} conversation */
function conversationBadges({ is_running, is_interrupted, is_altered, failures, stopped, failed_tools, warnings }) {
  return [
    standingBadge({ isOpen: is_running, is_interrupted, is_altered }),
    failures > stopped && badge(`${count(failures - stopped, "call")} failed`, "bad"),
    stopped > 0 && badge(`${count(stopped, "call")} stopped`),
    failed_tools > 0 && badge(`${count(failed_tools, "tool")} failed`, "bad"),
    Object.keys(warnings).map((warning) => badge(warning, "warn")),
  ];
}

/** @param {Turn} turn */
function turnAsText({ number: place, changes, messages, answer, warnings, problem: trouble, exchange }) {
  const notes = [
    ...warnings.map(({ warning, message }) => `[warning: ${warning}]\n${message}\n`),
    trouble && `[turn ${place} failed]\n${trouble}\n`,
    exchange.outcome === "open" && `[turn ${place} has not ended]\n`,
    exchange.erased && `[the content of turn ${place} ${exchange.in_store ? "is in the store" : "was erased"}]\n`,
  ];
  const changed = changes.map(({ part, kind, after }) => `[${part} ${kind}]\n${after ?? ""}\n`);
  return [...changed, ...messages.map(messageAsText), answer && messageAsText(answer), ...notes].filter(Boolean);
}

/** @param {Transcript} transcript */
function transcriptHeadOf({ conversation, turns: loaded, more }) {
  const { id, time, until, question, turns, calls_without_counts: uncounted } = conversation;
  const asText = async () =>
    (more ? await readTurns(id, loaded, () => {}) : { turns: loaded }).turns.flatMap(turnAsText).join("\n");
  return h(
    "div.head",
    h("h2", question ?? "A conversation with no question", (question?.length ?? 0) >= QUESTION_LETTERS && "…"),
    h(
      "p.facts",
      facts([
        moment(time),
        conversation.models.join(", "),
        conversation.user && ["user ", h("span", conversation.user)],
        conversation.app?.split(" (")[0].slice(0, 40),
        conversation.session && ["session ", h("span", conversation.session)],
      ]),
    ),
    h(
      "div.bar.totals",
      h(
        "p.facts",
        facts([
          count(turns, "turn"),
          uncounted < turns && `tokens: ${tokens(conversation)}`,
          uncounted > 0 && `${count(uncounted, "call")} with no count`,
          cost(conversation),
          until > time && timeBetween(time, until),
        ]),
        conversationBadges(conversation),
      ),
      h(
        "span.actions",
        h("a.small", { href: linkTo({ view: "exchanges", conversation: id }) }, "Exchanges"),
        !saved && h("a.small", { href: linkTo({ view: "compare", a: id }) }, "Compare"),
        copyButton("transcript", asText, "Copy transcript"),
      ),
    ),
  );
}

/** @param {Activity} activity */
function activityOf({ commands, files_changed, files_read, unknown_outcomes, is_cut }) {
  const lists = /** @type {[string, string, string[]][]} */ ([
    ["command", "run", commands],
    ["file", "changed", files_changed],
    ["file", "read", files_read],
  ]).filter(([, , items]) => items.length > 0);
  const titles = lists.map(([thing, done, items]) => `${count(items.length, thing)} ${done}`);
  const list = (/** @type {string[]} */ items) => firstFew(items, 30, (some) => h("pre", some.join("\n")));
  const sections = () =>
    lists.map(([thing, done, items], at) => h("section", { key: thing + done }, h("h3", titles[at]), list(items)));
  const results = count(unknown_outcomes, "tool result");
  return [
    lists.length > 0 && fold((is_cut ? "At least " : "") + titles.join(", "), sections, "activity"),
    unknown_outcomes > 0 && quiet(`tapstone cannot tell whether ${results} failed, since the client gave no sign.`),
  ];
}

/**
 * @param {Turn} turn
 * @param {Message[]} results Of its tool calls.
 * @param {boolean} isCurrent
 */
function outlineItemOf(turn, results, isCurrent) {
  const calls = turn.answer?.tool_calls ?? [];
  const did = calls.length > 1 ? calls.map((call) => call.name).join(", ") : (turn.tool_call ?? calls[0]?.name);
  const said = turn.answer?.text.slice(0, 80).replace(MARKDOWN_SIGNS, "");
  const hasFailed = results.some((result) => result.has_failed) || (turn.problem != null && !turn.was_stopped);
  const warnings = turn.warnings.map((it) => it.warning).join(", ");
  return h(
    "button",
    { onclick: () => showTurn(turn.number), "data-turn": turn.number, "aria-current": isCurrent },
    h("span.place", number(turn.number)),
    h(
      "span.lines",
      turn.changes.some((change) => change.part.startsWith("system")) && h("span.why", "system prompt changed"),
      turn.question && h("span.asked", turn.question),
      did ? h("span.did", did) : !turn.question && h("span", said || "no answer"),
    ),
    hasFailed && h("span.sign.bad", { role: "img", "aria-label": "failed" }, "✕"),
    warnings && h("span.sign.warn", { role: "img", "aria-label": warnings, title: warnings }, "!"),
  );
}

/**
 * Each turn's tool results, which come with later turns.
 * @param {Turn[]} turns
 */
function resultsByTurn(turns) {
  const results = turns.map(() => /** @type {Message[]} */ ([]));
  for (const message of turns.flatMap((turn) => turn.messages)) {
    if (message.result_of) results[message.result_of[0] - 1]?.push(message);
  }
  return results;
}

/**
 * The list also finds what a transcript does not show, such as a tool's description, a setting or an attached file.
 * @param {string} id
 * @param {Turn[]} turns
 */
function hitsElsewhere(id, turns) {
  const hit = (/** @type {Row} */ row) => {
    const turn = turns.find((it) => it.exchange.seq === row.seq);
    if (!turn || row.type !== "exchange") return null;
    const href = linkTo({ open: id, call: row.id, seq: String(row.seq) });
    return h("p.hit", h("a", { href }, `Turn ${turn.number}`), " ", highlighted(h("span", row.excerpt)));
  };
  const hits = (/** @type {Page} */ { entries }) => {
    const found = entries.map(hit).filter(Boolean).reverse();
    return found.length > 0 && [h("h3", "Found outside the messages"), firstFew(found, 3, (some) => some)];
  };
  const query = { text: activeFilters().text, conversation: id };
  return awaited(() => ask("entries", query), hits, { version: turns.length });
}

/** @param {Turn} turn */
const turnHoldsPhrase = ({ messages, answer, changes }) =>
  [...messages, answer].some((message) => message && messageHoldsPhrase(message)) ||
  changes.some(({ before, after }) => holdsPhrase(before ?? "", after ?? ""));

/** @param {Transcript} transcript */
function transcriptOf(transcript) {
  const { conversation, turns, activity, more } = transcript;
  const { id } = conversation;
  const results = resultsByTurn(turns);
  const current = Number(state.address.turn) || turns.find((turn) => turn.exchange.id === state.address.call)?.number;
  /** @type {(build: (turn: Turn, results: Message[]) => Tag, also?: (turn: Turn) => unknown) => Child} */
  const eachTurn = (build, also) =>
    turns.map(
      (turn, at) =>
        new Widget("turn", () => build(turn, results[at]), { inputs: [turn, results[at].length, also?.(turn)] }),
    );
  const isCurrent = (/** @type {Turn} */ turn) => turn.number === current;
  const items = eachTurn((turn, own) => outlineItemOf(turn, own, isCurrent(turn)), isCurrent);
  const isRoomy = matchMedia("(min-width: 1200px)").matches;
  const isRecent = Date.now() + state.clockLead - Date.parse(conversation.until) < TOOL_TIME;
  const isAtWork = Boolean(state.ledger?.recording && isRecent && turns.at(-1)?.answer?.tool_calls.length);
  return h(
    "div.transcript",
    { "data-growing": isAtWork || (conversation.is_running && !conversation.is_interrupted) },
    transcriptHeadOf(transcript),
    fold("Outline", () => h("nav", { "aria-label": "Turns" }, items), "outline", isRoomy),
    h(
      "div.talk",
      !more && activeFilters().text && !turns.some(turnHoldsPhrase) && hitsElsewhere(id, turns),
      // The explanation reads every turn, and would keep the rest of them waiting.
      !more && conversation.turns > 1 && explanationOf(conversation, conversation.input_tokens),
      !more && activityOf(activity),
      h(
        "div.turns",
        eachTurn((turn, own) => turnOf(turn, { open: id, call: turn.exchange.id }, own)),
      ),
    ),
  );
}

/**
 * @param {string} id
 * @param {Turn[]} kept The first turns, which stay as they are.
 * @param {(soFar: Transcript) => void} show
 * @returns {Promise<Transcript>}
 */
async function readTurns(id, kept, show, limit = "") {
  const page = await ask("transcript", { id, offset: String(kept.length), limit });
  const transcript = { ...page, turns: [...kept, ...page.turns] };
  if (!page.more) return transcript;
  show(transcript);
  return readTurns(id, transcript.turns, show);
}

/**
 * Asks only for what may have changed.
 * @param {string} id
 * @param {Transcript} before
 */
async function updateTurns(id, before) {
  const running = before.turns.filter(isRunningTurn);
  const hasChanged = JSON.stringify(await ask("conversation", { id })) !== JSON.stringify(before.conversation);
  if (hasChanged || before.more || running.some((turn) => turn.exchange.status === 101)) {
    return readTurns(id, before.turns.slice(0, running[0] && running[0].number - 1), () => {});
  }
  if (!running.length) return before;
  const turns = [...before.turns];
  for (const turn of running) {
    turns[turn.number - 1] = { ...turn, ...(await ask("answer", { seq: String(turn.exchange.seq) })) };
  }
  return { ...before, turns };
}

/** @param {string} id */
export function transcriptScreen(id) {
  // One damaged call makes a transcript unreadable, but not the other calls.
  const calls = h("a", { href: linkTo({ view: "exchanges", conversation: id }) }, "Open its exchanges");
  /** @type {Load<Transcript>} */
  const load = (before, show) => (before ? updateTurns(id, before) : readTurns(id, [], show, String(FIRST_TURNS)));
  const failure = (/** @type {string} */ reason) => h("div.sheet", problem(reason, " ", calls));
  return h("div", awaited(load, transcriptOf, { version: state.version, failure }));
}
