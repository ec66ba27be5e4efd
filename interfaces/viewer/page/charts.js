// Bars over time, and tables of totals.
import { linkTo } from "./address.js";
import { h } from "./dom.js";
import { barStart, cost, duration, number } from "./format.js";
import { saved, state } from "./state.js";
import { firstFew, wide } from "./widgets.js";

const GROUPS_AT_FIRST = 12;

/** @param {Chart} chart */
const seriesNames = (chart) => [...chart.names.map((name) => name ?? "(unnamed)"), "all others"];

/** @param {Chart} chart */
export function legendOf(chart) {
  const isUsed = (/** @type {number} */ at) => chart.bars.some((parts) => parts[at].calls > 0);
  return h(
    "p.legend",
    seriesNames(chart).map((name, at) => isUsed(at) && h("span", h(`i.series-${at}`), h("span", name))),
  );
}

/**
 * @param {Overview} overview
 * @param {Chart} chart
 * @param {"calls" | "tokens" | "cost"} measure
 * @param {(value: number) => string} spelt
 */
export function barChartOf({ starts, step }, chart, measure, spelt) {
  const names = seriesNames(chart);
  const most = Math.max(...chart.bars.map((parts) => parts.reduce((sum, part) => sum + part[measure], 0)));
  const bar = (/** @type {ChartPart[]} */ parts, /** @type {number} */ at) => {
    const given = parts.map((part, series) => ({ value: part[measure], series })).filter(({ value }) => value > 0);
    const title = [barStart(starts[at], step), ...given.map((it) => `${names[it.series]}: ${spelt(it.value)}`)].join(
      "\n",
    );
    return h(
      "div",
      { title },
      given.map((it) => h(`i.series-${it.series}`, { style: { height: `${(100 * it.value) / most}%` } })),
    );
  };
  const label = `${measure} by ${step}`;
  return h(
    "section.chart",
    h("h3.sentence", label),
    h("div.axis", h("span", spelt(most))),
    h("div.plot.bars", { role: "img", "aria-label": `${label}, at most ${spelt(most)}` }, chart.bars.map(bar)),
    h(
      "div.axis",
      h("span", barStart(starts[0], step)),
      starts.length > 1 && h("span", barStart(starts[starts.length - 1], step)),
    ),
  );
}

/**
 * @param {"model" | "user"} key
 * @param {Group[]} groups
 */
export function groupTableOf(key, groups) {
  
  const titles = [
    key,
    "calls",
    "failed",
    "warnings",
    "tokens in",
    "tokens out",
     "cost",
    "first token",
    "tokens/s",
  ];
  const row = (/** @type {Group} */ group) => {
    const { name, model_digest, first_token_micros: wait, tokens_per_second: speed } = group;
    const link = name && !saved && linkTo({ view: "conversations", [key]: name });
    const hasCounts = group.calls_without_counts < group.calls;
    const cells = [
      number(group.calls),
      number(group.failures),
      number(Object.values(group.warnings).reduce((sum, calls) => sum + calls, 0)),
      hasCounts ? number(group.input_tokens) : "–",
      hasCounts ? number(group.output_tokens) : "–",
       cost(group),
      wait ? duration(wait.median) : "–",
      speed ? speed.median.toFixed(1) : "–",
    ];
    const label = link ? h("a", { href: link }, name) : h("span", name ?? "(unnamed)");
    const digest = model_digest && [" ", h("code", model_digest.replace("sha256:", "").slice(0, 12))];
    return h(
      "tr",
      h("th", { scope: "row" }, label, digest),
      cells.filter(Boolean).map((cell) => h("td", cell)),
    );
  };
  const head = () =>
    h(
      "thead",
      h(
        "tr",
        titles.filter(Boolean).map((title) => h("th.sentence", title)),
      ),
    );
  const table = (/** @type {Group[]} */ some) =>
    wide(`By ${key}`, h(`table.groups.${key}s`, head(), h("tbody", some.map(row))));
  return firstFew(
    groups.toSorted((a, b) => b.calls - a.calls),
    GROUPS_AT_FIRST,
    table,
  );
}
