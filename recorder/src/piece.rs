//! Some bytes of streams that have no end in sight, with the order in which they came.

use std::time::Duration;

use tapstone_core::Artifact;

use crate::collect::{Collector, Contents, Room};

/// A piece is written when it is this large, or this old.
const PIECE_BYTES: u64 = 256 << 10;
pub(crate) const PIECE_AGE: Duration = Duration::from_secs(1);

pub(crate) struct Piece<'a, const STREAMS: usize> {
    bytes: [Collector<'a>; STREAMS],
    /// A line for each read: `[microseconds, stream, byte count]`.
    order: Collector<'a>,
}

/// What adding bytes did to the unwritten piece.
pub(crate) enum Growth {
    Unremarkable,
    Started,
    Full,
}

impl<'a, const STREAMS: usize> Piece<'a, STREAMS> {
    pub fn new(room: &'a Room<'a>) -> Self {
        Self { bytes: std::array::from_fn(|_| Collector::beside_body(room)), order: Collector::beside_body(room) }
    }

    pub fn push(&mut self, stream: usize, micros: u64, bytes: &[u8]) -> Growth {
        let is_new = self.order.count() == 0;
        self.bytes[stream].push(bytes);
        self.order.push(format!("[{micros},{stream},{}]\n", bytes.len()).as_bytes());
        match self.bytes.iter().chain([&self.order]).map(Collector::count).sum() {
            PIECE_BYTES.. => Growth::Full,
            _ if is_new => Growth::Started,
            _ => Growth::Unremarkable,
        }
    }

    /// The artifact of each stream, and that of their order.
    pub fn finish(self, contents: &mut Contents) -> ([Artifact; STREAMS], Artifact) {
        let streams = self.bytes.map(|bytes| contents.add(bytes.finish()));
        (streams, contents.add(self.order.finish()))
    }
}
