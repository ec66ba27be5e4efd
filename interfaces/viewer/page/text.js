// Recorded text as it is shown. It stays readable, hides nothing, and cannot reorder what stands around it.

// biome-ignore-start lint/suspicious/noControlCharactersInRegex: Control characters are what these find.
const CONTROLS = /[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202d\u202e]/g;
const UNUSUAL = /[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/;
/** A terminal's codes for colour, for clearing a line and for hiding the cursor. */
const TERMINAL_CODE = /\x1b\[(?:([\d;:]*)m|[012]?K|\?25[hl])/;
// biome-ignore-end lint/suspicious/noControlCharactersInRegex: Control characters are what these find.
const EMBEDDINGS = /[\u202a-\u202c\u2066-\u2069]/g;
const RIGHT_TO_LEFT = /[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]/;
const MOST_COLOURED_RUNS = 5000;

/** @param {string} letter */
const escaped = (letter) => `\\u{${letter.charCodeAt(0).toString(16)}}`;

/**
 * Text that runs from right to left may embed other text, as long as it closes what it opens.
 * @param {string} text
 */
function contained(text) {
  if (!RIGHT_TO_LEFT.test(text)) return text.replace(EMBEDDINGS, escaped);
  /** @type {string[]} */
  const closers = [];
  const balanced = text.replace(EMBEDDINGS, (mark) => {
    if (mark === "\u202c" || mark === "\u2069") return closers.at(-1) === mark ? String(closers.pop()) : escaped(mark);
    closers.push(mark < "\u2066" ? "\u202c" : "\u2069");
    return mark;
  });
  return balanced + closers.reverse().join("");
}

/**
 * Only the eight colours and bold are heeded, so that no code can make text invisible.
 * @param {{colour: string, weight: string}} style
 * @param {string} parameters
 */
function applyCodes(style, parameters) {
  const codes = parameters.split(";").map(Number);
  for (let code = codes.shift(); code !== undefined; code = codes.shift()) {
    if (code === 38 || code === 48) codes.splice(0, codes[0] === 5 ? 2 : 4);
    if (code === 0 || code === 38 || code === 39) style.colour = "";
    if (code === 0 || code === 22) style.weight = "";
    if (code === 1) style.weight = "bold";
    if ((code >= 30 && code <= 37) || (code >= 90 && code <= 97)) style.colour = `colour-${code % 10}`;
  }
}

/**
 * @param {string} text
 * @returns {{text: string, style: string}[]}
 */
export function readableRuns(text) {
  if (!UNUSUAL.test(text)) return [{ text, style: "" }];
  const runs = [];
  const style = { colour: "", weight: "" };
  for (const [place, part] of text.split(TERMINAL_CODE).entries()) {
    const isCode = place % 2 === 1;
    if (isCode && part !== undefined) applyCodes(style, part);
    if (isCode || !part) continue;
    const shown = contained(part).replace(CONTROLS, escaped);
    if (runs.length > MOST_COLOURED_RUNS) runs[runs.length - 1].text += shown;
    else
      runs.push({
        text: shown,
        style: runs.length < MOST_COLOURED_RUNS ? `${style.colour} ${style.weight}`.trim() : "",
      });
  }
  return runs;
}
