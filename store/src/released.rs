//! What release 1 made public and the product no longer uses.

#![allow(deprecated)]

use tapstone_core::{Anchor, Draft, Observed};
use tapstone_verify::VerifiedLedger;

use crate::{Erasure, Error, Ledger, Writer};

/// Verifies the ledger, and then does as [`crate::delete_content`].
#[deprecated(note = "use `tapstone_query::Erasing`")]
pub fn erase(ledger: &Ledger, erasure: &Erasure) -> Result<Option<Anchor>, Error> {
    let verified = VerifiedLedger::check(ledger.root(), &mut |_, _| ());
    crate::delete_content(&verified.map_err(|problem| Error::damaged(ledger.root(), problem))?, erasure, &[])
}

impl Writer {
    /// Ends the run cleanly. Every exchange must have ended. `describe` may add facts to the last event.
    #[deprecated(note = "use `Writer::finish`")]
    pub fn stop(self, describe: impl FnOnce(Draft<Observed>) -> Draft<Observed>) -> Result<Option<Anchor>, Error> {
        self.finish_with(None, |stopped| describe(Draft::of(stopped)).finish())
    }
}
