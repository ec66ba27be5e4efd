//! What verification found, dimension by dimension.

use serde::Serialize;
use tapstone_core::{Anchor, Id, Micros};

use crate::Options;

/// A ledger can hold any number of faults. Past this many, only the count grows.
const MAX_LISTED: usize = 1000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Report {
    pub ok: bool,
    /// `ledger`, `bundle`, `package`, `packages`, `disclosure`, `transfer` or `receipt`.
    pub kind: &'static str,
    /// Of anything but a ledger.
    pub identity: Option<Id>,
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
    pub erasures: Vec<Erasure>,
    pub signatures: Vec<SignedBy>,
    /// What was not established, and why.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Erasure {
    pub seq: u64,
    pub time: Micros,
    pub artifacts: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct SignedBy {
    pub fingerprint: String,
    /// The key is one that the caller named.
    pub trusted: bool,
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
    Custody,
    Signature,
    Anchor,
}

#[derive(Debug, Default)]
pub(crate) struct Findings {
    violations: Vec<Violation>,
    not_listed: u64,
    /// By [`Dimension`]: what has been established, unless it has also failed.
    verdicts: [Option<Verdict>; 7],
    failed: [bool; 7],
    pub erasures: Vec<Erasure>,
    pub signatures: Vec<SignedBy>,
    pub notes: Vec<String>,
    pub records: u64,
    pub head: Option<Anchor>,
    /// Some lines could not be read, so what follows from them is unknown.
    pub lost_lines: bool,
    pub exchanges: u64,
    pub artifacts: u64,
    pub gaps: Vec<Gap>,
    pub unsettled: Vec<String>,
    /// A run died, and its gap is not declared yet.
    pub unrecovered: bool,
}

impl std::fmt::Display for Violation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let place = [self.seq_or_line.map(|seq| format!("record {seq}")), self.file.clone()]
            .into_iter()
            .flatten()
            .filter(|part| !part.is_empty());
        let place = place.collect::<Vec<_>>().join(" in ");
        write!(f, "{}{}{place}: {}", self.code, if place.is_empty() { "" } else { " at " }, self.message)
    }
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

    /// Of several verdicts on one dimension, the weakest stands.
    pub fn find(&mut self, dimension: Dimension, verdict: Verdict) {
        let earlier = &mut self.verdicts[dimension as usize];
        *earlier = Some(match (*earlier, verdict) {
            (None, _) => verdict,
            (Some(earlier), _) if earlier == verdict => verdict,
            (Some(Verdict::Unknown), _) | (_, Verdict::Unknown) => Verdict::Unknown,
            _ => Verdict::Partial,
        });
    }

    pub fn count(&self) -> u64 {
        self.violations.len() as u64 + self.not_listed
    }

    pub fn conclude_ledger(&mut self, options: &Options) {
        let given_the_lines = |is_partial: bool| match () {
            () if self.lost_lines => Verdict::Unknown,
            () if is_partial => Verdict::Partial,
            () => Verdict::Verified,
        };
        let verdicts = [
            (Dimension::Chain, Verdict::Verified),
            (Dimension::Artifacts, given_the_lines(!self.erasures.is_empty())),
            (Dimension::Events, given_the_lines(false)),
            (
                Dimension::Coverage,
                if self.unrecovered { Verdict::Unknown } else { given_the_lines(!self.gaps.is_empty()) },
            ),
            (Dimension::Custody, Verdict::NotPresent),
            (Dimension::Signature, Verdict::NotPresent),
            (Dimension::Anchor, if options.expect.is_empty() { Verdict::NotPresent } else { Verdict::Verified }),
        ];
        verdicts.into_iter().for_each(|(dimension, verdict)| self.find(dimension, verdict));
    }

    /// A dimension that nothing spoke of does not apply, unless checking stopped before it.
    pub fn into_report(mut self, kind: &'static str, identity: Option<Id>, options: &Options) -> Report {
        let stopped = self.count() > 0;
        if options.complete {
            for gap in self.gaps.clone() {
                self.list("GAP_DECLARED", Place::Record(gap.seq), format!("a gap is declared ({})", gap.reason));
            }
            for erasure in self.erasures.clone() {
                self.list("CONTENT_ERASED", Place::Record(erasure.seq), "content was erased");
            }
            for note in self.unsettled.clone() {
                self.list("UNSETTLED", Place::Ledger, note);
            }
            let is_partial = |dimension: Dimension| self.verdicts[dimension as usize] == Some(Verdict::Partial);
            if kind != "ledger" && (is_partial(Dimension::Artifacts) || is_partial(Dimension::Coverage)) {
                self.list("INCOMPLETE", Place::Ledger, "it is a part of the record, or lacks some content");
            }
        }
        let [chain, artifacts, events, coverage, custody, signature, anchor] =
            std::array::from_fn(|n| match self.verdicts[n] {
                _ if self.failed[n] => Verdict::Failed,
                Some(verdict) => verdict,
                None if stopped && n != Dimension::Chain as usize => Verdict::Unknown,
                None => Verdict::NotApplicable,
            });
        Report {
            ok: self.violations.is_empty(),
            kind,
            identity,
            record_count: self.records,
            violations: self.violations,
            violations_not_listed: self.not_listed,
            dimensions: Dimensions { chain, artifacts, events, coverage, custody, signature, anchor },
            head: self.head,
            exchange_count: self.exchanges,
            artifact_count: self.artifacts,
            gaps: self.gaps,
            unsettled: self.unsettled,
            erasures: self.erasures,
            signatures: self.signatures,
            notes: self.notes,
        }
    }
}
