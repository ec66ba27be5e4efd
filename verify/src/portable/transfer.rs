//! A signed handover of a package, and the signed receipt for it.

use tapstone_core::{
    Id,
    package::custody_path,
    portable::{Clock, Offer, Receipt, TRANSFER_NAMESPACE, Transfer, TransferSignature},
    provenance::{Action, Custody},
};

use super::{Signer, VerifiedPackage, package, signature, tree::Tree};
use crate::{
    Verdict,
    report::{Dimension, Findings},
};

const RECEIVER_CUSTODY: &str = "receiver_custody";

/// Checks `NAME.signature.json`, and returns its identity.
fn check_signed(
    tree: &Tree,
    name: &str,
    subject: Id,
    role: (&str, &str),
    signers: &[Signer],
    findings: &mut Findings,
) -> Option<Id> {
    let (file, signed) =
        (format!("{name}.signature.json"), tree.read(&format!("{name}.json"), Dimension::Signature, findings)?);
    let (identity, record) = tree.record::<TransferSignature>(&file, None, Dimension::Signature, findings)?;
    let is_of_it = (&*record.role, &*record.subject_kind) == role && record.subject_identity == subject;
    tree.require(is_of_it, Dimension::Signature, &file, "it is the signature of something else", findings)?;
    signature::check(&record.signed, TRANSFER_NAMESPACE, &signed, signers, &file, findings).map(|()| identity)
}

pub(crate) fn check_transfer(
    tree: &Tree,
    signers: &[Signer],
    findings: &mut Findings,
) -> Option<(Id, Transfer, VerifiedPackage)> {
    let (identity, core) = tree.record::<Transfer>("transfer.json", None, Dimension::Events, findings)?;
    tree.has_members("transfer.json", &core.members, findings)?;
    tree.has_no_spare_folder(&["package/custody", "package/custody/sha256"], findings)?;
    let (offer_identity, offer) =
        tree.record::<Offer>("offer.json", Some(core.offer_identity), Dimension::Events, findings)?;
    let signature = check_signed(tree, "offer", offer_identity, TransferSignature::SENDER, signers, findings)?;
    let package = package::check(tree.within("package"), findings)?;
    let agree = core.members.len() == package.members().len() + 3
        && (&core.route, core.offer_signature_identity) == (&offer.route, signature)
        && core.route.subject_identity == package.identity()
        && [core.evidence_manifest_identity, offer.evidence_manifest_identity] == [package.manifest_identity(); 2];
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
    let (identity, receipt) = tree.record::<Receipt>("receipt.json", None, Dimension::Events, findings)?;
    let (route, listed) = (&receipt.route, &receipt.receiver_custody_identities);
    let custody_files = listed.iter().map(|&id| custody_path(RECEIVER_CUSTODY, id));
    tree.has_only(&custody_files.chain(["receipt.json".into(), "receipt.signature.json".into()]).collect(), findings)?;
    tree.has_no_spare_folder(&[], findings)?;
    check_signed(tree, "receipt", identity, TransferSignature::RECEIVER, signers, findings)?;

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

    let answers = |(id, transfer): (Id, &Transfer)| {
        (id, transfer.offer_identity, &transfer.route)
            == (receipt.transfer_bundle_identity, receipt.offer_identity, route)
    };
    tree.require(
        transfer.is_none_or(answers),
        Dimension::Events,
        "receipt.json",
        "it answers another transfer",
        findings,
    )?;
    tree.require(
        package.is_none_or(|package| package == route.subject_identity),
        Dimension::Events,
        "receipt.json",
        "it is for another package",
        findings,
    )?;
    findings.find(Dimension::Events, Verdict::Verified);
    findings.find(Dimension::Custody, Verdict::Verified);
    findings.records = records.len() as u64;
    findings.notes.push(format!(
        "{:?} accepted the package {} from {:?}",
        route.destination_system, route.subject_identity, route.source_system
    ));
    findings.notes.extend(transfer.is_none().then(|| "--transfer DIR checks that it answers your offer".into()));
    Some(identity)
}
