//! A folder from a stranger. Only regular files that listing it found are ever opened.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use rayon::prelude::*;
use rustix::fs::OFlags;
use tapstone_core::{
    Id,
    envelope::{self, Core},
    portable::{MAX_RECORD_BYTES, Member},
};

use crate::{
    files::digest,
    report::{Dimension, Findings, Place},
};

/// A bare bundle's manifest has no limit in the format.
const MAX_BARE_RECORD_BYTES: u64 = 4 << 30;
const MAX_DEPTH: usize = 16;

pub(crate) struct Tree {
    root: PathBuf,
    /// Put before each path that is reported.
    shown_as: String,
    pub files: BTreeMap<String, u64>,
    pub folders: BTreeSet<String>,
    limit: u64,
}

pub(crate) fn open_plain(path: &Path) -> io::Result<File> {
    let file =
        File::options().read(true).custom_flags((OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32).open(path)?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a regular file")) }
}

pub(crate) fn read_within(file: File, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if file.metadata()?.len() > limit || file.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Err(io::Error::other(format!("it is over the limit of {} MiB for a record", limit >> 20)));
    }
    Ok(bytes)
}

impl Tree {
    /// `None` if it holds anything but files and folders.
    pub fn list(root: &Path, shown_as: &str, findings: &mut Findings) -> Option<Self> {
        // Without a final slash, which would make a link be followed.
        let root = root.components().collect();
        let mut tree = Self {
            root,
            shown_as: shown_as.into(),
            files: BTreeMap::new(),
            folders: BTreeSet::new(),
            limit: MAX_RECORD_BYTES,
        };
        let mut unlisted = vec![String::new()];
        while let Some(name) = unlisted.pop() {
            if let Err(error) = tree.add(&name, &mut unlisted) {
                return tree.fail(Dimension::Artifacts, "UNEXPECTED_FILE", &name, error, findings);
            }
        }
        Some(tree)
    }

    fn add(&mut self, name: &str, unlisted: &mut Vec<String>) -> io::Result<()> {
        let path = if name.is_empty() { self.root.clone() } else { self.root.join(name) };
        let found = path.symlink_metadata()?;
        if found.is_file() && !name.is_empty() {
            self.files.insert(name.into(), found.len());
        } else if found.is_dir() && name.matches('/').count() < MAX_DEPTH {
            self.folders.extend((!name.is_empty()).then(|| name.into()));
            for entry in fs::read_dir(path)? {
                unlisted.push(Path::new(name).join(entry?.file_name()).to_string_lossy().into_owned());
            }
        } else {
            return Err(io::Error::other("it is a link or a special file, or is nested too deeply"));
        }
        Ok(())
    }

    pub fn without_record_limit(self) -> Self {
        Self { limit: MAX_BARE_RECORD_BYTES, ..self }
    }

    pub fn within(&self, folder: &str) -> Self {
        let prefix = format!("{folder}/");
        let inner = |name: &String| name.strip_prefix(&prefix).map(String::from);
        Self {
            root: self.root.join(folder),
            shown_as: format!("{}{prefix}", self.shown_as),
            files: self.files.iter().filter_map(|(name, len)| Some((inner(name)?, *len))).collect(),
            folders: self.folders.iter().filter_map(inner).collect(),
            limit: self.limit,
        }
    }

    /// Always `None`, so that a caller can stop with it.
    pub fn fail<T>(
        &self,
        dimension: Dimension,
        code: &'static str,
        name: &str,
        problem: impl ToString,
        findings: &mut Findings,
    ) -> Option<T> {
        findings.fail(dimension, code, Place::File(&format!("{}{name}", self.shown_as)), problem);
        None
    }

    pub fn require(
        &self,
        holds: bool,
        dimension: Dimension,
        name: &str,
        otherwise: &str,
        findings: &mut Findings,
    ) -> Option<()> {
        if holds { Some(()) } else { self.fail(dimension, "RECORDS_DISAGREE", name, otherwise, findings) }
    }

    pub fn open(&self, name: &str) -> io::Result<File> {
        if self.files.contains_key(name) {
            open_plain(&self.root.join(name))
        } else {
            Err(io::Error::other("it is missing"))
        }
    }

    pub fn read(&self, name: &str, dimension: Dimension, findings: &mut Findings) -> Option<Vec<u8>> {
        match self.open(name).and_then(|file| read_within(file, self.limit)) {
            Ok(bytes) => Some(bytes),
            Err(error) => self.fail(dimension, "UNREADABLE_FILE", name, error, findings),
        }
    }

    /// A record and its recomputed identity, which must be `named` if that is given.
    pub fn record<T: Core>(
        &self,
        name: &str,
        named: Option<Id>,
        dimension: Dimension,
        findings: &mut Findings,
    ) -> Option<(Id, T)> {
        match envelope::open(&self.read(name, dimension, findings)?) {
            Ok((id, _)) if named.is_some_and(|named| named != id) => self.fail(
                dimension,
                "HASH_MISMATCH",
                name,
                format!("its identity is {id}, not the one that it is listed under"),
                findings,
            ),
            Ok(record) => Some(record),
            Err(error) => self.fail(dimension, "INVALID_RECORD", name, error, findings),
        }
    }

    /// The files must be exactly `expected`.
    pub fn has_only(&self, expected: &BTreeSet<String>, findings: &mut Findings) -> Option<()> {
        let before = findings.count();
        for name in self.files.keys().filter(|name| !expected.contains(*name)) {
            self.fail::<()>(Dimension::Artifacts, "UNEXPECTED_FILE", name, "nothing lists it", findings);
        }
        for name in expected.iter().filter(|name| !self.files.contains_key(*name)) {
            self.fail::<()>(Dimension::Artifacts, "FILE_MISSING", name, "it is listed, and is not here", findings);
        }
        (findings.count() == before).then_some(())
    }

    /// The folders must be exactly those that hold files, and `also` these.
    pub fn has_no_spare_folder(&self, also: &[&str], findings: &mut Findings) -> Option<()> {
        let parents = self.files.keys().flat_map(|name| name.match_indices('/').map(|(at, _)| &name[..at]));
        let (expected, found): (BTreeSet<&str>, BTreeSet<&str>) =
            (parents.chain(also.iter().copied()).collect(), self.folders.iter().map(|name| &**name).collect());
        match expected.symmetric_difference(&found).next() {
            Some(name) if found.contains(name) => {
                self.fail(Dimension::Artifacts, "UNEXPECTED_FILE", name, "it is an empty folder", findings)
            }
            Some(name) => {
                self.fail(Dimension::Artifacts, "FILE_MISSING", name, "this folder must exist, even if empty", findings)
            }
            None => Some(()),
        }
    }

    pub fn have_their_hashes(&self, members: &[Member], findings: &mut Findings) -> Option<()> {
        let is_intact = |member: &Member| {
            self.open(&member.path)
                .and_then(|file| digest(&file))
                .map(|found| (found.id(), found.count()) == (member.content_identity, member.byte_count))
        };
        let before = findings.count();
        for (member, intact) in members.iter().zip(members.par_iter().map(is_intact).collect::<Vec<_>>()) {
            match intact {
                Ok(true) => None::<()>,
                Ok(false) => self.fail(
                    Dimension::Artifacts,
                    "ARTIFACT_ALTERED",
                    &member.path,
                    "it does not have its listed hash and length",
                    findings,
                ),
                Err(error) => self.fail(Dimension::Artifacts, "UNREADABLE_FILE", &member.path, error, findings),
            };
        }
        (findings.count() == before).then_some(())
    }

    /// The files must be `members`, intact, and the `envelope` that lists them.
    pub fn has_members(&self, envelope: &str, members: &[Member], findings: &mut Findings) -> Option<()> {
        self.has_only(&members.iter().map(|member| member.path.clone()).chain([envelope.into()]).collect(), findings)?;
        self.have_their_hashes(members, findings)
    }
}
