//! The commands about the ledger as a whole.

mod anchors;
pub mod check;
pub mod checkpoints;
pub mod compact;
pub mod erase;
pub mod head;
pub mod signers;
pub mod verify;
