//! Wraps an exported event in a line that readers accept. The line has the form of format 2, which can hold any
//! PROVENANCE event under its own identity. Such lines are written only into temporary views.

use std::collections::HashMap;

use serde::Serialize;
use serde_json::{Value, value::RawValue};
use tapstone_core::{
    Anchor, Artifact, Id, MAX_LINE_BYTES, Micros, Retention, canonical, envelope,
    provenance::{ArtifactRecord, Event},
};

use crate::{Error, error::refuse};

/// An artifact's record takes more than 200 bytes of a line.
const MAX_ARTIFACTS_PER_LINE: usize = MAX_LINE_BYTES / 200;

#[derive(Serialize)]
struct UnlinkedLine {
    captured_at: Micros,
    content_hash: Id,
    extra: Extra,
    kind: &'static str,
}

#[derive(Serialize)]
struct Extra {
    artifacts: Vec<Box<RawValue>>,
    event: Box<RawValue>,
    facts: Box<RawValue>,
}

/// Returns the line that follows `head`. An artifact that is not among the `known` ones counts as digest-only.
pub(super) fn encode(
    event_id: Id,
    event: &Event,
    facts: &[u8],
    time: Micros,
    known: &HashMap<Id, Artifact>,
    head: Option<Anchor>,
) -> Result<(Vec<u8>, Anchor), Error> {
    let too_large =
        || refuse(format!("the event {event_id} is over the limit of 1 MiB for a line, so it cannot be shown"));
    if event.inputs.len() + event.outputs.len() > MAX_ARTIFACTS_PER_LINE {
        return too_large();
    }
    let raw = |json: &[u8]| serde_json::from_slice::<Box<RawValue>>(json).map_err(envelope::Error::from);
    let facts_artifact = Artifact::of(facts);
    let mut artifacts = Vec::new();
    for &id in event.inputs.iter().chain(&event.outputs) {
        let known = if id == facts_artifact.id { Some(&facts_artifact) } else { known.get(&id) };
        let record = ArtifactRecord {
            byte_count: known.map_or(0, |artifact| artifact.len),
            content_identity: id,
            media_type: "application/octet-stream".into(),
            retention: known.map_or(Retention::DigestOnly, |artifact| artifact.retention),
        };
        artifacts.push(raw(&envelope::seal(&record)?.bytes)?);
    }
    let extra = Extra { artifacts, event: raw(&envelope::seal(event)?.bytes)?, facts: raw(facts)? };
    let line = UnlinkedLine { captured_at: time, content_hash: facts_artifact.id, extra, kind: "manual" };
    let text = serde_json::to_vec(&line).map_err(envelope::Error::from)?;
    if text.len() > MAX_LINE_BYTES {
        return too_large();
    }
    let Ok(Value::Object(fields)) = tapstone_adapters::json::parse(&text) else { return too_large() };
    let (linked, anchor) = tapstone_provtrail::seal(fields, head)?;
    Ok((canonical::encode(&linked).map_err(envelope::Error::from)?, anchor))
}
