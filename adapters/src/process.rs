//! The process adapter, for a command that tapstone starts.
//!
//! **Observes** how the process ended and, if asked, the bytes of its standard streams.
//! **Takes as declared** the command line: it says what was asked for, not which program answered to that name.
//! **Cannot see** the process's children, its files, or what it does with its input. The environment is never read.

/// Joins the arguments, with a zero byte after each.
pub fn encode_argv(arguments: &[Vec<u8>]) -> Vec<u8> {
    arguments.iter().flat_map(|argument| argument.iter().copied().chain([0])).collect()
}

pub fn decode_argv(bytes: &[u8]) -> Vec<String> {
    String::from_utf8_lossy(bytes).split_terminator('\0').map(Into::into).collect()
}
