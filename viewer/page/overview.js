// Verification by dimension, and charts of the calls that the filters admit.
const DIMENSIONS = {
  chain: "Does each record follow the last?",
  artifacts: "Are the bytes there, unaltered?",
  events: "Are events whole and linked?",
  coverage: "Is the record free of gaps?",
  custody: "Who handled it?",
  signature: "Who vouches for it?",
  anchor: "Is its head kept elsewhere?",
};

/** @param {Verification} report */
function verificationOf(report) {
  /** @param {Violation} it */
  const violation = (it) =>
    problem(
      `${it.code}${it.seq_or_line ? ` at record ${it.seq_or_line}` : ""}${it.file ? ` in ${it.file}` : ""}: ${it.message}`,
    );
  const notes = [
    ...report.unsettled,
    ...report.notes,
    ...report.signatures.map((it) => `Signed by an unknown key, ${it.fingerprint}`),
  ];
  return [
    quiet(
      `${report.ok ? "No violation" : "Violations"} in ${count(report.record_count, "record")} and ${count(report.artifact_count, "artifact")}.`,
    ),
    h(
      "div.dimensions",
      Object.entries(DIMENSIONS).map(([name, meaning]) =>
        h("div", { "data-dimension": name }, h("strong", name), verdict(report.dimensions[name]), h("span", meaning)),
      ),
    ),
    report.violations.slice(0, 20).map(violation),
    notes.map(quiet),
  ];
}

/**
 * `series` has a legend's word and a value for each part of a bar. The label gives the same numbers as text.
 * @param {string} title
 * @param {Group[]} groups
 * @param {[string, (group: Group) => number][]} series
 * @param {(group: Group) => string} label
 */
function chartOf(title, groups, series, label) {
  /** @param {Group} group */
  const total = (group) => series.reduce((sum, [, value]) => sum + value(group), 0);
  const most = Math.max(1, ...groups.map(total));
  /** @param {Group} group */
  const bar = (group) =>
    series.map(
      ([name, value], n) =>
        value(group) > 0 &&
        h(`i.part-${name === "failed" ? "bad" : n}`, { style: { width: `${(100 * value(group)) / most}%` } }),
    );
  return h(
    "figure.chart",
    h(
      "figcaption",
      h("h3", title),
      series.map(([name], n) => h("span.legend", h(`i.part-${name === "failed" ? "bad" : n}`), name)),
    ),
    groups.map((group) =>
      h(
        "div",
        h("span.name", { title: group.name }, group.name ?? "(unnamed)"),
        h("span.track", bar(group)),
        h("span.value", label(group)),
      ),
    ),
  );
}

/** @param {Stats} stats */
function chartsOf({ models, days }) {
  if (!models.calls) return quiet("There are no model calls to chart.");
  const groups = models.groups.toSorted((a, b) => b.calls - a.calls).slice(0, 12);
  /** @type {[string, (group: Group) => number][]} */
  const calls = [
    ["complete", (it) => it.calls - it.failures],
    ["failed", (it) => it.failures],
  ];
  /** @param {Group} it */
  const callsLabel = (it) => number(it.calls) + (it.failures ? ` (${number(it.failures)} failed)` : "");
  /** @param {Group} it */
  const wait = (it) => it.first_token_micros ?? { median: 0, p95: 0 };
  return [
    figuresOf([
      ["Calls", number(models.calls)],
      ["Failed", number(models.failures)],
      ["Gaps", number(models.gaps)],
    ]),
    chartOf("Calls", groups, calls, callsLabel),
    chartOf(
      "Tokens, as declared",
      groups,
      [
        ["in", (it) => it.input_tokens],
        ["out", (it) => it.output_tokens],
      ],
      (it) => `${number(it.input_tokens)} / ${number(it.output_tokens)}`,
    ),
    chartOf(
      "Time to first token",
      groups.filter((it) => it.first_token_micros),
      [
        ["median", (it) => wait(it).median],
        ["to p95", (it) => wait(it).p95 - wait(it).median],
      ],
      (it) => `${duration(wait(it).median)} / ${duration(wait(it).p95)}`,
    ),
    days.length > 1 && chartOf("Calls by day", days.slice(-14), calls, callsLabel),
  ];
}

function drawOverview() {
  /** @type {<Q extends keyof Answers>(question: Q, build: (answer: Answers[Q]) => Child, waiting: string) => Child} */
  const later = (question, build, waiting) => {
    const section = h("section", quiet(waiting));
    ask(question, filters()).then(
      (answer) => fill(section, build(answer)),
      (error) => fill(section, problem(error.message)),
    );
    return section;
  };
  fill(
    $("pane"),
    h(
      "div.sheet",
      h("a.back", { href: "#" }, "← Timeline"),
      !saved && [h("h2", "Verification"), later("verify", verificationOf, "Recomputing every hash…")],
      h("h2", "By model"),
      later("stats", chartsOf, "Counting…"),
    ),
  );
}
