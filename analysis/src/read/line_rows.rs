//! Turns new lines into rows, and makes the rows again of the entries that an erasure has taken content from.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use lru::LruCache;
use rusqlite::params;
use tapstone_adapters::http::Head;
use tapstone_core::{
    Id, Line, Micros, Place, Record, Retention, Tag,
    event::{self, Asked, Erasure, Request, RunStarted},
};
use tapstone_store::Position;

use super::{FreshEntries, Progress, Reader, Scope, Workers, block_cache::CheckedBlock};
use crate::{
    Error,
    index::{LineRef, Row, Uses, content_key},
    rows::{Entry, Event, Exchange, Gap, Run},
};

pub(super) const LINES_AT_ONCE: u64 = 2048;
const BYTES_AT_ONCE: usize = 4 << 20;
/// A line's facts can take eighty times its length in memory, and usually take a few times.
const WEIGHT_A_BYTE: u64 = 16;
/// The most bytes of lines in an entry's outline, which is read into memory. Ordinary entries have far fewer.
const MAX_OUTLINE_BYTES: u32 = 1 << 20;
/// A longer target is cut short in the index and in listings. The head has all of it.
const MAX_TARGET_BYTES: usize = 1 << 20;
/// A writer of format 2 stored a repeated head once, perhaps many packs back. Caching its target saves decoding that
/// pack again.
const MAX_CACHED_TARGET_BYTES: usize = 16 << 20;

/// The request target in each recently used head, within [`MAX_CACHED_TARGET_BYTES`].
pub(super) struct TargetCache {
    by_head: LruCache<Id, String>,
    bytes: usize,
}

impl TargetCache {
    const BYTES_PER_ENTRY: usize = 100;

    /// Adds the target of a head that is not in the cache.
    fn insert(&mut self, head: Id, target: String) {
        self.bytes += target.len() + Self::BYTES_PER_ENTRY;
        while self.bytes > MAX_CACHED_TARGET_BYTES {
            let Some((_, oldest)) = self.by_head.pop_lru() else { break };
            self.bytes -= oldest.len() + Self::BYTES_PER_ENTRY;
        }
        self.by_head.put(head, target);
    }
}

impl Default for TargetCache {
    fn default() -> Self {
        Self { by_head: LruCache::unbounded(), bytes: 0 }
    }
}

/// One record, with all that its row needs from the content.
struct ReadRecord {
    record: Record,
    event: event::Event,
    /// A request's path and query.
    target: Option<String>,
    /// The key of each artifact that is not erased, and the length of those that take room of their own.
    keys: Vec<i64>,
    content_bytes: u64,
    /// Content that should be there and is not. That is damage, unless a later erasure accounts for it.
    absent: Option<Id>,
    /// The detail block, if this is the first record of its line.
    block: Option<(Id, Arc<CheckedBlock>)>,
}

/// The changes from a batch of lines that are not written yet.
#[derive(Default)]
struct Batch {
    open: HashMap<Tag, Row>,
    uses: Uses,
    /// The entries that have lost content, by their `seq`. An exchange has the time of its erasure.
    erased: HashMap<u64, Option<Micros>>,
}

impl Reader {
    /// Indexes the next few lines, and returns how many those were.
    pub(super) fn add_lines(&mut self, workers: &mut Workers<TargetCache>) -> Result<u64, Error> {
        let from = self.mark.last.map(|(segment, offset, len, _)| Position { segment, offset: offset + len });
        let wanted = match self.scope {
            Scope::All | Scope::Run { .. } | Scope::Recent => u64::MAX,
            Scope::Verified(_) if self.mark.first_damage.is_some() => 0,
            Scope::Verified(head) => head.map_or(0, |head| head.seq).saturating_sub(self.mark.head_seq()),
        };
        let lines = self.snapshot.lines_from(from.unwrap_or_default());
        let lines = lines.batch(wanted.min(LINES_AT_ONCE), BYTES_AT_ONCE, size_of::<Record>())?;
        let Some((last, line)) = lines.last() else { return Ok(0) };
        self.mark.last = Some((last.segment, last.offset, line.len() as u64, Id::of(line)));
        self.mark.segments += lines.iter().filter(|(position, _)| position.offset == 0).count();

        let read = |reader: &mut Self, targets: &mut TargetCache, (position, bytes): &(Position, Vec<u8>)| {
            let Ok(line) = Line::read(bytes) else { return Ok(None) };
            let at = LineRef::of(&line, *position, bytes.len());
            Ok::<_, Error>(Some((line.link, at, reader.read_records(line, targets)?)))
        };
        let mut batch = Batch::default();
        let weighed = lines.iter().map(|line| (line, WEIGHT_A_BYTE * (line.1.len() + size_of::<Record>()) as u64));
        workers.run(self, weighed, read, |reader, line| {
            let line = line?;
            let previous = reader.mark.head();
            if !line.as_ref().is_some_and(|(link, ..)| link.follows(previous)) {
                let seq = previous.map_or(1, |anchor| anchor.seq + 1);
                reader.mark.first_damage.get_or_insert(seq);
                reader.mark.last_damage = Some(seq);
            }
            let Some((link, at, records)) = line else { return Ok(()) };
            reader.mark.head = Some((link.anchor.seq, link.anchor.record_hash));
            records.into_iter().try_for_each(|record| reader.add_record(record, at, &mut batch))
        })?;
        batch.open.values().try_for_each(|row| self.index.put(row))?;
        self.index.put_uses(batch.uses)?;
        self.remake_rows(batch.erased)?;
        let done = self.mark.head_seq();
        let total = self.snapshot.last_segment().max(done);
        (self.progress)(Some(Progress { stage: "indexing records", done, total }));
        Ok(lines.len() as u64)
    }

    fn read_records(&mut self, mut line: Line, targets: &mut TargetCache) -> Result<Vec<ReadRecord>, Error> {
        if matches!(self.scope, Scope::Run { run } if line.last().run() != Some(run)) {
            line.records.retain(Record::is_a::<Erasure>);
            line.block = None;
        }
        self.attach_block(&mut line)?;
        let mut block = line.block;
        let mut checked = block.and_then(|block| Some((block.id, self.blocks.get(block.id)?)));
        let mut read = Vec::with_capacity(line.records.len());
        for mut record in line.records {
            let mut keys = Vec::new();
            let mut content_bytes = 0u64;
            let mut absent = None;
            let is_kept = |it: &tapstone_core::Artifact| it.retention == Retention::Content && it.len > 0;
            for artifact in record.artifacts.iter().copied().chain(block.take()).filter(is_kept) {
                if self.was_erased_after(artifact.member(), &record)? {
                    continue;
                }
                // Only its own exchange has a block, so nobody asks who uses it.
                let is_own_block = Some(artifact) == line.block && record.exchange().is_some();
                match artifact.place {
                    Place::Unknown => absent = Some(artifact.id),
                    _ if is_own_block => {}
                    _ => keys.push(content_key(artifact.id)),
                }
                content_bytes =
                    content_bytes.saturating_add(if artifact.place == Place::Own { artifact.len } else { 0 });
            }
            self.hide_erased(&mut record)?;
            let event = record.typed();
            let target = match &event {
                event::Event::Request(request) => self.target(request, targets, &mut absent)?,
                event::Event::RequestPiece(piece) => self.target(&piece.request, targets, &mut absent)?,
                _ => None,
            };
            read.push(ReadRecord { record, event, target, keys, content_bytes, absent, block: checked.take() });
        }
        Ok(read)
    }

    fn add_record(&mut self, mut read: ReadRecord, line: LineRef, batch: &mut Batch) -> Result<(), Error> {
        let record = &read.record;
        let seq = record.anchor().seq;
        self.note_fates(record)?;
        if let Some(id) = read.absent {
            self.index.execute("INSERT OR IGNORE INTO absent VALUES (?, ?)", params![id.0, seq as i64])?;
        }
        if record.is_a::<Asked>() {
            self.index.put_question(seq, line)?;
        }
        if let Some(erasure) = record.get::<Erasure>() {
            self.fresh = FreshEntries::default();
            self.note_erased(&erasure, record, batch)?;
            if matches!(self.scope, Scope::Run { .. }) {
                return Ok(());
            }
        }
        let gap = record.gap();
        if let Some(gap) = &gap {
            self.index.put(&Row { lines: vec![line], ended: true, ..Row::new(Entry::Gap(Gap::new(record, gap))) })?;
        }
        let is_first = if record.exchange().is_some() { record.is_first() } else { record.is_a::<RunStarted>() };
        let earlier = match record.owner().map(|id| (id, batch.open.remove(&id))) {
            Some((id, None)) if !is_first => self.index.row(id)?,
            other => other.and_then(|(_, row)| row),
        };
        let mut row = match (earlier, record.exchange(), record.run()) {
            (Some(row), ..) => row,
            (None, Some(_), _) if !is_first && self.scope == Scope::Recent => return Ok(()),
            (None, Some(id), _) => Row::new(Entry::Exchange(Box::new(Exchange::new(id, record)))),
            (None, None, Some(id)) if is_first => Row::new(Entry::Run(Run::new(id, record))),
            (None, None, None) if gap.is_none() => Row::new(Entry::Event(Event::new(record))),
            (None, None, _) => return Ok(()),
        };
        self.add_line(&mut row, record, line)?;
        let block = read.block.take();
        let record = read.add_to(&mut row, &mut batch.uses);
        if self.derives && record.exchange().is_some() {
            self.fresh.add(&row, line, record, block);
        }
        match row.entry.id().filter(|_| !row.ended) {
            Some(id) => drop(batch.open.insert(id, row)),
            None => self.index.put(&row)?,
        }
        Ok(())
    }

    /// Adds a line to its row. Lines of which an entry can have any number go to a separate table.
    fn add_line(&self, row: &mut Row, record: &Record, line: LineRef) -> Result<(), Error> {
        if row.lines.last() == Some(&line) {
            return Ok(());
        }
        let is_passing_gap = record.gap().is_some() && !record.ends_run();
        let is_full = row.lines.iter().map(|line| line.len).sum::<u32>() > MAX_OUTLINE_BYTES;
        if !row.lines.is_empty() && (record.is_piece() || record.is_a::<Asked>() || is_passing_gap || is_full) {
            return self.index.put_further_line(&row.entry, record.anchor().seq, line);
        }
        row.lines.push(line);
        Ok(())
    }

    fn note_erased(&self, erasure: &Erasure, record: &Record, batch: &mut Batch) -> Result<(), Error> {
        batch.open.drain().try_for_each(|(_, row)| self.index.put(&row))?;
        self.index.put_uses(std::mem::take(&mut batch.uses))?;
        let mut losing = BTreeSet::new();
        for artifact in &erasure.erased {
            losing.extend(self.index.other_users_of(artifact.id)?.into_iter().map(|seq| seq as i64));
        }
        batch.erased.extend(losing.iter().map(|seq| (*seq as u64, None)));
        let mut conversations = BTreeSet::new();
        for id in &erasure.erased_exchanges {
            let Some(Row { entry: Entry::Exchange(exchange), .. }) = self.index.row(*id)? else { continue };
            batch.erased.insert(exchange.seq, Some(record.time));
            conversations.extend(exchange.conversation);
            losing.extend((!erasure.is_eviction() || !self.was_chosen(*id)?).then_some(exchange.seq as i64));
            // The row of a call that was polled has words from the poll's answer.
            if let Some(polled) = exchange.previous.filter(|_| !exchange.is_model_call())
                && let Some(Row { entry: Entry::Exchange(polled), .. }) = self.index.row(polled)?
            {
                batch.erased.entry(polled.seq).or_insert(polled.erased);
            }
        }
        // The warning about a missed cache quotes the call before.
        let erased = BTreeSet::from_iter(&erasure.erased_exchanges);
        for conversation in conversations {
            let calls =
                self.index.exchanges("SELECT seq FROM entry WHERE conversation = ?", [conversation.0.to_be_bytes()])?;
            for call in
                calls.iter().filter(|it| it.cache_miss.is_some() && it.previous.is_some_and(|id| erased.contains(&id)))
            {
                batch.erased.entry(call.seq).or_insert(call.erased);
            }
        }
        let pushed = erasure.pushed.unwrap_or(0) as i64;
        for seq in &losing {
            match erasure.is_eviction() {
                true => self.index.execute("INSERT OR REPLACE INTO evicted VALUES (?, ?)", [*seq, pushed])?,
                false => self.index.execute("DELETE FROM evicted WHERE seq = ?", [seq])?,
            }
        }
        let reason = erasure.reason.as_ref().map_or("erase", |reason| reason.word());
        self.index.execute(
            "INSERT OR REPLACE INTO erasure VALUES (?, ?, ?)",
            params![reason, record.anchor().seq as i64, losing.first()],
        )
    }

    /// Makes these rows again from their lines, so that they keep nothing of what was erased.
    fn remake_rows(&mut self, erased: HashMap<u64, Option<Micros>>) -> Result<(), Error> {
        if erased.is_empty() {
            return Ok(());
        }
        let seqs = BTreeSet::from_iter(erased.keys().copied());
        let rows: Vec<Row> = seqs.into_iter().map(|seq| self.index.row_at(seq)).collect::<Result<_, _>>()?;
        self.index.forget_content_of(&Vec::from_iter(rows.iter().map(|row| &row.entry)))?;
        let mut targets = TargetCache::default();
        let mut uses = Uses::default();
        for mut row in rows {
            let seq = row.entry.seq();
            row.content_bytes = 0;
            let mut is_first = true;
            let mut has_lost = false;
            let mut last_seq = seq;
            for at in self.lines_of_row(&row)? {
                let line = self.bare_line(at)?;
                last_seq = last_seq.max(line.anchor().seq);
                for read in self.read_records(line, &mut targets)? {
                    if let Some(exchange) = row.exchange_mut().filter(|_| is_first) {
                        *exchange = Exchange { erased: erased[&seq], ..Exchange::new(exchange.id, &read.record) };
                    }
                    is_first = false;
                    has_lost |= read.record.artifacts.iter().any(|it| matches!(it.retention, Retention::Erased(_)));
                    read.add_to(&mut row, &mut uses);
                }
            }
            if let Some((exchange, pushed)) =
                row.exchange_mut().zip(self.index.number("SELECT pushed FROM evicted WHERE seq = ?", [seq as i64])?)
            {
                let is_pulled = self.ledger.is_pulled();
                exchange.erased = exchange.erased.filter(|_| has_lost || !is_pulled);
                exchange.in_store = !is_pulled && last_seq <= pushed as u64;
            }
            self.index.put(&row)?;
            self.index.execute("INSERT OR IGNORE INTO underived VALUES (?)", [seq as i64])?;
        }
        self.index.put_uses(uses)
    }

    /// Returns the request's path and query, if its head is still in the ledger.
    fn target(
        &mut self,
        request: &Request,
        targets: &mut TargetCache,
        absent: &mut Option<Id>,
    ) -> Result<Option<String>, Error> {
        let Some(artifact) = request.target.or(request.message.head) else { return Ok(None) };
        if let Some(known) = targets.by_head.get(&artifact.id).filter(|_| artifact.retention == Retention::Content) {
            return Ok(Some(known.clone()));
        }
        let bytes = match self.stored_bytes(artifact) {
            Ok(bytes) => bytes,
            Err(error) if error.is_index_failure() => return Err(error),
            Err(Error::Erased(_)) => return Ok(None),
            Err(_) => {
                *absent = Some(artifact.id);
                return Ok(None);
            }
        };
        let target = if request.target.is_some() { &bytes } else { Head(&bytes).path_and_query() };
        let target = String::from_utf8_lossy(&target[..target.len().min(MAX_TARGET_BYTES)]).into_owned();
        if artifact.place == Place::Own {
            targets.insert(artifact.id, target.clone());
        }
        Ok(Some(target))
    }
}

impl ReadRecord {
    /// Adds the record to its row, and gives it back.
    fn add_to(self, row: &mut Row, uses: &mut Uses) -> Record {
        self.keys.iter().for_each(|key| uses.add(&row.entry, *key));
        row.content_bytes = row.content_bytes.saturating_add(self.content_bytes).min(i64::MAX as u64);
        row.ended = match &mut row.entry {
            Entry::Exchange(exchange) => {
                exchange.add(&self.record, self.event, self.target.as_deref());
                self.record.ends()
            }
            Entry::Run(run) => {
                run.add(&self.record);
                run.until.is_some()
            }
            Entry::Gap(_) | Entry::Event(_) => true,
        };
        self.record
    }
}
