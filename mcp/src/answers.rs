//! What the tools answer.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::Value;
use tapstone_core::{EvidenceClass, Id, Retention, Tag, provenance::Scope};
use tapstone_query::{EntryJson, Group};

#[derive(Serialize)]
pub(crate) struct Recorded {
    pub evidence_class: EvidenceClass,
    pub artifact_identity: Id,
    pub event_identity: Id,
    pub receipt_event_identity: Id,
    pub resource_uri: String,
    pub anchor: String,
}

#[derive(Serialize)]
pub(crate) struct Summary {
    pub record_count: Option<u64>,
    pub head: Option<String>,
    pub verified: bool,
    pub model_calls: Group,
    pub other_exchanges: u64,
    pub gaps: u64,
}

#[derive(Serialize)]
pub(crate) struct Identified {
    pub identity: Id,
    pub kind: &'static str,
    pub resource_uri: String,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename = "exchange")]
pub(crate) struct WholeExchange {
    pub exchange: Value,
}

/// A part of the JSON of an exchange that is too long for one answer.
#[derive(Serialize)]
#[serde(tag = "kind", rename = "exchange")]
pub(crate) struct ExchangePage {
    pub identity: Option<Tag>,
    pub json_page: String,
    /// This and the offsets count letters.
    pub total: usize,
    pub next_offset: Option<usize>,
}

#[derive(Serialize)]
pub(crate) struct Results<'a> {
    pub results: Vec<Found<'a>>,
    pub next_cursor: Option<u64>,
}

#[derive(Serialize)]
pub(crate) struct Found<'a> {
    #[serde(flatten)]
    pub entry: EntryJson<'a>,
    pub excerpt: Option<&'a str>,
}

/// A report with each long list cut to its first items, and its whole length beside it.
#[derive(Serialize)]
pub(crate) struct Shortened<R> {
    #[serde(flatten)]
    pub report: R,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub violations_total: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gaps_total: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub erasures_total: Option<usize>,
}

#[derive(Serialize)]
pub(crate) struct Finalized {
    pub manifest_identity: Id,
    pub scope: Scope,
    pub last_seq: u64,
    pub resource_uri: String,
}

#[derive(Serialize)]
pub(crate) struct Exported {
    pub destination: String,
    pub identities: Vec<Id>,
    pub scope: Scope,
    pub exchanges: u64,
}

/// Stands in for an artifact whose bytes are not here.
#[derive(Serialize)]
pub(crate) struct DigestOnly {
    pub content_identity: Id,
    pub byte_count: u64,
    pub retention: Retention,
}

/// Keeps one range of the letters of the UTF-8 that is written to it, and counts them all.
pub(crate) struct Letters {
    wanted: std::ops::Range<usize>,
    pub kept: Vec<u8>,
    pub count: usize,
}

impl Letters {
    pub fn new(wanted: std::ops::Range<usize>) -> Self {
        Self { wanted, kept: Vec::new(), count: 0 }
    }
}

impl Write for Letters {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for &byte in bytes {
            let starts_a_letter = byte & 0xc0 != 0x80;
            self.count += usize::from(starts_a_letter);
            if self.wanted.contains(&self.count.wrapping_sub(1)) {
                self.kept.push(byte);
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
