//! Writing a disclosure: a copy of one artifact of a package with some bytes masked. The package is not changed.

use std::{collections::HashSet, io::Read, ops, path::Path};

use tapstone_adapters::{
    http::Head,
    text::{Matcher, Unread, each_view, token_lists},
};
use tapstone_core::{
    Id, Retention,
    event::{Request, Response, Role, Typed},
    exported_facts::{ExportedFacts, MAX_FACTS_BYTES},
    portable::{Disclosure, Range, RedactionSpec},
    provenance::{ArtifactRecord, Event},
};
use tapstone_verify::{Options, VerifiedPackage};

use super::{
    packages::{verified_package, verify_evidence},
    sign::output_beside,
};
use crate::{
    Error,
    error::{at, refuse},
    stage::Stage,
};

const MAX_SOURCE_BYTES: u64 = 256 << 20;
/// Finding text takes several bytes of memory for each byte of the body.
const MAX_SEARCHED_BYTES: u64 = 32 << 20;
/// This limit keeps the record that lists the ranges under its own limit of 16 MiB.
const MAX_RANGES: usize = 400_000;

#[derive(Clone, Debug)]
pub struct Redaction {
    /// The artifact to mask: the start of a content id, or of an exchange id followed by `:request` or `:response`.
    /// With `None`, the artifact that holds the text is chosen.
    pub source: Option<String>,
    pub ranges: Vec<ops::Range<u64>>,
    pub texts: Vec<String>,
    pub mask_byte: u8,
}

#[derive(Clone, Debug)]
pub struct Redacted {
    pub identity: Id,
    pub source: Id,
    pub masked_bytes: u64,
    /// Whether token ids or log probabilities were masked too, since they spell the text out.
    pub masked_tokens: bool,
}

/// An artifact that could be the source of the disclosure, as one event names it.
struct Candidate {
    id: Id,
    name: String,
    /// Why text cannot be reliably found in the artifact's bytes, if it cannot.
    unmaskable_reason: Option<&'static str>,
    /// The `Content-Type` of the message, if the artifact is a message's body.
    content_type: String,
    /// Whether the artifact is only a piece of a body. A message that ended also has its whole body as one artifact.
    is_piece: bool,
}

fn open(package: &VerifiedPackage, id: Id, limit: u64) -> Result<impl Read + use<>, Error> {
    if package.records()[&id].byte_count > limit {
        return refuse(format!("{id} is over the limit of {} MiB for this", limit >> 20));
    }
    Ok(package.open_content(id).map_err(at(Path::new(&id.hex())))?.take(limit))
}

fn read(package: &VerifiedPackage, id: Id, limit: u64) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    open(package, id, limit)?.read_to_end(&mut bytes).map_err(at(Path::new(&id.hex())))?;
    Ok(bytes)
}

fn is_held(package: &VerifiedPackage, id: &Id) -> bool {
    package.records().get(id).is_some_and(|record| record.retention == Retention::Content)
}

fn holds_any(body: &[u8], content_type: &str, texts: &[String]) -> bool {
    let Some(matcher) = Matcher::new(texts) else { return false };
    let mut is_found = false;
    each_view(body, content_type, |view| is_found = is_found || matcher.is_in_view(view));
    is_found
}

impl Candidate {
    fn plain(id: Id) -> Self {
        Self { id, name: id.to_string(), unmaskable_reason: None, content_type: String::new(), is_piece: false }
    }

    fn in_role(id: Id, role: &Role, event: &Event, facts: &ExportedFacts) -> Self {
        let direction = match &*event.operation {
            Request::OPERATION => Some("request"),
            Response::OPERATION => Some("response"),
            _ => None,
        };
        let compressed = facts.coding.map(|_| "it is compressed");
        match (role, facts.exchange, direction) {
            (Role::Body, Some(exchange), Some(direction)) => {
                Self { name: format!("{exchange}:{direction}"), unmaskable_reason: compressed, ..Self::plain(id) }
            }
            (Role::Body, ..) => {
                Self { unmaskable_reason: compressed, is_piece: direction.is_none(), ..Self::plain(id) }
            }
            (Role::Sent | Role::Received, ..) => {
                let unmaskable_reason = Some("it is part of a stream of frames, which may be scrambled or split");
                Self { unmaskable_reason, ..Self::plain(id) }
            }
            _ => Self::plain(id),
        }
    }

    /// `source` is as in [`Redaction::source`].
    fn is_named_by(&self, source: &str) -> bool {
        let without_colon = if source.starts_with('r') { ("", source) } else { ("sha256", source) };
        match source.split_once(':').unwrap_or(without_colon) {
            ("sha256", start) => self.id.hex().starts_with(start),
            (start, direction) => self.name.starts_with(start) && self.name.ends_with(&format!(":{direction}")),
        }
    }
}

/// Visits each artifact whose content is in the package: first as events name it, and then by its hash alone.
fn each_candidate(package: &VerifiedPackage, mut visit: impl FnMut(Candidate)) {
    let mut seen_facts = HashSet::new();
    let mut pieces = Vec::new();
    for event in package.events() {
        let Some(&last) = event.outputs.last().filter(|id| is_held(package, id)) else { continue };
        if !seen_facts.insert(last) {
            continue;
        }
        let Some(facts) = read(package, last, MAX_FACTS_BYTES).ok().and_then(|bytes| ExportedFacts::read(&bytes))
        else {
            continue;
        };
        let roles = facts.roles.iter().skip(event.inputs.len());
        let mut content_type = String::new();
        for (&id, role) in event.outputs.iter().zip(roles).filter(|(id, _)| is_held(package, id)) {
            let role = Role::from_word(role);
            let mut candidate = Candidate::in_role(id, &role, event, &facts);
            match role {
                Role::Head => {
                    content_type = Head(&read(package, id, MAX_SEARCHED_BYTES).unwrap_or_default()).content_type()
                }
                Role::Body => candidate.content_type = content_type.clone(),
                _ => {}
            }
            if candidate.is_piece { pieces.push(candidate) } else { visit(candidate) }
        }
    }
    // Pieces come after whole bodies: a piece may equal its whole body, and the body's name is the better one.
    pieces.into_iter().for_each(&mut visit);
    for &id in package.records().keys().filter(|id| is_held(package, id)) {
        visit(Candidate::plain(id));
    }
}

fn choose_source(package: &VerifiedPackage, redaction: &Redaction) -> Result<Candidate, Error> {
    let mut matching = Vec::new();
    let mut seen = HashSet::new();
    each_candidate(package, |candidate| {
        let is_named = redaction.source.as_ref().is_none_or(|source| candidate.is_named_by(source));
        if !is_named || seen.contains(&candidate.id) {
            return;
        }
        seen.insert(candidate.id);
        let is_match = redaction.source.is_some()
            || read(package, candidate.id, MAX_SEARCHED_BYTES)
                .is_ok_and(|body| holds_any(&body, &candidate.content_type, &redaction.texts));
        if is_match {
            matching.push(candidate);
        }
    });
    if matching.iter().any(|candidate| !candidate.is_piece) {
        matching.retain(|candidate| !candidate.is_piece);
    }
    let names = matching.iter().take(10).map(|candidate| &*candidate.name).collect::<Vec<_>>().join(", ");
    match matching.len() {
        1 => Ok(matching.remove(0)),
        0 if redaction.source.is_some() => refuse(
            "the package holds no such content; give --source as request, response, ID:request, ID:response or sha256:HEX",
        ),
        0 => refuse("no uncompressed artifact of up to 32 MiB holds that text; name one with --source"),
        _ => refuse(format!("a disclosure is of one artifact; choose it with --source from {names}")),
    }
}

/// Returns the byte ranges to mask in order to hide `texts`, and whether they include lists of tokens.
fn find_texts(body: &[u8], source: &Candidate, texts: &[String]) -> Result<(Vec<ops::Range<u64>>, bool), Error> {
    let Some(matcher) = Matcher::new(texts) else { return refuse("--text needs some text") };
    let mut hidden = vec![false; body.len()];
    let mut is_found = vec![false; texts.len()];
    let coverage = each_view(body, &source.content_type, |view| {
        matcher.each_match(view, |number, range| {
            is_found[number] = true;
            for source in view.sources(range) {
                hidden[source].fill(true);
            }
        });
    });
    let unread = coverage.extent.unread().filter(|why| **why != Unread::Cut).map(ToString::to_string);
    if let Some(why) = source.unmaskable_reason.map(String::from).or(unread) {
        return refuse(format!(
            "{} cannot be masked safely by text, because {why}. Withhold it, or mask all of it with --range",
            source.name
        ));
    }
    if let Some(missing) = is_found.iter().position(|is_found| !is_found) {
        return refuse(format!("text number {} is not in {}, so nothing was written", missing + 1, source.name));
    }
    let tokens = token_lists(body);
    let has_tokens = !tokens.is_empty();
    for list in tokens {
        hidden[list].fill(true);
    }
    let mut ranges = Vec::new();
    let mut start = 0;
    for run in hidden.chunk_by(|a, b| a == b) {
        let end = start + run.len() as u64;
        if run[0] {
            ranges.push(start..end);
        }
        if ranges.len() > MAX_RANGES {
            return refuse(format!("the text is in more than the limit of {MAX_RANGES} places; mask it with --range"));
        }
        start = end;
    }
    Ok((ranges, has_tokens))
}

/// Sorts the ranges, and joins those that touch or overlap.
fn merged(mut ranges: Vec<ops::Range<u64>>) -> Vec<Range> {
    ranges.sort_by_key(|range| range.start);
    let mut merged = Vec::<Range>::new();
    for range in ranges {
        match merged.last_mut() {
            Some(last) if range.start <= last.end => last.end = last.end.max(range.end),
            _ => merged.push(Range { start: range.start, end: range.end }),
        }
    }
    merged
}

/// Writes a disclosure of one artifact of the package at `path` to `destination`.
pub fn redact(path: &Path, redaction: &Redaction, destination: &Path) -> Result<Redacted, Error> {
    let package = verified_package(path)?;
    let mut stage = Stage::new(&output_beside(path, "", Some(destination))?)?;
    let source = choose_source(&package, redaction)?;
    let record = package.records()[&source.id].clone();
    let source_package_identity = package.identity();
    let is_by_text = !redaction.texts.is_empty();
    let mut content = open(&package, source.id, if is_by_text { MAX_SEARCHED_BYTES } else { MAX_SOURCE_BYTES })?;
    // The package's records and the body can each be large, so they are not held in memory together.
    drop(package);
    let mut body = Vec::with_capacity(record.byte_count as usize);
    content.read_to_end(&mut body).map_err(at(path))?;

    let (mut ranges, masked_tokens) =
        if is_by_text { find_texts(&body, &source, &redaction.texts)? } else { (Vec::new(), false) };
    ranges.extend_from_slice(&redaction.ranges);
    let spec = RedactionSpec {
        source_content_identity: source.id,
        source_record_identity: stage.put_record(|_| "source_artifact_record.json".into(), &record)?,
        source_byte_count: record.byte_count,
        source_media_type: record.media_type.clone(),
        ranges: merged(ranges),
        mask_byte: redaction.mask_byte,
    };
    let redaction_spec_identity = stage.put_record(|_| "redaction_spec.json".into(), &spec)?;
    spec.apply(&mut body, 0);
    let derivative = stage.put("derivative.bin", &body[..])?;
    if derivative == source.id || (is_by_text && holds_any(&body, &source.content_type, &redaction.texts)) {
        return refuse(
            "masking would hide nothing, since those bytes are the mask already; choose another --mask-byte",
        );
    }
    drop(body);

    let derivative_record = ArtifactRecord { content_identity: derivative, ..record };
    let derivation = spec.derivation(derivative);
    let disclosure = Disclosure {
        source_package_identity,
        source_content_identity: source.id,
        source_record_identity: spec.source_record_identity,
        derivative_content_identity: derivative,
        derivative_record_identity: stage
            .put_record(|_| "derivative_artifact_record.json".into(), &derivative_record)?,
        derivation_event_identity: stage.put_record(|_| "derivation_event.json".into(), &derivation)?,
        redaction_spec_identity,
        members: stage.take_members(""),
    };
    let identity = stage.put_record(|_| "disclosure.json".into(), &disclosure)?;
    verify_evidence(&stage.path(""), &Options { package: Some(path.into()), ..Options::default() })?;
    stage.publish()?;
    let masked_bytes = spec.ranges.iter().map(|range| range.end - range.start).sum();
    Ok(Redacted { identity, source: source.id, masked_bytes, masked_tokens })
}
