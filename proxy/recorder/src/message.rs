//! Collects a request or a response while it arrives.

use std::{
    io::BufReader,
    panic::{AssertUnwindSafe, catch_unwind},
};

use tapstone_adapters::{
    credentials::{Endpoint, Format, Masker},
    http::{
        Head,
        coding::Coding,
        framing::{self, Line},
    },
    text::decode,
};
use tapstone_core::event::{self, HeadForm};
use tapstone_relay::{Direction, Part};

use crate::{
    collect::{BodyMemory, Collected, Collector, Contents},
    credentials::OVERLAP,
    report::HeadFacts,
};

/// A message gets a piece once unwritten bytes are this many microseconds old, so that they are durable in two seconds.
const PIECE_AGE: u64 = 1_500_000;
/// A larger message that declares its length is a file transfer, and pieces would only write it twice.
const MAX_SIZED_IN_PIECES: u64 = 1 << 20;
/// A message that fills a larger piece is a file transfer too, and copying the piece would hold up other exchanges.
const MAX_PIECE: u64 = 8 << 20;

/// One part of a read: its kind, its length, and its bytes unless they will not be kept.
pub(crate) type Arrival<'a> = (Part, usize, &'a [u8]);

pub(crate) struct OpenMessage<'a> {
    pub head: Option<Collector<'a>>,
    pub body: Collector<'a>,
    pub framing: Collector<'a>,
    /// Head and body alone would not give back the bytes, or their pace.
    pub needs_framing: bool,
    pub codings: Vec<Coding>,
    masked: bool,
    /// The response to an HTTP/1 request is in HTTP/2 too, if the request asked for that upgrade.
    is_http2: bool,
    declares_length: bool,
    /// The size of a chunk has arrived, and not all of its bytes.
    is_within_chunk: bool,
    unparsed: u64,
    /// When the first byte arrived. This time and the next two are in microseconds after the exchange began.
    pub first_byte: Option<u64>,
    pub first_body: Option<u64>,
    pub piece_due: Option<u64>,
    /// How many bytes of the body and of the framing have been written in pieces, once there is a piece.
    in_pieces: Option<[u64; 2]>,
    /// The body's format, which is detected when the first piece is due.
    format: Format,
}

impl<'a> OpenMessage<'a> {
    pub fn new(memory: &'a BodyMemory<'a>, omitted: Option<event::Omitted>, masked: bool, is_http2: bool) -> Self {
        Self {
            head: None,
            body: Collector::for_body(memory, omitted),
            framing: Collector::new(memory),
            needs_framing: false,
            codings: Vec::new(),
            masked,
            is_http2,
            declares_length: false,
            is_within_chunk: false,
            unparsed: 0,
            first_byte: None,
            first_body: None,
            piece_due: None,
            in_pieces: None,
            format: Format::Text,
        }
    }

    /// Takes in one read, which came `since` microseconds after the exchange began.
    pub fn arrived(
        &mut self,
        memory: &'a BodyMemory<'a>,
        direction: Direction,
        since: u64,
        parts: &[Arrival<'_>],
        facts: HeadFacts,
    ) {
        self.masked |= facts.masked;
        self.codings.extend(facts.codings);
        self.needs_framing |= direction == Direction::Response && self.first_byte.is_some();
        self.first_byte.get_or_insert(since);
        self.piece_due.get_or_insert(since + PIECE_AGE);
        self.framing.write_with(|out| {
            let mut line = Line::begin(out, since);
            for &(part, length, bytes) in parts {
                match part {
                    Part::Head => {
                        line.head();
                        self.is_http2 |= bytes.starts_with(b"HTTP/2 ");
                        self.declares_length = Head(bytes).values("content-length").next().is_some();
                        self.head.insert(Collector::new(memory)).push(bytes);
                    }
                    Part::Body => {
                        line.body(length);
                        self.body.push(bytes);
                        self.body.count_unseen(length - bytes.len());
                        self.first_body.get_or_insert(since);
                    }
                    Part::Interim | Part::Framing | Part::Trailers => {
                        line.literal(bytes);
                        self.is_within_chunk = part == Part::Framing && !bytes.trim_ascii().is_empty();
                        self.needs_framing = true;
                    }
                    Part::Unparsed => self.unparsed += length as u64,
                }
            }
            line.end();
        });
    }

    /// Returns the message's facts, without its artifacts.
    pub fn describe(&self, elapsed: u64) -> event::Message {
        event::Message {
            elapsed: Some(elapsed),
            head_form: self.is_http2.then_some(HeadForm::DecodedFields),
            masked: self.masked,
            unparsed: Some(self.unparsed).filter(|count| *count > 0),
            coding: self.codings.iter().map(|coding| coding.word().into()).collect(),
            ..Default::default()
        }
    }

    /// Returns whether the next piece could hold a credential. Such a piece must wait, as masking needs the whole body.
    pub fn may_hold_credentials(&mut self, masker: &Masker, endpoint: Endpoint) -> bool {
        let [written, _] = self.in_pieces.filter(|_| self.codings.is_empty()).unwrap_or_default();
        let from = written.saturating_sub(OVERLAP as u64);
        // A chunk's size would tell the length of a credential in the rest of it.
        if self.body.count() - from > MAX_PIECE || self.is_a_sized_file() || self.is_within_chunk {
            return true;
        }
        let look = || {
            let recent = decode(self.body.read_from(from), &self.codings, MAX_PIECE).bytes;
            if from == 0 {
                self.format = Format::of(&recent);
            }
            let is_too_long = recent.len() as u64 == MAX_PIECE;
            is_too_long || (!recent.is_empty() && masker.may_be_in_part(&recent, self.format, endpoint))
        };
        catch_unwind(AssertUnwindSafe(look)).unwrap_or(true)
    }

    fn is_a_sized_file(&self) -> bool {
        self.declares_length && self.body.count() > MAX_SIZED_IN_PIECES
    }

    /// Returns what has arrived since the last piece. The first piece has the head. `masker` is the one that will
    /// look at the whole body, if any does.
    pub fn piece(&mut self, elapsed: u64, masker: Option<&Masker>, contents: &mut Contents) -> Option<event::Message> {
        let [body_from, framing_from] = self.in_pieces.unwrap_or_default();
        let size = self.body.count() - body_from + self.framing.count() - framing_from;
        let is_a_file = size > MAX_PIECE || self.is_a_sized_file();
        if is_a_file || !self.body.is_kept() || !self.framing.is_kept() {
            return None;
        }
        let head = self.head.as_ref()?;
        // The rest of the body may yet hold a credential.
        let mut is_head_masked = false;
        let masked = |head: &[u8]| {
            let masked = masker.map_or_else(|| head.into(), |masker| masker.without_description(head));
            is_head_masked = masked != head;
            masked
        };
        let head = if self.in_pieces.is_none() { Some(head.changed(masked)?) } else { None };
        let body = self.body.copy_from(body_from)?;
        let framing = self.framing.copy_from(framing_from)?;
        self.in_pieces = Some([self.body.count(), self.framing.count()]);
        let mut piece = self.describe(elapsed);
        piece.masked |= is_head_masked;
        piece.head = contents.add_optional(head);
        piece.body = Some(contents.add(body));
        piece.framing = Some(contents.add(framing));
        Some(piece)
    }
}

/// Returns the framing for a body that masking changed from `old_len` to `new_len` bytes, or `None` if the disk fails.
pub(crate) fn refitted(
    memory: &BodyMemory<'_>,
    masker: &Masker,
    framing: &Collector<'_>,
    old_len: u64,
    new_len: u64,
) -> Option<Collected> {
    let mut refitted = Collector::new(memory);
    let mask_trailers = |trailers: &[u8]| masker.without_description(trailers);
    framing::refit(BufReader::new(framing.read_from(0)), old_len, new_len, mask_trailers, |line| refitted.push(line))
        .ok()?;
    Some(refitted.finish())
}
