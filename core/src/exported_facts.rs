//! Reads the facts of an exported event. A bundle holds them as a separate file, which is untrusted input.

use serde::{Deserialize, Serialize, de::IgnoredAny};

use crate::{MAX_LINE_BYTES, Tag, canonical};

/// Facts come from one line of a ledger, so a larger artifact cannot be an event's facts.
pub const MAX_FACTS_BYTES: u64 = MAX_LINE_BYTES as u64;

/// The few facts that describe an event's artifacts. The other facts are never parsed.
#[derive(Default, Serialize, Deserialize)]
pub struct ExportedFacts {
    pub time: i64,
    pub roles: Vec<String>,
    #[serde(skip_serializing)]
    pub exchange: Option<Tag>,
    /// Present if the body has a content coding.
    #[serde(skip_serializing)]
    pub coding: Option<IgnoredAny>,
}

impl ExportedFacts {
    /// Returns `None` unless `bytes` are the facts of one of tapstone's own events.
    pub fn read(bytes: &[u8]) -> Option<Self> {
        bytes.starts_with(b"{").then(|| canonical::decode(bytes).ok())?
    }
}
