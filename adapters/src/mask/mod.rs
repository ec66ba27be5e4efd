//! Takes known credentials out of heads, trailers, URLs and command lines before anything else sees them.
//!
//! A value becomes `***` whatever its length, and nothing derived from it is kept. Bodies are never masked.

mod command_line;

use std::{borrow::Cow, ops::Range};

use percent_encoding::percent_decode;

pub const MASK: &[u8] = b"***";

/// A field or parameter is a credential if its name, without separators, ends in one of these.
const SECRET_ENDINGS: [&[u8]; 17] = [
    b"authorization",
    b"authentication",
    b"authenticationinfo",
    b"auth",
    b"cookie",
    b"passphrase",
    b"credential",
    b"credentials",
    b"jwt",
    b"assertion",
    b"key",
    b"password",
    b"passwd",
    b"secret",
    b"sessionid",
    b"signature",
    b"token",
];
/// Endings that look like a credential's and are none.
const HARMLESS: [&[u8]; 8] = [
    b"secwebsocketkey",
    b"idempotencykey",
    b"surrogatekey",
    b"accesscontrolallowcredentials",
    b"pagetoken",
    b"nexttoken",
    b"continuationtoken",
    b"paginationtoken",
];
/// Credentials in URLs, by their whole name.
const SECRET_PARAMETERS: [&[u8]; 6] = [b"sig", b"pass", b"pwd", b"code", b"session", b"hmac"];
/// How many layers of percent-encoding are looked through for a URL inside a URL.
const MAX_NESTING: u8 = 3;
/// How far a malformed login, and a name before a colon, are looked for.
const LONGEST_LOGIN: usize = 256;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Headers {
    /// Every value but known credentials.
    #[default]
    Masked,
    Exact,
    /// No value at all.
    Names,
}

#[derive(Clone, Debug, Default)]
pub struct Masker {
    headers: Headers,
    /// Further secret names, in the form that `squeeze` gives.
    extra: Vec<Vec<u8>>,
}

/// Lower case with no separators, so that `X-Api-Key`, `api_key` and `apiKey` end alike.
fn squeeze(name: &[u8]) -> Vec<u8> {
    let mut squeezed = Vec::with_capacity(name.len());
    squeeze_into(name, &mut squeezed);
    squeezed
}

fn squeeze_into(name: &[u8], squeezed: &mut Vec<u8>) {
    squeezed.clear();
    squeezed.extend(name.iter().filter(|byte| byte.is_ascii_alphanumeric()).map(u8::to_ascii_lowercase));
}

/// Of a `Bearer ` or `Basic ` at the start of `value`.
fn scheme_length(value: &[u8]) -> usize {
    let is_scheme = |scheme: &&[u8]| value.get(..scheme.len()).is_some_and(|start| start.eq_ignore_ascii_case(scheme));
    [&b"bearer "[..], b"basic "].into_iter().find(is_scheme).map_or(0, <[u8]>::len)
}

/// The length of a `user:password` before an `@`, even if the password has a slash. `host:8080/@name` is none.
fn login_length(text: &[u8]) -> Option<usize> {
    let text = &text[..text.iter().take(LONGEST_LOGIN).take_while(|byte| !b"\0 \t\r\n\"'".contains(byte)).count()];
    let (colon, at) = (text.iter().position(|byte| b":/@[?".contains(byte))?, memchr::memrchr(b'@', text)?);
    let is_port = matches!(text[colon + 1..].iter().find(|byte| !byte.is_ascii_digit()), Some(b'/' | b'?' | b'#'));
    (text[colon] == b':' && !is_port && !text[at..].starts_with(b"@sha256:")).then_some(at)
}

impl Masker {
    pub fn new(headers: Headers, extra_names: &[String]) -> Self {
        Self { headers, extra: extra_names.iter().map(|name| squeeze(name.as_bytes())).collect() }
    }

    pub fn headers(&self) -> Headers {
        self.headers
    }

    fn is_secret(&self, squeezed: &[u8]) -> bool {
        let unnumbered =
            &squeezed[..squeezed.iter().rposition(|byte| !byte.is_ascii_digit()).map_or(0, |last| last + 1)];
        // The last letter alone rules out nearly every ending.
        let has_ending = |ending: &&[u8]| ending.last() == unnumbered.last() && unnumbered.ends_with(ending);
        let ends_in = |endings: &[&[u8]]| endings.iter().any(has_ending);
        let known = ends_in(&SECRET_ENDINGS) && !ends_in(&HARMLESS);
        known || self.extra.iter().any(|name| name == squeezed)
    }

    /// Appends `head` to `out`, masked. Returns whether that changed it.
    pub fn head(&self, head: &[u8], out: &mut Vec<u8>) -> bool {
        let start = head.len() - head.trim_ascii_start().len();
        let (first, fields) =
            head.split_at(memchr::memchr(b'\n', &head[start..]).map_or(head.len(), |end| start + end + 1));
        let before = out.len();
        match first[start..].strip_prefix(b"CONNECT ").and_then(|rest| rest.iter().rposition(|&byte| byte == b'@')) {
            Some(at) if self.headers != Headers::Exact => {
                out.extend([&first[..start + 8], MASK, &first[start + 8 + at..]].concat())
            }
            _ => out.extend_from_slice(&self.urls(first)),
        }
        self.fields(fields, out);
        out[before..] != *head
    }

    /// As [`Self::head`], for lines with no first line before them, such as trailers.
    pub fn fields(&self, fields: &[u8], out: &mut Vec<u8>) -> bool {
        let (before, mut name) = (out.len(), Vec::with_capacity(64));
        for line in fields.split_inclusive(|&byte| byte == b'\n') {
            let folded = matches!(line, [b' ' | b'\t', ..]);
            let value_start = if folded { 0 } else { memchr::memchr(b':', line).map_or(line.len(), |colon| colon + 1) };
            if !folded {
                squeeze_into(&line[..value_start], &mut name);
            }
            let value = line[value_start..].trim_ascii();
            let value_end = if value.is_empty() { line.len() } else { line.trim_ascii_end().len() };
            out.extend_from_slice(&line[..value_end - value.len()]);
            match self.headers {
                Headers::Names => {}
                Headers::Masked if value.is_empty() => {}
                Headers::Masked => self.value(&name, value, out),
                Headers::Exact => out.extend_from_slice(value),
            }
            out.extend_from_slice(&line[value_end..]);
        }
        out[before..] != *fields
    }

    fn value(&self, name: &[u8], value: &[u8], out: &mut Vec<u8>) {
        if self.is_secret(name) {
            out.extend_from_slice(&value[..scheme_length(value)]);
            out.extend_from_slice(MASK);
        } else if name == b"secwebsocketprotocol" {
            // Browsers cannot set headers on a WebSocket, so APIs take the key as a subprotocol.
            let hints = |item: &[u8]| {
                ["key", "token", "bearer", "auth"]
                    .iter()
                    .any(|word| memchr::memmem::find(&squeeze(item), word.as_bytes()).is_some())
            };
            out.extend_from_slice(if hints(value) { MASK } else { value });
        } else {
            out.extend_from_slice(&self.urls(value));
        }
    }

    /// Masks the user, password and secret parameters of every URL in `text`.
    pub fn urls<'a>(&self, text: &'a [u8]) -> Cow<'a, [u8]> {
        if self.headers == Headers::Exact { text.into() } else { self.nested_urls(text, MAX_NESTING) }
    }

    /// The string after the `":` at `at`, if that ends a credential's name. The quotes may be escaped.
    fn json_secret(&self, text: &[u8], at: usize) -> Option<Range<usize>> {
        let name = text[at.saturating_sub(LONGEST_LOGIN)..at].rsplit(|&byte| byte == b'"').next()?;
        let quote: &[u8] = if name.ends_with(b"\\") { b"\\\"" } else { b"\"" };
        let value = text[at + 2..].trim_ascii_start().strip_prefix(quote).filter(|_| self.is_secret(&squeeze(name)))?;
        let closes = |end: &usize| !value[..*end].ends_with(b"\\");
        let start = text.len() - value.len();
        Some(
            start..start + memchr::memmem::find_iter(value, quote).find(closes).unwrap_or(value.trim_ascii_end().len()),
        )
    }

    fn nested_urls<'a>(&self, text: &'a [u8], nesting: u8) -> Cow<'a, [u8]> {
        let span = |from: usize, stops: &[u8]| {
            &text[from..][..text[from..].iter().take_while(|byte| !stops.contains(byte)).count()]
        };
        let (mut masked, mut copied, mut at, mut searched) = (Vec::new(), 0, 0, 0);
        while at < text.len() {
            let secret = match text[at..] {
                [b'/', b'/', ..] => {
                    let authority = span(at + 2, b"/?# \t\r\n");
                    let length = memchr::memrchr(b'@', authority).or_else(|| login_length(&text[at + 2..]));
                    length.map(|length| at + 2..at + 2 + length)
                }
                [b'"', b':', ..] => self.json_secret(text, at),
                [b'?' | b'&' | b'#' | b';', ..] => {
                    let name = span(at + 1, b"=?&#; \t\r\n");
                    let start = at + name.len() + 2;
                    let value = || span(start, b"&# \t\r\n>");
                    let squeezed = || squeeze(&Cow::from(percent_decode(name)));
                    let is_secret = |name: Vec<u8>| self.is_secret(&name) || SECRET_PARAMETERS.contains(&&*name);
                    // A value is searched once, however many separators it holds.
                    let mut hides_one = || {
                        start > searched && nesting > 0 && {
                            searched = start + value().len();
                            let decoded = Cow::from(percent_decode(value()));
                            decoded != value() && matches!(self.nested_urls(&decoded, nesting - 1), Cow::Owned(_))
                        }
                    };
                    (text.get(start - 1) == Some(&b'=') && (is_secret(squeezed()) || hides_one()))
                        .then(|| start..start + value().len())
                }
                _ => None,
            };
            match secret.filter(|secret| !secret.is_empty()) {
                Some(secret) => {
                    masked.extend([&text[copied..secret.start], MASK].concat());
                    (copied, at) = (secret.end, secret.end);
                }
                None => at += 1,
            }
        }
        if copied == 0 { text.into() } else { [&masked, &text[copied..]].concat().into() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn masked(headers: Headers, head: &str) -> String {
        let mut out = Vec::new();
        let changed = Masker::new(headers, &["X-Tenant".into()]).head(head.as_bytes(), &mut out);
        assert_eq!(changed, out != head.as_bytes());
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn credentials_go_and_everything_around_them_stays() {
        for (line, expected) in [
            ("authorization:  bearer S \t", "authorization:  bearer *** \t"),
            ("Authorization: AWS4-HMAC-SHA256 Credential=S", "Authorization: ***"),
            ("Cookie: a=S;\r\n b=S", "Cookie: ***\r\n ***"),
            ("Set-Cookie : a=S", "Set-Cookie : ***"),
            ("X-Goog-Api-Key:S", "X-Goog-Api-Key:***"),
            ("x_tenant: S", "x_tenant: ***"),
            ("X-Api-Key-2: S", "X-Api-Key-2: ***"),
            (r#"X-Config: {"api_key": "S\"S", "n": "1"}"#, r#"X-Config: {"api_key": "***", "n": "1"}"#),
            ("Referer: http://u:S/S@h/?j=%7B%22token%22:%22S%22%7D", "Referer: http://***@h/?j=***"),
            (
                "Referer: https://u:p@ss@h/a?b=1&API_KEY=S#access_token=S",
                "Referer: https://***@h/a?b=1&API_KEY=***#access_token=***",
            ),
            ("Link: </a?sig=S>; rel=next, <//u:S@h>", "Link: </a?sig=***>; rel=next, <//***@h>"),
            (
                "Location: /?%6Bey=S&next=http%3A%2F%2Fh%2F%3Ftoken%3DS&q=a%20b",
                "Location: /?%6Bey=***&next=***&q=a%20b",
            ),
            ("Sec-WebSocket-Protocol: realtime, openai-insecure-api-key.S", "Sec-WebSocket-Protocol: ***"),
        ] {
            let head = |line| format!("\r\nGET / HTTP/1.1\r\n{line}\r\nHost: h\r\n\r\n");
            assert_eq!(masked(Headers::Masked, &head(line)), head(expected));
            assert_eq!(masked(Headers::Exact, &head(line)), head(line));
        }
    }

    #[test]
    fn the_request_line_is_masked_too() {
        assert_eq!(
            masked(Headers::Masked, "GET http://u:S@h/?key=S HTTP/1.1\n\n"),
            "GET http://***@h/?key=*** HTTP/1.1\n\n"
        );
        assert_eq!(masked(Headers::Names, "CONNECT u:S@h:1 HTTP/1.1\nA: b\n\n"), "CONNECT ***@h:1 HTTP/1.1\nA: \n\n");
    }

    #[test]
    fn look_alikes_are_left_alone() {
        let head = "GET http://h:1/@b?max_tokens=5&pageToken=A&key=&x HTTP/1.1\r\nX-RateLimit-Remaining-Tokens: 5\r\nSec-WebSocket-Key: a\r\n\
                    From: a@b\r\nCookie:\r\nAccept: text/html;q=0.9\r\n\r\n";
        assert_eq!(masked(Headers::Masked, head), head);
    }
}
