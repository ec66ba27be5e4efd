//! The lines: each sound in itself, each following the one before, and each anchor among them.

use std::{
    collections::BTreeMap,
    io::{self, BufRead, Read},
};

use tapstone_core::{
    Anchor, FORMAT_VERSION, Flaw, Id, MAX_LINE_BYTES, Record, chain::Link, operations::LEDGER_CREATED,
};

use crate::{
    batches,
    files::Files,
    report::{Dimension, Findings, Place},
};

/// The most that one interrupted commit can leave.
const MAX_TORN_BYTES: u64 = 4 << 20;
const SECTOR: u64 = 512;

struct Walk<'a> {
    findings: &'a mut Findings,
    count: u64,
    next_seq: u64,
    /// The hash of the line before, unless that line was unreadable.
    previous: Option<Option<Id>>,
    head: Option<Anchor>,
    /// The recomputed hash at each `seq` that an anchor names, once seen.
    anchored: BTreeMap<u64, Option<Option<Id>>>,
}

pub(crate) fn walk(
    files: &Files,
    anchors: &[Anchor],
    parallel: bool,
    findings: &mut Findings,
    finished_file: &mut dyn FnMut(),
    mut visit: impl FnMut(&Record, &mut Findings) + Send,
) {
    let anchored = anchors.iter().map(|anchor| (anchor.seq, None)).collect();
    let mut walk = Walk { findings, count: 0, next_seq: 1, previous: Some(None), head: None, anchored };
    for (&first, series) in &files.segments {
        let Some(mut segment) = files.open(series, Dimension::Chain, walk.findings) else {
            walk.lose_lines();
            continue;
        };
        if first != walk.next_seq {
            let message = format!("it starts at record {first}, but record {} comes next", walk.next_seq);
            walk.findings.fail(Dimension::Chain, "BAD_SEQ", Place::Line(walk.next_seq, &segment.name), message);
            walk.lose_lines();
            walk.next_seq = first;
        }
        let is_last = files.segments.keys().next_back() == Some(&first);
        let may_be_torn = is_last && series.plain_len.is_some() && !files.marked.is_empty();
        let mut offset = 0;
        if parallel {
            (offset, segment.bytes) =
                batches::sound_start(segment.bytes, |record| walk.sound(record, &segment.name, &mut visit));
        }
        finished_file();
        if let Err(error) = walk.segment(&segment.name, &mut segment.bytes, offset, may_be_torn, &mut visit) {
            walk.findings.fail(Dimension::Chain, "UNREADABLE_FILE", Place::Line(walk.next_seq, &segment.name), error);
            walk.lose_lines();
        }
    }
    if walk.count == 0 && files.marked.is_empty() {
        walk.findings.fail(Dimension::Chain, "NO_RECORDS", Place::Ledger, "the ledger has no records");
    }
    for Anchor { seq, record_hash } in anchors {
        let (code, message) = match walk.anchored.get(seq).copied().flatten() {
            Some(found) if found == Some(*record_hash) => continue,
            Some(_) => ("ANCHOR_MISMATCH", format!("record {seq} does not have the anchored hash {record_hash}")),
            None => {
                ("ANCHOR_MISSING", format!("there is no record {seq}: the ledger was cut short, or is another one"))
            }
        };
        walk.findings.fail(Dimension::Anchor, code, Place::Record(*seq), message);
    }
    (walk.findings.records, walk.findings.head) = (walk.count, walk.head);
}

impl Walk<'_> {
    fn lose_lines(&mut self) {
        (self.previous, self.findings.lost_lines) = (None, true);
    }

    fn segment(
        &mut self,
        name: &str,
        bytes: &mut dyn BufRead,
        mut offset: u64,
        may_be_torn: bool,
        visit: &mut impl FnMut(&Record, &mut Findings),
    ) -> io::Result<()> {
        let mut line = Vec::new();
        loop {
            line.clear();
            if bytes.take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut line)? == 0 {
                return Ok(());
            }
            let read = Record::read(&line);
            if read.is_err() && may_be_torn {
                let mut rest = line.clone();
                bytes.take(MAX_TORN_BYTES).read_to_end(&mut rest)?;
                if bytes.fill_buf()?.is_empty() && is_torn(&rest, offset) {
                    let note = format!("{name} ends in {} bytes of an unfinished commit", rest.len());
                    self.findings.unsettled.push(note);
                    return Ok(());
                }
                return self.segment(name, &mut io::Cursor::new(rest).chain(bytes), offset, false, visit);
            }
            offset += line.len() as u64;
            self.count += u64::from(read.is_err());
            match read {
                Ok(record) => self.sound(&record, name, visit),
                Err(_) if line.len() == MAX_LINE_BYTES && !line.ends_with(b"\n") => {
                    let message = format!("the line is longer than the limit of {MAX_LINE_BYTES} bytes");
                    self.unreadable(Dimension::Chain, "LINE_TOO_LONG", name, message);
                    bytes.skip_until(b'\n')?;
                }
                Err(flaw) => self.flawed(&line, flaw, name),
            }
        }
    }

    fn sound(&mut self, record: &Record, name: &str, visit: &mut impl FnMut(&Record, &mut Findings)) {
        self.count += 1;
        self.link(record.link, name);
        self.check_first(record);
        visit(record, self.findings);
    }

    fn flawed(&mut self, line: &[u8], flaw: Flaw, name: &str) {
        match (Link::read(line), &flaw) {
            // Hashed rightly, by someone who wrote an event that is wrong in itself.
            (Ok(link), Flaw::Event(_) | Flaw::Shape(_)) => {
                self.findings.fail(Dimension::Events, "INVALID_EVENT", Place::Line(link.anchor.seq, name), flaw);
                self.findings.lost_lines = true;
                self.link(link, name);
            }
            (_, Flaw::Json(_)) => self.unreadable(Dimension::Chain, "INVALID_JSON", name, flaw),
            (_, Flaw::Hash) => self.unreadable(Dimension::Chain, "HASH_MISMATCH", name, flaw),
            _ => self.unreadable(Dimension::Chain, "WRONG_SCHEMA", name, flaw),
        }
    }

    fn unreadable(&mut self, dimension: Dimension, code: &'static str, name: &str, message: impl ToString) {
        self.findings.fail(dimension, code, Place::Line(self.next_seq, name), message);
        self.anchored.entry(self.next_seq).and_modify(|found| *found = Some(None));
        self.next_seq += 1;
        self.lose_lines();
    }

    fn link(&mut self, link: Link, name: &str) {
        let Anchor { seq, record_hash } = link.anchor;
        if seq != self.next_seq {
            let message = format!("record {seq} stands where record {} should", self.next_seq);
            self.findings.fail(Dimension::Chain, "BAD_SEQ", Place::Line(seq, name), message);
            self.findings.lost_lines = true;
        }
        if self.previous.is_some_and(|previous| previous != link.previous) {
            let message = "its prev_hash is not the hash of the line before it";
            self.findings.fail(Dimension::Chain, "CHAIN_BROKEN", Place::Line(seq, name), message);
        }
        self.anchored.entry(seq).and_modify(|found| *found = Some(Some(record_hash)));
        (self.next_seq, self.previous, self.head) = (seq + 1, Some(Some(record_hash)), Some(link.anchor));
    }

    fn check_first(&mut self, record: &Record) {
        let seq = record.anchor().seq;
        let creates = record.is(LEDGER_CREATED);
        if creates != (seq == 1) || (creates && record.facts.count("format") != Some(FORMAT_VERSION)) {
            let message = format!("record 1, and no other, must create a ledger of format {FORMAT_VERSION}");
            self.findings.fail(Dimension::Events, "INVALID_EVENT", Place::Record(seq), message);
        }
    }
}

/// Whether `rest`, from the first bad line (at `offset`) to the end of the chain, is one interrupted commit.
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
