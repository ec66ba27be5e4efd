//! The headers that describe a body. Those of a masked body would give away the length or a hash of what was masked.

use super::{Headers, MASK, Masker, is_listed, is_named};

/// A header whose name has one of these words holds the body's length or hash, as `Content-MD5` and most `ETag`s do.
const TELLING_WORDS: &[&str] = &[
    "length", "range", "etag", "digest", "checksum", "hash", "md5", "sha1", "sha256", "sha512", "crc32", "crc32c",
    "crc64",
];

impl Masker {
    /// Returns `head` as it would be for the masked body, which has no content coding. `length` gives the new
    /// `Content-Length` for the old one.
    pub fn head_for_masked_body(&self, head: &[u8], length: impl Fn(u64) -> Option<u64>) -> Vec<u8> {
        self.replace_values(head, |name, value| {
            if is_named(name, "contentencoding") {
                return Some("identity".into());
            }
            let declared = is_named(name, "contentlength").then(|| str::from_utf8(value).ok()?.parse().ok());
            let fitted = declared.flatten().and_then(&length).map(|length| length.to_string().into());
            fitted.or_else(|| describes_body(name).then(|| MASK.into()))
        })
    }

    /// Masks every length and hash of the body in a head or in trailers.
    pub fn without_description(&self, head: &[u8]) -> Vec<u8> {
        self.replace_values(head, |name, _| describes_body(name).then(|| MASK.into()))
    }

    fn replace_values(&self, head: &[u8], new_value: impl Fn(&[u8], &[u8]) -> Option<Vec<u8>>) -> Vec<u8> {
        let mut out = Vec::with_capacity(head.len());
        for line in head.split_inclusive(|&byte| byte == b'\n') {
            let (name, rest) = line.split_at(memchr::memchr(b':', line).map_or(line.len(), |colon| colon + 1));
            // The first line can have a colon too, but only after a space.
            let may_change = self.headers == Headers::Masked && !name.contains(&b' ') && !is_listed(name, &self.kept);
            let value = rest.trim_ascii();
            match (may_change && !value.is_empty()).then(|| new_value(name, value)).flatten() {
                Some(new) => {
                    let end = line.trim_ascii_end().len();
                    out.extend([&line[..end - value.len()], &new, &line[end..]].concat());
                }
                None => out.extend_from_slice(line),
            }
        }
        out
    }
}

fn describes_body(name: &[u8]) -> bool {
    let mut words = name.split(|byte| !byte.is_ascii_alphanumeric());
    words.any(|word| TELLING_WORDS.iter().any(|known| word.eq_ignore_ascii_case(known.as_bytes())))
}
