//! The commands that keep a ledger: erasing content, compressing it, and copying it to or from a store.

pub mod compact;
pub mod erase;
mod erasure;
pub mod prune;
pub mod pull;
pub mod push;
