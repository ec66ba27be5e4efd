//! A request as a recordings folder sees it: without its credentials.

use std::sync::Arc;

use tapstone_core::Id;

use super::{recording::Recording, shared::Shared};
use crate::{
    question::{Masked, Question},
    received::Asking,
};

pub(super) struct Asked {
    pub asking: Arc<Asking>,
    /// The request as a file holds it.
    pub request: Question,
    /// The request without the parts that a match ignores.
    pub question: Question,
    pub key: Id,
    pub masked: Masked,
}

impl Asked {
    /// Masks a request. While recording, the client has real credentials where a replay will give it stand-ins, so the
    /// stand-ins are put in here.
    pub fn new(shared: &Shared, asking: Asking) -> Self {
        let decoded = asking.decoded();
        let stand_ins = shared.stand_ins.lock();
        let hide = |text: &str| String::from_utf8_lossy(&stand_ins.hide(text.as_bytes())).into_owned();
        let target = hide(&asking.target);
        let content = asking.content(decoded.map(|body| stand_ins.hide(&body)).as_deref());
        let mut request = shared.rules.read(asking.head.method.as_str(), &target, content);
        let mut masked = Masked::of(&shared.rules.masker, &target, &asking.head.headers, &request);
        shared.rules.mask_fixture(&mut request, &mut masked);
        masked.values = masked.values.iter().map(|value| hide(value)).collect();
        let question = shared.rules.reduce(request.clone());
        Self { asking: Arc::new(asking), request, key: question.key(), question, masked }
    }

    /// Returns a recording with no answer yet.
    pub fn recording(&self) -> Recording {
        Recording { server: self.asking.server.clone(), request: self.request.clone(), replies: Vec::new() }
    }
}
