//! What all connections share.

use std::{
    collections::HashSet,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
};

use crate::{Interception, Sink, budget::Budget, dial::Dialer, limits::Limits, route::Router};

const DISTINCT_WARNINGS: usize = 100;

/// What all connections share.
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

/// Held while a connection has something under way, which stopping waits for.
pub(crate) struct Busy(Arc<AtomicUsize>);

impl<S: Sink> Shared<S> {
    /// Use this for what a client will run into again on every retry.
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
