//! The decisions that need verified records. `gate` checks a ledger against [`Requirements`] and gives the
//! [`GateReport`] of `tapstone check`. `erasure` turns an [`ErasureRequest`] into a [`PlannedErasure`], which lists
//! what will go and can then be carried out. Both start from a [`VerifiedReader`](crate::VerifiedReader), so neither
//! trusts the shared index.

mod erasure;
mod gate;

pub use erasure::{Erased, ErasureRequest, Plan, PlannedErasure, Shrunk, secrets_in, settle_for_erasure};
pub use gate::{Assertion, Finding, GateReport, Presence, Requirements, Verdict};
