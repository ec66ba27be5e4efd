//! Lists a ledger's files at one moment, and opens their uncompressed ("plain") bytes.

use std::{
    collections::BTreeMap,
    fs::{self, File, TryLockError},
    io::{self, BufRead, BufReader, ErrorKind, Read, Seek},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use tapstone_core::{
    Hasher, Id, NEWEST_FORMAT, Tag,
    fork::{FORKED, diverge},
    frames::{self, Frame},
};

use crate::{
    code::Code,
    findings::{Dimension, Findings, Place},
    platform::{self, Access, FileExt},
};

/// The most names that are listed in one of a ledger's folders.
pub(crate) const MAX_NAMES: usize = 2_000_000;
const READ_BUFFER: usize = 256 << 10;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no ledger at {}, nor anything else to verify; check the path, or record a ledger with `tapstone run`", .0.display())]
    NoLedger(PathBuf),
    #[error("{} is not a ledger, bundle, package, disclosure, transfer, receipt or proof; name the folder of one, which may be inside it", .0.display())]
    NotEvidence(PathBuf),
    #[error("{0}")]
    Inapplicable(String),
    #[error("cannot sort a large ledger's hashes in {}: {cause}. Set TMPDIR to a folder with room", std::env::temp_dir().display())]
    Sorting { cause: io::Error },
    #[error("cannot read {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
}

/// The largest zstd window to accept, as a power of two. A decoder takes that much memory.
#[derive(Clone, Copy)]
pub(crate) enum ZstdWindow {
    /// What tapstone writes.
    Usual = 23,
    /// What the format allows.
    Largest = 27,
}

/// The files that exist for one segment or pack. A plain file supersedes any sealed ones.
#[derive(Clone, Debug, Default)]
pub(crate) struct FileForms {
    /// The name of the plain file, relative to the ledger.
    pub plain_name: String,
    /// The length of the plain file, if there was one when the folder was listed.
    pub plain_len: Option<u64>,
    sealed: Vec<(String, Id)>,
}

impl FileForms {
    /// Returns the sealed form alone, if there is one that a plain file supersedes.
    pub fn superseded(&self) -> Option<Self> {
        (self.plain_len.is_some() && !self.sealed.is_empty()).then(|| Self { plain_len: None, ..self.clone() })
    }
}

/// A pack's run and number.
pub(crate) type PackKey = (Tag, u64);

pub(crate) struct Files {
    root: PathBuf,
    /// The ledger's format, or `None` if `FORMAT` gives no known one.
    pub format: Option<u64>,
    /// The segments, keyed by the `seq` in their names.
    pub segments: BTreeMap<u64, FileForms>,
    pub packs: BTreeMap<PackKey, FileForms>,
    pub objects: Vec<(String, Id)>,
    /// Runs with a marker, and whether it is locked.
    pub marked: BTreeMap<Tag, bool>,
}

/// A file being read.
pub(crate) struct OpenedFile {
    pub name: String,
    pub bytes: Box<dyn BufRead + Send>,
}

impl Files {
    pub fn list(root: &Path, findings: &mut Findings) -> Result<Self, Error> {
        let mut files = Self {
            root: root.into(),
            format: None,
            segments: BTreeMap::new(),
            packs: BTreeMap::new(),
            objects: Vec::new(),
            marked: BTreeMap::new(),
        };
        let format = files.open_regular("FORMAT");
        if format.is_err() && !root.join("events").is_dir() {
            return Err(match fs::read_dir(root) {
                Err(cause) if cause.kind() == ErrorKind::PermissionDenied => Error::Io { path: root.into(), cause },
                _ => Error::NoLedger(root.into()),
            });
        }
        match format.as_ref().map_err(ToString::to_string).and_then(read_format) {
            Ok(format) => files.format = Some(format),
            Err(problem) => findings.fail(Dimension::Chain, Code::UnknownFormat, Place::File("FORMAT"), problem),
        }
        let attributes = files.open_regular(".gitattributes").and_then(|file| io::read_to_string(file.take(32)));
        if !attributes.map_or_else(|error| error.kind() == ErrorKind::NotFound, |text| text == "* -text\n") {
            let message = "it must be the one line `* -text`, or be removed; put other attributes in a folder above";
            findings.fail(Dimension::Chain, Code::UnexpectedFile, Place::File(".gitattributes"), message);
        }
        // Writers hold this lock to commit, so the listing falls between commits. A stuck writer is waited for only
        // briefly.
        let began = Instant::now();
        let commits = platform::open_lock(root, "FORMAT", Access::Read).ok().flatten();
        while commits.as_ref().is_some_and(is_locked) && began.elapsed() < Duration::from_secs(2) {
            std::thread::sleep(Duration::from_micros(300));
        }
        files.segments = files.list_forms("events", "jsonl", Dimension::Chain, findings, |stem| number(stem, 16))?;
        files.packs = files.list_forms("packs", "tar", Dimension::Artifacts, findings, pack_key)?;
        files.list_markers(findings)?;
        drop(commits);
        for name in files.names("objects/sha256")? {
            let path = format!("objects/sha256/{name}");
            match Id::from_hex(&name) {
                Some(id) => files.objects.push((path, id)),
                None => unexpected(&path, Dimension::Artifacts, findings),
            }
        }
        Ok(files)
    }

    fn list_markers(&mut self, findings: &mut Findings) -> Result<(), Error> {
        for name in self.names("runs")? {
            let path = format!("runs/{name}");
            let Ok(run) = name.parse() else {
                unexpected(&path, Dimension::Coverage, findings);
                continue;
            };
            let lock = || platform::open_lock(&self.root.join("runs"), &name, Access::Read);
            match self.open_regular(&path).and_then(|_| lock()) {
                Ok(lock) => {
                    self.marked.insert(run, lock.as_ref().is_some_and(is_locked));
                }
                // The marker's run has stopped since the folder was listed.
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => findings.fail(Dimension::Coverage, Code::UnreadableFile, Place::File(&path), error),
            }
        }
        Ok(())
    }

    /// Returns the sorted names in `folder`. Hidden files are skipped, because file managers leave them everywhere.
    fn names(&self, folder: &str) -> Result<Vec<String>, Error> {
        let path = self.root.join(folder);
        let read = || -> io::Result<Vec<String>> {
            let mut names = Vec::new();
            for entry in fs::read_dir(&path)? {
                if names.len() == MAX_NAMES {
                    return Err(io::Error::other(format!("it holds more than the limit of {MAX_NAMES} files")));
                }
                names.push(entry?.file_name().to_string_lossy().into_owned());
            }
            Ok(names)
        };
        let mut names = match read() {
            Err(cause) if cause.kind() != ErrorKind::NotFound => return Err(Error::Io { path, cause }),
            names => names.unwrap_or_default(),
        };
        names.retain(|name| !name.starts_with('.'));
        names.sort();
        Ok(names)
    }

    fn list_forms<K: Ord>(
        &self,
        folder: &str,
        extension: &str,
        dimension: Dimension,
        findings: &mut Findings,
        key: impl Fn(&str) -> Option<K>,
    ) -> Result<BTreeMap<K, FileForms>, Error> {
        let mut all = BTreeMap::<K, FileForms>::new();
        for name in self.names(folder)? {
            let path = format!("{folder}/{name}");
            let (stem, rest) = name.split_once('.').unwrap_or_default();
            let hash = sealed_hash(rest, extension);
            let Some(key) = key(stem).filter(|_| rest == extension || hash.is_some()) else {
                unexpected(&path, dimension, findings);
                continue;
            };
            let forms = all.entry(key).or_default();
            forms.plain_name = format!("{folder}/{stem}.{extension}");
            match hash {
                Some(hash) => forms.sealed.push((path, hash)),
                None => forms.plain_len = Some(self.root.join(&path).metadata().map_or(0, |file| file.len())),
            }
        }
        if let Some(forms) = all.values().find(|forms| forms.superseded().is_some()) {
            findings.unvouched.push(format!(
                "{} also has a sealed form, which does not count; `tapstone compact` finishes an interrupted sealing",
                forms.plain_name
            ));
        }
        Ok(all)
    }

    /// Opens a file of the ledger. Never follows a link, and never waits on a pipe or device.
    pub fn open_regular(&self, name: &str) -> io::Result<File> {
        let mut path = self.root.clone();
        for part in name.split('/') {
            path.push(part);
            let kind = path.symlink_metadata()?.file_type();
            if !kind.is_file() && !kind.is_dir() {
                return Err(io::Error::other("it is a link or a special file"));
            }
        }
        open_regular_file(&path)
    }

    /// Returns whether a segment's sealed form has other records than its plain one.
    pub fn is_forked(&self, forms: &FileForms) -> bool {
        let differs = |(name, hash): &(String, Id)| {
            let plain = BufReader::new(self.open_regular(&forms.plain_name).ok()?);
            Some(diverge(plain, self.decode(name, *hash, ZstdWindow::Largest).ok()?.0))
        };
        forms.plain_len.is_some() && forms.sealed.iter().any(|sealed| differs(sealed) == Some(true))
    }

    /// Checks each sealed file against the hash in its name, and opens the plain form or else the sealed one.
    pub fn open(
        &self,
        forms: &FileForms,
        dimension: Dimension,
        window: ZstdWindow,
        findings: &mut Findings,
    ) -> Option<OpenedFile> {
        let plain = forms.plain_len.map(|len| Ok(self.open_regular(&forms.plain_name)?.take(len)));
        let mut sealed = forms.sealed.clone();
        let sealed_meanwhile =
            matches!(&plain, Some(Err::<_, io::Error>(error)) if error.kind() == ErrorKind::NotFound);
        if sealed_meanwhile {
            sealed = self.sealed_forms(&forms.plain_name);
        }
        let mut decoded = None;
        for (name, hash) in &sealed {
            match self.decode(name, *hash, window) {
                Err(error) if error.kind() == ErrorKind::NotFound && plain.is_some() => {}
                Err(error) => findings.fail(dimension, Code::UnreadableFile, Place::File(name), error),
                Ok((bytes, has_named_hash)) => {
                    if !has_named_hash {
                        findings.fail(
                            dimension,
                            Code::SealedNameMismatch,
                            Place::File(name),
                            "its hash is not the one in its name",
                        );
                    }
                    if decoded.is_some() {
                        let cause =
                            if matches!(dimension, Dimension::Chain) { format!(": {FORKED}") } else { String::new() };
                        let message = format!("it is a second sealed form of one file{cause}");
                        findings.fail(dimension, Code::UnexpectedFile, Place::File(name), message);
                    }
                    let bytes = Box::new(bytes.take(forms.plain_len.unwrap_or(u64::MAX)));
                    decoded = Some(OpenedFile { name: name.clone(), bytes });
                }
            }
        }
        let name = forms.plain_name.clone();
        match plain {
            Some(Ok(file)) => Some(OpenedFile { name, bytes: Box::new(BufReader::with_capacity(READ_BUFFER, file)) }),
            // `compact` removes the empty segment that it started.
            Some(Err(_)) if sealed_meanwhile && forms.plain_len == Some(0) => {
                Some(OpenedFile { name, bytes: Box::new(io::empty()) })
            }
            Some(Err(error)) if !sealed_meanwhile || decoded.is_none() => {
                findings.fail(dimension, Code::UnreadableFile, Place::File(&name), error);
                None
            }
            _ => decoded,
        }
    }

    /// Opens the current form of a listed pack. Also returns whether that form is sealed.
    pub fn open_pack_file(&self, pack: PackKey) -> io::Result<(File, bool)> {
        let forms = self.packs.get(&pack).ok_or(ErrorKind::NotFound)?;
        let sealed = match forms.plain_len.map(|_| self.open_regular(&forms.plain_name)) {
            None => forms.sealed.clone(),
            Some(Err(error)) if error.kind() == ErrorKind::NotFound => self.sealed_forms(&forms.plain_name),
            Some(plain) => return Ok((plain?, false)),
        };
        let (name, _) = sealed.last().ok_or(ErrorKind::NotFound)?;
        Ok((self.open_regular(name)?, true))
    }

    fn sealed_forms(&self, plain_name: &str) -> Vec<(String, Id)> {
        let (folder, file) = plain_name.split_once('/').unwrap_or_default();
        let (stem, extension) = file.split_once('.').unwrap_or_default();
        let sealed = |name: String| {
            let hash = sealed_hash(name.strip_prefix(stem)?.strip_prefix('.')?, extension)?;
            Some((format!("{folder}/{name}"), hash))
        };
        self.names(folder).unwrap_or_default().into_iter().filter_map(sealed).collect()
    }

    /// Returns the plain bytes, and whether the file has the hash in its name. If not, it is decoded frame by frame.
    fn decode(&self, name: &str, hash: Id, window: ZstdWindow) -> io::Result<(Box<dyn BufRead + Send>, bool)> {
        let mut file = self.open_regular(name)?;
        let found = digest(&file)?;
        if found.id() != hash {
            let frames = frames::find(found.count(), |bytes, at| file.read_exact_at(bytes, at))?;
            let frames = frames.into_iter().filter(move |frame| frame.plain_len.max(frame.len) <= 1 << window as u32);
            return Ok((Box::new(BufReader::new(DamagedFile { file, frames, plain: io::Cursor::default() })), false));
        }
        file.rewind()?;
        let mut decoder = zstd::Decoder::new(file)?;
        decoder.window_log_max(window as u32)?;
        Ok((Box::new(BufReader::with_capacity(READ_BUFFER, decoder)), true))
    }
}

/// Reads a sealed file with filler in the place of each frame that cannot be decoded.
struct DamagedFile<I> {
    file: File,
    frames: I,
    plain: io::Cursor<Vec<u8>>,
}

impl<I: Iterator<Item = Frame>> Read for DamagedFile<I> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.plain.fill_buf()?.is_empty() {
            let Some(frame) = self.frames.next() else { return Ok(0) };
            let mut compressed = vec![0; frame.len as usize];
            self.file.read_exact_at(&mut compressed, frame.start)?;
            let decoded = zstd::bulk::decompress(&compressed, frame.plain_len as usize).ok();
            self.plain = io::Cursor::new(
                decoded.filter(|it| it.len() as u64 == frame.plain_len).unwrap_or_else(|| frame.filler()),
            );
        }
        self.plain.read(buffer)
    }
}

/// Opens a regular file, without following a link in its own name or waiting on a pipe.
pub(crate) fn open_regular_file(path: &Path) -> io::Result<File> {
    let file = platform::open_unfollowed(File::options().read(true), path)?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a regular file")) }
}

pub(crate) fn digest(file: &File) -> io::Result<Hasher> {
    let mut hasher = Hasher::default();
    io::copy(&mut BufReader::with_capacity(READ_BUFFER, file), &mut hasher)?;
    Ok(hasher)
}

fn read_format(file: &File) -> Result<u64, String> {
    let mut bytes = Vec::new();
    file.take(32).read_to_end(&mut bytes).map_err(|error| error.to_string())?;
    if let Some(format) = (1..=NEWEST_FORMAT).find(|format| bytes == format!("{format}\n").as_bytes()) {
        return Ok(format);
    }
    let found = String::from_utf8_lossy(&bytes);
    Err(format!("it gives the ledger format as {found:?}, and this tapstone knows formats up to {NEWEST_FORMAT}"))
}

fn is_locked(file: &File) -> bool {
    matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock))
}

pub(crate) fn pack_key(name: &str) -> Option<PackKey> {
    let (run, n) = name.split_once('-')?;
    Some((run.parse().ok()?, number(n, 8)?))
}

fn number(text: &str, width: usize) -> Option<u64> {
    text.parse().ok().filter(|_| text.len() == width && text.bytes().all(|byte| byte.is_ascii_digit()))
}

/// Returns the hash in `<hex>.<extension>.zst`.
fn sealed_hash(rest: &str, extension: &str) -> Option<Id> {
    Id::from_hex(rest.strip_suffix(".zst")?.strip_suffix(extension)?.strip_suffix('.')?)
}

fn unexpected(path: &str, dimension: Dimension, findings: &mut Findings) {
    findings.fail(dimension, Code::UnexpectedFile, Place::File(path), "no file of a ledger has such a name");
}
