//! Which secrets this process masks in what it shows.

use std::sync::OnceLock;

use tapstone_adapters::{
    secrets::{LONGEST_SECRET, Redactor},
    text::{Decoded, Extent, Unread},
};

use crate::{Error, Parts, Reader};

static REDACTOR: OnceLock<Redactor> = OnceLock::new();

/// The redactor that each new [`Reader`] starts with.
pub fn redactor() -> &'static Redactor {
    REDACTOR.get_or_init(Redactor::default)
}

/// Turns masking off for this process. It must be called before anything is read.
pub fn reveal_secrets() {
    REDACTOR.get_or_init(Redactor::revealing);
}

impl Reader {
    /// Returns up to `limit` bytes of a body for showing: without its content coding, and with its secrets masked.
    pub fn shown_body(&mut self, parts: &Parts, limit: u64) -> Result<Decoded, Error> {
        let Decoded { bytes, mut extent } = self.decoded_parts(parts, limit + LONGEST_SECRET as u64)?;
        let mut shown = self.redactor.bytes(&bytes).into_owned();
        if bytes.len().max(shown.len()) as u64 > limit {
            // What was read only to recognise a secret may end within another.
            shown.truncate(limit.min((shown.len() as u64 + limit).saturating_sub(bytes.len() as u64)) as usize);
            extent = Extent::Partial(Unread::TooLarge(limit));
        }
        Ok(Decoded { bytes: shown, extent })
    }
}
