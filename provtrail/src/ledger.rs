//! The file: verifying its chain, asking it, and appending to it.

use std::{
    collections::HashMap,
    fs::File,
    io::{BufRead, BufReader, ErrorKind, Read, Write},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use rayon::prelude::*;
use serde::Serialize;
use serde_json::{Map, Value};
use tapstone_core::{Anchor, Micros};
use tapstone_query::{Gate, State};

use crate::{
    Error, Source, Violation, at,
    contract::{self, Record, SCHEMA},
    lock::Lock,
    time,
};

const MAX_LINE_BYTES: u64 = 256 << 20;
const BYTES_AT_ONCE: usize = 1 << 20;

#[derive(Clone, Debug)]
pub struct Ledger(PathBuf);

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    pub ok: bool,
    pub record_count: u64,
    pub violations: Vec<Violation>,
    #[serde(skip)]
    pub head: Option<Anchor>,
}

/// Both ends are included.
#[derive(Clone, Debug, Default)]
pub struct Window {
    pub since: Option<Micros>,
    pub until: Option<Micros>,
    pub session_id: Option<String>,
}

impl Window {
    /// An RFC 3339 time with a zone.
    pub fn time(text: &str) -> Result<Micros, Error> {
        time::parse(text)
            .ok_or_else(|| Error::Rejected(format!("{text:?} is not an RFC 3339 time such as 2026-01-31T09:00:00Z")))
    }
}

/// Makes `fields` the record after `previous`.
pub fn seal(mut fields: Map<String, Value>, previous: Option<Anchor>) -> Result<(Map<String, Value>, Anchor), Error> {
    let seq = previous.map_or(1, |previous| previous.seq + 1);
    let link = [
        ("schema", SCHEMA.into()),
        ("seq", seq.into()),
        ("prev_hash", previous.map(|it| it.record_hash.to_string()).into()),
    ];
    fields.extend(link.map(|(key, value): (&str, Value)| (key.into(), value)));
    let text = Value::from(fields.clone()).to_string();
    let record_hash = serde_json::from_str(&text).ok().and_then(|members| contract::hash(&members));
    let record_hash = record_hash.ok_or_else(|| Error::Rejected("extra is nested too deeply".into()))?;
    fields.extend([
        ("id".into(), contract::short_id(record_hash).into()),
        ("record_hash".into(), record_hash.to_string().into()),
    ]);
    Ok((fields, Anchor { seq, record_hash }))
}

fn is_blank(line: &[u8]) -> bool {
    !line.starts_with(b"{")
        && str::from_utf8(line)
            .is_ok_and(|line| line.chars().all(|letter| letter.is_whitespace() || ('\x1c'..='\x1f').contains(&letter)))
}

impl Ledger {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    pub fn folder(&self) -> &Path {
        self.0.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
    }

    /// A file that is not there has no records, and so no violations.
    pub fn verify(&self, check_files: bool, expect: &[Anchor]) -> Result<Report, Error> {
        let mut found: HashMap<u64, _> = expect.iter().map(|anchor| (anchor.seq, None)).collect();
        let mut report = self.walk(check_files, |seq, record| {
            found.entry(seq).and_modify(|found| *found = Some(record.hash));
        })?;
        for Anchor { seq, record_hash } in expect {
            let (code, message) = match found[seq] {
                None => {
                    ("ANCHOR_MISSING", "there is no such record: the ledger was cut short, or is another one".into())
                }
                Some(hash) if hash != *record_hash => ("ANCHOR_MISMATCH", format!("it has the hash {hash}")),
                Some(_) => continue,
            };
            report.violations.push(Violation { seq_or_line: (*seq).into(), code, message });
        }
        Ok(Report { ok: report.violations.is_empty(), ..report })
    }

    /// Fails if the ledger does not verify.
    pub fn head(&self) -> Result<Option<Anchor>, Error> {
        self.sound(|_, _| ()).map(|report| report.head)
    }

    pub fn check(&self, window: &Window) -> Gate {
        if !self.0.is_file() {
            return Gate::new(State::Unknown, format!("there is no file {}", self.0.display()), None);
        }
        let mut matched = None;
        let checked = self.sound(|seq, record| {
            let in_time = window.since <= record.time && window.until.is_none_or(|until| record.time <= Some(until));
            let in_session = window.session_id.is_none() || window.session_id == record.session;
            // provtrail names the first match in a period, and otherwise the last.
            if in_time && in_session && (matched.is_none() || window.since.or(window.until).is_none()) {
                matched = Some(seq);
            }
        });
        match (checked, matched) {
            (Err(error), _) => Gate::new(State::Unknown, error, None),
            (Ok(_), Some(seq)) => {
                Gate::new(State::Present, format!("the ledger verifies, and record {seq} matches"), matched)
            }
            (Ok(report), None) => Gate::new(
                State::Missing,
                format!("the ledger verifies, and none of its {} records matches", report.record_count),
                None,
            ),
        }
    }

    /// Verifies the whole file, appends durably, and returns the new record.
    pub fn add(&self, source: &Source) -> Result<Map<String, Value>, Error> {
        let (mut fields, _lock) = (source.fields()?, Lock::take(&self.0)?);
        fields.insert("captured_at".into(), time::now().into());
        let (record, _) = seal(fields, self.head()?)?;
        let append = || {
            let (mut file, mut last) = (File::options().read(true).append(true).create(true).open(&self.0)?, [b'\n']);
            let length = file.metadata()?.len();
            file.read_at(&mut last, length.saturating_sub(1))?;
            // An editor may have dropped the last line end.
            let line = format!("{}{}\n", if last == [b'\n'] { "" } else { "\n" }, Value::from(record.clone()));
            file.write_all(line.as_bytes()).and_then(|()| file.sync_data()).inspect_err(|_| drop(file.set_len(length)))
        };
        append().map(|()| record.clone()).map_err(at(&self.0))
    }

    fn sound(&self, visit: impl FnMut(u64, &Record)) -> Result<Report, Error> {
        let mut report = self.walk(false, visit)?;
        if report.ok {
            Ok(report)
        } else {
            Err(Error::Unsound { path: self.0.clone(), first: report.violations.swap_remove(0).into() })
        }
    }

    /// Visits each record that has a whole number as its `seq`.
    fn walk(&self, check_files: bool, mut visit: impl FnMut(u64, &Record)) -> Result<Report, Error> {
        let mut report = Report { ok: true, record_count: 0, violations: Vec::new(), head: None };
        let mut file = match File::open(&self.0) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(report),
            file => BufReader::with_capacity(256 << 10, file.map_err(at(&self.0))?),
        };
        let (mut lines_read, mut last_seq, mut last_hash, files) =
            (0, 0i128, Value::Null, check_files.then(|| self.folder()));
        loop {
            let mut bytes = Vec::new();
            file.by_ref().take(BYTES_AT_ONCE as u64).read_to_end(&mut bytes).map_err(at(&self.0))?;
            if file.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes).map_err(at(&self.0))? as u64
                == MAX_LINE_BYTES
            {
                return Err(Error::Rejected(format!(
                    "{} has a line over the limit of {} MiB",
                    self.0.display(),
                    MAX_LINE_BYTES >> 20
                )));
            } else if bytes.is_empty() {
                return Ok(Report { ok: report.violations.is_empty(), ..report });
            }
            let lines: Vec<&[u8]> = bytes.split_inclusive(|&byte| byte == b'\n').collect();
            let read = |line: &&[u8]| (!is_blank(line)).then(|| Record::read(line, files));
            for record in lines.par_iter().with_min_len(128).map(read).collect::<Vec<_>>() {
                lines_read += 1;
                let Some(record) = record else { continue };
                let Some(mut record) = record else {
                    let message = "the line is not a JSON object in UTF-8".into();
                    report.violations.push(Violation { seq_or_line: lines_read.into(), code: "INVALID_JSON", message });
                    continue;
                };
                let seq = record.seq.as_ref().and_then(|seq| seq.as_number()?.as_i128());
                let [mut flaws, after] = std::mem::take(&mut record.flaws);
                flaws.extend(
                    (seq != Some(last_seq + 1))
                        .then(|| ("BAD_SEQ", format!("record {} should come here", last_seq + 1))),
                );
                flaws.extend(
                    (record.prev_hash != last_hash)
                        .then(|| ("CHAIN_BROKEN", "prev_hash is not the hash of the record before".into())),
                );
                let place = || record.seq.clone().unwrap_or(lines_read.into());
                report.violations.extend(flaws.into_iter().chain(after).map(|(code, message)| Violation {
                    seq_or_line: place(),
                    code,
                    message,
                }));
                if let Some(seq) = seq.and_then(|seq| u64::try_from(seq).ok()) {
                    report.head = Some(Anchor { seq, record_hash: record.hash });
                    visit(seq, &record);
                }
                (last_seq, last_hash, report.record_count) =
                    (seq.unwrap_or(last_seq + 1), record.stated_hash, report.record_count + 1);
            }
        }
    }
}
