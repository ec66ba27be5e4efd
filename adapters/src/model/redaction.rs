//! Masks the secrets in a call before it is shown.

use super::{Call, Message};
use crate::secrets::Redactor;

impl Call {
    pub fn redact(&mut self, redactor: &Redactor) {
        self.messages.iter_mut().chain(&mut self.answer).for_each(|message| message.redact(redactor));
        self.tools.iter_mut().chain(self.settings.values_mut()).for_each(|value| redactor.json(value));
        let names =
            [&mut self.model, &mut self.answered_model, &mut self.finish_reason, &mut self.error].into_iter().flatten();
        names.chain(self.alternatives.values_mut()).for_each(|text| redactor.in_place(text));
    }
}

impl Message {
    pub fn redact(&mut self, redactor: &Redactor) {
        let urls = self.images.iter_mut().filter_map(|image| image.url.as_mut());
        [&mut self.reasoning, &mut self.text]
            .into_iter()
            .chain(urls)
            .chain(&mut self.attached)
            .for_each(|text| redactor.in_place(text));
        self.tool_calls.iter_mut().for_each(|call| redactor.json(&mut call.arguments));
        let results = self.tool_results.iter_mut().map(|result| &mut result.content);
        results.chain(&mut self.other).for_each(|value| redactor.json(value));
    }
}
