// The pane for one entry: what it is, then its tabs.
function tabsFor(shown) {
  const isExchange = shown.type === "exchange";
  return [
    ["conversation", shown.call && conversationOf], ["messages", shown.websocket_messages && socketOf], ["bytes", isExchange && bytesOf],
    ["heads", isExchange && headsOf], ["timing", shown.arrivals?.length && timingOf], ["diff", shown.before && changesOf], ["evidence", evidenceOf],
  ].filter(([, build]) => build);
}

function summaryOf(shown) {
  if (shown.type === "gap") return [h("h2", "Gap in the record"), quiet(`Traffic from ${moment(shown.time)} to ${moment(shown.until)} may be missing: ${shown.reason}.`)];
  if (shown.type !== "exchange") return [h("h2", shown.operation ?? "A run"), quiet(moment(shown.time))];
  const firstToken = shown.streamed && shown.first_token_micros != null && `first token ${duration(shown.first_token_micros)}`;
  const observed = [shown.status && `status ${shown.status}`, shown.duration_micros != null && duration(shown.duration_micros), firstToken];
  const declared = [
    shown.model ?? shown.call?.model, shown.input_tokens != null && `${count(shown.input_tokens, "token")} in`,
    shown.output_tokens != null && `${number(shown.output_tokens)} out`, shown.finish_reason && `ended by ${shown.finish_reason}`,
  ];
  const line = (word, parts) => parts.some(Boolean) && h(`p.values.${word.toLowerCase()}`, evidenceClass(word), parts.filter(Boolean).map((part) => h("span", part)));
  const isDamaged = shown.events.some((event) => event.artifacts.some((artifact) => artifact.check === "FAILED"));
  return [
    h("h2", `${shown.method ?? "(unparsed)"} ${target(shown).slice(0, 300)}`),
    quiet([moment(shown.time), shown.origin, shown.session, shown.id.slice(0, 8)].filter(Boolean).join(" · ")),
    line("OBSERVED", observed), line("DECLARED", declared),
    isDamaged && problem("Verification failed: stored bytes of this exchange are altered or missing. See Evidence."),
    !isDamaged && (shown.unreadable ?? shown.problem) != null && problem(shown.unreadable ?? shown.problem),
    shown.erased && quiet(`Its content was erased on ${moment(shown.erased)}.`),
    shown.replayed && quiet("This is a replay, and not a model's answer."),
  ];
}

function drawExchange(shown) {
  const tabs = tabsFor(shown);
  const [chosen, build] = tabs.find(([name]) => name === route().tab) ?? tabs[0];
  const tab = ([name]) => h("a", { href: `#${shown.seq}/${name}`, "aria-current": name === chosen }, name);
  fill($("pane"), h("div.sheet", h("a.back", { href: "#" }, "← Timeline"), summaryOf(shown), h("nav.tabs", tabs.map(tab)), h(`div.tab.${chosen}`, build(shown))));
}
