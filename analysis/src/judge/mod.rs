//! The decisions that need verified records: the verdict of `check`, and the choice of what to erase.

pub(crate) mod erasure;
pub(crate) mod gate;

pub use erasure::{Erased, ErasureRequest, Plan, PlannedErasure, secrets_in, settle_for_erasure};
pub use gate::{Assertion, Finding, GateReport, Presence, Requirements, Verdict};
