// A model call as the conversation that it was. All of it is what the two parties said.

/** @param {MessageImage} image */
function imageOf(image) {
  if (image.source) return h("img", { src: image.source, alt: "An image in this message" });
  return quiet(
    `Image, not shown: ${[image.media_type, image.bytes && size(image.bytes), image.url].filter(Boolean).join(", ")}`,
  );
}

/** @param {Message} message */
function messageOf(message, isAnswer = false) {
  const kind = isAnswer ? "answer" : (["user", "system", "tool"].find((role) => role === message.role) ?? "");
  const text =
    message.role === "system" && message.text.length > 400
      ? fold(`${message.text.slice(0, 160)}…`, () => long(message.text))
      : long(message.text);
  return h(
    `article.message.${kind}`,
    h("h3", isAnswer ? "answer" : message.role, message.answers && h("span", `result of ${message.answers}`)),
    message.reasoning && fold("Reasoning", () => long(message.reasoning), "reasoning"),
    message.text && text,
    message.images.map(imageOf),
    message.tool_calls.map((call) =>
      h("div.call", h("span", "calls ", h("strong", call.name)), long(pretty(call.arguments ?? {}), "pre")),
    ),
    message.other_parts.length > 0 && quiet(`Also: ${message.other_parts.join(", ")}`),
  );
}

/**
 * @param {Shown} shown
 * @param {Call} call
 */
function conversationOf(shown, call) {
  const { messages, answer, tools, settings, alternatives, embeddings } = call;
  const system = messages[0]?.role === "system" ? 1 : 0;
  const lastAnswer = messages.findLastIndex((message) => message.role === "assistant") + 1;
  const resentBefore = shown.before?.resent ?? 0;
  const resent = Math.max(system, Math.min(resentBefore > system ? resentBefore : lastAnswer, messages.length - 1));
  /** @param {Message[]} some */
  const all = (some) => some.map((message) => messageOf(message));
  return [
    h(
      "div.request-extras",
      Object.keys(settings).length > 0 && fold("Settings", () => long(pretty(settings), "pre")),
      tools.length > 0 && fold(`${count(tools.length, "tool")} on offer`, () => long(pretty(tools), "pre")),
    ),
    call.request_problem && problem(`The request is not JSON: ${call.request_problem}`),
    all(messages.slice(0, system)),
    resent > system &&
      fold(
        `${count(resent - system, "earlier message")}, sent again`,
        () => all(messages.slice(system, resent)),
        "history",
      ),
    all(messages.slice(resent)),
    answer && messageOf(answer, true),
    Object.entries(alternatives).map(([n, text]) => fold(`Choice ${n}`, () => long(text))),
    embeddings && quiet(`The answer is ${count(embeddings.count, "vector")} of ${embeddings.dimensions} dimensions.`),
    isOpen(shown) && quiet("The answer is still arriving."),
  ];
}

/**
 * @param {SocketMessage[]} messages
 * @param {number} total
 */
function socketOf(messages, total) {
  /** @param {SocketMessage} message */
  const one = (message) =>
    h(
      `article.message.${message.from === "client" ? "user" : "answer"}`,
      h("h3", message.from, h("span", `${message.kind ?? "unreadable"}, after ${duration(message.after_micros)}`)),
      long(message.text ?? message.problem ?? size(message.byte_count)),
    );
  const most = 300;
  return [
    messages.slice(0, most).map(one),
    messages.length > most && fold(`${number(messages.length - most)} more`, () => messages.slice(most).map(one)),
    total > messages.length && quiet(`These are the first of ${number(total)}; tapstone show lists them all.`),
  ];
}

/** @param {TurnBefore} before */
function changesOf(before) {
  /** @type {(change: Change, key: "before" | "after") => Child} */
  const side = (change, key) =>
    key in change && h(`div.change.${key}`, { "aria-label": key }, long(pretty(change[key]), "pre"));
  return [
    h(
      "p.quiet",
      "This request, against the turn before: ",
      h("a", { href: `#${before.seq}` }, before.id.slice(0, 8)),
      ".",
    ),
    before.changes.map((change) =>
      h("section", h("h3.path", change.path || "the body"), side(change, "before"), side(change, "after")),
    ),
    before.change_count === 0 && quiet("The two bodies are the same."),
    before.change_count > before.changes.length &&
      quiet(`And ${number(before.change_count - before.changes.length)} more.`),
  ];
}
