//! Checks a ledger against checkpoints, by rebuilding its Merkle tree as the chain is walked.

use std::collections::BTreeMap;

use tapstone_core::{Id, Record, event::LedgerCreated, portable::PACKAGE_NAMESPACE};

use super::{Checkpoint, Published, tree::node_hash};
use crate::{
    Signer, Verdict,
    code::Code,
    findings::{Dimension, Findings, Goal, Place},
    signers::judge_signer,
};

pub(crate) struct CheckpointChecker<'a> {
    published: &'a [Published],
    ledger: Option<String>,
    size: u64,
    /// The root of each whole subtree that the leaves so far make up, the largest first.
    subtrees: Vec<Id>,
    /// The root at each checkpoint's size, or `None` until the walk reaches that size.
    roots: BTreeMap<u64, Option<Id>>,
}

/// Reports whether a checkpoint's key is trusted. A key needs the same namespace for checkpoints as for packages.
pub(crate) fn check_signer(checkpoint: &Checkpoint, signers: &[Signer], findings: &mut Findings) {
    let fingerprint = checkpoint.fingerprint();
    if findings.signatures.iter().all(|known| known.fingerprint != fingerprint) {
        judge_signer(fingerprint, PACKAGE_NAMESPACE, signers, Place::Whole, findings);
    }
}

impl<'a> CheckpointChecker<'a> {
    pub fn new(published: &'a [Published]) -> Self {
        let roots = published.iter().flat_map(Published::checkpoints).map(|it| (it.size(), None)).collect();
        Self { published, ledger: None, size: 0, subtrees: Vec::new(), roots }
    }

    /// Returns whether leaf hashes are needed. Without a checkpoint, no line has to be hashed a second time.
    pub fn wants_leaves(&self) -> bool {
        !self.published.is_empty()
    }

    pub fn add(&mut self, record: &Record, leaf: Id) {
        if self.size == 0 {
            self.ledger = record.get::<LedgerCreated>().and_then(|created| created.ledger);
        }
        self.size += 1;
        let joined = self.subtrees.drain(self.subtrees.len() - self.size.trailing_zeros() as usize..);
        let subtree = joined.rfold(leaf, |right, left| node_hash(left, right));
        self.subtrees.push(subtree);
        if let Some(root) = self.roots.get_mut(&self.size) {
            *root = self.subtrees.iter().rev().copied().reduce(|right, left| node_hash(left, right));
        }
    }

    pub fn finish(self, signers: &[Signer], findings: &mut Findings) {
        for checkpoint in self.published.iter().flat_map(Published::checkpoints) {
            check_signer(checkpoint, signers, findings);
            match self.fault(checkpoint) {
                Some((code, message)) => {
                    findings.fail(Dimension::Anchor, code, Place::Record(checkpoint.size()), message)
                }
                None => {
                    findings.add_verdict(Dimension::Anchor, Verdict::Verified);
                    findings.establish(Goal::Checkpoints);
                }
            }
        }
        if let Some(last) = self.roots.keys().next_back().filter(|&&last| last < self.size) {
            findings.notes.push(format!("no checkpoint covers the records after {last}"));
        }
    }

    fn fault(&self, checkpoint: &Checkpoint) -> Option<(Code, String)> {
        let size = checkpoint.size();
        if self.ledger.as_deref().is_some_and(|ledger| ledger != checkpoint.ledger()) {
            return Some((Code::WrongLedger, format!("the checkpoint is of another ledger, {}", checkpoint.ledger())));
        }
        match self.roots[&size] {
            None => {
                let message = format!("a checkpoint has {size} records, and only {} sound ones are left", self.size);
                Some((Code::CheckpointMissing, message))
            }
            Some(root) if root != checkpoint.root() => {
                Some((Code::CheckpointMismatch, format!("the first {size} records are not those of the checkpoint")))
            }
            Some(_) => None,
        }
    }
}
