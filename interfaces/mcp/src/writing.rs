//! What the tools do that add to the ledger or write files.

use serde_json::Value;
use tapstone_analysis::VerifiedReader;
use tapstone_core::EvidenceClass;
use tapstone_export::{Form, Selection};
use tapstone_provtrail::{Content, Ledger, Source};

use crate::{
    Error, Options,
    answers::{self, answer},
    arguments, refuse, resources,
};

pub(crate) fn record(options: &Options, asked: arguments::Record) -> Result<Value, Error> {
    let retains = asked.retain_content.unwrap_or(true);
    let (artifact, [declared, receipt]) =
        tapstone_ingest::record_for_caller(&options.ledger, &asked.actor, &asked.operation, &asked.value, retains)?;
    answer(answers::Recorded {
        evidence_class: EvidenceClass::Declared,
        artifact_identity: artifact,
        event_identity: declared.event,
        receipt_event_identity: receipt.event,
        resource_uri: resources::uri("event", declared.event),
        anchor: receipt.head.to_string(),
    })
}

pub(crate) fn finalize(options: &Options, asked: arguments::Finalize) -> Result<Value, Error> {
    let wanted = asked.scope.unwrap_or_default();
    if !["", "open", "closed"].contains(&&*wanted) {
        return refuse("scope is open or closed");
    }
    let mut reader = VerifiedReader::open(&options.ledger, drop)?;
    let last_seq = reader.head().map_or(0, |head| head.seq);
    let (manifest_identity, scope) = tapstone_export::append_manifest(&mut reader, 1, last_seq, wanted == "open")?;
    let resource_uri = resources::uri("manifest", manifest_identity);
    answer(answers::Finalized { manifest_identity, scope, last_seq, resource_uri })
}

pub(crate) fn export(options: &Options, asked: arguments::Destination, form: Form) -> Result<Value, Error> {
    let destination = options.export_path(&asked.destination)?;
    let mut reader = VerifiedReader::open(&options.ledger, drop)?;
    let secrets = (!reader.redactor.is_revealing()).then(Default::default);
    let exported =
        tapstone_export::write_evidence(&mut reader, &Selection::default(), form, secrets.as_ref(), &destination)?;
    answer(answers::Exported {
        destination: destination.to_string_lossy().into_owned(),
        identities: exported.identities,
        scope: exported.scope,
        exchanges: exported.exchanges,
    })
}

pub(crate) fn add(options: &Options, asked: arguments::Add) -> Result<Value, Error> {
    let mut source = Source {
        source_url: asked.source_url,
        kind: asked.kind,
        tool: asked.tool,
        claim: asked.claim,
        title: asked.title,
        query: asked.query,
        snippet: asked.snippet,
        archived_url: asked.archived_url,
        session_id: asked.session_id.or(options.session.clone()),
        ..Default::default()
    };
    source.content = match (asked.content, asked.content_path) {
        (Some(_), Some(_)) => return refuse("give content or content_path, not both"),
        (text, None) => text.map(|text| Content::Bytes(text.into())),
        (None, Some(named)) => {
            let (bytes, path) = options.read_content(&named)?;
            // A record's path starts from its ledger's folder.
            let is_beside =
                |file| Ledger::new(file).folder().canonicalize().ok() == options.allowed.canonicalize().ok();
            source.path = options.provtrail.as_ref().is_none_or(is_beside).then_some(path);
            Some(Content::Bytes(bytes))
        }
    };
    let added = match &options.provtrail {
        Some(file) => Ledger::new(file).add(&source)?,
        None => tapstone_ingest::add_source(&options.ledger, &source)?,
    };
    Ok(added.into())
}
