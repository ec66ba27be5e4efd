//! The configuration and state that all connections share.

use std::{
    collections::HashSet,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
};

use crate::{Interception, Sink, budget::Budget, dial::Dialer, limits::Limits, route::Router};

const DISTINCT_WARNINGS: usize = 100;

pub(crate) struct Shared<S> {
    pub sink: S,
    pub router: Router,
    pub dialer: Dialer,
    pub limits: Limits,
    pub interception: Option<Interception>,
    pub resets_when_unreachable: bool,
    pub heads: Arc<Budget>,
    pub stopping: AtomicBool,
    pub warned: Mutex<HashSet<String>>,
    pub busy: Arc<AtomicUsize>,
}

/// A guard that a connection holds while it has work in progress. Shutdown waits for these guards.
pub(crate) struct Busy(Arc<AtomicUsize>);

impl<S: Sink> Shared<S> {
    /// Warns once for each distinct message. It suits a problem that a client will hit again on every retry.
    pub fn warn_once(&self, message: String) {
        if self.warned.lock().is_ok_and(|mut warned| warned.len() < DISTINCT_WARNINGS && warned.insert(message.clone()))
        {
            self.sink.warn(message);
        }
    }

    pub fn busy(&self) -> Busy {
        self.busy.fetch_add(1, Relaxed);
        Busy(self.busy.clone())
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
