//! The hash chain. A line ends in its `seq`, the hash of the line before, and the hash of all its own bytes so far.

use std::{fmt, str::FromStr};

use serde::Serialize;

use crate::{BadId, Fact, Id, canonical::MAX_INTEGER};

/// How every line of formats 1 and 2 starts.
const OLD_START: &[u8] = br#"{"captured_at":"#;

/// A line's position and hash, written `seq:sha256:<hex>`. The hash covers that line and every line before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Anchor {
    pub seq: u64,
    pub record_hash: Id,
}

impl fmt::Display for Anchor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.seq, self.record_hash)
    }
}

impl FromStr for Anchor {
    type Err = BadId;

    fn from_str(text: &str) -> Result<Self, BadId> {
        let read = || {
            let (seq, hash) = text.split_once(':')?;
            Some(Self { seq: seq.parse().ok()?, record_hash: hash.parse().ok()? })
        };
        read().ok_or(BadId("SEQ:sha256:<64 hex digits>, as `tapstone head` prints it"))
    }
}

/// A line's place in the chain, with its hash recomputed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    pub anchor: Anchor,
    pub previous: Option<Id>,
}

impl Link {
    /// Checks a line's hash without parsing the events in it.
    pub fn read(line: &[u8]) -> Result<Self, Flaw> {
        let recomputed = if is_old(line) { Self::recompute_old(line) } else { Self::recompute(line) };
        let (link, is_intact) = recomputed.ok_or_else(|| Flaw::Shape("not a ledger line".into()))?;
        if is_intact { Ok(link) } else { Err(Flaw::Hash) }
    }

    pub fn follows(&self, previous: Option<Anchor>) -> bool {
        self.anchor.seq == previous.map_or(1, |anchor| anchor.seq + 1)
            && self.previous == previous.map(|anchor| anchor.record_hash)
    }

    /// Returns the link that the line's content implies, and whether the line's end matches that link byte for byte.
    fn recompute(line: &[u8]) -> Option<(Self, bool)> {
        let (start, end) = split_before(line, br#","seq":"#)?;
        let (seq, previous) = stated_place(end)?;
        let mut expected = Vec::with_capacity(end.len());
        write_place(seq, previous, &mut expected);
        let hashed = line.get(..start.len() + expected.len())?;
        let record_hash = Id::of(hashed);
        write_hash(record_hash, &mut expected);
        Some((Self { anchor: Anchor { seq, record_hash }, previous }, expected == end))
    }

    /// Does the same for a `provtrail/v1` record, whose hash leaves out the members `id` and `record_hash`.
    fn recompute_old(line: &[u8]) -> Option<(Self, bool)> {
        let (start, end) = split_before(line, br#","id":"ev_"#)?;
        let (seq, previous) = stated_place(end)?;
        let quoted = previous.map_or("null".into(), |hash| format!("\"{hash}\""));
        let before = format!(r#","kind":"manual","prev_hash":{quoted}"#);
        let after = format!(r#","schema":"provtrail/v1","seq":{seq}}}"#);
        let record_hash =
            crate::Hasher::default().update(start).update(before.as_bytes()).update(after.as_bytes()).id();
        let id = &record_hash.hex()[..16];
        let expected = format!(",\"id\":\"ev_{id}\"{before},\"record_hash\":\"{record_hash}\"{after}\n");
        Some((Self { anchor: Anchor { seq, record_hash }, previous }, expected.as_bytes() == end))
    }
}

/// Returns whether `line` has the form of formats 1 and 2.
pub(crate) fn is_old(line: &[u8]) -> bool {
    line.starts_with(OLD_START)
}

/// Ends the line that starts at `out[start]`, as the successor of `previous`.
pub(crate) fn write_end(out: &mut Vec<u8>, start: usize, previous: Option<Anchor>) -> Anchor {
    let seq = previous.map_or(1, |anchor| anchor.seq + 1);
    write_place(seq, previous.map(|anchor| anchor.record_hash), out);
    let record_hash = Id::of(&out[start..]);
    write_hash(record_hash, out);
    Anchor { seq, record_hash }
}

fn write_place(seq: u64, previous: Option<Id>, out: &mut Vec<u8>) {
    out.extend_from_slice(br#","seq":"#);
    out.extend_from_slice(itoa::Buffer::new().format(seq).as_bytes());
    out.extend_from_slice(br#","prev_hash":"#);
    Fact::from(previous).write(out);
}

fn write_hash(record_hash: Id, out: &mut Vec<u8>) {
    out.extend_from_slice(br#","record_hash":"#);
    record_hash.write(out);
    out.extend_from_slice(b"}\n");
}

/// Splits `line` before the last occurrence of `mark`.
fn split_before<'a>(line: &'a [u8], mark: &[u8]) -> Option<(&'a [u8], &'a [u8])> {
    Some(line.split_at(line.windows(mark.len()).rposition(|window| window == mark)?))
}

/// Returns the `seq` and the previous hash that the end of a line states.
fn stated_place(end: &[u8]) -> Option<(u64, Option<Id>)> {
    let members = str::from_utf8(end).ok()?.split([',', '}']);
    let member = |key: &str| members.clone().find_map(|member| member.strip_prefix(key));
    let seq = member(r#""seq":"#)?.parse().ok().filter(|&seq| seq <= MAX_INTEGER)?;
    match member(r#""prev_hash":"#)? {
        "null" => Some((seq, None)),
        quoted => Some((seq, Some(quoted.trim_matches('"').parse().ok()?))),
    }
}

/// Why a line is not a sound record.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {
    #[error("{0}")]
    Json(String),
    #[error("{0}")]
    Shape(String),
    #[error("its hash or id does not match its content")]
    Hash,
    #[error("{0}")]
    Event(&'static str),
}
