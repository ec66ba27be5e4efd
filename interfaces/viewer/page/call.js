// The messages of one exchange: a model call's, or a WebSocket's.
import { h } from "./dom.js";
import { count, duration, number, size } from "./format.js";
import { fieldsOf, greying, isSystem, messageHoldsPhrase, messageOf } from "./message.js";
import { holdsPhrase } from "./phrase.js";
import { state } from "./state.js";
import { copyButton, firstFew, fold, problem, quiet, silenceOf, textBlock, titledCode } from "./widgets.js";

const SOCKET_MESSAGES_AT_FIRST = 300;

/** @param {ListedTool[]} tools */
function toolsOf(tools) {
  const tool = (/** @type {ListedTool} */ { name, description, json }) =>
    fold(
      [h("strong", name), " ", h("span", description.slice(0, 200))],
      () => [description && textBlock(description), titledCode("Definition", "definition", json)],
      "tool-definition",
      holdsPhrase(description, json),
    );
  const names = tools.slice(0, 6).map((it) => it.name);
  const summary = `${count(tools.length, "tool")} on offer: ${names.join(", ")}${tools.length > 6 ? ", …" : ""}`;
  const isOpen = tools.some((it) => holdsPhrase(it.description, it.json));
  return fold(summary, () => h("div.tool-list", tools.map(tool)), "tools", isOpen);
}

/** @param {Field[]} settings */
function settingsOf(settings) {
  const text = settings.map(({ name, text }) => `${name}: ${text}`).join("\n");
  return fold(
    "Settings",
    () => [fieldsOf(settings), copyButton("settings", () => text)],
    "settings",
    holdsPhrase(text),
  );
}

/**
 * @param {Shown} shown
 * @param {Call} call
 * @param {boolean} isRunning
 */
export function callOf(shown, call, isRunning) {
  const { messages, answer, listed_tools, listed_settings, alternatives, embeddings } = call;
  const system = messages[0] && isSystem(messages[0]) ? 1 : 0;
  const lastAnswer = messages.findLastIndex((message) => message.role === "assistant") + 1;
  const resentBefore = shown.before?.resent ?? 0;
  const resent = Math.max(system, Math.min(resentBefore > system ? resentBefore : lastAnswer, messages.length - 1));
  const options = greying(messages, shown);
  /** @type {(from: number, to?: number) => Child} */
  const some = (from, to) => messages.slice(from, to).map((message, at) => messageOf(message, options[from + at]));
  const lost = shown.unseen_messages ? `; the model never saw about ${number(shown.unseen_messages)}` : "";
  return [
    listed_settings.length > 0 && settingsOf(listed_settings),
    listed_tools.length > 0 && toolsOf(listed_tools),
    call.request_problem && problem(`The request cannot be read: ${call.request_problem}`),
    some(0, system),
    resent > system &&
      fold(
        `${count(resent - system, "earlier message")}${lost}`,
        () => some(system, resent),
        "history",
        Boolean(state.address.text) && messages.slice(system, resent).some(messageHoldsPhrase),
      ),
    some(resent),
    answer && messageOf(answer, { isAnswer: true, isRunning }),
    Object.entries(alternatives).map(([n, text]) =>
      fold(`Choice ${n}`, () => [textBlock(text), copyButton("choice", () => text)], "choice", holdsPhrase(text)),
    ),
    embeddings && quiet(`The answer is ${count(embeddings.count, "vector")} of ${embeddings.dimensions} dimensions.`),
    isRunning && quiet(silenceOf(shown.heard_at, "The answer is still arriving.")),
  ];
}

/** @param {SocketMessage} message */
function socketMessageOf({ from, kind, after_micros, text, problem: trouble, byte_count }) {
  return h(
    `article.message.${from === "client" ? "user" : "answer"}`,
    h(
      "div.bar",
      h("h3.role", from),
      h(
        "span",
        `${kind ?? "unreadable"}${kind === "binary" ? `, ${size(byte_count)}` : ""}, after ${duration(after_micros)}`,
      ),
      text && copyButton("message", () => text),
    ),
    textBlock(text ?? trouble ?? size(byte_count)),
  );
}

/**
 * @param {SocketMessage[]} messages
 * @param {number} total
 */
export function socketOf(messages, total) {
  const lastMatch = messages.findLastIndex((message) => holdsPhrase(message.text ?? ""));
  return [
    firstFew(messages, Math.max(SOCKET_MESSAGES_AT_FIRST, lastMatch + 1), (some) => some.map(socketMessageOf)),
    total > messages.length && quiet(`These are the first of ${number(total)}; tapstone show lists them all.`),
  ];
}
