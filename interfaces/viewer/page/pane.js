// Chooses the screen that the address asks for.
import { activeFilters, linkTo, moveTo } from "./address.js";
import { ComparisonScreen } from "./comparison.js";
import { byId, fill, h } from "./dom.js";
import { ExchangeScreen } from "./exchange.js";
import { reasonOf } from "./format.js";
import { drawMatches } from "./matches.js";
import { OverviewScreen } from "./overview.js";
import { ask } from "./source.js";
import { saved, state } from "./state.js";
import { TranscriptScreen } from "./transcript.js";
import { copyButton, pairs, problem, quiet } from "./widgets.js";

const KEY_HELP = [
  ["j k", "next and previous row"],
  ["/", "search"],
  ["n N", "next and previous match"],
  ["1–6", "tabs of an exchange"],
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

/** @implements {PaneScreen} */
class WelcomeScreen {
  element = h("div.welcome");

  async load() {
    const keys = pairs(KEY_HELP.map(([key, does]) => [h("kbd", key), does]));
    const { ledger } = state;
    if (ledger?.is_empty && !ledger.exported)
      fill(this.element, h("h2", "Nothing is recorded yet"), firstStepsOf(ledger));
    else fill(this.element, quiet("Choose a row."), keys);
  }
}

/**
 * Finds the entry that has an id or a record, and goes there.
 * @implements {PaneScreen}
 */
class FindScreen {
  element = h("div.sheet");

  async load() {
    const { id = "", record = "" } = state.address;
    const { seq } = await ask("find", { id, record });
    if (this.element.isConnected)
      moveTo(linkTo({ seq: String(seq), tab: record || id.includes(":") ? "evidence" : "" }));
  }
}

/** @returns {[key: unknown[], make: () => PaneScreen]} */
function wantedScreen() {
  const { view, seq, open, id, record } = state.address;
  const filters = activeFilters();
  if (view === "overview") return [[view, filters], () => new OverviewScreen()];
  if (view === "compare" && !saved) return [[view], () => new ComparisonScreen()];
  if (seq) return [[view, seq, filters], () => new ExchangeScreen(seq)];
  if (open) return [[view, open, filters], () => new TranscriptScreen(open)];
  if (id || record) return [[id, record], () => new FindScreen()];
  return [[state.ledger?.is_empty, state.ledger?.recording], () => new WelcomeScreen()];
}

/** The address one step out from this one. */
export function linkBack() {
  const { view, seq, open } = state.address;
  if (view === "overview" || view === "compare") return linkTo({ view: "conversations" });
  return seq && open ? linkTo({ open, call: state.address.call }) : linkTo({});
}

export async function showPane() {
  const [parts, make] = wantedScreen();
  const key = JSON.stringify(parts);
  const { view, seq, open } = state.address;
  const isWhole = view === "overview" || view === "compare";
  state.match = -1;
  if (state.screen?.key === key) {
    state.screen.content.follow?.();
    return drawMatches();
  }
  const content = make();
  const isChosen = !(content instanceof WelcomeScreen);
  document.body.classList.toggle("has-pane", isChosen || Boolean(state.ledger?.is_empty));
  document.body.classList.toggle("is-whole", isWhole);
  const label = seq && open ? "← Conversation" : view === "exchanges" ? "← Exchanges" : "← Conversations";
  const back = isChosen && !isWhole && h(seq && open ? "a.back.always" : "a.back", { href: linkBack() }, label);
  const pane = fill(byId("pane"), back, content.element);
  pane.scrollTop = 0;
  fill(byId("matches"));
  const isListHidden = getComputedStyle(byId("list")).visibility === "hidden";
  const isTyping = document.activeElement?.closest("form");
  if (!isTyping && (isListHidden || (isChosen && document.activeElement === document.body)))
    pane.focus({ focusVisible: false });
  // One damaged call makes a transcript unreadable, but not the other calls.
  const calls =
    open && !seq && h("a", { href: linkTo({ view: "exchanges", conversation: open }) }, "Open its exchanges");
  const loaded = content.load().catch((error) => fill(content.element, problem(reasonOf(error), " ", calls)));
  state.screen = { key, content, loaded };
  await loaded;
  if (state.screen.content === content) drawMatches();
}

export async function updatePane() {
  const { screen } = state;
  if (!screen || screen.content instanceof WelcomeScreen) return showPane();
  await screen.loaded;
  if (state.screen !== screen) return;
  await screen.content.update?.();
  drawMatches();
}
