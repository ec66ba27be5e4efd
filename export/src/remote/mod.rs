//! Copies of ledgers in an S3 bucket or a folder. Each copy is under `<ledger id>/`, laid out as the ledger is on disk.

mod access;
mod backend;
mod folder;
mod pieces;
mod plan;
mod pull;
mod push;
#[cfg(feature = "s3")]
mod s3;
#[cfg(feature = "s3")]
mod s3_client;

use std::{collections::BTreeMap, io};

use self::{backend::Backend, folder::Folder};
use crate::{Error, error::refuse, platform::path_in_url};

pub use access::Access;
pub use pull::{Pulled, ledgers_at, pull};
pub use push::{Pushed, push};

pub struct Store {
    url: String,
    backend: Box<dyn Backend>,
}

/// Returns whether `text` is meant as a store's URL, and not as a path.
pub fn is_url(text: &str) -> bool {
    text.split_once("://").is_some_and(|(scheme, _)| scheme.bytes().all(|byte| byte.is_ascii_alphanumeric()))
}

impl Store {
    /// Opens `s3://BUCKET/PREFIX`, with the usual `AWS_*` variables, or `file:///PATH`. Nothing is contacted yet.
    #[cfg_attr(not(feature = "s3"), expect(unused_variables))]
    pub fn open(url: &str, access: &Access) -> Result<Self, Error> {
        let url = url.trim().trim_end_matches('/');
        let backend: Box<dyn Backend> = match url.split_once("://") {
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
        Ok(Self { url: url.into(), backend })
    }

    pub fn url_of(&self, folder: &str) -> String {
        format!("{}/{folder}", self.url).trim_end_matches('/').into()
    }

    fn failed(&self, name: &str) -> impl Fn(io::Error) -> Error + use<> {
        let url = self.url_of(name);
        move |problem| Error::Remote { url: url.clone(), problem: problem.to_string() }
    }
}

/// Returns a segment's or pack's name without its hash and extensions.
fn stem(name: &str) -> &str {
    name.split('.').next().unwrap_or(name)
}

fn is_ledger_id(name: &str) -> bool {
    name.len() == 32 && name.bytes().all(|digit| digit.is_ascii_hexdigit())
}

fn segments(files: &BTreeMap<String, u64>) -> impl Iterator<Item = &str> {
    files.keys().map(String::as_str).filter(|name| name.starts_with("events/"))
}
