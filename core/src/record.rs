//! An event that was read back from a ledger.

use crate::{
    Anchor, Artifact, EvidenceClass, Facts, Id, Micros, Place, Status, Tag, block::Salt, chain::Link,
    new_event::default_actor, provenance::Event, words::Role,
};

/// One event of a line, with what that line says of it. Operations and facts that this version does
/// not know are kept as they are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub link: Link,
    pub operation: String,
    pub class: EvidenceClass,
    pub status: Status,
    pub time: Micros,
    /// The event's inputs, then its outputs.
    pub artifacts: Vec<Artifact>,
    /// How many of the artifacts are inputs.
    pub inputs: usize,
    pub facts: Facts,
    pub(crate) roles: Vec<Role>,
    pub(crate) run: Option<Tag>,
    pub(crate) session: Option<String>,
    pub(crate) exchange: Option<Tag>,
    pub(crate) ends: bool,
    pub(crate) watermark: Option<Micros>,
    pub(crate) form: Form,
}

/// What only one kind of line says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    /// Formats 1 and 2 state the PROVENANCE event and its identity.
    Old(Box<(Id, Event)>),
    /// Format 3 has what it takes to derive them.
    Short {
        actor: Option<String>,
        mono: u64,
        is_first: bool,
        /// The line's detail block, if this event has artifacts in it.
        block: Option<Artifact>,
        /// The block's salt, once the block has been read.
        salt: Option<Salt>,
    },
}

impl Record {
    pub fn anchor(&self) -> Anchor {
        self.link.anchor
    }

    pub fn actor(&self) -> &str {
        match &self.form {
            Form::Old(stated) => &stated.1.actor,
            Form::Short { actor, .. } => actor.as_deref().unwrap_or(default_actor(&self.operation)),
        }
    }

    pub fn run(&self) -> Option<Tag> {
        self.run
    }

    pub fn session(&self) -> Option<&str> {
        self.session.as_deref()
    }

    pub fn exchange(&self) -> Option<Tag> {
        self.exchange
    }

    /// Returns the exchange that the record belongs to, or else its run.
    pub fn owner(&self) -> Option<Tag> {
        self.exchange.or(self.run)
    }

    /// Returns whether no earlier event belongs to the same exchange.
    pub fn is_first(&self) -> bool {
        match &self.form {
            Form::Old(stated) => stated.1.relationships.is_empty(),
            Form::Short { is_first, .. } => *is_first,
        }
    }

    /// Returns whether this is the last event of its exchange.
    pub fn ends(&self) -> bool {
        self.ends
    }

    /// Returns the watermark: every exchange of this run that began before that time has a line, or lies in a gap.
    pub fn watermark(&self) -> Option<Micros> {
        self.watermark
    }

    /// Returns the PROVENANCE event and its identity, if the line states them, as formats 1 and 2 do.
    pub fn stated(&self) -> Option<&(Id, Event)> {
        if let Form::Old(stated) = &self.form { Some(stated) } else { None }
    }

    /// Returns the detail block that lists the event's artifacts. Without one, the line itself names them.
    pub fn block(&self) -> Option<Artifact> {
        if let Form::Short { block, .. } = self.form { block } else { None }
    }

    /// Returns each artifact with its role.
    pub fn roles(&self) -> impl Iterator<Item = (&Role, Artifact)> {
        self.roles.iter().zip(self.artifacts.iter().copied())
    }

    /// Returns the artifacts that have a place of their own in the ledger's files, including the detail block.
    pub fn members(&self) -> impl Iterator<Item = (&Role, Artifact)> {
        let own = self.roles().filter(|(_, artifact)| artifact.place == Place::Own);
        own.chain(self.block().map(|block| (&Role::DetailBlock, block)))
    }
}
