//! Artifacts, found through the index and hashed again.

use std::io::{Cursor, Read};

use tapstone_adapters::http::coding::MAX_DECODED;
use tapstone_core::{Artifact, Id, Micros, Retention};
use tapstone_store::Location;

use crate::{Error, Reader};

/// Only narrows the search: the member's header and hash decide.
pub(crate) fn member_key(id: Id) -> i64 {
    id.0[..6].iter().fold(0, |key, &byte| key << 8 | i64::from(byte)) - (1 << 47)
}

impl Reader {
    /// Reading starts only once the whole of it has been found to have its hash.
    pub fn open_content(&mut self, artifact: Artifact) -> Result<Box<dyn Read + Send>, Error> {
        self.healing(|reader| reader.stored(artifact))
    }

    /// Whether its bytes are still to be had.
    pub fn holds(&mut self, artifact: Artifact) -> Result<bool, Error> {
        if artifact.retention == Retention::DigestOnly {
            return Ok(false);
        }
        Ok(self.healing(|reader| reader.erased_at(artifact.id))?.is_none()
            || !matches!(self.open_content(artifact), Err(Error::Erased(_))))
    }

    pub fn content(&mut self, artifact: Artifact) -> Result<Vec<u8>, Error> {
        self.healing(|reader| reader.stored_bytes(artifact))
    }

    pub(crate) fn stored_bytes(&mut self, artifact: Artifact) -> Result<Vec<u8>, Error> {
        if artifact.len > MAX_DECODED {
            return Err(Error::NotKept(format!(
                "{} is over the limit of {} MiB for reading",
                artifact.id,
                MAX_DECODED >> 20
            )));
        }
        let mut bytes = Vec::new();
        self.stored(artifact)?.read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    pub(crate) fn stored(&mut self, artifact: Artifact) -> Result<Box<dyn Read + Send>, Error> {
        let Artifact { id, len, retention } = artifact;
        if retention == Retention::DigestOnly {
            return Err(Error::NotKept(format!("only the hash of these {len} bytes was kept: {id}")));
        }
        if len == 0 && id == Id::of(b"") {
            return Ok(Box::new(std::io::empty()));
        }
        let mut statement =
            self.index.db.prepare_cached("SELECT name, at FROM member JOIN pack ON pack = n WHERE key = ?")?;
        let mut places = statement.query([member_key(id)])?;
        let mut problem = Error::Missing(id);
        while let Some(place) = places.next()? {
            let pack = place.get::<_, String>(0)?.parse().map_err(|()| Error::Stale)?;
            match self.snapshot.read_member(id, Location { pack, offset: place.get::<_, i64>(1)? as u64 }) {
                Ok(Some(bytes)) => return Ok(Box::new(Cursor::new(bytes))),
                Ok(None) => {}
                Err(error) => problem = error.into(),
            }
        }
        match (self.snapshot.open_object(id)?, problem) {
            (Some(object), _) => Ok(Box::new(object)),
            (None, Error::Missing(_)) => Err(self.erased_at(id)?.map_or(Error::Missing(id), Error::Erased)),
            (None, problem) => Err(problem),
        }
    }

    fn erased_at(&self, id: Id) -> Result<Option<Micros>, Error> {
        Ok(self.index.number("SELECT time FROM erased WHERE id = ?", [id.0])?.map(Micros))
    }
}
