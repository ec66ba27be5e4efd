//! A reader of records that were checked: the whole ledger by the verifier, or the part that a filter chooses.

use std::ops::{Deref, DerefMut};

use tapstone_verify::VerifiedLedger;

use super::Reader;
use crate::{
    Error,
    rows::{Entry, Filter},
};

/// The reader that the gate, exports, erasure and replay take, so that none of them can act on damaged evidence. It
/// never lists an entry that began after the check.
pub struct VerifiedReader {
    reader: Reader,
    /// The verifier's result. A reader of a part has none, and claims nothing about the rest of the ledger.
    whole: Option<VerifiedLedger>,
    is_around_damage: bool,
}

impl VerifiedReader {
    /// Fails unless `reader` has read exactly the chain that was verified.
    pub(crate) fn of_whole(reader: Reader, verified: VerifiedLedger) -> Result<Self, Error> {
        // An unbroken chain that ends in the verified hash is the verified chain.
        if reader.head() == verified.head() && reader.mark.first_damage.is_none() {
            Ok(Self { reader, whole: Some(verified), is_around_damage: false })
        } else {
            Err(Error::Changed)
        }
    }

    /// Checks the entries in the filter's session, period and ids. Gives `reader` back if anything is amiss.
    pub(crate) fn of_part(mut reader: Reader, filter: &Filter) -> Result<Self, Box<Reader>> {
        reader.last_listed = reader.mark.head_seq();
        match reader.is_sound_within(filter) {
            Ok(true) => Ok(Self { reader, whole: None, is_around_damage: false }),
            _ => Err(reader.into()),
        }
    }

    /// Checks what `filter` chooses in a ledger that is known to be damaged, and returns the entries that are left out.
    pub fn around_damage(mut reader: Reader, filter: &Filter) -> Result<(Self, Vec<Entry>), Error> {
        reader.last_listed = reader.mark.head_seq();
        let left_out = reader.hide_damaged(filter)?;
        Ok((Self { reader, whole: None, is_around_damage: true }, left_out))
    }

    /// Returns whether the ledger is damaged, so that what is listed may not be all that it had.
    pub fn is_around_damage(&self) -> bool {
        self.is_around_damage
    }

    /// Returns the verifier's result, if the whole ledger was verified.
    pub fn whole(&self) -> Option<&VerifiedLedger> {
        self.whole.as_ref()
    }
}

impl Deref for VerifiedReader {
    type Target = Reader;

    fn deref(&self) -> &Reader {
        &self.reader
    }
}

impl DerefMut for VerifiedReader {
    fn deref_mut(&mut self) -> &mut Reader {
        &mut self.reader
    }
}
