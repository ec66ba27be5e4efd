//! The commands that take provtrail's place, and those that agents call.

pub mod add;
pub mod hook;
pub mod mcp;
pub mod sources;
