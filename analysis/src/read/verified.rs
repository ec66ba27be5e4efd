//! A reader of exactly the records that the verifier checked.

use std::ops::{Deref, DerefMut};

use tapstone_verify::VerifiedLedger;

use super::Reader;
use crate::Error;

/// The reader that the gate, exports, erasure and replay take, so that none of them can act on damaged evidence.
///
/// The reader trusts nothing in `cache/` and writes nothing to the ledger. It never sees a record appended after the
/// verification, and fails with [`Error::Changed`] if a record differs from what was verified.
pub struct VerifiedReader {
    reader: Reader,
    verified: VerifiedLedger,
}

impl VerifiedReader {
    /// Fails unless `reader` has read exactly the chain that was verified.
    pub(crate) fn join(reader: Reader, verified: VerifiedLedger) -> Result<Self, Error> {
        // An unbroken chain that ends in the verified hash is the verified chain.
        if reader.head() == verified.head() && reader.mark.first_damage.is_none() {
            Ok(Self { reader, verified })
        } else {
            Err(Error::Changed)
        }
    }

    pub fn verified(&self) -> &VerifiedLedger {
        &self.verified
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
