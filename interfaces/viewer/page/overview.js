// Totals and charts of the calls that the filters admit, and the verdict on the record. The totals are live.
import { activeFilters, linkTo, linkWith } from "./address.js";
import { chartOf, legendOf } from "./charts.js";
import { h } from "./dom.js";
import { barStart, briefNumber, cost, count, dollars, duration, number } from "./format.js";
import { ask } from "./source.js";
import { saved, state } from "./state.js";
import { verificationOf } from "./verification.js";
import { awaited, figures, firstFew, notice, problem, quiet, tableOf } from "./widgets.js";

const GROUPS_AT_FIRST = 12;

/** @param {Group} group */
const warningCount = (group) => Object.values(group.warnings).reduce((sum, calls) => sum + calls, 0);

/** @type {(seq: number, words: string) => Child} */
const linkToExchange = (seq, words) =>
  !state.ledger?.shows_only_totals && h("a", { href: linkTo({ view: "exchanges", seq: String(seq) }) }, words);

/** @param {Overview["models"]} all */
function totalsOf(all) {
  const warnings = Object.entries(all.warnings).map(([warning, calls]) => `${number(calls)}\u00a0${warning}`);
  const uncounted = all.calls_without_counts > 0 && `${count(all.calls_without_counts, "call")} with no count`;
  const unpriced = all.unpriced_calls > 0 && `${count(all.unpriced_calls, "call")} unpriced`;
  const lost = Object.values(all.cache_misses).reduce((sum, miss) => sum + miss.lost_tokens, 0);
  const rate = all.cache_hit_rate;
  return figures([
    ["Calls", number(all.calls), all.other_exchanges > 0 && `and ${count(all.other_exchanges, "other exchange")}`],
    ["Failed", number(all.failures), all.stopped > 0 && `${number(all.stopped)} stopped by the client`],
    ["Tokens in", number(all.input_tokens), uncounted],
    ["Cached", rate != null && `${Math.round(100 * rate)}%`, lost > 0 && `${count(lost, "token")} missed`],
    ["Tokens out", number(all.output_tokens)],
    ["Cost", all.cost_usd == null ? (all.local_calls ? "local" : "–") : dollars(all.cost_usd), unpriced],
    ["Warnings", number(warningCount(all)), warnings.join(", ")],
    ["Gaps", number(all.gaps)],
  ]);
}

/**
 * @param {"model" | "user"} key
 * @param {Group[]} groups
 */
function groupTableOf(key, groups) {
  const titles = [key, "calls", "failed", "warnings", "tokens in", "tokens out", "cost", "first token", "tokens/s"];
  const row = (/** @type {Group} */ group) => {
    const { name, model_digest, first_token_micros: wait, tokens_per_second: speed } = group;
    // An embedding is in no conversation.
    const link = name && !saved && linkTo({ view: group.output_tokens ? "conversations" : "exchanges", [key]: name });
    const hasCounts = group.calls_without_counts < group.calls;
    return [
      [
        link ? h("a", { href: link }, name) : h("span", name ?? "(unnamed)"),
        model_digest && [" ", h("code", model_digest.replace("sha256:", "").slice(0, 12))],
      ],
      number(group.calls),
      number(group.failures),
      number(warningCount(group)),
      hasCounts ? number(group.input_tokens) : "–",
      hasCounts ? number(group.output_tokens) : "–",
      cost(group),
      wait ? duration(wait.median) : "–",
      speed ? speed.median.toFixed(1) : "–",
    ];
  };
  const busiest = groups.toSorted((a, b) => b.calls - a.calls);
  return firstFew(busiest, GROUPS_AT_FIRST, (some) => tableOf(`By ${key}`, titles, some.map(row), `${key}s`));
}

/** @param {Overview} overview */
function chartsOf({ models, starts, step, by_user, by_model }) {
  const by = state.address.by === "user" ? "user" : "model";
  const chart = by === "user" ? by_user : by_model;
  const names = [...chart.names.map((name) => name ?? "(unnamed)"), "all others"];
  const barsOf = (/** @type {keyof ChartPart} */ measure) =>
    chart.bars.map((parts, at) => ({ label: barStart(starts[at], step), values: parts.map((part) => part[measure]) }));
  const choice = (/** @type {string} */ name) =>
    h("a", { href: linkWith({ by: name }), "aria-current": name === by }, `by ${name}`);
  return [
    h("div.bar", h("h2", "Over time"), h("span.actions", h("span.switch", choice("model"), choice("user")))),
    legendOf(names, barsOf("calls")),
    h(
      "div.charts",
      chartOf(`calls by ${step}`, names, barsOf("calls"), number),
      chartOf(`tokens by ${step}`, names, barsOf("tokens"), briefNumber, number),
      models.cost_usd != null && chartOf(`cost by ${step}`, names, barsOf("cost"), dollars),
    ),
  ];
}

/** @param {SentSecrets} sent */
function secretsOf({ first_sent, only_latest }) {
  const secret = (/** @type {[string, number]} */ [heading, seq]) =>
    problem(h("strong", "A secret was sent: "), heading, ". ", linkToExchange(seq, "Open the first exchange with it"));
  const found = Object.entries(first_sent);
  return [
    found.length > 0 && firstFew(found, 3, (some) => some.map(secret)),
    only_latest &&
      quiet(
        `The latest ${number(only_latest)} exchanges were searched for secrets; tapstone search --secrets searches all.`,
      ),
  ];
}

/** @param {Overview} overview */
function usageOf(overview) {
  const { models, users, erased, last_erased } = overview;
  const maySearch = !saved && !state.ledger?.shows_only_totals;
  return h(
    "section.usage",
    totalsOf(models),
    maySearch && awaited(() => ask("secrets", activeFilters()), secretsOf, { version: state.version }),
    last_erased &&
      notice(
        `The content of ${count(erased, "exchange")} was erased. `,
        linkToExchange(last_erased, "Open the latest"),
      ),
    state.address.text && quiet("The filters apply here, but the search does not."),
    models.calls === 0 && quiet("There are no model calls to chart."),
    models.calls > 0 && [
      chartsOf(overview),
      h("h2", count(models.groups.length, "model")),
      groupTableOf("model", models.groups),
      users.some((user) => user.name) && [h("h2", "Users"), groupTableOf("user", users)],
      quiet("Tokens are as the servers declared them. Times and speeds are medians."),
    ],
  );
}

export const overviewScreen = () =>
  h(
    "div.sheet.overview",
    awaited(() => ask("overview", activeFilters()), usageOf, { version: state.version, meanwhile: "Counting…" }),
    !saved && !state.ledger?.shows_only_totals && verificationOf(),
  );
