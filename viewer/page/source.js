// Answers come from the server, or in a saved page from the data inside it.

/** @type {Saved | null} */
const saved = JSON.parse($("saved").textContent);

/**
 * @template {keyof Answers} Q
 * @param {Q} question
 * @param {Query} parameters
 * @returns {Promise<Answers[Q]>}
 */
async function ask(question, parameters = {}) {
  const fetched = async () =>
    (await fetch(`${question}?${new URLSearchParams(parameters)}`))
      .json()
      .catch(() => ({ refusal: "tapstone was restarted; open its new link" }));
  const answer = saved ? SAVED[question](saved, parameters) : await fetched();
  if (answer?.refusal) throw new Error(answer.refusal);
  return answer;
}

/**
 * @param {Saved} page
 * @param {string | number} seq
 * @returns {Shown}
 */
function savedExchange(page, seq) {
  const shown = page.details[seq];
  if (!shown?.inherited || !shown.before || !shown.call) return shown;
  const history = savedExchange(page, shown.before.seq).call?.messages.slice(0, shown.inherited) ?? [];
  return { ...shown, call: { ...shown.call, messages: [...history, ...shown.call.messages] } };
}

/** @type {Record<string, (page: Saved, parameters: Query) => unknown>} */
const SAVED = {
  state: (page) => page.state,
  stats: (page) => page.stats,
  exchange: (page, { seq }) => savedExchange(page, seq),
  preview: (page, { seq }) => page.details[seq].preview,
  bytes: (page, { seq, side }) => page.details[seq].bytes[side === "request" ? 0 : 1],
  entries(page, { text }) {
    const wanted = JSON.stringify(text.toLowerCase()).slice(1, -1);
    /** @param {{seq: number, url?: string | null}} entry */
    const holds = ({ seq, url }) => JSON.stringify([url, page.details[seq].call]).toLowerCase().includes(wanted);
    return { entries: page.entries.filter((entry) => !wanted || entry.type === "gap" || holds(entry)) };
  },
};
