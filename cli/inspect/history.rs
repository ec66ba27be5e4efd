//! `tapstone history`.

use tapstone_config::Settings;
use tapstone_core::{Record, Retention};
use tapstone_query::{Entry, Reader, event_json, unless_erased};

use super::Listing;
use crate::{exit::Result, text};

pub fn main(settings: &Settings, args: &Listing) -> Result {
    let filter = args.filters.read()?;
    super::with_reader(settings, |reader, out| {
        for entry in
            reader.non_exchanges()?.iter().filter(|entry| matches!(entry, Entry::Event(_)) && filter.covers(entry))
        {
            let record = &reader.detail(entry)?.records[0];
            if args.json {
                text::json(out, &event_json(record))?;
            } else {
                let (seq, time, event) = (record.anchor().seq, text::local_time(record.time), &record.event);
                let line = format!(
                    "{seq:>6}  {time}  {}  {:<17}  {}",
                    event.evidence_class.word(),
                    event.operation,
                    details(reader, record)?
                );
                writeln!(out, "{}", text::inline(line.trim_end()))?;
            }
        }
        Ok(())
    })
}

fn details(reader: &mut Reader, record: &Record) -> Result<String> {
    let named = ["ledger", "format", "reason", "declared_actor", "declared_operation", "identity"];
    let mut parts: Vec<String> = named.iter().filter_map(|key| record.facts.text(key)).map(Into::into).collect();
    for (role, artifact) in record.roles() {
        match role {
            "destination" | "name" => parts.extend(
                unless_erased(reader.content(artifact))?.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()),
            ),
            "content" => parts.push(format!(
                "{}{}",
                artifact.id,
                if artifact.retention == Retention::Content { "" } else { " (hash only)" }
            )),
            _ => {}
        }
    }
    let erased = record.roles().filter(|(role, _)| *role == "erased").count() as u64;
    let exchanges = record.facts.texts("erased_exchanges").count() as u64;
    parts.extend(
        (erased + exchanges > 0)
            .then(|| format!("{} of {}", text::count(erased, "artifact"), text::count(exchanges, "exchange"))),
    );
    Ok(parts.join("  "))
}
