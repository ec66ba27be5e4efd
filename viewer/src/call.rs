//! A model call as the page gets it: as `show --json` has it, and with the images that can be drawn.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Serialize;
use serde_json::{Map, Value};
use tapstone_adapters::model::{Call, Embeddings, Image, Kind, Message, ToolCall};

const IMAGE_BYTES: usize = 24 << 20;

/// The keys `text`, `tool_calls` and `call`. The first two repeat the call's answer, which is too large to copy.
#[derive(Default)]
pub(crate) struct Said(Option<ShownCall>);

impl Said {
    pub fn of(call: Option<Call>) -> Self {
        Self(call.map(ShownCall::from))
    }

    pub fn messages(&mut self) -> Option<&mut Vec<ShownMessage>> {
        self.0.as_mut().filter(|call| call.kind != Kind::Management).map(|call| &mut call.messages)
    }
}

impl Serialize for Said {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Keys<'a> {
            text: Option<&'a str>,
            tool_calls: &'a [ToolCall],
            call: Option<&'a ShownCall>,
        }
        let answer = self.0.as_ref().and_then(|call| call.answer.as_ref());
        let keys = Keys {
            text: answer.map(|answer| &*answer.text),
            tool_calls: answer.map_or(&[], |answer| &answer.tool_calls),
            call: self.0.as_ref().filter(|call| call.kind != Kind::Management),
        };
        keys.serialize(serializer)
    }
}

#[derive(Serialize)]
struct ShownCall {
    api: &'static str,
    reader: &'static str,
    kind: Kind,
    model: Option<String>,
    messages: Vec<ShownMessage>,
    tools: Vec<Value>,
    settings: Map<String, Value>,
    request_problem: Option<String>,
    answer: Option<ShownMessage>,
    alternatives: BTreeMap<u64, String>,
    embeddings: Option<Embeddings>,
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    finish_reason: Option<String>,
    error: Option<String>,
    finished: bool,
    streamed: bool,
}

#[derive(Serialize)]
pub(crate) struct ShownMessage {
    role: String,
    text: String,
    reasoning: String,
    images: Vec<ShownImage>,
    tool_calls: Vec<ToolCall>,
    other_parts: Vec<String>,
    answers: Option<String>,
}

#[derive(Serialize)]
struct ShownImage {
    #[serde(flatten)]
    image: Image,
    /// A `data:` URL.
    source: Option<String>,
}

impl From<Call> for ShownCall {
    /// The newest images get a source, as far as the budget goes.
    fn from(call: Call) -> Self {
        let mut room = IMAGE_BYTES;
        let answer = call.answer.map(|answer| ShownMessage::new(answer, &mut room));
        let mut messages: Vec<_> = call.messages.into_iter().rev().map(|it| ShownMessage::new(it, &mut room)).collect();
        messages.reverse();
        Self {
            api: call.api,
            reader: call.reader,
            kind: call.kind,
            model: call.model,
            messages,
            tools: call.tools,
            settings: call.settings,
            request_problem: call.request_problem,
            answer,
            alternatives: call.alternatives,
            embeddings: call.embeddings,
            input_tokens: call.input_tokens,
            output_tokens: call.output_tokens,
            finish_reason: call.finish_reason,
            error: call.error,
            finished: call.finished,
            streamed: call.streamed,
        }
    }
}

impl ShownMessage {
    fn new(message: Message, room: &mut usize) -> Self {
        let Message { role, text, reasoning, images: sent, tool_calls, other_parts, answers } = message;
        let mut images = Vec::new();
        for mut image in sent {
            let source = data_url(&std::mem::take(&mut image.base64)).filter(|url| url.len() <= *room);
            *room -= source.as_ref().map_or(0, String::len);
            images.push(ShownImage { image, source });
        }
        Self { role, text, reasoning, images, tool_calls, other_parts, answers }
    }
}

/// Only for formats that can hold no script, and by their bytes, whatever the sender called them.
fn data_url(base64: &str) -> Option<String> {
    let kind = match BASE64_STANDARD.decode(base64.get(..16)?).ok()?[..] {
        [0x89, b'P', b'N', b'G', ..] => "png",
        [0xff, 0xd8, ..] => "jpeg",
        [b'G', b'I', b'F', ..] => "gif",
        [b'R', b'I', b'F', b'F', .., b'W', b'E', b'B', b'P'] => "webp",
        _ => return None,
    };
    Some(format!("data:image/{kind};base64,{base64}"))
}
