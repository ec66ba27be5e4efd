// What stands above every screen: the views, the recorder's state, and what is wrong with the record.
import { linkTo } from "./address.js";
import { allIn, byId, fill, h } from "./dom.js";
import { count } from "./format.js";
import { saved, state } from "./state.js";
import { violationOf } from "./verification.js";
import { firstFew, notice, problem } from "./widgets.js";

export function drawViews() {
  const views = ["conversations", "exchanges", "overview", ...(saved ? [] : ["compare"])];
  if (!byId("views").firstChild)
    fill(
      byId("views"),
      views.map((view) => h("a", { id: `to-${view}` }, view)),
    );
  for (const [at, link] of allIn(byId("views"), "a").entries()) {
    link.setAttribute("href", linkTo({ view: views[at] }));
    link.setAttribute("aria-current", String(views[at] === state.address.view));
  }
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
  if (saved || !(state.reveals || state.hasMasked)) return false;
  const button = h("button", { id: "reveal", type: "button" }, state.reveals ? "Mask them" : "Reveal them");
  button.addEventListener("click", () => location.replace(`./${state.reveals ? "" : "?reveal"}${location.hash}`));
  return notice(state.reveals ? "Secrets are shown as they were sent. " : "Secrets are masked as ***. ", button);
}

export function drawLedgerState() {
  const { ledger, verification } = state;
  if (!ledger) return;
  const idle = !saved && !ledger.exported && "not recording";
  fill(byId("subject"), h("bdi", ledger.name));
  const status = ledger.recording ? h("span.running", "recording") : h("span", idle);
  if (byId("status").textContent !== status.textContent) fill(byId("status"), status);
  const made = `It was made at ${ledger.head?.seq}:${ledger.head?.record_hash}.`;
  const notices = h(
    "div",
    saved && notice("This page is a view, not evidence: it cannot be verified. ", h("span.made", made)),
    secretsNotice(),
    ledger.damage != null &&
      problem(`The ledger is damaged at record ${ledger.damage}, so the lists may be incomplete. See Overview.`),
    verification && !verification.ok && failureNoticeOf(verification),
    (ledger.interrupted ?? 0) > 0 &&
      notice("A run was interrupted, and may have missed exchanges. Its gap is declared when tapstone next writes."),
  );
  if (byId("notices").textContent !== notices.textContent) fill(byId("notices"), notices);
}

/** @param {string} reason */
export const drawSilence = (reason) => fill(byId("status"), h("span.failure", reason));
