//! Detects a chain with two continuations, as when Git merges branches that each recorded into the same ledger.

use std::io::{BufRead, Read};

use crate::{MAX_LINE_BYTES, chain::Link};

/// The message for a forked ledger, shared so that every command gives the same cause and fix.
pub const FORKED: &str = "the ledger is forked: two copies of it were recorded to, as on two Git branches, and chains \
    cannot be merged. Take the whole folder from one copy and record the other's calls again. For tests, use a \
    folder of recordings, which does merge: `tapstone export --format recordings DIR` on each branch";

pub fn is_conflict_mark(line: &[u8]) -> bool {
    line.starts_with(b"<<<<<<< ")
}

/// Returns whether two forms of one segment hold different valid records at the same place. Damage is not a fork.
pub fn diverge(mut one: impl BufRead, mut other: impl BufRead) -> bool {
    loop {
        let (Some(first), Some(second)) = (next_line(&mut one), next_line(&mut other)) else { return false };
        if first != second {
            return Link::read(&first).is_ok() && Link::read(&second).is_ok();
        }
    }
}

fn next_line(bytes: &mut impl BufRead) -> Option<Vec<u8>> {
    let mut line = Vec::new();
    bytes.take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut line).ok()?;
    line.ends_with(b"\n").then_some(line)
}
