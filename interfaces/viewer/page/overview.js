// Totals and charts of the calls that the filters admit, and the verdict on the record. The totals are live.
import { activeFilters, linkWith } from "./address.js";
import { barChartOf, groupTableOf, legendOf } from "./charts.js";
import { fill, h } from "./dom.js";
import { briefNumber, count, dollars, number, reasonOf } from "./format.js";
import { ask } from "./source.js";
import { saved, state } from "./state.js";
import { findingsOf, verdictLine } from "./verification.js";
import { figures, problem, quiet } from "./widgets.js";

/** @param {Overview["models"]} all */
function totalsOf(all) {
  const warnings = Object.entries(all.warnings).map(([warning, calls]) => `${number(calls)}\u00a0${warning}`);
  const uncounted = all.calls_without_counts > 0 && `${count(all.calls_without_counts, "call")} with no count`;
  const unpriced = all.unpriced_calls > 0 && `${count(all.unpriced_calls, "call")} unpriced`;
  return figures([
    ["Calls", number(all.calls), all.other_exchanges > 0 && `and ${count(all.other_exchanges, "other exchange")}`],
    ["Failed", number(all.failures), all.stopped > 0 && `${number(all.stopped)} stopped by the client`],
    ["Tokens in", number(all.input_tokens), uncounted],
    ["Tokens out", number(all.output_tokens)],
    ["Cost", all.cost_usd == null ? (all.local_calls ? "local" : "–") : dollars(all.cost_usd), unpriced],
    ["Warnings", number(Object.values(all.warnings).reduce((sum, calls) => sum + calls, 0)), warnings.join(", ")],
    ["Gaps", number(all.gaps)],
  ]);
}

/** @param {Overview} overview */
function usageOf(overview) {
  const { models, users } = overview;
  if (!models.calls) return [totalsOf(models), quiet("There are no model calls to chart.")];
  const by = state.address.by === "user" ? "user" : "model";
  const chart = by === "user" ? overview.by_user : overview.by_model;
  const choice = (/** @type {string} */ name) =>
    h("a", { href: linkWith({ by: name }), "aria-current": name === by }, `by ${name}`);
  return [
    totalsOf(models),
    state.address.text && quiet("The filters apply here, but the search does not."),
    h("div.bar", h("h2", "Over time"), h("span.actions", h("span.switch", choice("model"), choice("user")))),
    legendOf(chart),
    h(
      "div.charts",
      barChartOf(overview, chart, "calls", number),
      barChartOf(overview, chart, "tokens", briefNumber),
      models.cost_usd != null && barChartOf(overview, chart, "cost", dollars),
    ),
    h("h2", count(models.groups.length, "model")),
    groupTableOf("model", models.groups),
    users.some((user) => user.name) && [h("h2", "Users"), groupTableOf("user", users)],
    quiet("Tokens are as the servers declared them. Times and speeds are medians."),
  ];
}

/** @implements {PaneScreen} */
export class OverviewScreen {
  usage = h("section.usage", quiet("Counting…"));
  verdict = h("p.verdict", { role: "status" });
  findings = h("div.stack");
  again = h("button.small", { onclick: () => this.verify() }, "Verify again");
  isVerifying = false;
  /** @type {Overview | null} */
  overview = null;

  constructor() {
    const verification = h("section", h("div.bar", h("h2", "Verification"), this.again), this.verdict, this.findings);
    this.element = h("div.sheet.overview", this.usage, !saved && verification);
  }

  async load() {
    if (!saved) this.verify();
    await this.update();
  }

  async update() {
    if (state.verification && !this.isVerifying) fill(this.verdict, verdictLine(state.verification));
    try {
      const overview = await ask("overview", activeFilters());
      if (JSON.stringify(overview) === JSON.stringify(this.overview)) return;
      this.overview = overview;
      this.follow();
    } catch (error) {
      this.overview = null;
      fill(this.usage, problem(reasonOf(error)));
    }
  }

  follow() {
    if (this.overview) fill(this.usage, usageOf(this.overview));
  }

  async verify() {
    if (this.isVerifying) return;
    this.isVerifying = true;
    fill(this.verdict, "Recomputing every hash…");
    fill(this.findings);
    try {
      state.verification = await ask("verify");
      fill(this.verdict, verdictLine(state.verification));
      fill(this.findings, findingsOf(state.verification));
    } catch (error) {
      state.verification = null;
      fill(this.verdict, h("strong.failure", "It could not be verified: "), reasonOf(error));
    }
    this.isVerifying = false;
    dispatchEvent(new Event("verified"));
  }
}
