//! `tapstone diff`.

use std::io::Write;

use anyhow::Context;
use serde_json::{Value, json};
use similar::TextDiff;
use tapstone_adapters::{
    http::{Head, as_text},
    model::Kind,
};
use tapstone_config::Settings;
use tapstone_query::{Entry, Exchange, Reader, Side, changes};

use super::{conversation, log};
use crate::{exit::Result, text};

const LARGEST_COMPARED: u64 = 64 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// The earlier exchange: an id, `last~1` or the like
    before: String,
    /// The later one
    after: String,
    /// The changes as JSON, each with its path
    #[arg(long)]
    json: bool,
}

struct Request {
    exchange: Exchange,
    /// Its method, URL, headers and body.
    value: Value,
    /// For people: a model call as a conversation.
    text: String,
}

pub fn main(settings: &Settings, args: &Args) -> Result {
    super::with_reader(settings, |reader, out| {
        let (before, after) = (read(reader, &args.before)?, read(reader, &args.after)?);
        if !args.json {
            return print(out, &before, &after);
        }
        let changes = changes(&before.value, &after.value);
        Ok(text::json(out, &json!({"before": before.exchange.id, "after": after.exchange.id, "changes": changes}))?)
    })
}

pub fn with_turn_before(reader: &mut Reader, entry: &Entry, out: &mut dyn Write) -> Result<()> {
    let detail = reader.detail(entry)?;
    let call = reader.call(&detail)?.context("this is no model call")?;
    let (before, _) = reader.turn_before(entry, &call)?.context("there is no turn before this one")?;
    let [before, after] =
        [&before, entry].map(|entry| read(reader, &entry.id().map(|id| id.to_string()).unwrap_or_default()));
    print(out, &before?, &after?)
}

fn read(reader: &mut Reader, id: &str) -> Result<Request> {
    let entry = reader.find(id)?;
    let detail = reader.detail(&entry)?;
    let (exchange, message) = entry
        .as_exchange()
        .zip(detail.message(Side::Request))
        .with_context(|| format!("{id} has no request to compare"))?;
    let head = reader.content(message.head)?;
    let fields = Head(&head)
        .fields()
        .map(|(name, value)| (String::from_utf8_lossy(name).to_lowercase(), String::from_utf8_lossy(value)));
    let headers: Vec<String> =
        fields.filter(|(name, _)| name != "content-length").map(|(name, value)| format!("{name}: {value}")).collect();
    let decoded = (message.is_kept() && message.body.len <= LARGEST_COMPARED)
        .then(|| reader.decoded(&message, LARGEST_COMPARED))
        .transpose()?;
    let plain = decoded.as_deref().and_then(|bytes| if bytes.is_empty() { Some("") } else { as_text(bytes) });
    let plain = plain.map_or_else(|| format!("{} bytes, {}", message.body.len, message.body.id), Into::into);
    let body: Value = serde_json::from_str(&plain).unwrap_or(plain.into());
    let shown = match (
        reader.call(&detail)?.filter(|call| call.kind != Kind::Management && call.request_problem.is_none()),
        &body,
    ) {
        (Some(call), _) => {
            conversation::section("model", call.model.as_deref().unwrap_or_default()) + &conversation::request(&call)
        }
        (None, Value::String(plain)) => conversation::section("body", plain),
        (None, json) => conversation::section("body", &format!("{json:#}")),
    };
    let (method, url) = (exchange.method.clone().unwrap_or_default(), exchange.url.clone().unwrap_or_default());
    let text = text::inline(&format!("{method} {url}"))
        + "\n"
        + &conversation::section("headers", &headers.join("\n"))
        + &shown;
    Ok(Request {
        exchange: exchange.clone(),
        value: json!({"method": method, "url": url, "headers": headers, "body": body}),
        text,
    })
}

fn print(out: &mut dyn Write, before: &Request, after: &Request) -> Result<()> {
    writeln!(out, "--- {}\n+++ {}", log::line(&before.exchange), log::line(&after.exchange))?;
    let lines = TextDiff::configure().timeout(std::time::Duration::from_secs(2)).diff_lines(&before.text, &after.text);
    write!(out, "{}", lines.unified_diff().context_radius(2))?;
    // The conversation leaves out a tool's schema and an image's bytes, so those changes are named by their path.
    let changes = changes(&before.value["body"], &after.value["body"]);
    let is_new_turn = |change: &&tapstone_query::Change| {
        change.before.is_none() && change.path.ends_with(']') && before.text != after.text
    };
    for change in changes.iter().filter(|change| !change.path.is_empty() && !is_new_turn(change)) {
        writeln!(out, "changed {}", text::inline(&change.to_string()))?;
    }
    if changes.is_empty() && before.text == after.text {
        let same_bytes = before.exchange.request_body == after.exchange.request_body;
        writeln!(
            out,
            "{}",
            if same_bytes { "the requests are the same" } else { "the bodies are the same JSON, written differently" }
        )?;
    }
    Ok(())
}
