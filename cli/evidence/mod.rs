//! The commands about the ledger as a whole.

mod anchors;
pub mod check;
pub mod compact;
pub mod head;
pub mod verify;
