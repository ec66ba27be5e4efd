// Events down a spine, each with its artifacts. Observed is solid; declared is dashed and in another colour.
import { artifactContentOf } from "./body.js";
import { h } from "./dom.js";
import { count, moment, size } from "./format.js";
import { saved, state } from "./state.js";
import { badge, copyButton, evidenceClass, fold, pairs, quiet, titledCode, verdict } from "./widgets.js";

/** @param {string} identity */
const shortHash = (identity) => h("code", { title: identity }, identity.slice(0, 19));

/**
 * A hash that fits proves little in a record that is damaged, so there it is not shown as a pass.
 * @param {string} check
 */
function checkBadge(check) {
  const { ledger, verification } = state;
  const isDoubtful = ledger?.exported ? !verification?.ok : ledger?.damage != null || verification?.ok === false;
  return check === "VERIFIED" && isDoubtful ? badge("hash fits") : verdict(check);
}

/**
 * @param {Custody[] | null} custody
 * @param {LedgerEvent} event
 */
function custodyOf(custody, event) {
  if (!custody) return `kept in this ledger, from record ${event.seq}`;
  const step = (/** @type {Custody} */ record) =>
    `${record.action.toLowerCase()} by ${record.actor ?? "someone unknown"}, ${moment(record.recorded_at)}`;
  return custody.map(step).join("; ") || "none recorded";
}

/**
 * @param {Artifact} artifact
 * @param {LedgerEvent} event
 */
function artifactOf(artifact, event) {
  const { content_identity: identity } = artifact;
  const summary = [
    h("strong", artifact.role.replaceAll("_", " ")),
    h("span.quiet", `${artifact.is_input ? "input, " : ""}${size(artifact.byte_count)}`),
    shortHash(identity),
    checkBadge(artifact.check),
  ];
  const about = () => [
    pairs([
      ["Identity", [h("code", identity), " ", copyButton("identity", () => identity)]],
      ["Class", [evidenceClass(event.evidence_class), " as its event"]],
      ["Who", event.actor],
      ["When", moment(event.time)],
      ["Custody", custodyOf(artifact.custody, event)],
    ]),
    !saved && artifact.check === "VERIFIED" && artifact.byte_count > 0 && artifactContentOf(artifact),
  ];
  return fold(summary, about, "artifact");
}

/**
 * @param {LedgerEvent} event
 * @param {LedgerEvent[]} events
 */
function eventOf(event, events) {
  const nameOf = (/** @type {string} */ identity) =>
    events.find((other) => other.event_identity === identity)?.operation ?? identity.slice(0, 19);
  const status = event.collection_status.replaceAll("_", " ").toLowerCase();
  return h(
    `li.${event.evidence_class === "OBSERVED" ? "observed" : "declared"}`,
    event.relationships.map((link) => h("p.link", `↑ ${link.kind.replaceAll("_", " ")} ${nameOf(link.target)}`)),
    h(
      "div.node",
      h(
        "div.event-node",
        h("h3", event.operation, evidenceClass(event.evidence_class), status !== "recorded" && badge(status, "bad")),
        pairs([
          ["Identity", [shortHash(event.event_identity), " ", checkBadge("VERIFIED")]],
          ["Who", event.actor],
          ["When", moment(event.time)],
          ["Custody", custodyOf(event.custody, event)],
        ]),
        fold("Facts", () => titledCode("As JSON", "facts", event.facts_json), "event-facts"),
      ),
      event.artifacts.length > 0 &&
        h(
          "div.artifacts",
          event.artifacts.map((artifact) => artifactOf(artifact, event)),
        ),
    ),
  );
}

/** @param {Shown} shown */
export function evidenceOf({ events, event_count }) {
  return [
    h(
      "ol.graph",
      events.map((event) => eventOf(event, events)),
    ),
    event_count > events.length && quiet(`And ${count(event_count - events.length, "more event")}.`),
    quiet(
      saved
        ? "These hashes were checked when this page was made. The page itself proves nothing."
        : "Each hash here was computed again when this was opened. Overview verifies the record as a whole.",
    ),
  ];
}

/**
 * What an event outside any exchange holds, such as a record that somebody declared.
 * @param {Shown} shown
 */
export function eventContentOf({ events }) {
  const content = (/** @type {Artifact} */ artifact) =>
    h(
      "section",
      h("h3.role", artifact.role.replaceAll("_", " "), h("span", size(artifact.byte_count))),
      artifact.check === "VERIFIED" ? artifactContentOf(artifact) : h("p", verdict(artifact.check)),
    );
  return events.map((event) => [
    h(
      "p.facts",
      evidenceClass(event.evidence_class),
      h("span", "by ", h("span", event.facts.declared_actor ?? event.actor)),
    ),
    event.artifacts.filter((artifact) => artifact.role !== "facts").map(content),
    titledCode("Facts", "facts", event.facts_json),
  ]);
}
