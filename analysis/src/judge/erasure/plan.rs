//! The request for an erasure, and the plan that results from it.

use std::collections::HashSet;

use bytesize::ByteSize;
use tapstone_adapters::terminal::count;
use tapstone_core::{Id, Micros, Tag};
use tapstone_store::Erasure;

use crate::rows::{Entry, Filter};

/// What a user asks to have erased.
#[derive(Clone, Debug, Default)]
pub struct ErasureRequest {
    /// Exchanges, and runs for their command line and standard streams.
    pub ids: Vec<Tag>,
    /// The `seq` of events that have no id, such as a recorded file.
    pub events: Vec<u64>,
    /// Everything that holds one of these texts.
    pub containing: Vec<String>,
    /// Everything that holds one of these values exactly.
    pub secrets: Vec<String>,
    /// Calls that could not be searched for secrets, each with the reason. They may hold a secret that is not in
    /// `secrets`.
    pub unsearched: Vec<(Entry, String)>,
    /// Texts and values are looked for only in the entries that this filter admits.
    pub within: Option<Filter>,
    /// Content that nothing has referred to since this time.
    pub unused_since: Option<Micros>,
    /// Count `unused_since` back from the ledger's last record, and not from now, if the clock may have jumped.
    pub distrusts_clock: bool,
    /// The oldest content, until no more than this many bytes are left.
    pub keep_bytes: Option<u64>,
    /// The oldest content, which takes at most about this many bytes on the disk.
    pub free_bytes: Option<u64>,
    /// `free_bytes` spares whatever was used at this time or later.
    pub spares_since: Option<Micros>,
    /// Whatever an interrupted erasure has left.
    pub finishes: bool,
    /// Spare content that something outside the erasure also uses, unless it holds one of the texts.
    pub keep_shared: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub erasure: Erasure,
    pub chosen: Vec<Entry>,
    /// Exchanges that were not chosen, but lose content because they have the very same bytes.
    pub sharing: Vec<Entry>,
    /// Entries that were not chosen, and keep their own copy of a chosen message.
    pub repeating: Vec<Entry>,
    /// How many of the artifacts were left by a crash. They belong to no exchange, and could be a copy of anything.
    pub scraps: usize,
    /// How many artifacts of the chosen entries stay because of `keep_shared`.
    pub spared: usize,
    /// How many artifacts should go and cannot yet, because an exchange that has them is still running.
    pub in_use: usize,
    /// The artifacts that go because they were asked for, and not for their age or because a crash left them.
    pub(super) meant: HashSet<Id>,
    /// How many of the artifacts are damaged. They go as far as they can be found, and `verify` goes on reporting them.
    pub damaged: usize,
    /// Some records are damaged or missing, so nothing is known of their content.
    pub has_lost_records: bool,
    /// Lines of format 1 or 2 name some of what goes, and so keep its hashes.
    pub leaves_hashes: bool,
    /// How many records have a text in their facts, which cannot be erased.
    pub records_with_text: u64,
    /// How far the clock seems to have jumped, in microseconds. That time was not counted towards any age.
    pub distrusted_jump: Option<i64>,
    /// How many pictures, sounds and videos were passed over in the search for a text.
    pub media: u64,
    /// Entries in which a text could not be looked for everywhere, each with the reason.
    pub unread: Vec<(Entry, String)>,
}

impl Plan {
    /// Says how much the plan erases, as in `3 artifacts (1.2 KiB) of 1 exchange`.
    pub fn extent(&self) -> String {
        let Erasure { artifacts, exchanges, .. } = &self.erasure;
        let size = ByteSize(artifacts.iter().map(|artifact| artifact.len).sum());
        format!("{} ({size}) of {}", count(artifacts.len() as u64, "item"), count(exchanges.len() as u64, "exchange"))
    }

    /// Returns whether carrying out the plan would change nothing.
    pub fn is_empty(&self) -> bool {
        self.erasure.artifacts.is_empty() && self.erasure.exchanges.is_empty() && self.erasure.lingering.is_empty()
    }

    /// Returns whether the texts are known to be gone from the whole ledger once the plan has been carried out.
    pub fn is_thorough(&self) -> bool {
        self.records_with_text == 0 && self.in_use == 0 && self.unread.is_empty() && !self.has_lost_records
    }
}
