//! Records the two open-ended byte streams that follow a `101` or a `CONNECT`.

use tapstone_core::{
    Artifact, Moment,
    event::{self, Omitted, StreamClosed, StreamPiece, Typed},
};
use tapstone_relay::{Carried, Direction, Failure};

use crate::{
    collect::Contents,
    exchange::{Interruption, OpenExchange},
    outbox::PendingEvent,
    piece::PieceBuffer,
};

impl OpenExchange<'_> {
    /// Adds bytes to the current piece, and returns its event if the piece is then full.
    pub fn streamed(&mut self, direction: Direction, at: Moment, bytes: &[u8]) -> Option<PendingEvent> {
        let since = self.since(at);
        let memory = self.memory;
        let stream = self.stream.as_mut().filter(|stream| stream.omitted.is_none())?;
        let piece = stream.piece.get_or_insert_with(|| PieceBuffer::new(memory, at));
        piece.push(direction as usize, since, bytes);
        if piece.is_full() { self.stream_piece(at) } else { None }
    }

    /// Returns the event for the bytes since the last piece, if there are any.
    pub fn stream_piece(&mut self, at: Moment) -> Option<PendingEvent> {
        let piece = self.stream.as_mut()?.piece.take()?;
        let mut contents = Contents::default();
        let ([sent, received], order) = piece.finish(&mut contents);
        let event = StreamPiece { sent: Some(sent), received: Some(received), order: Some(order) };
        Some(self.conclude(event.entry(at), Ok(None), contents, at))
    }

    /// Returns the stream's last event. Any last piece must have been taken. `whole` has each direction's digest.
    pub fn close(
        &mut self,
        at: Moment,
        carried: Option<Carried>,
        whole: [Artifact; 2],
        how: Result<Option<Failure>, Interruption>,
    ) -> Option<PendingEvent> {
        let omitted = self.stream.take()?.omitted;
        let carried =
            carried.unwrap_or(if omitted == Some(Omitted::Tunnel) { Carried::Opaque } else { Carried::Upgraded });
        let mut closed = StreamClosed {
            carried: Some(event::Carried::from_word(carried.word())),
            elapsed: Some(self.since(at)),
            certificate: self.certificate,
            ..Default::default()
        };
        if matches!(carried, Carried::Opaque | Carried::Upgraded) {
            [closed.sent, closed.received] = whole.map(Some);
            closed.omitted = omitted;
        }
        self.is_unread_tunnel = carried == Carried::Opaque;
        Some(self.conclude(closed.entry(at), how, Contents::default(), at))
    }
}
