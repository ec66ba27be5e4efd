//! What a pack or a record says about one artifact, as bytes that sort by artifact and then by place in the chain.

use tapstone_core::{Id, Tag};

use crate::sorter::Sorter;

const ENCODED_BYTES: usize = 32 + 5 * 8;

pub(crate) type Mentions = Sorter<ENCODED_BYTES>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MentionKind {
    /// A pack or object holds the artifact, intact.
    Stored,
    /// A record names the artifact as kept.
    Kept,
    Erased,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Mention {
    pub id: Id,
    pub kind: MentionKind,
    pub len: u64,
    /// Counts the mentions by records from 1, since a damaged chain's `seq` need not rise. It is 0 for a stored artifact.
    pub order: u64,
    pub seq: u64,
    pub exchange: Option<Tag>,
    /// The number that stands for the record's operation and the artifact's role.
    pub name: u32,
}

impl Mention {
    pub fn stored(id: Id, len: u64) -> Self {
        Self { id, kind: MentionKind::Stored, len, order: 0, seq: 0, exchange: None, name: 0 }
    }

    pub fn encode(&self) -> [u8; ENCODED_BYTES] {
        let flags = u64::from(self.name) << 8 | u64::from(self.exchange.is_some()) << 2 | self.kind as u64;
        let numbers = [self.order, self.len, self.seq, self.exchange.map_or(0, |tag| tag.0), flags];
        let mut bytes = [0; ENCODED_BYTES];
        bytes[..32].copy_from_slice(&self.id.0);
        bytes[32..].copy_from_slice(numbers.map(u64::to_be_bytes).as_flattened());
        bytes
    }

    pub fn decode(bytes: &[u8; ENCODED_BYTES]) -> Self {
        let number = |at: usize| u64::from_be_bytes(std::array::from_fn(|byte| bytes[32 + 8 * at + byte]));
        let [order, len, seq, exchange, flags] = std::array::from_fn(number);
        let kind = match flags & 3 {
            0 => MentionKind::Stored,
            1 => MentionKind::Kept,
            _ => MentionKind::Erased,
        };
        let exchange = (flags & 4 != 0).then_some(Tag(exchange));
        Self { id: Id(std::array::from_fn(|at| bytes[at])), kind, len, order, seq, exchange, name: (flags >> 8) as u32 }
    }
}
