//! Reads one line of a ledger, of any format.

use serde::{Deserialize, de::IgnoredAny};
use serde_json::value::RawValue;

use crate::{
    Anchor, Artifact, EvidenceClass, Facts, Id, Micros, Place, Record, Retention, Status, Tag,
    block::{Block, Salt},
    canonical::MAX_INTEGER,
    chain::{self, Flaw, Link},
    facts::LINE_FACTS,
    old_line,
    record::Form,
    words::Role,
};

/// A line whose hash and shape were checked. It has at least one event, and several only of one exchange.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line {
    pub link: Link,
    /// How many lines the exchange has before this one. Formats 1 and 2 do not say.
    pub part: Option<u64>,
    /// The line's detail block. Until [`Self::attach`] is given it, the artifacts in it have [`Place::Unknown`].
    pub block: Option<Artifact>,
    pub records: Vec<Record>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
#[expect(dead_code, reason = "`Link` checks the ignored members, byte for byte")]
struct RawLine<'a> {
    time: i64,
    mono: u64,
    run: Option<Tag>,
    session: Option<String>,
    exchange: Option<Tag>,
    #[serde(default)]
    part: u64,
    #[serde(default)]
    ends: bool,
    watermark: Option<i64>,
    detail: Option<Id>,
    detail_bytes: Option<u64>,
    #[serde(borrow)]
    events: Vec<RawEvent<'a>>,
    seq: IgnoredAny,
    prev_hash: IgnoredAny,
    record_hash: IgnoredAny,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawEvent<'a> {
    op: String,
    class: EvidenceClass,
    status: Status,
    actor: Option<String>,
    #[serde(default)]
    earlier: i64,
    #[serde(default)]
    inputs: usize,
    #[serde(default)]
    roles: Vec<Role>,
    artifacts: Option<Vec<RawArtifact>>,
    #[serde(borrow)]
    facts: &'a RawValue,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawArtifact {
    id: Id,
    bytes: u64,
    retention: Retention,
}

fn require(holds: bool, otherwise: &'static str) -> Result<(), Flaw> {
    if holds { Ok(()) } else { Err(Flaw::Event(otherwise)) }
}

impl Line {
    /// Reads a line, LF included, and recomputes everything that can be checked within it.
    pub fn read(bytes: &[u8]) -> Result<Self, Flaw> {
        if chain::is_old(bytes) {
            let record = old_line::read(bytes)?;
            return Ok(Self { link: record.link, part: None, block: None, records: vec![record] });
        }
        let text = str::from_utf8(bytes).map_err(|error| Flaw::Json(error.to_string()))?;
        let parsed = serde_json::from_str::<RawLine<'_>>(text);
        if let Some(error) = parsed.as_ref().err().filter(|error| !error.is_data()) {
            return Err(Flaw::Json(error.to_string()));
        }
        let link = Link::read(bytes)?;
        parsed.map_err(|error| Flaw::Shape(error.to_string()))?.check(link)
    }

    pub fn anchor(&self) -> Anchor {
        self.link.anchor
    }

    /// Returns the line's last event, which is the one that can end an exchange or carry a watermark.
    pub fn last(&self) -> &Record {
        self.records.last().expect("a line has an event")
    }

    /// Returns how many artifacts the detail block must list.
    pub fn block_rows(&self) -> usize {
        self.records.iter().filter(|record| record.block().is_some()).map(|record| record.artifacts.len()).sum()
    }

    /// Gives the events their artifacts, from the bytes of the line's detail block. The caller has checked their hash.
    pub fn attach(&mut self, block: &[u8]) -> Result<(), Flaw> {
        let parsed = Block::read(block).zip(self.block);
        let (block, named) = parsed.ok_or(Flaw::Event("its detail block is malformed"))?;
        self.attach_artifacts(block.salt, &block.artifacts(named.id))
    }

    /// Works as [`Self::attach`], for a block that has been parsed already.
    pub fn attach_artifacts(&mut self, block_salt: Salt, mut artifacts: &[Artifact]) -> Result<(), Flaw> {
        require(artifacts.len() == self.block_rows(), "its detail block lists other artifacts than its events have")?;
        for record in &mut self.records {
            if let Form::Short { block: Some(_), salt, .. } = &mut record.form {
                let (own, rest) = artifacts.split_at(record.artifacts.len());
                record.artifacts.copy_from_slice(own);
                *salt = Some(block_salt);
                artifacts = rest;
            }
        }
        Ok(())
    }
}

impl RawLine<'_> {
    fn check(mut self, link: Link) -> Result<Line, Flaw> {
        let events = std::mem::take(&mut self.events);
        let count = events.len();
        let numbers =
            [self.mono, self.part, self.detail_bytes.unwrap_or(0), self.watermark.unwrap_or(0).unsigned_abs()];
        require(numbers.iter().all(|&number| number <= MAX_INTEGER), "a number is out of range")?;
        require(count > 0, "it has no event")?;
        let is_alone = count == 1 && self.part == 0 && !self.ends;
        require(self.exchange.is_some() || is_alone, "only an exchange can have several events, parts or an end")?;
        require(self.detail.is_some() == self.detail_bytes.is_some(), "its detail block lacks a hash or a length")?;
        let block = self.detail.zip(self.detail_bytes).map(|(id, len)| Artifact::new(id, len, Retention::Content));
        let mut records = Vec::with_capacity(count);
        for (n, event) in events.into_iter().enumerate() {
            records.push(self.record(event, link, block, n == 0, n + 1 == count)?);
        }
        let line = Line { link, part: Some(self.part), block, records };
        require(block.is_none() || line.block_rows() > 0, "no event has an artifact in its detail block")?;
        require(count == 1 || !line.records.iter().any(Record::is_piece), "a piece shares its line")?;
        Ok(line)
    }

    fn record(
        &self,
        event: RawEvent<'_>,
        link: Link,
        block: Option<Artifact>,
        starts_line: bool,
        ends_line: bool,
    ) -> Result<Record, Flaw> {
        let RawEvent { op, class, status, actor, earlier, inputs, roles, artifacts, facts } = event;
        let facts = Facts::read(facts.get()).map_err(|error| Flaw::Shape(format!("its facts are {error}")))?;
        require(facts.names().all(|name| !LINE_FACTS.contains(&name)), "an event has a fact that is the line's")?;
        require(!op.is_empty() && actor.as_deref() != Some(""), "actor or operation is empty")?;
        require(class != EvidenceClass::Derived || inputs > 0, "a DERIVED event names no source")?;
        let time = self.time.checked_sub(earlier).filter(|time| time.unsigned_abs() <= MAX_INTEGER);
        let time = Micros(time.ok_or(Flaw::Event("a time is out of range"))?);

        let block = block.filter(|_| artifacts.is_none() && !roles.is_empty());
        let artifacts: Vec<Artifact> = match block {
            Some(block) => vec![Artifact { place: Place::Unknown, ..block }; roles.len()],
            None => artifacts.into_iter().flatten().map(|it| Artifact::new(it.id, it.bytes, it.retention)).collect(),
        };
        require(artifacts.len() == roles.len() && inputs <= roles.len(), "the roles do not match the artifacts")?;
        require(artifacts.iter().all(|artifact| artifact.len <= MAX_INTEGER), "a number is out of range")?;
        let mono = self.mono.saturating_add_signed(earlier.saturating_neg()).min(MAX_INTEGER);
        Ok(Record {
            link,
            operation: op,
            class,
            status,
            time,
            artifacts,
            inputs,
            facts,
            roles,
            run: self.run,
            session: self.session.clone(),
            exchange: self.exchange,
            ends: self.ends && ends_line,
            watermark: self.watermark.filter(|_| ends_line).map(Micros),
            form: Form::Short { actor, mono, is_first: self.part == 0 && starts_line, block, salt: None },
        })
    }
}
