//! The `model.call` event that stands for a call in the ledger.

use tapstone_core::{
    Artifact, Moment, NewEvent, Status,
    event::{CallKind, Category, Failure, ModelCall, Typed},
};

use super::{
    Billing,
    call::{Call, Fault, Kind},
};
use crate::secrets::Scanner;

/// Masks any secret in `name`. A record can never be erased, and people do paste a key where a model's name belongs.
fn without_secrets(name: Option<&str>) -> Option<String> {
    name.map(|name| Scanner::default().mask(name).into_owned())
}

impl Call {
    /// Returns the facts about the call that go into its record.
    pub fn event(&self) -> ModelCall {
        let mut event = ModelCall { api: Some(self.api.into()), ..Default::default() };
        // Asking whether an answer is ready runs no model.
        let kind = if self.is_poll && self.is_queued() { Kind::Management } else { self.kind };
        event.kind = Some(CallKind::from_word(kind.word()));
        event.streamed = self.streamed;
        event.model = without_secrets(self.model.as_deref());
        event.input_tokens = self.input_tokens;
        event.output_tokens = self.output_tokens;
        event.answered_model = without_secrets(self.answered_model.as_deref());
        event.cached_input_tokens = self.cached_input_tokens;
        event.cache_write_tokens = self.cache_write_tokens;
        event.long_cache_write_tokens = self.long_cache_write_tokens;
        event.reasoning_tokens = self.reasoning_tokens;
        event.waited = self.timing.waited_micros;
        event.load = self.timing.load_micros;
        event.prompt = self.timing.prompt_micros;
        event.generation = self.timing.generation_micros;
        event.special_rates = self.billing != Billing::default();
        event.finish_reason = without_secrets(self.finish_reason.as_deref());
        event
    }

    /// Returns the event to append, which states what the client and the server declared in these two bodies.
    pub fn entry(&self, at: Moment, request_body: Option<Artifact>, response_body: Option<Artifact>) -> NewEvent {
        let mut event = self.event();
        event.request_body = request_body;
        event.response_body = response_body;
        let entry = event.entry(at).by(self.reader);
        let Some(fault) = &self.fault else { return entry };
        let status = if *fault == Fault::NotKept { Status::PartiallyRecorded } else { Status::CollectionFailed };
        entry.failed(status, Failure::new(None, Category::from_word(fault.word()), None))
    }
}
