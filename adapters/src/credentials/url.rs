//! Credentials in URLs and forms: logins, parameters, and the secret segments of webhooks' paths.

use std::{borrow::Cow, ops::Range};

use super::{CredentialSearch, Endpoint, Headers, MIN_KEY_LEN, Masker, Scope, is_named, masked};
use crate::{names::Sensitivity, secrets::shape::is_random, text::escapes};

/// How many layers of percent-encoding are looked through, for a URL inside a URL.
const MAX_NESTING: u8 = 3;
/// How far a malformed login is looked for.
const MAX_LOGIN_LEN: usize = 256;
/// How many segments after a word such as `hooks` may be the secret.
const HOOK_SEGMENTS: usize = 5;

fn span<'a>(text: &'a [u8], stops: &[u8]) -> &'a [u8] {
    &text[..text.iter().position(|byte| stops.contains(byte)).unwrap_or(text.len())]
}

/// Measures a `user:password` before an `@`. The password may have a slash, but `host:8080/@name` is not a login.
pub(super) fn login_length(text: &[u8]) -> Option<usize> {
    let text = span(&text[..text.len().min(MAX_LOGIN_LEN)], b"\0 \t\r\n\"'");
    let colon = text.iter().position(|byte| b":/@[?".contains(byte))?;
    let at = memchr::memrchr(b'@', text)?;
    let is_port = matches!(text[colon + 1..].iter().find(|byte| !byte.is_ascii_digit()), Some(b'/' | b'?' | b'#'));
    (text[colon] == b':' && !is_port && !text[at..].starts_with(b"@sha256:")).then_some(at)
}

/// Finds the token after a `Bearer` at the start of `text`. A plain word does not count as a token.
fn bearer_token(text: &[u8]) -> Option<Range<usize>> {
    const MAX_WORD_LEN: usize = 15;
    let (_, rest) = text.split_first_chunk::<6>().filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"bearer"))?;
    let rest = [&b" "[..], b"+", b"%20"].into_iter().find_map(|space| rest.strip_prefix(space))?;
    let token = span(rest, b" \t\r\n&#,;\"'\\");
    let is_word = |word: &[u8]| {
        word.len() <= MAX_WORD_LEN && word.iter().all(|byte| byte.is_ascii_lowercase() || b"_=".contains(byte))
    };
    let start = text.len() - rest.len();
    (!token.split(|&byte| byte == b'+').all(is_word)).then_some(start..start + token.len())
}

/// Finds the secret in a Telegram bot's path segment, `bot123:SECRET`.
fn bot_token(segment: &[u8]) -> Option<Range<usize>> {
    let rest = segment.strip_prefix(b"bot")?;
    let digits = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let token = rest[digits..].strip_prefix(b":").or(rest[digits..].strip_prefix(b"%3A")).filter(|_| digits > 0)?;
    Some(segment.len() - token.len()..segment.len())
}

/// Returns whether the segments after `segment` identify a webhook, which anybody who knows them can post to.
fn opens_hook(segment: &[u8], next: &[u8]) -> bool {
    let ends =
        |word: &[u8]| segment.len() >= word.len() && segment[segment.len() - word.len()..].eq_ignore_ascii_case(word);
    let is_slacks_team = next.len() >= 9 && next[0] == b'T' && !next.iter().any(u8::is_ascii_lowercase);
    let is_slacks = matches!(segment, b"services" | b"workflows" | b"triggers") && is_slacks_team;
    ends(b"hook") || ends(b"hooks") || segment == b"key" || is_slacks
}

impl Masker {
    /// Masks the logins, secret parameters and keys of every URL in `text`.
    pub fn urls<'a>(&self, text: &'a [u8]) -> Cow<'a, [u8]> {
        if self.headers == Headers::Exact {
            return text.into();
        }
        let mut search = self.search(Scope::Query);
        search.in_head_text(text);
        masked(text, search)
    }
}

impl CredentialSearch<'_> {
    /// Looks at a target or a header's value, which may hold URLs, JSON or a bare key.
    pub(super) fn in_head_text(&mut self, text: &[u8]) {
        self.urls(text, MAX_NESTING);
        self.known_keys(text);
        if text.contains(&b'"') {
            self.json(text);
        }
    }

    /// Looks at the URL in a body whose `://` is at `colon`, and returns where it ends.
    pub(super) fn url_in_body(&mut self, text: &[u8], colon: usize) -> usize {
        let rest = &text[colon..];
        let length = rest.iter().position(|byte| matches!(byte, 0..=b' ' | b'"' | b'\'' | b'<' | b'>' | b')'));
        let url = &rest[..length.unwrap_or(rest.len())];
        let url = &url[..url.iter().rposition(|&byte| byte != b'\\').map_or(0, |last| last + 1)];
        let has_word = || {
            let mut starts = memchr::memchr2_iter(b'k', b'b', url);
            starts.any(|at| url[..=at].ends_with(b"ook") || url[at - 1..].starts_with(b"/bot"))
        };
        if memchr::memchr3(b'=', b'@', b'\\', url).is_some() || has_word() {
            self.shifted(colon, |search| match escapes::json(url) {
                Some(plain) => {
                    search.within(|range| plain.span(range), |search| search.urls(&plain.bytes, MAX_NESTING))
                }
                None => search.urls(url, MAX_NESTING),
            });
        }
        colon + url.len()
    }

    fn urls(&mut self, text: &[u8], nesting: u8) {
        let is_in_head = matches!(self.scope, Scope::Header | Scope::Query);
        let mut hook_segments = 0;
        let mut at = 0;
        // A value is decoded once, however many separators it holds.
        let mut decoded_until = 0;
        while at < text.len() {
            let before = self.found.len();
            match text[at..] {
                [b'/', b'/', ..] => {
                    let authority = span(&text[at + 2..], b"/?# \t\r\n");
                    let length = memchr::memrchr(b'@', authority).or_else(|| login_length(&text[at + 2..]));
                    let login = &text[at + 2..][..length.unwrap_or(0)];
                    // A body often names an account alone, as in `ssh://git@host`.
                    if is_in_head || login.contains(&b':') || is_random(login) {
                        self.add(b"login", at + 2..at + 2 + login.len());
                    }
                }
                [b'/', ..] => self.shifted(at + 1, |search| search.segment(&text[at + 1..], &mut hook_segments)),
                [b'B' | b'b', b'e' | b'E', ..] => {
                    self.shifted(at, |search| search.add(b"bearer", bearer_token(&text[at..]).unwrap_or_default()));
                }
                [b'?' | b'&' | b'#' | b';', ..] => {
                    let name = span(&text[at + 1..], b"=?&#; \t\r\n");
                    let start = at + name.len() + 2;
                    if text.get(start - 1) == Some(&b'=') {
                        let may_decode = start > decoded_until;
                        if may_decode || self.masker.level(name) >= Sensitivity::Key {
                            let value = start..start + span(&text[start..], b"&# \t\r\n>").len();
                            decoded_until = value.end;
                            self.parameter(name, text, value, nesting, true);
                        }
                    }
                }
                _ => {}
            }
            at = self.found[before..].iter().map(|found| found.range.end).max().unwrap_or(0).max(at + 1);
        }
    }

    /// Looks at the first segment of `path`. `hook_segments` counts down how many more may be a webhook's secret.
    fn segment(&mut self, path: &[u8], hook_segments: &mut usize) {
        const STOPS: &[u8] = b"/?#;& \t\r\n\"'>";
        let segment = span(path, STOPS);
        let is_id =
            segment.iter().take(6).any(|&byte| byte == b'_') && segment.iter().take(2).all(u8::is_ascii_lowercase);
        let follows_list = *hook_segments == HOOK_SEGMENTS;
        if let Some(token) = bot_token(segment) {
            self.add(b"bot", token);
        } else if *hook_segments > 0 && segment.len() >= MIN_KEY_LEN && is_random(segment) && !(is_id && follows_list) {
            self.add(b"webhook", 0..segment.len());
        }
        let next = path[segment.len()..].strip_prefix(b"/").map(|rest| span(rest, STOPS));
        *hook_segments = match next {
            Some(next) if opens_hook(segment, next) => HOOK_SEGMENTS,
            Some(_) => hook_segments.saturating_sub(1),
            None => 0,
        };
    }

    /// Looks at one parameter of a URL or field of a form, and into its value, which may be a URL or JSON.
    fn parameter(&mut self, name: &[u8], text: &[u8], value: Range<usize>, nesting: u8, is_in_url: bool) {
        let name = escapes::form(name).map_or(Cow::from(name), |plain| plain.bytes.into());
        let raw = &text[value.clone()];
        let decoded = escapes::form(raw);
        let plain = decoded.as_ref().map_or(raw, |decoded| &decoded.bytes);
        let is_signature = is_in_url && ["sig", "signature"].iter().any(|known| is_named(&name, known));
        // A plus sign that was meant as itself is a part of base64.
        let as_key: Vec<u8> = plain.iter().map(|&byte| if byte == b' ' && is_in_url { b'+' } else { byte }).collect();
        if is_signature || self.is_credential(&name, &as_key) {
            return self.add(&name, value);
        }
        if nesting == 0 || (is_in_url && decoded.is_none()) {
            return;
        }
        let before = self.found.len();
        let place = |range| decoded.as_ref().map_or(Some(Range::clone(&range)), |decoded| decoded.span(range));
        self.shifted(value.start, |search| {
            search.within(place, |search| {
                search.json(plain);
                if is_in_url {
                    search.urls(plain, nesting - 1);
                }
            });
        });
        // Requests are matched by their masked URLs, and recordings hold such a value masked as a whole.
        if self.scope == Scope::Query && self.found[before..].iter().any(|found| !found.range.is_empty()) {
            self.add(&name, value);
        }
    }

    /// Looks at `name=value` pairs, joined by `&` or one to a line.
    pub(super) fn form(&mut self, text: &[u8]) {
        if self.scope == Scope::Body(Endpoint::Other)
            && text.split(|&it| it == b'&').any(|it| it.starts_with(b"grant_type="))
        {
            self.scope = Scope::Body(Endpoint::Login);
        }
        let mut start = 0;
        for pair in text.split(|byte| b"&\r\n".contains(byte)) {
            if let Some(sign) = memchr::memchr(b'=', pair) {
                self.parameter(&pair[..sign], text, start + sign + 1..start + pair.len(), MAX_NESTING, false);
            }
            start += pair.len() + 1;
        }
    }
}
