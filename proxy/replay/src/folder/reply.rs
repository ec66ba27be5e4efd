//! One answer in a recordings file, and the test of whether two answers mean the same.

use std::io::Cursor;

use bytes::Bytes;
use memchr::memmem;
use serde_json::{Value, json};
use tapstone_adapters::{
    credentials::Endpoint,
    http::coding::Coding,
    json,
    model::{self, Api, Body, Call, Depth, Kept},
    text::decode,
};

use crate::{
    answer::{Answer, CONNECTION_HEADERS},
    matching::ParsedRequest,
};

/// A larger answer is not recorded, since it would make a poor fixture.
pub(super) const MAX_ANSWER_BYTES: usize = 64 << 20;
const MARGIN_OF_A_TIMEOUT: u64 = 1000;
/// Headers that say when an answer was recorded, or by whom.
const VOLATILE_HEADERS: [&str; 5] =
    ["date", "openai-organization", "openai-project", "anthropic-organization-id", "tapstone-replay"];
/// Headers that clients act on, so that two answers differ if one of these headers does.
const SIGNIFICANT_HEADERS: [&str; 6] =
    ["content-type", "location", "link", "x-total-count", "content-disposition", "content-range"];
/// Members that a model server fills in anew for each answer.
const VOLATILE_MEMBERS: [&str; 6] = ["id", "created", "created_at", "total_duration", "load_duration", "expires_at"];

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Reply {
    pub status: u16,
    /// The headers, with their names in lower case.
    pub headers: Vec<(String, String)>,
    pub body: Bytes,
    /// For each chunk, the milliseconds since the request and the length. A body that was sent whole is one chunk.
    pub chunks: Vec<(u64, usize)>,
    pub is_chunked: bool,
    pub is_cut: bool,
    /// The milliseconds after which the client stopped waiting, if it did not stay for the whole answer.
    pub client_left: Option<u64>,
    /// Whether the request had other masked values than an earlier request that is otherwise the same.
    pub has_other_caller: bool,
}

impl Reply {
    /// Returns the reply with its body decoded, and without the headers that describe the connection or the recording.
    pub fn tidied(mut self, method: &str) -> Self {
        self.is_chunked = self.header("content-length").is_none() && !self.body.is_empty();
        let words = self.values("content-encoding").flat_map(|value| value.split(',')).map(str::trim);
        let codings: Vec<Coding> =
            words.filter(|word| *word != "identity").map(|word| Coding::from_word(word.as_bytes())).take(4).collect();
        if !codings.is_empty()
            && let Ok(plain) = decode(&self.body[..], &codings, MAX_ANSWER_BYTES as u64).whole()
        {
            self.headers.retain(|(name, _)| name != "content-encoding");
            self.set_body(plain);
        }
        let is_kept = |name: &str| !CONNECTION_HEADERS.contains(&name) && !VOLATILE_HEADERS.contains(&name);
        self.headers.retain(|(name, _)| is_kept(name) && (name != "content-length" || method == "HEAD"));
        if !self.is_chunked {
            self.chunks = vec![(self.last_millis(), self.body.len())];
        }
        self
    }

    /// Says what went wrong, for an answer that the user may not have meant to record.
    pub fn fault(&self) -> Option<String> {
        match (self.client_left, self.status) {
            (Some(millis), _) => Some(format!("its client left after {millis} ms")),
            (_, 400..) => Some(format!("status {}", self.status)),
            _ => self.is_cut.then(|| "cut off".into()),
        }
    }

    /// Sets the body as one chunk.
    pub fn set_body(&mut self, body: Vec<u8>) {
        self.chunks = vec![(self.last_millis(), body.len())];
        self.body = body.into();
    }

    pub fn last_millis(&self) -> u64 {
        self.chunks.last().map_or(0, |&(millis, _)| millis)
    }

    pub fn values<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.headers.iter().filter(move |(found, _)| found == name).map(|(_, value)| value.as_str())
    }

    pub fn header<'a>(&'a self, name: &'a str) -> Option<&'a str> {
        self.values(name).next()
    }

    /// Reads the reply and `request` as a call to a model.
    pub fn call(&self, request: &ParsedRequest) -> Option<Call> {
        let sent = request.body.value.to_string();
        let body = |bytes| Some(Body { bytes: model::Bytes::Memory(bytes), codings: &[] });
        let path = &*request.path;
        let status = Some(self.status);
        let kept = Kept { path, status, request: body(sent.as_bytes()), response: body(&self.body) };
        Api::find(&request.method, path)?.read(kept, Depth::Everything).filter(Call::is_model_call)
    }

    /// Reads `request` alone as a call. A refusal stands in for the answer, since any API may give one.
    pub fn call_without_answer(request: &ParsedRequest) -> Option<Call> {
        Self { status: 400, ..Self::default() }.call(request)
    }

    /// Returns whether a client may send an id from this answer back. It then matters which of two like answers it got.
    pub fn has_ids(&self, request: &ParsedRequest) -> bool {
        let calls_tools = |call: Call| call.answer.is_some_and(|answer| !answer.tool_calls.is_empty());
        request.path.ends_with("/responses") || self.call(request).is_some_and(calls_tools)
    }

    /// Returns whether the two replies differ only in ids, times and chunking.
    pub fn is_like(&self, other: &Self, request: &ParsedRequest) -> bool {
        let facts = |reply: &Self| (reply.status, reply.is_cut, reply.client_left.is_some(), reply.has_other_caller);
        facts(self) == facts(other) && self.meaning(request) == other.meaning(request)
    }

    fn meaning(&self, request: &ParsedRequest) -> (Value, &[u8]) {
        let is_call = Endpoint::at(&request.path) == Endpoint::Model;
        if let Some(call) = self.call(request).filter(|call| call.fault.is_none() && call.answer.is_some()) {
            let parts = call.answer.iter().map(|answer| answer.images.len() + answer.other_parts.len());
            // A `Call` leaves out what images and other parts hold, so an answer with such parts is compared by its
            // body.
            if parts.sum::<usize>() == 0 {
                let content = json!([call.answer, call.alternatives, call.finish_reason, call.streamed]);
                return (json!([content, log_probabilities(&self.body)]), b"");
            }
        }
        let cookies = self.values("set-cookie").filter(|_| !is_call).map(|cookie| cookie.split('=').next());
        let head = json!([SIGNIFICANT_HEADERS.map(|name| self.header(name)), Vec::from_iter(cookies)]);
        match json::parse(&self.body) {
            Ok(Value::Object(mut members)) if is_call && request.method == "POST" => {
                members.retain(|name, _| !VOLATILE_MEMBERS.contains(&name.as_str()));
                (json!([head, members]), b"")
            }
            _ => (head, &self.body),
        }
    }

    /// Returns each chunk's length, and the milliseconds after which it is due. What a client did not wait for is held
    /// back for longer than that client waited, so that it times out again on a slower machine too.
    fn schedule(&self, is_timed: bool) -> Vec<(u64, usize)> {
        let held = |left: u64| left.saturating_mul(2).saturating_add(MARGIN_OF_A_TIMEOUT);
        let due = |millis| match self.client_left {
            Some(left) if millis > left => held(left),
            _ if is_timed => millis,
            _ => 0,
        };
        let cut = self.client_left.filter(|_| self.is_cut).map(|left| (held(left), 0));
        self.chunks.iter().map(|&(millis, length)| (due(millis), length)).chain(cut).collect()
    }

    /// Returns the reply ready to be sent. `name` is the name of its file.
    pub fn to_answer(&self, name: &str, is_timed: bool) -> Answer {
        let length = self.body.len().to_string();
        let has_length = self.header("content-length").is_some() && self.body.is_empty();
        let adds_length = !self.is_chunked && !self.is_cut && !has_length && ![204, 304].contains(&self.status);
        let own = self.headers.iter().filter(|(name, _)| name != "content-length" || has_length);
        let fields = own.map(|(name, value)| (name.as_str(), value.as_str()));
        let fields = fields.chain(adds_length.then_some(("content-length", length.as_str())));
        Answer::new(
            self.status,
            fields,
            name,
            &self.schedule(is_timed),
            Box::new(Cursor::new(self.body.clone())),
            self.is_cut,
        )
    }
}

/// Returns each log probability as it is written. A `Call` leaves them out, but a test that asks for them depends on
/// them.
fn log_probabilities(body: &[u8]) -> Vec<&[u8]> {
    let names = [&br#""logprob":"#[..], br#""logProbability":"#];
    let starts = names.into_iter().flat_map(|name| memmem::find_iter(body, name).map(|at| at + name.len()));
    // A number is short, and the limit keeps the search for its end linear.
    let numbers = starts.map(|start| &body[start..body.len().min(start + 32)]);
    numbers.filter_map(|number| number.split(|byte| b",}".contains(byte)).next()).collect()
}
