//! `tapstone hook`.

use std::{
    io::{self, Read},
    process::ExitCode,
};

use tapstone_adapters::terminal;

const MAX_PAYLOAD_BYTES: u64 = 64 << 20;

#[derive(clap::Subcommand)]
pub enum Event {
    /// Report or block when no source was recorded; set up by .provtrail.json
    Stop,
}

/// Runs the hook and always exits 0, because Claude Code gives other exit codes a meaning.
pub fn main() -> ExitCode {
    let mut payload = Vec::new();
    let _ = io::stdin().take(MAX_PAYLOAD_BYTES).read_to_end(&mut payload);
    if let Some(reply) = tapstone_hook::stop_hook(&String::from_utf8_lossy(&payload)) {
        let _ = terminal::json(&mut io::stdout(), &reply);
    }
    ExitCode::SUCCESS
}
