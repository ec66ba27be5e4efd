// The list, newest first. A row that has not changed keeps its element, so focus and scrolling survive an update.
const timeline = { rows: new Map(), entries: [], more: false, asked: 0 };
const filters = () => Object.fromEntries(new FormData($("filters")));

// A preview needs the body, so only rows on screen ask for one.
const onScreen = new IntersectionObserver((seen) => {
  for (const { target: row } of seen.filter((change) => change.isIntersecting)) {
    onScreen.unobserve(row);
    ask("preview", { seq: row.dataset.seq }).then(({ text, model }) => {
      if (text) fill(row.querySelector(".what"), text);
      if (model) fill(row.querySelector(".who"), model);
    }, () => {});
  }
});

function rowOf(entry) {
  const link = { href: `#${entry.seq}`, "data-seq": entry.seq };
  if (entry.type === "gap") {
    const missed = entry.exchanges == null ? "An unknown number of exchanges" : count(entry.exchanges, "exchange");
    return h("a.row.gap", link, h("strong", "Gap in the record"), h("span", `${missed} not recorded`),
      h("span", `${clock(entry.time)} to ${clock(entry.until)} · ${entry.reason}`));
  }
  if (entry.type === "event") {
    return h("a.row.event", link, h("span.what", entry.operation), evidenceClass(entry.evidence_class), Date.parse(entry.time) > 0 && h("time", clock(entry.time)));
  }
  const facts = [
    entry.outcome === "open" && h("span.running", "running"),
    entry.outcome === "failed" && h("span.failure", entry.failure === "error-status" ? entry.status : entry.failure ?? "failed"),
    entry.erased && "erased",
    entry.replayed && "replay",
    entry.status !== 200 && entry.failure !== "error-status" && entry.status,
    entry.duration_micros != null && duration(entry.duration_micros),
  ];
  const row = h(`a.row.${entry.outcome}`, link,
    h("span.what", entry.excerpt ?? `${entry.method ?? "(unparsed)"} ${target(entry)}`), h("time", clock(entry.time)),
    h("span.who", entry.model ?? entry.origin ?? ""), h("span.facts", facts.filter(Boolean).map((fact) => h("span", fact))));
  if (!entry.excerpt && entry.method === "POST") onScreen.observe(row);
  return row;
}

function drawTimeline() {
  const [known, elements] = [timeline.rows, []];
  timeline.rows = new Map();
  const keep = (key, build) => {
    if (!timeline.rows.has(key)) elements.push(timeline.rows.set(key, known.get(key) ?? build()).get(key));
  };
  for (const entry of timeline.entries) {
    if (Date.parse(entry.time)) keep(day(entry.time), () => h("h2.day", day(entry.time)));
    keep(JSON.stringify(entry), () => rowOf(entry));
  }
  if (timeline.more) keep("more", () => h("button.more", { onclick: () => loadTimeline("older") }, "Show older"));
  if (!elements.length) elements.push(quiet(Object.values(filters()).some(Boolean) ? "Nothing matches." : "Nothing is recorded yet. Calls appear here as they are made."));
  const wanted = new Set(elements);
  [...$("rows").children].filter((element) => !wanted.has(element)).forEach((element) => element.remove());
  elements.forEach((element, n) => $("rows").children[n] === element || $("rows").insertBefore(element, $("rows").children[n] ?? null));
  markSelected();
}

// `how` is "afresh", "newer" or "older".
async function loadTimeline(how) {
  const [turn, MOST_ROWS] = [how === "afresh" ? ++timeline.asked : timeline.asked, 2000];
  try {
    const page = await ask("entries", { ...filters(), ...(how === "older" && { before: timeline.entries.at(-1).seq }) });
    if (turn !== timeline.asked) return;
    const oldest = page.entries.at(-1)?.seq;
    // Older rows stay only if the new page reaches them. Otherwise the list would hide what came between.
    const older = how === "newer" && timeline.entries[0]?.seq >= oldest ? timeline.entries.filter((entry) => entry.seq < oldest).slice(0, MOST_ROWS) : [];
    const again = async (entry) => (await ask("entries", { ...filters(), before: entry.seq + 1 })).entries.find((it) => it.seq === entry.seq);
    for (const entry of older.filter((entry) => entry.outcome === "open").slice(0, 10)) Object.assign(entry, await again(entry));
    if (turn !== timeline.asked) return;
    timeline.entries = how === "older" ? [...timeline.entries, ...page.entries] : [...page.entries, ...older];
    timeline.more = older.length ? timeline.more || older.length === MOST_ROWS : page.more;
    drawTimeline();
  } catch (error) {
    if (turn === timeline.asked) fill($("rows"), problem(error.message));
  }
}

function markSelected() {
  for (const row of $("rows").querySelectorAll(".row")) row.setAttribute("aria-current", row.dataset.seq === route().seq);
}
