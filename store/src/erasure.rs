//! What an erasure is to delete, and what its record is to say.

use std::collections::HashSet;

use tapstone_core::{Anchor, Artifact, Id, Tag};

use crate::PackName;

#[derive(Clone, Debug, Default)]
pub struct Erasure {
    /// The ledger's head when the erasure was planned.
    pub planned_at: Option<Anchor>,
    pub reason: &'static str,
    pub artifacts: Vec<Artifact>,
    /// Those of `artifacts` and `lingering` that the erasure's record must not name. If no line names one, its hash would
    /// confirm a guess at it. If one is damaged, naming it would excuse the damage.
    pub unnamed: HashSet<Id>,
    /// The exchanges that lose content.
    pub exchanges: Vec<Tag>,
    /// Artifacts that an earlier, interrupted erasure did not get to delete.
    pub lingering: Vec<Id>,
    /// The exchanges that the erasure is aimed at.
    pub chosen: Vec<Tag>,
    /// The links between the calls of the affected conversations, in the form of [`tapstone_core::event::Erasure::links`].
    pub links: Vec<[Tag; 3]>,
    /// Which exchange uses which artifact. The number is an index into [`Erasure::artifacts`].
    pub uses: Vec<(Tag, u32)>,
    /// The packs that are known to hold none of the artifacts, and so are not read.
    pub unaffected: HashSet<PackName>,
    /// No artifact that is stored in chunks goes. Otherwise no pack with a chunk or a recipe may be `unaffected`.
    pub keeps_chunks: bool,
    /// Some of the artifacts are damaged, and may be among the bytes of any pack that cannot be read.
    pub takes_damage: bool,
    /// Some of `lingering` are left from an eviction.
    pub finishes_eviction: bool,
}
