//! Keeping credentials out of a recording: those in a request are masked, and those in an answer get stand-ins.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde_json::Value;
use tapstone_adapters::{credentials::Endpoint, json, mask::Masker};

use super::{layout::digits, reply::Reply};
use crate::{
    answer::{STAND_IN, lasting_attributes},
    masked::Masked,
    media::{self, Media, whole_text},
    question::Question,
};

pub(super) const MASK: &str = "***";
/// A member whose name ends like one of these holds a credential.
const CERTAIN: [&str; 14] = [
    "password",
    "passwd",
    "passphrase",
    "secret",
    "assertion",
    "accesstoken",
    "refreshtoken",
    "idtoken",
    "apikey",
    "secretkey",
    "accesskey",
    "privatekey",
    "codeverifier",
    "devicecode",
];
/// So does one that ends like these, if its value could be one. A tokenizer's `eos_token` is none.
const LIKELY: [&str; 3] = ["token", "jwt", "sessionid"];
/// Where credentials are handed out, these are too.
const AT_A_TOKEN_ENDPOINT: [&str; 5] = ["token", "key", "value", "code", "accesskeyid"];
const SHORTEST_TOKEN: usize = 8;
/// The year 2100, so that no client finds a stand-in expired.
const NEVER: u64 = 4_102_444_800;

/// Tells the members of a body that hold credentials.
pub(super) struct Names<'a> {
    pub masker: &'a Masker,
    /// The user's own.
    pub extra: &'a [String],
}

/// A credential that an answer handed out.
pub(super) struct Issued {
    /// Where in the answer it was.
    pub field: String,
    pub value: String,
}

fn plain(name: &str) -> String {
    name.chars().filter(char::is_ascii_alphanumeric).map(|letter| letter.to_ascii_lowercase()).collect()
}

/// Whether it would turn up in other text only by being copied there.
pub(super) fn looks_random(value: &str) -> bool {
    let has_both = value.contains(|letter: char| letter.is_ascii_digit()) && value.contains(char::is_alphabetic);
    !value.contains([' ', '@']) && value.len() >= if has_both { 6 } else { 20 }
}

impl Names<'_> {
    fn is_named_by_user(&self, name: &str) -> bool {
        self.extra.iter().any(|extra| plain(extra) == plain(name))
    }

    fn is_certain(&self, name: &str) -> bool {
        let name = plain(name);
        CERTAIN.iter().any(|ending| name.ends_with(ending)) || self.is_named_by_user(&name)
    }

    fn is_credential(&self, name: &str, value: &str, endpoint: Endpoint) -> bool {
        let name = plain(name);
        let ends_in = |endings: &[&str]| endings.iter().any(|ending| name.ends_with(ending));
        let could_be_one = value.len() >= SHORTEST_TOKEN && !value.contains([' ', '<', '[']);
        let is_likely = ends_in(&LIKELY) && self.masker.hides(&name);
        let is_issued = endpoint == Endpoint::Credentials && AT_A_TOKEN_ENDPOINT.contains(&&*name);
        let is_certain = self.is_certain(&name);
        !value.is_empty()
            && (is_certain || (is_issued && (could_be_one || name == "token")) || (is_likely && could_be_one))
    }

    /// Visits each credential in `value` with its member's name.
    fn each(&self, name: &str, value: &mut Value, endpoint: Endpoint, visit: &mut impl FnMut(&str, &mut String)) {
        match value {
            Value::Object(members) => {
                members.iter_mut().for_each(|(name, inner)| self.each(name, inner, endpoint, visit))
            }
            Value::Array(items) => items.iter_mut().for_each(|inner| self.each(name, inner, endpoint, visit)),
            Value::String(text) if self.is_credential(name, text, endpoint) => visit(name, text),
            Value::Number(digits) if self.is_certain(name) => {
                let mut text = digits.to_string();
                visit(name, &mut text);
                *value = text.into();
            }
            _ => {}
        }
    }

    /// Masks the credentials in the body, and notes them in `masked`. A prompt is never changed.
    pub fn mask(&self, request: &mut Question, masked: &mut Masked) {
        let is_grant = request.body.value.get("grant_type").is_some();
        let endpoint = if is_grant { Endpoint::Credentials } else { Endpoint::at(&request.path) };
        let mut mask = |name: &str, text: &mut String| masked.add(name, std::mem::replace(text, MASK.into()));
        if Endpoint::at(&request.path) == Endpoint::Model {
            let members = request.body.value.as_object_mut().into_iter().flatten();
            for (name, value) in members.filter(|(name, _)| self.is_named_by_user(name)) {
                self.each(name, value, endpoint, &mut mask);
            }
        } else if request.body.media != Media::Text {
            self.each("", &mut request.body.value, endpoint, &mut mask);
        }
    }

    /// Puts what `change` gives in the place of each credential that `reply` hands out.
    fn exchange(&self, reply: &mut Reply, path: &str, mut change: impl FnMut(String, &str) -> String) {
        for (name, value) in &mut reply.headers {
            if name == "set-cookie" {
                let (pair, attributes) = value.split_once(';').unwrap_or((value, ""));
                *value = match pair.split_once('=').map(|(cookie, secret)| (cookie, secret.trim().trim_matches('"'))) {
                    Some((_, "" | "deleted")) => continue,
                    Some((cookie, secret)) if !secret.starts_with('=') => {
                        format!(
                            "{cookie}={}{}",
                            change(format!("cookie {cookie}"), secret),
                            lasting_attributes(attributes)
                        )
                    }
                    _ => change("cookie".into(), pair),
                };
            } else if self.masker.hides(name) && !value.is_empty() {
                let (scheme, secret) = value.split_at(if value.starts_with("Bearer ") { "Bearer ".len() } else { 0 });
                *value = format!("{scheme}{}", change(format!("header {name}"), secret));
            } else {
                *value = String::from_utf8_lossy(&self.masker.urls(value.as_bytes())).into_owned();
            }
        }
        if let Some(body) = self.exchange_in_body(reply, Endpoint::at(path), change) {
            reply.set_body(body.into_bytes());
        }
    }

    /// `None` if the body has no credential.
    fn exchange_in_body(
        &self,
        reply: &Reply,
        endpoint: Endpoint,
        mut change: impl FnMut(String, &str) -> String,
    ) -> Option<String> {
        let text = whole_text(&reply.body).filter(|_| endpoint != Endpoint::Model)?;
        let is_form = reply.header("content-type").is_some_and(|media| media.contains("x-www-form-urlencoded"))
            || (endpoint == Endpoint::Credentials && text.trim().trim_end_matches('=').contains('='));
        let (mut value, is_json) = match json::parse(text.trim_start_matches('\u{feff}').as_bytes()) {
            Ok(value) if !value.is_string() => (value, true),
            _ if is_form && !text.trim().contains(char::is_whitespace) => (media::form(text.trim()), false),
            _ => {
                let token = text.trim().trim_matches('"');
                let is_token = endpoint == Endpoint::Credentials && reply.status < 300 && looks_random(token);
                return is_token.then(|| text.replace(token, &change("body".into(), token)));
            }
        };
        let mut count = 0;
        self.each("", &mut value, endpoint, &mut |name, secret| {
            count += 1;
            *secret = change(format!("member {count} {name}"), secret);
        });
        let pairs = value.as_object().into_iter().flatten().map(|(name, value)| (name, value.as_str().unwrap_or("")));
        let as_form = || form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
        (count > 0).then(|| if is_json { value.to_string() } else { as_form() })
    }

    /// Gives each credential a stand-in that depends only on `seed` and its place. Returns each with its stand-in.
    pub fn replace(&self, reply: &mut Reply, path: &str, seed: &str) -> Vec<(Issued, String)> {
        let mut replaced = Vec::new();
        self.exchange(reply, path, |field, value| {
            let stand_in = stand_in(&format!("{seed} {field}"), value);
            replaced.push((Issued { field, value: value.into() }, stand_in.clone()));
            stand_in
        });
        replaced
    }

    /// The stand-ins in a recorded answer.
    pub fn stand_ins(&self, reply: &Reply, path: &str) -> Vec<Issued> {
        let issued = self.replace(&mut reply.clone(), path, "").into_iter().map(|(issued, _)| issued);
        issued.filter(|issued| issued.value.contains(STAND_IN)).collect()
    }
}

/// Clients read a JSON Web Token for its expiry, so the stand-in for one is one too.
fn stand_in(seed: &str, real: &str) -> String {
    let name = format!("{STAND_IN}-{}", digits(seed.as_bytes(), 10));
    if !real.starts_with("eyJ") || real.split('.').count() != 3 {
        return name;
    }
    let claims = format!(r#"{{"sub":"{name}","exp":{NEVER}}}"#);
    // The extra letter gives the signature a length that base64 allows.
    format!("{}.{}.{name}0", URL_SAFE_NO_PAD.encode(r#"{"alg":"none"}"#), URL_SAFE_NO_PAD.encode(claims))
}
