// The pane for one entry: what it is, then its tabs.

/** @param {Shown} shown */
function tabsFor(shown) {
  const { call, websocket_messages, arrivals, before } = shown;
  /** @type {[string, () => Child][]} */
  const tabs = [];
  if (call) tabs.push(["conversation", () => conversationOf(shown, call)]);
  if (websocket_messages) tabs.push(["messages", () => socketOf(websocket_messages, shown.socket_message_count ?? 0)]);
  if (shown.type === "exchange") {
    tabs.push(["bytes", () => bytesOf(shown)], ["heads", () => headsOf(shown)]);
    if (arrivals?.length) tabs.push(["timing", () => timingOf(arrivals, shown.duration_micros)]);
  }
  if (before) tabs.push(["diff", () => changesOf(before)]);
  tabs.push(["evidence", () => evidenceOf(shown)]);
  return tabs;
}

/** @param {Shown} shown */
function summaryOf(shown) {
  if (shown.type === "gap")
    return [
      h("h2", "Gap in the record"),
      quiet(`Traffic from ${moment(shown.time)} to ${moment(shown.until)} may be missing: ${shown.reason}.`),
    ];
  if (shown.type !== "exchange") return [h("h2", shown.operation ?? "A run"), quiet(moment(shown.time))];
  const firstToken =
    shown.streamed && shown.first_token_micros != null && `first token ${duration(shown.first_token_micros)}`;
  const observed = [
    shown.status && `status ${shown.status}`,
    shown.duration_micros != null && duration(shown.duration_micros),
    firstToken,
  ];
  const declared = [
    shown.model ?? shown.call?.model,
    shown.input_tokens != null && `${count(shown.input_tokens, "token")} in`,
    shown.output_tokens != null && `${number(shown.output_tokens)} out`,
    shown.finish_reason && `ended by ${shown.finish_reason}`,
  ];
  /** @type {(word: string, parts: Child[]) => Child} */
  const line = (word, parts) =>
    parts.some(Boolean) &&
    h(
      `p.values.${word.toLowerCase()}`,
      evidenceClass(word),
      parts.filter(Boolean).map((part) => h("span", part)),
    );
  const trouble = shown.unreadable ?? shown.problem;
  const isDamaged = shown.events.some((event) => event.artifacts.some((artifact) => artifact.check === "FAILED"));
  return [
    h("h2", `${shown.method ?? "(unparsed)"} ${target(shown).slice(0, 300)}`),
    quiet([moment(shown.time), shown.origin, shown.session, shown.id.slice(0, 8)].filter(Boolean).join(" · ")),
    line("OBSERVED", observed),
    line("DECLARED", declared),
    isDamaged && problem("Verification failed: stored bytes of this exchange are altered or missing. See Evidence."),
    !isDamaged && trouble != null && problem(trouble),
    shown.erased && quiet(`Its content was erased on ${moment(shown.erased)}.`),
    shown.replayed && quiet("This is a replay, and not a model's answer."),
  ];
}

/** @param {Shown} shown */
function drawExchange(shown) {
  const tabs = tabsFor(shown);
  const [chosen, build] = tabs.find(([name]) => name === route().tab) ?? tabs[0];
  /** @param {[string, unknown]} tab */
  const tab = ([name]) => h("a", { href: `#${shown.seq}/${name}`, "aria-current": name === chosen }, name);
  fill(
    $("pane"),
    h(
      "div.sheet",
      h("a.back", { href: "#" }, "← Timeline"),
      summaryOf(shown),
      h("nav.tabs", tabs.map(tab)),
      h(`div.tab.${chosen}`, build()),
    ),
  );
}
