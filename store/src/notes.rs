//! How a ledger relates to a store. This is no evidence, and a ledger works without it.

use crate::{Error, Ledger, disk::DiskFile, nofollow, platform::LAST_PUSH};

const MAX_NOTE_BYTES: u64 = 4 << 10;

/// The last push that succeeded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LastPush {
    /// The last record that the store has.
    pub seq: u64,
    pub url: String,
}

impl Ledger {
    pub fn last_push(&self) -> Option<LastPush> {
        let note =
            String::from_utf8(nofollow::read_start(&self.root.join("cache").join(LAST_PUSH), MAX_NOTE_BYTES).ok()?)
                .ok()?;
        let (seq, url) = note.lines().next()?.split_once(' ')?;
        Some(LastPush { seq: seq.parse().ok()?, url: url.into() })
    }

    pub fn note_push(&self, push: &LastPush) -> Result<(), Error> {
        let text = format!("{} {}\n", push.seq, push.url);
        let file = DiskFile::open(self.cache()?.join(LAST_PUSH))?;
        file.write_at(text.as_bytes(), 0)?;
        file.cut(text.len() as u64)
    }

    /// Returns whether this is a pulled copy, which may have content that its records call evicted.
    pub fn is_pulled(&self) -> bool {
        self.root.join(crate::PULLED).exists()
    }
}
