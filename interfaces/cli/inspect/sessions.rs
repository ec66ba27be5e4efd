//! `tapstone sessions`, and `show` for a run.

use std::io::Write;

use bytesize::ByteSize;
use serde::Serialize;
use tapstone_adapters::terminal::{self, field};
use tapstone_analysis::{Detail, Entry, EntryJson, Reader, RecordCursor, Run};
use tapstone_config::Settings;
use tapstone_core::event::ProcessStdio;

use crate::{exit::Result, flags::Listing, open::with_reader};

#[derive(Serialize)]
struct Session<'a> {
    #[serde(flatten)]
    run: EntryJson<'a>,
    argv: Option<Vec<String>>,
}

pub fn main(settings: &Settings, args: &Listing) -> Result {
    let filter = args.filters.read()?;
    with_reader(settings, |reader, out| {
        for entry in reader.non_exchanges()?.iter().filter(|entry| filter.covers(entry)) {
            let Entry::Run(run) = entry else { continue };
            let detail = reader.outline(entry)?;
            if args.json {
                terminal::json(out, &Session { run: entry.into(), argv: reader.command(&detail)? })?;
                continue;
            }
            let command = command_line(reader, &detail)?.unwrap_or_default();
            let session = run.session.as_deref().unwrap_or("-");
            let line = format!("{session:<14}  {:<24}  {}", outcome(reader, run), terminal::shortened(&command, 100));
            writeln!(
                out,
                "{}  {}  {}",
                terminal::short_id(run.id),
                terminal::local_time(run.time),
                terminal::inline(line.trim_end())
            )?;
        }
        Ok(())
    })
}

pub fn print(reader: &mut Reader, out: &mut dyn Write, run: &Run, detail: &Detail) -> Result<()> {
    field(out, "run", [Some(run.id.to_string())])?;
    field(
        out,
        "time",
        [Some(terminal::local_time(run.time)), run.until.map(|until| format!("until {}", terminal::local_time(until)))],
    )?;
    field(out, "session", [run.session.clone()])?;
    field(out, "command", [command_line(reader, detail)?])?;
    field(out, "outcome", [Some(outcome(reader, run))])?;
    let mut totals = [("stdin", 0), ("stdout", 0), ("stderr", 0)];
    let mut records = RecordCursor::new(detail);
    while let Some(record) = records.next(reader)? {
        let stdio = record.get::<ProcessStdio>().unwrap_or_default();
        for ((_, total), part) in totals.iter_mut().zip([stdio.stdin, stdio.stdout, stdio.stderr]) {
            *total = part.and_then(|part| part.known()).map_or(0, |part| part.len).saturating_add(*total);
        }
    }
    Ok(field(
        out,
        "captured",
        totals.map(|(name, bytes)| (bytes > 0).then(|| format!("{} of {name}", ByteSize(bytes)))),
    )?)
}

fn command_line(reader: &mut Reader, detail: &Detail) -> Result<Option<String>> {
    Ok(reader
        .command(detail)?
        .map(|argv| argv.iter().map(|word| terminal::shell_word(word)).collect::<Vec<_>>().join(" ")))
}

fn outcome(reader: &Reader, run: &Run) -> String {
    let count = match run.exchanges {
        Some(count) => terminal::count(count, "exchange"),
        None if reader.unsettled_runs().contains(&(run.id, true)) => "recording".into(),
        None => "interrupted".into(),
    };
    let exit =
        run.exit_code.map(|code| format!(", exit {code}")).or(run.signal.map(|signal| format!(", signal {signal}")));
    count + &exit.unwrap_or_default()
}
