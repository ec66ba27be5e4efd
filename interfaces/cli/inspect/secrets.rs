//! `tapstone search --secrets`, and the flags that say what a secret is.

use std::{
    io::{self, Write},
    path::PathBuf,
};

use serde_json::{Value, json};
use tapstone_adapters::{
    secrets::{Dotenv, Scanner, Secret},
    terminal,
};
use tapstone_analysis::{Destination, Filter, Leak, Leaks};
use tapstone_config::{Settings, read_text};
use tapstone_supervisor::console;

use super::log;
use crate::exit::{Result, usage};

const LARGEST_FILE: u64 = 1 << 20;
const ARGUMENTS_SHOWN: usize = 200;

#[derive(clap::Args)]
pub struct Secrets {
    /// Also the secret values in this .env file
    #[arg(long, value_name = "FILE")]
    secrets_from: Vec<PathBuf>,
    /// Pass over the find with this fingerprint, which only looks like a secret
    #[arg(long, value_name = "FINGERPRINT", value_delimiter = ',')]
    not_secret: Vec<String>,
}

impl Secrets {
    pub fn names_a_file(&self) -> bool {
        !self.secrets_from.is_empty()
    }

    /// `None` unless the command's own `flag` or a file asks for secrets.
    pub fn scanner(&self, flag: &str, is_set: bool) -> Result<Option<Scanner>> {
        if !is_set && !self.names_a_file() {
            return if self.not_secret.is_empty() { Ok(None) } else { usage(format!("--not-secret needs {flag}")) };
        }
        let mut scanner = Scanner::default();
        for path in &self.secrets_from {
            let Dotenv { secret_count, settings, unread_lines, .. } =
                scanner.add_dotenv(&read_text(path, LARGEST_FILE)?);
            if let Some(first) = unread_lines.first() {
                let lines = terminal::count(unread_lines.len() as u64, "line");
                console::warn(format!(
                    "{}: {lines} not looked for, first line {first}; write each as NAME=value",
                    path.display()
                ));
            }
            if !settings.is_empty() {
                let names = terminal::shortened(&settings.join(", "), 300);
                console::note(format!("not looked for, as settings or as too short to tell from other text: {names}"));
            }
            if secret_count == 0 {
                return usage(format!("{} has no secret to look for; write each as NAME=value", path.display()));
            }
        }
        for fingerprint in &self.not_secret {
            if !scanner.allow(fingerprint) {
                return usage("--not-secret takes the 8 digits that `tapstone search --secrets` shows in brackets");
            }
        }
        Ok(Some(scanner))
    }
}

pub fn search(settings: &Settings, scanner: &Scanner, filter: &Filter, limit: Option<usize>, as_json: bool) -> Result {
    super::with_reader(settings, |reader, out| {
        let leaks = tapstone_analysis::leaks(reader, scanner, filter)?;
        let skipped = leaks.found.len().saturating_sub(limit.unwrap_or(usize::MAX));
        for leak in &leaks.found[skipped..] {
            if as_json { terminal::json(out, &to_json(leak))? } else { print(out, leak)? }
        }
        out.flush()?;
        if !as_json {
            let calls = terminal::count(leaks.searched, "request");
            console::note(match leaks.found.len() as u64 {
                0 => format!("no secret was found in {calls}"),
                count => format!(
                    "{} in {calls}. Revoke each real one; `tapstone erase --secrets` then takes it out of the ledger",
                    terminal::count(count, "secret")
                ),
            });
        }
        unread(&leaks).iter().for_each(console::warn);
        let gaps = reader.gaps(filter)?.len() as u64;
        if gaps > 0 {
            console::warn(format!("traffic in {} was not recorded, and so not searched", terminal::count(gaps, "gap")));
        }
        Ok(())
    })
}

pub fn unread(leaks: &Leaks) -> Option<String> {
    let (exchange, why) = leaks.first_unread.as_ref()?;
    let calls = terminal::count(leaks.unread, "request");
    let id = terminal::short_id(exchange.id);
    Some(format!("{calls} could not be searched for secrets, first {id}: {why}"))
}

/// Says which secrets an export has masked.
pub fn list_masked(masked: &[Secret]) {
    const LISTED: usize = 20;
    masked.iter().take(LISTED).for_each(|secret| console::note(format!("masked {}", secret.heading())));
    if masked.len() > LISTED {
        console::note(format!("masked at least {} more", masked.len() - LISTED));
    }
}

fn print(out: &mut dyn Write, leak: &Leak) -> io::Result<()> {
    writeln!(out, "{}  DERIVED", leak.heading())?;
    writeln!(out, "  first in  {}", log::line(&leak.first))?;
    let source = match (&leak.tool_call, &leak.message) {
        (Some((name, arguments)), _) => {
            format!("the result of {name} {}", terminal::shortened(arguments, ARGUMENTS_SHOWN))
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
