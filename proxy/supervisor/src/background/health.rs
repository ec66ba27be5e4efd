//! The state of each background task, for `/healthz`, `/metrics` and the exit code.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TaskState {
    Working,
    /// The task's last attempt failed, and it will try again.
    Failing,
    /// The task's thread ended before the run did.
    Dead,
}

/// The state of each task, by its name. Clones share the same map.
#[derive(Clone, Default)]
pub(crate) struct TaskStates(Arc<Mutex<BTreeMap<&'static str, TaskState>>>);

impl TaskStates {
    pub fn set(&self, task: &'static str, state: TaskState) {
        self.0.lock().insert(task, state);
    }

    pub fn all(&self) -> BTreeMap<&'static str, TaskState> {
        self.0.lock().clone()
    }

    pub fn first_in(&self, state: TaskState) -> Option<&'static str> {
        self.all().into_iter().find(|(_, found)| *found == state).map(|(task, _)| task)
    }
}
