// Starts the page, follows the address, and keeps up with the ledger.
import { readAddress } from "./address.js";
import { drawFilters, watchFilters } from "./filters.js";
import { reasonOf } from "./format.js";
import { drawLedgerState, drawSilence, drawViews } from "./frame.js";
import { onKey } from "./keys.js";
import { showList, watchScrolling } from "./list.js";
import { drawPane, showPane } from "./pane.js";
import { watchPlace } from "./place.js";
import { ask } from "./source.js";
import { saved, state } from "./state.js";
import { verify } from "./verification.js";

const LOOK_EVERY = 300;
const LOOK_EVERY_WHEN_HIDDEN = 3000;

function followAddress() {
  state.address = readAddress();
  drawViews();
  drawFilters();
  showList();
  showPane();
}

/** Returns whether the ledger may have changed. */
async function lookAtLedger() {
  const before = state.ledger;
  const { now, ...ledger } = await ask("state");
  if (now) state.clockLead = Date.parse(now) - Date.now();
  // What was erased must leave the screen too.
  if (before && before.erasures !== ledger.erasures) location.reload();
  state.ledger = ledger;
  drawLedgerState();
  return JSON.stringify(before) !== JSON.stringify(ledger);
}

/** @param {boolean} isBehind Whether the last attempt failed. */
async function keepUp(isBehind) {
  const began = performance.now();
  let hasFailed = false;
  try {
    if ((await lookAtLedger()) || isBehind) {
      // With no view named, it depends on what the ledger holds.
      if (readAddress().view !== state.address.view) followAddress();
      state.version++;
      drawPane();
      await state.list?.update();
    }
  } catch (error) {
    hasFailed = true;
    drawSilence(reasonOf(error));
  }
  // Slow answers are asked for less often, so that watching never takes all of a processor.
  const pause = Math.max(document.hidden ? LOOK_EVERY_WHEN_HIDDEN : LOOK_EVERY, performance.now() - began);
  setTimeout(() => keepUp(hasFailed), pause);
}

async function start() {
  await lookAtLedger();
  addEventListener("hashchange", followAddress);
  addEventListener("keydown", onKey);
  addEventListener("changed", drawLedgerState);
  addEventListener("changed", drawPane);
  watchPlace();
  watchFilters();
  watchScrolling();
  followAddress();
  if (state.ledger?.exported && !state.ledger.shows_only_totals) await verify();
  else if (!saved) setTimeout(() => keepUp(false), LOOK_EVERY);
}

start().catch((error) => drawSilence(reasonOf(error)));
