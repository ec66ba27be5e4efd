//! provtrail's sources, into a tapstone ledger and out of one.

use std::{collections::HashSet, fs::File, io::Write, path::Path};

use serde_json::{Map, Value, json};
use tapstone_adapters::{credentials::Masker, secrets::Scanner};
use tapstone_core::{
    Anchor, Artifact, EvidenceClass, Id,
    event::{self, Typed},
};
use tapstone_provtrail::{Content, Source, seal};
use tapstone_query::{Entry, Filter, Reader, Side, VerifiedReader};
use tapstone_store::{Clock, Ledger};

use super::handling::take_in;
use super::handling::without_secrets;
use crate::{
    Error,
    error::{at, refuse},
    evidence::secrets::refuse_secrets,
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
    source.session_id = source.session_id.map(without_secrets);
    // Checked before anything is stored. Which hash it has does not matter yet.
    source.fields_with(source.content.as_ref().map(|_| Id::of(b"")))?;
    let ledger = Ledger::create(root)?;
    let taken = source.content.as_ref().map(|content| match content {
        Content::Bytes(bytes) => take_in(&ledger, &bytes[..], false),
        Content::File(file) => take_in(&ledger, File::open(file).map_err(at(file))?, false),
    });
    let (content, kept) = taken.transpose()?.unzip();
    let mut fields = source.fields_with(content.map(|content| content.id))?;
    let bytes = Value::from(fields.clone()).to_string().into_bytes();
    let of_fields = Artifact::of(&bytes);
    let event = event::Source { kind: fields["kind"].as_str().map(String::from), fields: Some(of_fields), content };
    let entry = event.entry(Clock::start().now());
    let contents = Vec::from_iter(kept.flatten().into_iter().chain([(of_fields.id, bytes.into())]));
    let appended = tapstone_store::append(&ledger, vec![entry], &contents, source.session_id.as_deref())?[0];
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

/// Writes the sources and the answered exchanges to `file`, and their content to the folder `FILE-content` beside it.
/// Returns how many records that is. The content is exact, so this is refused if it would hold one of `secrets`.
pub fn write_provtrail(
    reader: &mut VerifiedReader,
    filter: &Filter,
    secrets: Option<&Scanner>,
    file: &Path,
) -> Result<u64, Error> {
    let stem = file.file_stem().unwrap_or_default().to_string_lossy();
    let folder = format!("{}-content", stem.replace([':', '\\'], "-"));
    let sources = if filter.picks_exchanges() { Vec::new() } else { tapstone_query::sources(reader, filter)? };
    let mut entries: Vec<u64> = sources.iter().map(|source| source.seq).collect();
    reader.each(filter, |_, entry| {
        entries.extend(entry.as_exchange().map(|exchange| exchange.seq));
        Ok::<_, Error>(())
    })?;
    refuse_secrets(reader, secrets, entries)?;
    let mut sources = sources.into_iter().peekable();
    publish_file(file, |out| {
        let stage = Stage::new(&file.with_file_name(&folder))?;
        let mut writer = Writer { out, file, folder, stage, head: None, written: HashSet::new() };
        reader.each(filter, |reader, entry| {
            while let Some(source) = sources.next_if(|source| source.seq < entry.seq()) {
                writer.source(reader, source)?;
            }
            writer.exchange(reader, &entry)
        })?;
        for source in sources {
            writer.source(reader, source)?;
        }
        let Some(head) = writer.head else { return refuse("no source and no answered exchange matches") };
        writer.stage.publish()?;
        Ok(head.seq)
    })
}

/// A provtrail file that is being written, with the folder of its content.
struct Writer<'a> {
    out: &'a mut (dyn Write + Send),
    file: &'a Path,
    folder: String,
    stage: Stage,
    head: Option<Anchor>,
    written: HashSet<Id>,
}

impl Writer<'_> {
    fn source(&mut self, reader: &mut Reader, mut source: tapstone_query::Source) -> Result<(), Error> {
        // A source whose fields were erased has nothing left to write.
        if !source.fields.contains_key("kind") {
            return Ok(());
        }
        let origin = json!({"evidence_class": EvidenceClass::Declared, "seq": source.seq, "observed": source.observed});
        if let Some(extra) = source.fields.entry("extra").or_insert(json!({})).as_object_mut() {
            extra.insert("tapstone".into(), origin);
        }
        self.record(reader, source.fields, source.content)
    }

    fn exchange(&mut self, reader: &mut Reader, entry: &Entry) -> Result<(), Error> {
        let Entry::Exchange(exchange) = entry else { return Ok(()) };
        let is_tunnel = exchange.method.as_deref() == Some("CONNECT");
        let Some(response) = reader.outline(entry)?.message(Side::Response).filter(|_| !is_tunnel) else {
            return Ok(());
        };
        let origin = json!({
            "evidence_class": EvidenceClass::Observed, "seq": exchange.seq, "exchange": exchange.id,
            "method": exchange.method, "status": exchange.status, "outcome": exchange.outcome,
            "replayed": exchange.replayed,
        });
        let fields = [
            ("captured_at", json!(exchange.time)),
            ("kind", json!("url")),
            ("tool", json!("tapstone")),
            ("source_url", json!(exchange.url)),
            ("content_hash", json!(response.body.id)),
            ("session_id", json!(exchange.session)),
            ("extra", json!({"tapstone": origin})),
        ];
        self.record(reader, fields.into_iter().map(|(key, value)| (key.into(), value)).collect(), Some(response.body))
    }

    fn record(
        &mut self,
        reader: &mut Reader,
        mut fields: Map<String, Value>,
        content: Option<Artifact>,
    ) -> Result<(), Error> {
        fields.retain(|key, value| key != "path" && !value.is_null());
        if let Some(content) = content
            && reader.holds(content)?
        {
            if self.written.insert(content.id) {
                self.stage.put(&content.id.hex(), reader.open_content(content)?)?;
            }
            fields.insert("path".into(), format!("{}/{}", self.folder, content.id.hex()).into());
        }
        let (record, anchor) = seal(fields, self.head)?;
        self.head = Some(anchor);
        writeln!(self.out, "{}", Value::from(record)).map_err(at(self.file))
    }
}
