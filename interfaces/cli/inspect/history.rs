//! `tapstone history`.

use tapstone_adapters::terminal;
use tapstone_analysis::{Entry, EventJson, Reader, unless_erased};
use tapstone_config::Settings;
use tapstone_core::{Artifact, Derivation, Id, Record, Retention, event::Event};

use crate::{exit::Result, flags::Listing, open::with_reader};

const MAX_TEXT_CHARS: usize = 4096;

pub fn main(settings: &Settings, args: &Listing) -> Result {
    let filter = args.filters.read()?;
    with_reader(settings, |reader, out| {
        for entry in
            reader.non_exchanges()?.iter().filter(|entry| matches!(entry, Entry::Event(_)) && filter.covers(entry))
        {
            let record = &reader.outline(entry)?.records[0];
            if args.json {
                terminal::json(out, &EventJson::of(record, &mut Derivation::default())?)?;
            } else {
                let seq = record.anchor().seq;
                let time = terminal::local_time(record.time);

                let line = format!(
                    "{seq:>6}  {time}  {}  {:<17}  {}",
                    record.class.word(),
                    record.operation,
                    details(reader, record)?
                );
                writeln!(out, "{}", terminal::inline(line.trim_end()))?;
            }
        }
        Ok(())
    })
}

fn details(reader: &mut Reader, record: &Record) -> Result<String> {
    let id = |id: Option<Id>| id.map(|id| id.to_string());
    let parts = match record.typed() {
        Event::LedgerCreated(created) => vec![created.ledger],
        Event::Export(export) => vec![export.format, id(export.identity), text_of(reader, export.destination)?],
        Event::Finalize(finalized) => vec![id(finalized.identity)],
        Event::TransferSent(sent) => vec![id(sent.identity), text_of(reader, sent.destination)?],
        Event::TransferReceived(received) => vec![id(received.identity), text_of(reader, received.destination)?],
        Event::Declaration(declared) => {
            vec![
                declared.declared_actor,
                declared.declared_operation,
                content_label(declared.content),
                text_of(reader, declared.name)?,
            ]
        }
        Event::Source(source) => vec![content_label(source.content)],
        Event::Erasure(erasure) => {
            let artifacts = terminal::count(erasure.erased.len() as u64, "item");
            let exchanges = terminal::count(erasure.erased_exchanges.len() as u64, "exchange");
            vec![erasure.reason.map(|reason| reason.to_string()), Some(format!("{artifacts} of {exchanges}"))]
        }
        _ => Vec::new(),
    };
    Ok(parts.into_iter().flatten().collect::<Vec<_>>().join("  "))
}

/// Returns the text of a small artifact, or `None` if it was erased.
fn text_of(reader: &mut Reader, artifact: Option<Artifact>) -> Result<Option<String>> {
    let Some(artifact) = artifact else { return Ok(None) };
    let bytes = unless_erased(reader.content(artifact))?;
    Ok(bytes.map(|bytes| terminal::shortened(&String::from_utf8_lossy(&bytes), MAX_TEXT_CHARS)))
}

fn content_label(content: Option<Artifact>) -> Option<String> {
    let remark = |content: Artifact| if content.retention == Retention::DigestOnly { " (hash only)" } else { "" };
    content.map(|content| {
        content.known().map_or("(erased)".into(), |content| format!("{}{}", content.id, remark(content)))
    })
}
