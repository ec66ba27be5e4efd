//! What a reader does about an index that is behind, replaced, damaged or unavailable.

use super::{Reader, Scope};
use crate::{Error, index::Index};

impl Reader {
    /// Runs `work`, and again after each remedy for an index that is behind, replaced, damaged or unavailable.
    pub(crate) fn with_recovery<T>(&mut self, mut work: impl FnMut(&mut Self) -> Result<T, Error>) -> Result<T, Error> {
        let mut result = work(self);
        // Inside a transaction, recovery is left to the code that began the transaction.
        if self.is_helper || !self.index.db().is_autocommit() {
            return result;
        }
        let mut again = |reader: &mut Self| reader.catch_up().and_then(|()| work(reader));
        if self.scope != Scope::All {
            // The same content may have been moved to another pack. The lines stay those that were verified.
            if matches!(result, Err(Error::Stale)) {
                self.index.db().execute_batch("DELETE FROM member; DELETE FROM pack")?;
                result = again(self);
            }
            return result.map_err(|error| if matches!(error, Error::Stale) { Error::Changed } else { error });
        }
        if matches!(result, Err(Error::Stale | Error::Missing(_))) {
            result = again(self);
        }
        if matches!(result, Err(Error::IndexReplaced | Error::Index(_))) && self.index.is_shared() && !is_busy(&result)
        {
            self.index = Index::shared(&self.ledger, None).or_else(|_| Index::private())?.into();
            result = again(self);
        }
        // An artifact that no pack has is not the index's fault, and neither is another reader's slowness.
        if matches!(result, Err(Error::Stale | Error::Index(_)))
            && !is_busy(&result)
            && !is_full(&result)
            && !self.has_rebuilt
        {
            self.has_rebuilt = true;
            self.replace_index()?;
            result = again(self);
        }
        if result.as_ref().is_err_and(Error::is_index_failure) && self.index.is_shared() {
            self.index = Index::private()?.into();
            result = again(self);
        }
        result
    }

    /// Starts on an empty index.
    pub(crate) fn replace_index(&mut self) -> Result<(), Error> {
        let shared = self.index.is_shared().then(|| Index::shared(&self.ledger, Some(&self.index)).ok());
        self.index = shared.flatten().map_or_else(Index::private, Ok)?.into();
        Ok(())
    }
}

fn is_busy<T>(result: &Result<T, Error>) -> bool {
    result.as_ref().is_err_and(Error::is_busy)
}

/// A full disk is no reason to throw the index away.
fn is_full<T>(result: &Result<T, Error>) -> bool {
    matches!(result, Err(Error::Index(error)) if error.sqlite_error_code() == Some(rusqlite::ErrorCode::DiskFull))
}
