//! The failures and answers that a test asks for. They come before any recording, and reach no server.

mod errors;
mod formats;

use std::collections::VecDeque;

use serde::Deserialize;
use tapstone_adapters::model::{Api, Kind};

use self::formats::{ToolCall, Turn, Wire};
use super::reply::Reply;
use crate::matching::ParsedRequest;

const MAX_STEPS: usize = 10_000;
const MAX_SECONDS: f64 = 3600.0;

/// One step of a script, as a test runner's plugin sends it.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scripted {
    /// How many calls the step answers. `None` is all the rest.
    times: Option<u64>,
    /// A part of the path of the requests that the step is for. Without it, the step is for model calls.
    path: Option<String>,
    status: Option<u16>,
    retry_after: Option<f64>,
    #[serde(default)]
    delay: f64,
    /// How many words of a stream are sent before it breaks.
    cut_after: Option<usize>,
    /// The answer, or an error's message.
    #[serde(default)]
    text: String,
    #[serde(default)]
    tool_calls: Vec<ToolCall>,
}

#[derive(Default)]
pub(super) struct Script {
    /// Each step that is left, with the number of calls that it has answered.
    steps: VecDeque<(Scripted, u64)>,
    answered: u64,
}

impl Script {
    pub fn push(&mut self, step: Scripted) -> Result<(), String> {
        if step.status.is_some_and(|status| !(400..600).contains(&status)) {
            return Err("a failure needs a status from 400 to 599".into());
        }
        if [step.delay, step.retry_after.unwrap_or(0.0)].iter().any(|seconds| !(0.0..=MAX_SECONDS).contains(seconds)) {
            return Err(format!("a time is in seconds, from 0 to {MAX_SECONDS}"));
        }
        if step.times == Some(0) || self.steps.len() == MAX_STEPS {
            return Err(format!("a script has at most {MAX_STEPS} steps, each for at least one call"));
        }
        if step.tool_calls.iter().any(|call| !call.arguments.is_object()) {
            return Err("a tool's arguments are a dict or an object".into());
        }
        self.steps.push_back((step, 0));
        Ok(())
    }

    /// Returns the scripted answer, if a step is for this request. An error says why that step cannot answer it.
    pub fn answer(&mut self, request: &ParsedRequest) -> Result<Option<Reply>, String> {
        if self.steps.is_empty() {
            return Ok(None);
        }
        let call = Reply::call_without_answer(request);
        let is_for = |step: &Scripted| match (&step.path, &call) {
            (Some(path), _) => request.path.contains(path),
            // An application may embed its question before it asks it.
            (None, Some(call)) => step.status.is_some() || call.kind != Kind::Embedding,
            (None, None) => false,
        };
        let Some(position) = self.steps.iter().position(|(step, _)| is_for(step)) else { return Ok(None) };
        let (step, count) = &mut self.steps[position];
        *count += 1;
        self.answered += 1;
        let api = Api::find(&request.method, &request.path).map_or("", Api::name);
        let reply = match step.status {
            Some(status) => Ok(errors::reply(api, status, &step.text, step.retry_after)),
            None => {
                let model = call.and_then(|call| call.model).unwrap_or_default();
                let turn = Turn {
                    request,
                    model: &model,
                    number: self.answered,
                    text: &step.text,
                    tool_calls: &step.tool_calls,
                };
                formats::write(api, &turn).map(|wire| reply_of(wire, step.cut_after))
            }
        };
        let millis = (step.delay * 1000.0) as u64;
        if step.times == Some(*count) {
            self.steps.remove(position);
        }
        let mut reply = reply?;
        reply.chunks.iter_mut().for_each(|(after, _)| *after = millis);
        Ok(Some(reply))
    }

    /// Describes the first step that did not get its calls, since the test has then not tested what it says.
    pub fn unused(&self) -> Option<String> {
        let (step, count) = self.steps.iter().find(|(step, count)| *count < step.times.unwrap_or(1))?;
        let what = step.status.map_or_else(|| "answer".into(), |status| format!("status {status}"));
        Some(format!(
            "the scripted {what} was used {count} of {} times, since the test made no further call",
            step.times.unwrap_or(1)
        ))
    }
}

fn reply_of(Wire { media, mut chunks, words }: Wire, cut_after: Option<usize>) -> Reply {
    let is_chunked = words.is_some() || cut_after.is_some();
    match (cut_after, words) {
        (Some(count), Some(words)) => chunks.truncate(words.start.saturating_add(count).min(words.end)),
        (Some(_), None) => chunks.iter_mut().for_each(|whole| whole.truncate(whole.len() / 2)),
        (None, _) => {}
    }
    Reply {
        status: 200,
        headers: vec![("content-type".into(), media.into())],
        chunks: chunks.iter().map(|chunk| (0, chunk.len())).collect(),
        body: chunks.concat().into(),
        is_chunked,
        is_cut: cut_after.is_some(),
        ..Reply::default()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{matching::MatchRules, media::Content};

    fn answer(target: &str, is_stream: bool, step: Value) -> (ParsedRequest, Reply) {
        let body = json!({"model": "m", "stream": is_stream, "messages": [], "prompt": "hi"}).to_string();
        let request = MatchRules::new(&[], &[], &[]).unwrap().read("POST", target, Content::read("", body.as_bytes()));
        let mut script = Script::default();
        script.push(serde_json::from_value(step).unwrap()).unwrap();
        assert!(script.unused().is_some());
        let reply = script.answer(&request).unwrap().unwrap();
        assert!(script.unused().is_none() && script.answer(&request).unwrap().is_none());
        (request, reply)
    }

    #[test]
    fn each_vendors_parser_reads_back_what_was_scripted() {
        let targets = [
            ("/v1/chat/completions", "/v1/chat/completions", true),
            ("/v1/responses", "/v1/responses", true),
            ("/v1/messages", "/v1/messages", true),
            ("/api/chat", "/api/chat", true),
            ("/v1beta/models/m:generateContent", "/v1beta/models/m:streamGenerateContent?alt=sse", true),
            ("/model/m/converse", "/model/m/converse-stream", true),
            ("/v1/completions", "/v1/completions", false),
            ("/api/generate", "/api/generate", false),
        ];
        for (whole, streamed, has_tools) in targets {
            for (target, is_stream) in [(whole, false), (streamed, true)] {
                let tools = if has_tools { json!([{"name": "f", "arguments": {"é": 1}}]) } else { json!([]) };
                let (request, reply) =
                    answer(target, is_stream, json!({"times": 1, "text": "a \"b\" c", "tool_calls": tools}));
                let call = reply.call(&request).unwrap();
                let said = call.answer.as_ref().unwrap();
                let called: Value =
                    said.tool_calls.iter().map(|it| json!({"name": it.name, "arguments": it.arguments})).collect();
                assert!(said.text == "a \"b\" c" && called == tools && call.fault.is_none(), "{target}: {call:?}");

                let (request, reply) =
                    answer(target, is_stream, json!({"times": 1, "status": 429, "text": "slow down"}));
                assert!(reply.call(&request).unwrap().error.unwrap().contains("slow down"), "{target}");
            }
            let (request, reply) = answer(streamed, true, json!({"times": 1, "text": "a b c", "cut_after": 2}));
            let call = reply.call(&request).unwrap();
            assert!(reply.is_cut && !call.finished && call.answer.unwrap().text == "a b ", "{streamed}");
        }
    }
}
