//! Keeping credentials out of a recorded answer, where each gets a stand-in.

use tapstone_adapters::credentials::{self, Endpoint, Format, Masker, STAND_IN, Scope, is_jwt};

use super::{layout::short_hash, reply::Reply};
use crate::answer::{jwt_for, lasting_attributes};

pub(super) const MASK: &str = "***";

/// Finds the credentials that answers hand out.
pub(super) struct CredentialFinder<'a> {
    pub masker: &'a Masker,
}

/// A credential that an answer handed out.
pub(super) struct IssuedCredential {
    /// Where in the answer the credential was.
    pub field: String,
    pub value: String,
}

/// Returns whether `value` is so unusual that it would appear in other text only by being copied there.
pub(super) fn looks_random(value: &str) -> bool {
    let has_both = value.contains(|character: char| character.is_ascii_digit()) && value.contains(char::is_alphabetic);
    !value.contains([' ', '@']) && value.len() >= if has_both { 6 } else { 20 }
}

impl CredentialFinder<'_> {
    /// Replaces each credential that `reply` hands out with what `change` returns for its field and value.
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
        let [_, Some(endpoint)] = Endpoint::of_exchange(path) else { return };
        let format = Format::of(&reply.body);
        let found = self.masker.find_in_body(&reply.body, format, Scope::Body(endpoint));
        let mut count = 0;
        let body = credentials::replace(&reply.body, &found, |credential, written| {
            count += 1;
            change(format!("member {count} {}", credential.name), &decoded(written, format)).into_bytes()
        });
        if !found.is_empty() {
            reply.set_body(body.into_owned());
        }
    }

    /// Gives each credential a stand-in that depends only on `seed` and its place. Returns each with its stand-in.
    pub fn replace(&self, reply: &mut Reply, path: &str, seed: &str) -> Vec<(IssuedCredential, String)> {
        let mut replaced = Vec::new();
        self.exchange(reply, path, |field, value| {
            let stand_in = stand_in(&format!("{seed} {field}"), value);
            replaced.push((IssuedCredential { field, value: value.into() }, stand_in.clone()));
            stand_in
        });
        replaced
    }

    /// Returns the stand-ins in a recorded answer.
    pub fn stand_ins(&self, reply: &Reply, path: &str) -> Vec<IssuedCredential> {
        let issued = self.replace(&mut reply.clone(), path, "").into_iter().map(|(issued, _)| issued);
        issued.filter(|issued| issued.value.contains(STAND_IN)).collect()
    }
}

/// Returns the value that `written` stands for in a body of this format.
fn decoded(written: &[u8], format: Format) -> String {
    let text = String::from_utf8_lossy(written);
    match format {
        Format::Json => serde_json::from_str(&format!("\"{text}\"")).unwrap_or_else(|_| text.into()),
        Format::Form => percent_encoding::percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into(),
        _ => text.into(),
    }
}

fn stand_in(seed: &str, real: &str) -> String {
    let name = format!("{STAND_IN}-{}", short_hash(seed.as_bytes(), 10));
    if is_jwt(real.as_bytes()) { jwt_for(&name) } else { name }
}
