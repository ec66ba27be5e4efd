//! Evidence for others to check: bundles, packages, signatures, disclosures, transfers, checkpoints and proofs.

pub(crate) mod anchor;
pub(crate) mod bundle;
pub(crate) mod checkpoint;
pub(crate) mod contents;
pub(crate) mod gaps;
pub(crate) mod instructions;
pub(crate) mod packages;
pub(crate) mod proof;
pub(crate) mod provtrail;
pub(crate) mod redact;
pub(crate) mod secrets;
pub(crate) mod select;
pub(crate) mod sign;
pub(crate) mod ssh_agent;
pub(crate) mod transfer;
