// What changed in a request, word by word.
import { linkTo } from "./address.js";
import { h } from "./dom.js";
import { count } from "./format.js";
import { ask } from "./source.js";
import { saved } from "./state.js";
import { awaited, quiet } from "./widgets.js";

const PIECE_TAGS = { same: "span.same", removed: "del", added: "ins", note: "span.omitted" };

/** @param {Piece[]} pieces */
export const piecesOf = (pieces) =>
  h(
    "pre.changed",
    pieces.map(({ kind, text }) => h(PIECE_TAGS[kind], text)),
  );

/** @param {Diff | null} diff */
function changesOf(diff) {
  if (!diff) return quiet(`There is no earlier call ${saved ? "in this page " : ""}to compare it with.`);
  const { changes, change_count } = diff;
  const other = h("a", { href: linkTo({ view: "exchanges", seq: String(diff.seq) }) }, diff.id.slice(0, 8));
  const what = diff.is_turn_before
    ? "the turn before"
    : "the latest call to the same path, which it does not go on from";
  return [
    quiet(`This request, against ${what}: `, other, "."),
    changes.map(({ path, pieces }) => h("section", h("h3.path", path || "the body"), piecesOf(pieces))),
    change_count === 0 && quiet("The two bodies are the same."),
    change_count > changes.length && quiet(`And ${count(change_count - changes.length, "more change")}.`),
  ];
}

/** @param {Shown} shown */
export const diffOf = (shown) => awaited(() => ask("diff", { seq: String(shown.seq) }), changesOf);
