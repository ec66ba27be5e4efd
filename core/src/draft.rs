//! Events on their way into the ledger.

use std::marker::PhantomData;

use crate::{EvidenceClass, Fact, Id, Moment, Retention, Status, Tag};

/// An evidence class as a type, so that the compiler keeps the classes apart.
pub trait Class {
    const CLASS: EvidenceClass;
}

/// Seen first-hand by the recorder.
pub enum Observed {}
/// Said by somebody else.
pub enum Declared {}

impl Class for Observed {
    const CLASS: EvidenceClass = EvidenceClass::Observed;
}

impl Class for Declared {
    const CLASS: EvidenceClass = EvidenceClass::Declared;
}

/// A kind of event. Its class is fixed where it is defined.
pub struct Operation<C> {
    pub name: &'static str,
    class: PhantomData<C>,
}

impl<C> Operation<C> {
    pub const fn new(name: &'static str) -> Self {
        Self { name, class: PhantomData }
    }
}

/// A value that a party to the traffic stated. Only a DECLARED event takes one:
///
/// ```
/// # use tapstone_core::*;
/// const SAID: Operation<Declared> = Operation::new("said");
/// Draft::new(SAID, "reader", Moment::default()).claim("tokens", Claim::new(7u64));
/// ```
/// ```compile_fail
/// # use tapstone_core::*;
/// const SEEN: Operation<Observed> = Operation::new("seen");
/// Draft::new(SEEN, "reader", Moment::default()).claim("tokens", Claim::new(7u64));
/// ```
/// ```compile_fail
/// # use tapstone_core::*;
/// const SEEN: Operation<Observed> = Operation::new("seen");
/// Draft::new(SEEN, "reader", Moment::default()).fact("tokens", Claim::new(7u64));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim(Fact);

impl Claim {
    pub fn new(value: impl Into<Fact>) -> Self {
        Self(value.into())
    }
}

/// Bytes that an event refers to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Artifact {
    pub id: Id,
    pub len: u64,
    pub retention: Retention,
}

impl Artifact {
    pub fn of(bytes: &[u8]) -> Self {
        Self { id: Id::of(bytes), len: bytes.len() as u64, retention: Retention::Content }
    }
}

/// An event of class `C` being described.
#[must_use]
pub struct Draft<C>(Entry, PhantomData<C>);

/// A finished [`Draft`]. Its class can no longer be chosen.
#[derive(Clone, Debug)]
pub struct Entry {
    pub(crate) class: EvidenceClass,
    pub(crate) operation: &'static str,
    pub(crate) actor: &'static str,
    pub(crate) status: Status,
    pub(crate) at: Moment,
    pub(crate) facts: Vec<(&'static str, Fact)>,
    /// The first `inputs` are the event's inputs, the rest its outputs.
    pub(crate) artifacts: Vec<(&'static str, Artifact)>,
    pub(crate) inputs: usize,
    pub(crate) relation: &'static str,
    pub(crate) exchange: Option<Tag>,
    pub(crate) ends: bool,
}

impl<C: Class> Draft<C> {
    pub fn new(operation: Operation<C>, actor: &'static str, at: Moment) -> Self {
        let entry = Entry {
            class: C::CLASS,
            operation: operation.name,
            actor,
            status: Status::Recorded,
            at,
            facts: Vec::with_capacity(16),
            artifacts: Vec::new(),
            inputs: 0,
            relation: "follows",
            exchange: None,
            ends: false,
        };
        Self(entry, PhantomData)
    }

    pub fn status(mut self, status: Status) -> Self {
        self.0.status = status;
        self
    }

    /// Adds something that the recorder knows itself.
    pub fn fact(mut self, key: &'static str, value: impl Into<Fact>) -> Self {
        self.0.facts.push((key, value.into()));
        self
    }

    /// As [`Self::fact`], leaving the key out when there is no value.
    pub fn fact_if(self, key: &'static str, value: Option<impl Into<Fact>>) -> Self {
        match value {
            Some(value) => self.fact(key, value),
            None => self,
        }
    }

    pub fn input(mut self, role: &'static str, artifact: impl Into<Option<Artifact>>) -> Self {
        if let Some(artifact) = artifact.into() {
            self.0.artifacts.insert(self.0.inputs, (role, artifact));
            self.0.inputs += 1;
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

impl Entry {
    /// Makes this an event of `exchange`, and its last if `ends`.
    #[must_use]
    pub fn within(self, exchange: Tag, ends: bool) -> Self {
        Self { exchange: Some(exchange), ends, ..self }
    }

    pub fn set_ends(&mut self, ends: bool) {
        self.ends = ends;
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
