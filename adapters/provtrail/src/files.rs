//! Checks the files that records name, which lie in the ledger's folder.

use std::{
    collections::HashMap,
    fs::File,
    io,
    path::{Component, Path, PathBuf},
    sync::{Arc, Mutex, OnceLock, PoisonError},
};

use tapstone_core::{Hasher, Id};

use crate::report::{Code, Flaw};

const MAX_LINKS: usize = 40;
/// No operating system opens a longer path.
const MAX_PATH_BYTES: usize = 4096;

/// A file's hash, or `None` if it cannot be read. The first thread that needs it computes it.
type SharedHash = Arc<OnceLock<Option<Id>>>;

/// A ledger's folder. Each file in it is hashed once, however many records name it.
pub(crate) struct LedgerFolder<'a> {
    path: &'a Path,
    real_path: PathBuf,
    /// Hashes are kept by device and inode.
    hashes: Mutex<HashMap<(u64, u64), SharedHash>>,
}

impl<'a> LedgerFolder<'a> {
    pub fn new(path: &'a Path) -> Self {
        Self { path, real_path: real_path(path, 0), hashes: Mutex::default() }
    }

    pub fn check(&self, path: &str, expected: Option<Id>) -> Option<Flaw> {
        if path.len() > MAX_PATH_BYTES {
            return Some((Code::FileMissing, format!("its path is over the limit of {MAX_PATH_BYTES} bytes")));
        }
        let file = self.path.join(path);
        if !real_path(&file, 0).parent().is_some_and(|parent| parent.starts_with(&self.real_path)) {
            return Some((Code::InvalidPath, format!("{path:?} leads out of the ledger's folder")));
        }
        match (self.hash(&file), expected) {
            (Some(found), Some(expected)) if found != expected => {
                Some((Code::FileHashMismatch, format!("{path:?} has the hash {found}")))
            }
            (Some(_), _) => None,
            (None, _) => Some((Code::FileMissing, format!("{path:?} is not a file that can be read"))),
        }
    }

    fn hash(&self, file: &Path) -> Option<Id> {
        let identity = file.is_file().then(|| tapstone_verify::platform::identity_at(file).ok())??;
        let mut hashes = self.hashes.lock().unwrap_or_else(PoisonError::into_inner);
        let hash = hashes.entry(identity).or_default().clone();
        drop(hashes);
        *hash.get_or_init(|| hash_file(file).ok())
    }
}

/// Returns whether `path` is relative and stays within its folder, on Windows too. Only the spelling is checked.
pub(crate) fn stays_inside(path: &str) -> bool {
    let mut depth = 0;
    let mut first = "";
    for part in path.split('/').filter(|part| !["", "."].contains(part)) {
        match (part, depth) {
            ("..", 0) => return false,
            ("..", _) => depth -= 1,
            (_, 0) => {
                first = part;
                depth = 1;
            }
            _ => depth += 1,
        }
    }
    let is_rooted = matches!(path.as_bytes(), [] | [b'/' | b'\\', ..] | [b'A'..=b'Z' | b'a'..=b'z', b':', ..]);
    !is_rooted && (depth == 0 || !first.starts_with("..\\"))
}

/// Returns `path` with its symbolic links followed, whether or not the file exists.
pub(crate) fn real_path(path: &Path, links: usize) -> PathBuf {
    std::path::absolute(path).unwrap_or_default().components().fold(PathBuf::new(), |real, part| {
        match (part, real.join(part).read_link()) {
            (Component::ParentDir, _) => real.parent().unwrap_or(&real).into(),
            (_, Ok(target)) if links < MAX_LINKS => real_path(&real.join(target), links + 8),
            _ => real.join(part),
        }
    })
}

pub(crate) fn hash_file(path: &Path) -> io::Result<Id> {
    let mut hasher = Hasher::default();
    io::copy(&mut io::BufReader::with_capacity(256 << 10, File::open(path)?), &mut hasher).map(|_| hasher.id())
}
