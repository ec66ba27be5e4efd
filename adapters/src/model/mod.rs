//! Readers for model APIs. Each vendor is one file that fills in the same [`Call`].
//!
//! A reader **observes** nothing: it reads bytes that the HTTP adapter observed. All that it finds, such as the model's
//! name, the token counts and the reason for stopping, is **declared** by the client or the server. It **cannot see**
//! which weights really ran, the prompt after the server's template, or reasoning that the server did not send.

mod anthropic;
mod bedrock;
mod call;
mod caller;
mod code_assist;
mod cohere;
mod documents;
mod event_stream;
mod gemini;
mod history;
mod hosts;
mod interactions;
mod json;
mod llama_cpp;
mod lm_studio;
mod loaded;
mod message;
mod ollama;
mod openai;
mod places;
mod responses;
mod socket;
mod usage;
mod vertex;

use std::io::{self, Read};

pub use call::{Call, Embeddings, Fault, Kind};
pub use caller::Caller;
pub(crate) use caller::SESSION_HEADERS;
pub use documents::MAX_READ_IN_FULL;
pub use hosts::vendor_hosts;
pub use loaded::Loaded;
pub use message::{Extras, Image, Message, Said, ToolCall, ToolResult};
pub use places::{Likeness, is_model_origin, is_private_origin, resolved_path};
use serde_json::Value;
pub use socket::{SocketCall, SocketCalls};
use tapstone_core::{
    Artifact, Entry, Moment, Status,
    event::{CallKind, Category, Failure, ModelCall, Typed},
};
pub use usage::Timing;

use self::{
    documents::{Allowance, Document, Holds},
    json::Json,
    places::{Place, ends_with},
};
use crate::http::coding::Coding;
#[allow(deprecated)]
pub use crate::released::MODEL_CALL;

/// The first whose path matches reads the call.
const VENDORS: &[&[Api]] = &[
    ollama::APIS,
    openai::APIS,
    responses::APIS,
    anthropic::APIS,
    code_assist::APIS,
    gemini::APIS,
    interactions::APIS,
    vertex::APIS,
    bedrock::APIS,
    lm_studio::APIS,
    cohere::APIS,
    llama_cpp::APIS,
];

/// One endpoint of one vendor.
pub struct Api {
    name: &'static str,
    /// The reader's name and version. Change the version whenever the same bytes would give a fact another value.
    reader: &'static str,
    kind: Kind,
    /// Where the vendor serves it. Gateways put it under other prefixes, so only the end has to match.
    path: &'static str,
    place: Place,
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
        let is_post = method.eq_ignore_ascii_case("POST");
        if !is_post && !method.eq_ignore_ascii_case("GET") {
            return None;
        }
        let routed = resolved_path(path);
        let called = if is_post { Self::at(&routed) } else { None };
        let polled = if is_post { routed.strip_suffix("/cancel") } else { Some(&*routed) };
        called.or_else(|| {
            [&responses::POLL, &interactions::POLL].into_iter().find(|api| polled.is_some_and(|path| api.is_at(path)))
        })
    }

    pub fn name(&self) -> &'static str {
        self.name
    }

    fn at(routed: &str) -> Option<&'static Self> {
        VENDORS.iter().copied().flatten().find(|api| api.is_at(routed))
    }

    /// `None` if the path was only a likeness: neither side spoke of a model.
    pub fn read(&'static self, kept: Kept<'_>, depth: Depth) -> Option<Call> {
        if kept.status.is_some_and(|status| (300..400).contains(&status)) {
            return None;
        }
        let path = resolved_path(kept.path);
        let mut allowance = Allowance::new(depth, self.fact_keys);
        let mut call = Call::new(self);
        let mut request = None;
        let read =
            kept.request.map(|body| documents::first(body, &mut allowance, self.any_case).map(|value| request = value));
        call.request_problem = read.and_then(Result::err).map(|error| error.to_string());
        (self.read_request)(&mut call, &path, request.unwrap_or_default());

        let mut answer = Answer { is_refusal: kept.status.is_some_and(|status| status >= 400), ..Answer::default() };
        if let Some(body) = kept.response {
            answer.is_kept = true;
            answer.problem = self.read_answers(&mut call, body, &mut allowance, &mut answer).err();
        }
        call.conclude(answer.is_recognised);
        answer.problem = answer.problem.or(if depth == Depth::Everything { call.limit_parts() } else { None });
        call.is_over_limit |= allowance.is_exceeded;
        // What was too large to read cannot be said not to speak of a model.
        let is_unread = call.is_over_limit && depth == Depth::Everything;
        let is_own_refusal = answer.is_refusal && self.place == Place::Own && path.eq_ignore_ascii_case(self.path);
        let speaks_of_model = call.model.is_some() || answer.is_recognised || is_own_refusal || is_unread;
        let is_call = speaks_of_model && !self.is_foreign(&call, &path, &answer);
        call.fault = answer.fault(&call, kept.status.is_some());
        is_call.then_some(call)
    }

    /// Other programs have a `/messages`, an `/api/chat` and an `/api/create` too.
    fn is_foreign(&self, call: &Call, path: &str, answer: &Answer) -> bool {
        if answer.is_recognised {
            return false;
        }
        let is_failure = answer.is_refusal || call.error.is_some();
        let is_of_another_form = answer.is_kept && answer.problem.is_none() && !is_failure;
        match self.place {
            _ if self.kind == Kind::Management => !path.eq_ignore_ascii_case(self.path) || !is_failure,
            _ if call.work.is_from_a_page && answer.is_kept => true,
            Place::Stored => true,
            Place::Own if ends_with(path, self.path) => is_of_another_form && self.name.starts_with("ollama."),
            Place::Own | Place::Shared => is_of_another_form,
            Place::Bedrock => false,
        }
    }

    /// The reading to record when [`Self::read`] has panicked.
    pub fn crashed(&self) -> Call {
        Call { fault: Some(Fault::ReaderFailed), ..Call::new(self) }
    }

    fn read_answers(
        &self,
        call: &mut Call,
        mut body: Body<'_>,
        allowance: &mut Allowance,
        answer: &mut Answer,
    ) -> io::Result<()> {
        if self.place == Place::Bedrock {
            body = event_stream::unframed(body)?;
        }
        let wants_only_facts = allowance.keys.is_some();
        documents::each(body, allowance, &mut |document| {
            let parts_before = call.part_count();
            match document {
                Document::Json(value) => {
                    call.error = call.error.take().or_else(|| error_in(value));
                    call.error = call.error.take().or_else(|| answer.is_refusal.then(|| refusal_in(value))?);
                    call.streamed |= answer.is_recognised;
                    answer.is_recognised |= (self.read_answer)(call, value);
                    if !wants_only_facts && call.response_id.is_none() {
                        call.response_id = id_in(value);
                    }
                }
                Document::EventStream => call.streamed = true,
                Document::Done => call.finished |= call.work.ends_at_done,
                Document::Text(text) => call.work.plain_answer = Some(text.into()),
            }
            if wants_only_facts {
                call.forget_content();
            }
            if call.part_count() > parts_before { Holds::APart } else { Holds::Nothing }
        })
    }
}

/// What came of reading a response.
#[derive(Default)]
struct Answer {
    is_refusal: bool,
    is_kept: bool,
    /// Some document in it looked like one of the API's.
    is_recognised: bool,
    problem: Option<io::Error>,
}

impl Answer {
    fn fault(&self, call: &Call, has_begun: bool) -> Option<Fault> {
        match &self.problem {
            _ if self.is_refusal => Some(Fault::Status),
            _ if call.error.is_some() => Some(Fault::Error),
            _ if !self.is_kept && has_begun => Some(Fault::NotKept),
            Some(error) if error.kind() != io::ErrorKind::UnexpectedEof => Some(Fault::Unreadable(error.to_string())),
            None if !self.is_recognised && has_begun => Some(Fault::Unreadable("it is not this API's answer".into())),
            _ if !call.finished => Some(Fault::Unfinished),
            _ => None,
        }
    }
}

/// A stream's first event has the whole answer's id, at its top or within the answer that it opens.
fn id_in(document: &Value) -> Option<String> {
    let places = [&document["response"], &document["message"], &document["interaction"], document];
    places.iter().find_map(|place| ["id", "responseId", "response_id"].iter().find_map(|key| place.text(key)))
}

/// Every vendor reports errors under this key, as text or as an object with a message.
fn error_in(document: &Value) -> Option<String> {
    words_of(&document["error"])
}

/// FastAPI servers, AWS and Cohere use these keys, which mean an error only under a status that says so.
fn refusal_in(document: &Value) -> Option<String> {
    ["detail", "message", "Message"].iter().find_map(|key| words_of(&document[key]))
}

fn words_of(error: &Value) -> Option<String> {
    match error {
        Value::Null | Value::Bool(false) => None,
        Value::String(text) => Some(text.clone()).filter(|text| !text.is_empty()),
        other => Some(other.text("message").unwrap_or_else(|| other.to_string())),
    }
}

impl Call {
    /// The facts of its line.
    pub fn event(&self) -> ModelCall {
        let mut event = ModelCall::default();
        event.api = Some(self.api.into());
        // Asking whether an answer is ready runs no model.
        let kind = if self.is_poll && self.is_queued() { Kind::Management } else { self.kind };
        event.kind = Some(CallKind::from_word(kind.word()));
        event.streamed = self.streamed;
        event.model = self.model.clone();
        event.input_tokens = self.input_tokens;
        event.output_tokens = self.output_tokens;
        event.answered_model = self.answered_model.clone();
        event.cached_input_tokens = self.cached_input_tokens;
        event.cache_write_tokens = self.cache_write_tokens;
        event.long_cache_write_tokens = self.long_cache_write_tokens;
        event.reasoning_tokens = self.reasoning_tokens;
        event.waited = self.timing.waited_micros;
        event.load = self.timing.load_micros;
        event.prompt = self.timing.prompt_micros;
        event.generation = self.timing.generation_micros;
        event.finish_reason = self.finish_reason.clone();
        event
    }

    /// The event that says what the parties claimed in these two bodies.
    pub fn entry(&self, at: Moment, request_body: Option<Artifact>, response_body: Option<Artifact>) -> Entry {
        let mut event = self.event();
        event.request_body = request_body;
        event.response_body = response_body;
        let entry = event.entry(at).by(self.reader);
        let Some(fault) = &self.fault else { return entry };
        let status = if *fault == Fault::NotKept { Status::PartiallyRecorded } else { Status::CollectionFailed };
        entry.failed(status, Failure::new(None, Category::from_word(fault.word()), None))
    }
}
