//! The violations that verification found, and the verdict that follows from them.

use std::fmt;

use serde::Serialize;
use serde_json::Value;
use strum::IntoStaticStr;
use tapstone_core::Anchor;
use tapstone_verify::{Dimensions, Options, Verdict};

/// A file can hold any number of violations. Past this many, they are only counted.
const MAX_LISTED: usize = 10_000;
/// A message may quote the file, so it is cut to this many characters.
const MAX_MESSAGE_CHARS: usize = 1000;

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub ok: bool,
    pub record_count: u64,
    pub violations: Vec<Violation>,
    /// provtrail has no such key, so the key is left out when the count is zero.
    #[serde(skip_serializing_if = "is_zero")]
    pub violations_not_listed: u64,
    #[serde(skip)]
    pub head: Option<Anchor>,
}

/// A report, with a verdict on each of the dimensions that tapstone's own ledgers are judged on.
#[derive(Clone, Debug, Serialize)]
pub struct Assessment {
    #[serde(flatten)]
    pub report: Report,
    pub dimensions: Dimensions,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Violation {
    /// The record's `seq`, of whatever type, or the line number if the record has no `seq`.
    pub seq_or_line: Value,
    pub code: &'static str,
    pub message: String,
}

/// The violation codes. The last two are for checks that only tapstone offers, and the rest are provtrail's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub(crate) enum Code {
    UnknownField,
    InvalidFieldType,
    WrongSchema,
    MissingCapturedAt,
    InvalidCapturedAt,
    MissingSourceLocator,
    InvalidContentHash,
    InvalidKind,
    HashMismatch,
    IdMismatch,
    InvalidPath,
    InvalidJson,
    BadSeq,
    ChainBroken,
    FileHashMismatch,
    FileMissing,
    AnchorMissing,
    AnchorMismatch,
    Incomplete,
    NotEstablished,
}

/// The code and message of a violation, before its place in the ledger is known.
pub(crate) type Flaw = (Code, String);

#[derive(Default)]
pub(crate) struct Findings {
    violations: Vec<Violation>,
    not_listed: u64,
    chain_failed: bool,
    files_failed: bool,
    anchors_failed: bool,
    pub records: u64,
    pub head: Option<Anchor>,
    /// Whether each file that a record names was hashed again.
    pub files_checked: bool,
    /// How many of the expected anchors the chain holds.
    pub anchors_held: usize,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.seq_or_line.is_null() {
            write!(f, "seq/line {}: ", self.seq_or_line)?;
        }
        write!(f, "{}: {}", self.code, self.message)
    }
}

impl Code {
    fn word(self) -> &'static str {
        self.into()
    }
}

impl Findings {
    pub fn fail(&mut self, place: &Value, code: Code, message: &str) {
        match code {
            Code::FileHashMismatch | Code::FileMissing => self.files_failed = true,
            Code::AnchorMissing | Code::AnchorMismatch => self.anchors_failed = true,
            Code::Incomplete | Code::NotEstablished => {}
            _ => self.chain_failed = true,
        }
        if self.violations.len() == MAX_LISTED {
            self.not_listed += 1;
            return;
        }
        let message = message.chars().take(MAX_MESSAGE_CHARS).collect();
        self.violations.push(Violation { seq_or_line: place.clone(), code: code.word(), message });
    }

    /// Gives the verdict. A file passes only if it has no violation and everything in `options` was established.
    pub fn conclude(mut self, options: &Options) -> Assessment {
        // Every field is named, so that a new option cannot be ignored here.
        let Options {
            expect,
            complete,
            signers,
            signature,
            git_anchor,
            git_repo,
            package,
            transfer,
            last_seen: _,
            skips_content: _,
        } = options;
        let verdict = |has_failed, is_established, otherwise| match (has_failed, is_established) {
            (true, _) => Verdict::Failed,
            (false, true) => Verdict::Verified,
            (false, false) => otherwise,
        };
        let holds_anchors = self.anchors_held == expect.len();
        let dimensions = Dimensions {
            chain: verdict(self.chain_failed, self.records > 0, Verdict::NotPresent),
            artifacts: verdict(self.files_failed, self.files_checked, Verdict::Unknown),
            anchor: verdict(self.anchors_failed, holds_anchors && !expect.is_empty(), Verdict::NotPresent),
            events: Verdict::NotApplicable,
            coverage: Verdict::NotApplicable,
            custody: Verdict::NotApplicable,
            signature: Verdict::NotApplicable,
        };
        let names_other_evidence =
            [signature, git_anchor, git_repo, package, transfer].iter().any(|path| path.is_some());
        if !signers.is_empty() || names_other_evidence {
            self.fail(&Value::Null, Code::NotEstablished, "a provtrail file has no signature or package to check");
        }
        if self.violations.is_empty() && !holds_anchors {
            self.fail(&Value::Null, Code::NotEstablished, "not every anchor was checked");
        }
        let is_whole = dimensions.chain == Verdict::Verified && dimensions.artifacts == Verdict::Verified;
        if self.violations.is_empty() && *complete && !is_whole {
            self.fail(&Value::Null, Code::Incomplete, "the file has no records, or is not there");
        }
        let report = Report {
            ok: self.violations.is_empty(),
            record_count: self.records,
            violations: self.violations,
            violations_not_listed: self.not_listed,
            head: self.head,
        };
        Assessment { report, dimensions }
    }
}
