//! Appending one of provtrail's sources.

use std::{fs::File, path::Path};

use serde_json::{Map, Value, json};
use tapstone_adapters::credentials::Masker;
use tapstone_core::{
    Anchor, Artifact, Id,
    event::{self, Typed},
};
use tapstone_provtrail::{Content, Source};
use tapstone_store::{Clock, Ledger};

use crate::{
    declaration::{hash_and_spool, without_secrets},
    error::{Error, at, refuse},
};

/// Appends a DECLARED event and keeps the content. Returns the source as provtrail prints one.
pub fn add_source(root: &Path, source: &Source) -> Result<Map<String, Value>, Error> {
    let mut source = source.clone();
    for url in [&mut source.source_url, &mut source.archived_url].into_iter().flatten() {
        *url = String::from_utf8_lossy(&Masker::default().urls(url.as_bytes())).into_owned();
    }
    if source.session_id.as_ref().is_some_and(|session| session.len() > 255) {
        return refuse("a session id has at most 255 bytes");
    }
    source.session_id = source.session_id.map(without_secrets);
    // Validate the fields before anything is stored. A placeholder hash is enough for that.
    source.fields_with(source.content.as_ref().map(|_| Id::of(b"")))?;
    let ledger = Ledger::create(root)?;
    let taken = source.content.as_ref().map(|content| match content {
        Content::Bytes(bytes) => hash_and_spool(&ledger, &bytes[..], false),
        Content::File(file) => hash_and_spool(&ledger, File::open(file).map_err(at(file))?, false),
    });
    let (content, kept) = taken.transpose()?.unzip();
    let mut fields = source.fields_with(content.map(|content| content.id))?;
    let bytes = Value::from(fields.clone()).to_string().into_bytes();
    let fields_artifact = Artifact::of(&bytes);
    let event =
        event::Source { kind: fields["kind"].as_str().map(String::from), fields: Some(fields_artifact), content };
    let event = event.entry(Clock::start().now());
    let contents = Vec::from_iter(kept.flatten().into_iter().chain([(fields_artifact.id, bytes.into())]));
    let appended = tapstone_store::append(&ledger, event, contents, source.session_id.as_deref())?;
    let Anchor { seq, record_hash: hash } = appended.head;
    let link = [
        ("seq", json!(seq)),
        ("record_hash", json!(hash)),
        ("id", format!("ev_{}", &hash.hex()[..16]).into()),
        ("event_identity", json!(appended.event)),
    ];
    fields.extend(link.map(|(key, value)| (key.into(), value)));
    Ok(fields)
}
