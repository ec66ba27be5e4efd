// Where we are, the keys, and keeping up with the ledger.
const KEYS = [
  ["j k", "next, previous"],
  ["1–6", "tabs"],
  ["/", "search"],
  ["o", "overview"],
  ["Esc", "back"],
];
/** @type {{shown: Shown | null, state: string, erasures?: number}} */
const current = { shown: null, state: "" };

function route() {
  const [place, tab] = location.hash.slice(1).split("/");
  return { place, seq: /^\d+$/.test(place) ? place : null, tab };
}

/** @param {boolean} isUpdate */
async function navigate(isUpdate) {
  const { place, seq } = route();
  document.body.classList.toggle("has-pane", Boolean(place));
  $("to-timeline").setAttribute("aria-current", String(place !== "overview"));
  $("to-overview").setAttribute("aria-current", String(place === "overview"));
  markSelected();
  if (place === "overview") return drawOverview();
  if (!seq)
    return fill(
      $("pane"),
      h(
        "div.welcome",
        quiet("Choose an exchange."),
        h(
          "dl.pairs",
          KEYS.map(([key, does]) => [h("dt", h("kbd", key)), h("dd", does)]),
        ),
      ),
    );
  try {
    const isOther = String(current.shown?.seq) !== seq;
    const shown = isOther || isUpdate || !current.shown ? await ask("exchange", { seq }) : current.shown;
    if (route().seq !== seq || (isUpdate && shown.event_count === current.shown?.event_count)) return;
    current.shown = shown;
    drawExchange(shown);
    if (isOther) $("pane").scrollTop = 0;
  } catch (error) {
    fill($("pane"), h("div.sheet", h("a.back", { href: "#" }, "← Timeline"), problem(reasonOf(error))));
  }
}

/** @param {number} by */
function step(by) {
  const rows = linksIn($("rows"), ".row");
  const row = rows[Math.max(0, rows.findIndex((row) => row.dataset.seq === route().seq) + by)];
  if (!row) return /** @type {HTMLElement | null} */ ($("rows").querySelector(".more"))?.click();
  location.replace(row.hash + (route().tab ? `/${route().tab}` : ""));
  row.scrollIntoView({ block: "nearest" });
}

/** @param {KeyboardEvent} event */
function onKey(event) {
  const search = inside(filterForm, "[name=text]");
  const focused = /** @type {HTMLElement} */ (event.target);
  /** @type {Record<string, () => unknown>} */
  const typing = {
    Escape: () => focused.blur(),
    Enter: () => {
      if (focused !== search) return;
      search.blur();
      step(1);
    },
  };
  /** @type {Record<string, () => unknown>} */
  const browsing = {
    j: () => step(1),
    k: () => step(-1),
    "/": () => search.focus(),
    o: () => (location.hash = "overview"),
    Escape: () => (location.hash = ""),
  };
  for (const [n, tab] of linksIn(document.body, ".tabs a").entries()) {
    browsing[n + 1] = () => location.replace(tab.hash);
  }
  const act = (focused.matches("input, select") ? typing : browsing)[event.key];
  if (!act || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  act();
}

/** @param {State} state */
function drawState(state) {
  fill($("subject"), h("bdi", state.name));
  fill($("status"), state.recording ? h("span.running", "recording") : !saved && !state.exported && "not recording");
  fill(
    $("notices"),
    saved &&
      h(
        "p.notice",
        `This page is a view, not evidence: it cannot be verified. It was made at ${state.head.seq}:${state.head.record_hash}.`,
      ),
    state.damage != null &&
      problem(`The ledger is damaged at record ${state.damage}, so this list may be incomplete. See Overview.`),
    (state.interrupted ?? 0) > 0 &&
      h(
        "p.notice",
        "A run was interrupted, and may have missed exchanges. Its gap is declared when tapstone next writes.",
      ),
  );
}

async function keepUp() {
  try {
    const state = await ask("state");
    if (JSON.stringify(state) !== current.state) {
      current.erasures ??= state.erasures;
      // What was erased must leave the screen too.
      if (current.erasures !== state.erasures) return location.reload();
      current.state = JSON.stringify(state);
      drawState(state);
      if (isOpen(current.shown) && route().seq) navigate(true);
      await loadTimeline("newer");
    }
    if (state.exported)
      return ask("verify").then(
        (report) => report.ok || $("notices").append(problem("This evidence fails verification. See Overview.")),
      );
  } catch {
    current.state = "";
    fill($("status"), h("span.failure", "tapstone has stopped"));
  }
  if (!saved) setTimeout(keepUp, document.hidden ? 3000 : 300);
}

/** @type {number | undefined} */
let typingPause;
filterForm.oninput = () => {
  clearTimeout(typingPause);
  const active = Object.entries(filters()).filter(([name, value]) => name !== "text" && value).length;
  fill(inside(filterForm, "summary"), active ? `Filters (${active})` : "Filters");
  typingPause = setTimeout(
    () => loadTimeline("afresh").then(() => route().place === "overview" && drawOverview()),
    150,
  );
};
filterForm.onsubmit = (event) => event.preventDefault();
inside(filterForm, "details").hidden = Boolean(saved);
addEventListener("hashchange", () => navigate(false));
addEventListener("keydown", onKey);
keepUp().then(() => navigate(false));
