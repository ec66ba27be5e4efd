//! The folder: its names, its format version and its lock.

use std::{
    collections::BTreeMap,
    fmt,
    fs::{self, File, Permissions},
    io::ErrorKind,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    str::FromStr,
    time::{Duration, Instant},
};

use tapstone_core::{FORMAT_VERSION, Id, Tag};

use crate::{
    Content,
    disk::{self, DiskFile},
    error::{Doing, Error},
    plain,
};

/// A file of this name makes a ledger a copy, which nothing may append to.
pub const PULLED: &str = "PULLED";
const ATTRIBUTES: &[u8] = b"* -text\n";
const FOLDERS: [&str; 5] = ["events", "packs", "objects", "objects/sha256", "runs"];
/// `FORMAT` and `.gitattributes` are shorter than this.
const SMALL_FILE: u64 = 64;
/// How long a reader waits for a commit to finish before it reads anyway.
const READER_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub struct Ledger {
    root: PathBuf,
}

/// A run's `number`th pack, counting from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PackName {
    pub run: Tag,
    pub number: u32,
}

/// A segment is named by the `seq` of its first line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SegmentName(pub u64);

/// The name of a file that is appended to, and later sealed.
pub(crate) trait Name: Copy + Ord + FromStr + fmt::Display {
    const FOLDER: &str;
    const EXTENSION: &str;
}

/// The files that go by one name. If there is a plain one, it counts.
#[derive(Debug, Default)]
pub(crate) struct Forms {
    pub plain: bool,
    pub sealed: Vec<PathBuf>,
}

/// Holds a file lock until dropped.
#[derive(Debug)]
pub(crate) struct Lock(#[expect(dead_code, reason = "closing it releases the lock")] File);

impl Ledger {
    /// Opens an existing ledger, and writes nothing.
    pub fn open(root: &Path) -> Result<Self, Error> {
        let ledger = Self { root: std::path::absolute(root).doing("find", root)? };
        let path = ledger.root.join("FORMAT");
        match plain::read_start(&path, SMALL_FILE) {
            Ok(text) if text == format!("{FORMAT_VERSION}\n").as_bytes() => {
                for folder in FOLDERS.map(|name| ledger.root.join(name)) {
                    plain::require_folder_or_nothing(&folder).doing("open", &folder)?;
                }
                Ok(ledger)
            }
            Ok(text) => match String::from_utf8_lossy(&text).trim() {
                found if found.parse().is_ok_and(|version: u64| version > FORMAT_VERSION) => {
                    Err(Error::UnknownFormat { path: root.into(), found: found.into() })
                }
                _ => Err(Error::damaged(&path, "it does not hold a format version")),
            },
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                match ledger.list::<SegmentName>() {
                    Ok(segments) if !segments.is_empty() && !path.exists() => {
                        Err(Error::damaged(root, "it has events but no FORMAT file"))
                    }
                    _ => Err(Error::NoLedger(root.into())),
                }
            }
            Err(error) => Err(error).doing("read", &path),
        }
    }

    /// Opens the ledger for writing, making it first if there is none.
    pub fn create(root: &Path) -> Result<Self, Error> {
        if root.join(PULLED).exists() {
            return Err(Error::ReadOnly(root.into()));
        }
        disk::make_folder(root)?;
        // The ledger's own name may be a link.
        let _creating = Lock::exclusive(&root.join("."))?;
        let ledger = match Self::open(root) {
            Err(Error::NoLedger(_)) => {
                let ledger = Self { root: std::path::absolute(root).doing("find", root)? };
                ledger.refuse_others_files()?;
                if ledger.names_in("")?.iter().all(|name| name == "cache") {
                    // A mounted volume may not be ours to change. Everything in it is private all the same.
                    let _ = fs::set_permissions(root, Permissions::from_mode(0o700));
                    // Git would otherwise be free to change line ends.
                    let attributes = ledger.staging_file("attributes")?;
                    attributes.write_at(ATTRIBUTES, 0)?;
                    attributes.publish(&ledger.root.join(".gitattributes"))?;
                }
                let format = ledger.staging_file("FORMAT")?;
                format.write_at(format!("{FORMAT_VERSION}\n").as_bytes(), 0)?;
                format.publish(&ledger.root.join("FORMAT"))?;
                disk::sync_parent(&ledger.root)?;
                ledger
            }
            opened => opened?,
        };
        // Git and some archivers drop empty folders.
        for folder in FOLDERS {
            disk::make_folder(&ledger.root.join(folder))?;
        }
        disk::sync_folder(&ledger.root.join("objects"))?;
        disk::sync_folder(&ledger.root)?;
        Ok(ledger)
    }

    /// A ledger made around somebody's own files would fail verification, or delete them as its cache.
    fn refuse_others_files(&self) -> Result<(), Error> {
        let mut in_the_way = Vec::from_iter(
            plain::read_start(&self.root.join(".gitattributes"), SMALL_FILE)
                .is_ok_and(|text| text != ATTRIBUTES)
                .then_some(".gitattributes"),
        );
        for folder in ["events", "packs", "objects/sha256", "runs", "cache"] {
            in_the_way.extend(
                self.names_in(folder)?
                    .iter()
                    .any(|name| name != ".gitignore" && !name.ends_with(".partial"))
                    .then_some(folder),
            );
        }
        in_the_way.first().map_or(Ok(()), |name| Err(Error::Occupied(self.root.join(name))))
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The folder for disposable files, made if it is not there.
    pub fn cache(&self) -> Result<PathBuf, Error> {
        let cache = self.root.join("cache");
        // What is in it gets deleted, so a link must not lead us to somebody's files.
        plain::require_folder_or_nothing(&cache).doing("open", &cache)?;
        if !cache.is_dir() {
            disk::make_folder(&cache)?;
            DiskFile::open(cache.join(".gitignore"))?.write_at(b"*\n", 0)?;
        }
        Ok(cache)
    }

    /// An unnamed file on the ledger's file system. It vanishes with the process unless it becomes an artifact.
    pub fn spool(&self) -> Result<File, Error> {
        let file = tempfile::tempfile_in(self.cache()?).doing("spool to", &self.root)?;
        file.set_permissions(Permissions::from_mode(0o600)).doing("spool to", &self.root)?;
        Ok(file)
    }

    /// An empty file to be published later. The caller must be the only one using `name`.
    pub(crate) fn staging_file(&self, name: &str) -> Result<DiskFile, Error> {
        let file = DiskFile::open(self.cache()?.join(format!("{name}.partial")))?;
        file.file.set_len(0).doing("truncate", &file.path)?;
        Ok(file)
    }

    pub(crate) fn object(&self, id: Id) -> PathBuf {
        self.root.join("objects/sha256").join(id.hex())
    }

    /// Durably stores `content` as a file of its own. `run` keeps concurrent writers' staging files apart.
    pub(crate) fn put_object(&self, id: Id, content: &Content, run: Tag) -> Result<(), Error> {
        if let Content::Spooled { file, .. } = content
            && disk::link(file, &self.object(id))?
        {
            return Ok(());
        }
        let copy = self.staging_file(&run.to_string())?;
        copy.copy_at(content.reader(), 0)?;
        copy.publish(&self.object(id))
    }

    pub(crate) fn plain<N: Name>(&self, name: N) -> PathBuf {
        self.root.join(format!("{}/{name}.{}", N::FOLDER, N::EXTENSION))
    }

    pub(crate) fn sealed<N: Name>(&self, name: N, hash: Id) -> PathBuf {
        self.root.join(format!("{}/{name}.{}.{}.zst", N::FOLDER, hash.hex(), N::EXTENSION))
    }

    pub(crate) fn names_in(&self, folder: &str) -> Result<Vec<String>, Error> {
        let folder = self.root.join(folder);
        let entries = match fs::read_dir(&folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.doing("list", &folder)?,
        };
        let names = entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
        names.collect::<std::io::Result<_>>().doing("list", &folder)
    }

    pub(crate) fn list<N: Name>(&self) -> Result<BTreeMap<N, Forms>, Error> {
        let mut files = BTreeMap::<N, Forms>::new();
        for file in self.names_in(N::FOLDER)? {
            let Some((Ok(name), rest)) = file.split_once('.').map(|(name, rest)| (name.parse(), rest)) else {
                continue;
            };
            if rest == N::EXTENSION {
                files.entry(name).or_default().plain = true;
            } else if rest.strip_suffix(".zst").is_some_and(|rest| rest.ends_with(N::EXTENSION)) {
                files.entry(name).or_default().sealed.push(self.root.join(N::FOLDER).join(file));
            }
        }
        Ok(files)
    }

    /// Held for each commit, and whenever a segment or pack changes its name.
    pub(crate) fn lock(&self) -> Result<Lock, Error> {
        Lock::exclusive(&self.root.join("FORMAT"))
    }

    /// Held while a reader notes where the ledger ends. A stuck writer must not stop readers, so this may give up.
    pub(crate) fn lock_for_reading(&self) -> Option<Lock> {
        let (file, began) = (plain::open(&self.root.join("FORMAT")).ok()?, Instant::now());
        while matches!(file.try_lock_shared(), Err(fs::TryLockError::WouldBlock)) && began.elapsed() < READER_PATIENCE {
            std::thread::sleep(Duration::from_micros(300));
        }
        Some(Lock(file))
    }
}

impl Lock {
    pub fn shared(path: &Path) -> Result<Self, Error> {
        let file = plain::open(path).doing("open", path)?;
        file.lock_shared().doing("lock", path)?;
        Ok(Self(file))
    }

    pub fn exclusive(path: &Path) -> Result<Self, Error> {
        let file = plain::open(path).doing("open", path)?;
        file.lock().doing("lock", path)?;
        Ok(Self(file))
    }
}

impl Name for SegmentName {
    const FOLDER: &str = "events";
    const EXTENSION: &str = "jsonl";
}

impl Name for PackName {
    const FOLDER: &str = "packs";
    const EXTENSION: &str = "tar";
}

impl fmt::Display for SegmentName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016}", self.0)
    }
}

impl fmt::Display for PackName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{:08}", self.run, self.number)
    }
}

impl FromStr for SegmentName {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(Self)
    }
}

impl FromStr for PackName {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (run, number) = text.split_once('-').ok_or(())?;
        Ok(Self { run: run.parse().map_err(drop)?, number: number.parse().map_err(drop)? })
    }
}
