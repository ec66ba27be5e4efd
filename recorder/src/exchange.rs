//! One exchange being put together, and the events that it gives.

use tapstone_adapters::{
    http::{self, coding::Coding, framing::Line},
    model::Api,
};
use tapstone_core::{
    Entry, Id, Moment, Relation, Status, Tag,
    event::{self, Abandoned, Category, HeadForm, Omitted, Request, Response, Side, Typed},
};
use tapstone_proxy::{Direction, Edit, Ending, Failure, Opening, Part, Protocol, Sequel};

use crate::{
    Options, Summary,
    backlog::Pending,
    collect::{Charge, Collected, Collector, Contents, Room},
    options::Keeping,
    stream::Stream,
};

/// A longer method is no method, and may be anybody's text. It stays in the head.
const LONGEST_METHOD: usize = 32;

pub(crate) struct Exchange<'a> {
    pub room: &'a Room<'a>,
    pub id: Tag,
    pub began: Moment,
    opening: Opening,
    target: String,
    keeping: Keeping,
    pub omitted: Option<Omitted>,
    pub api: Option<&'static Api>,
    /// By [`Direction`]. Taken when the message ends.
    messages: [Option<Message<'a>>; 2],
    /// Held until both are there to be read as a model call.
    pub bodies: [Option<(Collected, Vec<Coding>)>; 2],
    held: Option<Charge<'a>>,
    pub stream: Option<Box<Stream<'a>>>,
    pub certificate: Option<Id>,
    pub is_pushed: bool,
    pub grpc_status: Option<u64>,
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
    /// The answer to an HTTP/1 request is in HTTP/2 too, if the request asked for that upgrade.
    is_http2: bool,
    unparsed: u64,
    /// Microseconds after the exchange began.
    first_byte: Option<u64>,
    first_body: Option<u64>,
}

/// Why the recorder, and not the traffic, ends a message.
#[derive(Clone)]
pub(crate) struct Interruption {
    pub status: Status,
    pub category: Category,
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
        let keeping = options.keeping(opening.origin.as_deref(), path_of(&target));
        let omitted = keeping.omitted();
        let api = opening
            .method
            .as_deref()
            .and_then(|method| Api::find(method, path_of(&target)))
            .filter(|_| omitted.is_none());
        let message = |masked| Message {
            head: None,
            body: Collector::new(room, omitted.clone()),
            framing: Collector::beside_body(room),
            needs_framing: false,
            codings: Vec::new(),
            masked,
            is_http2: opening.protocol == Protocol::Http2,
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
            keeping,
            omitted,
            api,
            messages,
            bodies,
            held: None,
            stream: None,
            certificate: None,
            is_pushed: false,
            grpc_status: None,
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
                        message.is_http2 |= bytes.starts_with(b"HTTP/2 ");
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

    /// The event for a message that has ended.
    pub fn end(&mut self, direction: Direction, at: Moment, ending: Result<Ending, Interruption>) -> Option<Pending> {
        let message = self.messages[direction as usize].take()?;
        let mut contents = Contents::default();
        let entry = match direction {
            Direction::Request => {
                let mut request = self.describe_request(&mut contents);
                request.message = self.describe_message(direction, at, message, &mut contents);
                request.entry(at)
            }
            Direction::Response => {
                let mut response = self.describe_response(&message, ending.as_ref().ok());
                response.message = self.describe_message(direction, at, message, &mut contents);
                response.entry(at).related(Relation::RespondsTo)
            }
        };
        Some(self.conclude(entry, ending.map(|ending| ending.failure), contents, at))
    }

    fn describe_message(
        &mut self,
        direction: Direction,
        at: Moment,
        message: Message<'_>,
        contents: &mut Contents,
    ) -> event::Message {
        let mut described = event::Message::default();
        described.elapsed = Some(self.since(at));
        described.head_form = message.is_http2.then_some(HeadForm::DecodedFields);
        described.masked = message.masked;
        described.unparsed = Some(message.unparsed).filter(|count| *count > 0);
        described.coding = message.codings.iter().map(|coding| coding.word().into()).collect();
        if let Some(head) = message.head {
            let body = self.without_credentials(message.body.finish(), &message.codings);
            if self.api.is_some() {
                self.held = Some(Charge::new(self.room, body.memory()));
                self.bodies[direction as usize] = Some((body.clone(), message.codings));
            }
            described.omitted = body.omitted();
            described.head = Some(contents.add(head.finish()));
            described.body = Some(contents.add(body));
        }
        if message.needs_framing {
            described.framing = Some(contents.add(message.framing.finish()));
        }
        described
    }

    /// The answer to a request with credentials is taken to hold some too.
    fn without_credentials(&mut self, body: Collected, codings: &[Coding]) -> Collected {
        if self.keeping == Keeping::UnlessCredentials && body.holds_credentials(codings) {
            self.keeping = Keeping::Digest(Omitted::Credentials);
        }
        match self.keeping.omitted() {
            Some(why) => body.into_digest(why),
            None => body,
        }
    }

    fn describe_request(&self, contents: &mut Contents) -> Request {
        let Opening { method, origin, via, edits, protocol, .. } = &self.opening;
        let mut request = Request::default();
        request.began = Some(self.began.wall);
        request.method = method.clone().filter(|method| method.len() <= LONGEST_METHOD);
        request.origin = origin.as_ref().map(ToString::to_string);
        request.via = Some(event::Via::from_word(via.word()));
        request.protocol = Some(event::Protocol::from_word(protocol.word()));
        request.edits = edits.iter().map(|edit| event::Edit::from_word(edit.word())).collect();
        request.pushed = self.is_pushed;
        if edits.contains(&Edit::PathPrefix) {
            request.target = Some(contents.add_text(&self.target));
        }
        request
    }

    fn describe_response(&mut self, message: &Message<'_>, ending: Option<&Ending>) -> Response {
        self.status = ending.and_then(|ending| ending.status).or(self.status);
        let mut response = Response::default();
        response.status = self.status;
        response.first_byte = message.first_byte;
        response.first_body = message.first_body;
        response.certificate = self.certificate;
        response.replayed = self.replayed;
        response.grpc_status = self.grpc_status;
        let Some(ending) = ending else { return response };
        self.stream = ending.sequel.map(|sequel| {
            Box::new(Stream::new(if sequel == Sequel::Tunnel { Some(Omitted::Tunnel) } else { self.omitted.clone() }))
        });
        response.answered_by = ending.ours.then(|| "tapstone".into());
        response.client_closed = ending.client_closed;
        response.surplus = Some(ending.surplus as u64).filter(|count| *count > 0);
        response
    }

    /// Makes `entry` this exchange's next event, with how its message or stream ended.
    pub fn conclude(
        &mut self,
        entry: Entry,
        how: Result<Option<Failure>, Interruption>,
        mut contents: Contents,
        at: Moment,
    ) -> Pending {
        let (status, side, category, detail) = match how {
            Ok(Some(Failure { side, category, detail })) => {
                (Status::CollectionFailed, Side::from_word(side.word()), Category::from_word(category.word()), detail)
            }
            Err(Interruption { status, category, detail }) => (status, Side::Recorder, category, detail.into()),
            // Only the hash is left, which must not pass for a whole record.
            Ok(None) if contents.lost => {
                let detail = "the bytes could not be spooled to disk".into();
                (Status::CollectionFailed, Side::Recorder, Category::DiskFailing, detail)
            }
            Ok(None) => return self.event(entry, contents, at),
        };
        let failure = event::Failure::new(Some(side), category, Some(contents.add_text(&detail)));
        self.failure.get_or_insert(detail);
        self.event(entry.failed(status, failure), contents, at)
    }

    /// The last event of an exchange whose traffic went on uncaptured.
    pub fn abandon(&mut self, at: Moment, why: Interruption) -> Pending {
        self.messages = [None, None];
        self.stream = None;
        self.api = None;
        let why = Interruption { status: Status::CollectionFailed, ..why };
        self.conclude(Abandoned::default().entry(at), Err(why), Contents::default(), at)
    }

    /// The event is the exchange's last if nothing is open any more.
    fn event(&mut self, entry: Entry, contents: Contents, at: Moment) -> Pending {
        let mut event = Pending::new(entry.within(self.id, self.is_over()), contents);
        event.summary = self.is_over().then(|| {
            Box::new(Summary {
                id: self.id,
                began: self.began.wall,
                elapsed_micros: self.since(at),
                method: self.opening.method.clone(),
                origin: self.opening.origin.clone(),
                target: self.target.clone(),
                status: self.status,
                failure: self.failure.clone().or_else(|| self.grpc_status.and_then(http::grpc::problem)),
                model: None,
                input_tokens: None,
                output_tokens: None,
                is_unread_tunnel: false,
            })
        });
        event
    }
}
