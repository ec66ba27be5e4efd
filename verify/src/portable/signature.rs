//! Checks SSHSIG signatures.

use ssh_key::{Algorithm, HashAlg, PublicKey, SshSig};
use tapstone_core::{Id, portable::Signed};

use crate::{
    Signer,
    code::Code,
    findings::{Dimension, Findings, Goal, Place},
    signers::judge_signer,
};

fn is_valid(signed: &Signed, namespace: &str, message: &[u8]) -> bool {
    let Ok(key) = PublicKey::from_openssh(&signed.public_key) else { return false };
    let Ok(signature) = SshSig::from_pem(signed.signature.trim_end()) else { return false };
    let is_bare = key.comment().is_empty() && key.to_openssh().is_ok_and(|text| text == signed.public_key);
    is_bare
        && key.algorithm() == Algorithm::Ed25519
        && key.fingerprint(HashAlg::Sha256).to_string() == signed.key_fingerprint
        && signed.signed_content_identity == Id::of(message)
        && key.verify(namespace, message, &signature).is_ok()
}

/// Returns `None` unless `signed` is a signature of `message`. An untrusted key is reported, but checking goes on.
pub(crate) fn check(
    signed: &Signed,
    namespace: &str,
    message: &[u8],
    signers: &[Signer],
    file: &str,
    findings: &mut Findings,
) -> Option<()> {
    if !is_valid(signed, namespace, message) {
        let problem = "it is not that key's Ed25519 signature of this evidence";
        findings.fail(Dimension::Signature, Code::BadSignature, Place::File(file), problem);
        return None;
    }
    findings.establish(Goal::ValidSignature);
    judge_signer(signed.key_fingerprint.clone(), namespace, signers, Place::File(file), findings);
    Some(())
}
