//! Moves the content of finished events to a file while the committer is behind, so that a slow disk costs no calls.

use std::{fs::File, sync::Arc};

use tapstone_store::{Content, Ledger, platform::FileExt};

use crate::{budget::MAX_BACKLOG_FILE, outbox::PendingEvent};

/// Smaller content takes less memory than the event that it belongs to.
const MIN_CONTENT_BYTES: usize = 2 << 10;

/// The unnamed file that is being filled, and its length.
#[derive(Default)]
pub(crate) struct Backlog(Option<(Arc<File>, u64)>);

impl Backlog {
    /// Spools the content of `events`. What the disk does not take stays in memory.
    pub fn spool(&mut self, ledger: &Ledger, events: &mut [PendingEvent]) {
        for (_, content) in events.iter_mut().flat_map(|event| &mut event.item.contents) {
            if let Content::Memory(bytes) = content
                && bytes.len() >= MIN_CONTENT_BYTES
                && let Some(region) = self.append(ledger, bytes)
            {
                *content = region;
            }
        }
    }

    /// Lets go of the file, so that it disappears as soon as its content is durable.
    pub fn close(&mut self) {
        self.0 = None;
    }

    fn append(&mut self, ledger: &Ledger, bytes: &[u8]) -> Option<Content> {
        let (file, offset) = match self.0.take() {
            Some((file, len)) if len < MAX_BACKLOG_FILE => (file, len),
            _ => (Arc::new(ledger.spool().ok()?), 0),
        };
        file.write_all_at(bytes, offset).ok()?;
        let len = bytes.len() as u64;
        self.0 = Some((file.clone(), offset + len));
        Some(Content::Region { file, offset, len })
    }
}
