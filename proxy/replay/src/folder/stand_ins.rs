//! Which real credential each stand-in stands for, while recording. This mapping never reaches the disk.

use std::{collections::HashMap, sync::Arc};

use memchr::memmem;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::{
    credentials::{IssuedCredential, MASK, looks_random},
    reply::Reply,
};
use crate::{answer::replaced, received::ReceivedRequest};

const MAX_KNOWN: usize = 10_000;
const IN_A_URL: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

#[derive(Default)]
pub(super) struct StandIns {
    /// The real value of each stand-in.
    real: HashMap<String, String>,
    /// The replayed logins, by each stand-in that they handed out.
    logins: HashMap<String, Arc<Login>>,
}

/// A login that was answered from a file. It must be sent after all to get credentials that a server accepts.
pub(super) struct Login {
    pub received: Arc<ReceivedRequest>,
    pub stand_ins: Vec<IssuedCredential>,
}

impl StandIns {
    pub fn learn(&mut self, stand_in: String, real: String) {
        if self.real.len() < MAX_KNOWN {
            self.real.insert(stand_in, real);
        }
    }

    pub fn add_login(&mut self, login: Login) {
        let login = Arc::new(login);
        for issued in login.stand_ins.iter().take(MAX_KNOWN.saturating_sub(self.logins.len())) {
            self.real.remove(&issued.value);
            self.logins.insert(issued.value.clone(), login.clone());
        }
    }

    /// Takes out a login whose stand-in the request carries, so that the login is sent only once.
    pub fn login_behind(&mut self, received: &ReceivedRequest) -> Option<Arc<Login>> {
        let fields = received.head.headers.values().map(|value| value.as_bytes());
        let places: Vec<&[u8]> = fields.chain([received.target.as_bytes(), &received.body.bytes]).collect();
        let is_carried = |stand_in: &str| places.iter().any(|place| memmem::find(place, stand_in.as_bytes()).is_some());
        let login = self.logins.iter().find(|(stand_in, _)| is_carried(stand_in))?.1.clone();
        self.logins.retain(|_, other| !Arc::ptr_eq(other, &login));
        Some(login)
    }

    /// Returns the bytes with each real credential's stand-in in its place, as a replay would have it.
    pub fn hide(&self, bytes: &[u8]) -> Vec<u8> {
        self.spellings().fold(bytes.into(), |bytes, (real, stand_in)| replaced(bytes, &real, stand_in))
    }

    /// Works as [`Self::hide`], for a whole answer. The values in `others` are masked too.
    pub fn hide_in(&self, reply: &mut Reply, others: &[&str]) {
        let others = others.iter().map(|&other| (other.to_owned(), MASK));
        for (real, stand_in) in self.spellings().chain(others) {
            for (_, value) in &mut reply.headers {
                *value = value.replace(&real, stand_in);
            }
            if memmem::find(&reply.body, real.as_bytes()).is_some() {
                replace_in_chunks(reply, &real, stand_in);
            }
        }
    }

    /// Returns the real credentials, which must not be written to a recording.
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        self.real.values().map(String::as_str).filter(|real| looks_random(real))
    }

    /// Returns the bytes with the real credentials back, each written by `spell`.
    pub fn restore(&self, bytes: &[u8], spell: fn(&str) -> String) -> Vec<u8> {
        self.real.iter().fold(bytes.into(), |bytes, (stand_in, real)| replaced(bytes, stand_in, spell(real)))
    }

    /// Returns each real value, plain and URL-encoded, with its stand-in. The order is the same in every run, with the
    /// longest value first since it may contain another.
    fn spellings(&self) -> impl Iterator<Item = (String, &str)> {
        let mut known: Vec<_> = self.real.iter().filter(|(_, real)| looks_random(real)).collect();
        known.sort_by_key(|(stand_in, real)| (std::cmp::Reverse(real.len()), *stand_in));
        known.into_iter().flat_map(|(stand_in, real)| [real.clone(), in_url(real)].map(|real| (real, &**stand_in)))
    }
}

pub(super) fn in_url(value: &str) -> String {
    utf8_percent_encode(value, IN_A_URL).to_string()
}

pub(super) fn in_json(value: &str) -> String {
    let quoted = Value::from(value).to_string();
    quoted[1..quoted.len() - 1].into()
}

/// Replaces a value in a body. The chunks stay apart, unless the value lies across two of them.
fn replace_in_chunks(reply: &mut Reply, old: &str, new: &str) {
    let mut body = Vec::new();
    let mut rest = &reply.body[..];
    for (_, length) in &mut reply.chunks {
        let chunk = replaced(rest.split_off(..*length).unwrap_or_default().into(), old, new);
        *length = chunk.len();
        body.extend(chunk);
    }
    if memmem::find(&body, old.as_bytes()).is_some() {
        reply.set_body(replaced(body, old, new));
    } else {
        reply.body = body.into();
    }
}
