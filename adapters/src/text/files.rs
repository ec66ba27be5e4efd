//! Telling kinds of files apart, and opening those that are packed or in another charset.

use std::io::Cursor;

use encoding_rs::Encoding;

use super::{
    body::{Decoded, Unread, decode},
    view::Rewrite,
};
use crate::http::coding::Coding;

const MAX_ZIP_MEMBERS: usize = 10_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FileKind {
    /// A picture, sound, video or font.
    Media,
    Document(&'static str),
    Zip,
    Compressed(Coding),
    /// Text, or binary data that nothing above describes.
    Other,
}

impl FileKind {
    pub fn of(bytes: &[u8], content_type: &str) -> Self {
        let starts = |marks: &[&[u8]]| marks.iter().any(|mark| bytes.starts_with(mark));
        let is_declared_media = ["image/", "audio/", "video/", "font/"].iter().any(|it| content_type.starts_with(it));
        match bytes {
            [b'P', b'K', 3, 4, ..] => Self::Zip,
            [0x1f, 0x8b, 8, ..] => Self::Compressed(Coding::Gzip),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Self::Compressed(Coding::Zstd),
            [b'%', b'P', b'D', b'F', b'-', ..] => Self::Document("a PDF file"),
            [0xd0, 0xcf, 0x11, 0xe0, ..] => Self::Document("an Office file of the older kind"),
            [0, _, _, _, b'f', b't', b'y', b'p', ..] | [b'I', b'D', b'3', ..8, ..] => Self::Media,
            [b'R', b'I', b'F', b'F', _, _, _, _, b'W' | b'A', ..] => Self::Media,
            _ if starts(&[
                b"\x89PNG",
                b"\xff\xd8\xff",
                b"GIF87a",
                b"GIF89a",
                b"OggS\0",
                b"fLaC\0",
                b"\x1aE\xdf\xa3",
            ]) =>
            {
                Self::Media
            }
            _ if is_declared_media && !content_type.contains("svg") => Self::Media,
            _ => Self::Other,
        }
    }
}

/// Visits each member of a zip file. Together they give at most `limit` bytes.
pub(super) fn each_zip_member(bytes: &[u8], mut limit: u64, mut visit: impl FnMut(Decoded)) -> Result<(), Unread> {
    let unread = |error: zip::result::ZipError| Unread::Zip(error.to_string());
    let mut archive = zip::ZipArchive::new(Cursor::new(bytes)).map_err(unread)?;
    let mut outcome = Ok(());
    for number in 0..archive.len() {
        if number == MAX_ZIP_MEMBERS {
            return Err(Unread::Zip(format!("it has more than the limit of {MAX_ZIP_MEMBERS} members")));
        }
        match archive.by_index(number) {
            Ok(member) => {
                let member = decode(member, &[], limit);
                limit -= member.bytes.len() as u64;
                visit(member);
            }
            Err(error) => outcome = Err(unread(error)),
        }
    }
    outcome
}

/// Converts `bytes` to UTF-8 a byte at a time, to note each character's source. Also returns whether any were invalid.
pub(crate) fn transcode(bytes: &[u8], encoding: &'static Encoding) -> (Rewrite, bool) {
    let mut decoder = encoding.new_decoder();
    let mut text = Rewrite::default();
    let mut start = 0;
    let mut has_errors = false;
    for at in 0..bytes.len() {
        let mut utf8 = [0; 32];
        let (_, _, written, is_invalid) = decoder.decode_to_utf8(&bytes[at..=at], &mut utf8, false);
        has_errors |= is_invalid;
        if written > 0 {
            text.put(&utf8[..written], start..at + 1);
            start = at + 1;
        }
    }
    (text, has_errors)
}
