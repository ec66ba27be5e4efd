//! provtrail's sources, into a tapstone ledger and out of one.

use std::{collections::HashSet, fs::File, path::Path};

use serde_json::{Map, Value, json};
use tapstone_adapters::mask::Masker;
use tapstone_core::{
    Artifact, Claim, Draft,
    operations::{ACTOR, SOURCE},
};
use tapstone_provtrail::{Content, Source, seal};
use tapstone_query::{Entry, Filter, Reader, Side};
use tapstone_store::{Clock, Ledger};

use crate::{
    Error, at,
    handling::take_in,
    refuse,
    stage::{Stage, publish_file},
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
    // Checked before anything is stored. Which hash it has does not matter yet.
    source.fields_with(source.content.as_ref().map(|_| tapstone_core::Id::of(b"")))?;
    let ledger = Ledger::create(root)?;
    let taken = source.content.as_ref().map(|content| match content {
        Content::Bytes(bytes) => take_in(&ledger, &bytes[..], false),
        Content::File(file) => take_in(&ledger, File::open(file).map_err(at(file))?, false),
    });
    let (content, kept) = taken.transpose()?.unzip();
    let mut fields = source.fields_with(content.map(|content| content.id))?;
    let bytes = Value::from(fields.clone()).to_string().into_bytes();
    let (of_fields, kind) = (Artifact::of(&bytes), fields["kind"].as_str().map(String::from));
    let draft = Draft::new(SOURCE, ACTOR, Clock::start().now()).claim("kind", Claim::new(kind));
    let entry = draft.output("fields", of_fields).output("content", content).finish();
    let contents = Vec::from_iter(kept.flatten().into_iter().chain([(of_fields.id, bytes.into())]));
    let appended = tapstone_store::append(&ledger, vec![entry], &contents, source.session_id.as_deref())?[0];
    let (seq, hash) = (appended.head.seq, appended.head.record_hash);
    let link = [
        ("seq", json!(seq)),
        ("record_hash", json!(hash)),
        ("id", format!("ev_{}", &hash.hex()[..16]).into()),
        ("event_identity", json!(appended.event)),
    ];
    fields.extend(link.map(|(key, value)| (key.into(), value)));
    Ok(fields)
}

/// Writes the sources and the answered exchanges to `file`, and their content to the folder `FILE-content` beside it.
/// Returns how many records that is.
pub fn export_provtrail(reader: &mut Reader, filter: &Filter, file: &Path) -> Result<u64, Error> {
    let folder =
        format!("{}-content", file.file_stem().unwrap_or_default().to_string_lossy().replace([':', '\\'], "-"));
    let mut sources =
        if filter.picks_exchanges() { Vec::new() } else { reader.sources(filter)? }.into_iter().peekable();
    publish_file(file, |out| {
        let (mut stage, mut head, mut written) = (Stage::new(&file.with_file_name(&folder))?, None, HashSet::new());
        let mut write = |reader: &mut Reader, mut fields: Map<String, Value>, content: Option<Artifact>| {
            fields.retain(|key, value| key != "path" && !value.is_null());
            if let Some(content) = content
                .map(|content| reader.holds(content).map(|is_held| is_held.then_some(content)))
                .transpose()?
                .flatten()
            {
                if written.insert(content.id) {
                    stage.put(&content.id.hex(), reader.open_content(content)?)?;
                }
                fields.insert("path".into(), format!("{folder}/{}", content.id.hex()).into());
            }
            let (record, anchor) = seal(fields, head)?;
            head = Some(anchor);
            writeln!(out, "{}", Value::from(record)).map_err(at(file))
        };
        let mut write_sources =
            |reader: &mut Reader, before: u64, write: &mut dyn FnMut(&mut Reader, _, _) -> Result<(), Error>| {
                while let Some(mut source) = sources.next_if(|source| source.seq < before) {
                    let extra = source.fields.entry("extra").or_insert(json!({}));
                    extra["tapstone"] =
                        json!({"evidence_class": "DECLARED", "seq": source.seq, "observed": source.observed});
                    if source.fields.contains_key("kind") {
                        write(reader, source.fields, source.content)?;
                    }
                }
                Ok::<_, Error>(())
            };
        reader.each(filter, |reader, entry| {
            write_sources(reader, entry.seq(), &mut write)?;
            let Entry::Exchange(exchange) = &entry else { return Ok(()) };
            let Some(response) = reader.detail(&entry)?.message(Side::Response).filter(|_| exchange.method.as_deref() != Some("CONNECT")) else { return Ok(()) };
            let extra = json!({"evidence_class": "OBSERVED", "seq": exchange.seq, "exchange": exchange.id, "method": exchange.method,
                "status": exchange.status, "outcome": exchange.outcome, "replayed": exchange.replayed});
            let fields = json!({"captured_at": exchange.time, "kind": "url", "tool": "tapstone", "source_url": exchange.url,
                "content_hash": response.body.id, "session_id": exchange.session, "extra": {"tapstone": extra}});
            write(reader, fields.as_object().cloned().unwrap_or_default(), Some(response.body))
        })?;
        write_sources(reader, u64::MAX, &mut write)?;
        let Some(head) = head else { return refuse("no source and no answered exchange matches") };
        stage.publish().map(|()| head.seq)
    })
}
