//! A source that somebody declares, and the fields of the record that is made from it.

use std::path::PathBuf;

use serde::Serialize;
use serde_json::{Map, Value};
use tapstone_core::Id;

use crate::{
    Error, at,
    files::{hash_file, real_path},
    record::{Record, seal},
    time,
};

#[derive(Clone, Debug)]
pub enum Content {
    Bytes(Vec<u8>),
    File(PathBuf),
}

/// A source to record, which must have a URL, content, or both.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Source {
    pub source_url: Option<String>,
    #[serde(skip)]
    pub content: Option<Content>,
    /// If set, a [`Content::File`] must lie in this folder once links are followed. The check is not a sandbox.
    #[serde(skip)]
    pub content_root: Option<PathBuf>,
    /// `url`, `search`, `scrape`, `file` or `manual`. The default is `url`.
    pub kind: Option<String>,
    pub tool: Option<String>,
    pub query: Option<String>,
    pub title: Option<String>,
    pub claim: Option<String>,
    pub snippet: Option<String>,
    pub archived_url: Option<String>,
    /// The path of the content, relative to the ledger's folder.
    pub path: Option<String>,
    pub session_id: Option<String>,
    pub extra: Option<Map<String, Value>>,
}

impl Source {
    /// Returns the record's fields before it is sealed. Fails if they break provtrail's schema.
    pub fn fields(&self) -> Result<Map<String, Value>, Error> {
        let content_hash = match (&self.content, &self.content_root) {
            (Some(Content::File(file)), Some(root)) if !real_path(file, 0).starts_with(real_path(root, 0)) => {
                return Err(Error::Rejected(format!("{} is outside {}", file.display(), root.display())));
            }
            (Some(Content::File(file)), _) => Some(hash_file(file).map_err(at(file))?),
            (Some(Content::Bytes(bytes)), _) => Some(Id::of(bytes)),
            (None, _) => None,
        };
        self.fields_with(content_hash)
    }

    /// Works as [`Self::fields`], for content that the caller has hashed.
    pub fn fields_with(&self, content_hash: Option<Id>) -> Result<Map<String, Value>, Error> {
        let Ok(Value::Object(mut fields)) = serde_json::to_value(self) else {
            unreachable!("strings and JSON make an object")
        };
        fields.retain(|key, value| !value.is_null() && (key != "source_url" || value != ""));
        fields.entry("kind").or_insert("url".into());
        fields.extend(content_hash.map(|hash| ("content_hash".into(), hash.to_string().into())));
        fields.insert("captured_at".into(), time::now().into());
        let line = Value::from(seal(fields.clone(), None)?.0).to_string();
        match Record::read(line.as_bytes(), None).and_then(|record| record.flaws.concat().into_iter().next()) {
            Some((_, flaw)) => Err(Error::Rejected(format!("the source was not added: {flaw}"))),
            None => Ok(fields),
        }
    }
}
