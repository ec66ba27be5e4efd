//! Telling the kinds of evidence apart by what their folders hold.

use std::{fs, path::Path};

use strum::IntoStaticStr;
use tapstone_core::portable::MAX_FILES;

use crate::tlog;

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Kind {
    Ledger,
    Bundle,
    Package,
    /// A folder of `part-N-of-M` packages.
    Packages,
    Disclosure,
    Transfer,
    Receipt,
    /// A proof that one exchange is in a checkpoint.
    Proof,
    /// A proof that one checkpoint extends another.
    Consistency,
}

/// The names that show each kind. `events` comes last, because a bundle has it too.
const IDENTIFYING_NAMES: [(Kind, &[&str]); 9] = [
    (Kind::Ledger, &["FORMAT", "packs"]),
    (Kind::Bundle, &["manifest.json", "artifact_records"]),
    (Kind::Package, &["package.json", "verification.json"]),
    (Kind::Disclosure, &["disclosure.json", "derivative.bin"]),
    (Kind::Transfer, &["transfer.json", "offer.json"]),
    (Kind::Receipt, &["receipt.json", "receiver_custody"]),
    (Kind::Proof, &[tlog::CHECKPOINT, tlog::LINES]),
    (Kind::Consistency, &[tlog::CONSISTENCY, tlog::OLDER]),
    (Kind::Ledger, &["events"]),
];

impl Kind {
    /// Returns the kind of evidence at `path`. Any one name that only that kind has is enough, so that evidence with a
    /// file missing is still checked as the right kind.
    pub fn of(path: &Path) -> Option<Self> {
        Self::all_of(path).next()
    }

    /// Returns every kind of which the folder has an identifying name.
    pub(crate) fn all_of(path: &Path) -> impl Iterator<Item = Self> {
        let is_there = |name: &&str| path.join(name).symlink_metadata().is_ok();
        let by_name =
            IDENTIFYING_NAMES.into_iter().filter(move |(_, names)| names.iter().any(is_there)).map(|(kind, _)| kind);
        by_name.chain(std::iter::once(Self::Packages).filter(|_| has_parts(path)))
    }

    pub fn word(self) -> &'static str {
        self.into()
    }
}

/// Returns the M in a name that begins `part-N-of-M`.
pub(crate) fn stated_count(name: &str) -> Option<usize> {
    name.strip_prefix("part-")?.split_once("-of-")?.1.split('.').next()?.parse().ok()
}

pub(crate) fn has_parts(folder: &Path) -> bool {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.take(MAX_FILES).any(|entry| entry.file_name().to_str().and_then(stated_count).is_some())
}
