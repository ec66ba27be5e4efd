//! An event on its way into the ledger.

use crate::{EvidenceClass, Fact, Moment, Status, Tag, artifact::Artifact};

/// An event that is ready to go into a line. [`crate::event::Typed::entry`] makes one.
#[derive(Clone, Debug)]
pub struct NewEvent {
    pub(crate) class: EvidenceClass,
    pub(crate) operation: &'static str,
    pub(crate) actor: &'static str,
    pub(crate) status: Status,
    pub(crate) at: Moment,
    pub(crate) facts: Vec<(&'static str, Fact)>,
    /// The artifacts with their roles. The first `inputs` of them are the event's inputs, and the rest are its outputs.
    pub(crate) artifacts: Vec<(&'static str, Artifact)>,
    pub(crate) inputs: usize,

    pub(crate) exchange: Option<Tag>,
    pub(crate) ends: bool,
}

/// Returns the actor of an event that names none.
pub(crate) fn default_actor(operation: &str) -> &'static str {
    match operation.split_once('.') {
        Some(("http" | "model" | "ollama", _)) => "tapstone:http/v1",
        Some(("process", _)) => "tapstone:process/v1",
        _ => "tapstone:ledger/v1",
    }
}

impl NewEvent {
    pub(crate) fn new(class: EvidenceClass, operation: &'static str, at: Moment) -> Self {
        Self {
            class,
            operation,
            actor: default_actor(operation),
            status: Status::Recorded,
            at,
            facts: Vec::with_capacity(16),
            artifacts: Vec::new(),
            inputs: 0,

            exchange: None,
            ends: false,
        }
    }

    pub(crate) fn add_input(&mut self, role: &'static str, artifact: Artifact) {
        self.artifacts.insert(self.inputs, (role, artifact));
        self.inputs += 1;
    }

    /// Makes this an event of `exchange`. `ends` says whether its line is the exchange's last.
    pub fn join(&mut self, exchange: Tag, ends: bool) {
        self.exchange = Some(exchange);
        self.ends = ends;
    }

    #[must_use]
    pub fn within(mut self, exchange: Tag, ends: bool) -> Self {
        self.join(exchange, ends);
        self
    }

    /// Replaces the event's default actor. The name should include the actor's version.
    #[must_use]
    pub fn by(self, actor: &'static str) -> Self {
        Self { actor, ..self }
    }

    /// Returns the event's inputs and then its outputs, each with its role.
    pub fn artifacts(&self) -> &[(&'static str, Artifact)] {
        &self.artifacts
    }

    pub fn exchange(&self) -> Option<Tag> {
        self.exchange
    }

    pub fn ends(&self) -> bool {
        self.ends
    }

    pub fn status(&self) -> Status {
        self.status
    }
}
