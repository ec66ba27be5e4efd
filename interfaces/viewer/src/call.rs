//! A model call as JSON for the page: the keys of `show --json`, and what else the page needs to draw the call.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Serialize;
use serde_json::{Map, Value};
use tapstone_adapters::model::{Call, Embeddings, Image, Kind, Message, ToolCall};

use crate::{
    fields::{self, Field},
    markdown::{self, Node},
};

const IMAGE_BUDGET_BYTES: usize = 24 << 20;
const MARKDOWN_BUDGET_BYTES: usize = 4 << 20;
const MAX_MARKDOWN_MESSAGE_BYTES: usize = 256 << 10;
const MAX_LISTED_TOOLS: usize = 1000;

/// How many more bytes of images may be sent to the page, and how many more bytes of text may be parsed as Markdown.
pub(crate) struct RenderBudget {
    images: usize,
    markdown: usize,
}

/// Serializes as the keys `text`, `tool_calls` and `call`. The first two repeat the call's answer, and borrow it
/// because it is too large to copy.
#[derive(Default)]
pub(crate) struct CallKeys(Option<ShownCall>);

#[derive(Serialize)]
struct ShownCall {
    api: &'static str,
    reader: &'static str,
    kind: Kind,
    model: Option<String>,
    messages: Vec<ShownMessage>,
    tools: Vec<Value>,
    listed_tools: Vec<ListedTool>,
    settings: Map<String, Value>,
    listed_settings: Vec<Field>,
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
struct ListedTool {
    name: String,
    description: String,
    json: String,
}

#[derive(Serialize)]
pub(crate) struct ShownMessage {
    role: String,
    text: String,
    markdown: Option<Vec<Node>>,
    reasoning: String,
    images: Vec<ShownImage>,
    tool_calls: Vec<ShownToolCall>,
    other_parts: Vec<String>,
    /// Each of the other parts as JSON.
    other: Vec<String>,
    answers: Option<String>,
    tool_name: Option<String>,
    pub has_failed: bool,
    /// The results of the tools that the server ran itself.
    tool_results: Vec<ServerResult>,
}

#[derive(Serialize)]
struct ShownToolCall {
    #[serde(flatten)]
    call: ToolCall,
    fields: Vec<Field>,
    json: String,
    /// The change that the call makes to a file, as a diff.
    edit: Option<String>,
}

#[derive(Serialize)]
struct ServerResult {
    tool_name: Option<String>,
    has_failed: bool,
    text: String,
}

#[derive(Serialize)]
struct ShownImage {
    #[serde(flatten)]
    image: Image,
    /// A `data:` URL.
    source: Option<String>,
}

impl Default for RenderBudget {
    fn default() -> Self {
        Self { images: IMAGE_BUDGET_BYTES, markdown: MARKDOWN_BUDGET_BYTES }
    }
}

impl RenderBudget {
    fn markdown_of(&mut self, message: &Message) -> Option<Vec<Node>> {
        if !message.is_markdown() || message.text.len() > MAX_MARKDOWN_MESSAGE_BYTES.min(self.markdown) {
            return None;
        }
        self.markdown -= message.text.len();
        markdown::parse(&message.text)
    }

    fn image(&mut self, mut image: Image) -> ShownImage {
        let source = data_url(&std::mem::take(&mut image.base64)).filter(|url| url.len() <= self.images);
        self.images -= source.as_ref().map_or(0, String::len);
        ShownImage { image, source }
    }
}

impl CallKeys {
    pub fn of(call: Option<Call>) -> Self {
        Self(call.map(ShownCall::from))
    }

    pub fn messages(&mut self) -> Option<&mut Vec<ShownMessage>> {
        self.0.as_mut().filter(|call| call.kind != Kind::Management).map(|call| &mut call.messages)
    }

    /// Drops `tools` and `settings`, since the page draws `listed_tools` and `listed_settings`.
    pub fn keep_only_what_is_drawn(&mut self) {
        if let Some(call) = &mut self.0 {
            call.tools.clear();
            call.settings.clear();
        }
    }
}

impl Serialize for CallKeys {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Keys<'a> {
            text: Option<&'a str>,
            tool_calls: Vec<&'a ToolCall>,
            call: Option<&'a ShownCall>,
        }
        let answer = self.0.as_ref().and_then(|call| call.answer.as_ref());
        let keys = Keys {
            text: answer.map(|answer| &*answer.text),
            tool_calls: answer.iter().flat_map(|answer| &answer.tool_calls).map(|shown| &shown.call).collect(),
            call: self.0.as_ref().filter(|call| call.kind != Kind::Management),
        };
        keys.serialize(serializer)
    }
}

impl From<Call> for ShownCall {
    /// Spends the budget on the newest messages first.
    fn from(call: Call) -> Self {
        let mut budget = RenderBudget::default();
        let answer = call.answer.map(|answer| ShownMessage::new(answer, &mut budget));
        let mut messages: Vec<_> =
            call.messages.into_iter().rev().map(|it| ShownMessage::new(it, &mut budget)).collect();
        messages.reverse();
        // Gemini wraps its tools in groups.
        let tools = call.tools.iter().flat_map(|tool| match tool["functionDeclarations"].as_array() {
            Some(group) => &group[..],
            None => std::slice::from_ref(tool),
        });
        let listed_tools = tools.take(MAX_LISTED_TOOLS).map(ListedTool::of).collect();
        let settings = Value::Object(call.settings);
        Self {
            api: call.api,
            reader: call.reader,
            kind: call.kind,
            model: call.model,
            messages,
            tools: call.tools,
            listed_tools,
            listed_settings: fields::of(&settings),
            settings: if let Value::Object(members) = settings { members } else { Map::new() },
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

impl ListedTool {
    fn of(tool: &Value) -> Self {
        let within = [&tool["function"], &tool["toolSpec"], &tool["custom"], tool];
        let member = |key: &str| within.iter().find_map(|it| it[key].as_str());
        let first_key = || tool.as_object()?.keys().next().map(String::as_str);
        Self {
            name: member("name").or(member("type")).or_else(first_key).unwrap_or("(unnamed)").into(),
            description: member("description").unwrap_or_default().into(),
            json: fields::to_json_text(tool),
        }
    }
}

impl ShownMessage {
    pub fn new(message: Message, budget: &mut RenderBudget) -> Self {
        let markdown = budget.markdown_of(&message);
        let Message {
            role,
            text,
            reasoning,
            images,
            tool_calls,
            other_parts,
            answers,
            tool_name,
            is_error,
            tool_results,
            other,
            ..
        } = message;
        let show_call = |call: ToolCall| ShownToolCall {
            fields: fields::of(&call.arguments),
            json: call.arguments.to_string(),
            edit: None,
            call,
        };
        let tool_results = tool_results.into_iter().map(|result| ServerResult {
            text: result.content.as_str().map_or_else(|| fields::to_json_text(&result.content), Into::into),
            tool_name: result.tool_name,
            has_failed: result.is_error,
        });
        Self {
            role,
            text,
            markdown,
            reasoning,
            images: images.into_iter().map(|image| budget.image(image)).collect(),
            tool_calls: tool_calls.into_iter().map(show_call).collect(),
            other_parts,
            other: other.iter().map(fields::to_json_text).collect(),
            answers,
            tool_name,
            has_failed: is_error == Some(true),
            tool_results: tool_results.collect(),
        }
    }

    pub fn add_edits(&mut self, edits: Vec<Option<String>>) {
        self.tool_calls.iter_mut().zip(edits).for_each(|(call, edit)| call.edit = edit);
    }

    /// Returns the message's approximate size in bytes.
    pub fn size(&self) -> usize {
        let images = self.images.iter().filter_map(|image| image.source.as_ref());
        let texts = [&self.text, &self.reasoning].into_iter().chain(images).chain(&self.other);
        let calls = self.tool_calls.iter().map(|call| 3 * call.json.len() + size_of::<ShownToolCall>());
        size_of::<Self>() + texts.map(String::len).chain(calls).sum::<usize>()
    }
}

/// Returns a `data:` URL if the image's format can hold no script. The format is told from the bytes, whatever type the
/// sender declared.
pub(crate) fn data_url(base64: &str) -> Option<String> {
    let kind = match BASE64_STANDARD.decode(base64.get(..16)?).ok()?[..] {
        [0x89, b'P', b'N', b'G', ..] => "png",
        [0xff, 0xd8, ..] => "jpeg",
        [b'G', b'I', b'F', ..] => "gif",
        [b'R', b'I', b'F', b'F', .., b'W', b'E', b'B', b'P'] => "webp",
        _ => return None,
    };
    Some(format!("data:image/{kind};base64,{base64}"))
}
