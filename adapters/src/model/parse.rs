//! Parses the two bodies of an exchange with one endpoint's parser, and decides whether they are a model call.

use std::io;

use serde_json::Value;

use super::{
    api::{Api, Bodies},
    body::{Body, Bytes, Depth, Kept},
    call::{Call, Fault, Kind},
    documents::{self, Document, ReadLimits, Retained},
    errors::{error_in, refusal_in},
    event_stream, forms,
    json::JsonExt,
    message::Message,
    ollama::is_ollama_api,
    paths::{PathMatch, ends_with, resolved_path},
};

impl Api {
    /// Parses an exchange into a call. Returns `None` for a redirect, or if the path only looked like a model API's.
    pub fn read(&'static self, kept: Kept<'_>, depth: Depth) -> Option<Call> {
        if kept.status.is_some_and(|status| (300..400).contains(&status)) {
            return None;
        }
        let path = resolved_path(kept.path);
        let mut limits = ReadLimits::new(depth, self.fact_keys);
        let mut call = self.empty_call();
        let mut request = None;
        if let Some(body) = kept.request {
            match self.request_document(body, depth, &mut limits) {
                Ok(value) => request = value,
                Err(error) => call.request_problem = Some(error.to_string()),
            }
        }
        (self.read_request)(&mut call, &path, request.unwrap_or_default());

        let mut answer =
            AnswerOutcome { is_refusal: kept.status.is_some_and(|status| status >= 400), ..AnswerOutcome::default() };
        if let Some(body) = kept.response {
            answer.is_kept = true;
            let is_plain = self.bodies == Bodies::Form && forms::wants_plain_text(&call) && !answer.is_refusal;
            answer.problem = match is_plain {
                true => read_plain_answer(&mut call, body, depth, &mut answer).err(),
                false => self.read_answers(&mut call, body, &mut limits, &mut answer).err(),
            };
            let is_empty = answer.problem.as_ref().is_some_and(|error| error.kind() == io::ErrorKind::UnexpectedEof);
            if self.bodies == Bodies::NoAnswer && is_empty && !answer.is_refusal && call.model.is_some() {
                answer.problem = None;
                answer.is_recognised = true;
                call.finished = true;
            }
        }
        call.conclude(answer.is_recognised);
        if depth == Depth::Everything {
            let too_many_parts = call.limit_parts();
            answer.problem = answer.problem.or(too_many_parts);
        }
        call.is_over_limit |= limits.is_exceeded;
        // A body that was too large to read may have named a model.
        let is_unread = call.is_over_limit && depth == Depth::Everything;
        let is_own_refusal =
            answer.is_refusal && self.path_match == PathMatch::Own && path.eq_ignore_ascii_case(self.path);
        let involves_model = call.model.is_some() || answer.is_recognised || is_own_refusal || is_unread;
        let is_call = involves_model && !self.is_foreign(&call, &path, &answer);
        call.fault = answer.fault(&call, kept.status.is_some());
        is_call.then_some(call)
    }

    /// Returns whether the start of an answer holds generated content, and not only keep-alives and opening events.
    pub fn has_generated(&self, start: Body<'_>) -> bool {
        let mut call = self.empty_call();
        let mut limits = ReadLimits::new(Depth::Everything, self.fact_keys);
        // The start of a stream ends in the middle of something, so an error is to be expected.
        let _ = self.read_answers(&mut call, start, &mut limits, &mut AnswerOutcome::default());
        let has_content = |message: &Message| {
            !(message.text.is_empty()
                && message.reasoning.is_empty()
                && message.tool_calls.is_empty()
                && message.images.is_empty())
        };
        call.end_tool_calls();
        call.state.answer.iter().chain(&call.state.items).any(has_content)
            || call.alternatives.values().any(|text| !text.is_empty())
    }

    fn request_document(&self, body: Body<'_>, depth: Depth, limits: &mut ReadLimits) -> io::Result<Option<Value>> {
        if self.bodies != Bodies::Form {
            return documents::first(body, limits, self.any_case);
        }
        let plain = forms::read_body(body, depth)?;
        match forms::fields(&plain) {
            None => documents::first(Body { bytes: Bytes::Memory(&plain), codings: &[] }, limits, self.any_case),
            form => Ok(form),
        }
    }

    /// Returns whether the exchange belongs to another program that also has, say, a `/messages` or an `/api/chat`.
    fn is_foreign(&self, call: &Call, path: &str, answer: &AnswerOutcome) -> bool {
        if answer.is_recognised {
            return false;
        }
        let is_failure = answer.is_refusal || call.error.is_some();
        let is_of_another_form = answer.is_kept && answer.problem.is_none() && !is_failure;
        match self.path_match {
            _ if self.kind == Kind::Management => !path.eq_ignore_ascii_case(self.path) || !is_failure,
            _ if call.state.is_from_web_page && answer.is_kept => true,
            PathMatch::Stored | PathMatch::Root => true,
            PathMatch::Own if ends_with(path, self.path) => is_of_another_form && is_ollama_api(self.name),
            PathMatch::Own | PathMatch::Shared => is_of_another_form,
            PathMatch::Bedrock => false,
        }
    }

    /// Returns the call to record when [`Self::read`] has panicked.
    pub fn crashed(&self) -> Call {
        Call { fault: Some(Fault::ReaderFailed), ..self.empty_call() }
    }

    fn read_answers(
        &self,
        call: &mut Call,
        mut body: Body<'_>,
        limits: &mut ReadLimits,
        answer: &mut AnswerOutcome,
    ) -> io::Result<()> {
        if self.path_match == PathMatch::Bedrock {
            body = event_stream::unframed(body)?;
        }
        let wants_only_facts = limits.keys.is_some();
        documents::each(body, limits, &mut |document| {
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
                Document::Done => call.finished |= call.state.ends_at_done,
                Document::Text(text) => call.state.plain_answer = Some(text.into()),
            }
            if wants_only_facts {
                call.clear_answer();
            }
            if call.part_count() > parts_before { Retained::Part } else { Retained::Nothing }
        })
    }
}

fn read_plain_answer(call: &mut Call, body: Body<'_>, depth: Depth, answer: &mut AnswerOutcome) -> io::Result<()> {
    call.answer().text = String::from_utf8_lossy(&forms::read_body(body, depth)?).into_owned();
    call.finished = true;
    answer.is_recognised = true;
    Ok(())
}

/// The outcome of parsing a response.
#[derive(Default)]
struct AnswerOutcome {
    is_refusal: bool,
    is_kept: bool,
    /// Whether some document in the response had the API's form.
    is_recognised: bool,
    problem: Option<io::Error>,
}

impl AnswerOutcome {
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

/// Returns the answer's id. A stream's first event has the id at its top level, or within the answer that it opens.
fn id_in(document: &Value) -> Option<String> {
    let places = [&document["response"], &document["message"], &document["interaction"], document];
    places.iter().find_map(|place| ["id", "responseId", "response_id"].iter().find_map(|key| place.text(key)))
}
