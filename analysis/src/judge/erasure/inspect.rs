//! Looking for texts in one entry, in every form in which a command could show it.
//!
//! Each artifact is looked at by itself, so what an earlier erasure took hides nothing of what it left.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    io::{self, BufReader, Read},
};

use tapstone_adapters::{
    http::{
        Head,
        framing::{self, Piece},
        websocket::{self, Decoder},
    },
    model::Call,
    secrets::{Findings, Scanner, Secret},
    text::{Coverage, Matcher, Texts, Unread, View, each_view},
};
use tapstone_core::{
    Artifact, Id, Retention,
    event::{Request, RequestPiece, Role},
};

use crate::{
    Error,
    read::{MessageParts, Reader, socket, text::texts_of_call},
    rows::{Detail, Direction, unless_erased},
};

/// Many exchanges have the same head, which is then looked at once.
const MOST_REMEMBERED: usize = 100_000;
/// This API hands out the conversation so far as token ids, and takes them back.
pub(super) const API_WITH_CONTEXT: &str = "ollama.generate";

/// What to look for: given texts, or whatever a scanner takes for a secret.
#[derive(Default)]
pub(super) struct SearchTerms {
    pub matchers: Vec<Matcher>,
    pub scanner: Option<Scanner>,
    /// The first secret that the scanner has found since this was last taken.
    pub secret: RefCell<Option<Secret>>,
}

/// What was seen in one entry.
#[derive(Default)]
pub(super) struct Sighting {
    /// The artifacts in which a text was seen.
    pub holders: Vec<Id>,
    /// A text was seen in a stream, perhaps across several of its pieces.
    pub in_stream: bool,
    /// Why a part of it could not be looked at.
    pub obstacle: Option<String>,
    /// How many pictures, sounds and videos it has.
    pub media: u64,
}

pub(super) struct Inspector<'a> {
    terms: &'a SearchTerms,
    /// Whether a text is in the bytes of each recent artifact.
    seen: HashMap<Id, bool>,
    /// Each list of token ids that a call has handed out, and whether a text is in it.
    contexts: HashMap<String, bool>,
}

type Search<'a> = Texts<Box<dyn FnMut(&View<'_>) + 'a>>;

/// One direction of an upgraded connection, or one standard stream.
struct Stream<'a> {
    terms: &'a SearchTerms,
    is_found: &'a Cell<bool>,
    bytes: Search<'a>,
    /// Absent if the stream is not a WebSocket's, or once it has turned out to be unreadable.
    decoder: Option<Decoder>,
    messages: Search<'a>,
    /// A piece is gone, so the next may start within a frame.
    has_hole: bool,
    sighting: Sighting,
}

impl SearchTerms {
    pub fn is_empty(&self) -> bool {
        self.scanner.is_none() && self.matchers.iter().all(Matcher::is_empty)
    }

    pub fn are_in(&self, bytes: &[u8]) -> bool {
        let is_found = Cell::new(false);
        if !self.is_empty() {
            each_view(bytes, "", |view| self.note(view, &is_found));
        }
        is_found.get()
    }

    fn note(&self, view: &View<'_>, is_found: &Cell<bool>) {
        if is_found.get() {
            return;
        }
        let mut findings = Findings::default();
        self.scanner.iter().for_each(|scanner| scanner.look(view, false, &mut findings));
        is_found.set(!findings.secrets.is_empty() || self.matchers.iter().any(|matcher| matcher.is_in_view(view)));
        let mut first = self.secret.borrow_mut();
        *first = first.take().or(findings.secrets.pop());
    }

    /// Starts a search that sets `is_found` when it meets a text.
    fn search<'a>(&'a self, content_type: &str, is_found: &'a Cell<bool>) -> Search<'a> {
        Texts::new(content_type, Box::new(|view| self.note(view, is_found)))
    }
}

impl Sighting {
    pub fn is_found(&self) -> bool {
        self.in_stream || !self.holders.is_empty()
    }

    /// A body that was cut short has been read as far as it goes.
    fn add_coverage(&mut self, what: &str, coverage: Coverage) {
        self.media += coverage.media;
        if let Some(why) = coverage.extent.unread().filter(|why| **why != Unread::Cut) {
            self.obstacle = Some(format!("{what} cannot be read in full: {why}"));
        }
    }
}

impl<'a> Inspector<'a> {
    pub fn new(terms: &'a SearchTerms) -> Self {
        Self { terms, seen: HashMap::new(), contexts: HashMap::new() }
    }

    /// Entries must come in the order of the ledger.
    pub fn inspect(&mut self, reader: &mut Reader, detail: &Detail) -> Result<Sighting, Error> {
        let mut sighting = Sighting::default();
        if self.terms.is_empty() {
            return Ok(sighting);
        }
        let pieces = self.look_at_artifacts(reader, detail, &mut sighting)?;
        for (side, pieces) in Direction::BOTH.into_iter().zip(pieces) {
            // Pieces may be all that is left of a message that has ended, too.
            let whole = detail.message(side).map(|message| MessageParts::of(message, false));
            for parts in whole.into_iter().chain(pieces) {
                self.look_at_body(reader, side, parts, &mut sighting)?;
            }
        }
        self.look_at_call(reader, detail, &mut sighting)?;
        self.look_at_url(detail, &mut sighting);
        Ok(sighting)
    }

    /// Looks at all but the bodies, with the pieces of each stream joined. Returns the pieces of each message.
    fn look_at_artifacts(
        &mut self,
        reader: &mut Reader,
        detail: &Detail,
        sighting: &mut Sighting,
    ) -> Result<[Option<MessageParts>; 2], Error> {
        let mut pieces = [None, None];
        let may_be_websocket = may_be_websocket(reader, detail)?;
        let is_in_stream = Cell::new(false);
        let mut streams = HashMap::new();
        let terms = self.terms;
        reader.each_record_of(detail, |reader, record| {
            Direction::BOTH
                .into_iter()
                .zip(&mut pieces)
                .for_each(|(side, pieces)| MessageParts::add_piece(pieces, record, side));
            for (role, artifact) in record.artifacts_by_role().filter(|(_, artifact)| was_stored(artifact)) {
                match role {
                    Role::Sent | Role::Received | Role::Stdin | Role::Stdout | Role::Stderr => {
                        let stream =
                            streams.entry(role).or_insert_with(|| Stream::new(terms, &is_in_stream, may_be_websocket));
                        stream.add(unless_erased(reader.open_content(artifact))?)?;
                    }
                    // Torn bytes go in any case, and need not take their run along.
                    Role::Torn | Role::Body | Role::RequestBody | Role::ResponseBody => {}
                    role if self.holds_text(reader, &role, artifact, sighting)? => sighting.holders.push(artifact.id),
                    _ => {}
                }
            }
            Ok::<_, Error>(true)
        })?;
        for stream in streams.into_values() {
            stream.finish(sighting);
        }
        sighting.in_stream = is_in_stream.get();
        Ok(pieces)
    }

    fn holds_text(
        &mut self,
        reader: &mut Reader,
        role: &Role,
        artifact: Artifact,
        sighting: &mut Sighting,
    ) -> Result<bool, Error> {
        if let Some(&holds) = self.seen.get(&artifact.id).filter(|_| artifact.retention == Retention::Content) {
            return Ok(holds);
        }
        let Some(bytes) = unless_erased(reader.open_content(artifact))? else { return Ok(false) };
        let is_found = Cell::new(false);
        let coverage = self.terms.search("", &is_found).read(bytes, &[]);
        match role {
            Role::Content => sighting.add_coverage("its content", coverage),
            // Trailers and interim responses are kept in Latin-1, and `cat --wire` gives their own bytes back.
            Role::Framing => {
                let mut literals = self.terms.search("", &is_found);
                for arrival in framing::arrivals(BufReader::new(reader.open_content(artifact)?)).map_while(Result::ok) {
                    for piece in &arrival.pieces {
                        if let Piece::Literal(text) = piece {
                            literals.push(&text.chars().map(|letter| letter as u8).collect::<Vec<u8>>());
                        }
                    }
                }
                literals.finish();
            }
            _ => {}
        }
        if self.seen.len() == MOST_REMEMBERED {
            self.seen.clear();
        }
        Ok(*self.seen.entry(artifact.id).or_insert(is_found.get()))
    }

    fn look_at_body(
        &self,
        reader: &mut Reader,
        side: Direction,
        parts: MessageParts,
        sighting: &mut Sighting,
    ) -> Result<(), Error> {
        let mut held = Vec::new();
        for part in parts.body.into_iter().filter(was_stored) {
            held.extend(reader.holds(part)?.then_some(part));
        }
        if held.is_empty() {
            return Ok(());
        }
        let head = unless_erased(reader.content(parts.head))?.unwrap_or_default();
        let is_found = Cell::new(false);
        let search = self.terms.search(&Head(&head).content_type(), &is_found);
        let coverage = search.read(reader.open_joined(&held)?, &parts.codings);
        if !parts.codings.is_empty() {
            // A body may not have the coding that it declares, and `cat` prints it as it is.
            self.terms.search("", &is_found).read(reader.open_joined(&held)?, &[]);
        }
        sighting.holders.extend(held.iter().map(|part| part.id).filter(|_| is_found.get()));
        sighting.add_coverage(&format!("its {}", side.word()), coverage);
        Ok(())
    }

    /// The conversation as `show` puts it together.
    fn look_at_call(&mut self, reader: &mut Reader, detail: &Detail, sighting: &mut Sighting) -> Result<(), Error> {
        // Only Bedrock's frames hide a text from the walk over a body, and reading a call costs more than that walk.
        let api = detail.entry.as_exchange().and_then(|exchange| exchange.api.as_deref());
        if self.terms.scanner.is_some() && api.is_none_or(|api| !api.starts_with("bedrock")) {
            return Ok(());
        }
        let Some(call) = reader.read_bodies_as_call(detail)? else { return Ok(()) };
        let is_in_context = call.api == API_WITH_CONTEXT && self.follow_context(&call, sighting);
        for side in Direction::BOTH {
            let spells_it_in_tokens = is_in_context && (side == Direction::Response || call.continues.is_some());
            if spells_it_in_tokens || texts_of_call(&call, side).any(|text| self.terms.are_in(text.as_bytes())) {
                let body = reader.parts(detail, side)?.into_iter().flat_map(|parts| parts.body);
                sighting.holders.extend(body.map(|part| part.id));
            }
        }
        Ok(())
    }

    /// Returns whether a text is in the token ids that `call` takes or hands out.
    fn follow_context(&mut self, call: &Call, sighting: &mut Sighting) -> bool {
        let taken = call.continues.as_ref().map_or(Some(false), |context| self.contexts.get(context).copied());
        if taken.is_none() {
            sighting.obstacle = Some("its `context` spells out turns that the ledger does not have as text".into());
        }
        let holds_text = taken == Some(true) || sighting.is_found();
        if taken.is_some() || holds_text {
            for context in &call.answer_ids {
                *self.contexts.entry(context.clone()).or_default() |= holds_text;
            }
        }
        holds_text
    }

    /// The origin is in a line and the rest is in the head, so a text can lie across the two.
    fn look_at_url(&self, detail: &Detail, sighting: &mut Sighting) {
        let Some(exchange) = detail.entry.as_exchange() else { return };
        let is_in = |text: &Option<String>| text.as_ref().is_some_and(|text| self.terms.are_in(text.as_bytes()));
        if is_in(&exchange.url) && !is_in(&exchange.origin) {
            let first_piece = || detail.get::<RequestPiece>().map(|piece| piece.request);
            let request = detail.get::<Request>().or_else(first_piece).unwrap_or_default();
            sighting.holders.extend([request.target, request.message.head].into_iter().flatten().map(|it| it.id));
        }
    }
}

fn was_stored(artifact: &Artifact) -> bool {
    artifact.retention != Retention::DigestOnly && artifact.len > 0
}

/// It is taken for one unless its response names another protocol, since the head may have been erased.
fn may_be_websocket(reader: &mut Reader, detail: &Detail) -> Result<bool, Error> {
    if detail.entry.as_exchange().is_none_or(|exchange| !exchange.is_upgraded()) {
        return Ok(false);
    }
    Ok(socket::upgrades(reader, detail)?.iter().all(|name| name.is_empty() || name == b"websocket"))
}

impl<'a> Stream<'a> {
    fn new(terms: &'a SearchTerms, is_found: &'a Cell<bool>, is_websocket: bool) -> Self {
        Self {
            terms,
            is_found,
            bytes: terms.search("", is_found),
            decoder: is_websocket.then(Decoder::default),
            messages: terms.search("", is_found),
            has_hole: false,
            sighting: Sighting::default(),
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
            // Only text messages run on into each other. A ping between two tokens must not come between them.
            if message.kind == "text" {
                self.messages.push(&message.payload);
                continue;
            }
            let coverage = each_view(&message.payload, "", |view| self.terms.note(view, self.is_found));
            if message.kind == "binary" {
                self.sighting.add_coverage("one of its WebSocket messages", coverage);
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
        self.sighting.obstacle = Some(format!("not all of its WebSocket messages can be read: {cause}"));
        self.decoder = None;
    }

    fn finish(mut self, sighting: &mut Sighting) {
        self.end_messages();
        self.bytes.finish();
        sighting.add_coverage("its WebSocket messages", self.messages.finish());
        sighting.media += self.sighting.media;
        sighting.obstacle = sighting.obstacle.take().or(self.sighting.obstacle);
    }
}
