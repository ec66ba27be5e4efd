//! What verification found, dimension by dimension.

use serde::Serialize;
use tapstone_core::{Anchor, Micros};

use crate::Options;

/// A ledger can hold any number of faults. Past this many, only the count grows.
const MAX_LISTED: usize = 1000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Report {
    pub ok: bool,
    pub record_count: u64,
    pub violations: Vec<Violation>,
    pub violations_not_listed: u64,
    pub dimensions: Dimensions,
    pub head: Option<Anchor>,
    pub exchange_count: u64,
    pub artifact_count: u64,
    pub gaps: Vec<Gap>,
    /// What a running or unrecovered recorder has left undecided.
    pub unsettled: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Violation {
    pub seq_or_line: Option<u64>,
    pub code: &'static str,
    pub message: String,
    /// Relative to the ledger.
    pub file: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Dimensions {
    pub chain: Verdict,
    pub artifacts: Verdict,
    pub events: Verdict,
    pub coverage: Verdict,
    pub custody: Verdict,
    pub signature: Verdict,
    pub anchor: Verdict,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Verdict {
    Verified,
    Failed,
    Partial,
    NotPresent,
    NotApplicable,
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Gap {
    pub seq: u64,
    pub from: Option<Micros>,
    pub until: Option<Micros>,
    pub exchanges: Option<u64>,
    pub reason: String,
}

/// Where a violation is.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Place<'a> {
    Record(u64),
    Line(u64, &'a str),
    File(&'a str),
    Ledger,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dimension {
    Chain,
    Artifacts,
    Events,
    Coverage,
    Anchor,
}

#[derive(Debug, Default)]
pub(crate) struct Findings {
    violations: Vec<Violation>,
    not_listed: u64,
    failed: [bool; 5],
    /// Some lines could not be read, so what follows from them is unknown.
    pub lost_lines: bool,
    pub exchanges: u64,
    pub artifacts: u64,
    pub gaps: Vec<Gap>,
    pub unsettled: Vec<String>,
    /// A run died, and its gap is not declared yet.
    pub unrecovered: bool,
}

pub(crate) struct ChainEnd {
    pub count: u64,
    pub head: Option<Anchor>,
}

impl Verdict {
    pub fn word(self) -> &'static str {
        match self {
            Self::Verified => "VERIFIED",
            Self::Failed => "FAILED",
            Self::Partial => "PARTIAL",
            Self::NotPresent => "NOT_PRESENT",
            Self::NotApplicable => "NOT_APPLICABLE",
            Self::Unknown => "UNKNOWN",
        }
    }
}

impl Dimensions {
    pub fn all(self) -> [(&'static str, Verdict); 7] {
        let Self { chain, artifacts, events, coverage, custody, signature, anchor } = self;
        [
            ("chain", chain),
            ("artifacts", artifacts),
            ("events", events),
            ("coverage", coverage),
            ("custody", custody),
            ("signature", signature),
            ("anchor", anchor),
        ]
    }
}

impl Findings {
    pub fn fail(&mut self, dimension: Dimension, code: &'static str, place: Place<'_>, message: impl ToString) {
        self.failed[dimension as usize] = true;
        self.list(code, place, message);
    }

    /// Adds the violations of one file that was checked apart.
    pub fn append(&mut self, file: Self) {
        let room = MAX_LISTED.saturating_sub(self.violations.len());
        self.not_listed += file.not_listed + file.violations.len().saturating_sub(room) as u64;
        self.violations.extend(file.violations.into_iter().take(room));
        self.failed.iter_mut().zip(file.failed).for_each(|(failed, also)| *failed |= also);
    }

    fn list(&mut self, code: &'static str, place: Place<'_>, message: impl ToString) {
        let (seq_or_line, file) = match place {
            Place::Record(seq) => (Some(seq), None),
            Place::Line(seq, file) => (Some(seq), Some(file.into())),
            Place::File(file) => (None, Some(file.into())),
            Place::Ledger => (None, None),
        };
        if self.violations.len() < MAX_LISTED {
            self.violations.push(Violation { seq_or_line, code, message: message.to_string(), file });
        } else {
            self.not_listed += 1;
        }
    }

    pub fn into_report(mut self, end: ChainEnd, options: &Options) -> Report {
        if options.complete {
            for gap in self.gaps.clone() {
                self.list("GAP_DECLARED", Place::Record(gap.seq), format!("a gap is declared ({})", gap.reason));
            }
            for note in self.unsettled.clone() {
                self.list("UNSETTLED", Place::Ledger, note);
            }
        }
        let verdict =
            |dimension: Dimension, otherwise| if self.failed[dimension as usize] { Verdict::Failed } else { otherwise };
        let given_the_lines = |verdict| if self.lost_lines { Verdict::Unknown } else { verdict };
        let coverage = match () {
            () if self.unrecovered => Verdict::Unknown,
            () if !self.gaps.is_empty() => Verdict::Partial,
            () => Verdict::Verified,
        };
        let dimensions = Dimensions {
            chain: verdict(Dimension::Chain, Verdict::Verified),
            artifacts: verdict(Dimension::Artifacts, given_the_lines(Verdict::Verified)),
            events: verdict(Dimension::Events, given_the_lines(Verdict::Verified)),
            coverage: verdict(Dimension::Coverage, given_the_lines(coverage)),
            custody: Verdict::NotPresent,
            signature: Verdict::NotPresent,
            anchor: verdict(
                Dimension::Anchor,
                if options.expect.is_empty() { Verdict::NotPresent } else { Verdict::Verified },
            ),
        };
        Report {
            ok: self.violations.is_empty(),
            record_count: end.count,
            violations: self.violations,
            violations_not_listed: self.not_listed,
            dimensions,
            head: end.head,
            exchange_count: self.exchanges,
            artifact_count: self.artifacts,
            gaps: self.gaps,
            unsettled: self.unsettled,
        }
    }
}
