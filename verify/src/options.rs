//! What a caller asks to be established.

use std::path::PathBuf;

use tapstone_core::Anchor;

use crate::signers::Signer;

/// What to establish besides that the evidence is sound. A report is ok only if all of it was established.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Anchors kept elsewhere, each of which the chain must contain.
    pub expect: Vec<Anchor>,
    /// Records that the ledger is known to have had. Each must be in the chain, unless a gap there declares its loss.
    pub last_seen: Vec<Anchor>,
    /// The content cannot be read, as in an encrypted copy. Only the chain is checked, and the report says so.
    pub skips_content: bool,
    /// Count gaps, erasures, and anything unsettled, left out or not covered by the chain as violations.
    pub complete: bool,
    /// The trusted keys. If there are any, a signature by one of them is required.
    pub signers: Vec<Signer>,
    /// A package's signature and anchor records, if they are not beside it.
    pub signature: Option<PathBuf>,
    pub git_anchor: Option<PathBuf>,
    /// The repository that must hold the anchoring commit.
    pub git_repo: Option<PathBuf>,
    /// The package that a disclosure or a receipt must be of.
    pub package: Option<PathBuf>,
    /// The transfer that a receipt must answer.
    pub transfer: Option<PathBuf>,
}

/// A callback that gets the number of files checked so far, and the total.
pub type Progress<'a> = &'a mut (dyn FnMut(u64, u64) + Send);
