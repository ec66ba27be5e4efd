//! Limits on the size and nesting of a line, so that hashing takes bounded memory and linear time.

use tapstone_core::limits::{HOW_TO_LIFT, are_lifted};

const MAX_VALUES: usize = 250_000;
/// Hashing reads a nested value once for each level above it, so long lines must be shallow.
const LONG_LINE_BYTES: usize = 256 << 10;
const MAX_LONG_LINE_DEPTH: usize = 32;

pub(crate) fn max_line_bytes() -> usize {
    if are_lifted() { 256 << 20 } else { 32 << 20 }
}

/// Describes the limit that `line` exceeds, if there is one.
pub(crate) fn exceeded_by(line: &[u8]) -> Option<String> {
    let limit = first_exceeded(line)?;
    Some(if are_lifted() { limit } else { format!("{limit}; {HOW_TO_LIFT}") })
}

fn first_exceeded(line: &[u8]) -> Option<String> {
    if line.len() > max_line_bytes() {
        return Some(format!("the limit of {} MiB", max_line_bytes() >> 20));
    }
    if line.len() <= LONG_LINE_BYTES || are_lifted() {
        return None;
    }
    let mut values = 0;
    let mut depth = 0_usize;
    let mut is_in_string = false;
    let mut bytes = line.iter();
    while let Some(byte) = bytes.next() {
        match (byte, is_in_string) {
            (b'"', _) => is_in_string = !is_in_string,
            (b'\\', true) => {
                bytes.next();
            }
            (b'[' | b'{', false) => {
                depth += 1;
                values += 1;
            }
            (b']' | b'}', false) => depth = depth.saturating_sub(1),
            (b',', false) => values += 1,
            _ => {}
        }
        if values > MAX_VALUES {
            return Some(format!("the limit of {MAX_VALUES} JSON values"));
        }
        if depth > MAX_LONG_LINE_DEPTH {
            let length = LONG_LINE_BYTES >> 10;
            return Some(format!("the limit of {MAX_LONG_LINE_DEPTH} levels for a line longer than {length} KiB"));
        }
    }
    None
}
