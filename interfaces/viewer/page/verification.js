// A verdict on the whole record, with when it was reached and all that stands against it.
import { linkTo } from "./address.js";
import { h, Widget } from "./dom.js";
import { count, gapReason, moment, number, period } from "./format.js";
import { ask } from "./source.js";
import { state } from "./state.js";
import { awaited, firstFew, problem, quiet, verdict } from "./widgets.js";

const DIMENSIONS = {
  chain: "Does each record follow the last?",
  artifacts: "Are the bytes there, unaltered?",
  events: "Are events whole and linked?",
  coverage: "Is the record free of gaps?",
  custody: "Who handled it?",
  signature: "Who vouches for it?",
  anchor: "Is its head kept elsewhere?",
};

/**
 * @param {string} dimension
 * @param {Verification} report
 */
function whyPartial(dimension, { gaps, erasures }) {
  if (dimension === "coverage" && gaps.length) return `It declares ${count(gaps.length, "gap")}.`;
  if (dimension === "coverage") return "It lists gaps, or does not claim to be the whole record.";
  if (dimension === "artifacts" && erasures.length) return `Content was erased ${count(erasures.length, "time")}.`;
  if (dimension === "artifacts") return "Of some content it holds only the hash.";
  if (dimension === "custody") return "Only some of it has a record of custody.";
  return "This was established for only a part of it.";
}

/** @param {Violation} violation */
export function violationOf({ code, seq_or_line, file, message }) {
  const record = state.ledger?.exported ? null : seq_or_line;
  const hash = `${file} ${message}`.match(/sha256[:/]([0-9a-f]{64})/)?.[1];
  const place = record ? { record: String(record) } : hash && { id: `sha256:${hash}` };
  const link =
    place && h("a", { href: linkTo({ view: "exchanges", ...place }) }, record ? `Open record ${record}` : "Find it");
  return problem(h("strong", code), file && [" in ", h("span", file)], ": ", h("span", message), " ", link);
}

/** @param {Verification} report */
function verdictLine(report) {
  const total = report.violations.length + report.violations_not_listed;
  const found = total ? count(total, "violation") : report.ok ? "No violation" : "Not established";
  const within = `${count(report.record_count, "record")} and ${count(report.artifact_count, "artifact")}`;
  const added = state.ledger?.exported || !report.head ? 0 : (state.ledger?.head?.seq ?? 0) - report.head.seq;
  return [
    h(report.ok ? "strong" : "strong.failure", found),
    ` in ${within}, as of ${moment(report.checked_at)}.`,
    added > 0 && report.ok && ` That leaves out ${count(added, "newer record")}.`,
  ];
}

/** @param {Verification} report */
function findingsOf(report) {
  const dimension = (/** @type {[string, string]} */ [name, question]) => {
    const word = report.dimensions[name];
    const remark = word === "PARTIAL" ? whyPartial(name, report) : question;
    return h("div", { "data-dimension": name }, h("strong", name), verdict(word), h("span", remark));
  };
  const gap = (/** @type {ReportedGap} */ { seq, from, until, reason }) => {
    const link =
      !state.ledger?.exported && h("a", { href: linkTo({ view: "exchanges", record: String(seq) }) }, "Open");
    return quiet("A gap", from && until && ` from ${period(from, until)}`, `: ${gapReason(reason)}. `, link);
  };
  const signatures = report.signatures.map((it) => `Signed by an unknown key, ${it.fingerprint}`);
  const unlisted = report.violations_not_listed;
  return [
    h("div.dimensions", Object.entries(DIMENSIONS).map(dimension)),
    report.violations.length > 0 && firstFew(report.violations, 5, (some) => some.map(violationOf)),
    unlisted > 0 &&
      quiet(`The verifier lists the first ${number(report.violations.length)}, and counted ${number(unlisted)} more.`),
    report.gaps.length > 0 && firstFew(report.gaps, 3, (some) => some.map(gap)),
    [...report.unsettled, ...report.notes, ...signatures].map((note) => quiet(note)),
  ];
}

export async function verify() {
  state.verification = await ask("verify");
  dispatchEvent(new Event("changed"));
  return state.verification;
}

export const verificationOf = () =>
  new Widget("verification", (self) => {
    const attempt = self.choice ?? 0;
    // The verdict stays, but what it says of newer records is kept current.
    /** @type {Load<Verification>} */
    const load = async (before) => (before ? { ...before } : verify());
    const content = (/** @type {Verification} */ report) => [
      h("p.verdict", { role: "status" }, verdictLine(report)),
      findingsOf(report),
    ];
    const failure = (/** @type {string} */ reason) => problem(h("strong", "It could not be verified: "), reason);
    return h(
      "section",
      h(
        "div.bar",
        h("h2", "Verification"),
        h("button.small", { onclick: () => self.choose(attempt + 1) }, "Verify again"),
      ),
      h(
        "div",
        { key: attempt },
        awaited(load, content, { version: state.version, meanwhile: "Recomputing every hash…", failure }),
      ),
    );
  });
