//! Writing files and folders atomically: each appears complete under its name, or not at all.

use std::{
    fs,
    io::{self, BufWriter, Read, Write},
    path::{Path, PathBuf},
};

use tapstone_core::{
    Hasher, Id,
    envelope::{self, Core},
    portable::Member,
};
use tapstone_store::{Scratch, platform, scratch};
use tapstone_verify::VerifiedPackage;

use crate::{
    Error,
    error::{at, refuse},
};

/// A hidden folder in which an export is assembled, beside its destination. It is removed unless it is published.
pub(crate) struct Stage {
    folder: Scratch,
    destination: PathBuf,
    written: Vec<Member>,
}

/// Creates and returns the folder that will hold `path`. Fails if that folder is inside a ledger.
fn create_parent(path: &Path) -> Result<PathBuf, Error> {
    let parent = std::path::absolute(path).map_err(at(path))?.parent().unwrap_or(path).to_owned();
    fs::create_dir_all(&parent).map_err(at(&parent))?;
    if let Some(ledger) =
        parent.ancestors().find(|folder| folder.join("FORMAT").exists() && folder.join("events").is_dir())
    {
        return refuse(format!("{} is inside the ledger {}; choose another place", path.display(), ledger.display()));
    }
    Ok(parent)
}

/// Returns whether anything other than an empty folder exists at `path`.
pub(crate) fn is_taken(path: &Path) -> bool {
    path.symlink_metadata().is_ok() && !fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_none())
}

/// Writes one new file. An existing one is never replaced.
pub fn publish_file<T>(
    path: &Path,
    write: impl FnOnce(&mut (dyn Write + Send)) -> Result<T, Error>,
) -> Result<T, Error> {
    if path.symlink_metadata().is_ok() {
        return refuse(format!("{} already exists; remove it or choose another name", path.display()));
    }
    let folder = Scratch::new_in(&create_parent(path)?).map_err(at(path))?;
    let mut file = tempfile::NamedTempFile::new_in(folder.path()).map_err(at(path))?;
    // The error is ignored because some file systems have no permissions, and an export to a memory stick must work.
    let _ = platform::make_private(file.path());
    let mut out = BufWriter::new(&mut file);
    let written = write(&mut out)?;
    out.into_inner()
        .map_err(io::IntoInnerError::into_error)
        .and_then(|file| platform::sync_all(file.as_file()))
        .map_err(at(path))?;
    file.persist_noclobber(path).map(|_| written).map_err(|error| at(path)(error.error))
}

impl Stage {
    pub fn new(destination: &Path) -> Result<Self, Error> {
        if is_taken(destination) {
            return refuse(format!("{} already exists; remove it or choose another name", destination.display()));
        }
        let folder = Scratch::new_in(&create_parent(destination)?).map_err(at(destination))?;
        Ok(Self { folder, destination: destination.into(), written: Vec::new() })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn make_folder(&self, name: &str) -> Result<(), Error> {
        let _not_discarded = scratch::hold();
        platform::make_private_folder(&self.path(name)).map_err(at(&self.destination))
    }

    pub fn put(&mut self, name: &str, bytes: impl Read) -> Result<Id, Error> {
        self.make_folder(name.rsplit_once('/').map_or("", |(folder, _)| folder))?;
        let file = platform::private_file().write(true).create_new(true).open(self.path(name));
        let hasher = file.and_then(|mut file| Hasher::copy(bytes, &mut file)).map_err(at(&self.destination))?;
        self.written.push(Member { byte_count: hasher.count(), content_identity: hasher.id(), path: name.into() });
        Ok(hasher.id())
    }

    /// Seals and writes `record`, and returns its identity. `name` makes the file's path from that identity.
    pub fn put_record(&mut self, name: impl FnOnce(Id) -> String, record: &impl Core) -> Result<Id, Error> {
        let sealed = envelope::seal(record)?;
        self.put(&name(sealed.identity), &sealed.bytes[..]).map(|_| sealed.identity)
    }

    pub fn put_package(&mut self, package: &VerifiedPackage) -> Result<(), Error> {
        self.make_folder("package/custody/sha256")?;
        self.put("package/package.json", package.envelope())?;
        package.members().iter().try_for_each(|Member { path, .. }| {
            self.put(&format!("package/{path}"), package.open_member(path).map_err(at(Path::new(path)))?).map(drop)
        })
    }

    /// Returns the files written since the last call, sorted, with `prefix` removed from their paths.
    pub fn take_members(&mut self, prefix: &str) -> Vec<Member> {
        let mut members = std::mem::take(&mut self.written);
        for member in &mut members {
            member.path = member.path[prefix.len()..].into();
        }
        members.sort_by(|a, b| a.path.cmp(&b.path));
        members
    }

    pub fn publish(self) -> Result<(), Error> {
        let parent = create_parent(&self.destination)?;
        let publish = || {
            let _not_discarded = scratch::hold();
            platform::publish_folder(self.folder.path(), &self.destination)?;
            platform::sync_folder(&parent)
        };
        publish().map_err(at(&self.destination))
    }
}
