//! The description of one endpoint, which each vendor's file fills in.

use serde_json::Value;

use super::{
    call::{Call, Kind},
    paths::{PathMatch, ends_with},
};

/// One endpoint of one vendor.
pub struct Api {
    pub(super) name: &'static str,
    /// The parser's name and version. Change the version whenever the same bytes would give a fact another value.
    pub(super) parser: &'static str,
    pub(super) kind: Kind,
    /// The path at the vendor. Gateways add other prefixes, so `path_match` usually compares only the end.
    pub(super) path: &'static str,
    pub(super) path_match: PathMatch,
    pub(super) bodies: Bodies,
    /// Whether a server may match the request's members in any case, as Ollama does.
    pub(super) any_case: bool,
    /// The JSON members, at any depth, that the `model.call` event needs. [`super::Depth::Facts`] skips all others.
    pub(super) fact_keys: &'static [&'static str],
    /// The member of a request that lists the conversation so far.
    pub(super) history: Option<&'static str>,
    /// Fills in the call from the request's path and JSON body.
    pub(super) read_request: fn(&mut Call, &str, Value),
    /// Adds one JSON document of the answer to the call. Returns whether the document had this API's form.
    pub(super) read_answer: fn(&mut Call, &Value) -> bool,
}

/// The forms that an endpoint's request and answer take.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Bodies {
    Json,
    /// The request may be a multipart form, and may ask for an answer in plain text.
    Form,
    /// A successful response has no body.
    NoAnswer,
}

impl Api {
    pub(super) fn empty_call(&self) -> Call {
        Call { is_poll: self.path_match == PathMatch::Stored, ..Call::new(self.name, self.parser, self.kind) }
    }

    pub(super) fn is_at(&self, routed: &str) -> bool {
        match self.path_match {
            PathMatch::Own => ends_with(routed, self.path.strip_prefix("/v1").unwrap_or(self.path)),
            PathMatch::Shared => ends_with(routed, self.path),
            PathMatch::Root => routed.eq_ignore_ascii_case(self.path),
            PathMatch::Bedrock => ends_with(routed, self.path) && routed.contains("/model/"),
            PathMatch::Stored => routed.rsplit_once('/').is_some_and(|(folder, _)| ends_with(folder, self.path)),
        }
    }

    pub fn name(&self) -> &'static str {
        self.name
    }
}
