// Recorded text only ever becomes text nodes. The content security policy forbids parsing markup.

/** @param {string} id */
const $ = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
/** @type {(parent: Element, selector: string) => HTMLElement} */
const inside = (parent, selector) => /** @type {HTMLElement} */ (parent.querySelector(selector));
/** @type {(parent: Element, selector: string) => HTMLAnchorElement[]} */
const linksIn = (parent, selector) => /** @type {HTMLAnchorElement[]} */ ([...parent.querySelectorAll(selector)]);
/** @param {unknown} error */
const reasonOf = (error) => /** @type {Error} */ (error).message;

// biome-ignore lint/suspicious/noControlCharactersInRegex: Control characters are what this finds.
const HIDDEN = /[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]/g;
/** @param {unknown} text */
const visible = (text) => String(text).replace(HIDDEN, (letter) => `\\u{${letter.charCodeAt(0).toString(16)}}`);
const SVG_TAGS = new Set(["svg", "path", "line", "text", "circle"]);

/**
 * h("a.class", {attribute or onevent}, ...children). Null and false are left out.
 * @param {string} name
 * @param {...(Child | Attributes)} rest
 * @returns {HTMLElement | SVGElement}
 */
function h(name, ...rest) {
  const [tag, ...classes] = name.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  const attributes = /** @type {Attributes} */ (rest[0]?.constructor === Object ? rest.shift() : {});
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) Object.assign(element, { [key]: value });
    else if (key === "style") Object.assign(element.style, value);
    else if (value != null) element.setAttribute(key, String(value));
  }
  return fill(element, /** @type {Child[]} */ (rest));
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {...Child} children
 */
function fill(element, ...children) {
  const nodes = /** @type {unknown[]} */ (children).flat(10).filter((child) => child != null && child !== false);
  element.replaceChildren(...nodes.map((child) => (child instanceof Node ? child : visible(child))));
  return element;
}

/**
 * Builds its content only when it is opened.
 * @param {Child} summary
 * @param {() => Child} build
 */
function fold(summary, build, kind = "") {
  const body = h("div");
  return h(
    `details.fold.${kind}`,
    { ontoggle: () => body.hasChildNodes() || fill(body, build()) },
    h("summary", summary),
    body,
  );
}

/** @param {string} text */
function long(text, tag = "div.text") {
  const [element, most] = [h(tag), 12000];
  const more = h("button.more", { onclick: () => fill(element, text) }, `Show all ${number(text.length)} characters`);
  return text.length > most ? fill(element, text.slice(0, most), more) : fill(element, text);
}

/** @param {number} value */
const number = (value) => value.toLocaleString("en");
/** @type {(value: number, thing: string) => string} */
const count = (value, thing) => `${number(value)} ${thing}${value === 1 ? "" : "s"}`;
/** @param {unknown} value */
const pretty = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));
/** @param {string} time */
const clock = (time) => new Date(time).toLocaleTimeString("en-GB");
/** @param {string} time */
const day = (time) =>
  new Date(time).toLocaleDateString("en-GB", { weekday: "short", day: "numeric", month: "short", year: "numeric" });
/** @param {string} time */
const moment = (time) => (Date.parse(time) ? `${day(time)}, ${clock(time)}` : "no time recorded");
/** @param {number} us */
const duration = (us) =>
  us < 9950 ? `${(us / 1e3).toFixed(1)} ms` : us < 999500 ? `${Math.round(us / 1e3)} ms` : `${(us / 1e6).toFixed(1)} s`;
/** @param {number} bytes */
const size = (bytes) =>
  bytes < 1024
    ? `${bytes} B`
    : bytes < 2 ** 20
      ? `${(bytes / 1024).toFixed(1)} KiB`
      : `${(bytes / 2 ** 20).toFixed(1)} MiB`;
/** @param {Exchange} entry */
const target = (entry) => entry.url?.slice(entry.origin?.length ?? 0) || entry.url || "";
/** @param {string} words */
const problem = (words) => h("p.problem", { role: "alert" }, words);
/** @param {string} words */
const quiet = (words) => h("p.quiet", words);
/** @type {Record<string, string>} */
const VERDICTS = { VERIFIED: "good", FAILED: "bad", PARTIAL: "warn", UNKNOWN: "warn", ERASED: "warn" };
/** @param {string} word */
const verdict = (word) => h(`span.badge.${VERDICTS[word] ?? ""}`, word.replace("_", " ").toLowerCase());
/** @param {string} word */
const evidenceClass = (word) => h(`span.class.${word === "OBSERVED" ? "observed" : "declared"}`, word.toLowerCase());
