//! A trusted key, and the reasons for which a line gives none.

use wildmatch::WildMatch;

/// OpenSSH matches nothing against a list that has a pattern of this length.
const MAX_PATTERN_BYTES: usize = 1023;

/// A key that the caller trusts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Signer {
    pub(super) fingerprint: String,
    /// An OpenSSH pattern list. Without one, the key is trusted for anything.
    pub(super) namespaces: Option<String>,
}

/// Why a line trusts no key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Refusal {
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

/// Returns whether some pattern of the comma-separated `list` matches `name`, and none that begins with `!` does.
pub(super) fn list_matches(list: &str, name: &str) -> bool {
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
