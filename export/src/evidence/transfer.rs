//! Handing a package over, with a signed offer from the sender and a signed receipt from the receiver. Moving the
//! folders between the two is left to the users.

use std::path::{Path, PathBuf};

use tapstone_analysis::{Entry, VerifiedReader};
use tapstone_core::{
    Id,
    envelope::{self, Core},
    event::{TransferReceived, TransferSent, Typed},
    package::custody_path,
    portable::{Clock, Offer, Receipt, Route, TRANSFER_NAMESPACE, Transfer, TransferSignature},
    provenance::{Action, Custody},
};
use tapstone_verify::{Options, Signer};

use super::packages::{verified_package, verify_evidence};
use crate::{
    Error, Key,
    error::refuse,
    note,
    stage::{Stage, is_taken},
};

#[derive(Debug)]
pub struct Delivery {
    /// The identity of the transfer when sending, and of the receipt when receiving.
    pub identity: Id,
    pub folder: PathBuf,
    /// Whether the same transfer had been made before, so that no file was written.
    pub is_repeat: bool,
}

#[derive(Clone, Copy)]
enum TransferRole {
    Sender,
    Receiver,
}

fn now() -> Clock {
    Clock::local(tapstone_store::Clock::start().now().wall)
}

/// Writes `NAME.json` and `NAME.signature.json`, and returns their identities.
fn put_signed(
    stage: &mut Stage,
    name: &str,
    record: &impl Core,
    (role, kind): (&str, &str),
    key: &Key,
) -> Result<(Id, Id), Error> {
    let sealed = envelope::seal(record)?;
    stage.put(&format!("{name}.json"), &sealed.bytes[..])?;
    let signed = key.sign(TRANSFER_NAMESPACE, &sealed.bytes)?;
    let signature =
        TransferSignature { role: role.into(), subject_kind: kind.into(), subject_identity: sealed.identity, signed };
    Ok((sealed.identity, stage.put_record(|_| format!("{name}.signature.json"), &signature)?))
}

pub fn send(
    ledger: &Path,
    path: &Path,
    from: &str,
    to: &str,
    key: &Key,
    destination: &Path,
) -> Result<Delivery, Error> {
    let package = verified_package(path)?;
    let route =
        Route { subject_identity: package.identity(), source_system: from.into(), destination_system: to.into() };
    let earlier = verify_evidence(destination, &Options::default())
        .ok()
        .filter(|earlier| earlier.transfer.as_ref().is_some_and(|sent| sent.route == route));
    if let Some(identity) = earlier.and_then(|earlier| earlier.report.identity) {
        return note_once(
            ledger,
            TransferRole::Sender,
            &route,
            Delivery { identity, folder: destination.into(), is_repeat: true },
        );
    }
    let mut stage = Stage::new(destination)?;
    let evidence_manifest_identity = package.manifest_identity();
    let offer = Offer { route: route.clone(), evidence_manifest_identity, offered_at: now() };
    let (offer_identity, offer_signature_identity) =
        put_signed(&mut stage, "offer", &offer, TransferSignature::SENDER, key)?;
    stage.put_package(&package)?;
    // The staged copy is verified next, and two packages at once would take twice the memory.
    drop(package);
    let transfer = Transfer {
        route,
        evidence_manifest_identity,
        offer_identity,
        offer_signature_identity,
        members: stage.take_members(""),
    };
    let identity = stage.put_record(|_| "transfer.json".into(), &transfer)?;
    verify_evidence(&stage.path(""), &Options::default())?;
    stage.publish()?;
    note_once(
        ledger,
        TransferRole::Sender,
        &transfer.route,
        Delivery { identity, folder: destination.into(), is_repeat: false },
    )
}

/// Makes a folder in `inbox`, named after the transfer, with `package` and `receipt` in it.
pub fn receive(
    ledger: &Path,
    path: &Path,
    receiver: &str,
    senders: Vec<Signer>,
    key: &Key,
    inbox: &Path,
) -> Result<Delivery, Error> {
    if senders.is_empty() {
        return refuse("name the sender's key with --signer: anyone can sign an offer");
    }
    let offered = verify_evidence(path, &Options { signers: senders, ..Options::default() })?;
    let (Some(transfer), Some(package), Some(transfer_identity)) =
        (offered.transfer, offered.package, offered.report.identity)
    else {
        return refuse(format!(
            "{} is not a transfer; the sender makes one with `tapstone transfer send`",
            path.display()
        ));
    };
    let route = transfer.route;
    if route.destination_system != receiver {
        return refuse(format!(
            "this transfer is addressed to {:?}, and not to {receiver:?}",
            route.destination_system
        ));
    }
    let folder = inbox.join(&transfer_identity.hex()[..16]);
    let check = |folder: &Path| {
        let options =
            Options { transfer: Some(path.into()), package: Some(folder.join("package")), ..Options::default() };
        verify_evidence(&folder.join("receipt"), &options)
            .map(|receipt| receipt.report.identity.unwrap_or(transfer_identity))
    };
    if is_taken(&folder) {
        return note_once(
            ledger,
            TransferRole::Receiver,
            &route,
            Delivery { identity: check(&folder)?, folder, is_repeat: true },
        );
    }

    let mut stage = Stage::new(&folder)?;
    stage.put_package(&package)?;
    drop(package);
    verified_package(&stage.path("package"))?;
    let accepted_at = now();
    let mut custody = Vec::new();
    for action in [Action::Captured, Action::Stored, Action::Verified] {
        let record = Custody {
            action,
            actor: Some(receiver.into()),
            clock_assurance: accepted_at.clock_assurance,
            clock_source: accepted_at.clock_source.clone(),
            previous_custody: custody.last().copied(),
            recorded_at: accepted_at.recorded_at.clone(),
            related_identity: Some(transfer.offer_identity),
            source: Some(route.source_system.clone()),
            subject_identity: route.subject_identity,
        };
        custody.push(stage.put_record(|id| custody_path("receipt/receiver_custody", id), &record)?);
    }
    let receipt = Receipt {
        route,
        transfer_bundle_identity: transfer_identity,
        offer_identity: transfer.offer_identity,
        accepted_at,
        receiver_custody_identities: custody,
    };
    put_signed(&mut stage, "receipt/receipt", &receipt, TransferSignature::RECEIVER, key)?;
    let identity = check(&stage.path(""))?;
    stage.publish()?;
    note_once(ledger, TransferRole::Receiver, &receipt.route, Delivery { identity, folder, is_repeat: false })
}

/// Records the transfer in the ledger. A repeat is recorded only if the first attempt was interrupted before that step.
fn note_once(ledger: &Path, role: TransferRole, route: &Route, delivery: Delivery) -> Result<Delivery, Error> {
    if delivery.is_repeat && is_noted(ledger, role, delivery.identity)? {
        return Ok(delivery);
    }
    match role {
        TransferRole::Sender => note::append(ledger, &delivery.folder, |destination| TransferSent {
            identity: Some(delivery.identity),
            package: Some(route.subject_identity),
            destination: Some(destination),
        })?,
        TransferRole::Receiver => note::append(ledger, &delivery.folder, |destination| TransferReceived {
            identity: Some(delivery.identity),
            package: Some(route.subject_identity),
            destination: Some(destination),
        })?,
    }
    Ok(delivery)
}

fn is_noted(ledger: &Path, role: TransferRole, identity: Id) -> Result<bool, Error> {
    let Ok(mut reader) = VerifiedReader::open(ledger, drop) else { return Ok(false) };
    let operation = match role {
        TransferRole::Sender => TransferSent::OPERATION,
        TransferRole::Receiver => TransferReceived::OPERATION,
    };
    for entry in reader.non_exchanges()? {
        if !matches!(&entry, Entry::Event(event) if event.operation == operation) {
            continue;
        }
        let noted = reader.outline(&entry)?.records.first().and_then(|record| match role {
            TransferRole::Sender => TransferSent::read(record).identity,
            TransferRole::Receiver => TransferReceived::read(record).identity,
        });
        if noted == Some(identity) {
            return Ok(true);
        }
    }
    Ok(false)
}
