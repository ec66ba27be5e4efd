//! The resources `provenance://KIND/IDENTITY`. Each identity is computed again from the bytes that are read.

use std::{
    fs,
    io::{self, Read},
};

use tapstone_analysis::{Entry, Filter, Reader, RecordCursor, VerifiedReader};
use tapstone_core::{
    Artifact, Derivation, DerivedEvent, Id, Retention,
    envelope::{self, Core, Kind},
    event::{Finalize, Typed},
    package::custody_path,
    portable::MAX_RECORD_BYTES,
    provenance::{Custody, Manifest, Scope},
};

use crate::{Error, Options, answers::DigestOnly, refuse};

pub(crate) const KINDS: [&str; 4] = ["event", "artifact", "manifest", "custody"];
/// In base64, a page of this size is about as much as a client passes on to its model.
const PAGE_BYTES: u64 = 24 << 10;
/// A record is of no use in parts, so it comes whole up to this size.
const MAX_WHOLE_RECORD_BYTES: u64 = 256 << 10;
/// The number of bytes on each side of a page that are searched for a secret that reaches into the page.
const MASKING_MARGIN: u64 = 256 << 10;
const ENTRIES_PER_PAGE: usize = 30;
const EVENTS_PER_ENTRY: usize = 4;

pub(crate) struct ResourcePage {
    pub bytes: Vec<u8>,
    /// Whether the page is a whole JSON record, and not a blob or one page of several.
    pub is_json: bool,
    pub next_uri: Option<String>,
}

pub(crate) fn uri(kind: &str, id: Id) -> String {
    format!("provenance://{kind}/{id}")
}

pub(crate) fn kind_of(options: &Options, reader: &mut Reader, id: Id) -> Result<&'static str, Error> {
    match reader.event_naming(id)? {
        Some(derived) => Ok(if derived.id == id { "event" } else { "artifact" }),
        None if find_exported::<Custody>(options, id).is_some() => Ok("custody"),
        None => manifest(options, reader, id).map(|_| "manifest"),
    }
}

pub(crate) fn read(options: &Options, uri: &str) -> Result<ResourcePage, Error> {
    let (name, offset) = uri.split_once("?offset=").unwrap_or((uri, "0"));
    let parts = name.strip_prefix("provenance://").and_then(|rest| rest.split_once('/'));
    let id = parts.and_then(|(_, id)| id.replace("%3A", ":").parse().ok());
    let (Some((kind, _)), Some(id), Ok(offset)) = (parts, id, offset.parse::<u64>()) else {
        return refuse(
            "a resource is provenance://KIND/sha256:HEX, where KIND is event, artifact, manifest or custody",
        );
    };
    let mut reader = Reader::open(&options.ledger, drop)?;
    let unknown = || Error::Refused(format!("there is no {kind} {id}"));
    let whole = |bytes: Vec<u8>| (Box::new(io::Cursor::new(bytes)) as Box<dyn Read + Send>, true);
    let (mut bytes, is_json) = match kind {
        "event" => whole(
            envelope::seal(&reader.event_naming(id)?.filter(|derived| derived.id == id).ok_or_else(unknown)?.event)?
                .bytes,
        ),
        "manifest" => whole(manifest(options, &mut reader, id)?),
        "custody" => whole(find_exported::<Custody>(options, id).ok_or_else(unknown)?),
        "artifact" => {
            let derived = reader.event_naming(id)?.filter(|derived| derived.id != id).ok_or_else(unknown)?;
            match derived.artifacts.iter().find(|(_, artifact)| artifact.id == id) {
                None => whole(derived.facts),
                Some(&(_, artifact)) => match reader.open_content_by_id(id) {
                    Ok(content) => (content, false),
                    Err(tapstone_analysis::Error::Missing(_)) if artifact.retention == Retention::DigestOnly => {
                        whole(digest_only(artifact))
                    }
                    Err(tapstone_analysis::Error::Erased(_)) => whole(digest_only(artifact)),
                    Err(error) => return Err(error.into()),
                },
            }
        }
        _ => return Err(unknown()),
    };
    let length = if is_json { MAX_WHOLE_RECORD_BYTES } else { PAGE_BYTES };
    // The bytes before the page are masked with it. That includes the artifact's start if it is near, which matters
    // because the artifact may be compressed.
    let before = if is_json { 0 } else { offset.min(MASKING_MARGIN) };
    io::copy(&mut bytes.by_ref().take(offset - before), &mut io::sink())?;
    let mut around = Vec::new();
    bytes.take(before + length + MASKING_MARGIN).read_to_end(&mut around)?;
    if !is_json {
        reader.redactor.blank(&mut around);
    }
    let next_uri = (around.len() as u64 > before + length).then(|| format!("{name}?offset={}", offset + length));
    let page = around.into_iter().skip(before as usize).take(length as usize).collect();
    Ok(ResourcePage { bytes: page, is_json: is_json && offset == 0 && next_uri.is_none(), next_uri })
}

fn digest_only(artifact: Artifact) -> Vec<u8> {
    let stand_in =
        DigestOnly { content_identity: artifact.id, byte_count: artifact.len, retention: Retention::DigestOnly };
    serde_json::to_vec(&stand_in).expect("plain data encodes as JSON")
}

/// Returns the manifest or custody record with identity `id`, if an export in the export folder has it.
fn find_exported<T: Core>(options: &Options, id: Id) -> Option<Vec<u8>> {
    let names = if T::KIND == Kind::CUSTODY {
        vec![custody_path("custody", id)]
    } else {
        vec!["manifest.json".into(), "evidence/manifest.json".into()]
    };
    let files = fs::read_dir(&options.exports)
        .ok()?
        .flatten()
        .flat_map(|export| names.iter().map(move |name| export.path().join(name)));
    let small = files.filter(|file| file.metadata().is_ok_and(|file| file.is_file() && file.len() <= MAX_RECORD_BYTES));
    small
        .filter_map(|file| fs::read(file).ok())
        .find(|bytes| envelope::open::<T>(bytes).is_ok_and(|(found, _)| found == id))
}

fn manifest(options: &Options, reader: &mut Reader, id: Id) -> Result<Vec<u8>, Error> {
    if let Some(bytes) = find_exported::<Manifest>(options, id) {
        return Ok(bytes);
    }
    for entry in reader
        .non_exchanges()?
        .iter()
        .filter(|entry| matches!(entry, Entry::Event(event) if event.operation == Finalize::OPERATION))
    {
        let finalized: Finalize = reader.outline(entry)?.get().unwrap_or_default();
        if let Some((first, last)) =
            finalized.first_seq.zip(finalized.last_seq).filter(|_| finalized.identity == Some(id))
        {
            let mut verified = VerifiedReader::open(&options.ledger, drop)?;
            let is_open = finalized.scope == Some(Scope::Open);
            let sealed = envelope::seal(&tapstone_export::manifest_of(&mut verified, first, last, is_open)?)?;
            return if sealed.identity == id {
                Ok(sealed.bytes)
            } else {
                refuse("content has been erased since, so that manifest cannot be made again")
            };
        }
    }
    refuse(format!("the ledger knows nothing by the identity {id}"))
}

/// An event, with the `seq` of its record.
pub(crate) type ListedEvent = (u64, DerivedEvent);

/// Returns the events of the newest entries before `cursor`, and the cursor of the next page.
pub(crate) fn list(options: &Options, cursor: Option<u64>) -> Result<(Vec<ListedEvent>, Option<u64>), Error> {
    let mut reader = Reader::open(&options.ledger, drop)?;
    let filter = Filter { before: cursor, ..Default::default() };
    let mut entries = reader.newest(&filter, ENTRIES_PER_PAGE + 1)?;
    entries.extend(
        reader.non_exchanges()?.into_iter().filter(|entry| matches!(entry, Entry::Event(_)) && filter.covers(entry)),
    );
    entries.sort_by_key(|entry| std::cmp::Reverse(entry.seq()));
    let next = (entries.len() > ENTRIES_PER_PAGE).then(|| entries[ENTRIES_PER_PAGE - 1].seq());
    let mut records = Vec::new();
    for entry in entries.iter().take(ENTRIES_PER_PAGE) {
        let detail = reader.outline(entry)?;
        let mut cursor = RecordCursor::new(&detail);
        let mut derivation = Derivation::default();
        let full = records.len() + EVENTS_PER_ENTRY;
        while records.len() < full
            && let Some(record) = cursor.next(&mut reader)?
        {
            let derived = derivation.next(&record)?;
            if !record.is_piece() {
                records.push((record.anchor().seq, derived));
            }
        }
    }
    Ok((records, next))
}
