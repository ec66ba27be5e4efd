//! A store that is a folder.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, ErrorKind, Read, Write},
    path::PathBuf,
};

use tapstone_store::platform;
use tapstone_verify::{
    platform::{Access, open_lock},
    waiting,
};

use super::backend::Backend;

/// Maximum number of entries in a listing, which is held in memory.
const MAX_ENTRIES: usize = 2_000_000;

pub(super) struct Folder(pub PathBuf);

impl Backend for Folder {
    fn list(&self, folder: &str) -> io::Result<BTreeMap<String, u64>> {
        let root = self.0.join(folder);
        let mut files = BTreeMap::new();
        let mut unlisted = vec![PathBuf::new()];
        while let Some(inner) = unlisted.pop() {
            let entries = match fs::read_dir(root.join(&inner)) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                entries => entries?,
            };
            for entry in entries.flatten().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".")) {
                if files.len() + unlisted.len() == MAX_ENTRIES {
                    let problem = format!("it holds more than the limit of {MAX_ENTRIES} files; name one ledger in it");
                    return Err(io::Error::other(problem));
                }
                let name = inner.join(entry.file_name());
                let found = match entry.metadata() {
                    // A concurrent push has replaced the file.
                    Err(error) if error.kind() == ErrorKind::NotFound => continue,
                    found => found?,
                };
                if found.is_dir() {
                    unlisted.push(name);
                } else if found.is_file() {
                    files.insert(platform::with_slashes(&name), found.len());
                }
            }
        }
        Ok(files)
    }

    fn put(&self, name: &str, bytes: &mut dyn Read) -> io::Result<()> {
        let path = self.0.join(name);
        let folder = self.0.join(name).with_file_name("");
        // All unfinished files of a ledger share one name, so that none is left behind to outlive an erasure.
        let ledger = self.0.join(name.split_once('/').map_or("", |(ledger, _)| ledger));
        platform::make_private_folder(&ledger)?;
        platform::make_private_folder(&folder)?;
        let lock = open_lock(&ledger, ".", Access::Write)?;
        let partial = ledger.join(".partial");
        if let Some(lock) = &lock {
            waiting::lock_exclusive(lock, &ledger)?;
        }
        let mut file = platform::private_file().write(true).create(true).truncate(true).open(&partial)?;
        io::copy(&mut io::BufReader::with_capacity(1 << 20, bytes), &mut file)?;
        platform::sync_all(&file)?;
        fs::rename(partial, path)?;
        platform::sync_folder(&folder)
    }

    fn get(&self, name: &str, _: Option<u64>, out: &mut dyn Write) -> io::Result<()> {
        io::copy(&mut io::BufReader::with_capacity(1 << 20, File::open(self.0.join(name))?), out).map(drop)
    }

    fn delete(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.0.join(name))
    }
}
