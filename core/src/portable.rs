//! The PROVENANCE v1 records of exported evidence: packages, signatures, anchors, disclosures and transfers.

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    EvidenceClass, Id, Micros, Status, canonical,
    envelope::{Core, Kind},
    provenance::{ClockAssurance, Event, Relationship, Scope, first_broken},
};

/// No JSON file of a package, disclosure or transfer may be larger.
pub const MAX_RECORD_BYTES: u64 = 16 << 20;
/// The largest manifest of a bare bundle. The format sets no limit, so this one bounds the reader's memory.
pub const MAX_MANIFEST_BYTES: u64 = 64 << 20;
/// The most files and folders in one bundle, package, disclosure, transfer or receipt.
pub const MAX_FILES: usize = 750_000;
/// The most bytes that the events, artifact records and custody records of one export may take together.
pub const MAX_TOTAL_RECORD_BYTES: u64 = 192 << 20;
pub const PACKAGE_NAMESPACE: &str = "provenance";
pub const TRANSFER_NAMESPACE: &str = "provenance-transfer";

const OF_PACKAGE: (&str, &str) = ("subject_kind", "forensic_package");
const PROTOCOL: (&str, &str) = ("protocol", "provenance.transfer.v1");
const ED25519: (&str, &str) = ("algorithm", "ssh-ed25519");

macro_rules! records {
    ($($(#[$doc:meta])* $name:ident { $($(#[$meta:meta])* $field:ident: $kind:ty),* $(,)? })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub struct $name { $($(#[$meta])* pub $field: $kind),* }
    )*};
}

records! {
    Member { byte_count: u64, content_identity: Id, path: String }
    Package { evidence_manifest_identity: Id, evidence_scope: Scope, custody_record_count: u64, members: Vec<Member> }

    /// An SSHSIG and the key that made it. Anybody can make a valid one, so trust in the key must come from elsewhere.
    Signed { signed_content_identity: Id, public_key: String, key_fingerprint: String, signature: String }
    Signature { subject_identity: Id, #[serde(flatten)] signed: Signed }
    GitAnchor {
        subject_identity: Id,
        git_object_format: String,
        commit_oid: String,
        path: String,
        payload_content_identity: Id,
        repository_hint: Option<String>,
    }

    Range { start: u64, end: u64 }
    RedactionSpec {
        source_content_identity: Id,
        source_record_identity: Id,
        source_byte_count: u64,
        source_media_type: String,
        ranges: Vec<Range>,
        mask_byte: u8,
    }
    Disclosure {
        source_package_identity: Id,
        source_content_identity: Id,
        source_record_identity: Id,
        derivative_content_identity: Id,
        derivative_record_identity: Id,
        derivation_event_identity: Id,
        redaction_spec_identity: Id,
        members: Vec<Member>,
    }

    Clock { clock_assurance: ClockAssurance, clock_source: String, recorded_at: String }
    /// Which package goes from where to where.
    Route { subject_identity: Id, source_system: String, destination_system: String }
    Offer { #[serde(flatten)] route: Route, evidence_manifest_identity: Id, offered_at: Clock }
    Transfer {
        #[serde(flatten)] route: Route,
        evidence_manifest_identity: Id,
        offer_identity: Id,
        offer_signature_identity: Id,
        members: Vec<Member>,
    }
    Receipt {
        #[serde(flatten)] route: Route,
        transfer_bundle_identity: Id,
        offer_identity: Id,
        accepted_at: Clock,
        receiver_custody_identities: Vec<Id>,
    }
    TransferSignature { role: String, subject_kind: String, subject_identity: Id, #[serde(flatten)] signed: Signed }
}

/// Returns whether `path` is relative, and uses only characters that mean the same on every system.
pub fn is_portable_path(path: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    path.split('/').all(|segment| !["", ".", ".."].contains(&segment) && segment.bytes().all(is_plain))
}

fn broken_members(members: &[Member]) -> Option<&'static str> {
    first_broken([
        (members.is_sorted_by(|a, b| a.path < b.path), "members are not sorted and unique"),
        (members.iter().all(|member| is_portable_path(&member.path)), "a member's path is not a plain relative one"),
    ])
}

impl Core for Package {
    const KIND: Kind = Kind::PACKAGE;
    const FIXED: &[(&str, &str)] = &[("package_state", "FINALIZED")];

    fn broken_rule(&self) -> Option<&'static str> {
        broken_members(&self.members)
    }
}

impl Core for Signature {
    const KIND: Kind = Kind::SIGNATURE;
    const FIXED: &[(&str, &str)] =
        &[OF_PACKAGE, ED25519, ("namespace", PACKAGE_NAMESPACE), ("signed_path", "package.json")];
}

impl Core for GitAnchor {
    const KIND: Kind = Kind::ANCHOR;
    const FIXED: &[(&str, &str)] = &[OF_PACKAGE, ("mechanism", "git-commit")];

    fn broken_rule(&self) -> Option<&'static str> {
        let is_hex = self.commit_oid.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'));
        let fits = matches!((&*self.git_object_format, self.commit_oid.len()), ("sha1", 40) | ("sha256", 64));
        first_broken([
            (is_hex && fits, "commit_oid is not an object name of git_object_format"),
            (is_portable_path(&self.path), "the path may hold only letters, digits and . _ - /"),
            (self.repository_hint.as_deref() != Some(""), "repository_hint is empty"),
        ])
    }
}

impl GitAnchor {
    /// Returns the bytes that a commit must hold to anchor `package`.
    pub fn payload(package: Id) -> Vec<u8> {
        let payload = json!({
            "canonicalization": canonical::NAME, "schema": "provenance.git-anchor-payload.v1",
            OF_PACKAGE.0: OF_PACKAGE.1, "subject_identity": package,
        });
        canonical::encode(&payload).expect("strings have a canonical form")
    }
}

impl Core for RedactionSpec {
    const KIND: Kind = Kind::REDACTION_SPEC;
    const FIXED: &[(&str, &str)] = &[("method", "byte-range-mask")];

    fn broken_rule(&self) -> Option<&'static str> {
        let fits = |range: &Range| range.start < range.end && range.end <= self.source_byte_count;
        first_broken([
            (
                !self.ranges.is_empty() && self.ranges.iter().all(fits),
                "a range is empty or goes past the end of the source",
            ),
            (self.ranges.is_sorted_by(|a, b| a.end <= b.start), "ranges overlap or are not sorted"),
        ])
    }
}

impl RedactionSpec {
    /// Masks `bytes`, which start at `offset` in the source. The ranges must be sorted, as in any valid record.
    pub fn apply(&self, bytes: &mut [u8], offset: u64) {
        let length = bytes.len() as u64;
        let within = |at: u64| at.saturating_sub(offset).min(length) as usize;
        let first = self.ranges.partition_point(|range| range.end <= offset);
        let reaching = self.ranges[first..].iter().take_while(|range| within(range.start) < bytes.len()).count();
        for range in &self.ranges[first..first + reaching] {
            bytes[within(range.start)..within(range.end.max(range.start))].fill(self.mask_byte);
        }
    }

    pub fn derivation(&self, derivative: Id) -> Event {
        Event {
            actor: "provenance-privacy:redaction/v1".into(),
            collection_status: Status::Recorded,
            evidence_class: EvidenceClass::Derived,
            inputs: vec![self.source_content_identity],
            operation: "privacy.redact.byte_ranges".into(),
            outputs: vec![derivative],
            relationships: vec![Relationship { kind: "derived_from".into(), target: self.source_content_identity }],
        }
    }
}

impl Core for Disclosure {
    const KIND: Kind = Kind::DISCLOSURE;
    const FIXED: &[(&str, &str)] = &[
        ("disclosure_state", "FINALIZED"),
        ("source_disclosure_retention", "DIGEST_ONLY"),
        ("derivative_disclosure_retention", "CONTENT_RETAINED"),
    ];

    fn broken_rule(&self) -> Option<&'static str> {
        broken_members(&self.members)
    }
}

impl Clock {
    pub fn local(time: Micros) -> Self {
        Self {
            clock_assurance: ClockAssurance::Local,
            clock_source: "system-clock".into(),
            recorded_at: time.to_string(),
        }
    }

    fn broken_rule(&self) -> Option<&'static str> {
        (self.clock_source.is_empty() || Micros::parse(&self.recorded_at).is_none())
            .then_some("a clock is not a source and a UTC time")
    }
}

impl Route {
    fn broken_rule(&self) -> Option<&'static str> {
        let is_label = |label: &str| !label.is_empty() && label.trim() == label && !label.contains(['\r', '\n', '\0']);
        first_broken([
            (
                is_label(&self.source_system) && is_label(&self.destination_system),
                "a system's name must be one line with no spaces around it",
            ),
            (self.source_system != self.destination_system, "the two systems must have different names"),
        ])
    }
}

impl Core for Offer {
    const KIND: Kind = Kind::TRANSFER_OFFER;
    const FIXED: &[(&str, &str)] = &[OF_PACKAGE, PROTOCOL];

    fn broken_rule(&self) -> Option<&'static str> {
        self.route.broken_rule().or(self.offered_at.broken_rule())
    }
}

impl Core for Transfer {
    const KIND: Kind = Kind::TRANSFER_BUNDLE;
    const FIXED: &[(&str, &str)] = &[OF_PACKAGE, PROTOCOL, ("transfer_state", "FINALIZED"), ("ordering", "PARTIAL")];

    fn broken_rule(&self) -> Option<&'static str> {
        self.route.broken_rule().or(broken_members(&self.members))
    }
}

impl Core for Receipt {
    const KIND: Kind = Kind::TRANSFER_RECEIPT;
    const FIXED: &[(&str, &str)] = &[OF_PACKAGE, PROTOCOL, ("receipt_status", "ACCEPTED"), ("ordering", "PARTIAL")];

    fn broken_rule(&self) -> Option<&'static str> {
        self.route.broken_rule().or(self.accepted_at.broken_rule())
    }
}

impl Core for TransferSignature {
    const KIND: Kind = Kind::TRANSFER_SIGNATURE;
    const FIXED: &[(&str, &str)] = &[ED25519, ("namespace", TRANSFER_NAMESPACE)];
}

impl TransferSignature {
    /// A role, and the kind of record that it signs.
    pub const SENDER: (&str, &str) = ("sender", "transfer_offer");
    pub const RECEIVER: (&str, &str) = ("receiver", "transfer_receipt");
}
