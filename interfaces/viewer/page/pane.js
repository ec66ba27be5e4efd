// Chooses the screen that the address asks for.
import { activeFilters, linkTo, moveTo } from "./address.js";
import { comparisonScreen } from "./comparison.js";
import { byId, draw, h } from "./dom.js";
import { exchangeScreen } from "./exchange.js";
import { overviewScreen } from "./overview.js";
import { arriveAt, keepPlace } from "./place.js";
import { ask } from "./source.js";
import { saved, state } from "./state.js";
import { transcriptScreen } from "./transcript.js";
import { awaited, copyButton, pairs, problem, quiet } from "./widgets.js";

const KEY_HELP = [
  ["j k", "next and previous row"],
  ["/", "search"],
  ["n N", "next and previous match"],
  ["1–7", "tabs of an exchange"],
  ["c e o", "conversations, exchanges, overview"],
  ["Esc", "back"],
];

/** @param {State} ledger */
function firstStepsOf({ listening, recording }) {
  /** @type {(title: string, lines: string) => Child} */
  const step = (title, lines) =>
    h(
      "div.code",
      h(
        "div.bar",
        h("span", title),
        copyButton("command", () => lines),
      ),
      h("pre", lines),
    );
  const clients = (/** @type {string} */ url) => [
    step("An Ollama client", `export OLLAMA_HOST=${url}`),
    step("An OpenAI client", `export OPENAI_BASE_URL=${url}/v1`),
  ];
  if (listening)
    return [quiet(`Point a client at ${listening}, and its calls appear here as they are made.`), clients(listening)];
  return [
    recording
      ? quiet("A recorder is running. Point a client at the address that it printed, or:")
      : quiet("No recorder is running."),
    step("Record one program", "tapstone run -- python app.py"),
    step("Record in front of Ollama, and get the address to point clients at", "tapstone serve --ui"),
  ];
}

function welcomeScreen() {
  const { ledger } = state;
  if (ledger?.is_empty && !ledger.exported)
    return h("div.welcome", h("h2", "Nothing is recorded yet"), firstStepsOf(ledger));
  return h("div.welcome", quiet("Choose a row."), pairs(KEY_HELP.map(([key, does]) => [h("kbd", key), does])));
}

/** Finds the entry that has an id or a record, and goes there. */
function findScreen() {
  const { id = "", record = "" } = state.address;
  const load = async () => {
    const found = await ask("find", { id, record });
    const isStillWanted = (state.address.id ?? "") === id && (state.address.record ?? "") === record;
    const tab = record || id.includes(":") ? "evidence" : "";
    if (isStillWanted && !found.is_neighbour) moveTo(linkTo({ seq: String(found.seq), tab }));
    return found;
  };
  const lost = (/** @type {Found} */ { seq, is_neighbour }) =>
    is_neighbour && [
      h("h2", `Record ${record} was altered or removed`),
      problem("What it held cannot be shown. tapstone pull mends a ledger from a pushed copy."),
      seq > 0 && h("a", { href: linkTo({ seq: String(seq) }) }, "Open the exchange before it"),
    ];
  return h("div.sheet", awaited(load, lost));
}

/** @returns {[name: string, build: () => Tag]} */
function wantedScreen() {
  const { view, seq, open, id, record } = state.address;
  if (view === "overview") return [view, overviewScreen];
  if (view === "compare" && !saved) return [view, comparisonScreen];
  if (seq) return [`exchange ${seq}`, () => exchangeScreen(seq)];
  if (open) return [`transcript ${open}`, () => transcriptScreen(open)];
  return id || record ? [`find ${id} ${record}`, findScreen] : ["", welcomeScreen];
}

/** The address one step out from this one. */
export function linkBack() {
  const { view, seq, open, call, a, b } = state.address;
  if (view === "overview" || view === "compare") return linkTo({ view: "conversations" });
  if (seq && a && b) return linkTo({ view: "compare", a, b });
  return seq && open ? linkTo({ open, call }) : linkTo({});
}

function backLink() {
  const { view, seq, open, a } = state.address;
  if (seq && (open || a)) return h("a.back.always", { href: linkBack() }, open ? "← Conversation" : "← Comparison");
  return h("a.back", { href: linkBack() }, view === "exchanges" ? "← Exchanges" : "← Conversations");
}

const screenKey = () => `${wantedScreen()[0]} ${JSON.stringify(activeFilters())}`;

export function drawPane() {
  const [name, build] = wantedScreen();
  const isWhole = name === "overview" || name === "compare";
  document.body.classList.toggle("has-pane", Boolean(name || state.ledger?.is_empty));
  document.body.classList.toggle("is-whole", isWhole);
  const screen = build();
  screen.attributes.key = screenKey();
  draw(byId("pane"), name && !isWhole && backLink(), screen);
  keepPlace(false);
}

/** Shows the screen that a new address asks for. */
export function showPane() {
  const { tab, a, b } = state.address;
  arriveAt([screenKey(), tab, a, b].join(" "));
  drawPane();
  const focused = document.activeElement;
  const isLost = focused === document.body && wantedScreen()[0];
  const isListHidden = getComputedStyle(byId("list")).visibility === "hidden";
  const isInUse = focused?.closest("form, #pane");
  if (!isInUse && (isListHidden || isLost)) byId("pane").focus({ preventScroll: true, focusVisible: false });
}
