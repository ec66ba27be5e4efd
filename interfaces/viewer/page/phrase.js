// The phrase that is searched for. As on the server, neither case nor spacing matters.
import { Tag } from "./dom.js";
import { state } from "./state.js";

const SPACES = /[\p{White_Space}\p{Cc}]+/u;
const INVISIBLE = /[\u00ad\u200b\u2060\ufeff]/gu;
const INLINE_TAGS = new Set(["span", "em", "strong", "s", "code", "u"]);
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
 * Marks each occurrence, which may span several elements. The first mark of each has the class `match`.
 * @param {Tag} root
 */
export function highlighted(root) {
  const pattern = phrasePattern();
  if (!pattern) return root;
  const found = [];
  for (const match of textOf(root).matchAll(pattern)) {
    if (found.length === MOST_MARKS_A_TEXT) root.attributes["data-more-matches"] = "";
    if (found.length === MOST_MARKS_A_TEXT) break;
    found.push([match.index, match.index + match[0].length]);
  }
  if (found.length) addMarks(root, found, 0);
  return root;
}

/** @type {(child: Slot[1]) => string} */
export function textOf(child) {
  if (!(child instanceof Tag)) return typeof child === "string" ? child : "";
  return child.children.map(([, inner]) => textOf(inner)).join("") + (INLINE_TAGS.has(child.name) ? "" : "\n");
}

/**
 * @param {Tag} tag
 * @param {number[][]} found Where each occurrence starts and ends in the whole text.
 * @param {number} offset Where the tag starts in that text.
 */
function addMarks(tag, found, offset) {
  let end = offset;
  tag.children = tag.children.flatMap(([key, child]) => {
    const start = end;
    end += textOf(child).length;
    const within = found.filter(([from, to]) => from < end && to > start);
    if (child instanceof Tag && within.length) addMarks(child, within, start);
    if (typeof child !== "string") return [[key, child]];
    /** @type {Slot[]} */
    const slots = [];
    let done = 0;
    for (const [from, to] of within) {
      const first = Math.max(0, from - start);
      const mark = new Tag("mark", { class: from >= start ? "match" : null }, [["", child.slice(first, to - start)]]);
      slots.push([`${key}+${done}`, child.slice(done, first)], [`${key}+${first} mark`, mark]);
      done = to - start;
    }
    return [...slots, [`${key}+${done}`, child.slice(done)]];
  });
}
