//! Warnings about requests that differ only in a masked value. Recordings hold no such value, so the requests look
//! alike.

use std::collections::{HashMap, HashSet};

use hyper::{HeaderMap, header::COOKIE};
use tapstone_adapters::credentials::{Endpoint, Masker};
use tapstone_core::Id;

use crate::{
    matching::{MaskedValues, ParsedRequest},
    media,
};

const MAX_TRACKED: usize = 100_000;
const MAX_WARNINGS: usize = 100;

/// The masked values with which each request has been asked.
#[derive(Default)]
pub(crate) struct CallerTracker {
    seen: HashMap<Id, HashSet<Id>>,
    count: usize,
    warned: HashSet<String>,
}

impl MaskedValues {
    /// Collects the values that were masked. `asked` is the parsed and masked form of `target`.
    pub fn of(masker: &Masker, target: &str, fields: &HeaderMap, asked: &ParsedRequest) -> Self {
        let mut masked = Self::default();
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        if path != asked.path {
            masked.add("a token in the path", path.into());
        }
        let query = media::form(query);
        for (name, value) in query.as_object().into_iter().flatten() {
            if asked.query.get(name) != Some(value) {
                masked.add(name, value.as_str().map_or_else(|| value.to_string(), Into::into));
            }
        }
        // The cookies of a vendor's firewall come and go, and change no answer.
        let is_call = Endpoint::at(&asked.path) == Endpoint::Model;
        for (name, value) in fields {
            if masker.hides(name.as_str()) && !(is_call && name == COOKIE) && name != "proxy-authorization" {
                masked.values.insert(String::from_utf8_lossy(value.as_bytes()).into_owned());
            }
        }
        masked
    }
}

impl CallerTracker {
    /// Returns whether the request with this `key` has been asked before, but never with these values.
    pub fn is_other_caller(&self, key: Id, masked: &MaskedValues) -> bool {
        self.seen.get(&key).is_some_and(|seen| !seen.contains(&identity(masked)))
    }

    pub fn add(&mut self, key: Id, masked: &MaskedValues) {
        if self.count < MAX_TRACKED {
            let is_new = self.seen.entry(key).or_default().insert(identity(masked));
            self.count += usize::from(is_new);
        }
    }

    /// Notes a request that gets a recorded answer, and returns a warning if a new one is due. `is_mixed` says that its
    /// answers may have been recorded with different masked values.
    pub fn warning(&mut self, asked: &ParsedRequest, masked: &MaskedValues, is_mixed: bool) -> Option<String> {
        let key = asked.key();
        let is_doubtful = is_mixed || self.is_other_caller(key, masked);
        self.add(key, masked);
        let names = Vec::from_iter(masked.names.iter().map(String::as_str)).join(", ");
        let warning = if is_doubtful {
            let which = if names.is_empty() { "a credential in a header" } else { &names };
            format!(
                "requests for {} may differ only in a masked value ({which}), so they are answered in recorded order \
                 and one may get another's answer. Make them differ in something else",
                asked.name()
            )
        } else if names.is_empty() {
            return None;
        } else {
            format!("the value of {names} is masked, so a request with any other value gets the same answer")
        };
        if self.warned.len() >= MAX_WARNINGS {
            return None;
        }
        let is_new = self.warned.insert(warning.clone());
        is_new.then_some(warning)
    }
}

fn identity(masked: &MaskedValues) -> Id {
    Id::of(format!("{:?}", masked.values).as_bytes())
}
