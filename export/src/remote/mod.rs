//! Copies of ledgers in an S3 bucket or a folder. Each copy is under `<ledger id>/`, laid out as the ledger is on disk.

mod access;
mod archive;
mod backend;
mod encryption;
mod folder;
mod pieces;
mod plan;
mod pull;
mod push;
mod restore;
#[cfg(feature = "s3")]
mod s3;
#[cfg(feature = "s3")]
mod s3_client;

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io::{self, Read},
    path::Path,
};

pub use access::Access;
pub use encryption::Keys;
pub use pull::{Pulled, Wanted, ledgers_at, pull};
pub use push::{Pushed, push};
pub use restore::{Mended, mend, restore};

use self::{backend::Backend, folder::Folder, pieces::stem};
use crate::{Error, error::refuse, platform::path_in_url};

pub struct Store {
    url: String,
    backend: Box<dyn Backend>,
    keys: Keys,
    /// The files that were listed or written in encrypted form, by their plain names.
    encrypted: RefCell<BTreeSet<String>>,
}

/// Returns whether `text` is meant as a store's URL, and not as a path.
pub fn is_url(text: &str) -> bool {
    text.split_once("://").is_some_and(|(scheme, _)| scheme.bytes().all(|byte| byte.is_ascii_alphanumeric()))
}

impl Store {
    /// Opens `s3://BUCKET/PREFIX`, with the usual `AWS_*` variables, or `file:///PATH`. Nothing is contacted yet.
    #[cfg_attr(not(feature = "s3"), expect(unused_variables))]
    pub fn open(url: &str, access: &Access, keys: Keys) -> Result<Self, Error> {
        let url = url.trim().trim_end_matches('/');
        let backend: Box<dyn Backend> = match url.split_once("://") {
            Some(("file", rest)) if rest.starts_with('~') => {
                return refuse("a shell does not expand ~ inside a URL; write file://$HOME/… instead");
            }
            Some(("file", rest)) => {
                let path = rest.strip_prefix("localhost").filter(|path| path.starts_with('/')).unwrap_or(rest);
                let path = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
                Box::new(Folder(path_in_url(&path).into()))
            }
            #[cfg(feature = "s3")]
            Some(("s3", place)) => {
                Box::new(s3::Bucket::open(place, access).map_err(|problem| Error::Remote { url: url.into(), problem })?)
            }
            #[cfg(not(feature = "s3"))]
            Some(("s3", _)) => return Err(Error::NotBuilt("s3")),
            _ if !is_url(url) => {
                return refuse(format!(
                    "{url:?} is not a store's URL; write file://{} for a folder, or s3://BUCKET/PREFIX",
                    std::path::absolute(url).unwrap_or_default().display()
                ));
            }
            _ => {
                return refuse(
                    "a store is s3://BUCKET/PREFIX or file:///PATH; for a server other than AWS, set AWS_ENDPOINT_URL too",
                );
            }
        };
        Ok(Self { url: url.into(), backend, keys, encrypted: RefCell::default() })
    }

    pub fn url_of(&self, folder: &str) -> String {
        format!("{}/{folder}", self.url).trim_end_matches('/').into()
    }

    /// Returns the files under `folder`. An encrypted file is listed with its plain name and length.
    fn list(&self, folder: &str) -> Result<BTreeMap<String, u64>, Error> {
        let mut files = BTreeMap::new();
        for (name, len) in self.backend.list(folder).map_err(self.failed(folder))? {
            let plain = encryption::plain_name_and_len(&name);
            self.encrypted.borrow_mut().extend(plain.map(|(name, _)| in_folder(folder, name)));
            let (name, len) = plain.unwrap_or((&name, len));
            files.insert(name.into(), len);
        }
        Ok(files)
    }

    fn is_encrypted(&self, folder: &str, name: &str) -> bool {
        self.encrypted.borrow().contains(&in_folder(folder, name))
    }

    fn stored_name(&self, folder: &str, name: &str, len: u64) -> String {
        let path = in_folder(folder, name);
        if self.is_encrypted(folder, name) { encryption::stored_name(&path, len) } else { path }
    }

    fn put(&self, folder: &str, name: &str, len: u64, bytes: &mut dyn Read) -> Result<(), Error> {
        let path = in_folder(folder, name);
        if !self.keys.encrypts() || !holds_content(name) {
            return self.backend.put(&path, bytes).map_err(self.failed(&path));
        }
        let put =
            self.keys.encrypt(bytes).and_then(|mut it| self.backend.put(&encryption::stored_name(&path, len), &mut it));
        put.map_err(self.failed(&path))?;
        self.encrypted.borrow_mut().insert(path);
        Ok(())
    }

    /// Downloads a file to `out`. An encrypted one passes through a temporary file in `scratch`.
    fn get(&self, folder: &str, name: &str, len: u64, out: &mut File, scratch: &Path) -> Result<(), Error> {
        let stored = self.stored_name(folder, name, len);
        if !self.is_encrypted(folder, name) {
            return self.backend.get(&stored, Some(len), out).map_err(self.failed(&stored));
        }
        let mut encrypted = tempfile::tempfile_in(scratch).map_err(crate::error::at(scratch))?;
        self.backend.get(&stored, None, &mut encrypted).map_err(self.failed(&stored))?;
        self.keys
            .decrypt(encrypted, len, out)
            .or_else(|problem| refuse(format!("cannot decrypt {}: {problem}", self.url_of(&stored))))
    }

    fn delete(&self, folder: &str, name: &str, len: u64) -> Result<(), Error> {
        let stored = self.stored_name(folder, name, len);
        self.backend.delete(&stored).map_err(self.failed(&stored))
    }

    fn failed(&self, name: &str) -> impl Fn(io::Error) -> Error + use<> {
        let url = self.url_of(name);
        move |problem| Error::Remote { url: url.clone(), problem: problem.to_string() }
    }
}

fn in_folder(folder: &str, name: &str) -> String {
    format!("{folder}/{name}").trim_matches('/').into()
}

/// Returns whether a file of a copy may hold content. Only the chain and empty notes do not.
fn holds_content(name: &str) -> bool {
    name != "FORMAT" && !["events/", "runs/", pieces::NOTES].iter().any(|folder| name.starts_with(folder))
}

fn is_ledger_id(name: &str) -> bool {
    name.len() == 32 && name.bytes().all(|digit| digit.is_ascii_hexdigit())
}

fn segments(files: &BTreeMap<String, u64>) -> impl Iterator<Item = &str> {
    files.keys().map(String::as_str).filter(|name| name.starts_with("events/"))
}
