//! The flags that several commands share, and the files that those flags name.

pub mod anchors;
pub mod checkpoints;
mod filters;
mod key;
mod matching;
pub mod records;
mod secrets;
pub mod signers;

pub use self::{
    filters::{Filters, Listing},
    key::KeyFlag,
    matching::{Matching, RecordMode, Timing},
    secrets::SecretFlags,
};
