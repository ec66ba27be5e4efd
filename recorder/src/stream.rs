//! What follows a `101` or a `CONNECT`: two directions of bytes with no end in sight.

use tapstone_adapters::http;
use tapstone_core::{Artifact, Draft, Hasher, Moment, Retention};
use tapstone_proxy::{Carried, Direction, Failure};

use crate::{
    backlog::Pending,
    collect::{Contents, Omitted},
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
        let (piece, mut contents) = (self.stream.as_mut()?.piece.take()?, Contents::default());
        let draft = piece.add_to(Draft::new(http::PIECE, http::ACTOR, at), ["sent", "received"], &mut contents);
        let draft = self.conclude(draft, Ok(None), &mut contents);
        Some(self.event(draft, contents, at))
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
        let mut draft = Draft::new(http::CLOSED, http::ACTOR, at)
            .fact("carried", carried.word())
            .fact("elapsed", self.since(at))
            .fact_if("certificate", self.certificate);
        if matches!(carried, Carried::Opaque | Carried::Upgraded) {
            let [sent, received] =
                whole.map(|all| Artifact { id: all.id(), len: all.count(), retention: Retention::DigestOnly });
            draft =
                draft.fact_if("omitted", omitted.map(Omitted::word)).output("sent", sent).output("received", received);
        }
        let mut contents = Contents::default();
        let draft = self.conclude(draft, how, &mut contents);
        let mut event = self.event(draft, contents, at);
        event.summary.iter_mut().for_each(|summary| summary.is_unread_tunnel = carried == Carried::Opaque);
        Some(event)
    }
}
