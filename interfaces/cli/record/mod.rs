//! The flags of the commands that listen. `tapstone_supervisor` does their work.

pub mod ca;
pub mod fixture;
pub mod replay;
pub mod resend;
pub mod run;
