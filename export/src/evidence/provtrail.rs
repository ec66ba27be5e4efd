//! Writing sources and exchanges as a plain provtrail file.

use std::{collections::HashSet, io::Write, path::Path};

use serde_json::{Map, Value, json};
use tapstone_adapters::secrets::Scanner;
use tapstone_analysis::{Direction, Entry, EntryCursor, Filter, Reader, Source, VerifiedReader};
use tapstone_core::{Anchor, Artifact, EvidenceClass, Id};
use tapstone_provtrail::seal;

use crate::{
    Error,
    error::{at, refuse},
    evidence::secrets::refuse_secrets,
    stage::{Stage, publish_file},
};

/// Writes the sources and the answered exchanges to `file`, and their content to the folder `FILE-content` beside it.
/// Returns the number of records. The content is exact, so this fails if the scanner `secrets` finds a secret in it.
pub fn write_provtrail(
    reader: &mut VerifiedReader,
    filter: &Filter,
    secrets: Option<&Scanner>,
    file: &Path,
) -> Result<u64, Error> {
    let stem = file.file_stem().unwrap_or_default().to_string_lossy();
    let folder = format!("{}-content", stem.replace([':', '\\'], "-"));
    let sources = if filter.picks_exchanges() { Vec::new() } else { tapstone_analysis::sources(reader, filter)? };
    let mut entries: Vec<u64> = sources.iter().map(|source| source.seq).collect();
    for entry in reader.entries(filter) {
        if let Entry::Exchange(exchange) = entry? {
            entries.push(exchange.seq);
        }
    }
    refuse_secrets(reader, secrets, entries)?;
    let mut sources = sources.into_iter().peekable();
    publish_file(file, |out| {
        let stage = Stage::new(&file.with_file_name(&folder))?;
        let mut writer = ProvtrailWriter { out, file, folder, stage, head: None, written: HashSet::new() };
        let mut entries = EntryCursor::new(filter);
        while let Some(entry) = entries.next(reader)? {
            while let Some(source) = sources.next_if(|source| source.seq < entry.seq()) {
                writer.source(reader, source)?;
            }
            writer.exchange(reader, &entry)?;
        }
        for source in sources {
            writer.source(reader, source)?;
        }
        let Some(head) = writer.head else { return refuse("no source and no answered exchange matches") };
        writer.stage.publish()?;
        Ok(head.seq)
    })
}

/// A provtrail file that is being written, with the folder of its content.
struct ProvtrailWriter<'a> {
    out: &'a mut (dyn Write + Send),
    file: &'a Path,
    folder: String,
    stage: Stage,
    head: Option<Anchor>,
    written: HashSet<Id>,
}

impl ProvtrailWriter<'_> {
    fn source(&mut self, reader: &mut Reader, mut source: Source) -> Result<(), Error> {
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
        let Some(response) = reader.outline(entry)?.message(Direction::Response).filter(|_| !is_tunnel) else {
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
            ("content_hash", json!(response.body.known().map(|body| body.id))),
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
