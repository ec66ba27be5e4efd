//! The events and errors that the HTTP/2 watcher reports.

use crate::{Carried, Direction, Ending, Failure, Part};

/// Why the rest of a connection cannot be followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FollowError {
    #[error("{0}")]
    Invalid(&'static str),
    #[error("a head is over the limit of {0} bytes (max_head)")]
    HeadTooLarge(usize),
    #[error("over {MAX_STREAMS} streams are open at once")]
    TooManyStreams,
}

/// Something that happened on one stream.
#[derive(Debug)]
pub enum Event<'a> {
    Began {
        method: Option<String>,
        target: Vec<u8>,
        head: Vec<u8>,
        /// The server promised this request in order to push its response.
        is_pushed: bool,
    },
    Fields {
        direction: Direction,
        part: Part,
        text: Vec<u8>,
    },
    Body {
        direction: Direction,
        bytes: &'a [u8],
    },
    /// The body has reached its declared length, so its receiver may treat it as complete. Trailers may still follow.
    LengthReached(Direction),
    Ended {
        direction: Direction,
        ending: Ending,
    },
    /// Bytes of a granted `CONNECT`.
    Streamed {
        direction: Direction,
        bytes: &'a [u8],
    },
    HalfClosed,
    Closed {
        carried: Carried,
        failure: Option<Failure>,
    },
    /// The watcher has dropped the stream, and will report nothing more about it.
    Removed,
}

pub(super) const MAX_STREAMS: usize = 10_000;
