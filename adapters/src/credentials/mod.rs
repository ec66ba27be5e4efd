//! Taking credentials out of heads, URLs, bodies and command lines before they are stored.
//!
//! A credential is known by its [name](crate::names) or by its [shape](crate::secrets). It becomes `***` whatever its
//! length. Free text, such as a prompt or an uploaded file, is never changed.

mod body;
mod command_line;
mod cookie;
mod description;
mod endpoint;
mod harmless;
mod head;
mod json;
mod markup;
mod url;

use std::{borrow::Cow, collections::HashSet, ops::Range, sync::LazyLock};

pub use body::Format;
pub use endpoint::Endpoint;
use regex::bytes::Regex;

pub use crate::placeholders::{MASK, MASKED_JWT, STAND_IN};
use crate::{
    names::{Sensitivity, classify, normalize},
    secrets::{
        rules,
        shape::{is_key_byte, is_random, is_uuid_or_hash},
    },
    session_headers::{PARENT_HEADERS, SESSION_HEADERS},
};

const MIN_TOKEN_LEN: usize = 8;
const MIN_KEY_LEN: usize = 16;
/// A `code` in a URL that is no longer than this names a country or a currency, and is not a credential.
const MAX_ORDINARY_CODE_LEN: usize = 3;

/// Which values of headers are stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Headers {
    /// Every value is stored, except credentials.
    #[default]
    Masked,
    Exact,
    /// Only the names are stored.
    Names,
}

#[derive(Clone, Debug, Default)]
pub struct Masker {
    headers: Headers,
    /// The user's own names of credentials, normalized.
    extra: Vec<Vec<u8>>,
    /// The names of the headers that are never masked, normalized.
    kept: Vec<Vec<u8>>,
    harmless: std::sync::Arc<harmless::HarmlessLines>,
}

/// Where a field is, which decides how strongly its name must suggest a credential.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// In a header. Few ordinary values have a credential's name there, so the name is enough.
    Header,
    /// In a URL that is in a head.
    Query,
    Body(Endpoint),
    /// In a part from the middle of a model call, where a prompt cannot be told from the fields around it.
    ModelPart,
    /// In a request that will be committed as a test's fixture, where even a plain word can be a token.
    Fixture(Endpoint),
}

/// A credential in some bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Credential {
    pub range: Range<usize>,
    /// The name of its field.
    pub name: String,
    /// Whether the credential is a JSON number, in which case its replacement needs quotation marks.
    pub is_number: bool,
}

/// A search for credentials in one input, with the results so far.
struct CredentialSearch<'a> {
    masker: &'a Masker,
    scope: Scope,
    found: Vec<Credential>,
}

impl Masker {
    pub fn new(headers: Headers, extra_names: &[String]) -> Self {
        Self { headers, extra: normalized(extra_names), ..Self::default() }
    }

    /// Spares these headers, whatever their names and values look like.
    pub fn keeping(mut self, names: &[String]) -> Self {
        self.kept.extend(normalized(names));
        self.harmless = Default::default();
        self
    }

    pub fn headers(&self) -> Headers {
        self.headers
    }

    /// Returns whether a header with this name holds a credential.
    pub fn hides(&self, name: &str) -> bool {
        matches!(
            self.level(name.as_bytes()),
            Sensitivity::Public | Sensitivity::Key | Sensitivity::Token | Sensitivity::Secret | Sensitivity::Password
        )
    }

    fn level(&self, name: &[u8]) -> Sensitivity {
        if is_listed(name, &self.extra) { Sensitivity::Password } else { classify(name) }
    }

    fn search(&self, scope: Scope) -> CredentialSearch<'_> {
        CredentialSearch { masker: self, scope, found: Vec::new() }
    }
}

fn normalized(names: &[String]) -> Vec<Vec<u8>> {
    names.iter().map(|name| normalize(name.as_bytes()).collect()).collect()
}

fn is_listed(name: &[u8], list: &[Vec<u8>]) -> bool {
    list.iter().any(|listed| normalize(name).eq(listed.iter().copied()))
}

fn is_named(name: &[u8], normalized: &str) -> bool {
    normalize(name).eq(normalized.bytes())
}

/// Returns whether `name` is a header in which agents name their session. Such a session id grants no access.
fn is_agents_session(name: &[u8]) -> bool {
    SESSION_HEADERS.iter().chain(PARENT_HEADERS).any(|header| normalize(header.as_bytes()).eq(normalize(name)))
}

/// Returns the length of a `Bearer ` or `Basic ` at the start of `value`, or 0.
fn scheme_length(value: &[u8]) -> usize {
    let is_scheme = |scheme: &&[u8]| value.get(..scheme.len()).is_some_and(|start| start.eq_ignore_ascii_case(scheme));
    [&b"bearer "[..], b"basic "].into_iter().find(is_scheme).map_or(0, <[u8]>::len)
}

/// Returns whether all of `value` is a key of a known shape.
fn is_known_key(value: &[u8]) -> bool {
    let mut is_key = false;
    let is_one_word = !value[..value.len().min(MIN_KEY_LEN)].contains(&b' ');
    if (rules::may_start_key(value) && is_one_word) || value.starts_with(b"-----BEGIN") {
        rules::by_shape(value, |_, place| is_key |= place.start == 0 && value[place.end..].trim_ascii().len() <= 2);
    }
    is_key
}

impl CredentialSearch<'_> {
    fn endpoint(&self) -> Endpoint {
        match self.scope {
            Scope::Body(endpoint) | Scope::Fixture(endpoint) => endpoint,
            Scope::ModelPart => Endpoint::Model,
            Scope::Header | Scope::Query => Endpoint::Other,
        }
    }

    /// Returns whether the field `name` holds a credential, given its decoded `value`.
    fn is_credential(&self, name: &[u8], value: &[u8]) -> bool {
        self.is_credential_at(self.masker.level(name), name, value)
    }

    fn is_credential_at(&self, level: Sensitivity, name: &[u8], value: &[u8]) -> bool {
        if value.is_empty() {
            return false;
        }
        let is_generated = |shortest| {
            let is_path = value.contains(&b'/') && value.contains(&b'.');
            value.len() >= shortest && value.iter().all(|&byte| is_key_byte(byte)) && !is_path && is_random(value)
        };
        let is_by_name = match (self.scope, level) {
            (_, Sensitivity::Ordinary) | (Scope::Header, Sensitivity::AtLogin) => false,
            // The value is already masked, and a command that sends the request again has to know that.
            (_, Sensitivity::Key | Sensitivity::Token) if value == MASK || value == MASKED_JWT => true,
            (_, Sensitivity::Mention) => is_generated(MIN_KEY_LEN),
            (Scope::Query, Sensitivity::AtLogin) => is_url_credential(name, value) || is_generated(MIN_KEY_LEN),
            (Scope::Header | Scope::Query, _) => true,
            _ => self.is_body_credential(level, name, value, is_generated),
        };
        is_by_name || is_known_key(value) || value.starts_with(STAND_IN.as_bytes())
    }

    fn is_body_credential(
        &self,
        level: Sensitivity,
        name: &[u8],
        value: &[u8],
        is_generated: impl Fn(usize) -> bool,
    ) -> bool {
        let endpoint = self.endpoint();
        let is_fixture = matches!(self.scope, Scope::Fixture(_));
        let is_login = endpoint == Endpoint::Login;
        let could_be_token = value.len() >= MIN_TOKEN_LEN && !value.iter().any(|byte| b" <[".contains(byte));
        let is_word = value[1..].iter().all(|byte| byte.is_ascii_lowercase() || !byte.is_ascii());
        match level {
            Sensitivity::Password => !(is_named(name, "pwd") && value.starts_with(b"/")),
            Sensitivity::Secret => true,
            Sensitivity::Public => is_fixture && could_be_token && name.to_ascii_lowercase().ends_with(b"token"),
            _ if level >= Sensitivity::Key && scheme_length(value) > 0 => true,
            Sensitivity::Token if endpoint == Endpoint::Model && is_agents_session(name) => false,
            Sensitivity::Token => is_login || (could_be_token && (is_fixture || !is_word)),
            _ if is_login => is_generated(MIN_TOKEN_LEN) || (is_fixture && could_be_token && is_login_field(name)),
            Sensitivity::Key if name.rchunks(6).next().is_some_and(|end| is_named(end, "cookie")) => {
                value.contains(&b'=')
            }
            // A bare `signature` is a proof, and a bare `key` of hex digits is a record's id.
            Sensitivity::Key if is_named(name, "signature") || (is_named(name, "key") && is_uuid_or_hash(value)) => {
                false
            }
            Sensitivity::Key => is_generated(MIN_KEY_LEN),
            _ => false,
        }
    }

    fn add(&mut self, name: &[u8], range: Range<usize>) {
        if !range.is_empty() {
            self.found.push(Credential { range, name: String::from_utf8_lossy(name).into_owned(), is_number: false });
        }
    }

    /// Adds the field if it is a credential. `value` is what the bytes at `range` decode to.
    fn field(&mut self, name: &[u8], value: &[u8], range: Range<usize>) -> bool {
        let is_credential = self.is_credential(name, value);
        if is_credential {
            self.add(name, range);
        }
        is_credential
    }

    /// Runs `look` on bytes that were cut or decoded from others, and moves what it finds to where `place` says.
    fn within(&mut self, place: impl Fn(Range<usize>) -> Option<Range<usize>>, look: impl FnOnce(&mut Self)) {
        let before = self.found.len();
        look(self);
        for credential in &mut self.found[before..] {
            credential.range = place(credential.range.clone()).unwrap_or_default();
        }
    }

    fn shifted(&mut self, offset: usize, look: impl FnOnce(&mut Self)) {
        self.within(|range| Some(offset + range.start..offset + range.end), look);
    }

    /// Adds the keys of a known shape, wherever they stand in `text`.
    fn known_keys(&mut self, text: &[u8]) {
        if text.split(|&byte| !is_key_byte(byte) || byte == b'/').any(|run| run.len() > MIN_KEY_LEN) {
            rules::by_shape(text, |kind, place| {
                // A webhook's rule takes its whole URL, of which the walk over URLs masks only the secret part.
                if !kind.contains("webhook") {
                    self.add(kind.as_bytes(), place);
                }
            });
        }
    }

    /// Returns the credentials in order, with overlapping ones joined.
    fn finish(mut self) -> Vec<Credential> {
        self.found.retain(|credential| !credential.range.is_empty());
        self.found.sort_by_key(|credential| credential.range.start);
        self.found.dedup_by(|later, earlier| {
            let overlaps = later.range.start < earlier.range.end;
            if overlaps {
                earlier.range.end = earlier.range.end.max(later.range.end);
            }
            overlaps
        });
        self.found
    }
}

fn is_url_credential(name: &[u8], value: &[u8]) -> bool {
    ["sig", "session", "hmac", "appid"].iter().any(|known| is_named(name, known))
        || (is_named(name, "code") && value.len() > MAX_ORDINARY_CODE_LEN)
}

fn is_login_field(name: &[u8]) -> bool {
    ["key", "value", "code", "accesskeyid"].iter().any(|known| is_named(name, known))
}

/// Returns `bytes` with each credential replaced by what `replacement` gives for it and its value.
pub fn replace<'a>(
    bytes: &'a [u8],
    credentials: &[Credential],
    mut replacement: impl FnMut(&Credential, &[u8]) -> Vec<u8>,
) -> Cow<'a, [u8]> {
    if credentials.is_empty() {
        return bytes.into();
    }
    let mut replaced = Vec::with_capacity(bytes.len());
    let mut copied = 0;
    for credential in credentials {
        let quote: &[u8] = if credential.is_number { b"\"" } else { b"" };
        let new = replacement(credential, &bytes[credential.range.clone()]);
        replaced.extend([&bytes[copied..credential.range.start], quote, &new, quote].concat());
        copied = credential.range.end;
    }
    replaced.extend_from_slice(&bytes[copied..]);
    if replaced == bytes { bytes.into() } else { replaced.into() }
}

fn masked<'a>(bytes: &'a [u8], search: CredentialSearch<'_>) -> Cow<'a, [u8]> {
    replace(bytes, &search.finish(), |_, _| MASK.into())
}

pub fn is_jwt(value: &[u8]) -> bool {
    value == MASKED_JWT || (value.starts_with(b"eyJ") && value.split(|&byte| byte == b'.').count() == 3)
}

/// Returns whether stored JSON, a form or a URL has a value that was masked for its shape alone. Such a value was a
/// key, sent where no credential belongs.
pub fn has_masked_key(stored: &[u8]) -> bool {
    static MASKED_FIELDS: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r#"(?-u)"([^"]{1,128})"\s*:\s*"\*\*\*"|(?:^|[?&])([^=&\s]{1,128})=\*\*\*(?:[&\s]|$)"#;
        Regex::new(pattern).expect("the pattern is valid")
    });
    let named = Masker::default().find_in_body(stored, Format::of(stored), Scope::Body(Endpoint::Login));
    let named: HashSet<usize> = named.iter().map(|credential| credential.range.end).collect();
    MASKED_FIELDS.captures_iter(stored).any(|field| {
        let is_ordinary =
            field.get(1).or(field.get(2)).is_some_and(|name| classify(name.as_bytes()) == Sensitivity::Ordinary);
        // The value ends just before its closing quotation mark.
        is_ordinary && !named.contains(&(field.get_match().end() - 1))
    })
}
