// The list, newest first. Only the rows on the screen have elements, and a row stays where it is when others arrive.
import { activeFilters, linkTo, looksLikeId, noteInAddress } from "./address.js";
import { allIn, byId, draw, h } from "./dom.js";
import { count, reasonOf } from "./format.js";
import { isSelected, rowKey, rowOf } from "./rows.js";
import { ask } from "./source.js";
import { saved, state } from "./state.js";
import { awaited, problem, quiet } from "./widgets.js";

const ROW_HEIGHT = 58;
const ROW_HEIGHT_WITH_EXCERPT = 76;
const SPARE_ROWS = 10;
/** More are fetched when fewer than so many are left below the screen. */
const ROWS_AHEAD = 60;
/** If more than so many pages arrive at once, the list stays as it is and offers the newest. */
const MOST_NEW_PAGES = 10;
const MOST_ROWS = 200_000;
/** A list that opens in the middle takes in newer rows by itself until it has so many. After that, scrolling does. */
const ROWS_AT_ONCE = 5000;
/** So many records hold at most one page of rows. */
const RECORDS_A_PAGE = 1000;

/** @param {Row} row */
const mayChange = (row) =>
  row.type === "conversation" ? row.is_running : row.type === "exchange" && row.outcome === "open";

export class List {
  /** @type {Row[]} */
  rows = [];
  hasOlder = false;
  isLoaded = false;
  isFetchingOlder = false;
  /** @type {string | null} */
  trouble = null;
  /** @type {Page["unsearched"]} */
  unsearched = null;
  isFetchingSecrets = false;
  /** @type {Map<string, {stamp: string, count: number}>} How many secrets each row had sent when it looked like its stamp. */
  secrets = new Map();
  scroller = byId("scroller");
  /** The `seq` below which no page has been fetched. */
  oldest = 0;
  /** @type {Promise<unknown>} Newer rows are taken in by one request at a time. */
  queue = Promise.resolve();
  isFetchingNewer = false;

  /**
   * @param {string} key Stands for the view and the filters.
   * @param {number} start The `seq` of the row to show first, or 0 for the newest.
   */
  constructor(key, start) {
    this.key = key;
    this.start = start;
    /** The `seq` from which on no page has been fetched, or 0 once the list reaches the newest row. */
    this.ceiling = start && start + 1;
    this.view = state.address.view;
    this.filters = activeFilters();
    this.rowHeight = this.filters.text ? ROW_HEIGHT_WITH_EXCERPT : ROW_HEIGHT;
    const { text } = this.filters;
    this.idLink = text && looksLikeId(text) && this.linkToId(text);
    this.ready = this.guarded(() => this.loadFirst());
  }

  /** @param {string} id */
  linkToId(id) {
    const link = (/** @type {Found | null} */ found) =>
      found &&
      h(
        "a.small",
        { href: linkTo({ view: "exchanges", seq: String(found.seq), text: "" }) },
        "Open the exchange with this id",
      );
    return awaited(() => ask("find", { id }).catch(() => null), link, { subject: id });
  }

  /** @type {(before: number, limit?: number) => Promise<Page>} */
  page(before, limit) {
    const question = this.view === "conversations" ? "conversations" : "entries";
    return ask(question, { ...this.filters, before: String(before || ""), limit: String(limit ?? "") });
  }

  /** @param {() => Promise<void>} work */
  async guarded(work) {
    try {
      await work();
      this.trouble = null;
    } catch (error) {
      this.trouble = reasonOf(error);
    }
    this.drawNotes();
    this.draw();
  }

  async loadFirst() {
    const page = await this.page(this.ceiling);
    this.rows = page.entries;
    this.oldest = page.entries.at(-1)?.seq ?? 0;
    this.hasOlder = page.more;
    this.unsearched = page.unsearched;
    if (this.ceiling) await this.takeNewer();
    this.isLoaded = true;
    if (state.list !== this) return;
    // The notes take room from the rows.
    this.drawNotes();
    this.scrollTo(this.start ? this.rows.findIndex((row) => row.seq <= this.start) : 0);
    // The address names the top row, and not how much of it was scrolled away.
    const selected = this.rows.findIndex(isSelected);
    const below = selected * this.rowHeight - this.scroller.scrollTop - this.scroller.clientHeight;
    if (selected >= 0 && Math.abs(below) < 2 * this.rowHeight) this.reveal(selected);
  }

  /** @param {number} place */
  scrollTo(place) {
    byId("rows").style.height = `${this.rows.length * this.rowHeight}px`;
    this.scroller.scrollTop = place * this.rowHeight;
  }

  /** Raises the ceiling until there are more rows, or none is left above it. */
  async takeNewer() {
    /** @type {Row[]} */
    const newer = [];
    let { ceiling } = this;
    for (let span = RECORDS_A_PAGE; ceiling && newer.length < ROWS_AHEAD; span *= 2) {
      const floor = ceiling;
      const head = state.ledger?.head?.seq ?? 0;
      ceiling = floor + span > head ? 0 : floor + span;
      const between = [];
      for (let before = ceiling, more = true; more; ) {
        const page = await this.page(before, RECORDS_A_PAGE);
        between.push(...page.entries.filter((row) => row.seq >= floor));
        before = page.entries.at(-1)?.seq ?? 0;
        more = page.more && before > floor;
      }
      newer.unshift(...between);
    }
    // A search can find one conversation on several pages.
    const seen = new Set();
    this.replaceRows([...newer, ...this.rows].filter((row) => !seen.has(rowKey(row)) && seen.add(rowKey(row))));
    this.ceiling = ceiling;
  }

  async loadNewer() {
    if (this.isFetchingNewer) return;
    this.isFetchingNewer = true;
    await this.inTurn(() =>
      this.takeNewer().finally(() => {
        this.isFetchingNewer = false;
      }),
    );
  }

  /** @param {() => Promise<void>} work */
  inTurn(work) {
    this.queue = this.queue.then(() => this.guarded(work));
    return this.queue;
  }

  /** @param {Row[]} rows */
  async markSecrets(rows) {
    const stampOf = (/** @type {Row} */ row) => `${row.seq} ${mayChange(row)}`;
    const unknown = rows.filter((row) => row.type !== "gap" && this.secrets.get(rowKey(row))?.stamp !== stampOf(row));
    if (this.isFetchingSecrets || !unknown.length) return;
    this.isFetchingSecrets = true;
    await this.guarded(async () => {
      const counts = await ask("secrets-in-rows", { rows: unknown.map(rowKey).join() }).finally(() => {
        this.isFetchingSecrets = false;
      });
      if (this.secrets.size > MOST_ROWS) this.secrets.clear();
      for (const row of unknown)
        this.secrets.set(rowKey(row), { stamp: stampOf(row), count: counts[rowKey(row)] ?? 0 });
    });
  }

  async loadOlder() {
    if (this.isFetchingOlder || !this.hasOlder) return;
    this.isFetchingOlder = true;
    await this.guarded(async () => {
      const { oldest } = this;
      const page = await this.page(oldest).finally(() => {
        this.isFetchingOlder = false;
      });
      if (this.oldest !== oldest) return;
      this.oldest = page.entries.at(-1)?.seq ?? 0;
      // A search can find one conversation on several pages.
      const known = new Set(this.view === "conversations" ? this.rows.map(rowKey) : []);
      const older = page.entries.filter((row) => !known.has(rowKey(row)));
      this.rows = this.rows.concat(older);
      this.hasOlder = page.more && this.rows.length < MOST_ROWS;
    });
  }

  /** Takes in what is new, and asks again about each row that was running. */
  update() {
    return this.inTurn(async () => {
      await this.ready;
      if (!this.isLoaded) return this.loadFirst();
      const { fresh, floor } = this.ceiling ? { fresh: [], floor: Infinity } : await this.newest();
      const asked = await this.askAgain(this.rows.filter((row) => row.seq < floor && mayChange(row)));
      const moved = new Set(fresh.map(rowKey));
      const kept = this.rows.filter((row) => row.seq < floor && !moved.has(rowKey(row)));
      this.replaceRows([...fresh, ...kept.flatMap((row) => (asked.has(row.seq) ? (asked.get(row.seq) ?? []) : row))]);
      if (floor === 0 || (kept.length === 0 && fresh.length > 0)) {
        this.oldest = floor;
        this.hasOlder = floor > 0;
      }
    });
  }

  /**
   * How these rows stand now, by their `seq`. One that no longer matches is undefined.
   * @param {Row[]} rows
   */
  async askAgain(rows) {
    /** @type {Map<number, Row | undefined>} */
    const asked = new Map();
    for (const [at, { seq }] of rows.entries()) {
      if (asked.has(seq)) continue;
      const { entries, more } = await this.page(seq + 1, rows.length - at);
      const floor = more ? Math.min(seq, entries[entries.length - 1].seq) : 0;
      for (const old of rows.slice(at).filter((row) => row.seq >= floor)) {
        asked.set(
          old.seq,
          entries.find((row) => row.seq === old.seq),
        );
      }
    }
    return asked;
  }

  /** The newest rows down to those that are known, and the `seq` below which they say nothing. */
  async newest() {
    /** @type {Map<string, Row>} */
    const fresh = new Map();
    const known = this.rows[0]?.seq ?? Infinity;
    let floor = 0;
    for (let pages = 0; pages < MOST_NEW_PAGES; pages++) {
      const { entries, more } = await this.page(floor);
      for (const row of entries.filter((it) => !fresh.has(rowKey(it)))) fresh.set(rowKey(row), row);
      floor = more ? entries[entries.length - 1].seq : 0;
      if (floor <= known) return { fresh: [...fresh.values()], floor };
    }
    if (this.scroller.scrollTop > 0) this.ceiling = known + 1;
    else this.rows = [];
    return this.ceiling ? { fresh: [], floor: Infinity } : { fresh: [...fresh.values()], floor };
  }

  /** @param {Row[]} rows */
  replaceRows(rows) {
    const { scrollTop } = this.scroller;
    const top = this.topRow();
    this.rows = rows;
    if (state.list !== this || !this.isLoaded || !top || (scrollTop === 0 && !this.ceiling)) return;
    const place = rows.findIndex((row) => row.seq <= top.seq);
    if (place >= 0) this.scrollTo(place + (scrollTop % this.rowHeight) / this.rowHeight);
  }

  /** @returns {Row | undefined} */
  topRow() {
    return this.rows[Math.floor(this.scroller.scrollTop / this.rowHeight)];
  }

  notePlace() {
    const isAtNewest = !this.ceiling && this.scroller.scrollTop === 0;
    if (this.isLoaded && this.view === state.address.view)
      noteInAddress({ at: isAtNewest ? "" : String(this.topRow()?.seq ?? "") });
  }

  /** @param {number} place */
  reveal(place) {
    const { scrollTop, clientHeight } = this.scroller;
    const top = place * this.rowHeight;
    this.scroller.scrollTop = Math.min(top, Math.max(scrollTop, top + this.rowHeight - clientHeight));
    this.draw();
  }

  draw() {
    if (state.list !== this) return;
    byId("rows").style.height = `${this.rows.length * this.rowHeight}px`;
    const top = Math.floor(this.scroller.scrollTop / this.rowHeight);
    const first = Math.max(0, top - SPARE_ROWS);
    const end = top + Math.ceil(this.scroller.clientHeight / this.rowHeight) + SPARE_ROWS;
    const rows = this.rows.slice(first, end);
    // The list is one stop for the Tab key, and the arrow keys move within it.
    const stop = rows.find(isSelected) ?? this.rows[top];
    /** @type {(row: Row, at: number) => Child} */
    const placed = (row, at) => {
      const style = { top: `${at * this.rowHeight}px`, height: `${this.rowHeight}px` };
      return rowOf(row, { style, tabindex: row === stop ? 0 : -1 }, this.secrets.get(rowKey(row))?.count ?? 0);
    };
    // A row that has the focus keeps its element when new rows push it out of sight.
    const focusedKey = allIn(byId("rows"), ":focus")[0]?.dataset.key;
    const focused = focusedKey ? this.rows.findIndex((row) => rowKey(row) === focusedKey) : -1;
    const places = new Set([...rows.map((_, at) => first + at), ...(focused < 0 ? [] : [focused])]);
    draw(byId("rows"), this.isLoaded && [...places].sort((a, b) => a - b).map((at) => placed(this.rows[at], at)));
    if (this.trouble || !this.isLoaded) return;
    if (end + ROWS_AHEAD > this.rows.length) this.loadOlder();
    if (this.ceiling && (top < ROWS_AHEAD || this.rows.length < ROWS_AT_ONCE)) this.loadNewer();
    this.markSecrets(rows);
  }

  drawNotes() {
    if (state.list !== this) return;
    const thing = this.view === "conversations" ? "conversation" : "exchange";
    const found = this.rows.filter((row) => row.type === thing).length;
    const isFiltered = Object.keys(this.filters).length > 0;
    const atLeast = this.hasOlder || this.ceiling ? "At least " : "";
    const tally = found
      ? `${atLeast}${count(found, thing)} ${found === 1 ? "matches" : "match"}`
      : `No ${thing} matches.`;
    const showNewest = () => {
      state.list = new List(this.key, 0);
      noteInAddress({ at: "" });
    };
    const isPartial =
      saved &&
      thing === "conversation" &&
      saved.entries.some((it) => it.type === "exchange" && it.conversation && !saved?.transcripts[it.conversation]);
    const notes = h(
      "div",
      this.trouble && problem(this.trouble),
      this.isLoaded && isFiltered && h("p.quiet.tally", tally),
      this.unsearched && quiet(this.unsearched),
      this.isLoaded && !isFiltered && !this.rows.length && quiet(`No ${thing} is recorded yet.`),
      isPartial && quiet("Conversations that are only partly in this page are under Exchanges."),
      this.ceiling > 0 && h("button.small", { onclick: showNewest }, "Show the newest"),
    );
    draw(byId("list-notes"), notes, this.idLink);
  }
}

/** Makes the list that of the address, unless it already is. */
export function showList() {
  const { view, at } = state.address;
  if (view !== "conversations" && view !== "exchanges") return;
  const key = JSON.stringify([view, activeFilters()]);
  if (state.list?.key !== key) state.list = new List(key, Number(at) || 0);
  else state.list.draw();
  state.list.notePlace();
}

export function watchScrolling() {
  addEventListener("resize", () => state.list?.draw());
  byId("scroller").onscroll = () => {
    state.list?.draw();
    clearTimeout(state.scrollTimer);
    state.scrollTimer = setTimeout(() => state.list?.notePlace(), 150);
  };
}
