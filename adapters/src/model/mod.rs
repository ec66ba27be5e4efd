//! Readers for model APIs. Each vendor is one file that fills in the same [`Call`].
//!
//! A reader **observes** nothing: it reads bytes that the HTTP adapter observed. All that it finds, such as the model's
//! name, the token counts and the reason for stopping, is **declared** by the client or the server. It **cannot see**
//! which weights really ran, the prompt after the server's template, or reasoning that the server did not send.

mod anthropic;
mod call;
mod code_assist;
mod documents;
mod gemini;
mod history;
mod hosts;
mod json;
mod ollama;
mod openai;
mod places;

use std::io::{self, Read};

pub use call::{Call, Embeddings, Fault, Image, Kind, Message, ToolCall};
pub use documents::MAX_READ_IN_FULL;
pub use hosts::vendor_hosts;
pub use places::{Likeness, is_model_origin, resolved_path};
use serde_json::Value;
use tapstone_core::{
    Artifact, Entry, Moment, Status,
    event::{CallKind, Category, Failure, ModelCall, Typed},
};

use self::{
    documents::{Allowance, Document, Holds},
    json::Json,
    places::ends_with,
};
use crate::http::coding::Coding;
#[allow(deprecated)]
pub use crate::released::MODEL_CALL;

/// The first whose path matches reads the call.
const VENDORS: &[&[Api]] = &[ollama::APIS, openai::APIS, anthropic::APIS, code_assist::APIS, gemini::APIS];

/// One endpoint of one vendor.
pub struct Api {
    name: &'static str,
    /// The reader's name and version. Change the version whenever the same bytes would give other facts.
    reader: &'static str,
    kind: Kind,
    /// Where the vendor serves it. Gateways put it under other prefixes, so only the end has to match.
    path: &'static str,
    /// Whether a server may match the request's members in any case, as Ollama does.
    any_case: bool,
    /// The members, at any depth, from which the facts in a line come.
    fact_keys: &'static [&'static str],
    /// The member of a request that lists the conversation so far.
    history: Option<&'static str>,
    read_request: fn(&mut Call, &str, Value),
    /// Called for each JSON document of the answer. Returns whether it looked like one of this API's.
    read_answer: fn(&mut Call, &Value) -> bool,
}

/// A kept body, still coded.
pub enum Bytes<'a> {
    Memory(&'a [u8]),
    Stream(Box<dyn Read + 'a>),
}

pub struct Body<'a> {
    pub bytes: Bytes<'a>,
    pub codings: &'a [Coding],
}

/// What was kept of an exchange.
pub struct Kept<'a> {
    pub path: &'a str,
    pub status: Option<u16>,
    pub request: Option<Body<'a>>,
    pub response: Option<Body<'a>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// Only what goes into a line, in little memory whatever the size of the bodies.
    Facts,
    Everything,
}

impl Api {
    /// The API that a request to `path`, which has no query, may be a call to, however the path is spelt.
    pub fn find(method: &str, path: &str) -> Option<&'static Self> {
        if method.eq_ignore_ascii_case("POST") { Self::at(&resolved_path(path)) } else { None }
    }

    pub fn name(&self) -> &'static str {
        self.name
    }

    fn at(routed: &str) -> Option<&'static Self> {
        let mut all = VENDORS.iter().copied().flatten();
        all.find(|api| ends_with(routed, api.path.strip_prefix("/v1").unwrap_or(api.path)))
    }

    /// `None` if the path was only a likeness: neither side spoke of a model.
    pub fn read(&'static self, kept: Kept<'_>, depth: Depth) -> Option<Call> {
        if kept.status.is_some_and(|status| (300..400).contains(&status)) {
            return None;
        }
        let path = resolved_path(kept.path);
        let is_own_path = path.eq_ignore_ascii_case(self.path);
        let mut allowance = Allowance::new(depth, self.fact_keys);
        let mut call = Call::new(self);
        let mut request = None;
        let read =
            kept.request.map(|body| documents::first(body, &mut allowance, self.any_case).map(|value| request = value));
        call.request_problem = read.and_then(Result::err).map(|error| error.to_string());
        (self.read_request)(&mut call, &path, request.unwrap_or_default());

        let refused = kept.status.is_some_and(|status| status >= 400);
        let answer_kept = kept.response.is_some();
        let (recognised, problem) =
            kept.response.map_or((false, None), |body| self.read_answers(&mut call, body, &mut allowance));
        call.conclude(recognised);
        let problem = problem.or(if depth == Depth::Everything { call.limit_parts() } else { None });
        call.is_over_limit |= allowance.is_exceeded;
        // Other programs have a `/messages` and an `/api/create` too.
        let is_foreign = !recognised
            && match self.kind {
                Kind::Management => !is_own_path || !(refused || call.error.is_some()),
                _ => {
                    !ends_with(&path, self.path) && answer_kept && problem.is_none() && !refused && call.error.is_none()
                }
            };
        call.fault = match problem {
            _ if refused => Some(Fault::Status),
            _ if call.error.is_some() => Some(Fault::Error),
            _ if !answer_kept && kept.status.is_some() => Some(Fault::NotKept),
            Some(error) if error.kind() != io::ErrorKind::UnexpectedEof => Some(Fault::Unreadable(error.to_string())),
            None if !recognised && kept.status.is_some() => {
                Some(Fault::Unreadable("it is not this API's answer".into()))
            }
            _ if !call.finished => Some(Fault::Unfinished),
            _ => None,
        };
        // What was too large to read cannot be said not to speak of a model.
        let is_unread = call.is_over_limit && depth == Depth::Everything;
        let speaks_of_model = call.model.is_some() || recognised || (refused && is_own_path) || is_unread;
        (!is_foreign && speaks_of_model).then_some(call)
    }

    /// The reading to record when [`Self::read`] has panicked.
    pub fn crashed(&self) -> Call {
        Call { fault: Some(Fault::ReaderFailed), ..Call::new(self) }
    }

    fn read_answers(&self, call: &mut Call, body: Body<'_>, allowance: &mut Allowance) -> (bool, Option<io::Error>) {
        let wants_only_facts = allowance.keys.is_some();
        let mut recognised = false;
        let outcome = documents::each(body, allowance, &mut |document| {
            let parts_before = call.part_count();
            match document {
                Document::Json(value) => {
                    call.error = call.error.take().or_else(|| error_in(value));
                    call.streamed |= recognised;
                    recognised |= (self.read_answer)(call, value);
                }
                Document::EventStream => call.streamed = true,
                Document::Done => call.finished |= call.ends_at_done,
                Document::Text(text) => call.plain_answer = Some(text.into()),
            }
            if wants_only_facts {
                call.forget_content();
            }
            if call.part_count() > parts_before { Holds::APart } else { Holds::Nothing }
        });
        (recognised, outcome.err())
    }
}

/// Every vendor reports errors under this key, as text or as an object with a message.
fn error_in(document: &Value) -> Option<String> {
    match &document["error"] {
        Value::Null | Value::Bool(false) => None,
        Value::String(text) => Some(text.clone()).filter(|text| !text.is_empty()),
        other => Some(other.text("message").unwrap_or_else(|| other.to_string())),
    }
}

impl Call {
    /// The event that says what the parties claimed in these two bodies.
    pub fn entry(&self, at: Moment, request_body: Option<Artifact>, response_body: Option<Artifact>) -> Entry {
        let mut event = ModelCall::default();
        event.api = Some(self.api.into());
        event.kind = Some(CallKind::from_word(self.kind.word()));
        event.streamed = self.streamed;
        event.model = self.model.clone();
        event.input_tokens = self.input_tokens;
        event.output_tokens = self.output_tokens;
        event.finish_reason = self.finish_reason.clone();
        event.request_body = request_body;
        event.response_body = response_body;
        let entry = event.entry(at).by(self.reader);
        let Some(fault) = &self.fault else { return entry };
        let status = if *fault == Fault::NotKept { Status::PartiallyRecorded } else { Status::CollectionFailed };
        entry.failed(status, Failure::new(None, Category::from_word(fault.word()), None))
    }
}
