//! Release 1's way of writing and reading events by strings. [`crate::event`] has taken its place.

#![allow(deprecated)]

use std::marker::PhantomData;

use crate::{Artifact, Entry, EvidenceClass, Fact, Facts, Micros, Moment, Record, Status, Tag, event::Field};

/// An evidence class as a type.
#[deprecated(note = "use the types in `event`")]
pub trait Class {
    const CLASS: EvidenceClass;
}

/// Seen first-hand by the recorder.
#[deprecated(note = "use the types in `event`")]
pub enum Observed {}

/// Said by somebody else.
#[deprecated(note = "use the types in `event`")]
pub enum Declared {}

impl Class for Observed {
    const CLASS: EvidenceClass = EvidenceClass::Observed;
}

impl Class for Declared {
    const CLASS: EvidenceClass = EvidenceClass::Declared;
}

/// A kind of event. Its class is fixed where it is defined.
#[deprecated(note = "use the types in `event`")]
pub struct Operation<C> {
    pub name: &'static str,
    class: PhantomData<C>,
}

impl<C> Operation<C> {
    pub const fn new(name: &'static str) -> Self {
        Self { name, class: PhantomData }
    }
}

/// A value that a party to the traffic stated.
#[deprecated(note = "use the types in `event`")]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim(Fact);

impl Claim {
    pub fn new(value: impl Into<Fact>) -> Self {
        Self(value.into())
    }
}

/// An event of class `C` being described.
#[deprecated(note = "use `event::Typed::entry`")]
#[must_use]
pub struct Draft<C>(Entry, PhantomData<C>);

impl<C: Class> Draft<C> {
    pub fn new(operation: Operation<C>, actor: &'static str, at: Moment) -> Self {
        Self(Entry::new(C::CLASS, operation.name, actor, at), PhantomData)
    }

    /// Use this for the released functions of other crates, which hand a typed event to their callers as a draft.
    #[doc(hidden)]
    pub fn of(entry: Entry) -> Self {
        Self(Entry { class: C::CLASS, ..entry }, PhantomData)
    }

    pub fn status(mut self, status: Status) -> Self {
        self.0.status = status;
        self
    }

    /// Adds something that the recorder knows itself.
    pub fn fact(mut self, key: &'static str, value: impl Into<Fact>) -> Self {
        // A typed event has a null where its caller has yet to say something.
        self.0.facts.retain(|(other, value)| *other != key || *value != Fact::Null);
        self.0.facts.push((key, value.into()));
        self
    }

    /// Works as [`Self::fact`], leaving the key out when there is no value.
    pub fn fact_if(self, key: &'static str, value: Option<impl Into<Fact>>) -> Self {
        match value {
            Some(value) => self.fact(key, value),
            None => self,
        }
    }

    pub fn input(mut self, role: &'static str, artifact: impl Into<Option<Artifact>>) -> Self {
        if let Some(artifact) = artifact.into() {
            self.0.add_input(role, artifact);
        }
        self
    }

    pub fn output(mut self, role: &'static str, artifact: impl Into<Option<Artifact>>) -> Self {
        self.0.artifacts.extend(artifact.into().map(|artifact| (role, artifact)));
        self
    }

    /// Names the relationship to the previous event of the exchange. The default is `follows`.
    pub fn relation(mut self, kind: &'static str) -> Self {
        self.0.relation = kind;
        self
    }

    pub fn finish(self) -> Entry {
        self.0
    }
}

impl Draft<Declared> {
    pub fn claim(self, key: &'static str, claim: Claim) -> Self {
        self.fact(key, claim.0)
    }
}

/// A key that is absent, null or of another type reads as `None`.
impl Facts {
    #[deprecated(note = "use `Record::get` or `Record::typed`")]
    pub fn text(&self, key: &str) -> Option<&str> {
        self.0.get(key)?.as_str()
    }

    #[deprecated(note = "use `Record::get` or `Record::typed`")]
    pub fn count(&self, key: &str) -> Option<u64> {
        Field::read(self.0.get(key))
    }

    #[deprecated(note = "use `Record::get` or `Record::typed`")]
    pub fn time(&self, key: &str) -> Option<Micros> {
        Field::read(self.0.get(key))
    }

    #[deprecated(note = "use `Record::get` or `Record::typed`")]
    pub fn tag(&self, key: &str) -> Option<Tag> {
        Field::read(self.0.get(key))
    }

    #[deprecated(note = "use `Record::get` or `Record::typed`")]
    pub fn flag(&self, key: &str) -> bool {
        Field::read(self.0.get(key))
    }

    #[deprecated(note = "use `Record::get` or `Record::typed`")]
    pub fn texts(&self, key: &str) -> impl Iterator<Item = &str> {
        self.words(key)
    }
}

impl Record {
    #[deprecated(note = "use `Record::is_a`")]
    pub fn is<C>(&self, operation: Operation<C>) -> bool {
        self.event.operation == operation.name
    }

    #[deprecated(note = "use `Record::get` or `Record::artifacts_by_role`")]
    pub fn artifact(&self, role: &str) -> Option<Artifact> {
        self.roles().find_map(|(name, artifact)| (name == role).then_some(artifact))
    }
}

/// The events that are about the ledger itself.
#[deprecated(note = "use the types in `event`")]
pub mod operations {
    use super::{Declared, Observed, Operation};
    use crate::event::{self, Typed};

    pub const ACTOR: &str = event::LEDGER_ACTOR;

    pub const LEDGER_CREATED: Operation<Observed> = Operation::new(event::LedgerCreated::OPERATION);
    pub const RUN_STARTED: Operation<Observed> = Operation::new(event::RunStarted::OPERATION);
    pub const RUN_STOPPED: Operation<Observed> = Operation::new(event::RunStopped::OPERATION);
    pub const GAP: Operation<Observed> = Operation::new(event::Gap::OPERATION);
    pub const ABANDONED: Operation<Observed> = Operation::new(event::Abandoned::OPERATION);
    pub const ERASURE: Operation<Observed> = Operation::new(event::Erasure::OPERATION);
    pub const EXPORT: Operation<Observed> = Operation::new(event::Export::OPERATION);
    pub const FINALIZE: Operation<Observed> = Operation::new(event::Finalize::OPERATION);
    pub const TRANSFER_SENT: Operation<Observed> = Operation::new(event::TransferSent::OPERATION);
    pub const TRANSFER_RECEIVED: Operation<Observed> = Operation::new(event::TransferReceived::OPERATION);
    pub const RECORD: Operation<Declared> = Operation::new(event::Declaration::OPERATION);
    pub const SOURCE: Operation<Declared> = Operation::new(event::Source::OPERATION);
    pub const MCP_RECEIVED: Operation<Observed> = Operation::new(event::McpReceived::OPERATION);
}
