//! What the checks have found so far. Nothing here decides whether that is a pass; `verdict.rs` does.

use tapstone_core::{Anchor, Tag};

use crate::{Erasure, Gap, HashOnlyRun, Pause, SignedBy, Verdict, Violation, code::Code};

/// Evidence can hold any number of faults. Past this many, only the count grows.
pub(crate) const MAX_LISTED: usize = 1000;
/// The most exchanges that one violation lists.
pub(crate) const MAX_TOUCHED: usize = 1 << 18;
/// Messages and names may quote a stranger's file, so they are cut to this length.
const MAX_QUOTED_BYTES: usize = 1000;

/// Where a violation is.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Place<'a> {
    Record(u64),
    Line(u64, &'a str),
    File(&'a str),
    Whole,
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

/// Something that a caller can ask for. Each is recorded only at the place where its check has succeeded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Goal {
    /// Every check of this kind of evidence ran to its end.
    Checked,
    /// The chain holds every expected anchor.
    Anchors,
    /// The evidence agrees with the checkpoints that were given.
    Checkpoints,
    /// A signature is valid for this evidence, whoever made it.
    ValidSignature,
    TrustedSigner,
    /// The repository holds the anchoring commit.
    AnchoringCommit,
    /// The evidence is of the package that was named.
    Package,
    /// The receipt answers the transfer that was named.
    Transfer,
    /// Nothing is left out.
    Complete,
}

#[derive(Debug, Default)]
pub(crate) struct Findings {
    pub violations: Vec<Violation>,
    pub not_listed: u64,
    /// The verdict so far on each [`Dimension`]. An entry in `failed` overrides it.
    verdicts: [Option<Verdict>; 7],
    failed: [bool; 7],
    established: Vec<Goal>,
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
    pub pauses: Vec<Pause>,
    pub hash_only_runs: Vec<HashOnlyRun>,
    /// The place in `violations` of the latest one that made lines unreadable.
    last_loss: Option<usize>,
    pub unsettled: Vec<String>,
    /// What lies in a ledger's folder and is not covered by its chain.
    pub unvouched: Vec<String>,
}

pub(crate) fn shortened(text: &str) -> String {
    match (MAX_QUOTED_BYTES..text.len()).find(|&at| text.is_char_boundary(at)) {
        Some(end) => format!("{}...", &text[..end]),
        None => text.into(),
    }
}

impl Findings {
    pub fn fail(&mut self, dimension: Dimension, code: Code, place: Place<'_>, message: impl ToString) {
        self.failed[dimension as usize] = true;
        self.add_violation(code, place, message);
    }

    /// Adds a violation without failing any dimension.
    pub fn add_violation(&mut self, code: Code, place: Place<'_>, message: impl ToString) {
        let (seq_or_line, file) = match place {
            Place::Record(seq) => (Some(seq), None),
            Place::Line(seq, file) => (Some(seq), Some(file)),
            Place::File(file) => (None, Some(file)),
            Place::Whole => (None, None),
        };
        let message = shortened(&message.to_string());
        let file = file.map(shortened);
        self.push(Violation {
            seq_or_line,
            code: code.word(),
            message,
            file,
            last_lost_seq: None,
            exchanges: Vec::new(),
        });
    }

    /// Adds a violation, unless it only follows from the one before: that a sealed file does not have its hash.
    fn push(&mut self, violation: Violation) {
        let is_cause =
            |last: &&mut Violation| last.code == Code::SealedNameMismatch.word() && last.file == violation.file;
        let is_full = self.violations.len() == MAX_LISTED;
        match self.violations.last_mut().filter(is_cause) {
            Some(cause) => cause.seq_or_line = cause.seq_or_line.or(violation.seq_or_line),
            None if is_full => self.not_listed += 1,
            None => self.violations.push(violation),
        }
    }

    /// Notes that the latest violation has made the records up to `seq` unreadable.
    pub fn lose_up_to(&mut self, seq: u64) {
        self.last_loss = self.violations.len().checked_sub(1);
        if let Some(last) = self.violations.last_mut() {
            last.last_lost_seq = Some(seq).filter(|seq| last.seq_or_line.is_some_and(|first| first <= *seq));
        }
    }

    /// Notes that the latest loss of lines has taken some of this exchange's.
    pub fn touch(&mut self, exchange: Tag) {
        if let Some(loss) = self.last_loss.map(|at| &mut self.violations[at])
            && loss.exchanges.len() < MAX_TOUCHED
            && !loss.exchanges.iter().rev().take(MAX_LISTED).any(|known| *known == exchange)
        {
            loss.exchanges.push(exchange);
        }
    }

    /// Adds the violations from a separate check, and the dimensions that they failed. Its other findings are dropped.
    pub fn append_violations(&mut self, other: Self) {
        self.not_listed += other.not_listed;
        other.violations.into_iter().for_each(|violation| self.push(violation));
        for (failed, also_failed) in self.failed.iter_mut().zip(other.failed) {
            *failed |= also_failed;
        }
    }

    pub fn count(&self) -> u64 {
        self.violations.len() as u64 + self.not_listed
    }

    /// Adds a verdict on `dimension`. If several checks give one, the weakest stands.
    pub fn add_verdict(&mut self, dimension: Dimension, verdict: Verdict) {
        let earlier = &mut self.verdicts[dimension as usize];
        *earlier = Some(match (*earlier, verdict) {
            (None, _) => verdict,
            (Some(earlier), _) if earlier == verdict => verdict,
            (Some(Verdict::Unknown), _) | (_, Verdict::Unknown) => Verdict::Unknown,
            _ => Verdict::Partial,
        });
    }

    /// Returns the verdict on `dimension`, or `None` if no check gave one.
    pub fn verdict(&self, dimension: Dimension) -> Option<Verdict> {
        if self.failed[dimension as usize] { Some(Verdict::Failed) } else { self.verdicts[dimension as usize] }
    }

    pub fn establish(&mut self, goal: Goal) {
        if !self.has_established(goal) {
            self.established.push(goal);
        }
    }

    pub fn has_established(&self, goal: Goal) -> bool {
        self.established.contains(&goal)
    }
}
