//! Lists declared sources, and whether the proxy saw each source fetched.

use std::collections::HashMap;

use serde::Serialize;
use serde_json::{Map, Value};
use tapstone_adapters::{credentials::Masker, http::coding::MAX_DECODED, json};
use tapstone_core::{
    Artifact, Id, Micros, Tag,
    event::{self, Typed},
};

use crate::{
    Error,
    read::{EntryCursor, Reader},
    rows::{Direction, Entry, Exchange, Filter, Outcome, unless_erased},
};

#[derive(Clone, Debug, Serialize)]
pub struct Source {
    pub seq: u64,
    pub time: Micros,
    /// The source's fields as provtrail's record has them. Empty if they were erased.
    #[serde(flatten)]
    pub fields: Map<String, Value>,
    #[serde(skip)]
    pub content: Option<Artifact>,
    pub observed: bool,
    pub fetch: Fetch,
    /// The exchange that came closest to fetching the source.
    pub exchange: Option<Tag>,
}

/// How much the proxy saw of a source being fetched, from the weakest evidence to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fetch {
    NotSeen,
    Failed,
    OtherContent,
    Observed,
}

/// Returns a URL in a form in which two spellings of it are equal.
fn normalised(url: &str) -> String {
    let url = url.trim().split('#').next().unwrap_or_default();
    let escaped: String = url
        .bytes()
        .map(|byte| if byte.is_ascii_graphic() { char::from(byte).into() } else { format!("%{byte:02X}") })
        .collect();
    let masked = String::from_utf8_lossy(&Masker::default().urls(escaped.as_bytes())).into_owned();
    let Ok(url) = masked.parse::<http::Uri>() else { return masked };
    let scheme = url.scheme_str().unwrap_or("http").to_ascii_lowercase();
    let host = url.host().unwrap_or_default().to_ascii_lowercase();
    let port = url.port_u16().unwrap_or(if scheme == "https" { 443 } else { 80 });
    format!("{scheme}://{host}:{port}{}?{}", url.path(), url.query().unwrap_or_default())
}

impl Source {
    pub fn text(&self, key: &str) -> Option<&str> {
        self.fields.get(key)?.as_str()
    }
}

/// Returns the sources that `filter` covers, oldest first. Their fetches may be anywhere in the ledger.
pub fn sources(reader: &mut Reader, filter: &Filter) -> Result<Vec<Source>, Error> {
    let mut sources = Vec::new();
    let mut by_locator = HashMap::<String, Vec<usize>>::new();
    for entry in reader.non_exchanges()?.iter().filter(|entry| {
        filter.covers(entry) && matches!(entry, Entry::Event(event) if event.operation == event::Source::OPERATION)
    }) {
        let event::Source { fields, content, .. } = reader.outline(entry)?.get().unwrap_or_default();
        let bytes = fields.map(|fields| unless_erased(reader.content(fields))).transpose()?.flatten();
        let fields = match bytes.map(|bytes| json::parse(&bytes)) {
            Some(Ok(Value::Object(fields))) => fields,
            _ => Map::new(),
        };
        let seq = entry.seq();
        let time = entry.span().0;
        let source = Source { seq, time, fields, content, observed: false, fetch: Fetch::NotSeen, exchange: None };
        let locator = source.text("source_url").map(normalised).or(content.map(|content| content.id.to_string()));
        by_locator.entry(locator.unwrap_or_default()).or_default().push(sources.len());
        sources.push(source);
    }
    let everything = Filter::default();
    let mut entries = EntryCursor::new(&everything);
    while let Some(entry) = entries.next(reader)? {
        let Some(exchange) =
            entry.as_exchange().filter(|exchange| !exchange.replayed && exchange.method.as_deref() != Some("CONNECT"))
        else {
            continue;
        };
        let locators = [exchange.url.as_deref().map(normalised), exchange.response_body.map(|body| body.to_string())];
        for &n in locators.iter().flatten().filter_map(|locator| by_locator.get(locator)).flatten() {
            let source: &mut Source = &mut sources[n];
            let fetch = judge_fetch(reader, &entry, exchange, source.content.map(|content| content.id))?;
            if fetch > source.fetch {
                source.fetch = fetch;
                source.observed = fetch == Fetch::Observed;
                source.exchange = Some(exchange.id);
            }
        }
    }
    Ok(sources)
}

/// Returns whether an exchange fetched `content`. A client sees a body decoded, so the decoded body's hash counts too.
fn judge_fetch(reader: &mut Reader, entry: &Entry, exchange: &Exchange, content: Option<Id>) -> Result<Fetch, Error> {
    let brought_it = exchange.method.as_deref() != Some("HEAD") && matches!(exchange.status, Some(200..300 | 304));
    if exchange.outcome != Outcome::Complete || !brought_it {
        return Ok(Fetch::Failed);
    } else if content.is_none() || content == exchange.response_body {
        return Ok(Fetch::Observed);
    }
    let coded = reader
        .outline(entry)?
        .message(Direction::Response)
        .filter(|message| message.is_kept() && !message.codings.is_empty());
    let Some(message) = coded else { return Ok(Fetch::OtherContent) };
    let body = unless_erased(reader.decoded(&message, MAX_DECODED))?.and_then(|body| body.whole().ok());
    Ok(if body.map(|body| Id::of(&body)) == content { Fetch::Observed } else { Fetch::OtherContent })
}
