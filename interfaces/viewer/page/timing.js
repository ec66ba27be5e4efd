// Where a call's time went, when its bytes came, and where in the text it paused.
import { splitBarOf } from "./charts.js";
import { h } from "./dom.js";
import { count, duration, number, size } from "./format.js";
import { ask } from "./source.js";
import { awaited, figures, quiet, silenceOf } from "./widgets.js";

/**
 * @param {Exchange} exchange
 * @returns {[string, number | null][]}
 */
function phasesOf(exchange) {
  const { duration_micros: total, first_token_micros: first } = exchange;
  /** @type {[string, number | null][]} */
  const declared = [
    ["Waiting", exchange.waited_micros],
    ["Loading", exchange.load_micros],
    ["Prompt", exchange.prompt_micros],
    ["Generation", exchange.generation_micros],
  ];
  if (declared.some(([, micros]) => micros != null)) {
    const rest = (total ?? 0) - declared.reduce((sum, [, micros]) => sum + (micros ?? 0), 0);
    return [...declared, ["Elsewhere", rest > 0 ? rest : null]];
  }
  if (total == null || first == null) return [];
  return [
    [exchange.streamed ? "Until the first token" : "Until the body", first],
    [exchange.streamed ? "Generation" : "The body", Math.max(0, total - first)],
  ];
}

/** @param {Exchange} exchange */
function splitOf(exchange) {
  const phases = phasesOf(exchange);
  const isDeclared = [exchange.load_micros, exchange.prompt_micros, exchange.generation_micros].some(
    (it) => it != null,
  );
  const source = isDeclared
    ? "As the server declared it."
    : "As tapstone observed it. The server gave no times of its own.";
  return (
    phases.length > 0 &&
    h("section.phases", h("h3", "Where the time went"), splitBarOf(phases, duration), quiet(source))
  );
}

/**
 * @param {[number, number][]} arrivals
 * @param {number} end
 */
function arrivalChartOf(arrivals, end) {
  const total = arrivals.reduce((sum, [, bytes]) => sum + bytes, 0);
  let soFar = 0;
  let steps = "M0 100";
  for (const [micros, bytes] of arrivals) {
    soFar += bytes;
    steps += `H${((100 * micros) / end).toFixed(2)}V${(100 - (100 * soFar) / (total || 1)).toFixed(2)}`;
  }
  const label = "Bytes of the response's body over time";
  return h(
    "section.chart",
    h("h3", label),
    h("div.axis", h("span", size(total))),
    h(
      "svg.plot",
      { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": label },
      h("path.area", { d: `${steps}H100V100Z` }),
      h("path.steps", { d: `${steps}H100` }),
    ),
    h("div.axis", h("span", "0"), h("span", duration(end / 2)), h("span", duration(end))),
  );
}

/**
 * @param {Timing} timing
 * @param {boolean} hasFailed
 */
function pausesOf({ pauses, pause_count, rest }, hasFailed) {
  const hasText = rest || pauses.some((pause) => pause.text);
  const pause = (/** @type {Pause} */ { text, micros, at_micros, bytes, is_last }) => {
    const words = duration(micros) + (is_last ? `, then it ${hasFailed ? "was cut" : "ended"}` : "");
    const place = !hasText && `After ${size(bytes)}, at ${duration(at_micros)}: `;
    return [place, text, h("span.pause", words), !hasText && "\n"];
  };
  return (
    pauses.length > 0 &&
    h(
      "section",
      h(
        "h3",
        pause_count > pauses.length
          ? `The longest ${pauses.length} of ${number(pause_count)} pauses`
          : count(pause_count, "pause"),
      ),
      h("div.text.paused", pauses.map(pause), rest),
    )
  );
}

/**
 * @param {Exchange & Detail} shown
 * @param {[number, number][]} arrivals
 * @param {boolean} isRunning
 */
export function timingOf(shown, arrivals, isRunning) {
  const end = Math.max(shown.duration_micros ?? 0, arrivals[arrivals.length - 1][0], 1);
  return awaited(
    () => ask("timing", { seq: String(shown.seq) }),
    (timing) => [
      isRunning && quiet(silenceOf(shown.heard_at, "The response is still arriving.")),
      figures([
        ["In all", shown.duration_micros != null && duration(shown.duration_micros)],
        ["First byte", duration(arrivals[0][0])],
        ["Tokens a second", shown.tokens_per_second?.toFixed(1)],
        ["Reads", number(timing.reads)],
        ["Median pause", timing.median_micros != null && duration(timing.median_micros)],
        [
          shown.outcome === "open" ? "Longest pause that ended" : "Longest pause",
          timing.longest_micros != null && duration(timing.longest_micros),
        ],
      ]),
      splitOf(shown),
      pausesOf(timing, shown.outcome === "failed"),
      arrivalChartOf(arrivals, end),
      timing.reads > arrivals.length && quiet(`The chart has only the first ${count(arrivals.length, "read")}.`),
    ],
    { version: `${shown.event_count} ${isRunning}` },
  );
}
