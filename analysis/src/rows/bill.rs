//! The usage of one model call, which is all that the call's price depends on.

use serde::{Deserialize, Serialize};
use tapstone_adapters::model::{Billing, Call, Usage};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Bill {
    pub model: Option<String>,
    pub answered_model: Option<String>,
    pub usage: Usage,
    /// `None` if the call had special rates, and the bodies that name those rates are gone.
    pub billing: Option<Billing>,
    pub has_failed: bool,
    /// The server refused the call, or only loaded the model.
    pub has_not_run: bool,
    pub is_embedding: bool,
}

impl Bill {
    pub fn of_call(call: &Call) -> Self {
        Self {
            model: call.model.clone(),
            answered_model: call.answered_model.clone(),
            usage: call.usage(),
            billing: Some(call.billing.clone()),
            has_failed: call.fault.is_some(),
            has_not_run: call.error.is_some() && call.answer.is_none() && call.input_tokens.is_none(),
            is_embedding: false,
        }
    }

    /// Returns the models that worked on the call besides the requested model, such as an advisor.
    pub fn other_models(&self) -> impl Iterator<Item = &str> {
        self.billing.iter().flat_map(|billing| &billing.other_models).map(|(model, _)| model.as_str())
    }

    /// Returns whether a model may have run although the server gave no token count at all.
    pub fn lacks_counts(&self) -> bool {
        self.usage.input.is_none() && self.usage.output.is_none() && !self.has_not_run
    }

    /// Returns whether a model may have run with the input or output count missing. A missing count could be any size.
    pub fn may_be_undercounted(&self) -> bool {
        !self.has_not_run && !self.has_both_counts()
    }

    pub fn has_both_counts(&self) -> bool {
        self.usage.input.is_some() && (self.usage.output.is_some() || self.is_embedding)
    }
}
