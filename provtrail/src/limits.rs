//! How large and how intricate a line may be, so that hashing it takes bounded memory and linear time.

pub(crate) const MAX_LINE_BYTES: usize = 32 << 20;
const MAX_VALUES: usize = 250_000;
/// Hashing reads a nested value once for each level above it, so long lines must be shallow.
const LONG_LINE_BYTES: usize = 256 << 10;
const MAX_LONG_LINE_DEPTH: usize = 32;

/// The limit that `line` is over, in words.
pub(crate) fn broken_by(line: &[u8]) -> Option<String> {
    if line.len() <= LONG_LINE_BYTES {
        return None;
    }
    if line.len() > MAX_LINE_BYTES {
        return Some(format!("the limit of {} MiB", MAX_LINE_BYTES >> 20));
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
