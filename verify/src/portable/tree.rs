//! Lists and reads an untrusted folder of evidence. Only regular files that the listing found are ever opened.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use rayon::prelude::*;
use tapstone_core::{
    Id,
    envelope::{self, Core},
    limits::{self, HOW_TO_LIFT},
    portable::{MAX_FILES, MAX_MANIFEST_BYTES, MAX_RECORD_BYTES, MAX_TOTAL_RECORD_BYTES, Member},
};

use super::git_damage;
use crate::{
    code::Code,
    files::{digest, open_regular_file},
    findings::{Dimension, Findings, Place},
};

/// Room for as many paths of the format's length as there may be files.
const MAX_PATH_BYTES: usize = MAX_FILES * 100;
const MAX_DEPTH: usize = 16;

pub(crate) struct Tree {
    root: PathBuf,
    /// The prefix of each path in a violation.
    shown_as: String,
    pub files: BTreeMap<String, u64>,
    pub folders: BTreeSet<String>,
}

/// How much a listing has found, since all of it is held in memory.
#[derive(Default)]
struct ListingSize {
    entries: usize,
    path_bytes: usize,
    record_bytes: u64,
}

impl ListingSize {
    fn broken_limit(&self) -> Option<String> {
        if limits::are_lifted() {
            None
        } else if self.entries > MAX_FILES || self.path_bytes > MAX_PATH_BYTES {
            Some(format!(
                "it is over the limit of {MAX_FILES} files, with paths of 100 bytes on average; {HOW_TO_LIFT}"
            ))
        } else if self.record_bytes > MAX_TOTAL_RECORD_BYTES {
            Some(format!(
                "its records are over the limit of {} MiB in all; {HOW_TO_LIFT}",
                MAX_TOTAL_RECORD_BYTES >> 20
            ))
        } else {
            None
        }
    }
}

pub(crate) fn read_within(file: File, limit: u64) -> io::Result<Vec<u8>> {
    let advice = if limit == MAX_MANIFEST_BYTES { format!("; {HOW_TO_LIFT}") } else { String::new() };
    let too_large = || io::Error::other(format!("it is over the limit of {} MiB for this record{advice}", limit >> 20));
    let len = file.metadata()?.len();
    if len > limit {
        return Err(too_large());
    }
    let mut bytes = Vec::with_capacity(len as usize);
    file.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit { Err(too_large()) } else { Ok(bytes) }
}

/// Returns the message for an unexpected file. The format forbids even those that a file manager leaves behind.
pub(crate) fn unlisted(name: &str, otherwise: &'static str) -> &'static str {
    let file = name.rsplit('/').next().unwrap_or(name);
    if [".DS_Store", "Thumbs.db", "desktop.ini"].contains(&file) || file.starts_with("._") {
        return "Finder or Explorer left this hidden file, which is no part of the evidence; delete it and verify again";
    }
    otherwise
}

impl Tree {
    /// Lists `root`. Returns `None` if it holds anything but files and folders, or too many of them.
    pub fn list(root: &Path, shown_as: &str, findings: &mut Findings) -> Option<Self> {
        // Drop any final slash, which would cause a link to be followed.
        let root = root.components().collect();
        let mut tree = Self { root, shown_as: shown_as.into(), files: BTreeMap::new(), folders: BTreeSet::new() };
        let mut unlisted = vec![String::new()];
        let mut size = ListingSize::default();
        while let Some(name) = unlisted.pop() {
            if let Err(error) = tree.add(&name, &mut unlisted, &mut size) {
                return tree.fail(Dimension::Artifacts, Code::UnexpectedFile, &name, error, findings);
            }
            if let Some(problem) = size.broken_limit() {
                return tree.fail(Dimension::Artifacts, Code::OverLimit, "", problem, findings);
            }
        }
        Some(tree)
    }

    fn add(&mut self, name: &str, unlisted: &mut Vec<String>, size: &mut ListingSize) -> io::Result<()> {
        let is_root = name.is_empty();
        let path = if is_root { self.root.clone() } else { self.root.join(name) };
        let found = path.symlink_metadata()?;
        if found.is_file() && !is_root {
            self.files.insert(name.into(), found.len());
            if name.contains("/sha256/") && name.ends_with(".json") {
                size.record_bytes += found.len().min(MAX_RECORD_BYTES);
            }
            return Ok(());
        }
        if !found.is_dir() || name.matches('/').count() >= MAX_DEPTH {
            return Err(io::Error::other("it is a link or a special file, or is nested too deeply"));
        }
        if !is_root {
            self.folders.insert(name.into());
        }
        for entry in fs::read_dir(path)? {
            let inner = format!("{name}{}{}", if is_root { "" } else { "/" }, entry?.file_name().display());
            size.entries += 1;
            size.path_bytes += inner.len();
            if size.broken_limit().is_some() {
                break;
            }
            unlisted.push(inner);
        }
        Ok(())
    }

    pub fn within(&self, folder: &str) -> Self {
        let prefix = format!("{folder}/");
        let inner = |name: &String| name.strip_prefix(&prefix).map(String::from);
        Self {
            root: self.root.join(folder),
            shown_as: format!("{}{prefix}", self.shown_as),
            files: self.files.iter().filter_map(|(name, len)| Some((inner(name)?, *len))).collect(),
            folders: self.folders.iter().filter_map(inner).collect(),
        }
    }

    /// Adds a violation and returns `None`, so that the caller can return the result directly.
    pub fn fail<T>(
        &self,
        dimension: Dimension,
        code: Code,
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
        if holds { Some(()) } else { self.fail(dimension, Code::RecordsDisagree, name, otherwise, findings) }
    }

    pub fn open(&self, name: &str) -> io::Result<File> {
        if self.files.contains_key(name) {
            open_regular_file(&self.root.join(name))
        } else {
            Err(io::Error::other("it is missing"))
        }
    }

    pub fn read(&self, name: &str, dimension: Dimension, findings: &mut Findings) -> Option<Vec<u8>> {
        self.read_up_to(MAX_RECORD_BYTES, name, dimension, findings)
    }

    pub fn read_up_to(&self, limit: u64, name: &str, dimension: Dimension, findings: &mut Findings) -> Option<Vec<u8>> {
        match self.open(name).and_then(|file| read_within(file, limit)) {
            Ok(bytes) => Some(bytes),
            Err(error) => self.fail(dimension, Code::UnreadableFile, name, error, findings),
        }
    }

    /// Reads a record and recomputes its identity, which must equal `named` if that is given.
    pub fn record<T: Core>(
        &self,
        name: &str,
        named: Option<Id>,
        dimension: Dimension,
        findings: &mut Findings,
    ) -> Option<(Id, T)> {
        self.parse(&self.read(name, dimension, findings)?, name, named, dimension, findings)
    }

    /// Works as [`Self::record`], for a file that has been read. Reading it twice could give other bytes.
    pub fn parse<T: Core>(
        &self,
        bytes: &[u8],
        name: &str,
        named: Option<Id>,
        dimension: Dimension,
        findings: &mut Findings,
    ) -> Option<(Id, T)> {
        match envelope::open(bytes) {
            Ok((id, _)) if named.is_some_and(|named| named != id) => self.fail(
                dimension,
                Code::HashMismatch,
                name,
                format!("its identity is {id}, not the one that it is listed under"),
                findings,
            ),
            Ok(record) => Some(record),
            Err(_) if git_damage::is_converted_record(bytes) => {
                self.fail(dimension, Code::InvalidRecord, name, git_damage::LINE_ENDS, findings)
            }
            Err(error) => self.fail(dimension, Code::InvalidRecord, name, error, findings),
        }
    }

    /// Checks that the files are exactly `expected`.
    pub fn check_file_list(&self, expected: impl IntoIterator<Item = String>, findings: &mut Findings) -> Option<()> {
        let before = findings.count();
        let mut listed = HashSet::new();
        for name in expected {
            if let Some((found, _)) = self.files.get_key_value(&name) {
                listed.insert(found);
            } else {
                self.fail::<()>(
                    Dimension::Artifacts,
                    Code::FileMissing,
                    &name,
                    "it is listed, and is not here",
                    findings,
                );
            }
        }
        for name in self.files.keys().filter(|name| !listed.contains(name)) {
            self.fail::<()>(
                Dimension::Artifacts,
                Code::UnexpectedFile,
                name,
                unlisted(name, "nothing lists it"),
                findings,
            );
        }
        (findings.count() == before).then_some(())
    }

    /// Checks that the folders are exactly those that hold files, plus those in `also`.
    pub fn check_folder_list(&self, also: &[&str], findings: &mut Findings) -> Option<()> {
        let parents = self.files.keys().flat_map(|name| name.match_indices('/').map(|(at, _)| &name[..at]));
        let mut expected: BTreeSet<&str> = also.iter().copied().collect();
        expected.extend(parents);
        let found: BTreeSet<&str> = self.folders.iter().map(String::as_str).collect();
        match expected.symmetric_difference(&found).next() {
            Some(name) if found.contains(name) => {
                self.fail(Dimension::Artifacts, Code::UnexpectedFile, name, "it is an empty folder", findings)
            }
            Some(name) => self.fail(Dimension::Artifacts, Code::FileMissing, name, git_damage::EMPTY_FOLDER, findings),
            None => Some(()),
        }
    }

    pub fn check_hashes(&self, members: &[Member], findings: &mut Findings) -> Option<()> {
        let is_intact = |member: &Member| {
            self.open(&member.path)
                .and_then(|file| digest(&file))
                .map(|found| (found.id(), found.count()) == (member.content_identity, member.byte_count))
        };
        let before = findings.count();
        for (member, intact) in members.iter().zip(members.par_iter().map(is_intact).collect::<Vec<_>>()) {
            match intact {
                Ok(true) => None::<()>,
                Ok(false) if self.open(&member.path).is_ok_and(|file| git_damage::is_converted(file, member)) => self
                    .fail(Dimension::Artifacts, Code::ArtifactAltered, &member.path, git_damage::LINE_ENDS, findings),
                Ok(false) => self.fail(
                    Dimension::Artifacts,
                    Code::ArtifactAltered,
                    &member.path,
                    "it does not have its listed hash and length",
                    findings,
                ),
                Err(error) => self.fail(Dimension::Artifacts, Code::UnreadableFile, &member.path, error, findings),
            };
        }
        (findings.count() == before).then_some(())
    }

    /// Checks that the files are exactly `members` and the `envelope` that lists them, and that each member is intact.
    pub fn check_members(&self, envelope: &str, members: &[Member], findings: &mut Findings) -> Option<()> {
        self.check_file_list(members.iter().map(|member| member.path.clone()).chain([envelope.into()]), findings)?;
        self.check_hashes(members, findings)
    }
}
