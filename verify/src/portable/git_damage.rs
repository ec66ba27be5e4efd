//! Recognises the damage that Git does to evidence (changed line ends, dropped folders), and says how to undo it.

use std::io::Read;

use tapstone_core::{Hasher, portable::Member};

/// The most bytes of a file that are read again only to explain why its hash is wrong.
const MAX_EXAMINED_BYTES: u64 = 64 << 20;

pub(super) const LINE_ENDS: &str = "its line ends were changed, as Git does with core.autocrlf. Put the line `FOLDER/** \
    -text` in a .gitattributes above the evidence, add the original to Git again, and check it out anew; or send a zip";
pub(super) const EMPTY_FOLDER: &str =
    "this folder must exist, even if empty. Git and some archivers drop empty folders; make it again";

/// Returns whether a record ends in CRLF. A valid record is one line that ends in LF.
pub(super) fn is_converted_record(bytes: &[u8]) -> bool {
    bytes.ends_with(b"}\r\n")
}

/// Returns whether `file` would match `member` with all its line ends as LF, or all as CRLF.
pub(super) fn is_converted(file: impl Read, member: &Member) -> bool {
    let mut bytes = Vec::new();
    if file.take(MAX_EXAMINED_BYTES).read_to_end(&mut bytes).is_err() {
        return false;
    }
    let hash_with = |ending: &[u8]| {
        let mut hasher = Hasher::default();
        for line in bytes.split_inclusive(|&byte| byte == b'\n') {
            match line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")) {
                Some(text) => hasher.update(text).update(ending),
                None => hasher.update(line),
            };
        }
        hasher.id()
    };
    [&b"\n"[..], b"\r\n"].into_iter().any(|ending| hash_with(ending) == member.content_identity)
}
