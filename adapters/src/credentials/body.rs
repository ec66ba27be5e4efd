//! Credentials in a body, by its format.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};
use memchr::memmem;

use super::{Credential, CredentialSearch, Endpoint, MASK, MASKED_JWT, MIN_TOKEN_LEN, Masker, Scope, is_jwt, replace};
use crate::{
    json::lex::{Token, Tokens},
    secrets::shape::{is_key_byte, is_random},
    text::{multipart::parameter, transcode},
};

/// How many bytes at the start of a body are used to detect its format.
const SAMPLE: usize = 512;
const MAX_PART_HEAD_LEN: usize = 1024;

/// A body's format, detected from its bytes, since clients declare JSON as a form and forms as text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// JSON, a stream of events, or GraphQL.
    Json,
    Form,
    Xml,
    Multipart,
    /// Prose, code or a web page. Only the URLs in it are looked at.
    Text,
    Utf16(&'static Encoding),
    Binary,
}

impl Format {
    pub fn of(body: &[u8]) -> Self {
        let start = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body).trim_ascii_start();
        let start = &start[..start.len().min(SAMPLE)];
        let starts = |marks: &[&str]| {
            marks.iter().any(|mark| start.get(..mark.len()).is_some_and(|it| it.eq_ignore_ascii_case(mark.as_bytes())))
        };
        let name_length =
            start.iter().take_while(|it| it.is_ascii_alphanumeric() || b"_-.[]%$:+&".contains(it)).count();
        match start {
            [0xff, 0xfe, ..] | [b'{' | b'[' | b'<', 0, ..] => Self::Utf16(UTF_16LE),
            [0xfe, 0xff, ..] | [0, b'{' | b'[' | b'<', 0, ..] => Self::Utf16(UTF_16BE),
            [b'{' | b'[', ..] => Self::Json,
            [b'-', b'-', ..] if memmem::find(&start.to_ascii_lowercase(), b"\ncontent-").is_some() => Self::Multipart,
            _ if start.contains(&0) => Self::Binary,
            _ if starts(&["<!doctype html", "<html"]) => Self::Text,
            [b'<', ..] => Self::Xml,
            _ if starts(&["data:", "event:", "id:", "retry:", ":", "mutation", "query ", "query{"]) => Self::Json,
            _ if name_length > 0 && start.get(name_length) == Some(&b'=') => Self::Form,
            _ => Self::Text,
        }
    }
}

impl Masker {
    /// Returns the credentials in `body`, which has no content coding and may be any part of a body in `format`.
    pub fn find_in_body(&self, body: &[u8], format: Format, scope: Scope) -> Vec<Credential> {
        let mut search = self.search(scope);
        search.body(body, format);
        search.finish()
    }

    /// Returns whether the latest `part` of an unfinished body has a credential, or may stop in the middle of one.
    pub fn may_be_in_part(&self, part: &[u8], format: Format, endpoint: Endpoint) -> bool {
        let last_line = part.rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
        let stops_in_value = match format {
            Format::Json => {
                Tokens::new(last_line).any(|token| matches!(token, Token::String(it) if it.end == last_line.len()))
            }
            Format::Form | Format::Utf16(_) => true,
            _ => endpoint == Endpoint::Login,
        };
        (stops_in_value && endpoint != Endpoint::Model)
            || !self.find_in_body(part, format, Scope::Body(endpoint)).is_empty()
    }

    /// Returns `body` with its credentials masked. `body` is whole, and has no content coding.
    pub fn body<'a>(&self, body: &'a [u8], endpoint: Endpoint) -> Cow<'a, [u8]> {
        let format = Format::of(body);
        replace(body, &self.find_in_body(body, format, Scope::Body(endpoint)), |_, value| match format {
            Format::Utf16(encoding) if encoding == UTF_16LE => b"*\0*\0*\0".into(),
            Format::Utf16(_) => b"\0*\0*\0*".into(),
            _ if is_jwt(value) => MASKED_JWT.into(),
            _ => MASK.into(),
        })
    }
}

impl CredentialSearch<'_> {
    fn body(&mut self, body: &[u8], format: Format) {
        let endpoint = self.endpoint();
        if endpoint == Endpoint::Login && self.bare_token(body) {
            return;
        }
        match format {
            Format::Json => self.json(body),
            Format::Multipart => self.multipart(body),
            Format::Utf16(encoding) => {
                let (text, _) = transcode(body, encoding);
                self.within(|range| text.span(range), |search| search.body(&text.bytes, Format::of(&text.bytes)));
                self.found.retain(|found| !found.is_number);
            }
            _ if endpoint == Endpoint::Model => {}
            Format::Form => self.form(body),
            Format::Xml => self.xml(body),
            Format::Text => self.urls_in_text(body),
            Format::Binary => {}
        }
    }

    /// Adds the whole body if it is a bare token or password, as some login endpoints send. Returns whether it was one.
    fn bare_token(&mut self, body: &[u8]) -> bool {
        let is_padding = |byte: &u8| byte.is_ascii_whitespace() || *byte == b'"';
        let start = body.iter().take_while(|byte| is_padding(byte)).count();
        let end = body.iter().rposition(|byte| !is_padding(byte)).map_or(start, |last| last + 1);
        let token = &body[start..end];
        let is_form = token.iter().rev().skip_while(|&&byte| byte == b'=').any(|&byte| byte == b'=');
        let looks_generated = token.len() >= MIN_TOKEN_LEN && is_random(token);
        // A status such as `OK`, `invalid_grant` or `401` has only letters or only digits.
        let looks_like_password = token.iter().any(u8::is_ascii_digit) && token.iter().any(u8::is_ascii_alphabetic);
        let is_token = token.iter().all(|&it| is_key_byte(it)) && !is_form && (looks_generated || looks_like_password);
        if is_token {
            self.add(b"body", start..end);
        }
        is_token
    }

    pub(super) fn urls_in_text(&mut self, text: &[u8]) {
        let mut next = 0;
        for colon in memmem::find_iter(text, b"://") {
            if colon >= next {
                next = self.url_in_body(text, colon);
            }
        }
    }

    /// Searches each field that is not a file. The boundary is not needed, so any part of a body can be searched.
    fn multipart(&mut self, body: &[u8]) {
        let mut next = 0;
        for at in memmem::find_iter(body, b"form-data;") {
            let head = &body[at..body.len().min(at + MAX_PART_HEAD_LEN)];
            let Some(head_len) = memmem::find(head, b"\r\n\r\n").filter(|_| at >= next) else { continue };
            let disposition = String::from_utf8_lossy(head.split(|&byte| byte == b'\r').next().unwrap_or_default());
            let start = at + head_len + 4;
            next = memmem::find(&body[start..], b"\r\n--").map_or(body.len(), |length| start + length);
            let value = &body[start..next];
            // Browsers call a field `blob` when it is given as one, which is how JSON goes beside a file.
            let is_file = parameter(&disposition, "filename").is_some_and(|name| name != "blob");
            let name = parameter(&disposition, "name").unwrap_or_default();
            if is_file {
                continue;
            }
            let is_credential = self.field(name.as_bytes(), value, start..next);
            if !is_credential && Format::of(value) == Format::Json {
                let mut inner = self.masker.search(self.scope);
                inner.shifted(start, |search| search.json(value));
                self.found.append(&mut inner.found);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RANDOM: &str = "q7ZrK2mW x9Tb4LpN c8Vd";

    fn masked(path: &str, body: &str) -> String {
        let body = body.replace('§', &RANDOM.replace(' ', ""));
        String::from_utf8(Masker::default().body(body.as_bytes(), Endpoint::at(path)).into_owned()).unwrap()
    }

    #[test]
    fn a_credential_goes_and_everything_around_it_stays() {
        for (path, body) in [
            ("/a", r#"{"user": "ann", "a": [{"b": {"newPassword" : "§"}}], "n": 1}"#),
            ("/a", r#"{"refresh\u005ftoken":"§","API_KEY_STAGING":"§","api_keys":["§","§"]}"#),
            ("/a", r#"{"payload":"{\"secret\": \"§\", \"n\":\"1\"}","after":"x"}"#),
            ("/a", r#"{"client_secret":{"expires":"soon","value":"§"},"env":[{"name":"DB_PASS","value":"§"}]}"#),
            ("/a", r#"{"query":"mutation {\n login(user: \"ann\",\npassword: \"§\") { id } }"}"#),
            ("/a", r#"mutation { login(password: """§""", user: "ann") }"#),
            ("/a", r#"{"url":"https:\/\/b\/f?X-Amz-Expires=6\u0026X-Amz-Signature=§","db":"pg://§@h/x"}"#),
            ("/a", r#"{"to":"https://hooks.test/services/T0123ABCD/B0123ABCD/§"}"#),
            ("/a", "event: x\ndata: {\"worker_jwt\":\"§\"}\n\ndata: {\"password\":\"§"),
            ("/a", "log=ann+lee&user%5Bpwd%5D=§&data=%7B%22token%22%3A%22§%22%7D&next=1"),
            ("/a", "grant_type=authorization_code&code=§"),
            ("/a", r#"<a><n:Password Type="x">§</n:Password><b token='§' c="d"/><add key="Secret" value="§"/></a>"#),
            ("/a", "<m><name>password</name><value><string><![CDATA[§]]></string></value><b>c</b></m>"),
            ("/a", "--b\r\nContent-Disposition: form-data; name=\"password\"\r\n\r\n§\r\n--b--\r\n"),
            ("/a", "Download it from https://h/f?sv=1&sig=§ today."),
            ("/auth/login/", r#"{"key":"§","refresh":"§","code":"invalid_credentials"}"#),
            ("/v1/issueToken", "§\n"),
            ("/v1/messages", r#"{"messages":[],"mcp_servers":[{"url":"https://m/?key=§","authorization_token":"§"}]}"#),
        ] {
            assert_eq!(masked(path, body), body.replace('§', "***"));
        }
        assert_eq!(masked("/a", r#"{"pin":12345,"pwd":"a\"b\\","b":"c"}"#), r#"{"pin":"***","pwd":"***","b":"c"}"#);
    }

    #[test]
    fn ordinary_bodies_and_prompts_stay_byte_for_byte() {
        for (path, body) in [
            ("/a", r#"{"key":"PROJ-123","id":"§","nextPageToken":"§","token":"information","secret":true,"pass":12}"#),
            ("/a", r#"{"password":["This field is required."],"token_type":"Bearer","signature":"§","pwd":"/srv"}"#),
            ("/a", r#"{"url":"ssh://git@h/r?page=2&key=name","text":"the password: \"x\"","value":"§"}"#),
            ("/a", "<html><script>a = {password: \"Password\"}</script>"),
            ("/a", "--b\r\nContent-Disposition: form-data; name=\"key\"; filename=\"a\"\r\n\r\n§\r\n--b--\r\n"),
            ("/api/chat", r#"{"messages":[{"tool_calls":[{"arguments":{"password":"§"}}]}],"session_id":"§"}"#),
            ("/api/generate", r#"{"prompt":"https://u:§@h","suffix":"see https://h/?token=§","prompt_cache_key":"§"}"#),
        ] {
            assert_eq!(masked(path, body), body.replace('§', &RANDOM.replace(' ', "")));
        }
    }
}
