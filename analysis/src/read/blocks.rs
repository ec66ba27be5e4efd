//! Reads detail blocks, which list a line's artifacts and hold the small ones.

use std::{io::Read, sync::Arc};

use bytes::Bytes;
use tapstone_core::{Artifact, Id, Line, block::MAX_BLOCK_BYTES};

use super::{Reader, Scope, block_cache::CheckedBlock};
use crate::{Error, rows::unless_erased};

/// Nearly every entry that the index names as a user has the artifact.
const MAX_USERS_TRIED: usize = 16;

impl Reader {
    /// Gives `line` the artifacts in its detail block. If the block is erased or damaged they stay unknown, and whoever
    /// asks for their bytes is told why.
    pub(crate) fn attach_block(&mut self, line: &mut Line) -> Result<(), Error> {
        let Some(Artifact { id, .. }) = line.block else { return Ok(()) };
        let attached = self.block(id).and_then(|block| {
            line.attach_artifacts(block.salt, &block.artifacts).map_err(|_| tapstone_store::Error::Altered(id).into())
        });
        match attached {
            Err(error) if error.is_index_failure() || matches!(error, Error::Stale) => Err(error),
            // While the index is being built, the erasure that explains a missing block may be yet to come.
            Err(Error::Erased(_) | Error::Missing(_)) => Ok(()),
            Err(error) if matches!(self.scope, Scope::Verified(_)) => Err(error),
            _ => Ok(()),
        }
    }

    pub(crate) fn block(&mut self, id: Id) -> Result<Arc<CheckedBlock>, Error> {
        if let Some(time) = self.erasure_of(id)? {
            return Err(Error::Erased(time));
        }
        if let Some(block) = self.blocks.get(id) {
            return Ok(block);
        }
        let mut bytes = Vec::new();
        self.stored_by_id(id)?.take(MAX_BLOCK_BYTES).read_to_end(&mut bytes)?;
        let block = Arc::new(CheckedBlock::read(id, bytes.into()).ok_or(tapstone_store::Error::Altered(id))?);
        self.blocks.add(id, block.clone());
        Ok(block)
    }

    pub(crate) fn bytes_inside(&mut self, block: Id, id: Id) -> Result<Bytes, Error> {
        self.block(block)?.bytes_of(id).ok_or(Error::Missing(id))
    }

    /// Returns the artifact `id` from a block that has it inside, if there is one.
    pub(crate) fn find_inside(&mut self, id: Id) -> Result<Option<Bytes>, Error> {
        for seq in self.index.users_of(id, MAX_USERS_TRIED)? {
            for at in self.lines_of_row(&self.index.row_at(seq)?)? {
                let block = self.bare_line(at)?.block.map(|block| unless_erased(self.block(block.id)));
                if let Some(bytes) = block.transpose()?.flatten().and_then(|block| block.bytes_of(id)) {
                    return Ok(Some(bytes));
                }
            }
        }
        Ok(None)
    }
}
