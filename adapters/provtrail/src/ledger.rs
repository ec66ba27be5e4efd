//! Verifies, searches and appends to a provtrail ledger file.

use std::{
    collections::HashMap,
    fs::File,
    io::Write,
    path::{Path, PathBuf},
};

use serde_json::{Map, Value};
use tapstone_core::{Anchor, Micros};
use tapstone_verify::{Options, platform::FileExt};

use crate::{
    Assessment, Error, Report, Source, at,
    files::LedgerFolder,
    lock::Lock,
    record::{Record, seal},
    report::Code,
    time,
    walk::walk,
};

#[derive(Clone, Debug)]
pub struct Ledger(PathBuf);

/// Selects records by time and session. `since` and `until` are both inclusive.
#[derive(Clone, Debug, Default)]
pub struct Window {
    pub since: Option<Micros>,
    pub until: Option<Micros>,
    pub session_id: Option<String>,
}

impl Window {
    /// Parses an RFC 3339 time, which must have a zone.
    pub fn time(text: &str) -> Result<Micros, Error> {
        time::parse(text)
            .ok_or_else(|| Error::Rejected(format!("{text:?} is not an RFC 3339 time such as 2026-01-31T09:00:00Z")))
    }
}

impl Ledger {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    pub fn folder(&self) -> &Path {
        self.0.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
    }

    /// Verifies the file. A missing file has no records, and so no violations.
    pub fn verify(&self, check_files: bool, expect: &[Anchor]) -> Result<Report, Error> {
        Ok(self.assess(check_files, &Options { expect: expect.into(), ..Options::default() })?.report)
    }

    /// Verifies the file against `options`. A complete ledger has at least one record, and every file that it names.
    pub fn assess(&self, check_files: bool, options: &Options) -> Result<Assessment, Error> {
        let files = (check_files || options.complete).then(|| LedgerFolder::new(self.folder()));
        let mut found: HashMap<u64, _> = options.expect.iter().map(|anchor| (anchor.seq, None)).collect();
        let mut findings = walk(&self.0, files.as_ref(), |seq, record| {
            found.entry(seq).and_modify(|found| *found = Some(record.hash));
        })?;
        for &Anchor { seq, record_hash } in &options.expect {
            match found[&seq] {
                Some(hash) if hash == record_hash => findings.anchors_held += 1,
                Some(hash) => findings.fail(&seq.into(), Code::AnchorMismatch, &format!("it has the hash {hash}")),
                None => {
                    let message = "there is no such record: the ledger was cut short, or is another one";
                    findings.fail(&seq.into(), Code::AnchorMissing, message);
                }
            }
        }
        Ok(findings.conclude(options))
    }

    /// Returns the anchor of the last record. Fails if the ledger does not verify.
    pub fn head(&self) -> Result<Option<Anchor>, Error> {
        self.verify_and_visit(|_, _| ()).map(|report| report.head)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Verifies the file. Returns the `seq` of a record in `window`, if there is one, and the number of all records.
    pub fn find(&self, window: &Window) -> Result<(Option<u64>, u64), Error> {
        let mut matched = None;
        let report = self.verify_and_visit(|seq, record| {
            let in_time = window.since <= record.time && window.until.is_none_or(|until| record.time <= Some(until));
            let in_session = window.session_id.is_none() || window.session_id == record.session;
            // provtrail names the first match in a period, and otherwise the last.
            if in_time && in_session && (matched.is_none() || window.since.or(window.until).is_none()) {
                matched = Some(seq);
            }
        })?;
        Ok((matched, report.record_count))
    }

    /// Verifies the whole file, appends durably, and returns the new record.
    pub fn add(&self, source: &Source) -> Result<Map<String, Value>, Error> {
        let mut fields = source.fields()?;
        let _lock = Lock::take(&self.0)?;
        fields.insert("captured_at".into(), time::now().into());
        let (record, _) = seal(fields, self.head()?)?;
        let append = || {
            let mut file = File::options().read(true).append(true).create(true).open(&self.0)?;
            let mut last = [b'\n'];
            let length = file.metadata()?.len();
            file.read_at(&mut last, length.saturating_sub(1))?;
            // An editor may have dropped the last line end.
            let line = format!("{}{}\n", if last == [b'\n'] { "" } else { "\n" }, Value::from(record.clone()));
            file.write_all(line.as_bytes())
                .and_then(|()| tapstone_verify::platform::sync_data(&file))
                .inspect_err(|_| drop(file.set_len(length)))
        };
        append().map(|()| record.clone()).map_err(at(&self.0))
    }

    fn verify_and_visit(&self, visit: impl FnMut(u64, &Record)) -> Result<Report, Error> {
        let mut report = walk(&self.0, None, visit)?.conclude(&Options::default()).report;
        if report.ok {
            Ok(report)
        } else {
            Err(Error::Unsound { path: self.0.clone(), first: report.violations.swap_remove(0).into() })
        }
    }
}
