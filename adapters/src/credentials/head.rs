//! Credentials in heads and trailers.

use bstr::ByteSlice;

use super::{
    Headers, MASK, MIN_KEY_LEN, Masker, Scope, cookie, is_agents_session, is_listed, is_named, masked, scheme_length,
};
use crate::{
    http::Head,
    model::PathResemblance,
    names::{Sensitivity, classify, split_words},
    secrets::shape::is_random,
};

fn is_bearer(value: &[u8]) -> bool {
    scheme_length(value) == b"bearer ".len() && value.len() > b"bearer ".len()
}

impl Masker {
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
            PathResemblance::of(target.split('?').next().unwrap_or_default()) != PathResemblance::None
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
        let mut name: &[u8] = b"";
        for line in fields.lines_with_terminator() {
            let folded = matches!(line, [b' ' | b'\t', ..]);
            let value_start = if folded { 0 } else { memchr::memchr(b':', line).map_or(line.len(), |colon| colon + 1) };
            if !folded {
                name = &line[..value_start];
            }
            if !folded && self.harmless.contains(line) {
                out.extend_from_slice(line);
                continue;
            }
            let line_start = out.len();
            let value = line[value_start..].trim_ascii();
            let value_end = if value.is_empty() { line.len() } else { line.trim_ascii_end().len() };
            out.extend_from_slice(&line[..value_end - value.len()]);
            // Web applications keep their login in `X-Session-Id` too, so only a request to a model keeps that header.
            let mut is_session = || {
                is_agents_session(name)
                    && !is_listed(name, &self.extra)
                    && (!is_named(name, "xsessionid") || *may_keep_session.get_or_insert_with(is_for_a_model))
            };
            match self.headers {
                _ if is_listed(name, &self.kept) => out.extend_from_slice(value),
                Headers::Names => {}
                Headers::Masked if value.is_empty() => {}
                Headers::Masked => self.value(name, value, &mut is_session, out),
                Headers::Exact => out.extend_from_slice(value),
            }
            out.extend_from_slice(&line[value_end..]);
            // Whether a session's id may stay depends on the path, and a folded line's meaning on the line before.
            if !folded && out[line_start..] == *line && !is_agents_session(name) {
                self.harmless.add(line);
            }
        }
        out[before..] != *fields
    }

    fn value(&self, name: &[u8], value: &[u8], is_session: &mut dyn FnMut() -> bool, out: &mut Vec<u8>) {
        // A challenge names the scheme that it wants, and holds no credential.
        let is_challenge = || split_words(name).last().is_some_and(|word| word.eq_ignore_ascii_case(b"authenticate"));
        let is_credential = self.search(Scope::Header).is_credential(name, value) && !is_session();
        if let Some(cookies) = is_credential.then(|| cookie::masked(name, value)).flatten() {
            out.extend_from_slice(cookies.as_bytes());
        } else if is_credential || (is_bearer(value) && !is_challenge()) {
            out.extend_from_slice(&value[..scheme_length(value)]);
            out.extend_from_slice(MASK);
        } else if is_named(name, "secwebsocketprotocol") {
            out.extend_from_slice(&self.subprotocols(value));
        } else {
            out.extend_from_slice(&self.urls(value));
        }
    }

    /// Masks the keys in a list of WebSocket subprotocols. Browsers cannot set headers on a WebSocket, so APIs take the
    /// key as a subprotocol, sometimes after another subprotocol that names it.
    fn subprotocols(&self, list: &[u8]) -> Vec<u8> {
        let mut search = self.search(Scope::Header);
        let mut is_announced = false;
        let mut start = 0;
        for item in list.split(|&byte| byte == b',') {
            let protocol = item.trim_ascii();
            let names_credential = split_words(protocol).any(|word| classify(word) >= Sensitivity::Key);
            let is_only_name =
                classify(protocol) >= Sensitivity::Key && !protocol.contains(&b'.') && !is_random(protocol);
            let is_generated = protocol.len() >= MIN_KEY_LEN && is_random(protocol);
            if is_announced || is_generated || (names_credential && !is_only_name) {
                let at = start + item.len() - item.trim_ascii_start().len();
                search.add(b"subprotocol", at..at + protocol.len());
            }
            is_announced = is_only_name;
            start += item.len() + 1;
        }
        masked(list, search).into_owned()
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
    fn a_line_that_was_harmless_in_one_place_is_still_masked_in_another() {
        let masker = Masker::new(Headers::Masked, &[]);
        let mask = |head: &str| {
            let mut out = Vec::new();
            masker.head(head.as_bytes(), &mut out);
            String::from_utf8(out).unwrap()
        };
        let harmless = "POST /v1/messages HTTP/1.1\r\nX-Session-Id: S\r\nAccept: a\r\n b\r\n\r\n";
        assert_eq!([mask(harmless), mask(harmless), mask(harmless)], [harmless; 3]);
        let elsewhere = mask("POST /login HTTP/1.1\r\nX-Session-Id: S\r\nAccept: a\r\nX-Api-Key: a\r\n b\r\n\r\n");
        assert_eq!(
            elsewhere,
            "POST /login HTTP/1.1\r\nX-Session-Id: ***\r\nAccept: a\r\nX-Api-Key: ***\r\n ***\r\n\r\n"
        );
    }

    #[test]
    fn credentials_go_and_everything_around_them_stays() {
        for (line, expected) in [
            ("authorization:  bearer S \t", "authorization:  bearer *** \t"),
            ("Authorization: AWS4-HMAC-SHA256 Credential=S", "Authorization: ***"),
            ("Cookie: a=S;\r\n b=S", "Cookie: a=***;\r\n b=***"),
            ("Cookie: SSSS==; a=S=S;S", "Cookie: ***; a=***;***"),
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
            ("Sec-WebSocket-Protocol: realtime, openai-insecure-api-key.S", "Sec-WebSocket-Protocol: realtime, ***"),
            ("Sec-WebSocket-Protocol: access_token, S, v2", "Sec-WebSocket-Protocol: access_token, ***, v2"),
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
