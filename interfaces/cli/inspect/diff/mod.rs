//! `tapstone diff`.

mod answers;
mod sessions;

use std::{io::Write, time::Duration};

use anyhow::Context;
use serde::Serialize;
use serde_json::{Value, json};
use similar::TextDiff;
use tapstone_adapters::{http::Head, json, terminal, text::Unread};
use tapstone_analysis::{Change, Detail, Direction, Entry, Exchange, HttpMessage, Reader, changes};
use tapstone_config::Settings;
use tapstone_core::Tag;

use super::{call_text, log};
use crate::{
    exit::{Result, usage},
    open::with_reader,
};

/// A larger body is compared by its hash.
const MAX_BODY_BYTES: u64 = 16 << 20;
/// Requests with more text or more lines are not compared line by line.
const MAX_TEXT_BYTES: usize = 24 << 20;
const MAX_LINES: usize = 500_000;

#[derive(clap::Args)]
pub struct Args {
    /// The earlier exchange: an id, `last~1` or the like
    #[arg(required_unless_present = "session")]
    before: Option<String>,
    /// The later one. Without it, the first is compared with the turn before it
    after: Option<String>,
    /// Instead, pair and compare the model calls of two sessions. Give it twice
    #[arg(long, value_name = "NAME", conflicts_with = "before")]
    session: Vec<String>,
    /// The changes as JSON, each with its path
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Difference {
    before: Tag,
    after: Tag,
    changes: Vec<Change>,
    /// `None` if an answer was erased or not kept.
    answer_changes: Option<Vec<Change>>,
}

struct Request {
    detail: Detail,
    exchange: Exchange,
    message: HttpMessage,
    headers: Vec<String>,
}

pub fn main(settings: &Settings, args: &Args) -> Result {
    let first = match (&args.before, &args.session[..]) {
        (Some(first), _) => first,
        (None, [before, after]) => return sessions::main(settings, [before, after], args.json),
        (None, _) => return usage("name two sessions, as in --session before --session after"),
    };
    with_reader(settings, |reader, out| {
        let first = reader.find(first)?;
        let (before, after) = match &args.after {
            Some(after) => (first, reader.find(after)?),
            None => (turn_before(reader, &first)?, first),
        };
        let before = Request::read(reader, &before)?;
        let after = Request::read(reader, &after)?;
        let answer_changes = answers::compare(reader, &before.detail, &after.detail)?;
        if !args.json {
            print(reader, out, &before, &after)?;
            // Consecutive turns answer different questions, so their answers are not compared.
            return if args.after.is_some() { print_answers(out, answer_changes.as_deref()) } else { Ok(()) };
        }
        let changes = changes(&before.to_json(reader)?, &after.to_json(reader)?);
        Ok(terminal::json(
            out,
            &Difference { before: before.exchange.id, after: after.exchange.id, changes, answer_changes },
        )?)
    })
}

fn print_answers(out: &mut dyn Write, changes: Option<&[Change]>) -> Result<()> {
    match changes {
        None => writeln!(out, "the answers cannot be compared, since one was erased or not kept")?,
        Some([]) => writeln!(out, "the answers are the same")?,
        Some(changes) => answers::print(out, "", changes)?,
    }
    Ok(())
}

fn turn_before(reader: &mut Reader, entry: &Entry) -> Result<Entry> {
    let name = entry.id().map(terminal::short_id).unwrap_or_default();
    tapstone_analysis::previous(reader, entry)?
        .with_context(|| format!("no turn is known to come before {name}; name two exchanges to compare"))
}

pub fn with_turn_before(reader: &mut Reader, entry: &Entry, out: &mut dyn Write) -> Result<()> {
    let before = turn_before(reader, entry)?;
    let before = Request::read(reader, &before)?;
    let after = Request::read(reader, entry)?;
    print(reader, out, &before, &after)
}

impl Request {
    fn read(reader: &mut Reader, entry: &Entry) -> Result<Self> {
        let detail = reader.outline(entry)?;
        let name = entry.id().map(terminal::short_id).unwrap_or_default();
        let found = entry.as_exchange().cloned().zip(detail.message(Direction::Request));
        let (exchange, message) = found.with_context(|| format!("{name} has no request to compare"))?;
        let head = reader.content(message.head)?;
        let mut headers = Vec::new();
        for (name, value) in Head(&head).fields().filter(|(name, _)| !name.eq_ignore_ascii_case(b"content-length")) {
            let name = String::from_utf8_lossy(name).to_lowercase();
            headers.push(format!("{name}: {}", String::from_utf8_lossy(value)));
        }
        Ok(Self { detail, exchange, message, headers })
    }

    /// Returns a JSON body as its value, other text as a string, and anything else as its length and hash.
    fn body(&self, reader: &mut Reader) -> Result<Value> {
        let body = self.message.body;
        let by_hash = |remark: &str| format!("{} bytes{remark}, {}", body.len, body.id).into();
        if !self.message.is_kept() {
            return Ok(by_hash(""));
        }
        Ok(match answers::body_text(reader, &self.message, MAX_BODY_BYTES)? {
            Ok(plain) => json::parse(plain.as_bytes()).unwrap_or_else(|_| plain.into()),
            Err(Unread::TooLarge(limit)) => by_hash(&format!(" (over the limit of {} MiB for comparing)", limit >> 20)),
            Err(Unread::Binary) => by_hash(""),
            Err(why) => by_hash(&format!(" ({why})")),
        })
    }

    /// Returns the request as the JSON value that the paths of `--json` refer to.
    fn to_json(&self, reader: &mut Reader) -> Result<Value> {
        let Exchange { method, url, .. } = &self.exchange;
        let [method, url] = [method, url].map(|text| text.as_deref().unwrap_or_default());
        let mut whole = json!({"method": method, "url": url, "headers": self.headers});
        whole["body"] = self.body(reader)?;
        Ok(whole)
    }

    /// Returns the request as readable text, with a model call as a conversation, or `None` if it is too long.
    fn text(&self, reader: &mut Reader) -> Result<Option<String>> {
        let mut out = terminal::Capped::new(MAX_TEXT_BYTES);
        let Exchange { method, url, .. } = &self.exchange;
        let [method, url] = [method, url].map(|text| text.as_deref().unwrap_or_default());
        writeln!(out, "{}", terminal::inline(&format!("{method} {url}")))?;
        call_text::section(&mut out, "headers", &self.headers.join("\n"))?;
        let call = reader.call(&self.detail)?;
        match call.filter(|call| call.is_model_call() && call.request_problem.is_none()) {
            Some(call) => {
                call_text::section(&mut out, "model", call.model.as_deref().unwrap_or_default())?;
                call_text::request(&mut out, &call)?;
            }
            None => match self.body(reader)? {
                Value::String(plain) => call_text::section(&mut out, "body", &plain)?,
                value => {
                    let mut indented = terminal::Capped::new(MAX_TEXT_BYTES);
                    serde_json::to_writer_pretty(&mut indented, &value)?;
                    call_text::section(&mut out, "body", &indented.into_text())?;
                }
            },
        }
        let is_whole = !out.is_cut();
        Ok(Some(out.into_text()).filter(|text| is_whole && text.lines().count() <= MAX_LINES))
    }
}

fn print(reader: &mut Reader, out: &mut dyn Write, before: &Request, after: &Request) -> Result<()> {
    let texts = before.text(reader)?.zip(after.text(reader)?);
    writeln!(out, "--- {}\n+++ {}", log::line(&before.exchange), log::line(&after.exchange))?;
    match &texts {
        Some((before, after)) => {
            let lines = TextDiff::configure().timeout(Duration::from_secs(2)).diff_lines(before, after);
            write!(out, "{}", lines.unified_diff().context_radius(2))?;
        }
        None => {
            let limit = MAX_TEXT_BYTES >> 20;
            writeln!(out, "over the limit of {limit} MiB or {MAX_LINES} lines for comparing line by line")?;
        }
    }
    let texts_differ = texts.map(|(before, after)| before != after);
    // The conversation leaves out a tool's schema and an image's bytes, so those changes are named by their path.
    let changes = changes(&before.body(reader)?, &after.body(reader)?);
    for change in &changes {
        let is_new_turn = change.before.is_none() && change.path.ends_with(']');
        let was_shown = texts_differ == Some(true) && (is_new_turn || change.path.is_empty());
        if !was_shown {
            writeln!(out, "changed {}", terminal::inline(&change.to_string()))?;
        }
    }
    if changes.is_empty() && texts_differ == Some(false) {
        match before.exchange.request_body == after.exchange.request_body {
            true => writeln!(out, "the requests are the same")?,
            false => writeln!(out, "the bodies are the same JSON, written differently")?,
        }
    }
    Ok(())
}
