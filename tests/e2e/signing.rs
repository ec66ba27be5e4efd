//! Signed evidence, made without ssh-keygen so that these tests need no other program.

use std::{fs, path::Path};

use ssh_key::{HashAlg, LineEnding, PrivateKey, private::Ed25519Keypair};
use tapstone_core::{
    Id, Micros,
    envelope::{self, Core, Sealed},
    package::custody_path,
    portable::{
        Clock, Member, Offer, PACKAGE_NAMESPACE, Receipt, Route, Signature, Signed, TRANSFER_NAMESPACE, Transfer,
        TransferSignature,
    },
    provenance::{Action, Custody},
};
use tapstone_verify::{VerifiedPackage, sidecar};

use crate::support::files_under;

pub struct Key(PrivateKey);

/// Copies a file or a folder.
pub fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to.parent().unwrap()).unwrap();
    if from.is_dir() {
        fs::create_dir_all(to).unwrap();
        for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
            copy(&entry.path(), &to.join(entry.file_name()));
        }
    } else {
        fs::copy(from, to).unwrap();
    }
}

fn write_record(path: &Path, record: &impl Core) -> Sealed {
    let sealed = envelope::seal(record).unwrap();
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, &sealed.bytes).unwrap();
    sealed
}

impl Key {
    pub fn new(seed: u8) -> Self {
        Self(Ed25519Keypair::from_seed(&[seed; 32]).into())
    }

    /// Writes the private key at `path`, and the public one beside it.
    pub fn save(&self, path: &Path) {
        fs::write(path, self.0.to_openssh(LineEnding::LF).unwrap()).unwrap();
        fs::write(path.with_extension("pub"), self.0.public_key().to_openssh().unwrap()).unwrap();
    }

    pub fn fingerprint(&self) -> String {
        self.0.fingerprint(HashAlg::Sha256).to_string()
    }

    fn sign(&self, namespace: &str, message: &[u8]) -> Signed {
        Signed {
            signed_content_identity: Id::of(message),
            public_key: self.0.public_key().to_openssh().unwrap(),
            key_fingerprint: self.fingerprint(),
            signature: self.0.sign(namespace, HashAlg::Sha512, message).unwrap().to_pem(LineEnding::LF).unwrap(),
        }
    }

    pub fn sign_package(&self, folder: &Path) {
        let package = VerifiedPackage::open(folder).unwrap();
        let signed = self.sign(PACKAGE_NAMESPACE, package.envelope());
        write_record(&sidecar(folder, "signature"), &Signature { subject_identity: package.identity(), signed });
    }

    /// Writes `NAME.json` and its signature, and returns their identities.
    fn write_signed(&self, folder: &Path, name: &str, record: &impl Core, (role, kind): (&str, &str)) -> (Id, Id) {
        let sealed = write_record(&folder.join(format!("{name}.json")), record);
        let signature = TransferSignature {
            role: role.into(),
            subject_kind: kind.into(),
            subject_identity: sealed.identity,
            signed: self.sign(TRANSFER_NAMESPACE, &sealed.bytes),
        };
        (sealed.identity, write_record(&folder.join(format!("{name}.signature.json")), &signature).identity)
    }

    /// Writes a transfer of `package` to `outbox`, and the receipt for it to `receipt`.
    pub fn hand_over(&self, package: &Path, outbox: &Path, receipt: &Path) {
        let verified = VerifiedPackage::open(package).unwrap();
        let evidence_manifest_identity = verified.manifest_identity();
        let subject_identity = verified.identity();
        let route = Route { subject_identity, source_system: "lab".into(), destination_system: "auditor".into() };
        let clock = Clock::local(Micros(1_800_000_000_000_000));

        copy(package, &outbox.join("package"));
        let offer = Offer { route: route.clone(), evidence_manifest_identity, offered_at: clock.clone() };
        let (offer_identity, offer_signature_identity) =
            self.write_signed(outbox, "offer", &offer, TransferSignature::SENDER);
        let mut members = Vec::new();
        for file in files_under(outbox) {
            let bytes = fs::read(&file).unwrap();
            let path = file.strip_prefix(outbox).unwrap().to_str().unwrap().into();
            members.push(Member { byte_count: bytes.len() as u64, content_identity: Id::of(&bytes), path });
        }
        members.sort_by(|a, b| a.path.cmp(&b.path));
        let transfer = Transfer {
            route: route.clone(),
            evidence_manifest_identity,
            offer_identity,
            offer_signature_identity,
            members,
        };
        let transfer_bundle_identity = write_record(&outbox.join("transfer.json"), &transfer).identity;

        let mut custody = Vec::new();
        for action in [Action::Captured, Action::Stored, Action::Verified] {
            let record = Custody {
                action,
                actor: Some(route.destination_system.clone()),
                clock_assurance: clock.clock_assurance,
                clock_source: clock.clock_source.clone(),
                previous_custody: custody.last().copied(),
                recorded_at: clock.recorded_at.clone(),
                related_identity: Some(offer_identity),
                source: Some(route.source_system.clone()),
                subject_identity,
            };
            let identity = envelope::seal(&record).unwrap().identity;
            write_record(&receipt.join(custody_path("receiver_custody", identity)), &record);
            custody.push(identity);
        }
        let core = Receipt {
            route,
            transfer_bundle_identity,
            offer_identity,
            accepted_at: clock,
            receiver_custody_identities: custody,
        };
        self.write_signed(receipt, "receipt", &core, TransferSignature::RECEIVER);
    }
}
