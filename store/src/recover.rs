//! Recovers from a run that died: saves its torn bytes, ends its open exchanges, and declares the gap after it.
//!
//! Each step can be repeated and the marker is removed last, so after a crash in recovery the next writer finishes it.

use std::{collections::BTreeMap, fmt::Display, io, sync::Arc};

use tapstone_core::{
    Artifact, Hasher, Line, Micros, Moment, Retention, Status, Tag,
    chain::Link,
    event::{Abandoned, Category, Failure, Gap, GapReason, Side, Typed},
};

use crate::{
    Clock, Content, Encoder, Item, Ledger, MAX_COMMIT_LINES, PackName, Position, Snapshot,
    disk::{self, DiskFile},
    error::{Error, IoContext},
    file_reader::FileReader,
    ledger::SegmentName,
    locks::CommitLock,
    marker::{Hint, Marker},
    pack::{BLOCK, MemberKind, TRAILER},
    tail::{OPENING_WINDOW, Tail},
    upgrade::{begin_writing, require_no_older_writer},
};

/// What recovery found of one dead run.
#[derive(Clone, Debug)]
pub struct Recovered {
    pub run: Tag,
    pub gap_from: Micros,
    pub open_exchanges: usize,
    pub torn_bytes: u64,
}

/// What the chain says of a run, from its hint's floor on.
#[derive(Default)]
struct RunHistory {
    watermark: Option<Micros>,
    session: Option<String>,
    /// How many lines each open exchange has.
    open: BTreeMap<Tag, u64>,
    settled: bool,
    kept_torn: Vec<Artifact>,
}

/// Settles every run that has died, as the next writer would.
pub fn recover(ledger: &Ledger) -> Result<Vec<Recovered>, Error> {
    let _lock = CommitLock::take(ledger)?;
    let (_, recovered) = settle(ledger, OPENING_WINDOW, Clock::start())?;
    Ok(recovered)
}

/// Recovers every dead run, and returns a tail that is ready for appending. The ledger must be locked.
pub(crate) fn settle(ledger: &Ledger, window: u64, clock: Clock) -> Result<(Tail, Vec<Recovered>), Error> {
    require_no_older_writer(ledger)?;
    let mut tail = Tail::load(ledger, window)?;
    // Read everything before writing anything, so that damage is left exactly as it was found.
    let mut dead = Vec::new();
    for (run, _) in Marker::list(ledger)?.into_iter().filter(|(_, alive)| !alive) {
        let (marker, hint, torn) = Marker::reopen(ledger, run)?;
        dead.push((
            run,
            marker,
            torn,
            read_history(ledger, run, hint.floor, &tail)?,
            PackEnd::find(ledger, run, hint)?,
        ));
    }
    if !tail.torn.is_empty() {
        let Some((run, marker, torn, ..)) = dead.first_mut() else {
            let problem = format!("record {} is incomplete, and no interrupted run explains it", tail.next_seq());
            return Err(Error::damaged(&ledger.root().join("events"), problem));
        };
        save_torn(ledger, *run, marker, &tail.torn.clone().into(), torn)?;
        tail.cut()?;
    }
    let mut recovered = Vec::new();
    for (run, marker, mut torn, history, pack_end) in dead {
        let left_something = history.watermark.is_some() || pack_end.is_some();
        if let Some(end) = pack_end {
            save_torn(ledger, run, &marker, &end.torn(ledger)?, &mut torn)?;
            end.close(ledger)?;
        }
        torn.retain(|artifact| !history.kept_torn.contains(artifact));
        if !torn.is_empty() || (left_something && !history.settled) {
            recovered.push(declare_gap(ledger, &mut tail, run, history, torn, clock)?);
        }
        marker.remove()?;
    }
    Ok((tail, recovered))
}

fn save_torn(
    ledger: &Ledger,
    run: Tag,
    marker: &Marker,
    bytes: &Content,
    kept: &mut Vec<Artifact>,
) -> Result<(), Error> {
    let mut hasher = Hasher::default();
    io::copy(&mut bytes.reader(), &mut hasher).doing("read what was spooled to", ledger.root())?;
    let artifact = Artifact::new(hasher.id(), hasher.count(), Retention::Content);
    if artifact.len > 0 && !kept.contains(&artifact) {
        ledger.put_object(artifact.id, bytes, run)?;
        marker.note_torn(artifact.id)?;
        kept.push(artifact);
    }
    Ok(())
}

fn read_history(ledger: &Ledger, run: Tag, floor: u64, tail: &Tail) -> Result<RunHistory, Error> {
    if floor > tail.next_seq() {
        return Err(Error::damaged(ledger.root(), format!("run {run} had committed records that are no longer there")));
    }
    let mut snapshot = Snapshot::take_while_locked(ledger)?;
    let first = Position { segment: snapshot.segment_of(floor), offset: 0 };
    let mentions_run = memchr::memmem::Finder::new(&format!(r#""run":"{run}""#)).into_owned();
    let mut history = RunHistory::default();
    let mut previous = None;
    let mut seq = 0;
    for found in snapshot.lines_from(first) {
        let (position, line) = found?;
        seq = if position.offset == 0 { position.segment } else { seq + 1 };
        if seq >= tail.next_seq() {
            break;
        }
        if seq < floor {
            continue;
        }
        let damaged = |problem: &dyn Display| {
            Error::damaged(&ledger.plain(SegmentName(position.segment)), format!("record {seq}: {problem}"))
        };
        let link = Link::read(&line).map_err(|flaw| damaged(&flaw))?;
        if previous.is_some() && !link.follows(previous) {
            return Err(damaged(&"it does not follow the line before it"));
        }
        previous = Some(link.anchor);
        if mentions_run.find(&line).is_some() {
            history.add(&Line::read(&line).map_err(|flaw| damaged(&flaw))?);
        }
    }
    Ok(history)
}

impl RunHistory {
    fn add(&mut self, line: &Line) {
        let record = line.last();
        self.watermark = record.watermark().or(self.watermark).or(Some(record.time));
        self.session = record.session().map(Into::into);
        self.settled |= record.ends_run();
        if let Some(gap) = record.gap() {
            self.kept_torn.extend(gap.torn);
        }
        match record.exchange() {
            Some(exchange) if record.ends() => drop(self.open.remove(&exchange)),
            Some(exchange) => *self.open.entry(exchange).or_default() += 1,
            None => {}
        }
    }
}

fn declare_gap(
    ledger: &Ledger,
    tail: &mut Tail,
    run: Tag,
    history: RunHistory,
    torn: Vec<Artifact>,
    clock: Clock,
) -> Result<Recovered, Error> {
    begin_writing(ledger, tail, clock)?;
    // `mono` counts from the start of the dead run, and cannot be known here.
    let now = Moment { mono: 0, ..clock.now() };
    let from = history.watermark.filter(|_| !history.settled).unwrap_or(now.wall).min(now.wall);
    let mut encoder = Encoder::new(Some(run), history.session.clone());
    let mut events = Vec::new();
    for (&exchange, &lines) in &history.open {
        let failure = Failure::new(Some(Side::Recorder), Category::RecorderDied, None);
        let abandoned = Abandoned::default().entry(now).failed(Status::CollectionFailed, failure);
        encoder.resume(exchange, lines);
        events.push(abandoned.within(exchange, true));
    }
    let gap = Gap {
        reason: Some(GapReason::RecorderDied),
        from: Some(from),
        until: Some(now.wall),
        packs: Some(
            ledger.list::<PackName>()?.keys().rfind(|name| name.run == run).map_or(0, |last| last.number.into()),
        ),
        ends_run: true,
        torn: torn.clone(),
        ..Default::default()
    };
    events.push(gap.entry(now));
    for commit in events.chunks(MAX_COMMIT_LINES) {
        let items = commit.iter().map(|event| Item::of(event.clone(), Vec::new(), from)).collect();
        tail.append(ledger, &encoder.encode(items).lines, u64::MAX)?;
    }
    let torn_bytes = torn.iter().map(|artifact| artifact.len).sum();
    Ok(Recovered { run, gap_from: from, open_exchanges: history.open.len(), torn_bytes })
}

/// Where a dead run's last pack stops being sound.
struct PackEnd {
    name: PackName,
    valid_len: u64,
}

impl PackEnd {
    fn find(ledger: &Ledger, run: Tag, hint: Hint) -> Result<Option<Self>, Error> {
        let last = ledger.list::<PackName>()?.into_iter().rfind(|(name, _)| name.run == run);
        if last.as_ref().map_or(0, |(name, _)| name.number) < hint.pack && hint.pack_len > 0 {
            return Err(Error::damaged(&ledger.plain(PackName { run, number: hint.pack }), "it is missing"));
        }
        let Some((name, _)) = last.filter(|(_, forms)| forms.plain) else { return Ok(None) };
        let mut reader = FileReader::open(ledger, name)?;
        let mut valid_len = 0;
        let mut next = 0;
        while let Some(member) = reader.member_at(next)? {
            let header = member.header;
            let padded = reader.bytes_at(next + BLOCK, header.footprint() - BLOCK)?;
            if !padded.strip_suffix(header.padding()).is_some_and(|content| header.fits(content)) {
                break;
            }
            next = member.end();
            // Chunks are kept only if their recipe follows. Otherwise they are torn bytes, which the gap's record
            // names.
            if header.kind != MemberKind::Chunk {
                valid_len = next;
            }
        }
        if name.number == hint.pack && valid_len < hint.pack_len {
            return Err(Error::damaged(
                &reader.path,
                format!("the committed artifact at byte {valid_len} is altered or cut"),
            ));
        }
        Ok(Some(Self { name, valid_len }))
    }

    /// Returns the bytes after the last valid member. They are spooled, because a commit can hold bodies of any size.
    fn torn(&self, ledger: &Ledger) -> Result<Content, Error> {
        let mut reader = FileReader::open(ledger, self.name)?;
        if TRAILER.starts_with(&reader.bytes_at(self.valid_len, 2 * TRAILER.len() as u64)?) {
            return Ok(Vec::new().into());
        }
        let mut file = ledger.spool()?;
        let len = io::copy(&mut reader.part(self.valid_len, u64::MAX), &mut file).doing("spool to", ledger.root())?;
        Ok(Content::Spooled { file: Arc::new(file), len })
    }

    fn close(&self, ledger: &Ledger) -> Result<(), Error> {
        let file = DiskFile::open(ledger.plain(self.name))?;
        file.cut(self.valid_len)?;
        file.write_at(&TRAILER, self.valid_len)?;
        file.sync()?;
        disk::sync_parent(&file.path)
    }
}
