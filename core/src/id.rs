//! Identities: hashes of content, and random tags for things that have no content.

use std::{fmt, io, str::FromStr};

// On processors without SHA instructions, ring is about twice as fast as the sha2 crate.
use ring::digest::{Context, Digest, SHA256, digest};

use crate::serial::text_or_compact;

/// A SHA-256 identity, written `sha256:` and 64 lower-case hex digits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id(pub [u8; 32]);

/// A random name for a run or an exchange, written as 16 lower-case hex digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tag(pub u64);

#[derive(Debug, thiserror::Error)]
#[error("expected {0}")]
pub struct BadId(pub(crate) &'static str);

pub(crate) fn lower_hex<const N: usize>(digits: &str) -> Option<[u8; N]> {
    // The decoder alone would also take upper case and a 0x prefix.
    let strict = digits.len() == 2 * N && !digits.bytes().fold(false, |upper, b| upper | (b'A'..=b'F').contains(&b));
    const_hex::decode_to_array(digits).ok().filter(|_| strict)
}

impl Id {
    pub fn of(bytes: &[u8]) -> Self {
        Self::from_digest(digest(&SHA256, bytes))
    }

    fn from_digest(digest: Digest) -> Self {
        Self(digest.as_ref().try_into().expect("a SHA-256 has 32 bytes"))
    }

    pub fn from_hex(digits: &str) -> Option<Self> {
        lower_hex(digits).map(Self)
    }

    pub fn hex(&self) -> String {
        const_hex::encode(self.0)
    }

    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(b"\"sha256:");
        out.extend_from_slice(const_hex::Buffer::<32>::new().format(&self.0).as_bytes());
        out.push(b'"');
    }
}

impl FromStr for Id {
    type Err = BadId;

    fn from_str(text: &str) -> Result<Self, BadId> {
        text.strip_prefix("sha256:").and_then(Self::from_hex).ok_or(BadId("sha256: and 64 lower-case hex digits"))
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sha256:{}", const_hex::Buffer::<32>::new().format(&self.0))
    }
}

impl fmt::Debug for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

text_or_compact!(Id, "a sha256: identity", |text: &str| text.parse().ok());
text_or_compact!(Tag, "16 hex digits", |text: &str| text.parse().ok());

impl FromStr for Tag {
    type Err = BadId;

    fn from_str(text: &str) -> Result<Self, BadId> {
        lower_hex(text).map(|bytes| Self(u64::from_be_bytes(bytes))).ok_or(BadId("16 lower-case hex digits"))
    }
}

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(const_hex::Buffer::<8>::new().format(&self.0.to_be_bytes()))
    }
}

/// Computes an [`Id`] piece by piece, and counts the bytes.
#[derive(Clone)]
pub struct Hasher {
    state: Context,
    count: u64,
}

impl Default for Hasher {
    fn default() -> Self {
        Self { state: Context::new(&SHA256), count: 0 }
    }
}

impl Hasher {
    /// Copies all of `from` to `to`, and returns the hash of what passed.
    pub fn copy(mut from: impl io::Read, to: &mut dyn io::Write) -> io::Result<Self> {
        let mut hasher = Self::default();
        let mut buffer = [0; 32 << 10];
        while let count @ 1.. = from.read(&mut buffer)? {
            hasher.update(&buffer[..count]);
            to.write_all(&buffer[..count])?;
        }
        Ok(hasher)
    }

    pub fn update(&mut self, bytes: &[u8]) -> &mut Self {
        self.state.update(bytes);
        self.count += bytes.len() as u64;
        self
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn id(&self) -> Id {
        Id::from_digest(self.state.clone().finish())
    }
}

impl io::Write for Hasher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
