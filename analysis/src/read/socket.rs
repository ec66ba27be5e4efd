//! An upgraded connection, read as WebSocket messages.

use tapstone_adapters::{
    http::{
        Head,
        websocket::{Decoder, Message},
    },
    model::{SocketCall, SocketCalls},
    secrets::Redactor,
};
use tapstone_core::{Artifact, event::StreamPiece};

use crate::{
    Error,
    read::Reader,
    rows::{Detail, Direction, unless_erased},
};

const BYTES_MASKED_TOGETHER: usize = 1 << 20;

#[derive(Clone, Debug)]
pub struct SocketMessage {
    pub side: Direction,
    /// This is the time from the start of the exchange to the message's last byte.
    pub after_micros: u64,
    /// Or why the rest of this direction cannot be read.
    pub message: Result<Message, String>,
}

/// Both directions of one connection, being read.
struct Connection {
    /// The decoders are kept by side. Absent once the rest of that direction cannot be read.
    decoders: [Option<Decoder>; 2],
    after_micros: u64,
}

impl Connection {
    /// Takes in one read of one direction, and returns whether `visit` wants more.
    fn feed<E>(
        &mut self,
        direction: usize,
        bytes: &[u8],
        visit: &mut impl FnMut(SocketMessage) -> Result<bool, E>,
    ) -> Result<bool, E> {
        let Some(decoder) = &mut self.decoders[direction] else { return Ok(true) };
        decoder.feed(bytes);
        while let Some(message) = self.decoders[direction].as_mut().and_then(|it| it.next_message().transpose()) {
            if message.is_err() {
                self.decoders[direction] = None;
            }
            if !visit(self.message(direction, message.map_err(|error| error.to_string())))? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn message(&self, direction: usize, message: Result<Message, String>) -> SocketMessage {
        SocketMessage { side: Direction::BOTH[direction], after_micros: self.after_micros, message }
    }
}

/// The protocols that an upgrade names, in lower case. Under `--headers names` each is empty.
pub(crate) fn upgrades(reader: &mut Reader, detail: &Detail) -> Result<Vec<Vec<u8>>, Error> {
    let is_http2 = detail.entry.as_exchange().is_some_and(|exchange| exchange.status != Some(101));
    // The line `:protocol: websocket` reads as a field with no name.
    let (side, field) = if is_http2 { (Direction::Request, "") } else { (Direction::Response, "upgrade") };
    let Some(message) = detail.message(side) else { return Ok(Vec::new()) };
    let head = unless_erased(reader.content(message.head))?.unwrap_or_default();
    let name = |value: &[u8]| value.strip_prefix(b"protocol: ").unwrap_or(value).to_ascii_lowercase();
    Ok(Head(&head).values(field).map(name).collect())
}

/// Whether its messages can be read as a WebSocket's, from the first on.
pub fn is_websocket(reader: &mut Reader, detail: &Detail) -> Result<bool, Error> {
    let Some(exchange) = detail.entry.as_exchange().filter(|exchange| exchange.is_upgraded()) else {
        return Ok(false);
    };
    let mut is_readable = upgrades(reader, detail)?.iter().any(|name| name.is_empty() || name == b"websocket");
    if is_readable && exchange.erased.is_some() {
        is_readable = false;
        reader.each_record_of(detail, |reader, record| {
            let Some(first) = record.get::<StreamPiece>() else { return Ok::<_, Error>(true) };
            is_readable = piece_bytes(reader, &first)?.is_some();
            Ok(false)
        })?;
    }
    Ok(is_readable)
}

/// Visits both directions' messages in the order in which they were completed, with their secrets masked. Returns false
/// if it is no WebSocket.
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
        Direction::BOTH.into_iter().for_each(|side| redact_together(batch, side, &redactor));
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

/// Masks one side's messages as one text, since a model sends a key back a few letters to a message.
fn redact_together(batch: &mut [SocketMessage], side: Direction, redactor: &Redactor) {
    const SEPARATOR: u8 = 0x1e;
    let of_side = batch.iter_mut().filter(|found| found.side == side).filter_map(|found| found.message.as_mut().ok());
    let (mut texts, others): (Vec<_>, Vec<_>) =
        of_side.partition(|it| it.kind == "text" && !it.payload.contains(&SEPARATOR));
    let joined = texts.iter().map(|message| &message.payload[..]).collect::<Vec<_>>().join(&SEPARATOR);
    let masked = redactor.bytes(&joined);
    let mut payloads = masked.split(|&byte| byte == SEPARATOR);
    texts.iter_mut().for_each(|message| message.payload = payloads.next().unwrap_or_default().into());
    others.into_iter().for_each(|message| message.payload = redactor.bytes(&message.payload).into_owned());
}

/// Visits the model calls that a WebSocket carries. Returns whether all of its messages were read as such.
pub fn socket_calls<E: From<Error>>(
    reader: &mut Reader,
    detail: &Detail,
    mut visit: impl FnMut(&mut Reader, SocketCall) -> Result<(), E>,
) -> Result<bool, E> {
    let Some(mut calls) = detail.entry.as_exchange().and_then(|exchange| SocketCalls::at(exchange.path())) else {
        return Ok(false);
    };
    let is_socket = each_socket_message(reader, detail, |reader, SocketMessage { side, after_micros, message }| {
        match (message, side) {
            (Ok(Message { kind: "close" | "ping" | "pong", .. }), _) => {}
            (Ok(message), Direction::Request) => calls.sent(message.payload, after_micros),
            (Ok(message), Direction::Response) => {
                calls.received(message.payload, after_micros).map_or(Ok(()), |call| visit(reader, call))?;
            }
            (Err(_), _) => calls.miss(),
        }
        Ok::<_, E>(true)
    })?;
    calls.unfinished().try_for_each(|call| visit(reader, call))?;
    Ok(is_socket && !calls.has_unread())
}

/// Visits the messages exactly as they were sent.
pub(crate) fn each_socket_message<E: From<Error>>(
    reader: &mut Reader,
    detail: &Detail,
    mut visit: impl FnMut(&mut Reader, SocketMessage) -> Result<bool, E>,
) -> Result<bool, E> {
    if !is_websocket(reader, detail)? {
        return Ok(false);
    }
    let mut both = Connection { decoders: [Some(Decoder::default()), Some(Decoder::default())], after_micros: 0 };
    let mut goes_on = true;
    reader.each_record_of(detail, |reader, record| {
        let Some(piece) = record.get::<StreamPiece>() else { return Ok::<_, E>(true) };
        let Some([sent, received, order]) = piece_bytes(reader, &piece)? else {
            goes_on = false;
            return visit(reader, both.message(0, Err("the next bytes were erased, or not kept".into())))
                .map(|_| false);
        };
        let mut unread = [&sent[..], &received[..]];
        let reads = serde_json::Deserializer::from_slice(&order).into_iter::<(u64, usize, usize)>();
        for (micros, direction, count) in reads.map_while(Result::ok).filter(|(_, direction, _)| *direction < 2) {
            both.after_micros = micros;
            let bytes = unread[direction].split_off(..count).unwrap_or_default();
            goes_on = goes_on && both.feed(direction, bytes, &mut |message| visit(reader, message))?;
        }
        Ok(goes_on)
    })?;
    for direction in 0..2 {
        if goes_on && both.decoders[direction].as_ref().is_some_and(Decoder::is_midway) {
            goes_on = visit(reader, both.message(direction, Err("the bytes stop within a message".into())))?;
        }
    }
    Ok(true)
}

/// What was sent, what was received, and their order. `None` if any of them is gone.
fn piece_bytes(reader: &mut Reader, piece: &StreamPiece) -> Result<Option<[Vec<u8>; 3]>, Error> {
    let mut read = |artifact: Option<Artifact>| artifact.map_or(Ok(Vec::new()), |artifact| reader.content(artifact));
    unless_erased(read(piece.sent).and_then(|sent| Ok([sent, read(piece.received)?, read(piece.order)?])))
}
