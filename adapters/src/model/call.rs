//! A model call in no vendor's terms. Everything in it is as the parties claimed it.

use std::{collections::BTreeMap, io};

use serde::Serialize;
use serde_json::{Map, Value};

use super::Api;
use crate::json::Budget;

/// Each takes far more memory than the few bytes that can stand for it in a request.
pub(super) const MAX_MESSAGES: usize = 100_000;
const MAX_PARTS: usize = 100_000;
const MAX_ARGUMENT_STRUCTURE: usize = 32 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Chat,
    Completion,
    Embedding,
    /// About a model, without running it.
    Management,
}

/// Why a call has no good answer.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("the server refused the call")]
    Status,
    #[error("the server reported an error")]
    Error,
    #[error("the answer cannot be read: {0}")]
    Unreadable(String),
    #[error("the answer stops before its final message")]
    Unfinished,
    #[error("the answer was not kept")]
    NotKept,
    #[error("tapstone's reader failed on these bytes, which are kept all the same")]
    ReaderFailed,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Call {
    pub api: &'static str,
    pub reader: &'static str,
    pub kind: Kind,
    /// As requested.
    pub model: Option<String>,
    pub messages: Vec<Message>,
    /// The tools on offer, as the request defines them.
    pub tools: Vec<Value>,
    /// Every other member of the request.
    pub settings: Map<String, Value>,
    pub request_problem: Option<String>,
    /// Absent if the server generated nothing, not even an empty text.
    pub answer: Option<Message>,
    /// The text of further choices, by their index.
    pub alternatives: BTreeMap<u64, String>,
    pub embeddings: Option<Embeddings>,
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub finish_reason: Option<String>,
    pub error: Option<String>,
    /// The answer's final message arrived.
    pub finished: bool,
    #[serde(skip)]
    pub fault: Option<Fault>,
    /// The answer came in pieces, as it was generated.
    pub streamed: bool,
    /// A body was past a limit of reading, which `request_problem` or `fault` names. So this is not the whole call.
    #[serde(skip)]
    pub is_over_limit: bool,
    /// For parsing the tool arguments that come as text. Those that do not fit stay text.
    #[serde(skip)]
    pub(super) arguments: Budget,
    /// The start of an answer that is not JSON, such as a gateway's error page.
    #[serde(skip)]
    pub(super) plain_answer: Option<String>,
    /// This API's streams end in `[DONE]`. Gateways add that to others' too, even to cut ones.
    #[serde(skip)]
    pub(super) ends_at_done: bool,
    /// A count that holds only if the stream gets far enough to correct it.
    #[serde(skip)]
    pub(super) early_input_tokens: Option<u64>,
    /// Tool calls whose arguments are still arriving as text, by the vendor's index.
    #[serde(skip)]
    pub(super) arriving: BTreeMap<u64, (ToolCall, String)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Message {
    pub role: String,
    pub text: String,
    pub reasoning: String,
    pub images: Vec<Image>,
    pub tool_calls: Vec<ToolCall>,
    /// The vendor's word for each part that is none of these, such as audio or a file.
    pub other_parts: Vec<String>,
    /// For a tool's result: the id or name of the call that it answers.
    pub answers: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct ToolCall {
    /// Only for matching a result to its call when displaying them.
    #[serde(skip)]
    pub id: Option<String>,
    pub name: String,
    /// Text, if the model's arguments are not JSON.
    pub arguments: Value,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Image {
    pub media_type: Option<String>,
    pub url: Option<String>,
    /// The size of an inline image.
    pub bytes: Option<u64>,
    #[serde(skip)]
    pub base64: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Embeddings {
    pub count: usize,
    pub dimensions: usize,
}

impl Kind {
    pub fn word(self) -> &'static str {
        match self {
            Self::Chat => "chat",
            Self::Completion => "completion",
            Self::Embedding => "embedding",
            Self::Management => "management",
        }
    }
}

impl Fault {
    pub fn word(&self) -> &'static str {
        match self {
            Self::Status => "error-status",
            Self::Error => "error-in-answer",
            Self::Unreadable(_) => "unreadable",
            Self::Unfinished => "unfinished",
            Self::NotKept => "not-kept",
            Self::ReaderFailed => "reader-failed",
        }
    }
}

impl Message {
    pub(super) fn new(role: &str, text: impl Into<String>) -> Self {
        Self { role: role.into(), text: text.into(), ..Self::default() }
    }

    /// An answer's parts run on, as SDKs join them. A prompt's parts are each a text of their own.
    pub(super) fn add_part(&mut self, text: &str) {
        if self.role != "assistant" && !self.text.is_empty() && !self.text.ends_with('\n') {
            self.text.push('\n');
        }
        self.text += text;
    }

    pub(super) fn add_other(&mut self, kind: &str) {
        self.other_parts.push(kind.into());
    }
}

impl Image {
    /// `url` may be a `data:` URL.
    pub(super) fn at(url: &str) -> Self {
        match url.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,")) {
            Some((media_type, base64)) => Self::inline(Some(media_type.into()), base64),
            None => Self { url: Some(url.into()), ..Self::default() },
        }
    }

    pub(super) fn inline(media_type: Option<String>, base64: &str) -> Self {
        let bytes = Some(base64.trim_end_matches('=').len() as u64 * 3 / 4);
        Self { media_type, url: None, bytes, base64: base64.into() }
    }
}

impl Call {
    pub(super) fn new(api: &Api) -> Self {
        Self {
            api: api.name,
            reader: api.reader,
            kind: api.kind,
            model: None,
            messages: Vec::new(),
            tools: Vec::new(),
            settings: Map::new(),
            request_problem: None,
            answer: None,
            alternatives: BTreeMap::new(),
            embeddings: None,
            input_tokens: None,
            output_tokens: None,
            finish_reason: None,
            error: None,
            finished: false,
            fault: None,
            streamed: false,
            is_over_limit: false,
            arguments: Budget::of(MAX_ARGUMENT_STRUCTURE),
            plain_answer: None,
            ends_at_done: false,
            early_input_tokens: None,
            arriving: BTreeMap::new(),
        }
    }

    /// Takes the model and tools from a request whose conversation has been taken out, and keeps the rest as settings.
    pub(super) fn take_rest(&mut self, request: Value) {
        let Value::Object(mut members) = request else { return };
        if let Some(Value::String(model)) = members.remove("model") {
            self.model = Some(model).filter(|model| !model.is_empty());
        }
        if let Some(Value::Array(tools)) = members.remove("tools") {
            self.tools = tools;
        }
        members.retain(|_, value| !value.is_null());
        self.settings = members;
    }

    pub(super) fn add_messages(&mut self, messages: impl IntoIterator<Item = Message>) {
        for message in messages {
            if self.messages.len() == MAX_MESSAGES {
                self.is_over_limit = true;
                self.request_problem = Some(format!("it has more than the limit of {MAX_MESSAGES} messages"));
                return;
            }
            self.messages.push(message);
        }
    }

    pub(super) fn answer(&mut self) -> &mut Message {
        self.answer_and_budget().0
    }

    pub(super) fn answer_and_budget(&mut self) -> (&mut Message, &mut Budget) {
        (self.answer.get_or_insert_with(|| Message::new("assistant", "")), &mut self.arguments)
    }

    /// How many parts the answer has besides its text.
    pub(super) fn part_count(&self) -> usize {
        let of = |answer: &Message| answer.tool_calls.len() + answer.images.len() + answer.other_parts.len();
        self.answer.as_ref().map_or(0, of) + self.alternatives.len() + self.arriving.len()
    }

    /// Drops the tool calls, images and other parts that are past the limit, and says so if there were any.
    pub(super) fn limit_parts(&mut self) -> Option<io::Error> {
        fn keep<T>(parts: &mut Vec<T>, count: &mut usize) {
            let room = MAX_PARTS.saturating_sub(*count);
            *count += parts.len();
            parts.truncate(room);
            parts.shrink_to_fit();
        }
        let mut count = 0;
        for message in self.answer.iter_mut().chain(&mut self.messages) {
            keep(&mut message.tool_calls, &mut count);
            keep(&mut message.images, &mut count);
            keep(&mut message.other_parts, &mut count);
        }
        self.is_over_limit |= count > MAX_PARTS;
        let problem = format!("the call has more than the limit of {MAX_PARTS} tool calls, images and other parts");
        (count > MAX_PARTS).then(|| io::Error::other(problem))
    }

    pub(super) fn add_to_tool_call(&mut self, index: u64, id: Option<String>, name: &str, arguments: &str) {
        let (call, text) = self.arriving.entry(index).or_default();
        call.id = call.id.take().or(id);
        if call.name.is_empty() {
            call.name = name.into();
        }
        *text += arguments;
    }

    /// Later counts replace earlier ones; an absent one changes nothing.
    pub(super) fn count(&mut self, input: &Value, output: &Value) {
        self.input_tokens = input.as_u64().or(self.input_tokens);
        self.output_tokens = output.as_u64().or(self.output_tokens);
    }

    pub(super) fn stop(&mut self, reason: &Value) {
        if let Some(reason) = reason.as_str().filter(|reason| !reason.is_empty()) {
            self.finish_reason = Some(reason.into());
        }
    }

    /// Keeps memory flat while a long stream is read only for its facts.
    pub(super) fn forget_content(&mut self) {
        self.answer = None;
        self.alternatives.clear();
        self.arriving.clear();
    }

    pub(super) fn conclude(&mut self, recognised: bool) {
        for (mut call, text) in std::mem::take(&mut self.arriving).into_values() {
            if !text.is_empty() {
                call.arguments = super::json::parse_or_text(&text, &mut self.arguments);
            }
            self.answer().tool_calls.push(call);
        }
        self.finished &= recognised;
    }

    /// What to tell a person about a failed call: the server's own words if there are any.
    pub fn problem(&self) -> Option<String> {
        let page = self.plain_answer.clone().filter(|_| self.fault == Some(Fault::Status));
        self.error.clone().or(page).or_else(|| self.fault.as_ref().map(Fault::to_string))
    }
}
