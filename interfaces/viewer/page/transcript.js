// A conversation as one transcript, with an outline. It grows while the conversation does.
import { linkTo, noteInAddress } from "./address.js";
import { byId, fill, h, reconcile } from "./dom.js";
import { cost, count, moment, number, timeBetween, tokens } from "./format.js";
import { messageText } from "./message.js";
import { ask } from "./source.js";
import { saved, state } from "./state.js";
import { isRunningTurn, turnOf } from "./turn.js";
import { badge, copyButton, facts, firstFew, fold, keepFolds, quiet, standingBadge } from "./widgets.js";

/** So many turns are asked for first, so that a long conversation opens at once. */
const FIRST_TURNS = 20;
/** The server cuts a question at about this length. */
const QUESTION_LETTERS = 199;
const NEAR_THE_END = 80;
/** The outline is plain text, where these would only be noise. */
const MARKDOWN_SIGNS = /^#+ |\*\*|`/gm;

/** @param {Conversation} conversation */
export function conversationBadges({ is_running, is_interrupted, failures, stopped, failed_tools, warnings }) {
  return [
    standingBadge({ isOpen: is_running, is_interrupted }),
    failures > stopped && badge(`${count(failures - stopped, "call")} failed`, "bad"),
    stopped > 0 && badge(`${count(stopped, "call")} stopped`),
    failed_tools > 0 && badge(`${count(failed_tools, "tool")} failed`, "bad"),
    Object.keys(warnings).map((warning) => badge(warning, "warn")),
  ];
}

/** @param {Turn[]} turns */
function transcriptText(turns) {
  const messages = turns.flatMap((turn) => (turn.answer ? [...turn.messages, turn.answer] : turn.messages));
  return messages.map((message) => `[${message.role}]\n${messageText(message)}\n`).join("\n");
}

/**
 * @param {Conversation} conversation
 * @param {() => Promise<Turn[]>} allTurns
 */
function transcriptHeadOf(conversation, allTurns) {
  const { id, time, until, question, turns, calls_without_counts: uncounted } = conversation;
  return [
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
        copyButton("transcript", async () => transcriptText(await allTurns()), "Copy transcript"),
      ),
    ),
  ];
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
  const sections = () => lists.map(([, , items], at) => h("section", h("h3", titles[at]), list(items)));
  const results = count(unknown_outcomes, "tool result");
  return [
    lists.length > 0 && fold((is_cut ? "At least " : "") + titles.join(", "), sections, "activity"),
    unknown_outcomes > 0 && quiet(`tapstone cannot tell whether ${results} failed, since the client gave no sign.`),
  ];
}

/**
 * @param {Turn} turn
 * @param {boolean} hasFailedTool
 * @param {() => unknown} onclick
 */
function outlineItemOf(turn, hasFailedTool, onclick) {
  const calls = turn.answer?.tool_calls ?? [];
  const did = calls.length > 1 ? calls.map((call) => call.name).join(", ") : (turn.tool_call ?? calls[0]?.name);
  const said = turn.answer?.text.slice(0, 80).replace(MARKDOWN_SIGNS, "");
  const hasFailed = hasFailedTool || (turn.problem != null && !turn.was_stopped);
  return h(
    "button",
    { onclick, "data-turn": turn.number },
    h("span.place", number(turn.number)),
    h(
      "span.lines",
      turn.question && h("span.asked", turn.question),
      did ? h("span.did", did) : !turn.question && h("span", said || "no answer"),
    ),
    hasFailed && h("span.sign.bad", { role: "img", "aria-label": "failed" }, "✕"),
    turn.warnings.length > 0 && h("span.sign.warn", { role: "img", "aria-label": "warning" }, "!"),
  );
}

/** @param {Turn[]} turns */
function resultsByCall(turns) {
  /** @type {Map<string, Message[]>} */
  const results = new Map();
  for (const message of turns.flatMap((turn) => turn.messages).filter((it) => it.result_of)) {
    const key = String(message.result_of);
    results.set(key, [...(results.get(key) ?? []), message]);
  }
  return results;
}

/** @implements {PaneScreen} */
export class TranscriptScreen {
  /** @type {Turn[]} */
  turns = [];
  /** @type {{turn: Turn, resultCount: number, element: HTMLElement, item: HTMLElement}[]} */
  drawn = [];
  totals = "";
  /** @type {Promise<unknown>} */
  loading = Promise.resolve();
  head = h("div.head");
  activity = h("div");
  body = h("div.turns");
  outline = h("nav", { "aria-label": "Turns" });

  /** @param {string} id */
  constructor(id) {
    this.id = id;
    const isRoomy = matchMedia("(min-width: 1200px)").matches;
    const outline = h("details.outline", { open: isRoomy ? "" : null }, h("summary", "Outline"), this.outline);
    this.element = h("div.transcript", this.head, outline, h("div.talk", this.activity, this.body));
  }

  async load() {
    this.loading = this.readFrom(0, FIRST_TURNS);
    await this.loading;
    if (this.element.isConnected) this.follow();
  }

  /** Goes to the turn that the address names, by its number or by its call. */
  follow() {
    const { turn, call } = state.address;
    const chosen = Number(turn) || this.turns.find((it) => it.exchange.id === call)?.number;
    if (chosen) this.showTurn(chosen);
  }

  async update() {
    const pane = byId("pane");
    const isAtEnd = pane.scrollHeight - pane.scrollTop - pane.clientHeight < NEAR_THE_END;
    const running = this.turns.filter(isRunningTurn);
    const totals = JSON.stringify(await ask("conversation", { id: this.id }));
    if (totals !== this.totals || running.some((turn) => turn.exchange.status === 101)) {
      await this.readFrom(running.length ? running[0].number - 1 : this.turns.length);
    } else if (running.length) {
      for (const turn of running) {
        const answer = await ask("answer", { seq: String(turn.exchange.seq) });
        if (JSON.stringify(answer) !== JSON.stringify(turn.answer)) this.turns[turn.number - 1] = { ...turn, answer };
      }
      this.draw();
    } else return;
    if (isAtEnd && this.element.isConnected) pane.scrollTop = pane.scrollHeight;
  }

  /**
   * @param {number} kept How many of the turns that are known stay as they are.
   * @param {number} [limit]
   */
  async readFrom(kept, limit) {
    const page = await ask("transcript", { id: this.id, offset: String(kept), limit: String(limit ?? "") });
    this.turns = [...this.turns.slice(0, kept), ...page.turns];
    this.totals = JSON.stringify(page.conversation);
    const allTurns = () => this.loading.then(() => this.turns);
    fill(this.head, transcriptHeadOf(page.conversation, allTurns));
    this.draw();
    if (page.more && this.element.isConnected) await this.readFrom(this.turns.length);
    if (page.more) return;
    const activity = h("div", activityOf(page.activity));
    keepFolds(this.activity, activity);
    this.activity.replaceWith(activity);
    this.activity = activity;
  }

  /** Draws again only the turns that have changed, or whose tools have new results. */
  draw() {
    const results = resultsByCall(this.turns);
    this.drawn = this.turns.map((turn, at) => {
      const own = (turn.answer?.tool_calls ?? []).flatMap((_, place) => results.get(`${turn.number},${place}`) ?? []);
      const before = this.drawn[at];
      if (before?.turn === turn && before.resultCount === own.length) return before;
      const element = turnOf(turn, results);
      if (before) keepFolds(before.element, element);
      const hasFailedTool = own.some((result) => result.has_failed);
      const item = outlineItemOf(turn, hasFailedTool, () => this.showTurn(turn.number));
      return { turn, resultCount: own.length, element, item };
    });
    reconcile(
      this.body,
      this.drawn.map((it) => it.element),
    );
    reconcile(
      this.outline,
      this.drawn.map((it) => it.item),
    );
  }

  /** @param {number} chosen */
  showTurn(chosen) {
    for (const { turn, item } of this.drawn) item.setAttribute("aria-current", String(turn.number === chosen));
    (chosen > 1 ? this.drawn[chosen - 1]?.element : this.element)?.scrollIntoView();
    noteInAddress({ turn: String(chosen), call: "" });
  }
}
