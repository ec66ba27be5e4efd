//! The links that open a viewer: two that last as long as it runs, and named ones that last until they are revoked.

use std::{
    fs,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use tapstone_core::{Id, Micros};
use tapstone_store::{platform, random_tag};

use crate::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Rights {
    Everything,
    Totals,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct NamedLink {
    pub name: String,
    pub rights: Rights,
    pub made: Micros,
}

/// The named links of one ledger, each in a file whose name is the hash of its token. The tokens are not kept.
#[derive(Clone)]
pub struct NamedLinks(PathBuf);

#[derive(Clone)]
pub(crate) struct Links {
    everything: String,
    totals: String,
    pub named: Option<NamedLinks>,
}

fn new_token() -> String {
    format!("{}{}", random_tag(), random_tag())
}

fn hash(text: &[u8]) -> String {
    const_hex::encode(Id::of(text).0)
}

fn read(file: &Path) -> io::Result<NamedLink> {
    Ok(serde_json::from_slice(&fs::read(file)?)?)
}

impl NamedLinks {
    /// Returns the links in `folder` that open the ledger, bundle or package at `subject`.
    pub fn of(folder: &Path, subject: &Path) -> Result<Self, Error> {
        let subject = subject.canonicalize().map_err(at(subject))?;
        Ok(Self(folder.join(&hash(subject.as_os_str().as_encoded_bytes())[..32])))
    }

    /// Makes a link, and returns its token.
    pub fn add(&self, name: &str, rights: Rights) -> Result<String, Error> {
        if self.list()?.iter().any(|link| link.name == name) {
            return Err(Error::Refused(format!("there is a link named {name:?}; revoke it, or choose another name")));
        }
        let token = new_token();
        let link = NamedLink { name: name.into(), rights, made: jiff::Timestamp::now().into() };
        let json = serde_json::to_vec(&link).map_err(io::Error::from)?;
        let file = self.0.join(hash(token.as_bytes()));
        platform::make_private_folder(&self.0).map_err(at(&self.0))?;
        let failed = |cause| tapstone_export::Error::File { path: file.clone(), cause };
        tapstone_export::publish_file(&file, |out| out.write_all(&json).map_err(failed))?;
        Ok(token)
    }

    pub fn revoke(&self, name: &str) -> Result<(), Error> {
        let mut files = self.files()?;
        files.retain(|(_, link)| link.name == name);
        if files.is_empty() {
            return Err(Error::Refused(format!("no link is named {name:?}; `tapstone ui --list-links` lists them")));
        }
        files.iter().try_for_each(|(file, _)| fs::remove_file(file).map_err(at(file)))
    }

    /// Returns the links, oldest first.
    pub fn list(&self) -> Result<Vec<NamedLink>, Error> {
        let mut links = Vec::from_iter(self.files()?.into_iter().map(|(_, link)| link));
        links.sort_by_key(|link| link.made);
        Ok(links)
    }

    fn files(&self) -> Result<Vec<(PathBuf, NamedLink)>, Error> {
        let entries = match fs::read_dir(&self.0) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.map_err(at(&self.0))?,
        };
        let paths = entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>().map_err(at(&self.0))?;
        let is_link = |path: &PathBuf| path.file_name().is_some_and(|name| name.len() == 2 * size_of::<Id>());
        paths.into_iter().filter(is_link).map(|path| Ok((path.clone(), read(&path).map_err(at(&path))?))).collect()
    }
}

fn at(path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| Error::File { path: path.into(), cause }
}

impl Links {
    pub fn new() -> Self {
        Self { everything: new_token(), totals: new_token(), named: None }
    }

    pub fn token(&self, rights: Rights) -> &str {
        if rights == Rights::Totals { &self.totals } else { &self.everything }
    }

    /// Looks a named link up each time, so that revoking it takes effect at once.
    pub fn rights_of(&self, token: &str) -> io::Result<Option<Rights>> {
        // Hashes are compared, so that the time taken says nothing about a token.
        let given = hash(token.as_bytes());
        let own = [Rights::Everything, Rights::Totals].into_iter().find(|it| hash(self.token(*it).as_bytes()) == given);
        let (None, Some(named)) = (own, &self.named) else { return Ok(own) };
        match read(&named.0.join(given)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            link => Ok(Some(link?.rights)),
        }
    }
}
