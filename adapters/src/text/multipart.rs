//! The parts of a multipart body.

use std::ops::Range;

use memchr::memmem;

use crate::http::Head;

/// RFC 2046 allows a boundary of 70 characters.
const MAX_BOUNDARY_LEN: usize = 200;

pub struct Part<'a> {
    /// The part's headers, starting with the end of the boundary's line.
    head: &'a [u8],
    pub content: Range<usize>,
    /// Whether another boundary follows the part.
    pub is_whole: bool,
}

/// Returns the parameter `name` of a header such as `form-data; name="file"`. The `mime` crate cannot do this: it needs
/// a `type/subtype`, and rejects the whole header if any parameter is malformed.
pub fn parameter<'a>(header: &'a str, name: &str) -> Option<&'a str> {
    let mut starts = header.match_indices(';').map(|(at, _)| header[at + 1..].trim_start());
    let value = starts.find_map(|rest| {
        let (found, value) = rest.split_at_checked(name.len())?;
        value.trim_start().strip_prefix('=').filter(|_| found.eq_ignore_ascii_case(name))
    })?;
    match value.strip_prefix('"') {
        Some(quoted) => quoted.split('"').next(),
        None => value.split(';').next().map(str::trim),
    }
}

impl Part<'_> {
    /// Returns the header `name`, or an empty string if the part has none.
    pub fn header(&self, name: &str) -> String {
        Head(&[b"part", self.head].concat()).value(name).unwrap_or_default()
    }
}

/// Returns the parts, or `None` if `body` is not multipart. Without a type, the first line is taken for the boundary.
pub fn parts<'a>(content_type: &str, body: &'a [u8]) -> Option<impl Iterator<Item = Part<'a>> + use<'a>> {
    let boundary = match content_type {
        "" => body.trim_ascii_start().strip_prefix(b"--")?.split(|&byte| byte == b'\r').next()?,
        _ if content_type.to_ascii_lowercase().starts_with("multipart/") => {
            parameter(content_type, "boundary")?.as_bytes()
        }
        _ => return None,
    };
    let delimiter = [b"\r\n--", Some(boundary).filter(|boundary| boundary.len() <= MAX_BOUNDARY_LEN)?].concat();
    let mut at = memmem::find(body, &delimiter[2..])? + delimiter.len() - 2;
    Some(std::iter::from_fn(move || {
        let rest = body.get(at..).filter(|rest| !rest.starts_with(b"--"))?;
        let end = memmem::find(rest, &delimiter);
        let part = &rest[..end.unwrap_or(rest.len())];
        let head_len = memmem::find(part, b"\r\n\r\n").map_or(part.len(), |blank| blank + 4);
        let content = at + head_len..at + part.len();
        at += part.len() + delimiter.len();
        Some(Part { head: &part[..head_len], content, is_whole: end.is_some() })
    }))
}
