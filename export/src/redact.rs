//! A disclosure: one artifact of a package with some bytes masked. The package is left as it is.

use std::{collections::BTreeSet, io::Read, ops, path::Path};

use serde_json::Value;
use tapstone_core::{
    Id, Retention, envelope,
    portable::{Disclosure, Range, RedactionSpec},
    provenance::{ArtifactRecord, Event},
};
use tapstone_verify::{Options, VerifiedPackage};

use crate::{Error, at, locate::locate, refuse, stage::Stage, verified, verified_package};

const LARGEST_SOURCE: u64 = 256 << 20;
/// Finding text takes about twenty bytes of memory for each byte of the body.
const LARGEST_SEARCHED: u64 = 32 << 20;

#[derive(Clone, Debug)]
pub struct Redaction {
    /// The start of a content id, or of an exchange id with `:request` or `:response`. Without it, where the text is.
    pub source: Option<String>,
    pub ranges: Vec<ops::Range<u64>>,
    pub texts: Vec<String>,
    pub mask_byte: u8,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Redacted {
    pub identity: Id,
    pub source: Id,
    pub masked_bytes: u64,
    /// Token ids or log probabilities were masked too, since they spell the text out.
    pub masked_tokens: bool,
}

/// An artifact, as one event names it.
struct Candidate {
    id: Id,
    name: String,
    /// Why a text cannot be told from its bytes.
    obstacle: Option<&'static str>,
}

fn read(package: &VerifiedPackage, id: Id, limit: u64) -> Result<Vec<u8>, Error> {
    if package.records()[&id].byte_count > limit {
        return refuse(format!("{id} is over the limit of {} MiB for this", limit >> 20));
    }
    let mut bytes = Vec::new();
    package
        .open_content(id)
        .and_then(|file| file.take(limit).read_to_end(&mut bytes))
        .map_err(at(Path::new(&id.hex())))?;
    Ok(bytes)
}

fn candidates(package: &VerifiedPackage, event: &Event) -> Vec<Candidate> {
    let is_held = |id: &Id| package.records().get(id).is_some_and(|record| record.retention == Retention::Content);
    let facts = event.outputs.last().filter(|id| is_held(id)).and_then(|&id| read(package, id, 1 << 20).ok());
    let facts: Value = facts.and_then(|facts| serde_json::from_slice(&facts).ok()).unwrap_or_default();
    let outputs = event.outputs.iter().zip(event.inputs.len()..).filter(|(id, _)| is_held(id));
    let candidate = |(&id, n): (&Id, usize)| {
        let role = facts["roles"][n].as_str().unwrap_or_default();
        let (name, obstacle) = match (facts["exchange"].as_str(), event.operation.strip_prefix("http."), role) {
            (Some(exchange), Some(side), "body") => {
                (format!("{exchange}:{side}"), facts.get("coding").map(|_| "it is compressed"))
            }
            (_, _, "sent" | "received") => {
                (id.to_string(), Some("it is part of a stream of frames, which may be scrambled or split"))
            }
            _ => (id.to_string(), None),
        };
        Candidate { id, name, obstacle }
    };
    outputs.map(candidate).collect()
}

fn choose(package: &VerifiedPackage, redaction: &Redaction) -> Result<Candidate, Error> {
    let mut all: Vec<Candidate> = package.events().flat_map(|event| candidates(package, event)).collect();
    let held = package.records().values().filter(|record| record.retention == Retention::Content);
    all.extend(held.map(|record| Candidate {
        id: record.content_identity,
        name: record.content_identity.to_string(),
        obstacle: None,
    }));
    let is_meant =
        |candidate: &Candidate| match redaction.source.as_deref().map(|source| {
            source.split_once(':').unwrap_or((if source.starts_with('r') { "" } else { "sha256" }, source))
        }) {
            Some(("sha256", start)) => candidate.id.hex().starts_with(start),
            Some((start, side)) => candidate.name.starts_with(start) && candidate.name.ends_with(&format!(":{side}")),
            None => read(package, candidate.id, LARGEST_SEARCHED)
                .is_ok_and(|body| redaction.texts.iter().any(|text| !locate(&body, text)[0].is_empty())),
        };
    let mut seen = BTreeSet::new();
    all.retain(|candidate| !seen.contains(&candidate.id) && is_meant(candidate) && seen.insert(candidate.id));
    let names = all.iter().take(10).map(|candidate| &*candidate.name).collect::<Vec<_>>().join(", ");
    match all.len() {
        1 => Ok(all.remove(0)),
        0 if redaction.source.is_some() => refuse(
            "the package holds no such content; give --source as request, response, ID:request, ID:response or sha256:HEX",
        ),
        0 => refuse("no uncompressed artifact holds that text; name one with --source"),
        _ => refuse(format!("a disclosure is of one artifact; choose it with --source from {names}")),
    }
}

pub fn redact(path: &Path, redaction: &Redaction, destination: &Path) -> Result<Redacted, Error> {
    let (package, mut stage) =
        (verified_package(path)?, Stage::new(&crate::sign::beside(path, "", Some(destination))?)?);
    let source = choose(&package, redaction)?;
    let mut body =
        read(&package, source.id, if redaction.texts.is_empty() { LARGEST_SOURCE } else { LARGEST_SEARCHED })?;
    let is_text =
        body.utf8_chunks().next().is_none_or(|chunk| body.len() - chunk.valid().len() < 4) && !body.contains(&0);
    if let Some(why) =
        source.obstacle.or((!is_text).then_some("it is not text")).filter(|_| !redaction.texts.is_empty())
    {
        return refuse(format!(
            "{} cannot be masked safely by text, because {why}. Withhold it, or mask all of it with --range",
            source.name
        ));
    }

    let (mut ranges, mut masked_tokens) = (redaction.ranges.clone(), false);
    for (n, text) in redaction.texts.iter().enumerate() {
        let [found, tokens] = locate(&body, text);
        if found.is_empty() {
            return refuse(format!("text number {} is not in {}, so nothing was written", n + 1, source.name));
        }
        masked_tokens |= !tokens.is_empty();
        ranges.extend(found.into_iter().chain(tokens).map(|range| range.start as u64..range.end as u64));
    }
    ranges.sort_by_key(|range| range.start);
    let mut merged = Vec::<Range>::new();
    for range in ranges {
        match merged.last_mut() {
            Some(last) if range.start <= last.end => last.end = last.end.max(range.end),
            _ => merged.push(Range { start: range.start, end: range.end }),
        }
    }

    let record = package.records()[&source.id].clone();
    let spec = RedactionSpec {
        source_content_identity: source.id,
        source_record_identity: envelope::seal(&record)?.identity,
        source_byte_count: record.byte_count,
        source_media_type: record.media_type.clone(),
        ranges: merged,
        mask_byte: redaction.mask_byte,
    };
    let redaction_spec_identity = stage.put_record(|_| "redaction_spec.json".into(), &spec)?;
    spec.apply(&mut body, 0);
    let derivative = stage.put("derivative.bin", &body[..])?;
    if derivative == source.id || redaction.texts.iter().any(|text| !locate(&body, text)[0].is_empty()) {
        return refuse(
            "masking would hide nothing, since those bytes are the mask already; choose another --mask-byte",
        );
    }
    let disclosure = Disclosure {
        source_package_identity: package.identity(),
        source_content_identity: source.id,
        source_record_identity: stage.put_record(|_| "source_artifact_record.json".into(), &record)?,
        derivative_content_identity: derivative,
        derivative_record_identity: stage.put_record(
            |_| "derivative_artifact_record.json".into(),
            &ArtifactRecord { content_identity: derivative, ..record },
        )?,
        derivation_event_identity: stage
            .put_record(|_| "derivation_event.json".into(), &spec.derivation(derivative))?,
        redaction_spec_identity,
        members: stage.take_members(""),
    };
    let identity = stage.put_record(|_| "disclosure.json".into(), &disclosure)?;
    verified(&stage.path(""), &Options { package: Some(path.into()), ..Options::default() })?;
    stage.publish()?;
    Ok(Redacted {
        identity,
        source: source.id,
        masked_bytes: spec.ranges.iter().map(|range| range.end - range.start).sum(),
        masked_tokens,
    })
}
