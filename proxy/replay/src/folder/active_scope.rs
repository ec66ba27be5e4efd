//! A test or command that is still running, and the calls that it has made.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::watch, time::timeout};

use super::{context::FolderContext, masked_request::MaskedRequest, reply::Reply, scope::Scope, script::Script};
use crate::matching::ParsedRequest;

/// How long an answer may go on after its client has left, or its test has ended.
pub(super) const GRACE: Duration = Duration::from_secs(2);

const MAX_CALLS: usize = 10_000;
const MAX_CALL_BYTES: usize = 256 << 20;

/// A scope that has not ended.
pub(super) struct ActiveScope {
    pub scope: Mutex<Scope>,
    /// Each request with its answer, and whether the answer came from a live server.
    pub calls: Mutex<Vec<(ParsedRequest, Arc<Reply>, bool)>>,
    pub script: Mutex<Script>,
    pub in_flight: watch::Sender<usize>,
    pub is_over: watch::Sender<bool>,
}

impl ActiveScope {
    pub fn note_call(&self, context: &FolderContext, asked: &MaskedRequest, reply: &Arc<Reply>, is_live: bool) {
        if !context.setup.is_by_test {
            return;
        }
        let mut calls = self.calls.lock();
        if calls.len() < MAX_CALLS && calls.iter().map(|(request, ..)| request.body.len).sum::<usize>() < MAX_CALL_BYTES
        {
            calls.push((asked.request.clone(), reply.clone(), is_live));
        } else {
            self.scope.lock().report.warn("a test made so many calls that only the first are listed for it".into());
        }
    }

    pub fn new(scope: Scope) -> Arc<Self> {
        let in_flight = watch::Sender::new(0);
        let is_over = watch::Sender::new(false);
        Arc::new(Self {
            scope: Mutex::new(scope),
            calls: Mutex::default(),
            script: Mutex::default(),
            in_flight,
            is_over,
        })
    }

    pub async fn settle(&self) {
        let _ = timeout(GRACE, self.in_flight.subscribe().wait_for(|count| *count == 0)).await;
    }
}
