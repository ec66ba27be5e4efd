// What stands above every screen: the views, the recorder's state, and what is wrong with the record.
import { linkTo } from "./address.js";
import { byId, draw, h } from "./dom.js";
import { count } from "./format.js";
import { saved, state } from "./state.js";
import { violationOf } from "./verification.js";
import { firstFew, notice, problem } from "./widgets.js";

export function drawViews() {
  const views = ["conversations", "exchanges", "overview", ...(saved ? [] : ["compare"])];
  const link = (/** @type {string} */ view) =>
    h("a", { id: `to-${view}`, href: linkTo({ view }), "aria-current": view === state.address.view }, view);
  draw(byId("views"), (state.ledger?.shows_only_totals ? ["overview"] : views).map(link));
  document.body.dataset.view = state.address.view;
}

/**
 * An export's event that is not what it was cannot be shown, so its absence is.
 * @param {Verification} report
 */
function failureNoticeOf(report) {
  const ofEvents = report.violations.filter(({ file }) => state.ledger?.exported && file?.includes("events/"));
  const lost = count(new Set(ofEvents.map(({ file }) => file)).size, "event is", "events are");
  return [
    problem(
      h("strong", "This evidence fails verification. "),
      ofEvents.length > 0 && `${lost} altered or missing, so what is shown here is incomplete. `,
      h("a", { href: linkTo({ view: "overview" }) }, "See Overview"),
    ),
    ofEvents.length > 0 && firstFew(ofEvents, 1, (some) => some.map(violationOf)),
  ];
}

/** The choice is in the address, so the page loads again and nothing that was revealed stays in it. */
function secretsNotice() {
  if (saved || state.ledger?.shows_only_totals || !(state.reveals || state.hasMasked)) return false;
  const onclick = () => location.replace(`./${state.reveals ? "" : "?reveal"}${location.hash}`);
  const button = h(
    "button.small",
    { id: "reveal", type: "button", onclick },
    state.reveals ? "Mask them" : "Reveal them",
  );
  return notice(state.reveals ? "Secrets are shown as they were sent. " : "Secrets are masked as ***. ", button);
}

export function drawLedgerState() {
  const { ledger, verification } = state;
  if (!ledger) return;
  const idle = !saved && !ledger.exported && "not recording";
  draw(byId("subject"), h("bdi", ledger.name));
  draw(byId("status"), ledger.recording ? h("span.running", "recording") : h("span", idle));
  const made = `It was made at ${ledger.head?.seq}:${ledger.head?.record_hash}.`;
  draw(
    byId("notices"),
    saved && notice("This page is a view, not evidence: it cannot be verified. ", h("span.made", made)),
    secretsNotice(),
    ledger.damage != null &&
      problem(`The ledger is damaged at record ${ledger.damage}, so the lists may be incomplete. See Overview.`),
    verification && !verification.ok && failureNoticeOf(verification),
    (ledger.interrupted ?? 0) > 0 &&
      notice("A run was interrupted, and may have missed exchanges. Its gap is declared when tapstone next writes."),
  );
}

/** @param {string} reason */
export const drawSilence = (reason) => draw(byId("status"), h("span.failure", reason));
