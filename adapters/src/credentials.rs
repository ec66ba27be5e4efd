//! Telling the bodies that carry credentials, such as an OAuth token's, from all others.
//!
//! This **observes** a request's path and the outermost names in a small body. It **cannot see** a credential that lies
//! deeper, or under another name. A model call is never taken for one, so that no client can hide its prompt this way.

use std::{fmt, io::Read};

use serde::{
    Deserializer as _,
    de::{IgnoredAny, MapAccess, Visitor},
};

use crate::{
    http::coding::{self, Coding},
    model::{Api, Likeness, resolved_path},
};

/// A larger body is a document, and no message of a token endpoint.
pub const LARGEST_BODY: u64 = 64 << 10;

/// How the paths end that hand out credentials, once [`plain`].
const ENDINGS: &[&str] = &[
    "/token",
    "/accesstoken",
    "/refreshtoken",
    "/issuetoken",
    "/revealtoken",
    "/rotatetoken",
    "/authtokens",
    ":generateaccesstoken",
    ":generateidtoken",
    "/device/code",
    "/devicecode",
    "/deviceauthorization",
    "/oauth/revoke",
    "/oauth2/revoke",
    "/token/introspect",
    "/clientsecrets",
    "/rotatesecret",
    "/regeneratesigningsecret",
    "/createapikey",
    "/apikeys",
    "/adminapikeys",
    "/serviceaccounts",
    "/realtime/sessions",
    "/realtime/transcriptionsessions",
    "/chatkit/sessions",
];

/// Every request to an OAuth token endpoint has a `grant_type`, and every answer an `access_token` (RFC 6749).
const NAMES: &[&str] =
    &["granttype", "accesstoken", "refreshtoken", "idtoken", "clientsecret", "clientassertion", "secretaccesskey"];

/// What a request's path says about the bodies of its exchange.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Endpoint {
    Credentials,
    Model,
    /// Only [`are_in`] can tell.
    Other,
}

impl Endpoint {
    /// `path` has no query.
    pub fn at(path: &str) -> Self {
        if Likeness::of(path) != Likeness::None || Api::find("POST", path).is_some() {
            return Self::Model;
        }
        let path = plain(&resolved_path(path));
        let is_vault = path.split_once("/vaults/").is_some_and(|(_, rest)| rest.contains("/credentials"));
        if is_vault || ENDINGS.iter().any(|end| path.ends_with(end)) { Self::Credentials } else { Self::Other }
    }
}

/// Whether `body` is a form or a JSON object with a credential at its top level. It may be cut short.
pub fn are_in(body: Box<dyn Read + '_>, codings: &[Coding]) -> bool {
    look(body, codings) == Sight::Found
}

/// Whether a body that starts like this has such a credential, or is a form or an object that may yet get one.
pub fn may_be_in(start: Box<dyn Read + '_>, codings: &[Coding]) -> bool {
    look(start, codings) != Sight::None
}

#[derive(PartialEq, Eq)]
enum Sight {
    Found,
    NoneSoFar,
    None,
}

fn look(body: Box<dyn Read + '_>, codings: &[Coding]) -> Sight {
    let mut start = Vec::new();
    // What was read before an error still counts.
    let _ = coding::decode(body, codings).and_then(|body| body.take(LARGEST_BODY).read_to_end(&mut start));
    let start = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&start).trim_ascii_start();
    let mut is_found = false;
    let may_go_on = if start.starts_with(b"{") {
        let read = serde_json::Deserializer::from_slice(start).deserialize_map(Search(&mut is_found));
        read.is_err_and(|error| error.is_eof())
    } else {
        let mut names = start.split(|&byte| byte == b'&').filter_map(|pair| pair.get(..memchr::memchr(b'=', pair)?));
        is_found = names.any(|name| str::from_utf8(name).is_ok_and(is_listed));
        start.iter().all(u8::is_ascii_graphic)
    };
    match (is_found, may_go_on) {
        (true, _) => Sight::Found,
        (false, true) => Sight::NoneSoFar,
        (false, false) => Sight::None,
    }
}

/// `access_token`, `access-token` and `AccessToken` are one name.
fn plain(name: &str) -> String {
    name.chars().filter(|letter| !matches!(letter, '_' | '-')).map(|letter| letter.to_ascii_lowercase()).collect()
}

fn is_listed(name: &str) -> bool {
    NAMES.contains(&&*plain(name))
}

/// Says what it found even if the JSON then turns out to be broken.
struct Search<'a>(&'a mut bool);

impl<'de> Visitor<'de> for Search<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut members: M) -> Result<(), M::Error> {
        while let Some(name) = members.next_key::<String>()? {
            *self.0 = is_listed(&name);
            let has_value = members.next_value::<Option<IgnoredAny>>()?.is_some();
            *self.0 &= has_value;
            if *self.0 {
                break;
            }
        }
        Ok(())
    }
}
