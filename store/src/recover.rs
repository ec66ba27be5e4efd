//! Recovers from a run that died: saves its torn bytes, ends its open exchanges, and declares the gap after it.
//!
//! Each step can be repeated and the marker is removed last, so after a crash in recovery the next writer finishes it.

use std::{collections::BTreeMap, io, path::PathBuf, sync::Arc};

use tapstone_core::{
    Anchor, Artifact, Hasher, Line, Micros, Moment, Retention, Status, Tag,
    event::{Abandoned, Category, Failure, Gap, GapReason, Side, Typed},
};

use crate::{
    Clock, Content, Encoder, Item, LastSeen, Ledger, MAX_COMMIT_LINES, PackName, Position, Snapshot,
    disk::{self, DiskFile},
    error::{Error, IoContext},
    file_reader::FileReader,
    locks::CommitLock,
    marker::{Hint, Marker},
    pack::{BLOCK, MemberKind, TRAILER},
    tail::{OPENING_WINDOW, Tail},
    upgrade::{begin_writing, require_no_older_writer},
};

/// What a writer found when it opened the ledger, and has declared as a gap.
#[derive(Clone, Debug)]
pub enum Recovered {
    Crash {
        run: Tag,
        gap_from: Micros,
        open_exchanges: usize,
        torn_bytes: u64,
    },
    /// The end of the chain is damaged. The file stays as it is, and the chain goes on in a new one.
    Damage {
        path: PathBuf,
        problem: String,
    },
    /// The ledger once had the record `lost`, and now ends at `head` or has another record in its place.
    LostEnd {
        lost: Anchor,
        head: Option<Anchor>,
    },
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

/// Recovers every dead run, declares what is damaged or lost at the chain's end, and returns a tail that is ready for
/// appending. The ledger must be locked.
pub(crate) fn settle(ledger: &Ledger, window: u64, clock: Clock) -> Result<(Tail, Vec<Recovered>), Error> {
    settle_expecting(ledger, window, clock, None)
}

/// Works as [`settle`], for a ledger that is known to have had the record `anchored`.
pub(crate) fn settle_expecting(
    ledger: &Ledger,
    window: u64,
    clock: Clock,
    anchored: Option<Anchor>,
) -> Result<(Tail, Vec<Recovered>), Error> {
    require_no_older_writer(ledger)?;
    let mut tail = Tail::load(ledger, window)?;
    let is_in_doubt = window == OPENING_WINDOW || tail.damage.is_some();
    let last_seen = is_in_doubt.then(|| ledger.last_seen_besides(tail.head)).flatten();
    let known: Vec<LastSeen> =
        last_seen.into_iter().chain(anchored.map(|anchor| LastSeen { anchor, time: None })).collect();
    let mut dead = Vec::new();
    for (run, _) in Marker::list(ledger)?.into_iter().filter(|(_, alive)| !alive) {
        let (marker, hint, torn) = Marker::reopen(ledger, run)?;
        dead.push((
            run,
            marker,
            torn,
            read_history(ledger, run, if hint.records < tail.next_seq() { hint.floor } else { 0 }, &tail)?,
            PackEnd::find(ledger, run, hint)?,
        ));
    }
    match (dead.first_mut(), tail.path()) {
        _ if tail.torn.is_empty() => {}
        (Some((run, marker, torn, ..)), _) => {
            save_torn(ledger, *run, marker, &tail.torn.clone().into(), torn)?;
            tail.cut()?;
        }
        (None, path) => {
            let problem = format!("record {} is incomplete, and no interrupted run explains it", tail.next_seq());
            tail.take_torn_as_damage(path.unwrap_or_default(), &problem);
        }
    }
    if tail.head.is_none() && last_seen.is_some() && ledger.list::<PackName>()?.len() > dead.len() {
        tail.note_no_records(ledger);
    }
    let mut recovered = Vec::from_iter(declare_loss(ledger, &mut tail, &known, clock)?);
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

/// Declares a gap if the chain's end is damaged, or if the chain lacks one of the `known` records.
fn declare_loss(
    ledger: &Ledger,
    tail: &mut Tail,
    known: &[LastSeen],
    clock: Clock,
) -> Result<Option<Recovered>, Error> {
    let now = clock.now();
    let newest = known.iter().max_by_key(|seen| seen.anchor.seq);
    let mut gap = Gap {
        from: Some(tail.time.map_or(now.wall, |time| time.min(now.wall))),
        until: Some(now.wall),
        ..Gap::default()
    };
    let recovered = if let Some(damage) = tail.leave_damage(newest.map(|seen| seen.anchor)) {
        gap.reason = Some(GapReason::Damaged);
        gap.file = damage.path.strip_prefix(ledger.root()).ok().map(crate::platform::with_slashes);
        Recovered::Damage { path: damage.path, problem: damage.problem }
    } else {
        let mut snapshot = Snapshot::take_while_locked(ledger)?;
        let is_lost = |seen: &&LastSeen| {
            Some(seen.anchor) != tail.head && (seen.anchor.seq >= tail.next_seq() || snapshot.contradicts(seen.anchor))
        };
        let Some(lost) = known.iter().filter(is_lost).max_by_key(|seen| seen.anchor.seq) else { return Ok(None) };
        gap.reason = Some(GapReason::RecordsLost);
        gap.until = lost.time.filter(|time| Some(*time) >= gap.from).or(gap.until);
        gap.lost_seq = Some(lost.anchor.seq);
        gap.lost_hash = Some(lost.anchor.record_hash);
        Recovered::LostEnd { lost: lost.anchor, head: tail.head }
    };
    begin_writing(ledger, tail, clock)?;
    let batch = Encoder::new(None, None).encode(vec![Item::of(gap.entry(now), Vec::new(), now.wall)]);
    tail.append(ledger, &batch.lines, u64::MAX).map(|_| Some(recovered))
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
    let mut snapshot = Snapshot::take_while_locked(ledger)?;
    let first = Position { segment: snapshot.segment_of(floor), offset: 0 };
    let mentions_run = memchr::memmem::Finder::new(&format!(r#""run":"{run}""#)).into_owned();
    let mut history = RunHistory::default();
    for found in snapshot.lines_from(first) {
        let (_, line) = found?;
        let line = mentions_run.find(&line).and_then(|_| Line::read(&line).ok());
        if let Some(line) = line.filter(|line| (floor..tail.next_seq()).contains(&line.anchor().seq)) {
            history.add(&line);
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
    Ok(Recovered::Crash { run, gap_from: from, open_exchanges: history.open.len(), torn_bytes })
}

/// Where a dead run's last pack stops being sound.
struct PackEnd {
    name: PackName,
    valid_len: u64,
}

impl PackEnd {
    fn find(ledger: &Ledger, run: Tag, hint: Hint) -> Result<Option<Self>, Error> {
        let last = ledger.list::<PackName>()?.into_iter().rfind(|(name, _)| name.run == run);
        let Some((name, _)) = last.filter(|(_, forms)| forms.plain) else { return Ok(None) };
        let mut reader = FileReader::open(ledger, name)?;
        // What was committed is not torn, even if it is damaged. Only a backup can have less of it than the hint says.
        let mut valid_len =
            Some(hint.pack_len).filter(|len| name.number == hint.pack && *len <= reader.len).unwrap_or(0);
        let mut next = valid_len;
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
