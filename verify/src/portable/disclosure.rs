//! Checks a disclosure: one masked artifact, and the records that tie it to its source.

use std::{
    fs::File,
    io::{self, Read},
};

use tapstone_core::{
    Hasher, Id, Retention,
    portable::{Disclosure, RedactionSpec},
    provenance::{ArtifactRecord, Event},
};

use super::{VerifiedPackage, tree::Tree};
use crate::{
    Verdict,
    findings::{
        Dimension::{Artifacts, Events},
        Findings, Goal,
    },
};

const ENVELOPE: &str = "disclosure.json";
const DERIVATIVE: &str = "derivative.bin";

pub(crate) fn check(tree: &Tree, package: Option<&VerifiedPackage>, findings: &mut Findings) -> Option<Id> {
    let (identity, core) = tree.record::<Disclosure>(ENVELOPE, None, Events, findings)?;
    tree.check_members(ENVELOPE, &core.members, findings)?;
    tree.check_folder_list(&[], findings)?;
    let (_, source) = tree.record::<ArtifactRecord>(
        "source_artifact_record.json",
        Some(core.source_record_identity),
        Artifacts,
        findings,
    )?;
    let (_, masked) = tree.record::<ArtifactRecord>(
        "derivative_artifact_record.json",
        Some(core.derivative_record_identity),
        Artifacts,
        findings,
    )?;
    let (_, spec) =
        tree.record::<RedactionSpec>("redaction_spec.json", Some(core.redaction_spec_identity), Events, findings)?;
    let (_, event) =
        tree.record::<Event>("derivation_event.json", Some(core.derivation_event_identity), Events, findings)?;

    let derivative = core
        .members
        .iter()
        .find(|member| member.path == DERIVATIVE)
        .map(|member| (member.content_identity, member.byte_count));
    let agree = core.members.len() == 5
        && derivative == Some((core.derivative_content_identity, source.byte_count))
        && (source.content_identity, source.retention) == (core.source_content_identity, Retention::Content)
        && masked == ArtifactRecord { content_identity: core.derivative_content_identity, ..source.clone() }
        && (spec.source_content_identity, spec.source_record_identity)
            == (core.source_content_identity, core.source_record_identity)
        && (spec.source_byte_count, &spec.source_media_type) == (source.byte_count, &source.media_type)
        && event == spec.derivation(core.derivative_content_identity);
    tree.require(agree, Events, ENVELOPE, "its records are not of one source, one mask and one derivative", findings)?;
    let gives_derivative = |bytes: io::Result<File>| {
        bytes.and_then(|bytes| masked_hash(bytes, &spec)).is_ok_and(|id| id == masked.content_identity)
    };
    tree.require(
        gives_derivative(tree.open(DERIVATIVE)),
        Artifacts,
        DERIVATIVE,
        "it is not masked where its specification says",
        findings,
    )?;

    findings.add_verdict(Events, Verdict::Verified);
    findings.records = 1;
    findings.artifacts = 1;
    let Some(package) = package else {
        findings
            .notes
            .push("nothing here shows that the unmasked bytes come from the source; --package DIR checks that".into());
        findings.add_verdict(Artifacts, Verdict::Partial);
        return Some(identity);
    };
    let is_source = package.identity() == core.source_package_identity
        && package.records().get(&source.content_identity) == Some(&source);
    tree.require(is_source, Artifacts, ENVELOPE, "it was not made from that package", findings)?;
    tree.require(
        gives_derivative(package.open_content(source.content_identity)),
        Artifacts,
        DERIVATIVE,
        "masking the source gives other bytes",
        findings,
    )?;
    findings.add_verdict(Artifacts, Verdict::Verified);
    findings.establish(Goal::Package);
    // With the source package at hand, nothing that the disclosure refers to is missing.
    findings.establish(Goal::Complete);
    Some(identity)
}

fn masked_hash(mut bytes: impl Read, spec: &RedactionSpec) -> io::Result<Id> {
    let mut hasher = Hasher::default();
    let mut buffer = vec![0; 1 << 20];
    while let count @ 1.. = bytes.read(&mut buffer)? {
        spec.apply(&mut buffer[..count], hasher.count());
        hasher.update(&buffer[..count]);
    }
    Ok(hasher.id())
}
