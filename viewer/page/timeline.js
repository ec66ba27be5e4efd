// The list, newest first. A row that has not changed keeps its element, so focus and scrolling survive an update.

/** @type {{rows: Map<string, Element>, entries: Entry[], more: boolean | undefined, asked: number}} */
const timeline = { rows: new Map(), entries: [], more: false, asked: 0 };
const filterForm = /** @type {HTMLFormElement} */ ($("filters"));
const filters = () => /** @type {Query} */ (Object.fromEntries(new FormData(filterForm)));
/** @param {Entry | null} entry */
const isOpen = (entry) => entry?.type === "exchange" && entry.outcome === "open";

// A preview needs the body, so only rows on screen ask for one.
const onScreen = new IntersectionObserver((seen) => {
  for (const { target: row } of seen.filter((change) => change.isIntersecting)) {
    onScreen.unobserve(row);
    ask("preview", { seq: String(row.getAttribute("data-seq")) }).then(
      ({ text, model }) => {
        if (text) fill(inside(row, ".what"), text);
        if (model) fill(inside(row, ".who"), model);
      },
      () => {},
    );
  }
});

/** @param {Entry} entry */
function rowOf(entry) {
  const link = { href: `#${entry.seq}`, "data-seq": entry.seq };
  if (entry.type === "gap") {
    const missed = entry.exchanges == null ? "An unknown number of exchanges" : count(entry.exchanges, "exchange");
    return h(
      "a.row.gap",
      link,
      h("strong", "Gap in the record"),
      h("span", `${missed} not recorded`),
      h("span", `${clock(entry.time)} to ${clock(entry.until)} · ${entry.reason}`),
    );
  }
  if (entry.type === "event") {
    return h(
      "a.row.event",
      link,
      h("span.what", entry.operation),
      evidenceClass(entry.evidence_class),
      Date.parse(entry.time) > 0 && h("time", clock(entry.time)),
    );
  }
  const facts = [
    entry.outcome === "open" && h("span.running", "running"),
    entry.outcome === "failed" &&
      h("span.failure", entry.failure === "error-status" ? entry.status : (entry.failure ?? "failed")),
    entry.erased && "erased",
    entry.replayed && "replay",
    entry.status !== 200 && entry.failure !== "error-status" && entry.status,
    entry.duration_micros != null && duration(entry.duration_micros),
  ];
  const row = h(
    `a.row.${entry.outcome}`,
    link,
    h("span.what", entry.excerpt ?? `${entry.method ?? "(unparsed)"} ${target(entry)}`),
    h("time", clock(entry.time)),
    h("span.who", entry.model ?? entry.origin ?? ""),
    h(
      "span.facts",
      facts.filter(Boolean).map((fact) => h("span", fact)),
    ),
  );
  if (!entry.excerpt && entry.method === "POST") onScreen.observe(row);
  return row;
}

function drawTimeline() {
  const known = timeline.rows;
  /** @type {Element[]} */
  const elements = [];
  timeline.rows = new Map();
  /** @type {(key: string, build: () => Element) => void} */
  const keep = (key, build) => {
    if (timeline.rows.has(key)) return;
    const element = known.get(key) ?? build();
    timeline.rows.set(key, element);
    elements.push(element);
  };
  for (const entry of timeline.entries) {
    if (Date.parse(entry.time)) keep(day(entry.time), () => h("h2.day", day(entry.time)));
    keep(JSON.stringify(entry), () => rowOf(entry));
  }
  if (timeline.more) keep("more", () => h("button.more", { onclick: () => loadTimeline("older") }, "Show older"));
  if (!elements.length)
    elements.push(
      quiet(
        Object.values(filters()).some(Boolean)
          ? "Nothing matches."
          : "Nothing is recorded yet. Calls appear here as they are made.",
      ),
    );
  const wanted = new Set(elements);
  for (const element of [...$("rows").children]) {
    if (!wanted.has(element)) element.remove();
  }
  for (const [n, element] of elements.entries()) {
    const present = $("rows").children[n] ?? null;
    if (present !== element) $("rows").insertBefore(element, present);
  }
  markSelected();
}

/** @param {"afresh" | "newer" | "older"} how */
async function loadTimeline(how) {
  const [turn, MOST_ROWS] = [how === "afresh" ? ++timeline.asked : timeline.asked, 2000];
  try {
    const page = await ask("entries", {
      ...filters(),
      ...(how === "older" && { before: String(timeline.entries.at(-1)?.seq) }),
    });
    if (turn !== timeline.asked) return;
    const oldest = page.entries.at(-1)?.seq ?? Infinity;
    // Older rows stay only if the new page reaches them. Otherwise the list would hide what came between.
    const older =
      how === "newer" && timeline.entries[0]?.seq >= oldest
        ? timeline.entries.filter((entry) => entry.seq < oldest).slice(0, MOST_ROWS)
        : [];
    /** @param {Entry} entry */
    const again = async (entry) =>
      (await ask("entries", { ...filters(), before: String(entry.seq + 1) })).entries.find(
        (it) => it.seq === entry.seq,
      );
    for (const entry of older.filter(isOpen).slice(0, 10)) Object.assign(entry, await again(entry));
    if (turn !== timeline.asked) return;
    timeline.entries = how === "older" ? [...timeline.entries, ...page.entries] : [...page.entries, ...older];
    timeline.more = older.length ? timeline.more || older.length === MOST_ROWS : page.more;
    drawTimeline();
  } catch (error) {
    if (turn === timeline.asked) fill($("rows"), problem(reasonOf(error)));
  }
}

function markSelected() {
  for (const row of linksIn($("rows"), ".row"))
    row.setAttribute("aria-current", String(row.dataset.seq === route().seq));
}
