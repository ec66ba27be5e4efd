// Numbers and times as people read them. Times are in the browser's zone.

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const BRIEF = new Intl.NumberFormat("en", { notation: "compact" });
const SMALL_AMOUNT = new Intl.NumberFormat("en", { minimumSignificantDigits: 2, maximumSignificantDigits: 3 });
const CLOCK = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" });
const MINUTE = new Intl.DateTimeFormat("en-GB", { timeStyle: "short" });
const DAY = new Intl.DateTimeFormat("en-GB", { day: "numeric", month: "short" });
const DATE = new Intl.DateTimeFormat("en-GB", { day: "numeric", month: "short", year: "numeric" });

/** @type {Record<string, string>} */
const GAP_REASONS = {
  "queue-full": "the recorder could not keep up",
  "disk-failing": "the disk could not be written",
  "recorder-died": "the recorder stopped without warning",
  unfollowed: "a connection could not be read as HTTP",
  damaged: "a file of the ledger was damaged",
  "records-lost": "records are missing from the ledger",
};

/** @param {string} reason */
export const gapReason = (reason) => GAP_REASONS[reason] ?? reason;
/** @param {number} value */
export const number = (value) => WHOLE.format(value);
/** @param {number} value */
export const briefNumber = (value) => BRIEF.format(value);
/** @type {(value: number, thing: string, things?: string) => string} */
export const count = (value, thing, things = `${thing}s`) => `${number(value)} ${value === 1 ? thing : things}`;
/** @param {number} usd */
export const dollars = (usd) => (usd > 0 && usd < 0.1 ? `$${SMALL_AMOUNT.format(usd)}` : `$${usd.toFixed(2)}`);
/** @param {string} time */
export const clock = (time) => CLOCK.format(new Date(time));
/** @param {string} time */
export const moment = (time) =>
  Date.parse(time) ? `${DATE.format(new Date(time))}, ${clock(time)}` : "no time recorded";

/**
 * Leaves out what it has in common with now.
 * @param {string} time
 */
export function briefMoment(time) {
  const [then, now] = [new Date(time), new Date()];
  if (!then.getTime()) return "";
  if (then.toDateString() === now.toDateString()) return clock(time);
  return then.getFullYear() === now.getFullYear() ? `${DAY.format(then)} ${MINUTE.format(then)}` : DATE.format(then);
}

/**
 * @param {string} time
 * @param {string} step
 */
export function barStart(time, step) {
  const date = new Date(time);
  if (step === "minute" || step === "hour") return `${DAY.format(date)} ${MINUTE.format(date)}`;
  return DATE.format(date);
}

/** @param {number} micros */
export function duration(micros) {
  const seconds = micros / 1e6;
  if (micros < 9950) return `${(micros / 1e3).toFixed(1)} ms`;
  if (micros < 999500) return `${Math.round(micros / 1e3)} ms`;
  if (seconds < 120) return `${seconds.toFixed(1)} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${(seconds / 3600).toFixed(1)} hours` : `${(seconds / 86400).toFixed(1)} days`;
}

/** @type {(from: string, until: string) => string} */
export const timeBetween = (from, until) => duration(1000 * (Date.parse(until) - Date.parse(from)));

/** @type {(from: string, until: string) => string} */
export function period(from, until) {
  const isOneDay = new Date(from).toDateString() === new Date(until).toDateString();
  return `${moment(from)} to ${isOneDay ? clock(until) : moment(until)}`;
}

/** @param {number} bytes */
export function size(bytes) {
  if (bytes < 1024) return `${bytes} B`;
  return bytes < 2 ** 20 ? `${(bytes / 1024).toFixed(1)} KiB` : `${(bytes / 2 ** 20).toFixed(1)} MiB`;
}

/** @param {{input_tokens: number | null, output_tokens: number | null}} counts */
export function tokens({ input_tokens, output_tokens }) {
  const parts = [
    input_tokens != null && `${number(input_tokens)} in`,
    output_tokens != null && `${number(output_tokens)} out`,
  ];
  return parts.filter(Boolean).join(", ");
}

/**
 * A call with no price is never shown as free.
 * @param {{cost_usd: number | null, unpriced_calls: number, local_calls: number}} totals
 */
export function cost({ cost_usd, unpriced_calls, local_calls }) {
  if (cost_usd == null) return local_calls && !unpriced_calls ? "local" : "unpriced";
  return dollars(cost_usd) + (unpriced_calls ? ` + ${number(unpriced_calls)} unpriced` : "");
}

/** @param {Exchange} entry */
export function requestLine(entry) {
  const target = entry.url?.slice(entry.origin?.length ?? 0) || entry.url || "";
  return `${entry.method ?? "(unparsed)"} ${target.slice(0, 300)}`;
}

/** @param {unknown} error */
export const reasonOf = (error) => /** @type {Error} */ (error).message;
