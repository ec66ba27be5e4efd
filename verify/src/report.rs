//! What verification found, dimension by dimension.

use serde::Serialize;
use strum::IntoStaticStr;
use tapstone_core::{Anchor, Id, Micros, Tag};

/// The most exchanges that a violation's message names.
const MAX_NAMED: usize = 5;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Report {
    /// Nothing is wrong, and each thing that the options asked for was established.
    pub ok: bool,
    /// `ledger`, `bundle`, `package`, `packages`, `disclosure`, `transfer`, `receipt`, `proof` or `consistency`.
    pub kind: &'static str,
    /// The identity of the evidence. A ledger, a proof and parts that are not tied together have none.
    pub identity: Option<Id>,
    pub record_count: u64,
    pub violations: Vec<Violation>,
    pub violations_not_listed: u64,
    pub dimensions: Dimensions,
    pub head: Option<Anchor>,
    pub exchange_count: u64,
    pub artifact_count: u64,
    pub gaps: Vec<Gap>,
    /// What is still undecided: one line for each marker, torn commit and interrupted erasure.
    pub unsettled: Vec<String>,
    pub erasures: Vec<Erasure>,
    /// The times between runs. A pass says nothing of them, nor of the time since the last record.
    pub not_recording: Vec<Pause>,
    pub hash_only_runs: Vec<HashOnlyRun>,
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
    /// The file's path, relative to the ledger or other evidence.
    pub file: Option<String>,
    /// The last of the records from `seq_or_line` on that the fault has made unreadable, if there are any.
    pub last_lost_seq: Option<u64>,
    /// The exchanges that the fault is known to touch.
    pub exchanges: Vec<Tag>,
}

/// A time in which no run was recording.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Pause {
    pub from: Micros,
    pub until: Micros,
}

/// A run that kept only the hashes of some bodies, by a rule or for their size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct HashOnlyRun {
    pub run: Tag,
    pub began: Micros,
    pub bodies: u64,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, IntoStaticStr)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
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

impl std::fmt::Display for Violation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let place = [self.seq_or_line.map(|seq| format!("record {seq}")), self.file.clone()]
            .into_iter()
            .flatten()
            .filter(|part| !part.is_empty());
        let place = place.collect::<Vec<_>>().join(" in ");
        write!(f, "{}{}{place}: {}", self.code, if place.is_empty() { "" } else { " at " }, self.message)?;
        if let Some((first, last)) = self.seq_or_line.zip(self.last_lost_seq).filter(|(first, last)| last > first) {
            write!(f, ". Records {first} to {last} are affected")?;
        }
        let named = Vec::from_iter(self.exchanges.iter().take(MAX_NAMED).map(Tag::to_string)).join(", ");
        match self.exchanges.len() {
            0 => Ok(()),
            1 => write!(f, ". It touches exchange {named}"),
            2..=MAX_NAMED => write!(f, ". It touches the exchanges {named}"),
            count => write!(f, ". It touches {count} exchanges, among them {named}; --json lists them"),
        }
    }
}

impl Verdict {
    pub fn word(self) -> &'static str {
        self.into()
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
