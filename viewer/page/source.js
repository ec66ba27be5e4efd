// Answers come from the server, or in a saved page from the data inside it.
const saved = JSON.parse($("saved").textContent);

async function ask(question, parameters = {}) {
  const fetched = async () => (await fetch(`${question}?${new URLSearchParams(parameters)}`)).json()
    .catch(() => ({ refusal: "tapstone was restarted; open its new link" }));
  const answer = saved ? SAVED[question](parameters) : await fetched();
  if (answer?.refusal) throw new Error(answer.refusal);
  return answer;
}

function savedExchange({ seq }) {
  const shown = saved.details[seq];
  if (!shown?.inherited) return shown;
  const history = savedExchange(shown.before).call.messages.slice(0, shown.inherited);
  return { ...shown, call: { ...shown.call, messages: [...history, ...shown.call.messages] } };
}

const SAVED = {
  state: () => saved.state,
  stats: () => saved.stats,
  exchange: savedExchange,
  preview: ({ seq }) => saved.details[seq].preview,
  bytes: ({ seq, side }) => saved.details[seq].bytes[side === "request" ? 0 : 1],
  entries({ text }) {
    const wanted = JSON.stringify(text.toLowerCase()).slice(1, -1);
    const holds = ({ seq, url }) => JSON.stringify([url, saved.details[seq].call]).toLowerCase().includes(wanted);
    return { entries: saved.entries.filter((entry) => !wanted || entry.type === "gap" || holds(entry)) };
  },
};
