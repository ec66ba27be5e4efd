//! A model call in a form common to all vendors. Everything in a call is as the client or the server declared it.

use std::{collections::BTreeMap, io};

use serde::{Serialize, Serializer, ser::SerializeStruct};
use serde_json::{Map, Value};
use strum::IntoStaticStr;

use super::{
    Billing, Message, Timing, ToolCall, Unit,
    json::{JsonExt, parse_or_text},
    usage::{Usage, number, update},
};
use crate::json::Budget;

/// Messages and parts are limited because each takes far more memory than its few bytes in a request.
pub(super) const MAX_MESSAGES: usize = 100_000;
const MAX_PARTS: usize = 100_000;
const MAX_ARGUMENT_STRUCTURE: usize = 32 << 20;
/// How many earlier messages and tool calls are searched for the call that a tool result answers.
const CALLS_SEARCHED: usize = 256;
/// The settings that make a server drop input that does not fit, instead of refusing the request.
const TRUNCATING_SETTINGS: &[&str] =
    &["truncation", "truncate", "truncate_prompt_tokens", "prompt_truncation", "transforms"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Chat,
    Completion,
    Embedding,
    /// A request that manages a model without running it, such as a download.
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

#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    pub api: &'static str,
    /// The name and version of the parser that read the call.
    pub reader: &'static str,
    pub kind: Kind,
    /// The model that the request names.
    pub model: Option<String>,
    /// The model that the answer names.
    pub answered_model: Option<String>,
    pub messages: Vec<Message>,
    /// How many of the first messages come from members of their own, such as `system`, and not from the history.
    pub system_outside_history: usize,
    /// The tools on offer, as the request defines them.
    pub tools: Vec<Value>,
    /// Every other member of the request.
    pub settings: Map<String, Value>,
    pub request_problem: Option<String>,
    /// The answer, or `None` if the server generated nothing, not even an empty text.
    pub answer: Option<Message>,
    /// The text of further choices, by their index.
    pub alternatives: BTreeMap<u64, String>,
    pub embeddings: Option<Embeddings>,
    /// All input, whether cached or not.
    pub input_tokens: Option<u64>,
    /// All output, with reasoning.
    pub output_tokens: Option<u64>,
    /// The part of the input that was read from a cache.
    pub cached_input_tokens: Option<u64>,
    /// The part of the input that was written to a cache.
    pub cache_write_tokens: Option<u64>,
    /// The part of `cache_write_tokens` that stays in the cache for an hour or more.
    pub long_cache_write_tokens: Option<u64>,
    pub reasoning_tokens: Option<u64>,
    pub billing: Billing,
    pub timing: Timing,
    pub finish_reason: Option<String>,
    pub error: Option<String>,
    /// Whether the answer's final message arrived.
    pub finished: bool,
    pub fault: Option<Fault>,
    /// Whether the answer came in pieces, as it was generated.
    pub streamed: bool,
    /// Whether a body exceeded a limit, so that part of the call is missing. `request_problem` or `fault` says which.
    pub is_over_limit: bool,
    /// The server's id for its answer.
    pub response_id: Option<String>,
    /// The ids by which a later request can refer to this answer without sending it again.
    pub answer_ids: Vec<String>,
    /// The id of the earlier answer that this request continues, as found in that call's `answer_ids`.
    pub continues: Option<String>,
    /// Whether the request only fetches the answer to an earlier call, which the server is working on or has stored.
    pub is_poll: bool,
    /// Whether an answer in OpenAI's form says that Ollama gave it.
    pub is_from_ollama: bool,
    /// The server that Ollama says it passed the call on to.
    pub remote_host: Option<String>,
    /// The model that a management call copies or builds on.
    pub source_model: Option<String>,
    /// Whether the request lets the server drop input that does not fit, or the answer says that some was dropped.
    pub may_be_truncated: bool,
    pub(super) state: ParserState,
}

/// What a parser keeps between the documents of an answer.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct ParserState {
    pub answer: Option<Message>,
    /// The memory left for parsing tool arguments that come as text. Arguments that do not fit stay text.
    pub arguments: Budget,
    /// The start of an answer that is not JSON, such as a gateway's error page.
    pub plain_answer: Option<String>,
    /// Whether this API's streams end in `[DONE]`. Gateways also add `[DONE]` to other streams, even to truncated ones.
    pub ends_at_done: bool,
    /// Counts as the vendor means them, for a stream that gives them piece by piece.
    pub usage: Usage,
    /// Tool calls whose arguments are still arriving as text, by the vendor's index.
    pub partial_tool_calls: BTreeMap<u64, (ToolCall, String)>,
    /// The items of the answer that a stream has given whole.
    pub items: Option<Message>,
    /// Whether the request has members that only a web application's own page sends.
    pub is_from_web_page: bool,
    /// The counts of each answer in a batch, by its index.
    pub counts_by_answer: BTreeMap<u64, Usage>,
    /// Whether the last piece of a function call said that more arguments will follow.
    pub awaits_arguments: bool,
    /// The argument whose text the next piece continues, by its path.
    pub open_argument: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Embeddings {
    pub count: usize,
    pub dimensions: usize,
}

impl Kind {
    pub fn word(self) -> &'static str {
        self.into()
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

impl Call {
    pub(super) fn new(api: &'static str, reader: &'static str, kind: Kind) -> Self {
        Self {
            api,
            reader,
            kind,
            model: None,
            answered_model: None,
            messages: Vec::new(),
            system_outside_history: 0,
            tools: Vec::new(),
            settings: Map::new(),
            request_problem: None,
            answer: None,
            alternatives: BTreeMap::new(),
            embeddings: None,
            input_tokens: None,
            output_tokens: None,
            cached_input_tokens: None,
            cache_write_tokens: None,
            long_cache_write_tokens: None,
            reasoning_tokens: None,
            billing: Billing::default(),
            timing: Timing::default(),
            finish_reason: None,
            error: None,
            finished: false,
            fault: None,
            streamed: false,
            is_over_limit: false,
            response_id: None,
            answer_ids: Vec::new(),
            continues: None,
            is_poll: false,
            is_from_ollama: false,
            remote_host: None,
            source_model: None,
            may_be_truncated: false,
            state: ParserState { arguments: Budget::of(MAX_ARGUMENT_STRUCTURE), ..ParserState::default() },
        }
    }

    /// Returns whether the call ran a model, or tried to.
    pub fn is_model_call(&self) -> bool {
        self.kind != Kind::Management
    }

    /// Returns the request's `options.num_ctx`, which only Ollama's own API honours.
    pub fn asked_window(&self) -> Option<u64> {
        number(&self.settings.get("options")?["num_ctx"]).filter(|window| *window > 0)
    }

    pub fn usage(&self) -> Usage {
        Usage {
            input: self.input_tokens,
            output: self.output_tokens,
            cached: self.cached_input_tokens,
            written: self.cache_write_tokens,
            written_for_long: self.long_cache_write_tokens,
            reasoning: self.reasoning_tokens,
        }
    }

    /// Returns whether the server has only accepted the call, so that the answer has to be fetched later.
    pub fn is_queued(&self) -> bool {
        matches!(self.finish_reason.as_deref(), Some("queued" | "in_progress"))
    }

    /// Takes the model and tools from a request whose messages have been removed, and keeps the rest as settings.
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
        let setting = |key: &str| self.settings.get(key).unwrap_or(&Value::Null);
        let tiers =
            [setting("service_tier"), setting("serviceTier"), &setting("serviceTier")["type"], setting("speed")];
        self.billing.ask_for_tier(tiers.into_iter().chain([&setting("performanceConfig")["latency"]]));
        let is_on =
            |key: &&str| !setting(key).is_blank() && !["disabled", "OFF", "NONE"].iter().any(|off| setting(key) == off);
        self.may_be_truncated |= TRUNCATING_SETTINGS.iter().any(is_on);
    }

    pub(super) fn add_messages(&mut self, messages: impl IntoIterator<Item = Message>) {
        for mut message in messages {
            if self.messages.len() == MAX_MESSAGES {
                self.is_over_limit = true;
                self.request_problem = Some(format!("it has more than the limit of {MAX_MESSAGES} messages"));
                return;
            }
            if message.is_tool_result() {
                message.has_error_flag = message.is_error.is_some();
                message.is_error.get_or_insert(false);
                message.tool_name = self.tool_with_id(message.answers.as_deref()).or(message.tool_name);
            }
            self.messages.push(message);
        }
    }

    /// Returns the name of the tool that an earlier message called under `id`.
    fn tool_with_id(&self, id: Option<&str>) -> Option<String> {
        let id = id?;
        let latest = self.messages.iter().rev().take(CALLS_SEARCHED);
        let mut calls = latest.flat_map(|message| message.tool_calls.iter().rev()).take(CALLS_SEARCHED);
        calls.find(|call| call.id.as_deref() == Some(id)).map(|call| call.name.clone())
    }

    pub(super) fn answer(&mut self) -> &mut Message {
        self.answer_and_budget().0
    }

    pub(super) fn answer_and_budget(&mut self) -> (&mut Message, &mut Budget) {
        (self.state.answer.get_or_insert_with(|| Message::new("assistant", "")), &mut self.state.arguments)
    }

    /// Counts the parts that the answer has besides its text.
    pub(super) fn part_count(&self) -> usize {
        let of = |message: &Message| {
            message.tool_calls.len() + message.images.len() + message.other_parts.len() + message.tool_results.len()
        };
        let messages = self.state.answer.iter().chain(&self.state.items);
        messages.map(of).sum::<usize>() + self.alternatives.len() + self.state.partial_tool_calls.len()
    }

    /// Drops the tool calls, images and other parts that are past the limit. Returns an error if any were dropped.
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
        let mut extra_count = 0;
        for message in self.answer.iter_mut().chain(&mut self.messages) {
            keep(&mut message.other, &mut extra_count);
            keep(&mut message.tool_results, &mut extra_count);
        }
        let is_over = count.max(extra_count) > MAX_PARTS;
        self.is_over_limit |= is_over;
        let problem = format!("the call has more than the limit of {MAX_PARTS} tool calls, images and other parts");
        is_over.then(|| io::Error::other(problem))
    }

    pub(super) fn add_to_tool_call(&mut self, index: u64, id: Option<String>, name: &str, arguments: &str) {
        let (call, text) = self.state.partial_tool_calls.entry(index).or_default();
        call.id = call.id.take().or(id);
        if call.name.is_empty() {
            call.name = name.into();
        }
        *text += arguments;
    }

    /// Moves the tool calls that were arriving into the answer.
    pub(super) fn end_tool_calls(&mut self) {
        for (mut call, text) in std::mem::take(&mut self.state.partial_tool_calls).into_values() {
            if call == ToolCall::default() && text.is_empty() {
                continue;
            }
            if !text.is_empty() {
                call.arguments = parse_or_text(&text, &mut self.state.arguments);
            }
            self.answer().tool_calls.push(call);
        }
    }

    pub(super) fn set_finish_reason(&mut self, reason: &Value) {
        if let Some(reason) = reason.as_str().filter(|reason| !reason.is_empty()) {
            self.finish_reason = Some(reason.into());
        }
    }

    pub(super) fn set_answered_model(&mut self, model: &Value) {
        let is_new = |model: &&str| !model.is_empty() && self.answered_model.as_deref() != Some(model);
        if let Some(model) = model.as_str().filter(is_new) {
            self.answered_model = Some(model.into());
        }
    }

    pub(super) fn add_answer_id(&mut self, id: &Value) {
        const MAX_IDS: usize = 8;
        let is_new = |id: &&str| !id.is_empty() && !self.answer_ids.iter().any(|known| known == id);
        if let Some(id) = id.as_str().filter(is_new) {
            // The first id is the whole answer's, and a later request ends with the last of its items.
            self.answer_ids.truncate(MAX_IDS - 1);
            self.answer_ids.push(id.into());
        }
    }

    /// Drops the answer so far. Memory then stays flat while a long stream is read only for its facts.
    pub(super) fn clear_answer(&mut self) {
        self.state.answer = None;
        self.state.items = None;
        self.state.partial_tool_calls.clear();
        self.alternatives.clear();
    }

    pub(super) fn conclude(&mut self, recognised: bool) {
        self.end_tool_calls();
        self.state.items = None;
        self.answer = self.state.answer.take().or(self.answer.take());
        let pictures = self.answer.as_ref().map(|answer| answer.images.len() as u64);
        if !self.billing.parts.contains_key(&Unit::ImageOutput) {
            self.billing.set_part(Unit::Picture, pictures);
        }
        self.finished &= recognised;
    }

    /// Describes why the call failed, in the server's own words if there are any.
    pub fn problem(&self) -> Option<String> {
        let page = self.state.plain_answer.clone().filter(|_| self.fault == Some(Fault::Status));
        self.error.clone().or(page).or_else(|| self.fault.as_ref().map(Fault::to_string))
    }

    pub(super) fn count(&mut self, later: Usage) {
        update(&mut self.input_tokens, later.input);
        update(&mut self.output_tokens, later.output);
        update(&mut self.cached_input_tokens, later.cached);
        update(&mut self.cache_write_tokens, later.written);
        update(&mut self.long_cache_write_tokens, later.written_for_long);
        update(&mut self.reasoning_tokens, later.reasoning);
    }

    /// Counts one answer of a batch. The call's counts are the sums over all of them.
    pub(super) fn count_answer(&mut self, index: u64, later: Usage) {
        const MAX_ANSWERS: usize = 10_000;
        let all = &mut self.state.counts_by_answer;
        let earlier = if all.len() < MAX_ANSWERS { all.insert(index, later) } else { None };
        self.state.usage = self.state.usage.minus(earlier.unwrap_or_default()).plus(later);
        self.count(self.state.usage);
    }

    pub(super) fn time(&mut self, later: Timing) {
        update(&mut self.timing.waited_micros, later.waited_micros);
        update(&mut self.timing.load_micros, later.load_micros);
        update(&mut self.timing.prompt_micros, later.prompt_micros);
        update(&mut self.timing.generation_micros, later.generation_micros);
    }
}

/// Only the members that `show --json` promises are written.
impl Serialize for Call {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut call = serializer.serialize_struct("Call", 22)?;
        call.serialize_field("api", self.api)?;
        call.serialize_field("reader", self.reader)?;
        call.serialize_field("kind", &self.kind)?;
        call.serialize_field("model", &self.model)?;
        call.serialize_field("answered_model", &self.answered_model)?;
        call.serialize_field("messages", &self.messages)?;
        call.serialize_field("tools", &self.tools)?;
        call.serialize_field("settings", &self.settings)?;
        call.serialize_field("request_problem", &self.request_problem)?;
        call.serialize_field("answer", &self.answer)?;
        call.serialize_field("alternatives", &self.alternatives)?;
        call.serialize_field("embeddings", &self.embeddings)?;
        call.serialize_field("input_tokens", &self.input_tokens)?;
        call.serialize_field("output_tokens", &self.output_tokens)?;
        call.serialize_field("cached_input_tokens", &self.cached_input_tokens)?;
        call.serialize_field("cache_write_tokens", &self.cache_write_tokens)?;
        call.serialize_field("reasoning_tokens", &self.reasoning_tokens)?;
        call.serialize_field("timing", &self.timing)?;
        call.serialize_field("finish_reason", &self.finish_reason)?;
        call.serialize_field("error", &self.error)?;
        call.serialize_field("finished", &self.finished)?;
        call.serialize_field("streamed", &self.streamed)?;
        call.end()
    }
}
