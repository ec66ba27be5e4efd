//! What the index stores about an exchange beyond its public fields.

use serde::{Deserialize, Serialize};
use tapstone_adapters::model::Billing;
use tapstone_core::{Tag, event::Category};

use super::{bill::Bill, fingerprint::Fingerprint, tokens::TextSize, warning::Warning};

/// The fields of an exchange that `log --json` does not print. Some of them hold content, such as questions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Notes {
    /// The category of the first event that failed, not counting the `model.call` event.
    pub traffic_failure: Option<Category>,
    /// The client closed its side, or broke off, before the response or the stream had ended.
    pub client_left: bool,
    /// The exchange has a `model.call` event.
    pub(crate) has_call_event: bool,
    /// The request's own event, and not only pieces of it, was recorded with a head. `has_response` is alike.
    pub(crate) has_request: bool,
    pub(crate) has_response: bool,
    /// The token counts come from a later poll, so the exchange's duration is not the duration of the work.
    pub was_polled: bool,
    pub long_cache_write_tokens: Option<u64>,
    /// The counts in the `model.call` event are not enough to price the call. `billing` has the rest, as long as the
    /// bodies are in the ledger.
    pub has_special_rates: bool,
    pub billing: Option<Box<Billing>>,
    /// The model that the request copies or builds on.
    pub source_model: Option<String>,
    /// The original exchange, if `tapstone resend` sent this exchange as a copy.
    pub resends: Option<Tag>,
    /// Microseconds until the first byte of the response's body.
    pub first_byte_micros: Option<u64>,
    /// The first and the latest thing that a person asked in the request.
    pub first_question: Option<String>,
    pub last_question: Option<String>,
    /// The request ends with a question, and not with the results of tools.
    pub asks: bool,
    pub offers_tools: bool,
    pub first_tool_call: Option<String>,
    pub tools_called: Vec<String>,
    /// How many of the request's new tool results, and of the server's own, report a failure.
    pub failed_tools: u32,
    /// How many of the request's messages come after the earlier answer that it carries.
    pub new_messages: Option<u32>,
    pub warnings: Vec<Warning>,
    /// There was enough evidence to tell whether the model got all of its input.
    pub is_input_checked: bool,
    pub socket_calls: Vec<Bill>,
    /// The exchange's WebSocket has messages that could not be parsed as calls.
    pub has_unread_messages: bool,
    pub trace: LinkTrace,
    pub prompt: Option<Box<Prompt>>,
    pub cache: Option<CacheTrace>,
}

/// What the next call needs to tell, without reading this one, whether it starts with the same input.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct CacheTrace {
    /// The checksum of the tools, the settings that matter, and any system prompt outside the history.
    pub frame: u32,
    pub messages: u32,
    pub history: u32,
    /// The cache has served this call or an earlier one of its thread.
    pub has_hit: bool,
    /// The thread's latest write to the cache lasts an hour.
    pub lasts_an_hour: bool,
}

/// The fingerprints of a call that tell whether a later call continues it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LinkTrace {
    /// The last turns of the request, the latest first.
    pub latest: Vec<Fingerprint>,
    pub whole: Option<Fingerprint>,
    pub turn_count: u32,
    pub system: u64,
    pub session: Option<Fingerprint>,
    /// The fingerprint of the latest tool call's id in the history or the answer.
    pub call_id: Option<Fingerprint>,
    /// The answer calls tools, so the next turn must carry that answer.
    pub awaits_results: bool,
}

/// The sizes of a request, kept so that it can be checked for truncation again once its window is known.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Prompt {
    pub size: TextSize,
    /// The size of the messages that Ollama never drops whole. For an embedding, the size of the longest input.
    pub core: TextSize,
    /// The size of the largest message that can be dropped.
    pub largest: TextSize,
    pub is_embedding: bool,
    /// The prompt has messages that can be dropped.
    pub has_history: bool,
    /// The prompt has images or other parts that take tokens beyond its text.
    pub has_images: bool,
    /// The request's `num_ctx`.
    pub asked_window: Option<u64>,
    /// The previous call's prompt, if this prompt contains all of it.
    pub earlier: Option<PreviousPrompt>,
    /// The server is known to be Ollama. If it only may be, just a count that fills a window leads to a warning.
    pub is_ollama: bool,
    /// The tokens of the whole prompt, as counted or as estimated.
    pub tokens: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PreviousPrompt {
    pub size: TextSize,
    /// The tokens that the server counted.
    pub counted: u64,
    pub tokens: u64,
    /// The previous call lost input, in a window that was no smaller than the current call's.
    pub was_too_long: bool,
}
