//! Checks one record against provtrail's schema, and seals new records. The chain is checked in `walk.rs`.

use std::{borrow::Cow, fmt};

use serde_json::{Map, Value, value::RawValue};
use tapstone_core::{Anchor, Id, Micros};

use crate::{
    Error,
    canonical::{self, Key, Members},
    files::{LedgerFolder, stays_inside},
    limits,
    report::{Code, Flaw},
    time,
};

pub(crate) const SCHEMA: &str = "provtrail/v1";
pub(crate) const KINDS: [&str; 5] = ["url", "search", "scrape", "file", "manual"];
const TEXT_FIELDS: [&str; 9] =
    ["source_url", "tool", "query", "title", "claim", "snippet", "archived_url", "path", "session_id"];
const OTHER_FIELDS: [&str; 9] =
    ["schema", "seq", "id", "captured_at", "content_hash", "kind", "extra", "prev_hash", "record_hash"];
const MAX_SMALL_VALUE_BYTES: usize = 256;

pub(crate) struct Record {
    pub seq: Option<Value>,
    pub prev_hash: Value,
    pub stated_hash: Value,
    pub hash: Id,
    pub time: Option<Micros>,
    pub session: Option<String>,
    /// The flaws to report before any flaw in the chain, and the flaws to report after.
    pub flaws: [Vec<Flaw>; 2],
}

/// Returns whether Python would treat `value` as true.
pub fn is_truthy(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(flag) => *flag,
        Value::Number(number) => number.as_f64() != Some(0.0),
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(members) => !members.is_empty(),
    }
}

fn text(value: Option<&RawValue>) -> Option<Cow<'_, str>> {
    let raw = value?.get().strip_prefix('"')?.strip_suffix('"')?;
    if raw.contains('\\') {
        serde_json::from_str::<Key<'_>>(value?.get()).ok().map(|key| key.0)
    } else {
        Some(raw.into())
    }
}

/// Parses a field that should hold a number or a hash. Returns `true` for a value too long or deep to be either.
pub fn small_value(raw: &RawValue) -> Value {
    let text = Some(raw.get()).filter(|text| text.len() <= MAX_SMALL_VALUE_BYTES);
    text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or(Value::Bool(true))
}

pub(crate) fn hash(members: &Members<'_>) -> Option<Id> {
    let hashed = members.iter().filter(|(key, _)| key.0 != "id" && key.0 != "record_hash");
    canonical::object(hashed.map(|(key, value)| (Cow::Borrowed(&*key.0), *value))).map(|bytes| Id::of(&bytes))
}

pub(crate) fn short_id(hash: Id) -> String {
    format!("ev_{}", &hash.hex()[..16])
}

impl Record {
    /// Parses and checks a line. Returns `None` if the line is not a JSON object. If `files` is given, the file that
    /// the record names is hashed again too.
    pub fn read(line: &[u8], files: Option<&LedgerFolder<'_>>) -> Option<Self> {
        let members: Members<'_> = serde_json::from_slice(line).ok()?;
        let hash = hash(&members)?;
        let raw = |key| members.get(key).copied();
        let value = |key| raw(key).map(small_value);
        let get = |key| text(raw(key));
        let is_set = |key| raw(key).is_some_and(|raw| raw.get() != "null");
        let content_hash = get("content_hash").and_then(|hash| hash.parse::<Id>().ok());
        let seq = value("seq");
        let time = get("captured_at").and_then(|text| time::parse(&text));
        let mut before = Vec::new();
        let mut after = Vec::new();
        let mut require = |holds: bool, code, message: &dyn fmt::Display| {
            if !holds {
                before.push((code, message.to_string()));
            }
        };

        for Key(key) in members.keys() {
            require(
                TEXT_FIELDS.contains(&&**key) || OTHER_FIELDS.contains(&&**key),
                Code::UnknownField,
                &format_args!("{key:?} is not a field of {SCHEMA}"),
            );
        }
        require(
            seq.as_ref().is_none_or(|seq| seq.as_u64() >= Some(1)),
            Code::InvalidFieldType,
            &"seq is not a whole number from 1 up",
        );
        for key in TEXT_FIELDS {
            require(
                raw(key).is_none_or(|raw| raw.get().starts_with('"')),
                Code::InvalidFieldType,
                &format_args!("{key} is not a string"),
            );
        }
        require(
            raw("extra").is_none_or(|raw| raw.get().starts_with('{')),
            Code::InvalidFieldType,
            &"extra is not an object",
        );
        let is_hash = get("prev_hash").is_some_and(|hash| hash.parse::<Id>().is_ok());
        require(
            is_hash || !is_set("prev_hash"),
            Code::InvalidFieldType,
            &"prev_hash is neither null nor a sha256: hash",
        );
        require(
            get("schema").as_deref() == Some(SCHEMA),
            Code::WrongSchema,
            &format_args!("its schema is not {SCHEMA}"),
        );
        let has_time = time.is_some() || value("captured_at").is_some_and(|time| is_truthy(&time));
        require(has_time, Code::MissingCapturedAt, &"it has no captured_at");
        require(
            !has_time || time.is_some(),
            Code::InvalidCapturedAt,
            &"captured_at is not an RFC 3339 time with a zone",
        );
        let has_url = get("source_url").is_some_and(|url| !url.is_empty());
        require(has_url || content_hash.is_some(), Code::MissingSourceLocator, &"it has neither a URL nor content");
        require(
            content_hash.is_some() || !is_set("content_hash"),
            Code::InvalidContentHash,
            &"content_hash is not sha256: and 64 lower-case hex digits",
        );
        require(
            get("kind").is_some_and(|kind| KINDS.contains(&&*kind)),
            Code::InvalidKind,
            &"its kind is none of url, search, scrape, file and manual",
        );

        let stated_hash = value("record_hash").unwrap_or_default();
        if stated_hash.as_str().and_then(|stated| stated.parse().ok()) != Some(hash) {
            after.push((Code::HashMismatch, format!("its content has the hash {hash}")));
        }
        if get("id").as_deref() != Some(&short_id(hash)) {
            after.push((Code::IdMismatch, "its id does not follow from its hash".into()));
        }
        let path = get("path").filter(|path| stays_inside(path));
        if path.is_none() && is_set("path") {
            after.push((Code::InvalidPath, "its path is not a relative one within the ledger's folder".into()));
        }
        after.extend(files.zip(path).and_then(|(folder, path)| folder.check(&path, content_hash)));
        let prev_hash = value("prev_hash").unwrap_or_default();
        let session = get("session_id").map(Into::into);
        Some(Self { seq, prev_hash, stated_hash, hash, time, session, flaws: [before, after] })
    }
}

/// Adds the sequence number, hashes and id that make `fields` the record after `previous`.
pub fn seal(mut fields: Map<String, Value>, previous: Option<Anchor>) -> Result<(Map<String, Value>, Anchor), Error> {
    let seq = previous.map_or(1, |previous| previous.seq + 1);
    let link = [
        ("schema", SCHEMA.into()),
        ("seq", seq.into()),
        ("prev_hash", previous.map(|it| it.record_hash.to_string()).into()),
    ];
    fields.extend(link.map(|(key, value): (&str, Value)| (key.into(), value)));
    let text = serde_json::to_string(&fields).map_err(|error| Error::Rejected(error.to_string()))?;
    // Leave room for `id` and `record_hash`, so that an oversized line is refused here and not on every later read.
    let longest = format!("{text},,{:128}", "");
    if let Some(limit) = limits::exceeded_by(longest.as_bytes()) {
        return Err(Error::Rejected(format!("the record would be over {limit}")));
    }
    let record_hash = serde_json::from_str(&text).ok().and_then(|members| hash(&members));
    let record_hash = record_hash.ok_or_else(|| Error::Rejected("extra is nested too deeply".into()))?;
    fields
        .extend([("id".into(), short_id(record_hash).into()), ("record_hash".into(), record_hash.to_string().into())]);
    Ok((fields, Anchor { seq, record_hash }))
}
