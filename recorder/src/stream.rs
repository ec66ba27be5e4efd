//! What follows a `101` or a `CONNECT`: two directions of bytes with no end in sight.

use tapstone_core::{
    Artifact, Hasher, Moment, Retention,
    event::{self, Omitted, StreamClosed, StreamPiece, Typed},
};
use tapstone_proxy::{Carried, Direction, Failure};

use crate::{
    backlog::Pending,
    collect::Contents,
    exchange::{Exchange, Interruption},
    piece::{Growth, Piece},
};

pub(crate) struct Stream<'a> {
    omitted: Option<Omitted>,
    /// By [`Direction`].
    whole: [Hasher; 2],
    piece: Option<Piece<'a, 2>>,
}

impl Stream<'_> {
    pub fn new(omitted: Option<Omitted>) -> Self {
        Self { omitted, whole: Default::default(), piece: None }
    }
}

impl Exchange<'_> {
    pub fn streamed(&mut self, direction: Direction, at: Moment, bytes: &[u8]) -> Growth {
        let (since, room) = (self.since(at), self.room);
        let Some(stream) = &mut self.stream else { return Growth::Unremarkable };
        stream.whole[direction as usize].update(bytes);
        if stream.omitted.is_some() {
            return Growth::Unremarkable;
        }
        stream.piece.get_or_insert_with(|| Piece::new(room)).push(direction as usize, since, bytes)
    }

    /// The event for the bytes since the last piece, if there are any.
    pub fn piece(&mut self, at: Moment) -> Option<Pending> {
        let piece = self.stream.as_mut()?.piece.take()?;
        let mut contents = Contents::default();
        let ([sent, received], order) = piece.finish(&mut contents);
        let mut event = StreamPiece::default();
        event.sent = Some(sent);
        event.received = Some(received);
        event.order = Some(order);
        Some(self.conclude(event.entry(at), Ok(None), contents, at))
    }

    /// The stream's ending. Any last piece must have been taken.
    pub fn close(
        &mut self,
        at: Moment,
        carried: Option<Carried>,
        how: Result<Option<Failure>, Interruption>,
    ) -> Option<Pending> {
        let Stream { omitted, whole, .. } = *self.stream.take()?;
        let carried =
            carried.unwrap_or(if omitted == Some(Omitted::Tunnel) { Carried::Opaque } else { Carried::Upgraded });
        let mut closed = StreamClosed::default();
        closed.carried = Some(event::Carried::from_word(carried.word()));
        closed.elapsed = Some(self.since(at));
        closed.certificate = self.certificate;
        if matches!(carried, Carried::Opaque | Carried::Upgraded) {
            let digest =
                |all: Hasher| Some(Artifact { id: all.id(), len: all.count(), retention: Retention::DigestOnly });
            [closed.sent, closed.received] = whole.map(digest);
            closed.omitted = omitted;
        }
        let mut event = self.conclude(closed.entry(at), how, Contents::default(), at);
        event.summary.iter_mut().for_each(|summary| summary.is_unread_tunnel = carried == Carried::Opaque);
        Some(event)
    }
}
