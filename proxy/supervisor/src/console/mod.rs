//! What tapstone says on stderr, apart from a command's own output.

mod exchange_line;
pub(crate) mod printer;

use std::{
    fmt::Display,
    io::{self, Write},
};

pub use exchange_line::ExchangeLine;
use tapstone_adapters::terminal;

/// Prints a message on stderr. A failure to write is ignored.
pub fn note(message: impl Display) {
    let _ = writeln!(io::stderr(), "{}", prefixed(message));
}

fn prefixed(message: impl Display) -> String {
    format!("tapstone: {}", terminal::lines(message.to_string().trim_end()))
}

pub fn warn(message: impl Display) {
    note(format_args!("warning: {message}"));
}
