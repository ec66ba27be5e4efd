//! Checks the hash chain: each line is valid, each follows the one before, and each expected anchor is among them.

use std::{
    collections::BTreeMap,
    io::{self, BufRead, Read},
};

use tapstone_core::{
    Anchor, Flaw, Id, Line, MAX_LINE_BYTES, NEWEST_FORMAT, Record,
    chain::Link,
    event::{LedgerCreated, LedgerUpgraded},
    fork::{FORKED, is_conflict_mark},
};

use crate::{
    Verdict,
    batches::{self, ValidLine},
    code::Code,
    files::{Files, ZstdWindow},
    findings::{Dimension, Findings, Goal, Place},
    threads::Threads,
    tlog::CheckpointChecker,
};

/// The most that one interrupted commit can leave.
const MAX_TORN_BYTES: u64 = 4 << 20;
const SECTOR: u64 = 512;

/// What the next line's `prev_hash` must be.
#[derive(Clone, Copy)]
enum PreviousHash {
    Known(Option<Id>),
    /// The line before was unreadable.
    Lost,
}

/// What stands at a `seq` that an anchor names.
#[derive(Clone, Copy, PartialEq)]
enum Anchored {
    NotReached,
    Unreadable,
    Hash(Id),
}

/// An end of the chain that has the shape of an interrupted commit.
pub(crate) struct TornTail {
    seq: u64,
    segment: String,
    bytes: usize,
}

struct ChainWalk<'a, 'b> {
    findings: &'a mut Findings,
    checkpoints: &'a mut CheckpointChecker<'b>,
    next_seq: u64,
    previous: PreviousHash,
    anchored: BTreeMap<u64, Anchored>,
    torn: Option<TornTail>,
    /// The format that record 1 gives, and the highest that any record allows.
    formats: Option<(u64, u64)>,
    /// The highest `seq` that a gap declares as lost.
    declared_lost: Option<u64>,
}

/// Visits each sound record. A torn end is returned for the caller to judge.
pub(crate) fn walk(
    files: &Files,
    options: &crate::Options,
    checkpoints: &mut CheckpointChecker<'_>,
    threads: Threads,
    findings: &mut Findings,
    finished_file: &mut dyn FnMut(),
    mut visit: impl FnMut(&Line, &mut Findings) + Send,
) -> Option<TornTail> {
    let anchored =
        options.expect.iter().chain(&options.last_seen).map(|anchor| (anchor.seq, Anchored::NotReached)).collect();
    let mut walk = ChainWalk {
        findings,
        checkpoints,
        next_seq: 1,
        previous: PreviousHash::Known(None),
        anchored,
        torn: None,
        formats: None,
        declared_lost: None,
    };
    for (&first, forms) in &files.segments {
        let was_lost = matches!(walk.previous, PreviousHash::Lost);
        if files.is_forked(forms) {
            let message = format!("its sealed form has other records: {FORKED}");
            walk.findings.fail(Dimension::Chain, Code::ChainBroken, Place::File(&forms.plain_name), message);
        }
        let Some(mut segment) = files.open(forms, Dimension::Chain, ZstdWindow::Largest, walk.findings) else {
            walk.lose_lines();
            continue;
        };
        if first != walk.next_seq {
            if !was_lost {
                let message = format!("it starts at record {first}, but record {} comes next", walk.next_seq);
                walk.findings.fail(Dimension::Chain, Code::BadSeq, Place::Line(walk.next_seq, &segment.name), message);
            }
            walk.findings.lose_up_to(first.saturating_sub(1));
            walk.lose_lines();
            walk.next_seq = first;
        }
        let is_last = files.segments.keys().next_back() == Some(&first);
        let may_be_torn = is_last && forms.plain_len.is_some() && !files.marked.is_empty();
        let mut offset = 0;
        if threads == Threads::All {
            let wants_leaves = walk.checkpoints.wants_leaves();
            let sound = |read: &ValidLine| walk.sound(read, &segment.name, &mut visit);
            (offset, segment.bytes) = batches::visit_sound_records(segment.bytes, wants_leaves, sound);
        }
        finished_file();
        if let Err(error) = walk.segment(&segment.name, &mut segment.bytes, offset, may_be_torn, &mut visit) {
            let place = Place::Line(walk.next_seq, &segment.name);
            walk.findings.fail(Dimension::Chain, Code::UnreadableFile, place, error);
            walk.lose_lines();
        }
    }
    if walk.findings.records == 0 && files.marked.is_empty() {
        walk.findings.fail(Dimension::Chain, Code::NoRecords, Place::Whole, "the ledger has no records");
    }
    if let (Some(format), Some((first, highest))) = (files.format, walk.formats)
        && !(first..=highest).contains(&format)
        && !walk.findings.lost_lines
    {
        let message = format!("it gives the ledger format as {format}, and the records as {highest}");
        walk.findings.fail(Dimension::Chain, Code::UnknownFormat, Place::File("FORMAT"), message);
    }
    walk.check_anchors(&options.expect);
    walk.check_last_seen(&options.last_seen);
    walk.torn
}

impl TornTail {
    /// Reports the torn end as unsettled if a writer that has not ended can have left it, and otherwise as a violation.
    pub fn judge(self, has_unended_writer: bool, findings: &mut Findings) {
        let Self { seq, segment, bytes } = self;
        if has_unended_writer {
            findings.unsettled.push(format!("{segment} ends in {bytes} bytes of an unfinished commit"));
        } else {
            let message = format!("the last {bytes} bytes are no record, and no interrupted run explains them");
            findings.fail(Dimension::Chain, Code::InvalidJson, Place::Line(seq, &segment), message);
        }
    }
}

impl ChainWalk<'_, '_> {
    fn lose_lines(&mut self) {
        self.previous = PreviousHash::Lost;
        self.findings.lost_lines = true;
    }

    fn check_anchors(&mut self, anchors: &[Anchor]) {
        for &Anchor { seq, record_hash } in anchors {
            let found = self.anchored[&seq];
            if found == Anchored::Hash(record_hash) {
                self.findings.add_verdict(Dimension::Anchor, Verdict::Verified);
                self.findings.establish(Goal::Anchors);
            } else if found == Anchored::NotReached {
                let message = format!("there is no record {seq}: the ledger was cut short, or is another one");
                self.findings.fail(Dimension::Anchor, Code::AnchorMissing, Place::Record(seq), message);
            } else {
                let message = format!("record {seq} does not have the anchored hash {record_hash}");
                self.findings.fail(Dimension::Anchor, Code::AnchorMismatch, Place::Record(seq), message);
            }
        }
        if let Some(last) = anchors.iter().map(|anchor| anchor.seq).max()
            && self.findings.head.is_some_and(|head| head.seq > last)
        {
            self.findings.notes.push(format!("no anchor covers the records after {last}"));
        }
    }

    fn check_last_seen(&mut self, last_seen: &[Anchor]) {
        // A damaged end is reported already, and explains why a record is not there.
        let ends_in_damage = matches!(self.previous, PreviousHash::Lost);
        for &Anchor { seq, record_hash } in last_seen.iter().filter(|seen| Some(seen.seq) > self.declared_lost) {
            let (code, problem) = match self.anchored[&seq] {
                Anchored::NotReached if ends_in_damage => return self.findings.lose_up_to(seq),
                Anchored::NotReached if seq >= self.next_seq => {
                    (Code::AnchorMissing, format!("now ends at record {}", self.next_seq - 1))
                }
                Anchored::Hash(found) if found != record_hash => {
                    (Code::AnchorMismatch, "now has another record there".into())
                }
                _ => continue,
            };
            let message = format!(
                "this ledger once reached record {seq}, and {problem}. It was cut short, or an older copy took its place. \
                 `tapstone pull` gets pushed records back; otherwise `tapstone compact` or the next run declares the loss"
            );
            self.findings.fail(Dimension::Anchor, code, Place::Record(seq.min(self.next_seq)), message);
            return self.findings.lose_up_to(seq);
        }
    }

    fn segment(
        &mut self,
        name: &str,
        bytes: &mut dyn BufRead,
        mut offset: u64,
        may_be_torn: bool,
        visit: &mut impl FnMut(&Line, &mut Findings),
    ) -> io::Result<()> {
        let mut line = Vec::new();
        loop {
            line.clear();
            if bytes.take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut line)? == 0 {
                return Ok(());
            }
            let read = ValidLine::read(&line, self.checkpoints.wants_leaves());
            if read.is_err() && may_be_torn {
                let mut rest = line.clone();
                bytes.take(MAX_TORN_BYTES).read_to_end(&mut rest)?;
                if bytes.fill_buf()?.is_empty() && is_torn(&rest, offset) {
                    self.torn = Some(TornTail { seq: self.next_seq, segment: name.into(), bytes: rest.len() });
                    return Ok(());
                }
                return self.segment(name, &mut io::Cursor::new(rest).chain(bytes), offset, false, visit);
            }
            offset += line.len() as u64;
            self.findings.records += u64::from(read.is_err());
            match read {
                Ok(record) => self.sound(&record, name, visit),
                Err(_) if line.len() == MAX_LINE_BYTES && !line.ends_with(b"\n") => {
                    let message = format!("the line is longer than the limit of {MAX_LINE_BYTES} bytes");
                    self.unreadable(Dimension::Chain, Code::LineTooLong, name, message);
                    bytes.skip_until(b'\n')?;
                }
                Err(flaw) => self.flawed(&line, flaw, name),
            }
        }
    }

    fn sound(
        &mut self,
        ValidLine { line, leaf }: &ValidLine,
        name: &str,
        visit: &mut impl FnMut(&Line, &mut Findings),
    ) {
        self.findings.records += 1;
        self.link(line.link, name);
        for record in &line.records {
            self.check_format(record);
            self.declared_lost = self.declared_lost.max(record.gap().and_then(|gap| gap.lost_seq));
        }
        if let Some(leaf) = *leaf {
            self.checkpoints.add(line.last(), leaf);
        }
        visit(line, self.findings);
    }

    fn flawed(&mut self, line: &[u8], flaw: Flaw, name: &str) {
        match (Link::read(line), &flaw) {
            // The line's hash is right, but the event in it is invalid.
            (Ok(link), Flaw::Event(_) | Flaw::Shape(_)) => {
                self.findings.fail(Dimension::Events, Code::InvalidEvent, Place::Line(link.anchor.seq, name), flaw);
                self.findings.lost_lines = true;
                self.link(link, name);
            }
            _ if is_conflict_mark(line) => self.unreadable(Dimension::Chain, Code::InvalidJson, name, FORKED),
            (_, Flaw::Json(_)) => self.unreadable(Dimension::Chain, Code::InvalidJson, name, flaw),
            (_, Flaw::Hash) => self.unreadable(Dimension::Chain, Code::HashMismatch, name, flaw),
            _ => self.unreadable(Dimension::Chain, Code::WrongSchema, name, flaw),
        }
        let text = String::from_utf8_lossy(line);
        for stated in text.split(r#""exchange":""#).skip(1).filter_map(|rest| rest.get(..16)?.parse().ok()) {
            self.findings.touch(stated);
        }
    }

    fn unreadable(&mut self, dimension: Dimension, code: Code, name: &str, message: impl ToString) {
        // Unreadable lines in a row are one fault.
        if matches!(self.previous, PreviousHash::Known(_)) || self.findings.count() == 0 {
            self.findings.fail(dimension, code, Place::Line(self.next_seq, name), message);
        } else if let Some(last) = self.findings.violations.last_mut() {
            last.seq_or_line.get_or_insert(self.next_seq);
        }
        self.findings.lose_up_to(self.next_seq);
        self.anchored.entry(self.next_seq).and_modify(|found| *found = Anchored::Unreadable);
        self.next_seq += 1;
        self.lose_lines();
    }

    fn link(&mut self, link: Link, name: &str) {
        let Anchor { seq, record_hash } = link.anchor;
        if seq != self.next_seq
            && matches!(self.previous, PreviousHash::Lost)
            && self.findings.head.is_none_or(|head| head.seq < seq)
        {
            // Damage can join lines or split them.
            self.findings.lose_up_to(seq.saturating_sub(1));
        } else if seq != self.next_seq {
            let mut message = format!("record {seq} stands where record {} should", self.next_seq);
            if seq < self.next_seq && !self.findings.lost_lines && self.findings.head != Some(link.anchor) {
                message += &format!(". Unless lines were copied, {FORKED}");
            }
            self.findings.fail(Dimension::Chain, Code::BadSeq, Place::Line(seq, name), message);
            self.findings.lose_up_to(seq.saturating_sub(1));
            self.findings.lost_lines = true;
        }
        if matches!(self.previous, PreviousHash::Known(previous) if previous != link.previous) {
            let message = "its prev_hash is not the hash of the line before it";
            self.findings.fail(Dimension::Chain, Code::ChainBroken, Place::Line(seq, name), message);
        }
        self.anchored.entry(seq).and_modify(|found| *found = Anchored::Hash(record_hash));
        self.next_seq = seq + 1;
        self.previous = PreviousHash::Known(Some(record_hash));
        self.findings.head = Some(link.anchor);
    }

    /// Checks that only the first record creates the ledger, and that each has the form of the format at its place.
    fn check_format(&mut self, record: &Record) {
        let seq = record.anchor().seq;
        if let (Some(upgraded), Some((_, highest))) = (record.get::<LedgerUpgraded>(), &mut self.formats) {
            *highest = upgraded.format.unwrap_or(0).max(*highest);
        }
        let is_right = match record.get::<LedgerCreated>() {
            Some(LedgerCreated { format: Some(format @ 1..=NEWEST_FORMAT), .. }) if seq == 1 => {
                self.formats = Some((format, format));
                true
            }
            Some(_) => false,
            None => seq != 1,
        };
        if !is_right {
            let message = format!("record 1, and no other, must create a ledger of format 1 to {NEWEST_FORMAT}");
            self.findings.fail(Dimension::Events, Code::InvalidEvent, Place::Record(seq), message);
        }
        if let Some((_, format)) = self.formats
            && record.stated().is_some() != (format < 3)
            && !self.findings.lost_lines
        {
            let message = format!("it is not a line of format {format}, which the ledger has there");
            self.findings.fail(Dimension::Events, Code::InvalidEvent, Place::Record(seq), message);
        }
    }
}

/// Returns whether `rest`, from the first bad line (at `offset`) to the end of the chain, is one interrupted commit.
fn is_torn(rest: &[u8], offset: u64) -> bool {
    let mut lines = rest.split_inclusive(|&byte| byte == b'\n');
    let first = lines.clone().next().unwrap_or_default();
    let Some(zeros) = first.iter().position(|&byte| byte == 0).filter(|_| first.ends_with(b"\n")) else {
        return !rest.contains(&b'\n');
    };
    let after = zeros + first[zeros..].iter().take_while(|&&byte| byte == 0).count();
    let on_sector = |at: usize| (offset + at as u64).is_multiple_of(SECTOR);
    lines.next_back();
    let ends_a_commit = |line: &[u8]| line.windows(12).any(|window| window == br#""watermark":"#);
    (zeros == 0 || on_sector(zeros)) && on_sector(after) && !lines.any(ends_a_commit)
}
