// One message, with its tool calls and their results.
import { fill, h } from "./dom.js";
import { count, size } from "./format.js";
import { markdownOf } from "./markdown.js";
import { highlighted, holdsPhrase, matchesIn } from "./phrase.js";
import { badge, copyButton, fold, quiet, textBlock, thumbnail } from "./widgets.js";

const LONGEST_UNFOLDED = 300;

/** @param {Message} message */
export const isSystem = (message) => message.role === "system" || message.role === "developer";
/** @param {Message} message */
export const isResult = (message) => message.role === "tool" || message.role === "function";

/** @param {Message} message */
export function messageText({ text, tool_calls }) {
  return [text, ...tool_calls.map((call) => `${call.name} ${call.json}`)].filter(Boolean).join("\n");
}

/** @param {Message} message */
export const messageHoldsPhrase = (message) =>
  holdsPhrase(messageText(message), message.reasoning, ...message.other) ||
  message.tool_calls.some((call) => call.fields.some((field) => holdsPhrase(field.text)));

/** @param {MessageImage} image */
function imageOf({ source, media_type, bytes, url }) {
  if (source) return thumbnail(source);
  return quiet(`An image, not shown: ${[media_type, bytes && size(bytes), url].filter(Boolean).join(", ")}`);
}

/** @param {Field[]} fields */
export function fieldsOf(fields) {
  const field = (/** @type {Field} */ { name, text }) =>
    h(
      text.includes("\n") || !name ? "div.field.lines" : "div.field",
      name && highlighted(h("span.name", name)),
      textBlock(text, "pre", 2000, 24),
    );
  return h("div.fields", fields.map(field));
}

/** @param {ToolResult & {images?: MessageImage[]}} result */
function resultOf({ text, has_failed, images = [] }) {
  return h(
    has_failed ? "div.result.failed" : "div.result",
    h(
      "div.bar",
      h("span", "Result"),
      has_failed && badge("failed", "bad"),
      copyButton("result", () => text),
    ),
    text ? textBlock(text, "pre", 1200, 12) : images.length === 0 && quiet("It is empty."),
    images.map(imageOf),
  );
}

/**
 * @param {ToolCall} call
 * @param {ToolResult[]} results
 */
function toolCallOf(call, results) {
  return h(
    "div.tool-call",
    h(
      "div.bar",
      h("span", "Tool"),
      highlighted(h("strong", call.name)),
      copyButton("arguments", () => call.json),
    ),
    call.fields.length > 0 && fieldsOf(call.fields),
    results.map(resultOf),
  );
}

/**
 * The text, and a button that switches between its Markdown and its source.
 * @param {Message} message
 * @param {number} unseenLetters
 */
function wordsOf(message, unseenLetters) {
  const { text, markdown } = message;
  if (unseenLetters > 0) {
    const cut = [...text].slice(0, unseenLetters).join("").length;
    const label = `The model never saw about the first ${count(unseenLetters, "character")}`;
    const unseen = h("div.unseen", h("p.why", label), textBlock(text.slice(0, cut), "div.text", 600, 8));
    return { words: h("div.stack", unseen, textBlock(text.slice(cut))) };
  }
  const source = () => (isResult(message) ? textBlock(text, "pre", 1200, 12) : textBlock(text));
  if (!markdown) return { words: source() };
  const drawn = highlighted(h("div.markdown", markdown.map(markdownOf)));
  const words = h("div");
  const toggle = h("button.small", { onclick: () => show(words.firstChild === drawn) }, "Source");
  const show = (/** @type {boolean} */ isSource) => {
    toggle.setAttribute("aria-pressed", String(isSource));
    fill(words, isSource ? source() : drawn);
  };
  show(holdsPhrase(text) && matchesIn(drawn).length === 0);
  return { words, toggle };
}

/**
 * Long instructions, and the notes that an agent wraps in a tag, are folded so that the talk itself stays in view.
 * @param {Message} message
 * @param {MessageOptions} options
 */
export function messageOf(message, options = {}) {
  const { role, text } = message;
  const isNote = role === "user" && /^<([\w -]+)>.*<\/\1>\s*$/s.test(text) && message.images.length === 0;
  const isFolded = (isSystem(message) || isNote) && text.length > LONGEST_UNFOLDED;
  if (!isFolded || options.isUnseen || options.unseenLetters) return wholeMessageOf(message, options);
  const summary = [h("strong.role", role), h("span", count(text.length, "character")), h("span", text.slice(0, 200))];
  return fold(summary, () => wholeMessageOf(message, options), "instructions", holdsPhrase(text));
}

/**
 * @param {Message} message
 * @param {MessageOptions} options
 */
function wholeMessageOf(message, { isAnswer, isRunning, isUnseen, unseenLetters = 0, resultsOf }) {
  const { text, reasoning, tool_calls, tool_results } = message;
  const kind = isAnswer ? "answer" : isSystem(message) ? "system" : isResult(message) ? "tool" : "";
  const { words, toggle } = wordsOf(message, unseenLetters);
  const name = message.tool_name ?? message.answers;
  const isThinking = Boolean(isRunning && !text);
  const hasWords = Boolean(text || isResult(message) || tool_calls.length === 0);
  return h(
    `article.message.${kind || (message.role === "user" ? "user" : "")}.${isUnseen ? "unseen" : ""}`,
    (hasWords || !isAnswer) &&
      h(
        "div.bar",
        h("h3.role", isAnswer ? "answer" : message.role),
        isResult(message) && name && h("span", name),
        message.has_failed && badge("failed", "bad"),
        isUnseen && h("span.why", "The model never saw this"),
        h("span.actions", toggle, text && copyButton(isAnswer ? "answer" : "message", () => text)),
      ),
    reasoning &&
      fold(
        "Reasoning",
        () => [textBlock(reasoning), copyButton("reasoning", () => reasoning)],
        "reasoning",
        isThinking || holdsPhrase(reasoning),
      ),
    text && words,
    message.images.length > 0 && h("div.images", message.images.map(imageOf)),
    tool_calls.map((call, place) => toolCallOf(call, resultsOf?.(place) ?? [])),
    tool_results.map((result) => h("div.tool-call", h("div.bar", h("strong", result.tool_name)), resultOf(result))),
    message.other_parts.length > 0 &&
      fold(
        `Also: ${message.other_parts.join(", ")}`,
        () => [
          message.other.map((part) => textBlock(part, "pre")),
          copyButton("parts", () => message.other.join("\n")),
        ],
        "other",
        holdsPhrase(...message.other),
      ),
  );
}

/**
 * Greys what a server left out: the oldest messages but for the system's, or the start of the prompt.
 * @param {Message[]} messages All those of a request.
 * @param {{unseen_messages?: number, unseen_characters?: number}} loss
 * @returns {MessageOptions[]}
 */
export function greying(messages, { unseen_messages = 0, unseen_characters = 0 }) {
  const last = messages.findLastIndex((message) => !isSystem(message));
  let older = 0;
  return messages.map((message, place) => {
    if (isSystem(message)) return { isUnseen: unseen_characters > 0 };
    return place === last ? { unseenLetters: unseen_characters } : { isUnseen: older++ < unseen_messages };
  });
}
