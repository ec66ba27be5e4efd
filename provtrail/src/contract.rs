//! What one record must be, judged without its neighbours.

use std::{
    borrow::Cow,
    fmt,
    fs::File,
    io,
    path::{Component, Path, PathBuf},
};

use serde::Serialize;
use serde_json::{Value, value::RawValue};
use tapstone_core::{Hasher, Id, Micros};

use crate::{
    canonical::{self, Key, Members},
    time,
};

pub(crate) const SCHEMA: &str = "provtrail/v1";
pub(crate) const KINDS: [&str; 5] = ["url", "search", "scrape", "file", "manual"];
const TEXTS: [&str; 9] =
    ["source_url", "tool", "query", "title", "claim", "snippet", "archived_url", "path", "session_id"];
const OTHERS: [&str; 9] =
    ["schema", "seq", "id", "captured_at", "content_hash", "kind", "extra", "prev_hash", "record_hash"];
const MAX_LINKS: usize = 40;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Violation {
    /// The record's `seq`, whatever that is; or its line if it has none.
    pub seq_or_line: Value,
    pub code: &'static str,
    pub message: String,
}

type Flaw = (&'static str, String);

pub(crate) struct Record {
    pub seq: Option<Value>,
    pub prev_hash: Value,
    pub stated_hash: Value,
    pub hash: Id,
    pub time: Option<Micros>,
    pub session: Option<String>,
    /// Reported before those of the chain, and after them.
    pub flaws: [Vec<Flaw>; 2],
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "seq/line {}: {}: {}", self.seq_or_line, self.code, self.message)
    }
}

/// Python's idea of true.
pub(crate) fn is_truthy(value: &Value) -> bool {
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

pub(crate) fn hash(members: &Members<'_>) -> Option<Id> {
    let hashed = members.iter().filter(|(key, _)| key.0 != "id" && key.0 != "record_hash");
    canonical::object(hashed.map(|(key, value)| (Cow::Borrowed(&*key.0), *value))).map(|bytes| Id::of(&bytes))
}

pub(crate) fn short_id(hash: Id) -> String {
    format!("ev_{}", &hash.hex()[..16])
}

impl Record {
    /// `None` if the line is no JSON object. With `files`, the ledger's folder, its file is hashed again too.
    pub fn read(line: &[u8], files: Option<&Path>) -> Option<Self> {
        let members: Members<'_> = serde_json::from_slice(line).ok()?;
        let (hash, raw) = (hash(&members)?, |key| members.get(key).copied());
        let value = |key| raw(key).map(|raw| serde_json::from_str(raw.get()).unwrap_or(Value::Bool(true)));
        let (get, is_set) = (|key| text(raw(key)), |key| raw(key).is_some_and(|raw| raw.get() != "null"));
        let content_hash = get("content_hash").and_then(|hash| hash.parse::<Id>().ok());
        let (seq, time) = (value("seq"), get("captured_at").and_then(|text| time::parse(&text)));
        let (mut before, mut after) = (Vec::new(), Vec::new());
        let mut require = |holds: bool, code, message: &dyn fmt::Display| {
            before.extend((!holds).then(|| (code, message.to_string())))
        };

        for Key(key) in members.keys() {
            require(
                TEXTS.contains(&&**key) || OTHERS.contains(&&**key),
                "UNKNOWN_FIELD",
                &format_args!("{key:?} is not a field of {SCHEMA}"),
            );
        }
        require(
            seq.as_ref().is_none_or(|seq| seq.as_u64() >= Some(1)),
            "INVALID_FIELD_TYPE",
            &"seq is not a whole number from 1 up",
        );
        for key in TEXTS {
            require(
                raw(key).is_none_or(|raw| raw.get().starts_with('"')),
                "INVALID_FIELD_TYPE",
                &format_args!("{key} is not a string"),
            );
        }
        require(
            raw("extra").is_none_or(|raw| raw.get().starts_with('{')),
            "INVALID_FIELD_TYPE",
            &"extra is not an object",
        );
        let is_hash = get("prev_hash").is_some_and(|hash| hash.parse::<Id>().is_ok());
        require(is_hash || !is_set("prev_hash"), "INVALID_FIELD_TYPE", &"prev_hash is neither null nor a sha256: hash");
        require(get("schema").as_deref() == Some(SCHEMA), "WRONG_SCHEMA", &format_args!("its schema is not {SCHEMA}"));
        let has_time = time.is_some() || value("captured_at").is_some_and(|time| is_truthy(&time));
        require(has_time, "MISSING_CAPTURED_AT", &"it has no captured_at");
        require(!has_time || time.is_some(), "INVALID_CAPTURED_AT", &"captured_at is not an RFC 3339 time with a zone");
        let has_url = get("source_url").is_some_and(|url| !url.is_empty());
        require(has_url || content_hash.is_some(), "MISSING_SOURCE_LOCATOR", &"it has neither a URL nor content");
        require(
            content_hash.is_some() || !is_set("content_hash"),
            "INVALID_CONTENT_HASH",
            &"content_hash is not sha256: and 64 lower-case hex digits",
        );
        require(
            get("kind").is_some_and(|kind| KINDS.contains(&&*kind)),
            "INVALID_KIND",
            &"its kind is none of url, search, scrape, file and manual",
        );

        let stated_hash = value("record_hash").unwrap_or_default();
        if stated_hash.as_str().and_then(|stated| stated.parse().ok()) != Some(hash) {
            after.push(("HASH_MISMATCH", format!("its content has the hash {hash}")));
        }
        after.extend(
            (get("id").as_deref() != Some(&short_id(hash)))
                .then(|| ("ID_MISMATCH", "its id does not follow from its hash".into())),
        );
        let path = get("path").filter(|path| stays_inside(path));
        if path.is_none() && is_set("path") {
            after.push(("INVALID_PATH", "its path is not a relative one within the ledger's folder".into()));
        }
        after.extend(files.zip(path).and_then(|(folder, path)| check_file(folder, &path, content_hash)));
        let (prev_hash, session) = (value("prev_hash").unwrap_or_default(), get("session_id").map(Into::into));
        Some(Self { seq, prev_hash, stated_hash, hash, time, session, flaws: [before, after] })
    }
}

/// By its spelling alone, and on Windows too.
fn stays_inside(path: &str) -> bool {
    let mut kept = Vec::new();
    for part in path.split('/').filter(|part| !["", "."].contains(part)) {
        if part != ".." || kept.pop_if(|last| *last != "..").is_none() {
            kept.push(part);
        }
    }
    let is_rooted = matches!(path.as_bytes(), [] | [b'/' | b'\\', ..] | [b'A'..=b'Z' | b'a'..=b'z', b':', ..]);
    !is_rooted && kept.first().is_none_or(|first| *first != ".." && !first.starts_with("..\\"))
}

/// Where `path` leads once links are followed, whether or not anything is there.
pub(crate) fn real_path(path: &Path, links: usize) -> PathBuf {
    std::path::absolute(path).unwrap_or_default().components().fold(PathBuf::new(), |real, part| {
        match (part, real.join(part).read_link()) {
            (Component::ParentDir, _) => real.parent().unwrap_or(&real).into(),
            (_, Ok(target)) if links < MAX_LINKS => real_path(&real.join(target), links + 8),
            _ => real.join(part),
        }
    })
}

pub(crate) fn hash_file(path: &Path) -> io::Result<Id> {
    let mut hasher = Hasher::default();
    io::copy(&mut io::BufReader::with_capacity(256 << 10, File::open(path)?), &mut hasher).map(|_| hasher.id())
}

fn check_file(folder: &Path, path: &str, expected: Option<Id>) -> Option<Flaw> {
    let (file, real_folder) = (folder.join(path), real_path(folder, 0));
    if !real_path(&file, 0).parent().is_some_and(|parent| parent.starts_with(real_folder)) {
        return Some(("INVALID_PATH", format!("{path:?} leads out of the ledger's folder")));
    }
    match (file.is_file().then(|| hash_file(&file)), expected) {
        (Some(Ok(found)), Some(expected)) if found != expected => {
            Some(("FILE_HASH_MISMATCH", format!("{path:?} has the hash {found}")))
        }
        (Some(Ok(_)), _) => None,
        _ => Some(("FILE_MISSING", format!("{path:?} is not a file that can be read"))),
    }
}
