//! The state of each background task, for `/healthz`, `/metrics` and the exit code.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Working,
    /// The task's last attempt failed, and it will try again.
    Failing,
    /// The task's thread ended before the run did.
    Dead,
}

/// The state of each task, by its name. Clones share the same map.
#[derive(Clone, Default)]
pub struct Troubles(Arc<Mutex<BTreeMap<&'static str, State>>>);

impl Troubles {
    pub fn set(&self, work: &'static str, state: State) {
        self.0.lock().insert(work, state);
    }

    pub fn all(&self) -> BTreeMap<&'static str, State> {
        self.0.lock().clone()
    }

    pub fn first_in(&self, state: State) -> Option<&'static str> {
        self.all().into_iter().find(|(_, found)| *found == state).map(|(work, _)| work)
    }
}
