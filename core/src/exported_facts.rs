//! The facts of an exported event. In a bundle they are a file of their own, and the bundle may be anybody's.

use serde::{Deserialize, Serialize, de::IgnoredAny};

use crate::{MAX_LINE_BYTES, Tag, canonical};

/// Facts come from one line of a ledger, so a larger artifact is none.
pub const MAX_FACTS_BYTES: u64 = MAX_LINE_BYTES as u64;

/// The few that say what an event's artifacts are. The others are never parsed.
#[derive(Default, Serialize, Deserialize)]
pub struct ExportedFacts {
    pub time: i64,
    pub roles: Vec<String>,
    #[serde(skip_serializing)]
    pub exchange: Option<Tag>,
    /// There if the body has a content coding.
    #[serde(skip_serializing)]
    pub coding: Option<IgnoredAny>,
}

impl ExportedFacts {
    /// `None` unless `bytes` are the facts of one of tapstone's own events.
    pub fn read(bytes: &[u8]) -> Option<Self> {
        bytes.starts_with(b"{").then(|| canonical::decode(bytes).ok())?
    }
}
