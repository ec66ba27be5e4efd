//! Reads the anchors that `--expect` and `--expect-file` give.

use std::path::Path;

use tapstone_adapters::terminal;
use tapstone_core::{Anchor, BadId, Id};
use tapstone_verify::tlog::Published;

use crate::exit::{Result, Usage};

/// Maximum size of a file of anchors or checkpoints: enough for more than a year, at one a minute.
pub const MAX_FILE_BYTES: u64 = 256 << 20;

#[derive(serde::Deserialize)]
struct Head {
    seq: u64,
    record_hash: Id,
}

/// Parses an anchor as `tapstone head` prints it, with or without `--json`.
pub fn parse(typed: &str) -> std::result::Result<Anchor, BadId> {
    let typed = typed.trim().trim_matches(['"', '\'', '`']).to_ascii_lowercase();
    match serde_json::from_str(&typed) {
        Ok(Head { seq, record_hash }) => Ok(Anchor { seq, record_hash }),
        Err(_) => typed.parse(),
    }
}

/// Reads a file with one anchor a line. `#` starts a comment, and checkpoints are left to `--checkpoint`.
pub fn read_file(path: &Path) -> Result<Vec<Anchor>> {
    read_lines(path, &Published::split(&tapstone_config::read_text(path, MAX_FILE_BYTES)?).1)
}

pub fn read_lines(path: &Path, numbered: &[(usize, &str)]) -> Result<Vec<Anchor>> {
    let lines = numbered.iter().map(|(n, line)| (*n, line.split('#').next().unwrap_or_default().trim()));
    let read = |(n, line): (usize, &str)| {
        let problem = |expected| {
            format!("{}, line {}: {:?} is not an anchor; {expected}", path.display(), n, terminal::shortened(line, 100))
        };
        parse(line).map_err(|expected| Usage(problem(expected)).into())
    };
    lines.filter(|(_, line)| !line.is_empty()).map(read).collect()
}
