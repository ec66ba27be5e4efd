//! Builds the bills of an exchange from its row.

use tapstone_adapters::model::{Billing, Usage, is_private_origin};
use tapstone_core::event::CallKind;

use crate::rows::{Bill, Exchange, Outcome, WarningKind};

impl Exchange {
    pub fn is_embedding(&self) -> bool {
        self.kind == Some(CallKind::Embedding)
    }

    /// Returns whether the answer shows that a model server on a private machine ran the model itself.
    pub(super) fn is_surely_local(&self) -> bool {
        let is_own_server =
            self.prompt_micros.is_some() || self.api.as_deref().is_some_and(|api| api.starts_with("sglang."));
        self.ran_on_ollama()
            || (is_own_server && self.remote_host.is_none() && self.origin.as_deref().is_some_and(is_private_origin))
    }

    /// Returns one bill for each model call in the exchange.
    pub(crate) fn bills(&self) -> Vec<Bill> {
        if self.socket_calls.is_some() || !self.is_model_call() {
            return self.notes.socket_calls.clone();
        }
        let only_loaded = matches!(self.finish_reason.as_deref(), Some("load" | "unload"));
        // Ollama and Gemini leave out a count that is zero.
        let has_empty_answer =
            self.input_tokens.is_some() && self.notes.warnings.iter().any(|it| it.warning == WarningKind::EmptyAnswer);
        vec![Bill {
            model: self.model.clone(),
            answered_model: self.answered_model.clone(),
            usage: Usage {
                input: self.input_tokens,
                output: self.output_tokens.or(has_empty_answer.then_some(0)),
                cached: self.cached_input_tokens,
                written: self.cache_write_tokens,
                written_for_long: self.notes.long_cache_write_tokens,
                reasoning: self.reasoning_tokens,
            },
            billing: match &self.notes.billing {
                Some(billing) => Some(Billing::clone(billing)),
                None => (!self.notes.has_special_rates).then(Billing::default),
            },
            has_failed: self.outcome != Outcome::Complete,
            has_not_run: only_loaded || self.status.is_some_and(|status| status >= 400 && status != 499),
            is_embedding: self.is_embedding(),
        }]
    }
}
