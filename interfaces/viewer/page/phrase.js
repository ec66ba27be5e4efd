// The phrase that is searched for. As on the server, neither case nor spacing matters.
import { allIn } from "./dom.js";
import { state } from "./state.js";

const SPACES = /[\p{White_Space}\p{Cc}]+/u;
const INVISIBLE = /[\u00ad\u200b\u2060\ufeff]/gu;
const MOST_MARKS_A_TEXT = 500;

/** @param {string} text */
export function folded(text) {
  // Going through upper case makes ß and ss alike.
  const plain = text.replace(INVISIBLE, "").normalize("NFKC").toUpperCase().toLowerCase();
  return plain.split(SPACES).join(" ").trim().replaceAll("ς", "σ");
}

function phrasePattern() {
  const words = (state.address.text ?? "").split(SPACES).filter(Boolean);
  const literals = words.map((word) => word.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&"));
  return words.length ? new RegExp(literals.join(SPACES.source), "giu") : null;
}

/**
 * Where the phrase first occurs, or -1.
 * @param {string} text
 */
export function phraseAt(text) {
  const pattern = phrasePattern();
  return pattern ? text.search(pattern) : -1;
}

/** @param {...string} texts */
export const holdsPhrase = (...texts) => texts.some((text) => phraseAt(text) >= 0);

/**
 * Marks each occurrence, which may span several nodes. The first mark of each has the class `match`.
 * @param {HTMLElement} element
 */
export function highlighted(element) {
  const pattern = phrasePattern();
  if (!pattern) return element;
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  const nodes = [];
  let text = "";
  while (walker.nextNode()) {
    const node = /** @type {Text} */ (walker.currentNode);
    if (node.parentElement?.closest("button")) continue;
    nodes.push({ node, start: text.length });
    text += node.data;
  }
  const found = [];
  for (const match of text.matchAll(pattern)) {
    if (found.length === MOST_MARKS_A_TEXT) element.classList.add("has-more-matches");
    if (found.length === MOST_MARKS_A_TEXT) break;
    found.push([match.index, match.index + match[0].length]);
  }
  // From the end, so that splitting a node moves nothing that is still to be marked.
  for (const [from, to] of found.reverse()) {
    for (const { node, start } of nodes.filter((it) => it.start < to && it.start + it.node.length > from)) {
      const range = new Range();
      range.setStart(node, Math.max(0, from - start));
      range.setEnd(node, Math.min(node.length, to - start));
      range.surroundContents(
        Object.assign(document.createElement("mark"), { className: start <= from ? "match" : "" }),
      );
    }
  }
  return element;
}

/** @param {Element} parent */
export const matchesIn = (parent) => allIn(parent, "mark.match");
