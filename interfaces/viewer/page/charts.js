// Stacked bars. Each chart's values can also be read without a mouse.
import { h } from "./dom.js";
import { fold, tableOf } from "./widgets.js";

/** @type {(at: number, words: Child) => Child} */
const legendEntry = (at, words) => h("span", h(`i.series-${at}`), h("span", words));
/** @type {(bars: Bar[], series: number) => boolean} */
const isUsed = (bars, series) => bars.some((bar) => bar.values[series] > 0);

/** @type {(names: string[], bars: Bar[]) => Child} */
export const legendOf = (names, bars) =>
  h(
    "p.legend",
    names.map((name, at) => isUsed(bars, at) && legendEntry(at, name)),
    bars.some((bar) => bar.remark) && h("span", h("b.sign.warn", "! "), "Cache miss"),
  );

/**
 * One whole, split into its parts.
 * @param {[name: string, value: number | null][]} parts
 * @param {(value: number) => string} spelt
 */
export const splitBarOf = (parts, spelt) =>
  parts.some(([, value]) => value != null) && [
    h(
      "div.split",
      parts.map(([, value], at) => value != null && h(`i.series-${at}`, { style: { flexGrow: String(value) } })),
    ),
    h(
      "p.legend",
      parts.map(([name, value], at) => value != null && legendEntry(at, `${name} ${spelt(value)}`)),
    ),
  ];

/**
 * @param {string} title
 * @param {string[]} names Of the series.
 * @param {Bar[]} bars
 * @param {(value: number) => string} brief For the axis.
 */
export function chartOf(title, names, bars, brief, exact = brief) {
  const sum = (/** @type {Bar} */ bar) => bar.values.reduce((total, value) => total + value, 0);
  const most = Math.max(...bars.map(sum));
  const column = (/** @type {Bar} */ { label, values, remark, onclick }) => {
    const lines = [label, remark, ...values.map((value, at) => value > 0 && `${names[at]}: ${exact(value)}`)];
    return h(
      "div",
      { title: lines.filter(Boolean).join("\n"), onclick },
      values.map((value, at) => value > 0 && h(`i.series-${at}`, { style: { height: `${(100 * value) / most}%` } })),
      remark && h("b.sign.warn", "!"),
    );
  };
  const used = [...names.keys()].filter((at) => isUsed(bars, at));
  const row = (/** @type {Bar} */ { label, remark, values }) => [
    remark ? `${label} (${remark})` : label,
    ...used.map((at) => exact(values[at])),
  ];
  const table = () => tableOf(title, ["when", ...used.map((at) => names[at])], bars.filter(sum).map(row));
  return h(
    "section.chart",
    h("h3.sentence", title),
    h("div.axis", h("span", brief(most))),
    h("div.plot.bars", { role: "img", "aria-label": `${title}, at most ${brief(most)}` }, bars.map(column)),
    h("div.axis", h("span", bars[0].label), bars.length > 1 && h("span", bars[bars.length - 1].label)),
    fold("Values", table, "chart-values"),
  );
}
