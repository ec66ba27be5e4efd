//! Reading an artifact from a pack, where it lies whole or as a recipe for chunks in any pack.

use std::io::{Cursor, Read, Seek, Write};

use bytes::Bytes;
use tapstone_core::{
    Hasher, Id,
    recipe::{MAX_CHUNK_BYTES, Recipe},
};
use tempfile::SpooledTempFile;

use crate::{
    Location, Snapshot,
    error::{Error, IoContext},
    pack::{MemberKind, PackMember},
};

/// A larger artifact is joined in an unnamed temporary file.
const JOINED_IN_MEMORY: usize = 16 << 20;
/// Heads are seldom larger than this.
const MAX_CACHED_ARTIFACT_BYTES: usize = 2 << 10;

/// A callback that returns the places where a chunk may be. A wrong place does no harm.
pub type Locate<'a, E> = &'a mut dyn FnMut(Id) -> Result<Vec<Location>, E>;

impl Snapshot {
    /// Opens the artifact `id` after checking its hash. Returns `None` if it is not at `at`, or lacks a chunk.
    pub fn open_member<E: From<Error>>(
        &mut self,
        id: Id,
        at: Location,
        locate: Locate<'_, E>,
    ) -> Result<Option<Box<dyn Read + Send>>, E> {
        if let Some(content) = self.small_artifacts.get(id) {
            return Ok(Some(Box::new(Cursor::new(content))));
        }
        let Some(member) = self.member_named(id, at)? else { return Ok(None) };
        match member.header.kind {
            MemberKind::Block => Ok(Some(Box::new(Cursor::new(self.pack(at.pack)?.verified_content_of(member)?)))),
            MemberKind::Artifact => {
                let content = Bytes::from(self.pack(at.pack)?.verified_content_of(member)?);
                if content.len() <= MAX_CACHED_ARTIFACT_BYTES {
                    self.small_artifacts.add(id, content.clone());
                }
                Ok(Some(Box::new(Cursor::new(content))))
            }
            MemberKind::Recipe => {
                let recipe = self.pack(at.pack)?.recipe(member)?;
                self.join(id, &recipe, locate)
            }
            MemberKind::Chunk | MemberKind::Merged => Ok(None),
        }
    }

    /// Returns the recipe for `id`, if there is one at `at`.
    pub fn recipe_at(&mut self, id: Id, at: Location) -> Result<Option<Recipe>, Error> {
        let member = self.member_named(id, at)?.filter(|member| member.header.kind == MemberKind::Recipe);
        member.map(|member| self.pack(at.pack)?.recipe(member)).transpose()
    }

    fn member_named(&mut self, id: Id, at: Location) -> Result<Option<PackMember>, Error> {
        match self.pack(at.pack) {
            Err(error) if error.is_not_found() => Ok(None),
            reader => Ok(reader?.member_at(at.offset)?.filter(|member| member.header.id == id)),
        }
    }

    fn join<E: From<Error>>(
        &mut self,
        id: Id,
        recipe: &Recipe,
        locate: Locate<'_, E>,
    ) -> Result<Option<Box<dyn Read + Send>>, E> {
        let mut joined = SpooledTempFile::new(JOINED_IN_MEMORY);
        let mut hasher = Hasher::default();
        let temporary = std::env::temp_dir();
        for &chunk_id in &recipe.chunks {
            let Some(chunk) = self.chunk(chunk_id, locate)? else { return Ok(None) };
            hasher.update(&chunk);
            if hasher.count() > recipe.len {
                break;
            }
            joined.write_all(&chunk).doing("join an artifact in", &temporary)?;
        }
        if hasher.id() != id || hasher.count() != recipe.len {
            return Err(Error::Altered(id).into());
        }
        joined.rewind().doing("join an artifact in", &temporary)?;
        Ok(Some(Box::new(joined)))
    }

    /// Returns the chunk `id`, checked against its hash.
    pub fn chunk<E: From<Error>>(&mut self, id: Id, locate: Locate<'_, E>) -> Result<Option<Bytes>, E> {
        if let Some(chunk) = self.chunk_cache.get(id) {
            return Ok(Some(chunk));
        }
        let mut outcome = Ok(None);
        for at in locate(id)? {
            let is_chunk =
                |member: &PackMember| member.header.kind == MemberKind::Chunk && member.header.size <= MAX_CHUNK_BYTES;
            let Some(member) = self.member_named(id, at)?.filter(is_chunk) else { continue };
            outcome = self.pack(at.pack)?.verified_content_of(member).map(|chunk| Some(Bytes::from(chunk)));
            if let Ok(Some(chunk)) = &outcome {
                self.chunk_cache.add(id, chunk.clone());
                break;
            }
        }
        Ok(outcome?)
    }
}
