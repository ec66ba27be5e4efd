//! Copies the facts in a call's bodies into its row, where they replace the facts in its `model.call` event.

use tapstone_adapters::model::{Call, SocketCall};
use tapstone_core::event::{CallKind, Category, ModelCall};

use super::{
    activity::{ToolOutcome, tool_outcome},
    gist,
};
use crate::rows::{Bill, Exchange, Notes, Outcome};

/// The most names of tools that are kept for one call.
const MAX_TOOLS: usize = 256;
const OLLAMA_CLOUD: &str = "https://ollama.com";

/// Ollama passes a call on to its cloud if the model's tag is `cloud` or ends in `-cloud`.
fn is_cloud_model(model: &str) -> bool {
    model
        .rsplit_once(':')
        .is_some_and(|(_, tag)| tag.rsplit('-').next().is_some_and(|end| end.eq_ignore_ascii_case("cloud")))
}

impl Exchange {
    /// Returns what the call is about: the start of the question that it asks, or else the first tool that its answer
    /// calls.
    pub fn gist(&self) -> Option<&str> {
        self.question().filter(|_| self.notes.asks).or(self.tool_call()).or(self.question())
    }

    /// Returns the start of the latest thing that a person asked in the request.
    pub fn question(&self) -> Option<&str> {
        self.notes.last_question.as_deref()
    }

    /// Returns the first tool that the answer calls, with the start of its arguments.
    pub fn tool_call(&self) -> Option<&str> {
        self.notes.first_tool_call.as_deref()
    }

    /// Returns whether the request ends with a person's words, and not with the results of tools.
    pub fn asks(&self) -> bool {
        self.notes.asks
    }

    /// Returns whether the client broke the exchange off, as when a user presses Stop.
    pub fn was_stopped(&self) -> bool {
        let is_its_failure = self.notes.traffic_failure.is_some() || self.failure == Some(Category::Aborted);
        self.outcome == Outcome::Failed && self.notes.client_left && is_its_failure
    }

    pub(crate) fn apply_call_event(&mut self, call: ModelCall) {
        self.api = call.api;
        self.kind = call.kind;
        self.streamed = call.streamed;
        self.remote_host = call.model.as_deref().filter(|model| is_cloud_model(model)).map(|_| OLLAMA_CLOUD.into());
        self.notes.has_special_rates = call.special_rates;
        self.model = call.model;
        self.answered_model = call.answered_model;
        self.finish_reason = call.finish_reason;
        self.input_tokens = call.input_tokens;
        self.output_tokens = call.output_tokens;
        self.cached_input_tokens = call.cached_input_tokens;
        self.cache_write_tokens = call.cache_write_tokens;
        self.notes.long_cache_write_tokens = call.long_cache_write_tokens;
        self.reasoning_tokens = call.reasoning_tokens;
        self.waited_micros = call.waited;
        self.load_micros = call.load;
        self.prompt_micros = call.prompt;
        self.generation_micros = call.generation;
    }

    /// Applies a call that was parsed from the bodies. `None` means that the exchange is not a call.
    pub(super) fn apply_parsed_call(&mut self, call: Option<&Call>) {
        self.apply_call_event(call.map(Call::event).unwrap_or_default());
        self.answered_model = call.and_then(|call| call.answered_model.clone());
        if let Some(call) = call {
            self.notes.billing = self.notes.has_special_rates.then(|| Box::new(call.billing.clone()));
            self.notes.source_model = call.source_model.as_deref().map(gist::start_of);
            self.remote_host = call.remote_host.as_deref().map(gist::start_of).or(self.remote_host.take());
        }
        if self.outcome == Outcome::Open {
            return;
        }
        let is_cancelled = call.and_then(|call| call.error.as_deref()).is_some_and(|error| error.contains("cancel"));
        match call {
            Some(call) => {
                self.conclude_call(call.fault.as_ref().map(|fault| Category::from_word(fault.word())), is_cancelled)
            }
            None => self.conclude_as(self.notes.traffic_failure.clone()),
        }
    }

    /// Sets the outcome of a call that has ended. `fault` is the problem found in its bodies, if any.
    pub(crate) fn conclude_call(&mut self, fault: Option<Category>, is_cancelled: bool) {
        let is_unfinished = fault == Some(Category::Unfinished);
        let was_stopped = self.notes.client_left && (is_unfinished || is_cancelled || self.status == Some(499));
        let failure = match (self.notes.traffic_failure.clone(), fault) {
            // The client had the whole answer, and did not wait for HTTP's own ending.
            (Some(_), None) if self.notes.client_left => None,
            (Some(failure), _) => Some(failure),
            (None, Some(_)) if was_stopped => Some(Category::Aborted),
            (None, fault) => fault.filter(|fault| *fault != Category::NotKept),
        };
        self.conclude_as(failure);
    }

    fn conclude_as(&mut self, failure: Option<Category>) {
        self.outcome = if failure.is_some() { Outcome::Failed } else { Outcome::Complete };
        self.failure = failure;
    }

    /// Notes the tools that the call uses and how many failed. Only the last `new_messages` messages are new in this
    /// call.
    pub(super) fn note_tools(&mut self, call: &Call, new_messages: Option<u32>) {
        let new = call.messages.iter().rev().take(new_messages.map_or(usize::MAX, |count| count as usize));
        let of_server = call.answer.as_ref().map_or(&[][..], |answer| &answer.tool_results);
        let failed = new.filter(|message| tool_outcome(message) == Some(ToolOutcome::Failed)).count()
            + of_server.iter().filter(|result| result.is_error).count();
        self.notes.failed_tools = self.notes.failed_tools.saturating_add(failed as u32);
        let calls = call.answer.as_ref().map_or(&[][..], |answer| &answer.tool_calls);
        let room = MAX_TOOLS.saturating_mul(self.notes.socket_calls.len().max(1)).min(16 * MAX_TOOLS);
        let names = calls.iter().map(|call| gist::start_of(&call.name));
        self.notes.tools_called.extend(names.take(room.saturating_sub(self.notes.tools_called.len())));
        if self.notes.first_tool_call.is_none() {
            self.notes.first_tool_call = calls.first().map(gist::tool_call_gist);
        }
    }

    /// Adds one of the calls that the exchange's WebSocket carries.
    pub(super) fn add_socket_call(&mut self, found: &SocketCall) {
        let call = &found.call;
        let add = |total: Option<u64>, count: Option<u64>| total.into_iter().chain(count).reduce(u64::saturating_add);
        self.api = Some(call.api.into());
        self.kind = Some(CallKind::Chat);
        self.streamed = true;
        self.model = self.model.take().or(call.model.clone());
        self.answered_model = self.answered_model.take().or(call.answered_model.clone());
        self.finish_reason = call.finish_reason.clone();
        self.input_tokens = add(self.input_tokens, call.input_tokens);
        self.output_tokens = add(self.output_tokens, call.output_tokens);
        self.cached_input_tokens = add(self.cached_input_tokens, call.cached_input_tokens);
        self.cache_write_tokens = add(self.cache_write_tokens, call.cache_write_tokens);
        self.reasoning_tokens = add(self.reasoning_tokens, call.reasoning_tokens);
        self.notes.socket_calls.push(Bill::of_call(call));
        self.socket_calls = Some(self.notes.socket_calls.len() as u64);
    }

    /// Clears the derived fields, so that they can be derived again.
    pub(crate) fn forget_derived(&mut self) {
        if !self.notes.has_call_event {
            self.apply_call_event(ModelCall::default());
        }
        let of_lines = std::mem::take(&mut self.notes);
        self.notes = Notes {
            traffic_failure: of_lines.traffic_failure,
            client_left: of_lines.client_left,
            has_call_event: of_lines.has_call_event,
            has_request: of_lines.has_request,
            has_response: of_lines.has_response,
            long_cache_write_tokens: of_lines.long_cache_write_tokens,
            has_special_rates: of_lines.has_special_rates,
            first_byte_micros: of_lines.first_byte_micros,
            ..Notes::default()
        };
        self.conversation = None;
        self.previous = None;
        self.client = None;
        self.app = None;
        self.user = None;
        self.socket_calls = None;
        self.warnings.clear();
        self.queued_behind.clear();
        self.cache_miss = None;
        self.cache_lost_tokens = None;
        self.cache_lost_micros = None;
    }
}
