//! Searches one entry for the terms of an erasure, in every form in which a command could show the entry.
//!
//! Each artifact is searched by itself, so content that an earlier erasure took does not hide what it left.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    io::{self, BufReader, Read},
    num::NonZeroUsize,
};

use lru::LruCache;
use tapstone_adapters::{
    http::{
        Head,
        framing::{self, Piece},
        websocket::{self, Decoder},
    },
    model::Call,
    secrets::{Findings, Scanner, Secret},
    text::{Coverage, Matcher, TextExtractor, Unread, View, each_view},
};
use tapstone_core::{
    Artifact, Id, Retention,
    event::{Request, RequestPiece, Role},
};

use crate::{
    Error,
    read::{MessageParts, Reader, RecordCursor, texts_of_call, upgrade_protocols},
    rows::{Detail, Direction, unless_erased},
};

/// The most artifacts whose results are cached. Many exchanges have the same head, which is then searched once.
const MAX_CACHED_ARTIFACTS: NonZeroUsize = NonZeroUsize::new(100_000).unwrap();
/// The API that hands out the conversation so far as token ids, and takes them back in the next request.
pub(super) const API_WITH_CONTEXT: &str = "ollama.generate";

/// What to look for: given texts, or whatever a scanner takes for a secret.
#[derive(Default)]
pub(super) struct SearchTerms {
    pub matchers: Vec<Matcher>,
    pub scanner: Option<Scanner>,
    /// The first secret that the scanner has found since this field was last emptied.
    pub secret: RefCell<Option<Secret>>,
}

/// The result of searching one entry.
#[derive(Default)]
pub(super) struct Inspection {
    /// The artifacts in which a term was found.
    pub holders: Vec<Id>,
    /// A term was found in a stream, perhaps across several of its pieces.
    pub in_stream: bool,
    /// Why a part of the entry could not be searched.
    pub unread_reason: Option<String>,
    /// How many pictures, sounds and videos the entry has.
    pub media: u64,
}

pub(super) struct Inspector<'a> {
    terms: &'a SearchTerms,
    /// Recently searched artifacts that hold no term.
    clean: LruCache<Id, ()>,
    /// Each list of token ids that a call has handed out, and whether the list spells out a term.
    contexts: HashMap<String, bool>,
}

type TextSearch<'a> = TextExtractor<Box<dyn FnMut(&View<'_>) + 'a>>;

/// The search of one direction of an upgraded connection, or of one standard stream.
struct StreamSearch<'a> {
    terms: &'a SearchTerms,
    is_found: &'a Cell<bool>,
    bytes: TextSearch<'a>,
    /// `None` if the stream is not a WebSocket's, or once it has turned out to be unreadable.
    decoder: Option<Decoder>,
    messages: TextSearch<'a>,
    /// A piece was erased, so the next piece may start within a frame.
    has_hole: bool,
    inspection: Inspection,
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

    pub fn are_in_stream(&self, bytes: impl Read) -> bool {
        let is_found = Cell::new(false);
        self.search("", &is_found).read(bytes, &[]);
        is_found.get()
    }

    fn note(&self, view: &View<'_>, is_found: &Cell<bool>) {
        if is_found.get() {
            return;
        }
        let mut findings = Findings::default();
        if let Some(scanner) = &self.scanner {
            scanner.look(view, false, &mut findings);
        }
        is_found.set(!findings.secrets.is_empty() || self.matchers.iter().any(|matcher| matcher.is_in_view(view)));
        let mut first = self.secret.borrow_mut();
        *first = first.take().or(findings.secrets.pop());
    }

    /// Starts a search that sets `is_found` when it meets a term.
    fn search<'a>(&'a self, content_type: &str, is_found: &'a Cell<bool>) -> TextSearch<'a> {
        TextExtractor::new(content_type, Box::new(|view| self.note(view, is_found)))
    }
}

impl Inspection {
    pub fn of_damage() -> Self {
        Self { unread_reason: Some("its content is damaged".into()), ..Self::default() }
    }
    pub fn is_found(&self) -> bool {
        self.in_stream || !self.holders.is_empty()
    }

    /// Notes how much of `what` was searched. A body that was cut short counts as searched, since no more of it exists.
    fn add_coverage(&mut self, what: &str, coverage: Coverage) {
        self.media += coverage.media;
        if let Some(why) = coverage.extent.unread().filter(|why| **why != Unread::Cut) {
            self.unread_reason = Some(format!("{what} cannot be read in full: {why}"));
        }
    }
}

impl<'a> Inspector<'a> {
    pub fn new(terms: &'a SearchTerms) -> Self {
        Self { terms, clean: LruCache::sparse(MAX_CACHED_ARTIFACTS), contexts: HashMap::new() }
    }

    /// Searches one entry. Entries must come in the order of the ledger.
    pub fn inspect(&mut self, reader: &mut Reader, detail: &Detail) -> Result<Inspection, Error> {
        let mut inspection = Inspection::default();
        if self.terms.is_empty() {
            return Ok(inspection);
        }
        let pieces = self.look_at_artifacts(reader, detail, &mut inspection)?;
        for (direction, pieces) in Direction::BOTH.into_iter().zip(pieces) {
            // Pieces may be all that is left of a message that has ended, too.
            let whole = detail.message(direction).map(|message| MessageParts::of(message, false));
            for parts in whole.into_iter().chain(pieces) {
                self.look_at_body(reader, direction, parts, &mut inspection)?;
            }
        }
        self.look_at_call(reader, detail, &mut inspection)?;
        self.look_at_url(detail, &mut inspection);
        Ok(inspection)
    }

    /// Searches all but the bodies, with the pieces of each stream joined. Returns the pieces of the request and
    /// response.
    fn look_at_artifacts(
        &mut self,
        reader: &mut Reader,
        detail: &Detail,
        inspection: &mut Inspection,
    ) -> Result<[Option<MessageParts>; 2], Error> {
        let mut pieces = [None, None];
        let may_be_websocket = may_be_websocket(reader, detail)?;
        let is_in_stream = Cell::new(false);
        let mut streams = HashMap::new();
        let terms = self.terms;
        let mut records = RecordCursor::new(detail);
        while let Some(record) = records.next(reader)? {
            for (direction, pieces) in Direction::BOTH.into_iter().zip(&mut pieces) {
                MessageParts::add_piece(pieces, &record, direction);
            }
            for (role, artifact) in record.roles().filter(|(_, artifact)| was_stored(artifact)) {
                match role {
                    Role::Sent | Role::Received | Role::Stdin | Role::Stdout | Role::Stderr => {
                        let stream = streams
                            .entry(role.clone())
                            .or_insert_with(|| StreamSearch::new(terms, &is_in_stream, may_be_websocket));
                        stream.add(unless_erased(reader.open_content(artifact))?)?;
                    }
                    // Bodies are searched later. Torn bytes are erased in any case, so they need not cause their run to
                    // be chosen.
                    Role::Torn | Role::Body | Role::RequestBody | Role::ResponseBody => {}
                    role => {
                        if self.holds_text(reader, role, artifact, inspection)? {
                            inspection.holders.push(artifact.id);
                        }
                    }
                }
            }
        }
        for stream in streams.into_values() {
            stream.finish(inspection);
        }
        inspection.in_stream = is_in_stream.get();
        Ok(pieces)
    }

    fn holds_text(
        &mut self,
        reader: &mut Reader,
        role: &Role,
        artifact: Artifact,
        inspection: &mut Inspection,
    ) -> Result<bool, Error> {
        // Declared content is searched each time, since each entry must report what could not be read in it.
        if *role != Role::Content && self.clean.get(&artifact.id).is_some() {
            return Ok(false);
        }
        let Some(bytes) = unless_erased(reader.open_content(artifact))? else { return Ok(false) };
        let is_found = Cell::new(false);
        let coverage = self.terms.search("", &is_found).read(bytes, &[]);
        match role {
            Role::Content => inspection.add_coverage("its content", coverage),
            // Trailers and interim responses are kept in Latin-1, and `cat --wire` gives their own bytes back.
            Role::Framing => {
                let mut literals = self.terms.search("", &is_found);
                for arrival in framing::arrivals(BufReader::new(reader.open_content(artifact)?)).map_while(Result::ok) {
                    for piece in &arrival.pieces {
                        if let Piece::Literal(text) = piece {
                            literals.push(&text.chars().map(|character| character as u8).collect::<Vec<u8>>());
                        }
                    }
                }
                literals.finish();
            }
            _ => {}
        }
        if !is_found.get() {
            self.clean.put(artifact.id, ());
        }
        Ok(is_found.get())
    }

    fn look_at_body(
        &self,
        reader: &mut Reader,
        direction: Direction,
        parts: MessageParts,
        inspection: &mut Inspection,
    ) -> Result<(), Error> {
        let mut held = Vec::new();
        for part in parts.body.into_iter().filter(was_stored) {
            if reader.holds(part)? {
                held.push(part);
            }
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
        if is_found.get() {
            inspection.holders.extend(held.iter().map(|part| part.id));
        }
        inspection.add_coverage(&format!("its {}", direction.word()), coverage);
        Ok(())
    }

    /// Searches the call's messages as `show` puts them together.
    fn look_at_call(&mut self, reader: &mut Reader, detail: &Detail, inspection: &mut Inspection) -> Result<(), Error> {
        // Only Bedrock's frames hide a secret from the search of a body, and parsing a call costs more than that
        // search.
        let api = detail.entry.as_exchange().and_then(|exchange| exchange.api.as_deref());
        if self.terms.scanner.is_some() && api.is_none_or(|api| !api.starts_with("bedrock")) {
            return Ok(());
        }
        let Some(call) = reader.read_bodies_as_call(detail)? else { return Ok(()) };
        let is_in_context = call.api == API_WITH_CONTEXT && self.follow_context(&call, inspection);
        for direction in Direction::BOTH {
            let has_context = match direction {
                Direction::Request => call.continues.is_some(),
                Direction::Response => !call.answer_ids.is_empty(),
            };
            let spells_it_in_tokens = is_in_context && has_context;
            if spells_it_in_tokens || texts_of_call(&call, direction).any(|text| self.terms.are_in(text.as_bytes())) {
                let body = reader.parts(detail, direction)?.into_iter().flat_map(|parts| parts.body);
                inspection.holders.extend(body.map(|part| part.id));
            }
        }
        Ok(())
    }

    /// Returns whether a term is in the token ids that `call` takes or hands out.
    fn follow_context(&mut self, call: &Call, inspection: &mut Inspection) -> bool {
        let taken = call.continues.as_ref().map_or(Some(false), |context| self.contexts.get(context).copied());
        if taken.is_none() {
            inspection.unread_reason =
                Some("its `context` spells out turns that the ledger does not have as text".into());
        }
        let holds_text = taken == Some(true) || inspection.is_found();
        if taken.is_some() || holds_text {
            for context in &call.answer_ids {
                *self.contexts.entry(context.clone()).or_default() |= holds_text;
            }
        }
        holds_text
    }

    /// Searches the whole URL. The origin is in a record and the rest is in the head, so a term can lie across the two.
    fn look_at_url(&self, detail: &Detail, inspection: &mut Inspection) {
        let Some(exchange) = detail.entry.as_exchange() else { return };
        let is_in = |text: &Option<String>| text.as_ref().is_some_and(|text| self.terms.are_in(text.as_bytes()));
        if is_in(&exchange.url) && !is_in(&exchange.origin) {
            let first_piece = || detail.get::<RequestPiece>().map(|piece| piece.request);
            let request = detail.get::<Request>().or_else(first_piece).unwrap_or_default();
            inspection.holders.extend([request.target, request.message.head].into_iter().flatten().map(|it| it.id));
        }
    }
}

fn was_stored(artifact: &Artifact) -> bool {
    artifact.retention != Retention::DigestOnly && artifact.len > 0
}

/// Returns whether an upgraded exchange may be a WebSocket. Its head may have been erased, so the answer is yes unless
/// the upgrade names another protocol.
fn may_be_websocket(reader: &mut Reader, detail: &Detail) -> Result<bool, Error> {
    if detail.entry.as_exchange().is_none_or(|exchange| !exchange.is_upgraded()) {
        return Ok(false);
    }
    Ok(upgrade_protocols(reader, detail)?.iter().all(|name| name.is_empty() || name == b"websocket"))
}

impl<'a> StreamSearch<'a> {
    fn new(terms: &'a SearchTerms, is_found: &'a Cell<bool>, is_websocket: bool) -> Self {
        Self {
            terms,
            is_found,
            bytes: terms.search("", is_found),
            decoder: is_websocket.then(Decoder::default),
            messages: terms.search("", is_found),
            has_hole: false,
            inspection: Inspection::default(),
        }
    }

    /// Searches the next piece, which is `None` if it was erased.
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
                self.inspection.add_coverage("one of its WebSocket messages", coverage);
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

    /// Stops decoding and notes why. A client's frames are masked, so bytes that cannot be decoded may hide a term.
    fn give_up(&mut self, error: websocket::Error) {
        let cause = if self.has_hole { "an earlier erasure took a part of them".into() } else { error.to_string() };
        self.inspection.unread_reason = Some(format!("not all of its WebSocket messages can be read: {cause}"));
        self.decoder = None;
    }

    fn finish(mut self, inspection: &mut Inspection) {
        self.end_messages();
        self.bytes.finish();
        inspection.add_coverage("its WebSocket messages", self.messages.finish());
        inspection.media += self.inspection.media;
        inspection.unread_reason = inspection.unread_reason.take().or(self.inspection.unread_reason);
    }
}
