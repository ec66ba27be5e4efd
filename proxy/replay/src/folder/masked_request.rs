//! A request as a recordings folder sees it: without its credentials.

use std::sync::Arc;

use tapstone_core::Id;

use super::{context::FolderContext, recording::Recording};
use crate::{
    matching::{MaskedValues, ParsedRequest},
    received::ReceivedRequest,
};

pub(super) struct MaskedRequest {
    pub received: Arc<ReceivedRequest>,
    /// The request as a file holds it.
    pub request: ParsedRequest,
    /// The request without the parts that a match ignores.
    pub reduced: ParsedRequest,
    pub key: Id,
    pub masked: MaskedValues,
}

impl MaskedRequest {
    /// Masks a request. While recording, the client has real credentials where a replay will give it stand-ins, so the
    /// stand-ins are put in here.
    pub fn new(context: &FolderContext, received: ReceivedRequest) -> Self {
        let decoded = received.decoded();
        let stand_ins = context.stand_ins.lock();
        let hide = |text: &str| String::from_utf8_lossy(&stand_ins.hide(text.as_bytes())).into_owned();
        let target = hide(&received.target);
        let content = received.content(decoded.map(|body| stand_ins.hide(&body)).as_deref());
        let mut request = context.rules.read(received.head.method.as_str(), &target, content);
        let mut masked = MaskedValues::of(&context.rules.masker, &target, &received.head.headers, &request);
        context.rules.mask_fixture(&mut request, &mut masked);
        masked.values = masked.values.iter().map(|value| hide(value)).collect();
        let reduced = context.rules.reduce(request.clone());
        Self { received: Arc::new(received), request, key: reduced.key(), reduced, masked }
    }

    /// Returns a recording with no answer yet.
    pub fn recording(&self) -> Recording {
        Recording { server: self.received.server.clone(), request: self.request.clone(), replies: Vec::new() }
    }
}
