//! Decodes an upgraded connection into WebSocket messages.

use tapstone_adapters::{
    http::{
        Head,
        websocket::{Decoder, Message},
    },
    model::{SocketCall, SocketCalls},
    secrets::Redactor,
};
use tapstone_core::{Artifact, event::StreamPiece};

use super::{Reader, record_cursor::RecordCursor};
use crate::{
    Error,
    rows::{Detail, Direction, unless_erased},
};

const BYTES_MASKED_TOGETHER: usize = 1 << 20;

#[derive(Clone, Debug)]
pub struct SocketMessage {
    pub side: Direction,
    /// The time from the start of the exchange to the message's last byte.
    pub after_micros: u64,
    /// The message, or why the rest of this direction cannot be decoded.
    pub message: Result<Message, String>,
}

/// The decoding state of both directions of one connection.
struct Connection {
    /// A decoder for each of [`Direction::BOTH`]. `None` once the rest of that direction cannot be decoded.
    decoders: [Option<Decoder>; 2],
    after_micros: u64,
}

impl Connection {
    /// Decodes the bytes of one read in one direction, and returns whether `visit` wants more.
    fn feed<E>(
        &mut self,
        index: usize,
        bytes: &[u8],
        visit: &mut impl FnMut(SocketMessage) -> Result<bool, E>,
    ) -> Result<bool, E> {
        let Some(decoder) = &mut self.decoders[index] else { return Ok(true) };
        decoder.feed(bytes);
        while let Some(message) = self.decoders[index].as_mut().and_then(|it| it.next_message().transpose()) {
            if message.is_err() {
                self.decoders[index] = None;
            }
            if !visit(self.message(index, message.map_err(|error| error.to_string())))? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn message(&self, index: usize, message: Result<Message, String>) -> SocketMessage {
        SocketMessage { side: Direction::BOTH[index], after_micros: self.after_micros, message }
    }
}

/// Returns the protocols that an upgrade names, in lower case. Under `--headers names` each is empty.
pub(crate) fn upgrade_protocols(reader: &mut Reader, detail: &Detail) -> Result<Vec<Vec<u8>>, Error> {
    let is_http2 = detail.entry.as_exchange().is_some_and(|exchange| exchange.status != Some(101));
    // The line `:protocol: websocket` reads as a field with no name.
    let (direction, field) = if is_http2 { (Direction::Request, "") } else { (Direction::Response, "upgrade") };
    let Some(message) = detail.message(direction) else { return Ok(Vec::new()) };
    let head = unless_erased(reader.content(message.head))?.unwrap_or_default();
    let name = |value: &[u8]| value.strip_prefix(b"protocol: ").unwrap_or(value).to_ascii_lowercase();
    Ok(Head(&head).values(field).map(name).collect())
}

/// Returns whether the exchange is a WebSocket whose messages can be decoded from the start.
pub fn is_websocket(reader: &mut Reader, detail: &Detail) -> Result<bool, Error> {
    let Some(exchange) = detail.entry.as_exchange().filter(|exchange| exchange.is_upgraded()) else {
        return Ok(false);
    };
    if !upgrade_protocols(reader, detail)?.iter().any(|name| name.is_empty() || name == b"websocket") {
        return Ok(false);
    }
    if exchange.erased.is_none() {
        return Ok(true);
    }
    let mut records = RecordCursor::new(detail);
    while let Some(record) = records.next(reader)? {
        if let Some(first) = record.get::<StreamPiece>() {
            return Ok(piece_bytes(reader, &first)?.is_some());
        }
    }
    Ok(false)
}

/// Visits the messages of both directions in the order in which they were completed, with their secrets masked. Returns
/// false if the exchange is not a WebSocket.
pub fn socket_messages<E: From<Error>>(
    reader: &mut Reader,
    detail: &Detail,
    mut visit: impl FnMut(SocketMessage) -> Result<(), E>,
) -> Result<bool, E> {
    socket_messages_while(reader, detail, |message| visit(message).map(|()| true))
}

/// Works as [`socket_messages`], until `visit` returns false.
pub fn socket_messages_while<E: From<Error>>(
    reader: &mut Reader,
    detail: &Detail,
    mut visit: impl FnMut(SocketMessage) -> Result<bool, E>,
) -> Result<bool, E> {
    let redactor = reader.redactor.clone();
    let mut batch = Vec::new();
    let mut size = 0;
    let mut goes_on = true;
    let mut flush = |batch: &mut Vec<SocketMessage>| {
        for direction in Direction::BOTH {
            redact_together(batch, direction, &redactor);
        }
        for message in batch.drain(..) {
            goes_on = goes_on && visit(message)?;
        }
        Ok::<_, E>(goes_on)
    };
    let is_socket = each_socket_message(reader, detail, |_, message| {
        size += size_of::<SocketMessage>() + message.message.as_ref().map_or(0, |message| message.payload.len());
        batch.push(message);
        if size < BYTES_MASKED_TOGETHER {
            return Ok(true);
        }
        size = 0;
        flush(&mut batch)
    })?;
    flush(&mut batch).map(|_| is_socket)
}

/// Masks one direction's messages as one text, since a model sends a key back a few characters per message.
fn redact_together(batch: &mut [SocketMessage], direction: Direction, redactor: &Redactor) {
    const SEPARATOR: u8 = 0x1e;
    let in_direction =
        batch.iter_mut().filter(|found| found.side == direction).filter_map(|found| found.message.as_mut().ok());
    let (mut texts, others): (Vec<_>, Vec<_>) =
        in_direction.partition(|it| it.kind == "text" && !it.payload.contains(&SEPARATOR));
    let joined = texts.iter().map(|message| &message.payload[..]).collect::<Vec<_>>().join(&SEPARATOR);
    let masked = redactor.bytes(&joined);
    let mut payloads = masked.split(|&byte| byte == SEPARATOR);
    for message in &mut texts {
        message.payload = payloads.next().unwrap_or_default().into();
    }
    for message in others {
        message.payload = redactor.bytes(&message.payload).into_owned();
    }
}

/// Visits the model calls that a WebSocket carries. Returns whether every message could be parsed as part of a call.
pub fn socket_calls<E: From<Error>>(
    reader: &mut Reader,
    detail: &Detail,
    mut visit: impl FnMut(&mut Reader, SocketCall) -> Result<(), E>,
) -> Result<bool, E> {
    let Some(mut calls) = detail.entry.as_exchange().and_then(|exchange| SocketCalls::at(exchange.path())) else {
        return Ok(false);
    };
    let is_socket = each_socket_message(reader, detail, |reader, found| {
        let after_micros = found.after_micros;
        match (found.message, found.side) {
            (Ok(Message { kind: "close" | "ping" | "pong", .. }), _) => {}
            (Ok(message), Direction::Request) => calls.sent(message.payload, after_micros),
            (Ok(message), Direction::Response) => {
                if let Some(call) = calls.received(message.payload, after_micros) {
                    visit(reader, call)?;
                }
            }
            (Err(_), _) => calls.miss(),
        }
        Ok::<_, E>(true)
    })?;
    calls.unfinished().try_for_each(|call| visit(reader, call))?;
    Ok(is_socket && !calls.has_unread())
}

/// Visits the messages unmasked, until `visit` returns false. Returns false if the exchange is not a WebSocket.
pub(crate) fn each_socket_message<E: From<Error>>(
    reader: &mut Reader,
    detail: &Detail,
    mut visit: impl FnMut(&mut Reader, SocketMessage) -> Result<bool, E>,
) -> Result<bool, E> {
    if !is_websocket(reader, detail)? {
        return Ok(false);
    }
    let mut both = Connection { decoders: [Some(Decoder::default()), Some(Decoder::default())], after_micros: 0 };
    let mut records = RecordCursor::new(detail);
    while let Some(record) = records.next(reader)? {
        let Some(piece) = record.get::<StreamPiece>() else { continue };
        let Some([sent, received, order]) = piece_bytes(reader, &piece)? else {
            visit(reader, both.message(0, Err("the next bytes were erased, or not kept".into())))?;
            return Ok(true);
        };
        let mut unread = [&sent[..], &received[..]];
        let reads = serde_json::Deserializer::from_slice(&order).into_iter::<(u64, usize, usize)>();
        for (micros, index, count) in reads.map_while(Result::ok).filter(|(_, index, _)| *index < 2) {
            both.after_micros = micros;
            let bytes = unread[index].split_off(..count).unwrap_or_default();
            if !both.feed(index, bytes, &mut |message| visit(reader, message))? {
                return Ok(true);
            }
        }
    }
    for index in (0..2).filter(|&index| both.decoders[index].as_ref().is_some_and(Decoder::is_midway)) {
        if !visit(reader, both.message(index, Err("the bytes stop within a message".into())))? {
            break;
        }
    }
    Ok(true)
}

/// Returns a piece's sent bytes, its received bytes, and the order of the reads. `None` if any of the three is gone.
fn piece_bytes(reader: &mut Reader, piece: &StreamPiece) -> Result<Option<[Vec<u8>; 3]>, Error> {
    let mut read = |artifact: Option<Artifact>| artifact.map_or(Ok(Vec::new()), |artifact| reader.content(artifact));
    unless_erased(read(piece.sent).and_then(|sent| Ok([sent, read(piece.received)?, read(piece.order)?])))
}
