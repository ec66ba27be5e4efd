//! A set of a ledger's files that is a sound ledger by itself, even while runs go on.

use std::{collections::BTreeSet, fs::File, path::PathBuf};

use tapstone_core::Tag;

use crate::{
    Ledger, PackName,
    error::{Doing, Error},
    ledger::{Forms, Lock, Name, SegmentName},
    marker::Marker,
    plain,
    seal::{drop_empty_segment, finish_segment, seal},
};

#[derive(Debug)]
pub struct StoredFile {
    /// From the ledger's folder.
    pub name: String,
    pub len: u64,
    path: PathBuf,
    /// A pack that is still being filled may be sealed away before it is read.
    held: Option<File>,
}

/// Holds off erasures and other copiers until dropped.
#[derive(Debug)]
pub struct Copyable {
    /// All sealed, oldest first.
    pub segments: Vec<StoredFile>,
    /// Packs and objects.
    pub artifacts: Vec<StoredFile>,
    /// Runs that the segments show no end of.
    pub running: BTreeSet<Tag>,
    _locks: [Lock; 2],
}

impl StoredFile {
    fn at(ledger: &Ledger, path: PathBuf) -> Result<Self, Error> {
        let file = plain::open(&path).doing("open", &path)?;
        let (name, len) = (
            path.strip_prefix(ledger.root()).unwrap_or(&path).to_string_lossy().into_owned(),
            file.metadata().doing("examine", &path)?.len(),
        );
        Ok(Self { held: name.ends_with(PackName::EXTENSION).then_some(file), name, len, path })
    }

    /// To be read once.
    pub fn open(&self) -> Result<File, Error> {
        self.held.as_ref().map_or_else(|| plain::open(&self.path), File::try_clone).doing("open", &self.path)
    }
}

impl Copyable {
    /// Seals all that has been committed.
    pub fn take(ledger: &Ledger) -> Result<Self, Error> {
        let locks =
            [Lock::shared(&ledger.root().join(SegmentName::FOLDER))?, Lock::exclusive(&ledger.root().join("objects"))?];
        let (next_seq, packs, running) = {
            let _lock = ledger.lock()?;
            (finish_segment(ledger)?.0, ledger.list::<PackName>()?, Marker::list(ledger)?)
        };
        seal(ledger, &|| true)?;
        drop_empty_segment(ledger)?;

        let _no_sealer = Lock::exclusive(&ledger.root().join(PackName::FOLDER))?;
        let path =
            |unsealed: PathBuf, mut forms: Forms| forms.sealed.pop().filter(|_| !forms.plain).unwrap_or(unsealed);
        let segments = ledger.list::<SegmentName>()?.into_iter().filter(|(name, _)| name.0 < next_seq);
        let segments = segments.map(|(name, forms)| StoredFile::at(ledger, path(ledger.plain(name), forms)));
        let packs = ledger.list::<PackName>()?.into_iter().filter(|(name, _)| packs.contains_key(name));
        let objects =
            ledger.names_in("objects/sha256")?.into_iter().filter_map(|name| tapstone_core::Id::from_hex(&name));
        let artifacts =
            packs.map(|(name, forms)| path(ledger.plain(name), forms)).chain(objects.map(|id| ledger.object(id)));
        Ok(Self {
            segments: segments.collect::<Result<_, _>>()?,
            artifacts: artifacts.map(|path| StoredFile::at(ledger, path)).collect::<Result<_, _>>()?,
            running: running.into_iter().map(|(run, _)| run).collect(),
            _locks: locks,
        })
    }
}
