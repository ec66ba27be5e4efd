//! The commands for testing an application against what was recorded.

pub mod check;
pub mod fixture;
pub mod import;
pub mod replay;
pub mod resend;
