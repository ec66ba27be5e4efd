//! Reads a ledger's lines in order, and checks that each record follows the one before.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, ErrorKind, Read},
    path::Path,
};

use rayon::prelude::*;
use serde_json::Value;
use tapstone_core::Anchor;

use crate::{
    Error, at,
    files::LedgerFolder,
    limits,
    record::Record,
    report::{Code, Findings},
};

/// Lines are parsed in parallel, in batches that end at this many bytes or `BATCH_LINES` lines.
const BATCH_BYTES: usize = 1 << 20;
const BATCH_LINES: usize = 4096;

enum ParsedLine {
    Blank,
    NotAnObject,
    Record(Box<Record>),
}

#[derive(Default)]
struct ChainCheck {
    findings: Findings,
    lines: u64,
    last_seq: i128,
    last_hash: Value,
}

/// Verifies the file, and visits each record whose `seq` is a whole number. A missing file has no records.
pub(crate) fn walk(
    path: &Path,
    files: Option<&LedgerFolder<'_>>,
    mut visit: impl FnMut(u64, &Record),
) -> Result<Findings, Error> {
    let mut chain = ChainCheck::default();
    chain.findings.files_checked = files.is_some();
    let mut file = match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(chain.findings),
        file => BufReader::with_capacity(256 << 10, file.map_err(at(path))?),
    };
    loop {
        let batch = next_batch(&mut file).map_err(at(path))?;
        if batch.is_empty() {
            return Ok(chain.findings);
        }
        if let Some(limit) = batch.iter().find_map(|line| limits::exceeded_by(line)) {
            return Err(Error::Rejected(format!("{} has a line over {limit}", path.display())));
        }
        let lines: Vec<ParsedLine> =
            batch.par_iter().with_min_len(128).map(|line| ParsedLine::read(line, files)).collect();
        for line in lines {
            chain.add(line, &mut visit);
        }
    }
}

fn next_batch(file: &mut impl BufRead) -> io::Result<Vec<Vec<u8>>> {
    let mut batch = Vec::new();
    let mut bytes = 0;
    while bytes < BATCH_BYTES && batch.len() < BATCH_LINES {
        let mut line = Vec::new();
        file.take(limits::max_line_bytes() as u64 + 1).read_until(b'\n', &mut line)?;
        if line.is_empty() {
            break;
        }
        bytes += line.len();
        batch.push(line);
    }
    Ok(batch)
}

impl ParsedLine {
    fn read(line: &[u8], files: Option<&LedgerFolder<'_>>) -> Self {
        // Python's `str.strip` also removes the four ASCII separators.
        let is_space = |ch: char| ch.is_whitespace() || ('\x1c'..='\x1f').contains(&ch);
        if !line.starts_with(b"{") && str::from_utf8(line).is_ok_and(|line| line.chars().all(is_space)) {
            return Self::Blank;
        }
        Record::read(line, files).map_or(Self::NotAnObject, |record| Self::Record(record.into()))
    }
}

impl ChainCheck {
    fn add(&mut self, line: ParsedLine, visit: &mut impl FnMut(u64, &Record)) {
        self.lines += 1;
        match line {
            ParsedLine::Blank => {}
            ParsedLine::NotAnObject => {
                self.findings.fail(&self.lines.into(), Code::InvalidJson, "the line is not a JSON object in UTF-8");
            }
            ParsedLine::Record(record) => self.follow(*record, visit),
        }
    }

    fn follow(&mut self, record: Record, visit: &mut impl FnMut(u64, &Record)) {
        let place = record.seq.clone().unwrap_or(self.lines.into());
        let seq = record.seq.as_ref().and_then(|seq| seq.as_number()?.as_i128());
        let next_seq = self.last_seq + 1;
        let [before, after] = &record.flaws;
        for (code, message) in before {
            self.findings.fail(&place, *code, message);
        }
        if seq != Some(next_seq) {
            self.findings.fail(&place, Code::BadSeq, &format!("record {next_seq} should come here"));
        }
        if record.prev_hash != self.last_hash {
            self.findings.fail(&place, Code::ChainBroken, "prev_hash is not the hash of the record before");
        }
        for (code, message) in after {
            self.findings.fail(&place, *code, message);
        }
        if let Some(seq) = seq.and_then(|seq| u64::try_from(seq).ok()) {
            self.findings.head = Some(Anchor { seq, record_hash: record.hash });
            visit(seq, &record);
        }
        self.findings.records += 1;
        self.last_seq = seq.unwrap_or(next_seq);
        self.last_hash = record.stated_hash;
    }
}
