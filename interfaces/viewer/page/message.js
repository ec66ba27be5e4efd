// One message, with its tool calls and their results.
import { h, Widget } from "./dom.js";
import { count, size } from "./format.js";
import { markdownOf } from "./markdown.js";
import { highlighted, holdsPhrase, textOf } from "./phrase.js";
import { state } from "./state.js";
import { badge, copyButton, fold, quiet, textBlock, thumbnail } from "./widgets.js";

const LONGEST_UNFOLDED = 300;
/** A longer edit is shown as its arguments, which are clipped. */
const LONGEST_EDIT = 6000;

/** @param {Message} message */
export const isSystem = (message) => message.role === "system" || message.role === "developer";
/** @param {Message} message */
export const isResult = (message) => message.role === "tool" || message.role === "function";

/** @param {MessageImage} image */
const imageFacts = ({ media_type, bytes, url }) => [media_type, bytes && size(bytes), url].filter(Boolean).join(", ");

/**
 * All of a message, for copying.
 * @param {Message} message
 */
export function messageAsText({ role, has_failed, reasoning, text, images, tool_calls, tool_results, other }) {
  const lines = [
    `[${role}${has_failed ? ", failed" : ""}]`,
    reasoning && `[reasoning]\n${reasoning}\n[end of reasoning]`,
    text,
    ...images.map((image) => `[image: ${imageFacts(image)}]`),
    ...tool_calls.map((call) => `${call.name} ${call.json}`),
    ...tool_results.map((result) => `[result of ${result.tool_name ?? "a tool"}]\n${result.text}`),
    ...other,
  ];
  return `${lines.filter(Boolean).join("\n")}\n`;
}

/** @param {MarkdownNode[]} markdown */
const drawnMarkdown = (markdown) => h("div.markdown", markdown.map(markdownOf));

/** @param {Message} message */
const markdownHoldsPhrase = ({ markdown }) =>
  Boolean(state.address.text && markdown && holdsPhrase(textOf(drawnMarkdown(markdown))));

/**
 * Whether drawing the message marks the phrase.
 * @param {Message} message
 */
export function messageHoldsPhrase(message) {
  const { text, reasoning, other, tool_calls, tool_results } = message;
  const ofCalls = tool_calls.flatMap((call) => [
    call.name,
    ...call.fields.flatMap((field) => [field.name, field.text]),
  ]);
  return (
    holdsPhrase(text, reasoning, ...other, ...ofCalls, ...tool_results.map((it) => it.text)) ||
    markdownHoldsPhrase(message)
  );
}

/** @param {MessageImage} image */
const imageOf = (image) =>
  image.source ? thumbnail(image.source) : quiet(`An image, not shown: ${imageFacts(image)}`);

/** @param {string} edit */
const editOf = (edit) =>
  h(
    "pre.edit",
    edit
      .trim()
      .split(/(?<=\n)/)
      .map((line) => h({ "+": "ins", "-": "del" }[line[0]] ?? "span", line)),
  );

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
  const isEdit =
    call.edit && call.edit.length < LONGEST_EDIT && !holdsPhrase(...call.fields.flatMap((it) => [it.name, it.text]));
  return h(
    "div.tool-call",
    h(
      "div.bar",
      h("span", "Tool"),
      highlighted(h("strong", call.name)),
      copyButton("arguments", () => call.json),
    ),
    isEdit ? editOf(String(call.edit)) : call.fields.length > 0 && fieldsOf(call.fields),
    results.map(resultOf),
  );
}

/**
 * A text whose start the model never saw, with the part that it may have seen between.
 * @param {string} text
 * @param {Unseen} unseen
 */
function cutTextOf(text, { unseen_characters, doubtful_characters: [from, to] }) {
  const letters = [...text];
  const [lost, doubtful, seen] = [letters.slice(0, from), letters.slice(from, to), letters.slice(to)].map((it) =>
    it.join(""),
  );
  const label = `The model never saw about the first ${count(unseen_characters, "character")}`;
  return h(
    "div.stack",
    h("p.why", label),
    lost && h("div.unseen", textBlock(lost, "div.text", 600, 8)),
    doubtful && h("div.doubtful", h("p.why", "The cut is somewhere in this part"), textBlock(doubtful)),
    textBlock(seen),
  );
}

/** @type {(message: Message, isSource: boolean) => Child} */
function wordsOf(message, isSource) {
  if (message.markdown && !isSource) return highlighted(drawnMarkdown(message.markdown));
  return isResult(message) ? textBlock(message.text, "pre", 1200, 12) : textBlock(message.text);
}

/**
 * Long instructions, and the notes that an agent wraps in a tag, are folded so that the talk itself stays in view.
 * @param {Message} message
 * @param {MessageOptions} options
 */
export function messageOf(message, options = {}) {
  const { role, text } = message;
  const whole = () => new Widget("message", (self) => wholeMessageOf(message, options, self));
  const isNote = role === "user" && /^<([\w -]+)>.*<\/\1>\s*$/s.test(text) && message.images.length === 0;
  const isFolded = (isSystem(message) || isNote) && text.length > LONGEST_UNFOLDED;
  if (!isFolded || options.isUnseen || options.cut) return whole();
  const summary = [h("strong.role", role), h("span", count(text.length, "character")), h("span", text.slice(0, 200))];
  return fold(summary, whole, "instructions", holdsPhrase(text));
}

/**
 * @param {Message} message
 * @param {MessageOptions} options
 * @param {Instance} self Its choice is whether to show the source of the Markdown.
 */
function wholeMessageOf(message, { isAnswer, isRunning, isUnseen, cut, results = [] }, self) {
  const { text, reasoning, tool_calls, tool_results } = message;
  const kind = isAnswer ? "answer" : isSystem(message) ? "system" : isResult(message) ? "tool" : "";
  const isSource = self.choice ?? (holdsPhrase(text) && !markdownHoldsPhrase(message));
  const onclick = () => self.choose(!isSource);
  const toggle = text && message.markdown && !cut && h("button.small", { onclick, "aria-pressed": isSource }, "Source");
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
    text && (cut ? cutTextOf(text, cut) : wordsOf(message, isSource)),
    message.images.length > 0 && h("div.images", message.images.map(imageOf)),
    tool_calls.map((call, place) =>
      toolCallOf(
        call,
        results.filter((it) => it.result_of?.[1] === place),
      ),
    ),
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
 * @param {Unseen} loss
 * @returns {MessageOptions[]}
 */
export function greying(messages, loss) {
  const last = messages.findLastIndex((message) => !isSystem(message));
  const isCut = loss.unseen_characters > 0;
  let older = 0;
  return messages.map((message, place) => {
    if (isSystem(message)) return { isUnseen: isCut };
    return place === last ? { cut: isCut ? loss : undefined } : { isUnseen: older++ < loss.unseen_messages };
  });
}
