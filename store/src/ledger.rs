//! A ledger's folder: the names of its files, and its format version.

use std::{
    collections::BTreeMap,
    fmt,
    fs::{self, File},
    io::{ErrorKind, Read},
    path::{Path, PathBuf},
    str::FromStr,
    sync::{Arc, OnceLock},
};

use tapstone_core::{Id, NEWEST_FORMAT, Tag};

use crate::{
    Content,
    disk::{self, DiskFile},
    error::{Error, IoContext},
    nofollow, platform,
};

/// A file of this name makes a ledger a copy, which nothing may append to.
pub const PULLED: &str = "PULLED";
pub(crate) const FOLDERS: [&str; 5] = ["events", "packs", "objects", "objects/sha256", "runs"];
/// `FORMAT` and `.gitattributes` are shorter than this.
pub(crate) const SMALL_FILE: u64 = 64;

/// The format of a ledger whose `FORMAT` is damaged or gone. Each line shows its own format, so it can still be read, and
/// the next writer states the format again as it would for an older ledger.
pub(crate) const UNSTATED_FORMAT: u64 = 0;

/// The number of every pack that belongs to no run. The tag in such a pack's name is random.
pub(crate) const GATHERED: u32 = 0;

#[derive(Clone, Debug)]
pub struct Ledger {
    pub(crate) root: PathBuf,
    pub(crate) format: u64,
    /// The open `FORMAT` file, which tells this ledger from a later one in the same place.
    identity: Option<Arc<File>>,
    /// The file in which the head is remembered, once this process has appended.
    pub(crate) head_memory: Arc<OnceLock<Option<File>>>,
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
pub(crate) trait FileName: Copy + Ord + FromStr + fmt::Display {
    const FOLDER: &str;
    const EXTENSION: &str;
}

/// The files that exist for one segment or pack. A plain (uncompressed) file supersedes any sealed ones.
#[derive(Clone, Debug, Default)]
pub(crate) struct FileForms {
    pub plain: bool,
    pub sealed: Vec<PathBuf>,
}

impl FileForms {
    /// Returns the path of the form that readers use.
    pub fn path<N: FileName>(&self, ledger: &Ledger, name: N) -> PathBuf {
        self.sealed.first().filter(|_| !self.plain).cloned().unwrap_or_else(|| ledger.plain(name))
    }

    /// Returns every path, the one in use last, so that removing them in this order never exposes a superseded form.
    pub fn paths<N: FileName>(&self, ledger: &Ledger, name: N) -> impl Iterator<Item = PathBuf> {
        self.sealed.iter().cloned().chain(self.plain.then(|| ledger.plain(name)))
    }
}

impl Ledger {
    /// Returns a ledger that may not exist yet, or cannot be opened yet.
    pub fn unopened(root: &Path) -> Result<Self, Error> {
        Ok(Self {
            root: std::path::absolute(root).doing("find", root)?,
            format: NEWEST_FORMAT,
            identity: None,
            head_memory: Arc::default(),
        })
    }

    /// Opens an existing ledger, and writes nothing.
    pub fn open(root: &Path) -> Result<Self, Error> {
        let mut ledger = Self::unopened(root)?;
        let path = ledger.root.join("FORMAT");
        let mut text = Vec::new();
        match nofollow::open(&path).and_then(|file| (&file).take(SMALL_FILE).read_to_end(&mut text).map(|_| file)) {
            Ok(file) => {
                ledger.format = known_format(&text, root)?;
                ledger.identity = Some(Arc::new(file));
                for folder in FOLDERS.map(|name| ledger.root.join(name)) {
                    nofollow::require_folder_or_nothing(&folder).doing("open", &folder)?;
                }
                Ok(ledger)
            }
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                match ledger.list::<SegmentName>() {
                    Ok(segments) if !segments.is_empty() && !path.exists() => {
                        Ok(Self { format: UNSTATED_FORMAT, ..ledger })
                    }
                    _ => Err(Error::NoLedger(root.into())),
                }
            }
            Err(error) => Err(error).doing("read", &path),
        }
    }

    pub fn is_open(&self) -> bool {
        self.identity.is_some()
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Returns the format as it was when the ledger was opened.
    pub fn format(&self) -> u64 {
        self.format
    }

    /// Returns the format as it is now. Any writer may have upgraded the ledger since it was opened.
    pub(crate) fn current_format(&self) -> Result<u64, Error> {
        if self.format == NEWEST_FORMAT {
            return Ok(self.format);
        }
        let path = self.root.join("FORMAT");
        known_format(&nofollow::read_start(&path, SMALL_FILE).doing("read", &path)?, &self.root)
    }

    /// Fails if the folder no longer holds the ledger that was opened.
    pub(crate) fn require_same(&self) -> Result<(), Error> {
        match &self.identity {
            Some(opened) if !disk::is_at(opened, &self.root.join("FORMAT")) => {
                Err(Error::lost(&self.root, "put it back, or start tapstone again to record into a new one"))
            }
            _ => Ok(()),
        }
    }

    /// Returns the bytes that the records take on disk, and the bytes that the content takes.
    pub fn bytes_on_disk(&self) -> Result<(u64, u64), Error> {
        let of = |folder: &str| -> Result<u64, Error> {
            let size = |name: &String| self.root.join(folder).join(name).metadata().map_or(0, |file| file.len());
            Ok(self.names_in(folder)?.iter().map(size).sum())
        };
        Ok((of("events")?, of("packs")? + of("objects/sha256")?))
    }

    /// Returns the folder for disposable files, and makes it if it is missing.
    pub fn cache(&self) -> Result<PathBuf, Error> {
        let cache = self.root.join("cache");
        // The cache's files get deleted, so the folder must not be a link to somebody's own files.
        nofollow::require_folder_or_nothing(&cache).doing("open", &cache)?;
        if !cache.is_dir() {
            disk::make_subfolder(&cache)?;
            DiskFile::open(cache.join(".gitignore"))?.write_at(b"*\n", 0)?;
        }
        Ok(cache)
    }

    /// Durably deletes everything in the cache but the files in `kept`.
    pub fn clear_cache(&self, kept: &[PathBuf]) -> Result<(), Error> {
        let cache = self.cache()?;
        platform::clear_cache(&cache, kept).doing("clear", &cache)?;
        disk::sync_folder(&cache)
    }

    /// Returns an unnamed file on the ledger's file system. It vanishes with the process unless it becomes an artifact.
    pub fn spool(&self) -> Result<File, Error> {
        self.require_same()?;
        let file = platform::spool_in(&self.cache()?).doing("spool to", &self.root)?;
        platform::give_to_owner_of(&self.root, &file).doing("spool to", &self.root)?;
        Ok(file)
    }

    /// Returns an empty file to be published later. The caller must be the only one using `name`.
    pub(crate) fn staging_file(&self, name: &str) -> Result<DiskFile, Error> {
        let file = DiskFile::open(self.cache()?.join(format!("{name}.partial")))?;
        file.file.set_len(0).doing("truncate", &file.path)?;
        Ok(file)
    }

    /// Deletes an unfinished staging file to free its space.
    pub(crate) fn remove_staging_file(&self, name: &str) {
        if self.require_same().is_ok() {
            let _ = fs::remove_file(self.root.join(format!("cache/{name}.partial")));
        }
    }

    pub(crate) fn object(&self, id: Id) -> PathBuf {
        self.root.join("objects/sha256").join(id.hex())
    }

    /// Returns the id and length of each artifact that is a file of its own.
    pub(crate) fn objects(&self) -> Result<Vec<(Id, u64)>, Error> {
        let ids = self.names_in("objects/sha256")?.into_iter().filter_map(|name| Id::from_hex(&name));
        Ok(ids.filter_map(|id| Some((id, self.object(id).metadata().ok()?.len()))).collect())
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

    pub(crate) fn plain<N: FileName>(&self, name: N) -> PathBuf {
        self.root.join(format!("{}/{name}.{}", N::FOLDER, N::EXTENSION))
    }

    pub(crate) fn sealed<N: FileName>(&self, name: N, hash: Id) -> PathBuf {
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

    pub(crate) fn list<N: FileName>(&self) -> Result<BTreeMap<N, FileForms>, Error> {
        let mut files = BTreeMap::<N, FileForms>::new();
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
}

fn known_format(text: &[u8], root: &Path) -> Result<u64, Error> {
    if let Some(format) = (1..=NEWEST_FORMAT).find(|format| text == format!("{format}\n").as_bytes()) {
        return Ok(format);
    }
    match String::from_utf8_lossy(text).trim() {
        found if found.parse().is_ok_and(|version: u64| version > NEWEST_FORMAT) => {
            Err(Error::UnknownFormat { path: root.into(), found: found.into() })
        }
        _ if root.join("events").is_dir() => Ok(UNSTATED_FORMAT),
        _ => Err(Error::damaged(&root.join("FORMAT"), "it does not hold a format version")),
    }
}

impl FileName for SegmentName {
    const FOLDER: &str = "events";
    const EXTENSION: &str = "jsonl";
}

impl FileName for PackName {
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
