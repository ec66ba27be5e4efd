//! An event on its way into the ledger.

use crate::{EvidenceClass, Fact, Moment, Status, Tag, artifact::Artifact};

/// An event that is ready to become a line. [`crate::event::Typed::entry`] makes one.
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
    pub(crate) relation: &'static str,
    pub(crate) exchange: Option<Tag>,
    pub(crate) ends: bool,
}

/// How an event relates to the previous event of its exchange.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Relation {
    Follows,
    /// A response, after its request.
    RespondsTo,
    /// A model call, after the response that it was read from.
    DeclaredBy,
}

impl NewEvent {
    pub(crate) fn new(class: EvidenceClass, operation: &'static str, actor: &'static str, at: Moment) -> Self {
        Self {
            class,
            operation,
            actor,
            status: Status::Recorded,
            at,
            facts: Vec::with_capacity(16),
            artifacts: Vec::new(),
            inputs: 0,
            relation: "follows",
            exchange: None,
            ends: false,
        }
    }

    pub(crate) fn add_input(&mut self, role: &'static str, artifact: Artifact) {
        self.artifacts.insert(self.inputs, (role, artifact));
        self.inputs += 1;
    }

    /// Makes this an event of `exchange`, and its last if `ends`.
    #[must_use]
    pub fn within(self, exchange: Tag, ends: bool) -> Self {
        Self { exchange: Some(exchange), ends, ..self }
    }

    /// Replaces the event's default actor. The name should include the actor's version.
    #[must_use]
    pub fn by(self, actor: &'static str) -> Self {
        Self { actor, ..self }
    }

    #[must_use]
    pub fn related(self, relation: Relation) -> Self {
        let relation = match relation {
            Relation::Follows => "follows",
            Relation::RespondsTo => "responds_to",
            Relation::DeclaredBy => "declared_by",
        };
        Self { relation, ..self }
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
