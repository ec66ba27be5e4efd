//! The commands about the ledger as a whole.

mod anchors;
pub mod compact;
pub mod head;
pub mod verify;
