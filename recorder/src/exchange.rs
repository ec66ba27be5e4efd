//! One exchange being put together, and the events that it gives.

use tapstone_adapters::{
    http::{self, coding::Coding, framing::Line},
    model::Api,
};
use tapstone_core::{
    Draft, Id, Moment, Observed, Status, Tag,
    operations::{self, ABANDONED},
};
use tapstone_proxy::{Direction, Edit, Ending, Failure, Opening, Part, Protocol, Sequel, Side};

use crate::{
    Keep, Options, Summary,
    backlog::Pending,
    collect::{Charge, Collected, Collector, Contents, Omitted, Room},
    stream::Stream,
};

pub(crate) struct Exchange<'a> {
    pub room: &'a Room<'a>,
    pub id: Tag,
    pub began: Moment,
    opening: Opening,
    target: String,
    pub omitted: Option<Omitted>,
    pub api: Option<&'static Api>,
    /// By [`Direction`]. Taken when the message ends.
    messages: [Option<Message<'a>>; 2],
    /// Held until both are there to be read as a model call.
    pub bodies: [Option<(Collected, Vec<Coding>)>; 2],
    held: Option<Charge<'a>>,
    pub stream: Option<Box<Stream<'a>>>,
    pub certificate: Option<Id>,
    replayed: bool,
    status: Option<u16>,
    failure: Option<String>,
}

struct Message<'a> {
    head: Option<Collector<'a>>,
    body: Collector<'a>,
    framing: Collector<'a>,
    /// Head and body alone would not give back the bytes, or their pace.
    needs_framing: bool,
    codings: Vec<Coding>,
    masked: bool,
    unparsed: u64,
    /// Microseconds after the exchange began.
    first_byte: Option<u64>,
    first_body: Option<u64>,
}

/// Why the recorder, and not the traffic, ends a message.
#[derive(Clone, Copy)]
pub(crate) struct Interruption {
    pub status: Status,
    pub category: &'static str,
    pub detail: &'static str,
}

pub(crate) fn path_of(target: &str) -> &str {
    target.split(['?', '#']).next().unwrap_or_default()
}

impl<'a> Exchange<'a> {
    pub fn new(
        room: &'a Room<'a>,
        options: &Options,
        id: Tag,
        began: Moment,
        mut opening: Opening,
        masked: bool,
    ) -> Self {
        let target = String::from_utf8_lossy(&std::mem::take(&mut opening.target)).into_owned();
        let omitted =
            (options.keep(opening.origin.as_deref(), path_of(&target)) == Keep::Digest).then_some(Omitted::Rule);
        let api = opening
            .method
            .as_deref()
            .and_then(|method| Api::find(method, path_of(&target)))
            .filter(|_| omitted.is_none());
        let message = |masked| Message {
            head: None,
            body: Collector::new(room, omitted),
            framing: Collector::beside_body(room),
            needs_framing: false,
            codings: Vec::new(),
            masked,
            unparsed: 0,
            first_byte: None,
            first_body: None,
        };
        let (messages, bodies) = ([Some(message(masked)), Some(message(false))], [None, None]);
        Self {
            room,
            id,
            began,
            opening,
            target,
            omitted,
            api,
            messages,
            bodies,
            held: None,
            stream: None,
            certificate: None,
            replayed: false,
            status: None,
            failure: None,
        }
    }

    pub fn since(&self, at: Moment) -> u64 {
        at.mono.saturating_sub(self.began.mono)
    }

    pub fn is_over(&self) -> bool {
        self.messages.iter().all(Option::is_none) && self.stream.is_none()
    }

    pub fn arrived(
        &mut self,
        direction: Direction,
        at: Moment,
        parts: &[(Part, &[u8], usize)],
        masked: bool,
        codings: Vec<Coding>,
    ) {
        let (since, room) = (self.since(at), self.room);
        let Some(message) = &mut self.messages[direction as usize] else { return };
        message.masked |= masked;
        message.codings.extend(codings);
        message.needs_framing |= direction == Direction::Response && message.first_byte.is_some();
        message.first_byte.get_or_insert(since);
        message.framing.write_with(|out| {
            let mut line = Line::begin(out, since);
            for &(part, bytes, length) in parts {
                match part {
                    Part::Head => {
                        line.head();
                        self.status = http::Head(bytes).status().filter(|_| direction == Direction::Response);
                        if self.status.is_some() && http::Head(bytes).values(http::REPLAY_HEADER).next().is_some() {
                            (self.replayed, self.api) = (true, None);
                        }
                        message.head.insert(Collector::beside_body(room)).push(bytes);
                    }
                    Part::Body => {
                        line.body(length);
                        message.body.push(bytes);
                        message.first_body.get_or_insert(since);
                    }
                    Part::Interim | Part::Framing | Part::Trailers => {
                        line.literal(bytes);
                        message.needs_framing = true;
                    }
                    Part::Unparsed => message.unparsed += length as u64,
                }
            }
            line.end();
        });
    }

    /// The event for a message that has ended, and whether bytes that should be in it were lost.
    pub fn end(
        &mut self,
        direction: Direction,
        at: Moment,
        ending: Result<Ending, Interruption>,
    ) -> Option<(Pending, bool)> {
        let message = self.messages[direction as usize].take()?;
        let mut contents = Contents::default();
        let draft = match direction {
            Direction::Request => self.describe_request(at, &mut contents),
            Direction::Response => self.describe_response(at, &message, ending.as_ref().ok()),
        };
        let coded = !message.codings.is_empty();
        let mut draft = draft
            .fact_if("head_form", (self.opening.protocol == Protocol::Http2).then_some("decoded-fields"))
            .fact_if("masked", message.masked.then_some(true))
            .fact_if("unparsed", (message.unparsed > 0).then_some(message.unparsed))
            .fact_if("coding", coded.then(|| message.codings.iter().map(|coding| coding.word()).collect::<Vec<_>>()));
        if let Some(head) = message.head {
            let body = message.body.finish();
            if self.api.is_some() {
                self.held = Some(Charge::new(self.room, body.memory()));
                self.bodies[direction as usize] = Some((body.clone(), message.codings));
            }
            draft = draft.fact_if("omitted", body.omitted().map(Omitted::word));
            draft = draft.output("head", contents.add(head.finish())).output("body", contents.add(body));
        }
        if message.needs_framing {
            draft = draft.output("framing", contents.add(message.framing.finish()));
        }
        let lost = contents.lost;
        let draft = self.conclude(draft, ending.map(|ending| ending.failure), &mut contents);
        Some((self.event(draft, contents, at), lost))
    }

    fn describe_request(&self, at: Moment, contents: &mut Contents) -> Draft<Observed> {
        let Opening { method, origin, via, edits, protocol, .. } = &self.opening;
        Draft::new(http::REQUEST, http::ACTOR, at)
            .fact("began", self.began.wall)
            .fact("elapsed", self.since(at))
            .fact("method", method.clone().filter(|method| method.len() <= 32))
            .fact("origin", origin.as_ref().map(ToString::to_string))
            .fact("via", via.word())
            .fact("protocol", protocol.word())
            .fact("edits", edits.iter().map(|edit| edit.word()).collect::<Vec<_>>())
            .output("target", edits.contains(&Edit::PathPrefix).then(|| contents.add_text(&self.target)))
    }

    fn describe_response(&mut self, at: Moment, message: &Message<'_>, ending: Option<&Ending>) -> Draft<Observed> {
        self.status = ending.and_then(|ending| ending.status).or(self.status);
        let draft = Draft::new(http::RESPONSE, http::ACTOR, at)
            .relation("responds_to")
            .fact("status", self.status)
            .fact("elapsed", self.since(at))
            .fact("first_byte", message.first_byte)
            .fact("first_body", message.first_body)
            .fact_if("certificate", self.certificate)
            .fact_if("replayed", self.replayed.then_some(true));
        let Some(ending) = ending else { return draft };
        self.stream = ending.sequel.map(|sequel| {
            Box::new(Stream::new(if sequel == Sequel::Tunnel { Some(Omitted::Tunnel) } else { self.omitted }))
        });
        draft
            .fact_if("answered_by", ending.ours.then_some("tapstone"))
            .fact_if("client_closed", ending.client_closed.then_some(true))
            .fact_if("surplus", (ending.surplus > 0).then_some(ending.surplus as u64))
    }

    /// Adds how a message or a stream ended.
    pub fn conclude(
        &mut self,
        draft: Draft<Observed>,
        how: Result<Option<Failure>, Interruption>,
        contents: &mut Contents,
    ) -> Draft<Observed> {
        let (status, side, category, detail) = match &how {
            Ok(Some(failure)) => (Status::CollectionFailed, failure.side, failure.category.word(), &*failure.detail),
            Err(Interruption { status, category, detail }) => (*status, Side::Recorder, *category, *detail),
            Ok(None) if contents.lost => {
                // Only the hash is left, which must not pass for a whole record.
                (
                    Status::CollectionFailed,
                    Side::Recorder,
                    Omitted::DiskFailing.word(),
                    "the bytes could not be spooled to disk",
                )
            }
            Ok(None) => return draft,
        };
        self.failure.get_or_insert_with(|| detail.into());
        draft
            .status(status)
            .fact("side", side.word())
            .fact("category", category)
            .output("detail", contents.add_text(detail))
    }

    /// The last event of an exchange whose traffic went on uncaptured.
    pub fn abandon(&mut self, at: Moment, why: Interruption) -> Pending {
        (self.messages, self.stream, self.api) = ([None, None], None, None);
        let (mut contents, why) = (Contents::default(), Interruption { status: Status::CollectionFailed, ..why });
        let draft = self.conclude(Draft::new(ABANDONED, operations::ACTOR, at), Err(why), &mut contents);
        self.event(draft, contents, at)
    }

    /// Makes `draft` this exchange's next event, and its last if nothing is open any more.
    pub fn event(&mut self, draft: Draft<Observed>, contents: Contents, at: Moment) -> Pending {
        let mut event = Pending::new(draft.finish().within(self.id, self.is_over()), contents);
        event.summary = self.is_over().then(|| {
            Box::new(Summary {
                id: self.id,
                began: self.began.wall,
                elapsed_micros: self.since(at),
                method: self.opening.method.clone(),
                origin: self.opening.origin.clone(),
                target: self.target.clone(),
                status: self.status,
                failure: self.failure.clone(),
                model: None,
                input_tokens: None,
                output_tokens: None,
                is_unread_tunnel: false,
            })
        });
        event
    }
}
