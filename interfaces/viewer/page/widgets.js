// The small parts that every screen is made of.
import { allIn, fill, h } from "./dom.js";
import { count, number, reasonOf } from "./format.js";
import { highlighted, holdsPhrase } from "./phrase.js";

/** @type {Record<string, string>} */
const VERDICT_TONES = { VERIFIED: "good", FAILED: "bad", PARTIAL: "warn", UNKNOWN: "warn", ERASED: "warn" };
const LONGEST_UNCLIPPED = 12000;

/** @param {...Child} words */
export const problem = (...words) => h("p.problem", words);
/** @param {...Child} words */
export const notice = (...words) => h("p.notice", words);
/** @param {...Child} words */
export const quiet = (...words) => h("p.quiet", words);
/** @type {(words: Child, tone?: string) => HTMLElement} */
export const badge = (words, tone = "") => h(`span.badge.${tone}`, words);
/** @param {string} word */
export const verdict = (word) => badge(word.replace("_", " ").toLowerCase(), VERDICT_TONES[word]);
/** @param {string} word */
export const evidenceClass = (word) =>
  h(`span.class.${word === "OBSERVED" ? "observed" : "declared"}`, word.toLowerCase());
/** @param {Child[]} parts */
export const facts = (parts) => parts.filter(Boolean).map((part) => h("span.fact", part));

/** @param {[string, Child, Child?][]} items Each has a name, a value and perhaps a remark. */
export function figures(items) {
  const figure = (/** @type {[string, Child, Child?]} */ [name, value, remark]) =>
    h("div", h("dt", name), h("dd", value), remark && h("dd.remark", remark));
  return h("dl.figures", items.filter(([, value]) => value).map(figure));
}

/** @param {[Child, Child][]} rows */
export function pairs(rows) {
  const given = rows.filter(([, value]) => value != null);
  return h(
    "dl.pairs",
    given.map(([name, value]) => [h("dt", name), h("dd", value)]),
  );
}

/**
 * How a call or a conversation stands, unless it simply succeeded.
 * @param {{isOpen: boolean, is_interrupted: boolean, was_stopped?: boolean, failure?: Child}} standing
 */
export function standingBadge({ isOpen, is_interrupted, was_stopped, failure }) {
  if (is_interrupted) return badge("interrupted", "warn");
  if (isOpen) return h("span.running", "running");
  return was_stopped ? badge("stopped") : failure && badge(failure, "bad");
}

/**
 * @param {Exchange} exchange
 * @param {{is_interrupted: boolean, was_stopped: boolean}} standing
 */
export function exchangeBadge({ outcome, failure, status }, { is_interrupted, was_stopped }) {
  const word = failure === "error-status" ? status : (failure ?? "failed");
  return standingBadge({
    isOpen: outcome === "open",
    is_interrupted,
    was_stopped,
    failure: outcome === "failed" && word,
  });
}

/**
 * Copies all of the text, however much of it is shown.
 * @param {string} what
 * @param {() => string | Promise<string>} text
 */
export function copyButton(what, text, label = "Copy") {
  const copy = async () => {
    try {
      await navigator.clipboard.writeText(await text());
      fill(button, "Copied");
    } catch (error) {
      fill(button, `Not copied: ${reasonOf(error)}`);
    }
    setTimeout(() => fill(button, label), 3000);
  };
  const button = h("button.small.copy", { type: "button", "aria-label": `Copy ${what}`, onclick: copy }, label);
  return button;
}

/**
 * Builds its content when it is first opened. Its `kind` also names it for `keepFolds`.
 * @param {Child} summary
 * @param {() => Child} build
 */
export function fold(summary, build, kind = "", isOpen = false) {
  const body = h("div", isOpen && build());
  const ontoggle = () => body.hasChildNodes() || fill(body, build());
  return h(`details.fold.${kind}`, { ontoggle, open: isOpen ? "" : null }, h("summary", summary), body);
}

/**
 * Opens in a new drawing the folds that were open in the one that it replaces.
 * @param {Element} before
 * @param {Element} after
 */
export function keepFolds(before, after) {
  for (const kind of new Set(
    allIn(before, ".fold[open]")
      .map((it) => it.classList[1])
      .filter(Boolean),
  )) {
    const folds = allIn(after, `.fold.${kind}`);
    for (const [place, old] of allIn(before, `.fold.${kind}`).entries()) {
      if (old.hasAttribute("open")) folds[place]?.setAttribute("open", "");
    }
  }
}

/**
 * A long text shows its start and a button for the rest, unless the phrase that is searched for is in it.
 * @param {string} text
 */
export function textBlock(text, tag = "div.text", letters = LONGEST_UNCLIPPED, lines = 400) {
  const start = text.slice(0, letters).split("\n", lines).join("\n");
  if (text.length - start.length < 200 || holdsPhrase(text)) return highlighted(h(tag, text));
  const showAll = () => fill(element, text);
  const label = `Show all ${count(text.length, "character")}`;
  const element = h(tag, start, "…", h("button.more", { onclick: showAll }, label));
  return element;
}

/**
 * @param {Child} title
 * @param {string} what
 * @param {string} text
 */
export const titledCode = (title, what, text) =>
  h(
    "section",
    h(
      "div.bar",
      h("h3", title),
      copyButton(what, () => text),
    ),
    textBlock(text, "pre"),
  );

/**
 * Shows the first few, and a button for the rest.
 * @template T
 * @param {T[]} items
 * @param {number} few
 * @param {(items: T[]) => Child} build
 */
export function firstFew(items, few, build) {
  const showAll = () => fill(element, build(items));
  const more = items.length > few && h("button.more", { onclick: showAll }, `Show all ${number(items.length)}`);
  const element = h("div.stack", build(items.slice(0, few)), more);
  return element;
}

/**
 * An element that is filled in when the answer comes.
 * @template T
 * @param {Promise<T>} answer
 * @param {(answer: T) => Child} build
 */
export function awaited(answer, build) {
  const element = h("div.stack", { "aria-busy": true });
  const settle = (/** @type {Child} */ content) => {
    fill(element, content).removeAttribute("aria-busy");
    element.dispatchEvent(new Event("filled", { bubbles: true }));
  };
  answer.then(build).then(settle, (error) => settle(problem(reasonOf(error))));
  return element;
}

/**
 * What is too wide scrolls by itself, also from the keyboard.
 * @param {string} label
 * @param {Child} content
 */
export const wide = (label, content) => h("div.wide", { tabindex: 0, role: "group", "aria-label": label }, content);

/**
 * @param {string} src A `data:` URL.
 */
export function thumbnail(src) {
  const enlarge = () => {
    const image = h("img", { src, alt: "The image, enlarged" });
    const dialog = /** @type {HTMLDialogElement} */ (
      h("dialog", { "aria-label": "Image" }, h("button", "Close"), image)
    );
    dialog.onclick = () => dialog.close();
    dialog.onclose = () => dialog.remove();
    document.body.append(dialog);
    dialog.showModal();
  };
  return h("button.thumbnail", { onclick: enlarge }, h("img", { src, alt: "An image. Press to enlarge it." }));
}
