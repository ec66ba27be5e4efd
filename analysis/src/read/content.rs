//! Fetches artifacts. The index says where to look, and the bytes are hashed again.

use std::io::{Cursor, Read};

use bytes::Bytes;
use tapstone_core::{Artifact, Id, Place, Retention};
use tapstone_store::{Location, MAX_UNCHUNKED_BYTES};

use super::{Reader, Workers};
use crate::{Error, index::content_key};

/// The largest artifact that [`Reader::content`] returns. [`Reader::open_content`] has no limit.
const MAX_BYTES_IN_MEMORY: u64 = 64 << 20;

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
        if let Some(pack) = self.last_pack
            && let Ok(content) = self.stored_at(id, self.index.places_in(pack, id)?)
        {
            return Ok(content);
        }
        loop {
            let found = self.stored_at(id, self.index.places_of(id)?);
            if found.is_ok() {
                return found;
            }
            if let Some(object) = self.snapshot.open_object(id)? {
                return Ok(Box::new(object));
            }
            let has_more_places = self.scope.is_partial() && self.locate_some(&mut Workers::default())?;
            if !has_more_places {
                return if self.snapshot.is_outdated() { Err(Error::Stale) } else { found };
            }
        }
    }

    fn stored_at(&mut self, id: Id, places: Vec<Location>) -> Result<Box<dyn Read + Send>, Error> {
        let mut problem = Error::Missing(id);
        for place in places {
            match self.snapshot.open_member(id, place, &mut |chunk| self.index.places_of(chunk)) {
                Ok(Some(content)) => {
                    self.last_pack = Some(place.pack);
                    return Ok(content);
                }
                Ok(None) if self.has_moved(id, place) => problem = Error::Stale,
                Ok(None) => {}
                Err(error) => problem = error,
            }
        }
        Err(problem)
    }

    /// Returns whether a pack or an object seems to hold `id`, without reading it.
    pub(crate) fn is_stored(&self, id: Id) -> Result<bool, Error> {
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

    /// Returns whether the index and the snapshot disagree on what is at `place`. Keys are compared because a mistyped
    /// id may share its key with the member there.
    fn has_moved(&mut self, id: Id, place: Location) -> bool {
        match self.snapshot.member_at(place) {
            // The place may be in a damaged frame.
            Ok(None)
                if self.index.packs().is_ok_and(|known| {
                    known.get(&place.pack).is_some_and(|known| {
                        known.version == self.snapshot.version_of(place.pack) && known.goes_on_at.is_none()
                    })
                }) =>
            {
                false
            }
            Ok(found) => found.map(content_key) != Some(content_key(id)),
            Err(error) => error.is_not_found(),
        }
    }
}
