//! What the index remembers of a call beyond what its row shows.

use serde::{Deserialize, Serialize};
use tapstone_adapters::model::Billing;
use tapstone_core::{Tag, event::Category};

use super::{bill::Bill, fingerprint::Fingerprint, size::Size};
use crate::rows::Warning;

/// What the index knows of an exchange, and `log --json` does not print. Some of it is content.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Notes {
    /// The category of the first event that failed, but for the reading as a call.
    pub traffic_failure: Option<Category>,
    /// The client closed its side, or broke off, before the response or the stream had ended.
    pub client_left: bool,
    /// A `model.call` event says that it is a call.
    pub has_call_line: bool,
    /// Its counts come from a later poll, so its own duration is not that of the work.
    pub was_polled: bool,
    pub long_cache_write_tokens: Option<u64>,
    /// The counts in its line do not give its price. `billing` has the rest, while its bodies are there.
    pub has_special_rates: bool,
    pub billing: Option<Box<Billing>>,
    /// The model that it copies or builds on.
    pub source_model: Option<String>,
    /// The exchange that it is a copy of, if `tapstone resend` sent it.
    pub resends: Option<Tag>,
    /// Microseconds until the first byte of the response's body.
    pub first_byte_micros: Option<u64>,
    /// The first and the latest thing that a person asked in its request.
    pub first_question: Option<String>,
    pub last_question: Option<String>,
    /// Its request ends with a question, and not with the results of tools.
    pub asks: bool,
    pub offers_tools: bool,
    pub first_tool_call: Option<String>,
    pub tools_called: Vec<String>,
    /// This counts the failures among the results that are new in its request.
    pub failed_tools: u32,
    /// How many of its last messages come after the answer that it carries.
    pub new_messages: Option<u32>,
    pub warnings: Vec<Warning>,
    /// There was enough to tell whether the model got all of its input.
    pub is_input_checked: bool,
    pub socket_calls: Vec<Bill>,
    /// Its WebSocket has messages that were not read as calls.
    pub has_unread_messages: bool,
    pub trace: Trace,
    pub prompt: Option<Box<Prompt>>,
}

/// What is kept of a call, to tell whether a later one goes on from it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Trace {
    /// The last turns of its request, the latest first.
    pub latest: Vec<Fingerprint>,
    pub whole: Option<Fingerprint>,
    pub turn_count: u32,
    pub system: u64,
    pub session: Option<Fingerprint>,
    /// This is the fingerprint of the latest tool call's id in its history or its answer.
    pub call_id: Option<Fingerprint>,
    /// Its answer calls tools, so the next turn must carry it.
    pub awaits_results: bool,
}

/// What is kept of a request, to judge it again once its window is known.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Prompt {
    pub size: Size,
    /// This is the size of what is never dropped whole. For an embedding, of its longest input.
    pub core: Size,
    /// This is the size of the largest message that can be dropped.
    pub largest: Size,
    pub is_embedding: bool,
    /// It has messages that can be dropped.
    pub has_history: bool,
    /// Its tokens are not only those of its text.
    pub has_images: bool,
    /// Its `num_ctx`.
    pub asked_window: Option<u64>,
    /// The call whose whole history it has.
    pub earlier: Option<Earlier>,
    /// Otherwise the server only may be Ollama, and nothing but a count that fills a window is held against it.
    pub is_ollama: bool,
    /// How many tokens it has in all, as counted or as estimated.
    pub tokens: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Earlier {
    pub size: Size,
    /// These are its tokens as the server counted them.
    pub counted: u64,
    pub tokens: u64,
    /// It lost input, in a window that was no smaller.
    pub was_too_long: bool,
}
