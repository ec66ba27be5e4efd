//! The tools that add to the ledger or write files.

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

pub(crate) fn record(options: &Options, args: arguments::Record) -> Result<Value, Error> {
    let retains = args.retain_content.unwrap_or(true);
    let (artifact, [declared, receipt]) =
        tapstone_ingest::record_for_caller(&options.ledger, &args.actor, &args.operation, &args.value, retains)?;
    answer(answers::Recorded {
        evidence_class: EvidenceClass::Declared,
        artifact_identity: artifact,
        event_identity: declared.event,
        receipt_event_identity: receipt.event,
        resource_uri: resources::uri("event", declared.event),
        anchor: receipt.head.to_string(),
    })
}

pub(crate) fn finalize(options: &Options, args: arguments::Finalize) -> Result<Value, Error> {
    let wanted = args.scope.unwrap_or_default();
    if !["", "open", "closed"].contains(&&*wanted) {
        return refuse("scope is open or closed");
    }
    let mut reader = VerifiedReader::open(&options.ledger, drop)?;
    let last_seq = reader.head().map_or(0, |head| head.seq);
    let (manifest_identity, scope) = tapstone_export::append_manifest(&mut reader, 1, last_seq, wanted == "open")?;
    let resource_uri = resources::uri("manifest", manifest_identity);
    answer(answers::Finalized { manifest_identity, scope, last_seq, resource_uri })
}

pub(crate) fn export(options: &Options, args: arguments::Destination, form: Form) -> Result<Value, Error> {
    let destination = options.export_path(&args.destination)?;
    let mut reader = VerifiedReader::open(&options.ledger, drop)?;
    let secrets = (!reader.redactor.is_revealing()).then(Default::default);
    let exported =
        tapstone_export::write_evidence(&mut reader, &Selection::default(), form, secrets.as_ref(), &destination)?;
    answer(answers::Exported {
        destination: destination.to_string_lossy().into_owned(),
        identities: exported.identities,
        scope: exported.scope,
        exchanges: exported.exchanges,
        unrecorded: exported.unrecorded.map(|error| error.to_string()),
    })
}

pub(crate) fn add(options: &Options, args: arguments::Add) -> Result<Value, Error> {
    let mut source = Source {
        source_url: args.source_url,
        kind: args.kind,
        tool: args.tool,
        claim: args.claim,
        title: args.title,
        query: args.query,
        snippet: args.snippet,
        archived_url: args.archived_url,
        session_id: args.session_id.or(options.session.clone()),
        ..Default::default()
    };
    source.content = match (args.content, args.content_path) {
        (Some(_), Some(_)) => return refuse("give content or content_path, not both"),
        (text, None) => text.map(|text| Content::Bytes(text.into())),
        (None, Some(named)) => {
            let (bytes, path) = options.read_content(&named)?;
            // A source's path is relative to its ledger's folder, so a provtrail file gets one only if it is in the
            // allowed folder.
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
