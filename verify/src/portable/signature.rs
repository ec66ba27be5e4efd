//! SSHSIG signatures, and whose keys the caller trusts.

use ssh_key::{Algorithm, Fingerprint, HashAlg, PublicKey, SshSig};
use tapstone_core::{Id, portable::Signed};

use crate::{
    SignedBy, Verdict,
    report::{Dimension, Findings, Place},
};

/// A key that the caller trusts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Signer {
    fingerprint: String,
    /// If there are any, it is trusted only for these.
    namespaces: Vec<String>,
}

impl Signer {
    /// `text` is a fingerprint such as `SHA256:...`, or a public key with no options before it.
    pub fn new(text: &str, namespaces: Vec<String>) -> Option<Self> {
        let of_key = || Some(PublicKey::from_openssh(text).ok()?.fingerprint(HashAlg::Sha256));
        Some(Self { fingerprint: text.parse::<Fingerprint>().ok().or_else(of_key)?.to_string(), namespaces })
    }

    fn vouches_for(&self, fingerprint: &str, namespace: &str) -> bool {
        let allows = |allowed: &String| {
            allowed.strip_suffix('*').map_or(allowed == namespace, |start| namespace.starts_with(start))
        };
        self.fingerprint == fingerprint && (self.namespaces.is_empty() || self.namespaces.iter().any(allows))
    }
}

pub(crate) fn check(
    signed: &Signed,
    namespace: &str,
    message: &[u8],
    signers: &[Signer],
    file: &str,
    findings: &mut Findings,
) -> Option<()> {
    let is_good = || {
        let key =
            PublicKey::from_openssh(&signed.public_key).ok().filter(|key| key.algorithm() == Algorithm::Ed25519)?;
        key.verify(namespace, message, &SshSig::from_pem(signed.signature.trim_end()).ok()?).ok()?;
        let is_bare = key.comment().is_empty() && key.to_openssh().ok()? == signed.public_key;
        Some(
            is_bare
                && key.fingerprint(HashAlg::Sha256).to_string() == signed.key_fingerprint
                && signed.signed_content_identity == Id::of(message),
        )
    };
    if is_good() != Some(true) {
        findings.fail(
            Dimension::Signature,
            "BAD_SIGNATURE",
            Place::File(file),
            "it is not that key's Ed25519 signature of this evidence",
        );
        return None;
    }
    let fingerprint = signed.key_fingerprint.clone();
    let trusted = signers.iter().any(|signer| signer.vouches_for(&fingerprint, namespace));
    findings.find(Dimension::Signature, if trusted { Verdict::Verified } else { Verdict::Unknown });
    if !trusted && !signers.is_empty() {
        findings.fail(
            Dimension::Signature,
            "UNTRUSTED_SIGNER",
            Place::File(file),
            format!("it was signed by {fingerprint}, which is not a key that you trust for this"),
        );
    }
    findings.signatures.push(SignedBy { fingerprint, trusted });
    Some(())
}
