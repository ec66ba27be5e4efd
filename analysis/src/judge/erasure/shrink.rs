//! Brings a ledger down to a size on the disk, erasing no more than it must.

use tapstone_core::Micros;
use tapstone_store::Ledger;

use super::{ErasureRequest, Plan};
use crate::{Error, read::Reader};

/// A round that frees less than this share of what it aimed at makes the next one aim twice as high.
const POOR_SHARE: u64 = 4;

/// What came of shrinking a ledger.
#[derive(Clone, Debug, Default)]
pub struct Shrunk {
    /// All rounds' artifacts and exchanges together.
    pub plan: Plan,
    /// The ledger's size afterwards, which is over the limit if nothing more can be erased.
    pub size: u64,
}

fn size_of(ledger: &Ledger) -> Result<u64, Error> {
    let (records, content) = ledger.bytes_on_disk()?;
    Ok(records + content)
}

impl Reader {
    /// Returns the time of the latest record of any exchange.
    pub fn latest_traffic(&self) -> Result<Micros, Error> {
        Ok(Micros(self.index.number("SELECT max(latest) FROM entry WHERE is_exchange", [])?.unwrap_or(0)))
    }

    /// Evicts the oldest content until the ledger takes at most `limit` bytes. The caller has compressed it already.
    ///
    /// If the records alone are over the limit, erasing cannot help, and nothing is erased.
    pub fn shrink_to(&mut self, limit: u64, spares_since: Option<Micros>) -> Result<Shrunk, Error> {
        let mut shrunk = Shrunk { size: size_of(&self.ledger)?, ..Shrunk::default() };
        let mut boost = 1;
        while shrunk.size > limit && self.ledger.bytes_on_disk()?.0 < limit {
            let excess = shrunk.size - limit;
            self.refresh()?;
            let request = ErasureRequest {
                free_bytes: Some(excess.saturating_mul(boost)),
                spares_since,
                ..ErasureRequest::default()
            };
            let mut planned = self.plan_erasure(&request)?;
            if planned.plan.is_empty() && excess.saturating_mul(boost) > shrunk.size.saturating_mul(POOR_SHARE) {
                break;
            }
            if !planned.plan.is_empty() {
                planned.carry_out(self)?;
            }
            shrunk.plan.erasure.artifacts.append(&mut planned.plan.erasure.artifacts);
            shrunk.plan.erasure.exchanges.append(&mut planned.plan.erasure.exchanges);
            shrunk.plan.damaged += planned.plan.damaged;
            let size = size_of(&self.ledger)?;
            boost =
                if shrunk.size.saturating_sub(size) <= excess / POOR_SHARE { boost.saturating_mul(2) } else { boost };
            shrunk.size = size;
        }
        Ok(shrunk)
    }
}
