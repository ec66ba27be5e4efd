//! What a vendor's file says about each of its endpoints.

use serde_json::Value;

use super::{
    call::{Call, Kind},
    places::{Place, ends_with},
};

/// One endpoint of one vendor.
pub struct Api {
    pub(super) name: &'static str,
    /// The reader's name and version. Change the version whenever the same bytes would give a fact another value.
    pub(super) reader: &'static str,
    pub(super) kind: Kind,
    /// Where the vendor serves it. Gateways put it under other prefixes, so only the end has to match.
    pub(super) path: &'static str,
    pub(super) place: Place,
    pub(super) bodies: Bodies,
    /// Whether a server may match the request's members in any case, as Ollama does.
    pub(super) any_case: bool,
    /// The members, at any depth, from which the facts in a line come.
    pub(super) fact_keys: &'static [&'static str],
    /// The member of a request that lists the conversation so far.
    pub(super) history: Option<&'static str>,
    pub(super) read_request: fn(&mut Call, &str, Value),
    /// Called for each JSON document of the answer. Returns whether it looked like one of this API's.
    pub(super) read_answer: fn(&mut Call, &Value) -> bool,
}

/// The forms that an endpoint's request and answer take.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Bodies {
    Json,
    /// The request may be a multipart form, and may ask for an answer in plain text.
    Form,
    /// Success has an empty answer.
    NoAnswer,
}

impl Api {
    pub(super) fn empty_call(&self) -> Call {
        Call { is_poll: self.place == Place::Stored, ..Call::new(self.name, self.reader, self.kind) }
    }

    pub(super) fn is_at(&self, routed: &str) -> bool {
        match self.place {
            Place::Own => ends_with(routed, self.path.strip_prefix("/v1").unwrap_or(self.path)),
            Place::Shared => ends_with(routed, self.path),
            Place::Root => routed.eq_ignore_ascii_case(self.path),
            Place::Bedrock => ends_with(routed, self.path) && routed.contains("/model/"),
            Place::Stored => routed.rsplit_once('/').is_some_and(|(folder, _)| ends_with(folder, self.path)),
        }
    }

    pub fn name(&self) -> &'static str {
        self.name
    }
}
