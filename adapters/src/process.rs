//! The process adapter, for a command that tapstone starts.
//!
//! **Observes** how the process ended and, if asked, the bytes of its standard streams.
//! **Takes as declared** the command line: it says what was asked for, not which program answered to that name.
//! **Cannot see** the process's own children, its files, or what it does with its input. It never reads the environment.

use tapstone_core::{Declared, Observed, Operation};

pub const ACTOR: &str = "tapstone:process/v1";

/// Its artifact `argv` holds each argument followed by a NUL byte.
pub const STARTED: Operation<Declared> = Operation::new("process.started");
/// Some bytes of the standard streams, in artifacts whose roles are [`STREAMS`].
pub const STDIO: Operation<Observed> = Operation::new("process.stdio");
pub const EXITED: Operation<Observed> = Operation::new("process.exited");

pub const STREAMS: [&str; 3] = ["stdin", "stdout", "stderr"];

pub fn encode_argv(arguments: &[Vec<u8>]) -> Vec<u8> {
    arguments.iter().flat_map(|argument| argument.iter().copied().chain([0])).collect()
}

pub fn decode_argv(bytes: &[u8]) -> Vec<String> {
    String::from_utf8_lossy(bytes).split_terminator('\0').map(Into::into).collect()
}
