//! Fetches artifacts. The index says where to look, and the bytes are hashed again.

use std::io::{Cursor, Read};

use bytes::Bytes;
use tapstone_core::{Artifact, Id, Place, Retention};
use tapstone_store::{Location, MAX_UNCHUNKED_BYTES};

use super::Reader;
use crate::{Error, index::Index};

/// The largest artifact that [`Reader::content`] returns. [`Reader::open_content`] has no limit.
const MAX_BYTES_IN_MEMORY: u64 = 64 << 20;

/// Returns the index's key for a pack member. The key only narrows the search: the member's header and hash decide.
pub(crate) fn member_key(id: Id) -> i64 {
    id.0[..6].iter().fold(0, |key, &byte| key << 8 | i64::from(byte)) - (1 << 47)
}

impl Reader {
    /// Opens an artifact, after checking the hash of all of its bytes.
    pub fn open_content(&mut self, artifact: Artifact) -> Result<Box<dyn Read + Send>, Error> {
        self.with_recovery(|reader| reader.stored(artifact))
    }

    /// Returns whether the artifact's bytes were kept and have not been erased.
    pub fn holds(&mut self, artifact: Artifact) -> Result<bool, Error> {
        let member = artifact.member();
        Ok(artifact.retention == Retention::Content && self.erased_at(member)?.is_none())
    }

    pub fn content(&mut self, artifact: Artifact) -> Result<Vec<u8>, Error> {
        self.with_recovery(|reader| reader.stored_bytes(artifact))
    }

    /// Opens the content with this identity, whichever record refers to it.
    pub fn open_content_by_id(&mut self, id: Id) -> Result<Box<dyn Read + Send>, Error> {
        self.with_recovery(|reader| {
            let own = reader.stored_by_id(id);
            let inside = if own.is_ok() { None } else { reader.find_inside(id)? };
            inside.map_or(own, |bytes| Ok(Box::new(Cursor::new(bytes))))
        })
    }

    pub(crate) fn stored_bytes(&mut self, artifact: Artifact) -> Result<Vec<u8>, Error> {
        let mut bytes = Vec::new();
        // A damaged line may understate the length.
        if artifact.len > MAX_BYTES_IN_MEMORY
            || self.stored(artifact)?.take(MAX_BYTES_IN_MEMORY + 1).read_to_end(&mut bytes)? as u64
                > MAX_BYTES_IN_MEMORY
        {
            let id = artifact.id;
            let limit = MAX_BYTES_IN_MEMORY >> 20;
            return Err(Error::NotKept(format!(
                "{id} is over the limit of {limit} MiB; `tapstone cat {id}` prints it"
            )));
        }
        Ok(bytes)
    }

    pub(crate) fn stored(&mut self, artifact: Artifact) -> Result<Box<dyn Read + Send>, Error> {
        let Artifact { id, len, retention, place } = artifact;
        match (retention, place) {
            (Retention::Content, Place::Own) => self.stored_by_id(id),
            (Retention::Content, Place::Inside(block)) => Ok(Box::new(Cursor::new(self.bytes_inside(block, id)?))),
            (Retention::Content, Place::Unknown) => self.block(id).and(Err(Error::Missing(id))),
            (Retention::DigestOnly, _) => {
                Err(Error::NotKept(format!("only the hash of these {len} bytes was kept: {id}")))
            }
            (Retention::Erased(time), _) => Err(Error::Erased(time)),
        }
    }

    pub(super) fn stored_by_id(&mut self, id: Id) -> Result<Box<dyn Read + Send>, Error> {
        if id == Id::of(b"") {
            return Ok(Box::new(std::io::empty()));
        }
        // Content counts as erased even if an interrupted erasure has yet to delete it.
        if let Some(time) = self.erasure_of(id)? {
            return Err(Error::Erased(time));
        }
        let mut problem = Error::Missing(id);
        for place in self.index.places_of(id)? {
            match self.snapshot.open_member(id, place, &mut |chunk| self.index.places_of(chunk)) {
                Ok(Some(content)) => return Ok(content),
                Ok(None) if self.has_moved(id, place) => problem = Error::Stale,
                Ok(None) => {}
                Err(error) => problem = error,
            }
        }
        match self.snapshot.open_object(id)? {
            Some(object) => Ok(Box::new(object)),
            None if self.snapshot.is_outdated() => Err(Error::Stale),
            None => Err(problem),
        }
    }

    /// Returns whether a pack or an object seems to hold `id`, without reading it.
    pub(super) fn is_stored(&self, id: Id) -> Result<bool, Error> {
        Ok(!self.index.places_of(id)?.is_empty() || self.snapshot.has_object(id))
    }

    /// Returns the chunks that the artifact's recipe lists. The caller must hash them together to know that the list is
    /// true.
    pub(crate) fn chunks_of(&mut self, artifact: Artifact) -> Result<Option<Vec<Id>>, Error> {
        if artifact.len <= MAX_UNCHUNKED_BYTES || artifact.place != Place::Own || !self.holds(artifact)? {
            return Ok(None);
        }
        let places = self.index.places_of(artifact.id)?;
        let recipe = places.into_iter().find_map(|place| self.snapshot.recipe_at(artifact.id, place).ok()?);
        Ok(recipe.map(|recipe| recipe.chunks))
    }

    /// Returns a chunk's bytes, or `None` if it is missing or damaged.
    pub(crate) fn chunk(&mut self, id: Id) -> Result<Option<Bytes>, Error> {
        match self.snapshot.chunk(id, &mut |chunk| self.index.places_of(chunk)) {
            Err(Error::Store(_)) => Ok(None),
            found => found,
        }
    }

    /// Returns whether the pack was rewritten since the index noted `place`. Keys are compared because a mistyped id
    /// may share its key with the member there. A pack that is gone is not the index's fault.
    fn has_moved(&mut self, id: Id, place: Location) -> bool {
        self.snapshot.member_at(place).is_ok_and(|found| found.map(member_key) != Some(member_key(id)))
    }
}

impl Index {
    fn places_of(&self, id: Id) -> Result<Vec<Location>, Error> {
        let sql = "SELECT name, at FROM member JOIN pack ON pack = n WHERE key = ? LIMIT 1000";
        let place = |row: &rusqlite::Row<'_>| {
            let pack = row.get::<_, String>(0)?.parse().map_err(|()| Error::Stale)?;
            Ok(Location { pack, offset: row.get::<_, i64>(1)? as u64 })
        };
        self.db.prepare_cached(sql)?.query_and_then([member_key(id)], place)?.collect()
    }
}
