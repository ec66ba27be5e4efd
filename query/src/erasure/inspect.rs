//! Looking for texts in one entry, in every form in which a command could show it.
//!
//! Each artifact is looked at by itself, so what an earlier erasure took hides nothing of what it left. Apart from the
//! reading of a model call, which has the limit that `show` has, nothing here holds more than a piece at a time.

use std::{
    collections::HashMap,
    io::{self, BufReader, ErrorKind, Read},
};

use tapstone_adapters::http::{
    Head, coding,
    framing::{self, Piece},
    websocket::{self, Decoder},
};
use tapstone_core::{
    Artifact, Id, Retention, Status,
    event::{Request, RequestPiece, Role},
};

use super::{charset::CharsetScan, join::JoiningScan, scan::Needles};
use crate::{Detail, Error, Parts, Reader, Side, socket, text::texts_of_call, unless_erased};

/// Many exchanges have the same head, which is then looked at once.
const MOST_REMEMBERED: usize = 100_000;

/// What was seen in one entry.
#[derive(Default)]
pub(super) struct Sighting {
    /// The artifacts in which a text was seen.
    pub holders: Vec<Id>,
    /// A text was seen in a stream, perhaps across several of its pieces.
    pub in_stream: bool,
    /// Why a part of it could not be looked at.
    pub obstacle: Option<String>,
}

pub(super) struct Inspector<'a> {
    needles: &'a Needles,
    /// Whether a text is in the bytes of each recent artifact.
    seen: HashMap<Id, bool>,
}

/// One direction of an upgraded connection, or one standard stream.
struct Stream<'a> {
    bytes: JoiningScan<'a>,
    /// Absent if the stream is not a WebSocket's, or once it has turned out to be unreadable.
    decoder: Option<Decoder>,
    messages: JoiningScan<'a>,
    /// A piece is gone, so the next may start within a frame.
    has_hole: bool,
    obstacle: Option<String>,
}

impl Sighting {
    pub fn is_found(&self) -> bool {
        self.in_stream || !self.holders.is_empty()
    }
}

impl<'a> Inspector<'a> {
    pub fn new(needles: &'a Needles) -> Self {
        Self { needles, seen: HashMap::new() }
    }

    pub fn inspect(&mut self, reader: &mut Reader, detail: &Detail) -> Result<Sighting, Error> {
        let mut sighting = Sighting::default();
        if self.needles.is_empty() {
            return Ok(sighting);
        }
        let pieces = self.look_at_artifacts(reader, detail, &mut sighting)?;
        for (side, pieces) in Side::BOTH.into_iter().zip(pieces) {
            // Pieces may be all that is left of a message that has ended, too.
            let whole = detail.message(side).map(|message| Parts::of(message, false));
            for parts in whole.into_iter().chain(pieces) {
                self.look_at_body(reader, detail, side, parts, &mut sighting)?;
            }
        }
        self.look_at_call(reader, detail, &mut sighting)?;
        self.look_at_url(detail, &mut sighting);
        Ok(sighting)
    }

    /// The bytes as `cat` prints them, with the pieces of each stream joined. Returns those of each message.
    fn look_at_artifacts(
        &mut self,
        reader: &mut Reader,
        detail: &Detail,
        sighting: &mut Sighting,
    ) -> Result<[Option<Parts>; 2], Error> {
        let mut pieces = [None, None];
        let may_be_websocket = may_be_websocket(reader, detail)?;
        let mut streams = HashMap::new();
        reader.each_record_of(detail, |reader, record| {
            Side::BOTH.into_iter().zip(&mut pieces).for_each(|(side, pieces)| Parts::add_piece(pieces, record, side));
            for (role, artifact) in record.artifacts_by_role().filter(|(_, artifact)| is_stored(artifact)) {
                match role {
                    Role::Sent | Role::Received | Role::Stdin | Role::Stdout | Role::Stderr => {
                        let stream = streams.entry(role).or_insert_with(|| Stream::new(self.needles, may_be_websocket));
                        stream.add(unless_erased(reader.open_content(artifact))?)?;
                    }
                    // Torn bytes go in any case, and need not take their run along.
                    Role::Torn => {}
                    role if self.holds_text(reader, &role, artifact)? => sighting.holders.push(artifact.id),
                    _ => {}
                }
            }
            Ok::<_, Error>(true)
        })?;
        for stream in streams.into_values() {
            stream.finish(sighting);
        }
        Ok(pieces)
    }

    fn holds_text(&mut self, reader: &mut Reader, role: &Role, artifact: Artifact) -> Result<bool, Error> {
        if let Some(&holds) = self.seen.get(&artifact.id) {
            return Ok(holds);
        }
        let Some(mut bytes) = unless_erased(reader.open_content(artifact))? else { return Ok(false) };
        let mut scan = self.needles.scan();
        io::copy(&mut bytes, &mut scan)?;
        if *role == Role::Framing {
            // Trailers and interim responses are kept in Latin-1, and `cat --wire` gives their own bytes back.
            for arrival in framing::arrivals(BufReader::new(reader.open_content(artifact)?)).map_while(Result::ok) {
                for piece in &arrival.pieces {
                    if let Piece::Literal(text) = piece {
                        scan.push(&text.chars().map(|letter| letter as u8).collect::<Vec<u8>>());
                    }
                }
            }
        }
        if self.seen.len() == MOST_REMEMBERED {
            self.seen.clear();
        }
        Ok(*self.seen.entry(artifact.id).or_insert(scan.finish()))
    }

    /// A body without its content coding and its charset, and an answer with its tokens joined.
    fn look_at_body(
        &self,
        reader: &mut Reader,
        detail: &Detail,
        side: Side,
        parts: Parts,
        sighting: &mut Sighting,
    ) -> Result<(), Error> {
        let mut held = Vec::new();
        for part in parts.body.into_iter().filter(is_stored) {
            held.extend(reader.holds(part)?.then_some(part));
        }
        let is_json_call = detail.entry.as_exchange().is_some_and(|exchange| exchange.model.is_some());
        if held.is_empty() || (side == Side::Request && is_json_call && parts.codings.is_empty() && held.len() == 1) {
            return Ok(());
        }
        let head = unless_erased(reader.content(parts.head))?.unwrap_or_default();
        let mut in_charset = CharsetScan::new(self.needles, Head(&head));
        let body = reader.open_joined(&held)?;
        let mut scan = JoiningScan::new(self.needles);
        let mut decoded_len = 0;
        let decoded = coding::decode(body, &parts.codings).and_then(|mut plain| {
            let mut buffer = [0; 32 << 10];
            while let count @ 1.. = plain.read(&mut buffer)? {
                scan.push(&buffer[..count]);
                in_charset.push(&buffer[..count]);
                decoded_len += count as u64;
            }
            Ok(())
        });
        if scan.finish() || in_charset.finish() {
            sighting.holders.extend(held.iter().map(|part| part.id));
        }
        if let Err(error) = decoded {
            // A body that was cut short has been read as far as it goes.
            let has_failed = detail.event(side).is_some_and(|it| it.event.collection_status != Status::Recorded);
            let was_cut = has_failed || parts.is_unfinished;
            let is_at_its_end = error.kind() == ErrorKind::UnexpectedEof
                || (was_cut && decoded_len > 0 && decoded_len < coding::MAX_DECODED / 2);
            if !is_at_its_end {
                sighting.obstacle = Some(format!("its {} cannot be decoded: {error}", side.word()));
            }
        }
        Ok(())
    }

    /// The conversation as `show` puts it together.
    fn look_at_call(&self, reader: &mut Reader, detail: &Detail, sighting: &mut Sighting) -> Result<(), Error> {
        let Some(call) = reader.read_bodies_as_call(detail)? else { return Ok(()) };
        for side in Side::BOTH {
            if texts_of_call(&call, side).any(|text| self.needles.are_in(text.as_bytes())) {
                let body = reader.parts(detail, side)?.into_iter().flat_map(|parts| parts.body);
                sighting.holders.extend(body.map(|part| part.id));
            }
        }
        Ok(())
    }

    /// The origin is in a line and the rest is in the head, so a text can lie across the two.
    fn look_at_url(&self, detail: &Detail, sighting: &mut Sighting) {
        let Some(exchange) = detail.entry.as_exchange() else { return };
        let is_in = |text: &Option<String>| text.as_ref().is_some_and(|text| self.needles.are_in(text.as_bytes()));
        if is_in(&exchange.url) && !is_in(&exchange.origin) {
            let first_piece = || detail.get::<RequestPiece>().map(|piece| piece.request);
            let request = detail.get::<Request>().or_else(first_piece).unwrap_or_default();
            sighting.holders.extend([request.target, request.message.head].into_iter().flatten().map(|it| it.id));
        }
    }
}

fn is_stored(artifact: &Artifact) -> bool {
    artifact.retention == Retention::Content && artifact.len > 0
}

/// It is taken for one unless its response names another protocol, since the head may have been erased.
fn may_be_websocket(reader: &mut Reader, detail: &Detail) -> Result<bool, Error> {
    if detail.entry.as_exchange().is_none_or(|exchange| !exchange.is_upgraded()) {
        return Ok(false);
    }
    Ok(socket::upgrades(reader, detail)?.iter().all(|name| name.is_empty() || name == b"websocket"))
}

impl<'a> Stream<'a> {
    fn new(needles: &'a Needles, is_websocket: bool) -> Self {
        Self {
            bytes: JoiningScan::new(needles),
            decoder: is_websocket.then(Decoder::default),
            messages: JoiningScan::new(needles),
            has_hole: false,
            obstacle: None,
        }
    }

    /// Takes in the next piece, which is `None` if it was erased.
    fn add(&mut self, piece: Option<Box<dyn Read + Send>>) -> io::Result<()> {
        let Some(mut piece) = piece else {
            let was_readable = self.decoder.is_some();
            self.end_messages();
            self.decoder = was_readable.then(Decoder::default);
            self.has_hole = true;
            return Ok(());
        };
        let mut buffer = [0; 32 << 10];
        while let count @ 1.. = piece.read(&mut buffer)? {
            self.bytes.push(&buffer[..count]);
            if let Err(error) = self.decode(&buffer[..count]) {
                self.give_up(error);
            }
        }
        Ok(())
    }

    fn decode(&mut self, bytes: &[u8]) -> Result<(), websocket::Error> {
        let Some(decoder) = &mut self.decoder else { return Ok(()) };
        decoder.feed(bytes);
        while let Some(message) = decoder.next_message()? {
            // A ping between two tokens must not come between them.
            if !["ping", "pong"].contains(&message.kind) || self.messages.needles().are_in(&message.payload) {
                self.messages.push(&message.payload);
            }
        }
        Ok(())
    }

    fn end_messages(&mut self) {
        let Some(mut decoder) = self.decoder.take().filter(Decoder::is_midway) else { return };
        match decoder.take_unfinished() {
            Ok(payload) if !self.has_hole => self.messages.push(&payload),
            Ok(_) => self.give_up(websocket::Error::Invalid),
            Err(error) => self.give_up(error),
        }
    }

    /// A client's frames are scrambled, so what cannot be decoded may hold a text unseen.
    fn give_up(&mut self, error: websocket::Error) {
        let cause = if self.has_hole { "an earlier erasure took a part of them".into() } else { error.to_string() };
        self.obstacle = Some(format!("not all of its WebSocket messages can be read: {cause}"));
        self.decoder = None;
    }

    fn finish(mut self, sighting: &mut Sighting) {
        self.end_messages();
        sighting.in_stream |= self.bytes.finish() || self.messages.finish();
        sighting.obstacle = sighting.obstacle.take().or(self.obstacle);
    }
}
