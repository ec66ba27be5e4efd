//! The hash chain: each line is a `provtrail/v1` record around one PROVENANCE event.
//!
//! Keys sort so that everything which depends on a line's position comes after `extra`. A line is therefore encoded
//! and hashed as [`UnlinkedLine`] first, and only its short end is made while the ledger is locked.

use std::{fmt, io::Write, str::FromStr};

use serde::Serialize;

use crate::{
    Artifact, BadId, Fact, Hasher, Id, Micros, NewEvent, Retention, Tag,
    canonical::{MAX_INTEGER, write_text},
    envelope::Kind,
    facts::write_list,
};

/// A line's position and hash, written `seq:sha256:<hex>`. The hash covers that line and every line before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Anchor {
    pub seq: u64,
    pub record_hash: Id,
}

impl fmt::Display for Anchor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.seq, self.record_hash)
    }
}

impl FromStr for Anchor {
    type Err = BadId;

    fn from_str(text: &str) -> Result<Self, BadId> {
        let read = || {
            let (seq, hash) = text.split_once(':')?;
            Some(Self { seq: seq.parse().ok()?, record_hash: hash.parse().ok()? })
        };
        read().ok_or(BadId("SEQ:sha256:<64 hex digits>, as `tapstone head` prints it"))
    }
}

/// What the writer adds to an event.
#[derive(Clone, Copy, Debug, Default)]
pub struct Context<'a> {
    pub run: Option<Tag>,
    pub session: Option<&'a str>,
    /// The identity of the exchange's previous event.
    pub previous: Option<Id>,
    /// The run's watermark, which only the last line of a commit carries.
    pub watermark: Option<Micros>,
}

/// A line that is encoded and hashed up to the end of its `extra`, and has no position in the chain yet.
pub struct UnlinkedLine {
    pub event: Id,
    start: Vec<u8>,
    hasher: Hasher,
}

impl UnlinkedLine {
    pub fn new(mut event: NewEvent, context: Context<'_>) -> Self {
        let facts = encode_facts(&mut event, context);
        let facts_artifact = Artifact::of(&facts);
        let artifacts = || event.artifacts.iter().map(|(_, artifact)| artifact).chain([&facts_artifact]);

        let mut line = Vec::with_capacity(1100 + facts.len() + 350 * event.artifacts.len());
        let out = &mut line;
        write!(out, r#"{{"captured_at":"{}","content_hash":"#, event.at.wall).expect("writing to a Vec");
        facts_artifact.id.write(out);
        put(out, &[r#","extra":{"artifacts":"#]);
        write_list(out, artifacts(), write_artifact_record);

        put(out, &[r#","event":{"core":"#]);
        let core = out.len();
        put(out, &[r#"{"actor":"#]);
        write_text(out, event.actor);
        put(out, &[r#","canonicalization":"provenance.canonical-json.v1""#]);
        put(out, &[r#","collection_status":""#, event.status.word(), r#"","evidence_class":""#, event.class.word()]);
        put(out, &[r#"","inputs":"#]);
        write_list(out, artifacts().take(event.inputs), |artifact, out| artifact.id.write(out));
        put(out, &[r#","operation":"#]);
        write_text(out, event.operation);
        put(out, &[r#","outputs":"#]);
        write_list(out, artifacts().skip(event.inputs), |artifact, out| artifact.id.write(out));
        put(out, &[r#","relationships":"#]);
        write_list(out, context.previous, |target, out| {
            put(out, &[r#"{"kind":"#]);
            write_text(out, event.relation);
            put(out, &[r#","target":"#]);
            target.write(out);
            out.push(b'}');
        });
        put(out, &[r#","schema":"provenance.event.v1"}"#]);
        let identity = Kind::EVENT.identity(&out[core..]);
        put(out, &[r#","event_identity":"#]);
        identity.write(out);
        put(out, &[r#","self_hash_exclusion":"event_identity"},"facts":"#]);
        out.extend_from_slice(facts.trim_ascii_end());
        out.push(b'}');

        let mut hasher = Hasher::default();
        hasher.update(&line);
        Self { event: identity, start: line, hasher }
    }

    /// Appends the whole line to `out`, as the successor of `previous`.
    pub fn link(&self, previous: Option<Anchor>, out: &mut Vec<u8>) -> Anchor {
        let seq = previous.map_or(1, |anchor| anchor.seq + 1);
        out.extend_from_slice(&self.start);
        write_end(self.hasher.clone(), seq, previous.map(|anchor| anchor.record_hash), out)
    }
}

/// A line's place in the chain, with its hash recomputed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    pub anchor: Anchor,
    pub previous: Option<Id>,
}

impl Link {
    /// Checks a line's hash without parsing the event in it.
    pub fn read(line: &[u8]) -> Result<Self, Flaw> {
        let (link, intact) = Self::recompute(line).ok_or_else(|| Flaw::Shape("not a ledger line".into()))?;
        if intact { Ok(link) } else { Err(Flaw::Hash) }
    }

    pub fn follows(&self, previous: Option<Anchor>) -> bool {
        self.anchor.seq == previous.map_or(1, |anchor| anchor.seq + 1)
            && self.previous == previous.map(|anchor| anchor.record_hash)
    }

    /// Returns the link that the line's content implies, and whether the line's end matches that link byte for byte.
    pub(crate) fn recompute(line: &[u8]) -> Option<(Self, bool)> {
        const END: &[u8] = br#","id":"ev_"#;
        let (start, end) = line.split_at(line.windows(END.len()).rposition(|window| window == END)?);
        let text = str::from_utf8(end).ok()?;
        let member = |key: &str| text.split_once(key)?.1.split([',', '}']).next();
        let seq = member(r#","seq":"#)?.parse().ok().filter(|&seq| seq <= MAX_INTEGER)?;
        let previous = match member(r#","prev_hash":"#)? {
            "null" => None,
            quoted => Some(quoted.trim_matches('"').parse().ok()?),
        };
        let mut hasher = Hasher::default();
        let mut expected = Vec::with_capacity(end.len());
        hasher.update(start);
        let anchor = write_end(hasher, seq, previous, &mut expected);
        Some((Self { anchor, previous }, expected == end))
    }
}

fn write_end(mut hasher: Hasher, seq: u64, previous: Option<Id>, out: &mut Vec<u8>) -> Anchor {
    put(out, &[r#","id":"ev_"#]);
    let id = out.len();
    put(out, &["0000000000000000\""]);
    let hashed = out.len();
    put(out, &[r#","kind":"manual","prev_hash":"#]);
    Fact::from(previous).write(out);
    let mut digits = itoa::Buffer::new();
    let last = [r#","schema":"provtrail/v1","seq":"#, digits.format(seq), "}"];
    hasher.update(&out[hashed..]);
    for part in last {
        hasher.update(part.as_bytes());
    }
    let record_hash = hasher.id();
    const_hex::encode_to_slice(&record_hash.0[..8], &mut out[id..id + 16]).expect("16 digits for 8 bytes");
    put(out, &[r#","record_hash":"#]);
    record_hash.write(out);
    put(out, &last);
    out.push(b'\n');
    Anchor { seq, record_hash }
}

fn encode_facts(event: &mut NewEvent, context: Context<'_>) -> Vec<u8> {
    let mut facts = std::mem::take(&mut event.facts);
    let roles = event.artifacts.iter().map(|(role, _)| Fact::Word(role)).collect();
    // The writer's own facts replace any of the caller's that have the same name.
    facts.retain(|(key, _)| !["time", "mono", "roles"].contains(key));
    facts.extend([("time", event.at.wall.into()), ("mono", event.at.mono.into()), ("roles", Fact::List(roles))]);
    facts.extend(context.run.map(|run| ("run", run.into())));
    facts.extend(context.session.map(|session| ("session", session.to_owned().into())));
    facts.extend(context.watermark.map(|watermark| ("watermark", watermark.into())));
    facts.extend(event.exchange.map(|exchange| ("exchange", exchange.into())));
    if event.ends {
        facts.push(("ends", true.into()));
    }
    facts.sort_by_key(|(key, _)| *key);
    facts.dedup_by_key(|(key, _)| *key);

    let mut out = Vec::with_capacity(512);
    for (n, (key, value)) in facts.iter().enumerate() {
        out.push(if n == 0 { b'{' } else { b',' });
        write_text(&mut out, key);
        out.push(b':');
        value.write(&mut out);
    }
    put(&mut out, &["}\n"]);
    out
}

fn write_artifact_record(artifact: &Artifact, out: &mut Vec<u8>) {
    put(out, &[r#"{"byte_count":"#, itoa::Buffer::new().format(artifact.len)]);
    put(out, &[r#","canonicalization":"provenance.canonical-json.v1","content_identity":"#]);
    artifact.id.write(out);
    put(out, &[r#","media_type":"application/octet-stream","retention":""#, Retention::word(artifact.retention)]);
    put(out, &[r#"","schema":"provenance.artifact.v1"}"#]);
}

/// Appends text that needs no escaping: JSON punctuation, and words from this program's own source.
fn put(out: &mut Vec<u8>, parts: &[&str]) {
    for part in parts {
        out.extend_from_slice(part.as_bytes());
    }
}

/// Why a line is not a sound record.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {
    #[error("{0}")]
    Json(String),
    #[error("{0}")]
    Shape(String),
    #[error("its hash or id does not match its content")]
    Hash,
    #[error("{0}")]
    Event(&'static str),
}
