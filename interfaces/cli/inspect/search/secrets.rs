//! `tapstone search --secrets`.

use std::io::{self, Write};

use serde_json::{Value, json};
use tapstone_adapters::{secrets::Scanner, terminal};
use tapstone_analysis::{Destination, Filter, Leak};
use tapstone_config::Settings;
use tapstone_supervisor::console;

use crate::{exit::Result, inspect::log, open::with_reader};

const MAX_ARGUMENTS_CHARS: usize = 200;

pub fn main(settings: &Settings, scanner: &Scanner, filter: &Filter, limit: Option<usize>, as_json: bool) -> Result {
    with_reader(settings, |reader, out| {
        let leaks = tapstone_analysis::leaks(reader, scanner, filter)?;
        let skipped = leaks.found.len().saturating_sub(limit.unwrap_or(usize::MAX));
        for leak in &leaks.found[skipped..] {
            if as_json { terminal::json(out, &to_json(leak))? } else { print(out, leak)? }
        }
        out.flush()?;
        if !as_json {
            let calls = terminal::count(leaks.searched, "request");
            console::note(match leaks.found.len() as u64 {
                0 if leaks.searched == 0 => "no request matches, so nothing was searched".into(),
                0 => format!("no secret was found in {calls}"),
                count => format!(
                    "{} in {calls}. Revoke each real one; `tapstone erase --secrets` then takes it out of the ledger",
                    terminal::count(count, "secret")
                ),
            });
        }
        if let Some((exchange, why)) = &leaks.first_unread {
            let requests = terminal::count(leaks.unread, "request");
            let id = terminal::short_id(exchange.id);
            console::warn(format!("{requests} could not be searched for secrets, first {id}: {why}"));
        }
        let gaps = reader.gaps(filter)?.len() as u64;
        if gaps > 0 {
            console::warn(format!("traffic in {} was not recorded, and so not searched", terminal::count(gaps, "gap")));
        }
        Ok(())
    })
}

fn print(out: &mut dyn Write, leak: &Leak) -> io::Result<()> {
    writeln!(out, "{}", leak.heading())?;
    writeln!(out, "  first in  {}", log::line(&leak.first))?;
    let source = match (&leak.tool_call, &leak.message) {
        (Some((name, arguments)), _) => {
            format!("the result of {name} {}", terminal::shortened(arguments, MAX_ARGUMENTS_CHARS))
        }
        (None, Some((number, role))) => format!("message {number} ({role})"),
        (None, None) => "the request, outside the text of its messages".into(),
    };
    writeln!(out, "  from      {}", terminal::inline(&source))?;
    for (Destination { origin, model, remote_host }, &count) in &leak.destinations {
        let server = remote_host.as_ref().map_or(origin.clone(), |remote| format!("{remote}, by way of {origin}"));
        let (place, noun) = match model {
            Some(model) => (format!("{model} at {server}"), "call"),
            None => (server, "request"),
        };
        writeln!(out, "  went to   {}, in {}", terminal::inline(&place), terminal::count(count, noun))?;
    }
    Ok(())
}

fn to_json(leak: &Leak) -> Value {
    let destinations = leak.destinations.iter();
    let went_to = destinations.map(
        |(to, calls)| json!({"origin": to.origin, "model": to.model, "remote_host": to.remote_host, "calls": calls}),
    );
    json!({
        "type": "secret",
        "evidence_class": "DERIVED",
        "name": leak.secret.name(),
        "masked": leak.secret.to_string(),
        "fingerprint": leak.secret.fingerprint(),
        "id": leak.first.id,
        "time": leak.first.time,
        "session": leak.first.session,
        "message": leak.message.as_ref().map(|(number, role)| json!({"number": number, "role": role})),
        "tool_call": leak.tool_call.as_ref().map(|(name, arguments)| json!({"name": name, "arguments": arguments})),
        "went_to": Vec::from_iter(went_to),
    })
}
