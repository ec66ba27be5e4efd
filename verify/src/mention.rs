//! What a pack or a record says about one artifact, as bytes that sort by artifact and then by place in the chain.
//! Detail blocks sort after all other artifacts, so that what is wrong with their content is known when they come.

use tapstone_core::{Id, Tag};

use crate::sorter::Sorter;

const ENCODED_BYTES: usize = 1 + 32 + 5 * 8;

pub(crate) type Mentions = Sorter<ENCODED_BYTES>;

/// The first half of a detail block's hash, which is enough to tell blocks apart.
pub(crate) type BlockKey = [u8; 16];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MentionKind {
    /// A pack or object holds the artifact, intact.
    Stored,
    /// A record names the artifact as kept.
    Kept(Reference),
    /// The record with this `seq` erases the artifact.
    Erased(u64),
    /// A stored detail block lists the artifact as kept.
    Listed(BlockKey),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Reference {
    pub seq: u64,
    pub exchange: Option<Tag>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Mention {
    pub id: Id,
    pub is_block: bool,
    pub kind: MentionKind,
    pub len: u64,
    /// Counts the mentions by records from 1, since a damaged chain's `seq` need not rise. A stored artifact has 0, and
    /// a listed one the highest number.
    pub order: u64,
    /// For a detail block, how many artifacts it lists. Otherwise the number that stands for an operation and a role.
    pub number: u32,
}

pub(crate) fn block_key(id: Id) -> BlockKey {
    std::array::from_fn(|at| id.0[at])
}

impl Mention {
    pub fn stored(id: Id, len: u64) -> Self {
        Self { id, is_block: false, kind: MentionKind::Stored, len, order: 0, number: 0 }
    }

    pub fn listed(id: Id, len: u64, block: Id) -> Self {
        Self { kind: MentionKind::Listed(block_key(block)), order: u64::MAX, ..Self::stored(id, len) }
    }

    pub fn encode(&self) -> [u8; ENCODED_BYTES] {
        let (kind, first, second) = match self.kind {
            MentionKind::Stored => (0, 0, 0),
            MentionKind::Kept(Reference { seq, exchange: None }) => (1, seq, 0),
            MentionKind::Kept(Reference { seq, exchange: Some(exchange) }) => (2, seq, exchange.0),
            MentionKind::Erased(seq) => (3, seq, 0),
            MentionKind::Listed(key) => (4, (u128::from_be_bytes(key) >> 64) as u64, u128::from_be_bytes(key) as u64),
        };
        let numbers = [self.order, self.len, first, second, u64::from(self.number) << 8 | kind];
        let mut bytes = [u8::from(self.is_block); ENCODED_BYTES];
        bytes[1..33].copy_from_slice(&self.id.0);
        bytes[33..].copy_from_slice(numbers.map(u64::to_be_bytes).as_flattened());
        bytes
    }

    pub fn decode(bytes: &[u8; ENCODED_BYTES]) -> Self {
        let number = |at: usize| u64::from_be_bytes(std::array::from_fn(|byte| bytes[33 + 8 * at + byte]));
        let [order, len, first, second, flags] = std::array::from_fn(number);
        let kind = match flags as u8 {
            0 => MentionKind::Stored,
            1 => MentionKind::Kept(Reference { seq: first, exchange: None }),
            2 => MentionKind::Kept(Reference { seq: first, exchange: Some(Tag(second)) }),
            3 => MentionKind::Erased(first),
            _ => MentionKind::Listed((u128::from(first) << 64 | u128::from(second)).to_be_bytes()),
        };
        let id = Id(std::array::from_fn(|at| bytes[1 + at]));
        Self { id, is_block: bytes[0] == 1, kind, len, order, number: (flags >> 8) as u32 }
    }
}
