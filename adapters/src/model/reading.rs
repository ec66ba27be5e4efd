//! Reading the two bodies of an exchange with one endpoint's reader.

use std::io;

use serde_json::Value;

use super::{
    api::{Api, Bodies},
    body::{Body, Bytes, Depth, Kept},
    call::{Call, Fault, Kind},
    documents::{self, Allowance, Document, Holds},
    errors::{error_in, refusal_in},
    event_stream, forms,
    json::Json,
    message::Message,
    places::{Place, ends_with, resolved_path},
};

impl Api {
    /// `None` if the path was only a likeness: neither side spoke of a model.
    pub fn read(&'static self, kept: Kept<'_>, depth: Depth) -> Option<Call> {
        if kept.status.is_some_and(|status| (300..400).contains(&status)) {
            return None;
        }
        let path = resolved_path(kept.path);
        let mut allowance = Allowance::new(depth, self.fact_keys);
        let mut call = self.empty_call();
        let mut request = None;
        if let Some(body) = kept.request {
            match self.request_document(body, depth, &mut allowance) {
                Ok(value) => request = value,
                Err(error) => call.request_problem = Some(error.to_string()),
            }
        }
        (self.read_request)(&mut call, &path, request.unwrap_or_default());

        let mut answer = Answer { is_refusal: kept.status.is_some_and(|status| status >= 400), ..Answer::default() };
        if let Some(body) = kept.response {
            answer.is_kept = true;
            let is_plain = self.bodies == Bodies::Form && forms::wants_plain_text(&call) && !answer.is_refusal;
            answer.problem = match is_plain {
                true => read_plain_answer(&mut call, body, depth, &mut answer).err(),
                false => self.read_answers(&mut call, body, &mut allowance, &mut answer).err(),
            };
            let is_empty = answer.problem.as_ref().is_some_and(|error| error.kind() == io::ErrorKind::UnexpectedEof);
            if self.bodies == Bodies::NoAnswer && is_empty && !answer.is_refusal && call.model.is_some() {
                answer.problem = None;
                answer.is_recognised = true;
                call.finished = true;
            }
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

    /// Whether the start of an answer holds generated content, and not only keep-alives and opening events.
    pub fn has_generated(&self, start: Body<'_>) -> bool {
        let mut call = self.empty_call();
        let mut allowance = Allowance::new(Depth::Everything, self.fact_keys);
        // The start of a stream ends in the middle of something, so an error is to be expected.
        let _ = self.read_answers(&mut call, start, &mut allowance, &mut Answer::default());
        let has_content = |message: &Message| {
            !(message.text.is_empty()
                && message.reasoning.is_empty()
                && message.tool_calls.is_empty()
                && message.images.is_empty())
        };
        call.end_tool_calls();
        call.work.answer.iter().chain(&call.work.items).any(has_content)
            || call.alternatives.values().any(|text| !text.is_empty())
    }

    fn request_document(&self, body: Body<'_>, depth: Depth, allowance: &mut Allowance) -> io::Result<Option<Value>> {
        if self.bodies != Bodies::Form {
            return documents::first(body, allowance, self.any_case);
        }
        let plain = forms::read_body(body, depth)?;
        match forms::fields(&plain) {
            None => documents::first(Body { bytes: Bytes::Memory(&plain), codings: &[] }, allowance, self.any_case),
            form => Ok(form),
        }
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
            Place::Stored | Place::Root => true,
            Place::Own if ends_with(path, self.path) => is_of_another_form && self.name.starts_with("ollama."),
            Place::Own | Place::Shared => is_of_another_form,
            Place::Bedrock => false,
        }
    }

    /// The reading to record when [`Self::read`] has panicked.
    pub fn crashed(&self) -> Call {
        Call { fault: Some(Fault::ReaderFailed), ..self.empty_call() }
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

fn read_plain_answer(call: &mut Call, body: Body<'_>, depth: Depth, answer: &mut Answer) -> io::Result<()> {
    call.answer().text = String::from_utf8_lossy(&forms::read_body(body, depth)?).into_owned();
    call.finished = true;
    answer.is_recognised = true;
    Ok(())
}

/// What came of reading a response.
#[derive(Default)]
struct Answer {
    is_refusal: bool,
    is_kept: bool,
    /// Some document in it looked like one of the API's.
    pub is_recognised: bool,
    pub problem: Option<io::Error>,
}

impl Answer {
    pub(super) fn fault(&self, call: &Call, has_begun: bool) -> Option<Fault> {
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
