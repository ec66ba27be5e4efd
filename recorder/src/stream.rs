//! What follows a `101` or a `CONNECT`: two directions of bytes with no end in sight.

use std::time::Duration;

use tapstone_adapters::http;
use tapstone_core::{Artifact, Draft, Hasher, Moment, Retention};
use tapstone_proxy::{Carried, Direction, Failure};

use crate::{
    backlog::Pending,
    collect::{Collector, Contents, Omitted},
    exchange::{Exchange, Interruption},
};

/// A piece is written when it is this large, or this old.
const PIECE_BYTES: u64 = 256 << 10;
pub(crate) const PIECE_AGE: Duration = Duration::from_secs(1);

pub(crate) struct Stream<'a> {
    omitted: Option<Omitted>,
    /// By [`Direction`].
    whole: [Hasher; 2],
    piece: Option<Piece<'a>>,
}

struct Piece<'a> {
    bytes: [Collector<'a>; 2],
    /// A line for each read: `[microseconds since the exchange began, direction, byte count]`.
    order: Collector<'a>,
}

/// What adding bytes did to the unwritten piece.
#[derive(PartialEq, Eq)]
pub(crate) enum Growth {
    Unremarkable,
    Started,
    Full,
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
        let (is_new, collector) = (stream.piece.is_none(), || Collector::beside_body(room));
        let piece = stream.piece.get_or_insert_with(|| Piece { bytes: [collector(), collector()], order: collector() });
        piece.bytes[direction as usize].push(bytes);
        piece.order.push(format!("[{since},{},{}]\n", direction as u8, bytes.len()).as_bytes());
        match piece.bytes.iter().chain([&piece.order]).map(Collector::count).sum() {
            PIECE_BYTES.. => Growth::Full,
            _ if is_new => Growth::Started,
            _ => Growth::Unremarkable,
        }
    }

    /// The event for the bytes since the last piece, if there are any.
    pub fn piece(&mut self, at: Moment) -> Option<Pending> {
        let Piece { bytes: [sent, received], order } = self.stream.as_mut()?.piece.take()?;
        let mut contents = Contents::default();
        let draft = Draft::new(http::PIECE, http::ACTOR, at)
            .output("sent", contents.add(sent.finish()))
            .output("received", contents.add(received.finish()))
            .output("order", contents.add(order.finish()));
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
        let mut draft =
            Draft::new(http::CLOSED, http::ACTOR, at).fact("carried", carried.word()).fact("elapsed", self.since(at));
        if matches!(carried, Carried::Opaque | Carried::Upgraded) {
            let [sent, received] =
                whole.map(|all| Artifact { id: all.id(), len: all.count(), retention: Retention::DigestOnly });
            draft =
                draft.fact_if("omitted", omitted.map(Omitted::word)).output("sent", sent).output("received", received);
        }
        let mut contents = Contents::default();
        let draft = self.conclude(draft, how, &mut contents);
        Some(self.event(draft, contents, at))
    }
}
