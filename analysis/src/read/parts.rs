//! Fetches as much of a message as the ledger has: all of it, or the pieces of a message that is still arriving or
//! whose recorder was killed.

use std::io::{self, BufReader, Cursor, Read, Write};

use tapstone_adapters::{
    http::{coding::Coding, framing},
    model::MAX_READ_IN_FULL,
    secrets::MAX_SECRET_LEN,
    text::{Decoded, Extent, Unread, decode},
};
use tapstone_core::{
    Artifact, Record,
    event::{self, Omitted, RequestPiece, ResponsePiece},
};

use super::{Reader, record_cursor::RecordCursor};
use crate::{
    Error,
    rows::{Detail, Direction, HttpMessage},
};

/// The artifacts that make up a message, as far as it was kept.
#[derive(Clone, Debug)]
pub struct MessageParts {
    pub head: Artifact,
    /// The parts of the body, in order. A message that has ended has a single part.
    pub body: Vec<Artifact>,
    /// The framing of each part of the body, or empty.
    pub framing: Vec<Artifact>,
    pub codings: Vec<Coding>,
    pub masked: bool,
    /// The head is HTTP/2's fields written as lines, and not bytes from the wire.
    pub is_decoded: bool,
    /// Why only the hash of the body was kept.
    pub omitted: Option<Omitted>,
    /// The message has only pieces and no final event, so more bytes may have passed or may yet come.
    pub is_unfinished: bool,
}

/// Reads several artifacts as one stream, and opens each when it is reached.
struct Joined<'a> {
    reader: &'a mut Reader,
    current: Box<dyn Read + Send>,
    rest: std::slice::Iter<'a, Artifact>,
}

impl MessageParts {
    /// Returns the body's length, unless an erasure took that too.
    pub fn known_body_len(&self) -> Option<u64> {
        self.body.iter().all(|part| part.known().is_some()).then(|| self.body_len())
    }

    /// Returns the body's length. Where that is unknown it is not 0, so that nobody takes the body for an empty one.
    pub fn body_len(&self) -> u64 {
        self.body.iter().map(|part| part.len).fold(0, u64::saturating_add)
    }

    pub fn of(message: HttpMessage, is_unfinished: bool) -> Self {
        let HttpMessage { head, body, framing, codings, masked, is_decoded, omitted, .. } = message;
        let framing = Vec::from_iter(framing);
        Self { head, body: vec![body], framing, codings, masked, is_decoded, omitted, is_unfinished }
    }

    /// Adds `record` to `pieces` if it is a piece of the message in this direction.
    pub(crate) fn add_piece(pieces: &mut Option<Self>, record: &Record, direction: Direction) {
        let piece: Option<event::Message> = match direction {
            Direction::Request => record.get::<RequestPiece>().map(|piece| piece.request.message),
            Direction::Response => record.get::<ResponsePiece>().map(|piece| piece.response.message),
        };
        match (piece, pieces.as_mut()) {
            (Some(piece), Some(pieces)) => {
                pieces.body.extend(piece.body);
                pieces.framing.extend(piece.framing);
            }
            (Some(first), None) => *pieces = HttpMessage::of(first).map(|first| Self::of(first, true)),
            (None, _) => {}
        }
    }
}

impl Reader {
    /// Returns the parts of the request or the response, or `None` if not even its head was kept.
    pub fn parts(&mut self, detail: &Detail, direction: Direction) -> Result<Option<MessageParts>, Error> {
        if detail.event(direction).is_some() || detail.entry.as_exchange().is_none() {
            return Ok(detail.message(direction).map(|message| MessageParts::of(message, false)));
        }
        let mut pieces = None;
        let mut records = RecordCursor::new(detail);
        while let Some(record) = records.next(self)? {
            MessageParts::add_piece(&mut pieces, &record, direction);
        }
        Ok(pieces)
    }

    /// Opens the artifacts as one stream. Fails at once if any is erased or damaged, so that no hole goes unseen.
    pub fn open_joined<'a>(&'a mut self, artifacts: &'a [Artifact]) -> Result<Box<dyn Read + 'a>, Error> {
        if let [only] = artifacts {
            return Ok(self.open_content(*only)?);
        }
        for &artifact in artifacts {
            self.open_content(artifact)?;
        }
        Ok(Box::new(Joined { reader: self, current: Box::new(io::empty()), rest: artifacts.iter() }))
    }

    /// Returns up to `limit` bytes of a body without its content coding.
    pub fn decoded_parts(&mut self, parts: &MessageParts, limit: u64) -> Result<Decoded, Error> {
        Ok(decode(self.open_joined(&parts.body)?, &parts.codings, limit))
    }

    /// Returns up to `limit` bytes of a body for display: without its content coding, and with its secrets masked.
    pub fn shown_body(&mut self, parts: &MessageParts, limit: u64) -> Result<Decoded, Error> {
        let Decoded { bytes, mut extent } = self.decoded_parts(parts, limit + MAX_SECRET_LEN as u64)?;
        let mut shown = self.redactor.bytes(&bytes).into_owned();
        if bytes.len().max(shown.len()) as u64 > limit {
            // Drop the bytes past the limit. They were read to recognise a secret, and may end inside another secret.
            shown.truncate(limit.min((shown.len() as u64 + limit).saturating_sub(bytes.len() as u64)) as usize);
            extent = Extent::Partial(Unread::TooLarge(limit));
        }
        Ok(Decoded { bytes: shown, extent })
    }

    /// Opens a body for parsing as a model call. Pieces are joined only until they exceed [`MAX_READ_IN_FULL`].
    pub(crate) fn stored_body(&mut self, parts: &MessageParts) -> Result<Box<dyn Read + Send>, Error> {
        if let [only] = parts.body[..] {
            return self.stored(only);
        }
        let mut joined = Vec::new();
        for piece in &parts.body {
            let room = (MAX_READ_IN_FULL + 1).saturating_sub(joined.len() as u64);
            self.stored(*piece)?.take(room).read_to_end(&mut joined)?;
        }
        Ok(Box::new(Cursor::new(joined)))
    }

    /// Writes the exact body of an unfinished message or, with `wire`, all that was kept of it.
    pub(crate) fn write_pieces(&mut self, pieces: &MessageParts, wire: bool, out: &mut dyn Write) -> Result<(), Error> {
        if !wire {
            return self.write_all(&pieces.body, out);
        }
        let head = self.content(pieces.head)?;
        for (body, framing) in pieces.body.iter().zip(&pieces.framing) {
            let framing = BufReader::new(self.open_content(*framing)?);
            framing::rebuild(&head, &mut self.open_content(*body)?, Some(framing), out)?;
        }
        Ok(())
    }
}

impl Read for Joined<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = self.current.read(buffer)?;
            if count > 0 || buffer.is_empty() {
                return Ok(count);
            }
            let Some(next) = self.rest.next() else { return Ok(0) };
            self.current = self.reader.open_content(*next).map_err(io::Error::other)?;
        }
    }
}
