// Asking a question, of the server or of a saved page.
import { SAVED_ANSWERS } from "./saved.js";
import { saved, state } from "./state.js";

/**
 * @param {string} question
 * @param {Query} query
 */
async function fetchAnswer(question, query) {
  // Times in filters mean what they mean in the rows.
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const offset_seconds = String(-60 * new Date().getTimezoneOffset());
  const parameters = new URLSearchParams({ ...query, zone, offset_seconds, ...(state.reveals && { reveal: "1" }) });
  const reply = await fetch(`${question}?${parameters}`).catch(() => null);
  if (!reply) return { refusal: "tapstone has stopped" };
  if (Number(reply.headers.get("tapstone-masked")) > 0 && !state.hasMasked) {
    state.hasMasked = true;
    dispatchEvent(new Event("changed"));
  }
  return reply.json().catch(() => ({ refusal: "this link was revoked, or tapstone was restarted; open a new link" }));
}

/**
 * @template {keyof Answers} Q
 * @param {Q} question
 * @param {Query} query
 * @returns {Promise<Answers[Q]>}
 */
export async function ask(question, query = {}) {
  const answer = saved ? SAVED_ANSWERS[question](saved, query) : await fetchAnswer(question, query);
  if (answer?.refusal) throw new Error(answer.refusal);
  return answer;
}
