//! A short hash that stands for a text while calls are linked.

use serde::{Deserialize, Serialize};

/// An FNV-1a hash, which can be extended with more bytes. It is not cryptographic, and no evidence rests on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Fingerprint(#[serde(with = "postcard::fixint::le")] pub u64);

impl Default for Fingerprint {
    fn default() -> Self {
        Self(0xcbf2_9ce4_8422_2325)
    }
}

impl Fingerprint {
    pub fn of(kind: &str, text: &str) -> Self {
        Self::default().with(kind.bytes()).with(text.bytes())
    }

    pub fn with(self, bytes: impl IntoIterator<Item = u8>) -> Self {
        Self(bytes.into_iter().fold(self.0, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)))
    }

    pub fn and(self, other: u64) -> Self {
        self.with(other.to_le_bytes())
    }

    /// Returns the fingerprint of a system message without its digits, so that a timestamp in it changes nothing.
    pub fn without_digits(text: &str) -> Self {
        Self::default().with(text.bytes().filter(|byte| !byte.is_ascii_digit()))
    }
}
