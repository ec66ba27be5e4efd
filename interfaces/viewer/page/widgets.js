// The small parts that every screen is made of.
import { draw, h, Widget } from "./dom.js";
import { count, duration, number, reasonOf } from "./format.js";
import { highlighted, holdsPhrase } from "./phrase.js";
import { state } from "./state.js";

/** @type {Record<string, string>} */
const VERDICT_TONES = { VERIFIED: "good", FAILED: "bad", PARTIAL: "warn", UNKNOWN: "warn", ERASED: "warn" };
const LONGEST_UNCLIPPED = 12000;
/** After so many milliseconds without a byte, a running call is called silent. */
const SILENT_AFTER = 3000;

/** @param {...Child} words */
export const problem = (...words) => h("p.problem", words);
/** @param {...Child} words */
export const notice = (...words) => h("p.notice", words);
/** @param {...Child} words */
export const quiet = (...words) => h("p.quiet", words);
/** @type {(words: Child, tone?: string) => Tag} */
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
 * @param {{isOpen: boolean, is_interrupted: boolean, is_altered: boolean, was_stopped?: boolean, failure?: Child}} standing
 */
export function standingBadge({ isOpen, is_interrupted, is_altered, was_stopped, failure }) {
  if (is_altered) return badge("altered", "bad");
  if (is_interrupted) return badge("interrupted", "warn");
  if (isOpen) return h("span.running", "running");
  return was_stopped ? badge("stopped") : failure && badge(failure, "bad");
}

/**
 * @param {Exchange} exchange
 * @param {{is_interrupted: boolean, is_altered: boolean, was_stopped: boolean}} standing
 */
export function exchangeBadge({ outcome, failure, status }, { is_interrupted, is_altered, was_stopped }) {
  const word = failure === "error-status" ? status : (failure ?? "failed");
  return standingBadge({
    isOpen: outcome === "open",
    is_interrupted,
    is_altered,
    was_stopped,
    failure: outcome === "failed" && word,
  });
}

/**
 * Copies all of the text, however much of it is shown.
 * @param {string} what
 * @param {() => string | Promise<string>} text
 */
export const copyButton = (what, text, label = "Copy") =>
  new Widget("copy", (self) => {
    const say = (/** @type {string} */ words) => {
      self.memory.words = words;
      self.redraw();
    };
    const copy = async () => navigator.clipboard.writeText(await text());
    const onclick = async () => {
      say(
        await copy().then(
          () => "Copied",
          (error) => `Not copied: ${reasonOf(error)}`,
        ),
      );
      setTimeout(() => say(""), 3000);
    };
    return h(
      "button.small.copy",
      { type: "button", "aria-label": `Copy ${what}`, onclick },
      self.memory.words || label,
    );
  });

/**
 * Builds its content only while it is open. Once it has been open, only the reader closes it.
 * @param {Child} summary
 * @param {() => Child} build
 */
export const fold = (summary, build, kind = "", opensItself = false) =>
  new Widget(`fold-${kind}`, (self) => {
    self.memory.wasOpened ||= opensItself;
    const isOpen = self.choice ?? self.memory.wasOpened;
    const onclick = (/** @type {Event} */ event) => {
      event.preventDefault();
      self.choose(!isOpen);
    };
    return h(
      `details.fold.${kind}`,
      { open: isOpen ? "" : null },
      h("summary", { onclick }, summary),
      isOpen && h("div", build()),
    );
  });

/**
 * Says for how long a running call has been silent, once that is worth saying.
 * @param {string | null} heardAt
 * @param {Child} otherwise
 */
export const silenceOf = (heardAt, otherwise) =>
  new Widget("silence", (self) => {
    clearTimeout(self.memory.timer);
    self.memory.timer = setTimeout(() => self.redraw(), 1000);
    const silence = heardAt ? Date.now() + state.clockLead - Date.parse(heardAt) : 0;
    return silence > SILENT_AFTER
      ? h("span.badge.warn", `silent for ${duration(1000 * silence)}`)
      : h("span", otherwise);
  });

/**
 * A long text shows its start and a button for the rest, unless the phrase that is searched for is in it.
 * @param {string} text
 */
export const textBlock = (text, tag = "div.text", letters = LONGEST_UNCLIPPED, lines = 400) =>
  new Widget(
    tag,
    (self) => {
      const start = text.slice(0, letters).split("\n", lines).join("\n");
      // A text that was once shown whole is not cut when it grows.
      self.memory.isWhole ||= self.choice || text.length - start.length < 200 || holdsPhrase(text);
      if (self.memory.isWhole) return highlighted(h(tag, text));
      const label = `Show all ${count(text.length, "character")}`;
      return h(tag, start, "…", h("button.more", { onclick: () => self.choose(true) }, label));
    },
    { inputs: [text] },
  );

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
export const firstFew = (items, few, build) =>
  new Widget("few", (self) => {
    const isCut = items.length > few && !self.choice;
    const more = h("button.more", { onclick: () => self.choose(true) }, `Show all ${number(items.length)}`);
    return h("div.stack", build(isCut ? items.slice(0, few) : items), isCut && more);
  });

/**
 * Shows an answer once it has come, and the one before until then.
 * @template T
 * @param {Load<T>} load
 * @param {(answer: T) => Child} build
 * @param {AwaitedOptions} options
 */
export const awaited = (load, build, { subject, version, meanwhile, failure = problem } = {}) =>
  new Widget("awaited", (self) => {
    const { memory } = self;
    const isNew = !memory.asked || memory.asked.subject !== subject;
    if (!memory.isAsking && (isNew || (memory.asked.version !== version && !memory.isResting))) {
      memory.asked = { subject, version };
      fetchInto(self, load, isNew);
    }
    const { answer, reason } = memory;
    const inputs = [answer, state.address, state.verification];
    return h(
      "div.stack",
      { "aria-busy": memory.isAsking === "first" || null },
      reason && failure(reason),
      answer === undefined
        ? !reason && meanwhile && quiet(meanwhile)
        : new Widget("answer", () => h("div.stack", build(answer)), { inputs }),
    );
  });

/** @type {(self: Instance, load: Load<any>, isNew: boolean) => Promise<void>} */
async function fetchInto(self, load, isNew) {
  const { memory } = self;
  const began = performance.now();
  const show = (/** @type {unknown} */ answer) => {
    if (!self.element?.isConnected) throw new Error("Nobody is waiting for the rest.");
    memory.answer = answer;
    self.redraw();
  };
  memory.isAsking = isNew ? "first" : "again";
  const outcome = await load(isNew ? undefined : memory.answer, show).then(
    (answer) => ({ answer, reason: "" }),
    (error) => ({ answer: isNew ? undefined : memory.answer, reason: reasonOf(error) }),
  );
  Object.assign(memory, outcome, { isAsking: false, isResting: true });
  self.redraw();
  // A slow answer is asked for less often, so that watching never takes all of a processor.
  await new Promise((resume) => setTimeout(resume, performance.now() - began));
  memory.isResting = false;
  self.redraw();
}

/**
 * A table whose first column names its rows, and whose others hold figures.
 * @type {(label: string, titles: string[], rows: Child[][], kind?: string) => Child}
 */
export function tableOf(label, titles, rows, kind = "") {
  const row = (/** @type {Child[]} */ [name, ...cells]) =>
    h(
      "tr",
      h("th", { scope: "row" }, name),
      cells.map((cell) => h("td", cell)),
    );
  const head = h(
    "thead",
    h(
      "tr",
      titles.map((title) => h("th.sentence", title)),
    ),
  );
  return wide(label, h(`table.groups.${kind}`, head, h("tbody", rows.map(row))));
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
    const dialog = Object.assign(document.createElement("dialog"), { ariaLabel: "Image" });
    draw(dialog, h("button", "Close"), h("img", { src, alt: "The image, enlarged" }));
    dialog.onclick = () => dialog.close();
    dialog.onclose = () => dialog.remove();
    document.body.append(dialog);
    dialog.showModal();
  };
  return h("button.thumbnail", { onclick: enlarge }, h("img", { src, alt: "An image. Press to enlarge it." }));
}
