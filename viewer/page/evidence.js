// Events down a spine, each with its artifacts. Observed is solid; declared is dashed and in another colour.

/** @param {string} identity */
const shortId = (identity) => h("code", { title: identity }, identity.slice(0, 19));
/** @param {[string, Child][]} rows */
const pairs = (rows) =>
  h(
    "dl.pairs",
    rows.filter(([, value]) => value != null).map(([name, value]) => [h("dt", name), h("dd", value)]),
  );

/**
 * @param {Custody[] | null} custody
 * @param {LedgerEvent} event
 */
function custodyOf(custody, event) {
  if (!custody) return `kept in this ledger, from record ${event.seq}`;
  /** @param {Custody} record */
  const step = (record) =>
    `${record.action.toLowerCase()} by ${record.actor ?? "someone unknown"}, ${moment(record.recorded_at)}`;
  return custody.map(step).join("; ") || "none recorded";
}

/**
 * @param {Artifact} artifact
 * @param {LedgerEvent} event
 */
function artifactOf(artifact, event) {
  const summary = [
    h("strong", artifact.role.replaceAll("_", " ")),
    h("span.quiet", `${artifact.is_input ? "input, " : ""}${size(artifact.byte_count)}`),
    shortId(artifact.content_identity),
    verdict(artifact.check),
  ];
  return fold(
    summary,
    () =>
      pairs([
        ["Identity", h("code", artifact.content_identity)],
        ["Class", [evidenceClass(event.evidence_class), " as its event"]],
        ["Who", event.actor],
        ["When", moment(event.time)],
        ["Custody", custodyOf(artifact.custody, event)],
      ]),
    "artifact",
  );
}

/**
 * @param {LedgerEvent} event
 * @param {LedgerEvent[]} events
 */
function eventOf(event, events) {
  /** @param {string} identity */
  const nameOf = (identity) =>
    events.find((other) => other.event_identity === identity)?.operation ?? identity.slice(0, 19);
  const links = event.relationships.map((link) =>
    h("p.link", `↑ ${link.kind.replaceAll("_", " ")} ${nameOf(link.target)}`),
  );
  const status =
    event.collection_status !== "RECORDED" &&
    h("span.badge.bad", event.collection_status.replaceAll("_", " ").toLowerCase());
  return h(
    `li.${event.evidence_class === "OBSERVED" ? "observed" : "declared"}`,
    links,
    h(
      "div.node",
      h(
        "div.event-node",
        h("h3", event.operation, evidenceClass(event.evidence_class), status),
        pairs([
          ["Identity", [shortId(event.event_identity), " ", verdict("VERIFIED")]],
          ["Who", event.actor],
          ["When", moment(event.time)],
          ["Custody", custodyOf(event.custody, event)],
        ]),
        fold("Facts", () => long(pretty(event.facts), "pre")),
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
function evidenceOf({ events, event_count }) {
  return [
    h(
      "ol.graph",
      events.map((event) => eventOf(event, events)),
    ),
    event_count > events.length && quiet(`And ${count(event_count - events.length, "more event")}.`),
    quiet(
      saved
        ? "These hashes were checked when this page was made. The page itself proves nothing."
        : "Each hash here was computed again just now. Overview verifies the record as a whole.",
    ),
  ];
}
