//! Checks a signed handover of a package, and the signed receipt for it.

use tapstone_core::{
    Id,
    envelope::Core,
    package::custody_path,
    portable::{Clock, Offer, Receipt, TRANSFER_NAMESPACE, Transfer, TransferSignature},
    provenance::{Action, Custody},
};

use super::{VerifiedPackage, package, signature, tree::Tree};
use crate::{
    Signer, Verdict,
    findings::{Dimension, Findings, Goal},
};

const RECEIVER_CUSTODY: &str = "receiver_custody";

/// A record, its identity, and the identity of its signature.
struct SignedRecord<T> {
    identity: Id,
    core: T,
    signature: Id,
}

/// Reads `NAME.json`, and checks `NAME.signature.json` against the same bytes.
fn read_signed<T: Core>(
    tree: &Tree,
    name: &str,
    role: (&str, &str),
    signers: &[Signer],
    findings: &mut Findings,
) -> Option<SignedRecord<T>> {
    let signed_file = format!("{name}.json");
    let signed = tree.read(&signed_file, Dimension::Events, findings)?;
    let (subject, core) = tree.parse(&signed, &signed_file, None, Dimension::Events, findings)?;
    let file = format!("{name}.signature.json");
    let (identity, record) = tree.record::<TransferSignature>(&file, None, Dimension::Signature, findings)?;
    let is_of_it = (&*record.role, &*record.subject_kind) == role && record.subject_identity == subject;
    tree.require(is_of_it, Dimension::Signature, &file, "it is the signature of something else", findings)?;
    signature::check(&record.signed, TRANSFER_NAMESPACE, &signed, signers, &file, findings)?;
    Some(SignedRecord { identity: subject, core, signature: identity })
}

pub(crate) fn check_transfer(
    tree: &Tree,
    signers: &[Signer],
    findings: &mut Findings,
) -> Option<(Id, Transfer, VerifiedPackage)> {
    let (identity, core) = tree.record::<Transfer>("transfer.json", None, Dimension::Events, findings)?;
    tree.check_members("transfer.json", &core.members, findings)?;
    tree.check_folder_list(&["package/custody", "package/custody/sha256"], findings)?;
    let offer = read_signed::<Offer>(tree, "offer", TransferSignature::SENDER, signers, findings)?;
    let package = package::check(tree.within("package"), findings)?;
    let agree = core.members.len() == package.members().len() + 3
        && core.offer_identity == offer.identity
        && core.offer_signature_identity == offer.signature
        && core.route == offer.core.route
        && core.route.subject_identity == package.identity()
        && [core.evidence_manifest_identity, offer.core.evidence_manifest_identity] == [package.manifest_identity(); 2];
    tree.require(
        agree,
        Dimension::Events,
        "transfer.json",
        "it does not describe just the offer and the package that are here",
        findings,
    )?;
    findings.notes.push(format!(
        "{:?} offers the package {} to {:?}",
        core.route.source_system,
        package.identity(),
        core.route.destination_system
    ));
    Some((identity, core, package))
}

pub(crate) fn check_receipt(
    tree: &Tree,
    transfer: Option<(Id, &Transfer)>,
    package: Option<Id>,
    signers: &[Signer],
    findings: &mut Findings,
) -> Option<Id> {
    let SignedRecord { identity, core: receipt, .. } =
        read_signed::<Receipt>(tree, "receipt", TransferSignature::RECEIVER, signers, findings)?;
    let route = &receipt.route;
    let listed = &receipt.receiver_custody_identities;
    let custody_files = listed.iter().map(|&id| custody_path(RECEIVER_CUSTODY, id));
    tree.check_file_list(custody_files.chain(["receipt.json".into(), "receipt.signature.json".into()]), findings)?;
    tree.check_folder_list(&[], findings)?;

    let (records, chains) = package::check_custody(tree, RECEIVER_CUSTODY, findings)?;
    let is_of_offer = |record: &&Custody| {
        record.related_identity == Some(receipt.offer_identity)
            && (record.actor.as_ref(), record.source.as_ref())
                == (Some(&route.destination_system), Some(&route.source_system))
    };
    let clock = |record: &Custody| Clock {
        clock_assurance: record.clock_assurance,
        clock_source: record.clock_source.clone(),
        recorded_at: record.recorded_at.clone(),
    };
    let steps = chains.get(&route.subject_identity).into_iter().flatten().map(|id| &records[id]).filter(is_of_offer);
    let expected =
        [Action::Captured, Action::Stored, Action::Verified].map(|action| (action, receipt.accepted_at.clone()));
    let accepts = chains.len() == 1
        && listed.len() == records.len()
        && steps.map(|record| (record.action, clock(record))).eq(expected);
    tree.require(
        accepts,
        Dimension::Custody,
        RECEIVER_CUSTODY,
        "it does not show the package captured, stored and verified",
        findings,
    )?;

    if let Some((id, transfer)) = transfer {
        let answers = receipt.transfer_bundle_identity == id
            && receipt.offer_identity == transfer.offer_identity
            && *route == transfer.route;
        tree.require(answers, Dimension::Events, "receipt.json", "it answers another transfer", findings)?;
        findings.establish(Goal::Transfer);
    }
    if let Some(package) = package {
        let is_for_it = package == route.subject_identity;
        tree.require(is_for_it, Dimension::Events, "receipt.json", "it is for another package", findings)?;
        findings.establish(Goal::Package);
    }
    // A receipt is its three custody records, and all are here. It says nothing of how much the package holds.
    findings.establish(Goal::Complete);
    findings.add_verdict(Dimension::Events, Verdict::Verified);
    findings.add_verdict(Dimension::Custody, Verdict::Verified);
    findings.records = records.len() as u64;
    findings.notes.push(format!(
        "{:?} accepted the package {} from {:?}",
        route.destination_system, route.subject_identity, route.source_system
    ));
    if transfer.is_none() {
        findings.notes.push("--transfer DIR checks that it answers your offer".into());
    }
    Some(identity)
}
