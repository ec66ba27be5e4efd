//! Removes a body's content coding and charset, and reports how much of the body could be read.

use std::io::{self, ErrorKind, Read};

use encoding_rs::{Encoding, UTF_8};

use super::multipart::parameter;
use crate::http::coding::{self, Coding};

/// How much of something could be read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Extent {
    #[default]
    Whole,
    Partial(Unread),
    Opaque(Unread),
}

/// Why something, or the rest of it, could not be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unread {
    #[error("its compressed data stops early")]
    Cut,
    #[error("it cannot be decompressed: {0}")]
    Coding(String),
    #[error("it is over the limit of {}", size(*.0))]
    TooLarge(u64),
    #[error("it has files nested more than {0} deep")]
    TooDeep(u8),
    #[error("its charset, {0}, is not one that tapstone reads")]
    UnknownCharset(String),
    #[error("it is not valid {0}")]
    InvalidText(&'static str),
    #[error("it holds binary data of a kind that tapstone does not read")]
    Binary,
    #[error("it holds {0}, which tapstone cannot open")]
    Document(&'static str),
    #[error("it holds a zip file that cannot be opened: {0}")]
    Zip(String),
}

pub struct Decoded {
    pub bytes: Vec<u8>,
    pub extent: Extent,
}

fn size(bytes: u64) -> String {
    if bytes >= 1 << 20 { format!("{} MiB", bytes >> 20) } else { format!("{bytes} bytes") }
}

impl Extent {
    pub(super) fn stopped(why: Unread, has_text: bool) -> Self {
        if has_text { Self::Partial(why) } else { Self::Opaque(why) }
    }

    pub fn unread(&self) -> Option<&Unread> {
        match self {
            Self::Whole => None,
            Self::Partial(why) | Self::Opaque(why) => Some(why),
        }
    }
}

impl From<io::Error> for Unread {
    fn from(error: io::Error) -> Self {
        if error.kind() == ErrorKind::UnexpectedEof { Self::Cut } else { Self::Coding(error.to_string()) }
    }
}

impl Decoded {
    pub fn whole(self) -> Result<Vec<u8>, Unread> {
        self.extent.unread().cloned().map_or(Ok(self.bytes), Err)
    }
}

/// Removes the content codings from `body`, and gives at most `limit` bytes.
pub fn decode(body: impl Read, codings: &[Coding], limit: u64) -> Decoded {
    let mut bytes = Vec::new();
    let read = coding::decode(Box::new(body), codings)
        .and_then(|plain| plain.take(limit.saturating_add(1)).read_to_end(&mut bytes));
    let unread = match read {
        Ok(count) if count as u64 > limit => {
            bytes.pop();
            Some(Unread::TooLarge(limit))
        }
        Ok(_) => None,
        Err(error) => Some(error.into()),
    };
    Decoded { extent: unread.map_or(Extent::Whole, |why| Extent::stopped(why, !bytes.is_empty())), bytes }
}

/// Returns the charset of `bytes`. A byte order mark overrules the declared charset, as it does in a browser.
pub(super) fn charset(bytes: &[u8], content_type: &str) -> Result<&'static Encoding, Unread> {
    match (Encoding::for_bom(bytes), parameter(content_type, "charset")) {
        (Some((marked, _)), _) => Ok(marked),
        (None, Some(label)) => Encoding::for_label_no_replacement(label.as_bytes())
            .ok_or_else(|| Unread::UnknownCharset(label.to_ascii_lowercase())),
        (None, None) => Ok(declared_inside(bytes).unwrap_or(UTF_8)),
    }
}

/// Returns the charset that an XML declaration or an HTML `meta` element names.
fn declared_inside(bytes: &[u8]) -> Option<&'static Encoding> {
    const SEARCHED_BYTES: usize = 1024;
    let start = Some(bytes.trim_ascii_start()).filter(|start| start.starts_with(b"<"))?;
    let start = String::from_utf8_lossy(&start[..start.len().min(SEARCHED_BYTES)]).to_ascii_lowercase();
    let label = start.split('<').find_map(|tag| {
        let (_, name) = [("?xml", "encoding"), ("meta", "charset")].into_iter().find(|(it, _)| tag.starts_with(it))?;
        let value = tag.split('>').next()?.split_once(name)?.1.trim_start().strip_prefix('=')?;
        value.trim_start_matches([' ', '"', '\'']).split([' ', '"', '\'', ';', '/']).next()
    })?;
    // A declaration that can be read as ASCII is not in UTF-16, whatever it says.
    Encoding::for_label_no_replacement(label.as_bytes()).map(Encoding::output_encoding)
}

/// Returns `bytes` as text, with the name of their charset. They may stop within a character.
pub fn in_charset(bytes: &[u8], content_type: &str) -> Result<(String, &'static str), Unread> {
    let encoding = charset(bytes, content_type)?;
    let mut decoder = encoding.new_decoder();
    let mut text = String::with_capacity(decoder.max_utf8_buffer_length(bytes.len()).unwrap_or_default());
    match decoder.decode_to_string(bytes, &mut text, false) {
        _ if text.contains('\0') => Err(Unread::Binary),
        (_, _, true) => Err(Unread::InvalidText(encoding.name())),
        _ => Ok((text, encoding.name())),
    }
}
