//! The configuration and state that all connections share.

use std::{
    collections::HashSet,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
};

use crate::{Interception, Sink, budget::HeadBudget, dial::Dialer, limits::Limits, route::Router};

const MAX_DISTINCT_WARNINGS: usize = 100;

pub(crate) struct ServerContext<S> {
    pub sink: S,
    pub router: Router,
    pub dialer: Dialer,
    pub limits: Limits,
    pub interception: Option<Interception>,
    pub resets_when_unreachable: bool,
    pub head_budget: Arc<HeadBudget>,
    pub stopping: AtomicBool,
    pub warned: Mutex<HashSet<String>>,
    pub busy: Arc<AtomicUsize>,
}

/// A guard that a connection holds while it has work in progress. Shutdown waits for these guards.
pub(crate) struct BusyGuard(Arc<AtomicUsize>);

impl<S: Sink> ServerContext<S> {
    /// Warns once for each distinct message. It suits a problem that a client will hit again on every retry.
    pub fn warn_once(&self, message: String) {
        let Ok(mut warned) = self.warned.lock() else { return };
        if warned.len() < MAX_DISTINCT_WARNINGS && !warned.contains(&message) {
            warned.insert(message.clone());
            drop(warned);
            self.sink.warn(message);
        }
    }

    pub fn busy(&self) -> BusyGuard {
        self.busy.fetch_add(1, Relaxed);
        BusyGuard(self.busy.clone())
    }
}

impl Drop for BusyGuard {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
