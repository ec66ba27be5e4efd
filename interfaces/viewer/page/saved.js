// A saved page answers the server's questions from the data inside it.
import { folded } from "./phrase.js";

const LETTERS_AROUND = 50;

/**
 * @param {Saved} page
 * @param {string | number} seq
 * @returns {SavedEntry}
 */
function savedExchange(page, seq) {
  const shown = page.details[seq];
  if (!shown) throw new Error("That exchange is not in this page.");
  if (!shown.inherited || !shown.before || !shown.call) return shown;
  const earlier = savedExchange(page, shown.before.seq).call?.messages.slice(0, shown.inherited) ?? [];
  return { ...shown, call: { ...shown.call, messages: [...earlier, ...shown.call.messages] } };
}

/**
 * From the latest of the exchange's texts that holds the phrase.
 * @param {Saved} page
 * @param {number} seq
 * @param {string} phrase
 * @param {number[]} places For each text, where the phrase is in it.
 */
function savedExcerpt({ search }, seq, phrase, places) {
  if (!search.ranges[seq]) return "Not searched: its text did not fit in this page.";
  for (const [first, end] of search.ranges[seq].toReversed()) {
    for (let n = end - 1; n >= first; n--) {
      if (places[n] < 0) continue;
      const text = search.texts[n].replace(/[\p{White_Space}\p{Cc}]+/gu, " ").trim();
      const [from, to] = [Math.max(0, places[n] - LETTERS_AROUND), places[n] + phrase.length + LETTERS_AROUND];
      return `${from > 0 ? "…" : ""}${text.slice(from, to)}${to < text.length ? "…" : ""}`;
    }
  }
  return null;
}

/**
 * @param {Saved} page
 * @param {Query} query
 * @returns {Entry[]}
 */
function savedEntries(page, { text, conversation, before }) {
  const phrase = folded(text ?? "");
  const places = phrase ? page.search.texts.map((it) => folded(it).indexOf(phrase)) : [];
  return page.entries.flatMap((entry) => {
    if (before && entry.seq >= Number(before)) return [];
    if (entry.type !== "exchange") return [/** @type {Entry} */ (entry)];
    if (conversation && !entry.conversation?.startsWith(conversation)) return [];
    const excerpt = phrase ? savedExcerpt(page, entry.seq, phrase, places) : null;
    return phrase && !excerpt ? [] : [{ ...entry, excerpt }];
  });
}

/**
 * @param {Saved} page
 * @param {Query} query
 */
function savedConversations(page, query) {
  const seen = new Set();
  return savedEntries(page, query).flatMap((entry) => {
    if (entry.type !== "exchange") return [/** @type {Row} */ (entry)];
    const pages = page.transcripts[entry.conversation ?? ""];
    if (!pages || seen.has(pages)) return [];
    seen.add(pages);
    return [{ ...pages[0].conversation, seq: entry.seq, excerpt: entry.excerpt }];
  });
}

/**
 * @param {Saved} page
 * @param {Query} query
 */
function savedTranscript(page, { id, offset }) {
  const found = page.transcripts[id]?.find((part) => part.turns[0].number > Number(offset));
  if (!found) throw new Error("Only some calls of that conversation are in this page. They are under Exchanges.");
  return found;
}

/**
 * @param {Saved} page
 * @param {Query} query
 */
function savedFind(page, { id }) {
  const found = page.entries.find(
    (entry) => entry.type === "exchange" && entry.id.startsWith(id?.trim().toLowerCase()),
  );
  if (!found) throw new Error("No exchange in this page has that id.");
  return found;
}

/** @type {Record<string, (page: Saved, query: Query) => unknown>} */
export const SAVED_ANSWERS = {
  state: (page) => page.state,
  overview: (page) => page.overview,
  entries: (page, query) => ({ entries: savedEntries(page, query), more: false }),
  conversations: (page, query) => ({ entries: savedConversations(page, query), more: false }),
  transcript: savedTranscript,
  find: savedFind,
  context: (page, { id }) => page.contexts[id],
  "secrets-in-rows": () => ({}),
  exchange: (page, { seq }) => savedExchange(page, seq),
  timing: (page, { seq }) => page.details[seq].timing,
  diff: (page, { seq }) => page.details[seq].diff,
  bytes: (page, { seq, side }) => page.details[seq].bytes[side === "request" ? 0 : 1],
  body: (page, { seq, side }) => page.details[seq].bodies[side === "request" ? 0 : 1],
};
