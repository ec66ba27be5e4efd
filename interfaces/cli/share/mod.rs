//! The commands that hand evidence to somebody else, or take some in.

pub mod anchor;
pub mod export;
mod export_note;
pub mod finalize;
pub mod head;
mod parts;
mod proof;
pub mod record;
pub mod redact;
pub mod sign;
pub mod transfer;
