//! Takes known credentials out of heads, trailers, URLs and command lines before anything else sees them.
//!
//! A value becomes `***` whatever its length, and nothing derived from it is kept. Bodies are never masked.

mod command_line;
mod cookie;

use std::{borrow::Cow, ops::Range};

use percent_encoding::percent_decode;

use crate::{
    http::Head,
    model::{Likeness, SESSION_HEADERS},
};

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
/// The same, by their whole name, since a credential's name can end like one of these.
const ORDINARY: &[&[u8]] = &[
    b"sortkey",
    b"orderkey",
    b"groupkey",
    b"partitionkey",
    b"rowkey",
    b"primarykey",
    b"foreignkey",
    b"startkey",
    b"endkey",
    b"objectkey",
    b"routingkey",
    b"cachekey",
    b"xcachekey",
    b"promptcachekey",
    b"projectkey",
    b"issuekey",
    b"hotkey",
    b"monkey",
    b"turkey",
    b"hockey",
    b"maxtoken",
    b"skiptoken",
    b"synctoken",
    b"nextsynctoken",
    b"deltatoken",
];
/// Headers that are credentials under names that do not say so.
const SECRET_HEADERS: &[&[u8]] = &[b"xbfvk", b"xhoneycombteam"];
/// Credentials in URLs, by their whole name.
const SECRET_PARAMETERS: [&[u8]; 7] = [b"sig", b"pass", b"pwd", b"code", b"session", b"hmac", b"appid"];
/// No credential under one of those names is this short, as the code of a country or a currency is.
const LONGEST_ORDINARY_CODE: usize = 3;
/// Web applications keep their login under this name too, so it is spared only on a request to a model.
const SHARED_SESSION_HEADER: &[u8] = b"xsessionid";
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
    /// The headers that are never masked, in the same form.
    kept: Vec<Vec<u8>>,
    /// The headers in which agents name a session, which only look like credentials.
    sessions: Vec<Vec<u8>>,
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

/// Returns the length of a `Bearer ` or `Basic ` at the start of `value`.
fn scheme_length(value: &[u8]) -> usize {
    let is_scheme = |scheme: &&[u8]| value.get(..scheme.len()).is_some_and(|start| start.eq_ignore_ascii_case(scheme));
    [&b"bearer "[..], b"basic "].into_iter().find(is_scheme).map_or(0, <[u8]>::len)
}

/// The length of a `user:password` before an `@`, even if the password has a slash. `host:8080/@name` is none.
fn login_length(text: &[u8]) -> Option<usize> {
    let text = &text[..text.iter().take(LONGEST_LOGIN).take_while(|byte| !b"\0 \t\r\n\"'".contains(byte)).count()];
    let colon = text.iter().position(|byte| b":/@[?".contains(byte))?;
    let at = memchr::memrchr(b'@', text)?;
    let is_port = matches!(text[colon + 1..].iter().find(|byte| !byte.is_ascii_digit()), Some(b'/' | b'?' | b'#'));
    (text[colon] == b':' && !is_port && !text[at..].starts_with(b"@sha256:")).then_some(at)
}

fn is_bearer(value: &[u8]) -> bool {
    value
        .split_first_chunk::<7>()
        .is_some_and(|(scheme, rest)| scheme.eq_ignore_ascii_case(b"bearer ") && !rest.is_empty())
}

/// The token after a `Bearer` at the start of `text`, within a URL or a longer value. A plain word is no token.
fn bearer_token(text: &[u8]) -> Option<Range<usize>> {
    const LONGEST_WORD: usize = 15;
    let (scheme, rest) = text.split_first_chunk::<6>().filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"bearer"))?;
    let token = [&b" "[..], b"+", b"%20"].into_iter().find_map(|space| rest.strip_prefix(space))?;
    let length = token.iter().take_while(|byte| !b" \t\r\n&#,;\"'\\".contains(byte)).count();
    let is_word = |word: &[u8]| {
        word.len() <= LONGEST_WORD && word.iter().all(|byte| byte.is_ascii_lowercase() || b"_=".contains(byte))
    };
    let start = scheme.len() + rest.len() - token.len();
    (!token[..length].split(|&byte| byte == b'+').all(is_word)).then_some(start..start + length)
}

/// The secret part of a Telegram bot's `/bot123:SECRET` at the start of `text`.
fn bot_token(text: &[u8]) -> Option<Range<usize>> {
    let rest = text.strip_prefix(b"/bot")?;
    let digits = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let token = rest[digits..].strip_prefix(b":").or(rest[digits..].strip_prefix(b"%3A")).filter(|_| digits > 0)?;
    let start = text.len() - token.len();
    Some(start..start + token.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(byte)).count())
}

impl Masker {
    pub fn new(headers: Headers, extra_names: &[String]) -> Self {
        let extra: Vec<_> = extra_names.iter().map(|name| squeeze(name.as_bytes())).collect();
        let of_sessions = SESSION_HEADERS.iter().map(|name| squeeze(name.as_bytes()));
        let sessions = of_sessions.filter(|name| name.ends_with(b"sessionid") && !extra.contains(name)).collect();
        Self { headers, extra, kept: Vec::new(), sessions }
    }

    /// Spares these headers, whatever their names and values look like.
    pub fn keeping(mut self, names: &[String]) -> Self {
        self.kept.extend(names.iter().map(|name| squeeze(name.as_bytes())));
        self
    }

    pub fn headers(&self) -> Headers {
        self.headers
    }

    /// Whether a header with this name holds a credential.
    pub fn hides(&self, name: &str) -> bool {
        let name = squeeze(name.as_bytes());
        self.is_secret(&name) || SECRET_HEADERS.contains(&&*name)
    }

    fn is_secret(&self, squeezed: &[u8]) -> bool {
        let unnumbered =
            &squeezed[..squeezed.iter().rposition(|byte| !byte.is_ascii_digit()).map_or(0, |last| last + 1)];
        // The last letter alone rules out nearly every ending.
        let has_ending = |ending: &&[u8]| ending.last() == unnumbered.last() && unnumbered.ends_with(ending);
        let ends_in = |endings: &[&[u8]]| endings.iter().any(has_ending);
        let known = ends_in(&SECRET_ENDINGS) && !ends_in(&HARMLESS) && !ORDINARY.contains(&squeezed);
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
        let is_for_a_model = || {
            let target = String::from_utf8_lossy(Head(head).path_and_query());
            Likeness::of(target.split('?').next().unwrap_or_default()) != Likeness::None
        };
        self.mask_fields(fields, &is_for_a_model, out);
        out[before..] != *head
    }

    /// Works as [`Self::head`], for lines with no first line before them, such as trailers.
    pub fn fields(&self, fields: &[u8], out: &mut Vec<u8>) -> bool {
        self.mask_fields(fields, &|| false, out)
    }

    fn mask_fields(&self, fields: &[u8], is_for_a_model: &dyn Fn() -> bool, out: &mut Vec<u8>) -> bool {
        let mut may_keep_session = None;
        let before = out.len();
        let mut name = Vec::with_capacity(64);
        for line in fields.split_inclusive(|&byte| byte == b'\n') {
            let folded = matches!(line, [b' ' | b'\t', ..]);
            let value_start = if folded { 0 } else { memchr::memchr(b':', line).map_or(line.len(), |colon| colon + 1) };
            if !folded {
                squeeze_into(&line[..value_start], &mut name);
            }
            let value = line[value_start..].trim_ascii();
            let value_end = if value.is_empty() { line.len() } else { line.trim_ascii_end().len() };
            out.extend_from_slice(&line[..value_end - value.len()]);
            let is_session = self.sessions.contains(&name)
                && (name != SHARED_SESSION_HEADER || *may_keep_session.get_or_insert_with(is_for_a_model));
            match self.headers {
                _ if self.kept.contains(&name) => out.extend_from_slice(value),
                Headers::Masked if is_session && !is_bearer(value) => out.extend_from_slice(value),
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
        // A challenge names the scheme that it wants, and holds no credential.
        let is_challenge = name.ends_with(b"authenticate");
        if let Some(cookie) = (name == b"setcookie").then(|| cookie::masked(value)).flatten() {
            out.extend_from_slice(cookie.as_bytes());
        } else if self.is_secret(name) || SECRET_HEADERS.contains(&name) || (is_bearer(value) && !is_challenge) {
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
        let mut masked = Vec::new();
        let mut copied = 0;
        let mut at = 0;
        let mut searched = 0;
        while at < text.len() {
            let from_here = |found: Range<usize>| at + found.start..at + found.end;
            let secret = match text[at..] {
                [b'/', b'/', ..] => {
                    let authority = span(at + 2, b"/?# \t\r\n");
                    let length = memchr::memrchr(b'@', authority).or_else(|| login_length(&text[at + 2..]));
                    length.map(|length| at + 2..at + 2 + length)
                }
                [b'/', b'b', ..] => bot_token(&text[at..]).map(from_here),
                [b'B' | b'b', b'e' | b'E', ..] => bearer_token(&text[at..]).map(from_here),
                [b'"', b':', ..] => self.json_secret(text, at),
                [b'?' | b'&' | b'#' | b';', ..] => {
                    let name = span(at + 1, b"=?&#; \t\r\n");
                    let start = at + name.len() + 2;
                    let value = || span(start, b"&# \t\r\n>");
                    let squeezed = || squeeze(&Cow::from(percent_decode(name)));
                    let is_short_code = |name: &[u8]| name == b"code" && value().len() <= LONGEST_ORDINARY_CODE;
                    let is_secret = |name: Vec<u8>| {
                        self.is_secret(&name) || (SECRET_PARAMETERS.contains(&&*name) && !is_short_code(&name))
                    };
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
            ("Set-Cookie : a=S", "Set-Cookie : a=***"),
            ("Set-Cookie: a=\"S;S\"; path=/x; S=S; Secure", "Set-Cookie: a=***; path=/x; Secure"),
            ("Set-Cookie: a=S; Path=/, b=S; Max-Age=0", "Set-Cookie: a=***; Max-Age=0"),
            ("Set-Cookie: SSSS==; Path=/", "Set-Cookie: ***"),
            ("Set-Cookie: SSS=", "Set-Cookie: ***"),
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
            ("X-Anything: Bearer S", "X-Anything: Bearer ***"),
            ("Session_Id: Bearer S", "Session_Id: Bearer ***"),
            ("X-Session-Id: S", "X-Session-Id: ***"),
            ("X-Common-Key: S", "X-Common-Key: ***"),
            ("x-bf-vk: S", "x-bf-vk: ***"),
            (r#"X-Config: {"h": "Bearer S1", "n": 1}"#, r#"X-Config: {"h": "Bearer ***", "n": 1}"#),
            (
                "Referer: /bot12:S-1/getMe?h=Bearer%20S&appid=S&code=SSSS",
                "Referer: /bot12:***/getMe?h=***&appid=***&code=***",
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
    fn sessions_of_agents_and_ordinary_parameters_stay_unless_they_are_named() {
        let head = "POST /v1/messages?sort_key=a&code=US&q=bearer+bonds HTTP/1.1\r\nX-Session-Id: a\r\nsession_id: b\r\n\
                    X-Claude-Code-Session-Id: c\r\nWWW-Authenticate: Bearer realm=\"r\"\r\nX-Tenant: d\r\nX-Api-Key: e\r\n\r\n";
        let mut out = Vec::new();
        Masker::new(Headers::Masked, &["Session-Id".into()])
            .keeping(&["x-api-key".into()])
            .head(head.as_bytes(), &mut out);
        assert_eq!(String::from_utf8(out).unwrap(), head.replace("session_id: b", "session_id: ***"));
    }

    #[test]
    fn look_alikes_are_left_alone() {
        let head = "GET http://h:1/@b?max_tokens=5&pageToken=A&key=&x HTTP/1.1\r\nX-RateLimit-Remaining-Tokens: 5\r\nSec-WebSocket-Key: a\r\n\
                    From: a@b\r\nCookie:\r\nAccept: text/html;q=0.9\r\n\r\n";
        assert_eq!(masked(Headers::Masked, head), head);
    }
}
