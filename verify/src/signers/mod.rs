//! The keys that the caller trusts. An allowed-signers line gets the verdict that `ssh-keygen -Y verify` gives it.

mod line;
mod options;
mod signer;
#[cfg(test)]
mod tests;

use jiff::Timestamp;
pub use signer::Signer;
use ssh_key::{Fingerprint, HashAlg, PublicKey};

use self::signer::list_matches;
use crate::{
    SignedBy, Verdict,
    code::Code,
    findings::{Dimension, Findings, Goal, Place},
};

/// The error for a text that names no key that can be trusted now.
#[derive(Debug, thiserror::Error)]
#[error("there is no valid Ed25519 key or SHA256: fingerprint in it{}", .first_refused.as_deref().unwrap_or_default())]
pub struct NoSigner {
    first_refused: Option<String>,
}

impl Signer {
    /// Parses `text`, which is a fingerprint such as `SHA256:...`, or a public key with no options before it.
    /// If there are `namespaces`, they are OpenSSH patterns, and the key is trusted only for what they match.
    pub fn new(text: &str, namespaces: Vec<String>) -> Option<Self> {
        let of_key = || Some(PublicKey::from_openssh(text).ok()?.fingerprint(HashAlg::Sha256));
        let fingerprint = text.parse::<Fingerprint>().ok().or_else(of_key)?.to_string();
        Some(Self { fingerprint, namespaces: (!namespaces.is_empty()).then(|| namespaces.join(",")) })
    }

    /// Returns the keys that `text` trusts now. Each line is a fingerprint, a public key or an allowed-signers line.
    /// As with ssh-keygen, a faulty line trusts nothing, and the other lines still count.
    pub fn read_all(text: &str) -> Result<Vec<Self>, NoSigner> {
        let now = Timestamp::now();
        let mut signers = Vec::new();
        let mut first_refused = None;
        for (number, text) in (1..).zip(text.split('\n')) {
            match line::read(text, now) {
                Ok(signer) => signers.extend(signer),
                Err(why) if first_refused.is_none() => first_refused = Some(format!(" (line {number}: {why})")),
                Err(_) => {}
            }
        }
        if signers.is_empty() { Err(NoSigner { first_refused }) } else { Ok(signers) }
    }

    pub(crate) fn is_trusted_for(&self, fingerprint: &str, namespace: &str) -> bool {
        self.fingerprint == fingerprint && self.namespaces.as_ref().is_none_or(|list| list_matches(list, namespace))
    }
}

/// Reports whether the key of a valid signature is one that the caller trusts.
pub(crate) fn judge_signer(
    fingerprint: String,
    namespace: &str,
    signers: &[Signer],
    place: Place<'_>,
    findings: &mut Findings,
) {
    let trusted = signers.iter().any(|signer| signer.is_trusted_for(&fingerprint, namespace));
    if trusted {
        findings.add_verdict(Dimension::Signature, Verdict::Verified);
        findings.establish(Goal::TrustedSigner);
    } else if signers.is_empty() {
        findings.add_verdict(Dimension::Signature, Verdict::Unknown);
    } else {
        let problem = format!("it was signed by {fingerprint}, which is not a key that you trust for this");
        findings.fail(Dimension::Signature, Code::UntrustedSigner, place, problem);
    }
    findings.signatures.push(SignedBy { fingerprint, trusted });
}
