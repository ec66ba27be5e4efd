//! Buffers open-ended streams, such as a WebSocket or a command's output, in pieces that keep the order of reads.

use tapstone_core::{Artifact, Moment, event::Omitted};

use crate::collect::{BodyMemory, Collector, Contents};

/// A piece is written when it has this many bytes, or is `PIECE_AGE` microseconds old.
const PIECE_BYTES: u64 = 256 << 10;
const PIECE_AGE: u64 = 1_000_000;

pub(crate) struct PieceBuffer<'a, const STREAMS: usize> {
    /// The monotonic time at which the piece must be written.
    pub due: u64,
    bytes: [Collector<'a>; STREAMS],
    /// A line for each read: `[microseconds, stream, byte count]`.
    order: Collector<'a>,
}

impl<'a, const STREAMS: usize> PieceBuffer<'a, STREAMS> {
    pub fn new(memory: &'a BodyMemory<'a>, at: Moment) -> Self {
        let bytes = std::array::from_fn(|_| Collector::new(memory));
        Self { due: at.mono + PIECE_AGE, bytes, order: Collector::new(memory) }
    }

    pub fn push(&mut self, stream: usize, micros: u64, bytes: &[u8]) {
        self.bytes[stream].push(bytes);
        self.order.push(format!("[{micros},{stream},{}]\n", bytes.len()).as_bytes());
    }

    pub fn is_full(&self) -> bool {
        self.bytes.iter().chain([&self.order]).map(Collector::count).sum::<u64>() >= PIECE_BYTES
    }

    /// Returns an artifact for each stream, and one for the order of their reads.
    pub fn finish(self, contents: &mut Contents) -> ([Artifact; STREAMS], Artifact) {
        let streams = self.bytes.map(|bytes| contents.add(bytes.finish()));
        (streams, contents.add(self.order.finish()))
    }
}

pub(crate) struct OpenStream<'a> {
    pub omitted: Option<Omitted>,
    pub piece: Option<PieceBuffer<'a, 2>>,
}

impl OpenStream<'_> {
    pub fn new(omitted: Option<Omitted>) -> Self {
        Self { omitted, piece: None }
    }

    pub fn piece_due(&self) -> Option<u64> {
        self.piece.as_ref().map(|piece| piece.due)
    }
}
