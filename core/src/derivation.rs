//! Derives the PROVENANCE event of a record, for exports and for showing.
//!
//! The result depends only on the lines of the exchange and on their detail blocks. An erased block leaves no hash of
//! any body, so its events then name only the block.

use std::collections::{BTreeMap, HashMap};

use crate::{
    Artifact, Fact, Id, Record, Tag,
    envelope::{self, Error},
    event::{ModelCall, Response, Role},
    facts::LINE_FACTS,
    provenance::{Event, Relationship},
    record::Form,
};

/// A record as a PROVENANCE event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DerivedEvent {
    pub id: Id,
    pub event: Event,
    /// The event's inputs, then all of its outputs but the last.
    pub artifacts: Vec<(Role, Artifact)>,
    /// The last output: the facts, as canonical JSON.
    pub facts: Vec<u8>,
}

/// Derives events. Each event names the one before it, so the records of an exchange must all be given, in order.
#[derive(Default)]
pub struct Derivation {
    /// The identity of each open exchange's latest event, and whether that is a response.
    latest: HashMap<Tag, (Id, bool)>,
}

impl Derivation {
    pub fn next(&mut self, record: &Record) -> Result<DerivedEvent, Error> {
        let previous = record.exchange.and_then(|exchange| self.latest.remove(&exchange));
        let derived = derive(record, previous)?;
        if let Some(exchange) = record.exchange.filter(|_| !record.ends) {
            self.latest.insert(exchange, (derived.id, record.is_a::<Response>()));
        }
        Ok(derived)
    }
}

fn derive(record: &Record, previous: Option<(Id, bool)>) -> Result<DerivedEvent, Error> {
    let mut artifacts: Vec<(Role, Artifact)> =
        record.roles().map(|(role, artifact)| (role.clone(), artifact)).collect();
    let (mono, salt) = match &record.form {
        Form::Old(stated) => {
            let facts = format!("{}\n", record.facts.text()).into_bytes();
            return Ok(DerivedEvent { id: stated.0, event: stated.1.clone(), artifacts, facts });
        }
        Form::Short { mono, salt, .. } => (*mono, *salt),
    };
    if let Some(block) = record.block().filter(|_| salt.is_none()) {
        let retention = record.artifacts.first().map_or(block.retention, |unknown| unknown.retention);
        artifacts = vec![(Role::DetailBlock, Artifact { retention, ..block })];
    }
    let roles = artifacts.iter().map(|(role, _)| Fact::Text(role.word().into())).collect();
    let of_line: [Option<Fact>; LINE_FACTS.len()] = [
        record.ends.then_some(true.into()),
        record.exchange.map(Fact::from),
        Some(mono.into()),
        Some(record.anchor().record_hash.into()),
        Some(Fact::List(roles)),
        record.run.map(Fact::from),
        // With the salt among the facts, the event's identity confirms no guess at erased content either.
        salt.map(|salt| const_hex::encode(salt).into()),
        record.session.clone().map(Fact::Text),
        Some(record.time.into()),
        record.watermark.map(Fact::from),
    ];
    let mut members = BTreeMap::new();
    for (name, fact) in LINE_FACTS.into_iter().zip(of_line) {
        if let Some(fact) = fact {
            let mut json = Vec::new();
            fact.write(&mut json);
            members.insert(name.to_owned(), serde_json::from_slice(&json)?);
        }
    }
    members
        .append(&mut serde_json::from_str::<BTreeMap<String, Box<serde_json::value::RawValue>>>(record.facts.text())?);
    let facts = crate::canonical::encode(&members)?;

    let relationship = |(target, follows_response): (Id, bool)| {
        let kind = if record.is_a::<Response>() {
            "responds_to"
        } else if record.is_a::<ModelCall>() && follows_response {
            "declared_by"
        } else {
            "follows"
        };
        Relationship { kind: kind.into(), target }
    };
    let mut inputs: Vec<Id> = artifacts.iter().map(|(_, artifact)| artifact.id).collect();
    let mut outputs = inputs.split_off(record.inputs.min(inputs.len()));
    outputs.push(Id::of(&facts));
    let event = Event {
        actor: record.actor().into(),
        collection_status: record.status,
        evidence_class: record.class,
        inputs,
        operation: record.operation.clone(),
        outputs,
        relationships: previous.map(relationship).into_iter().collect(),
    };
    Ok(DerivedEvent { id: envelope::seal(&event)?.identity, event, artifacts, facts })
}
