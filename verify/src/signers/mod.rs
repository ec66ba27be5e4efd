//! Whose signatures the caller trusts. An allowed-signers line gets the verdict that `ssh-keygen -Y verify` gives it.

mod line;
mod options;
#[cfg(test)]
mod tests;

use jiff::Timestamp;
use ssh_key::{Fingerprint, HashAlg, PublicKey};
use wildmatch::WildMatch;

/// OpenSSH matches nothing against a list that has a pattern of this length.
const MAX_PATTERN_BYTES: usize = 1023;

/// A key that the caller trusts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Signer {
    fingerprint: String,
    /// An OpenSSH pattern list. Without one, the key is trusted for anything.
    namespaces: Option<String>,
}

/// A text names no key that can be trusted now.
#[derive(Debug, thiserror::Error)]
#[error("there is no valid Ed25519 key or SHA256: fingerprint in it{}", .first_refused.as_deref().unwrap_or_default())]
#[non_exhaustive]
pub struct NoSigner {
    first_refused: Option<String>,
}

/// Why a line trusts no key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
enum Refusal {
    #[error("it has no Ed25519 key where one should be")]
    NoKey,
    #[error("a lone CR does not end a comment; save the file with LF or CRLF line ends")]
    LoneCarriageReturn,
    #[error("it allows no principal")]
    NoPrincipal,
    #[error("a quotation mark is missing")]
    Unquoted,
    #[error("an option is unknown or repeated")]
    BadOption,
    #[error("a time is not YYYYMMDD, YYYYMMDDHHMM or YYYYMMDDHHMMSS")]
    BadTime,
    #[error("the key has expired, or is not valid yet")]
    OutOfDate,
    #[error("it is for certificates, which cannot sign evidence")]
    Authority,
}

impl Signer {
    /// `text` is a fingerprint such as `SHA256:...`, or a public key with no options before it.
    /// If there are `namespaces`, they are OpenSSH patterns, and the key is trusted only for what they match.
    pub fn new(text: &str, namespaces: Vec<String>) -> Option<Self> {
        let of_key = || Some(PublicKey::from_openssh(text).ok()?.fingerprint(HashAlg::Sha256));
        let fingerprint = text.parse::<Fingerprint>().ok().or_else(of_key)?.to_string();
        Some(Self { fingerprint, namespaces: (!namespaces.is_empty()).then(|| namespaces.join(",")) })
    }

    /// The keys that `text` trusts now. Each line is a fingerprint, a public key or an allowed-signers line.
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

    pub(crate) fn vouches_for(&self, fingerprint: &str, namespace: &str) -> bool {
        self.fingerprint == fingerprint && self.namespaces.as_ref().is_none_or(|list| list_matches(list, namespace))
    }
}

/// Whether some pattern of the comma-separated `list` matches `name`, and none that begins with `!` does.
fn list_matches(list: &str, name: &str) -> bool {
    let mut is_allowed = false;
    for item in list.split(',') {
        let negated = item.strip_prefix('!');
        let pattern = negated.unwrap_or(item);
        if pattern.len() >= MAX_PATTERN_BYTES {
            return false;
        }
        if WildMatch::new(pattern).matches(name) {
            if negated.is_some() {
                return false;
            }
            is_allowed = true;
        }
    }
    is_allowed
}
