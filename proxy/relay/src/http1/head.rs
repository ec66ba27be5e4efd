//! Parses HTTP/1 heads: finds where they end, and how their body is framed.

use std::{borrow::Cow, ops::Range};

use httparse::{EMPTY_HEADER, Header, ParserConfig, Status};

use super::Error;
use crate::Direction;

/// How many bytes of an unfinished head are parsed, so that input that is not HTTP is refused at once.
const EARLY_CHECK: usize = 512;

/// How a body ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    Length(u64),
    Chunked,
    UntilClose,
}

/// Looks for the blank line that ends a head, visiting each byte once.
#[derive(Clone, Debug, Default)]
pub struct HeadScanner {
    scanned: usize,
    started: bool,
}

impl HeadScanner {
    /// Returns a scanner for a trailer section, which unlike a head may be empty.
    pub(super) fn for_trailers() -> Self {
        Self { scanned: 0, started: true }
    }

    pub(super) fn blank_line(&mut self, buffer: &[u8], limit: usize) -> Result<Option<usize>, Error> {
        let window = &buffer[..buffer.len().min(limit)];
        let from = self.scanned;
        self.scanned = window.len();
        for end in memchr::memchr_iter(b'\n', &window[from..]).map(|at| from + at) {
            match window[..end] {
                [] | [b'\r'] | [.., b'\n'] | [.., b'\n', b'\r'] if self.started => {
                    *self = Self::default();
                    return Ok(Some(end + 1));
                }
                [] | [b'\r'] | [.., b'\n'] | [.., b'\n', b'\r'] => {}
                _ => self.started = true,
            }
        }
        if buffer.len() >= limit { Err(Error::TooLarge(limit)) } else { Ok(None) }
    }

    /// Returns the length of the head at the start of `buffer`, with any leading blank lines, once it is complete.
    pub fn scan(&mut self, buffer: &[u8], direction: Direction, limit: usize) -> Result<Option<usize>, Error> {
        let unchecked = self.scanned < EARLY_CHECK;
        let found = self.blank_line(buffer, limit);
        if unchecked && !matches!(found, Ok(Some(_))) {
            let start = &buffer[..buffer.len().min(EARLY_CHECK).min(limit)];
            let mut fields = field_slots(start);
            match direction {
                Direction::Request => httparse::Request::new(&mut fields).parse(&ascii_first_line(start))?,
                Direction::Response => lenient().parse_response(&mut httparse::Response::new(&mut fields), start)?,
            };
        }
        found
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequestHead {
    pub method: String,
    /// Where the target is in the head.
    pub target: Range<usize>,
    pub framing: Result<Framing, Error>,
    pub persistent: bool,
    pub offers_upgrade: bool,
    pub has_proxy_fields: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ResponseHead {
    pub status: u16,
    pub framing: Result<Framing, Error>,
    pub persistent: bool,
}

impl RequestHead {
    pub fn parse(head: &[u8]) -> Result<Self, Error> {
        let ascii = ascii_first_line(head);
        let mut fields = field_slots(head);
        let mut request = httparse::Request::new(&mut fields);
        let (Status::Complete(_), Some(method), Some(target), Some(version)) =
            (request.parse(&ascii)?, request.method, request.path, request.version)
        else {
            return Err(Error::Malformed("the head is incomplete"));
        };
        let start = head.len() - head.trim_ascii_start().len() + method.len() + 1;
        let fields = &*request.headers;
        let framing = match declared_framing(fields, version) {
            Ok(Some(Framing::UntilClose)) => Err(Error::Ambiguous("Transfer-Encoding does not end in chunked")),
            declared => declared.map(|framing| framing.unwrap_or(Framing::Length(0))),
        };
        Ok(Self {
            method: method.into(),
            target: start..start + target.len(),
            framing,
            persistent: persistent(fields, version),
            offers_upgrade: items(fields, "upgrade").next().is_some(),
            has_proxy_fields: fields.iter().any(|field| is_proxy_field(field.name.as_bytes())),
        })
    }
}

impl ResponseHead {
    pub fn parse(head: &[u8], answers_head: bool) -> Result<Self, Error> {
        let mut fields = field_slots(head);
        let mut response = httparse::Response::new(&mut fields);
        let (Status::Complete(_), Some(status), Some(version)) =
            (lenient().parse_response(&mut response, head)?, response.code, response.version)
        else {
            return Err(Error::Malformed("the head is incomplete"));
        };
        let framing = match status {
            100..200 | 204 | 304 => Ok(Framing::Length(0)),
            _ if answers_head => Ok(Framing::Length(0)),
            _ => declared_framing(response.headers, version).map(|framing| framing.unwrap_or(Framing::UntilClose)),
        };
        let persistent = persistent(response.headers, version) && framing != Ok(Framing::UntilClose);
        Ok(Self { status, framing, persistent })
    }

    pub fn is_interim(&self) -> bool {
        matches!(self.status, 100 | 102..200)
    }
}

/// Returns whether a field, given by its name or its whole line, is addressed to a proxy.
pub(crate) fn is_proxy_field(line: &[u8]) -> bool {
    let name = line.split(|&byte| byte == b':').next().unwrap_or_default();
    name.eq_ignore_ascii_case(b"proxy-authorization") || name.eq_ignore_ascii_case(b"proxy-connection")
}

pub(super) fn field_slots<'a>(head: &[u8]) -> Vec<Header<'a>> {
    vec![EMPTY_HEADER; memchr::memchr_iter(b'\n', head).count()]
}

/// Returns a parser that tolerates the malformed responses that clients accept, since those must get through.
fn lenient() -> ParserConfig {
    let mut config = ParserConfig::default();
    config
        .allow_spaces_after_header_name_in_responses(true)
        .allow_obsolete_multiline_headers_in_responses(true)
        .allow_multiple_spaces_in_response_status_delimiters(true);
    config
}

/// Replaces non-ASCII bytes in the request target with `_`, keeping every position. httparse requires UTF-8 there, but
/// servers accept any high byte.
fn ascii_first_line(head: &[u8]) -> Cow<'_, [u8]> {
    let start = head.len() - head.trim_ascii_start().len();
    let after_method = memchr::memchr2(b' ', b'\n', &head[start..]).map_or(head.len(), |at| start + at);
    let line = after_method..memchr::memchr(b'\n', &head[after_method..]).map_or(head.len(), |at| after_method + at);
    let mut ascii = Cow::Borrowed(head);
    if !head[line.clone()].is_ascii() {
        for byte in ascii.to_mut()[line].iter_mut().filter(|byte| !byte.is_ascii()) {
            *byte = b'_';
        }
    }
    ascii
}

/// Returns the comma-separated items of every field called `name`.
fn items<'a>(fields: &'a [Header<'a>], name: &'a str) -> impl Iterator<Item = &'a [u8]> {
    let named = fields.iter().filter(move |field| field.name.eq_ignore_ascii_case(name));
    named.flat_map(|field| field.value.split(|&byte| byte == b',')).map(<[u8]>::trim_ascii)
}

fn persistent(fields: &[Header<'_>], minor_version: u8) -> bool {
    let has = |option: &[u8]| items(fields, "connection").any(|item| item.eq_ignore_ascii_case(option));
    !has(b"close") && (minor_version == 1 || has(b"keep-alive"))
}

fn declared_framing(fields: &[Header<'_>], minor_version: u8) -> Result<Option<Framing>, Error> {
    let mut length = None;
    for item in items(fields, "content-length") {
        let digits = str::from_utf8(item).ok().filter(|digits| !digits.starts_with('+'));
        let value = digits.and_then(|digits| digits.parse().ok());
        let value = value.ok_or(Error::Ambiguous("Content-Length is not a number"))?;
        if length.is_some_and(|earlier| earlier != value) {
            return Err(Error::Ambiguous("two Content-Length values differ"));
        }
        length = Some(value);
    }
    let mut coded = false;
    let mut chunked = false;
    for coding in items(fields, "transfer-encoding") {
        if chunked && coding.is_empty() {
            continue;
        } else if chunked {
            return Err(Error::Ambiguous("another transfer coding follows chunked"));
        }
        (coded, chunked) = (true, coding.eq_ignore_ascii_case(b"chunked"));
    }
    match (coded, length) {
        (false, length) => Ok(length.map(Framing::Length)),
        (true, Some(_)) => Err(Error::Ambiguous("it has both Content-Length and Transfer-Encoding")),
        (true, None) if minor_version == 0 => Err(Error::Ambiguous("HTTP/1.0 has no Transfer-Encoding")),
        (true, None) => Ok(Some(if chunked { Framing::Chunked } else { Framing::UntilClose })),
    }
}
