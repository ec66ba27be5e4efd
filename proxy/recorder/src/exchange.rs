//! Assembles one exchange from its reports, and makes its events.

use tapstone_adapters::{
    credentials::Masker,
    http::{self, Head},
    model::Api,
};
use tapstone_core::{
    Id, Moment, NewEvent, Status, Tag,
    event::{self, Abandoned, Category, Omitted, Request, RequestPiece, Response, ResponsePiece, Side, Typed},
};
use tapstone_relay::{Direction, Edit, Ending, Failure, Opening, Part, Protocol, ProtocolSwitch};

use crate::{
    Options, Summary,
    bodies::Bodies,
    budget::EXCHANGE_WEIGHT,
    collect::{BodyMemory, Collected, Collector, Contents, Reservation},
    credentials::{self, Masking},
    message::{Arrival, OpenMessage, refitted},
    options::BodyRetention,
    outbox::PendingEvent,
    piece::OpenStream,
    report::HeadFacts,
};

/// A longer method is not a real one and may be arbitrary text, so it is kept only in the head.
const MAX_METHOD_LEN: usize = 32;
/// A longer target is cut to this length for printing. The head has all of it.
const MAX_TARGET_LEN: usize = 2 << 10;

pub(crate) struct OpenExchange<'a> {
    pub memory: &'a BodyMemory<'a>,
    pub id: Tag,
    pub began: Moment,
    opening: Opening,
    pub client: Option<Collected>,
    pub target: String,
    /// The whole target, if it differs from the one in the head.
    edited_target: Option<Collector<'a>>,
    retention: BodyRetention,
    masker: &'a Masker,
    pub omitted: Option<Omitted>,
    /// The API by which the exchange will be read as a model call, if any.
    pub api: Option<&'static Api>,
    /// The request and the response, indexed by [`Direction`]. Each is taken when it ends.
    messages: [Option<OpenMessage<'a>>; 2],
    /// The bodies of a model call, held until both can be read.
    pub bodies: Bodies,
    /// The memory reserved for the exchange itself and for `bodies`.
    pub charge: Reservation<'a>,
    pub stream: Option<Box<OpenStream<'a>>>,
    pub certificate: Option<Id>,
    pub is_pushed: bool,
    pub is_unread_tunnel: bool,
    /// The events that wait for the exchange to end, so that a short exchange takes one line.
    pub held: Option<HeldEvents<'a>>,
    grpc_status: Option<u64>,
    replayed: bool,
    pub status: Option<u16>,
    failure: Option<String>,
    is_unreachable: bool,
    /// The client broke off while it was being answered, and nothing else went wrong before that.
    pub client_left: bool,
    /// Microseconds from the start of the exchange to its latest event.
    elapsed: u64,
}

pub(crate) struct HeldEvents<'a> {
    pub line: PendingEvent,
    /// The monotonic time at which the events are written even if the exchange goes on.
    pub due: u64,
    #[expect(dead_code, reason = "dropping it releases the memory")]
    pub charge: Reservation<'a>,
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

impl<'a> OpenExchange<'a> {
    pub fn new(
        memory: &'a BodyMemory<'a>,
        options: &'a Options,
        id: Tag,
        began: Moment,
        mut opening: Opening,
        masked: bool,
    ) -> Self {
        let mut target = String::from_utf8(std::mem::take(&mut opening.target))
            .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned());
        let retention = options.retention(opening.origin.as_deref(), path_of(&target));
        let omitted = retention.omitted();
        opening.method.take_if(|method| method.len() > MAX_METHOD_LEN);
        let method = opening.method.as_deref().filter(|_| omitted.is_none());
        let api = method.and_then(|method| Api::find(method, path_of(&target)));
        let mut edited_target = opening.edits.contains(&Edit::PathPrefix).then(|| Collector::new(memory));
        if let Some(edited_target) = &mut edited_target {
            edited_target.push(target.as_bytes());
        }
        // Reading a model call needs the whole path.
        let limit = MAX_TARGET_LEN.max(if api.is_some() { path_of(&target).len() } else { 0 });
        if let Some(end) = (limit..target.len()).find(|&end| target.is_char_boundary(end)) {
            target = target[..end].into();
        }
        let message =
            |masked| Some(OpenMessage::new(memory, omitted.clone(), masked, opening.protocol == Protocol::Http2));
        Self {
            memory,
            id,
            began,
            messages: [message(masked), message(false)],
            charge: Reservation::new(memory, EXCHANGE_WEIGHT + target.len()),
            opening,
            client: None,
            target,
            edited_target,
            retention,
            masker: &options.masker,
            omitted,
            api,
            bodies: Bodies::default(),
            stream: None,
            certificate: None,
            is_pushed: false,
            is_unread_tunnel: false,
            held: None,
            grpc_status: None,
            replayed: false,
            status: None,
            failure: None,
            is_unreachable: false,
            client_left: false,
            elapsed: 0,
        }
    }

    pub fn since(&self, at: Moment) -> u64 {
        at.mono.saturating_sub(self.began.mono)
    }

    /// Returns whether the exchange's traffic has ended.
    pub fn is_over(&self) -> bool {
        self.messages.iter().all(Option::is_none) && self.stream.is_none()
    }

    pub fn charge_for_bodies(&mut self) {
        self.charge.set(EXCHANGE_WEIGHT + self.target.len() + self.bodies.memory());
    }

    pub fn arrived(&mut self, direction: Direction, at: Moment, parts: &[Arrival<'_>], facts: HeadFacts) {
        let since = self.since(at);
        let Some(message) = &mut self.messages[direction as usize] else { return };
        self.grpc_status = facts.grpc_status.or(self.grpc_status);
        message.arrived(self.memory, direction, since, parts, facts);
        if direction == Direction::Response
            && let Some(&(_, _, head)) = parts.iter().find(|(part, ..)| *part == Part::Head)
        {
            self.status = Head(head).status();
            if self.status.is_some() && Head(head).values(http::REPLAY_HEADER).next().is_some() {
                self.replayed = true;
                self.api = None;
            }
        }
    }

    /// Returns the monotonic time at which the next piece is due, or the held events.
    pub fn piece_due(&self) -> Option<u64> {
        let of_messages = self.messages.iter().flatten().filter_map(|message| message.piece_due);
        let of_stream = self.stream.as_ref().and_then(|stream| stream.piece_due());
        of_messages
            .map(|since| self.began.mono + since)
            .chain(of_stream)
            .chain(self.held.as_ref().map(|held| held.due))
            .min()
    }

    /// Returns the event for what has arrived of a message since its last piece, if that is due and may be kept.
    pub fn message_piece(&mut self, direction: Direction, at: Moment) -> Option<PendingEvent> {
        let since = self.since(at);
        self.messages[direction as usize].as_mut()?.piece_due.take_if(|due| *due <= since)?;
        let mut contents = Contents::default();
        let message = self.messages[direction as usize].as_mut().filter(|_| self.omitted.is_none())?;
        let masking = self.retention.masking(direction);
        if masking.is_some_and(|endpoint| message.may_hold_credentials(self.masker, endpoint)) {
            return None;
        }
        let described = message.piece(since, masking.and(Some(self.masker)), &mut contents)?;
        let entry = if direction == Direction::Request {
            let mut piece = RequestPiece { request: self.describe_request() };
            if described.head.is_some() {
                piece.request.target =
                    contents.add_optional(self.edited_target.as_ref().and_then(|target| target.copy_from(0)));
                piece.request.client = contents.add_optional(self.client.clone());
            }
            piece.request.message = described;
            piece.entry(at)
        } else {
            let mut piece =
                ResponsePiece { response: self.describe_response(self.messages[direction as usize].as_ref()?) };
            piece.response.message = described;
            piece.entry(at)
        };
        Some(PendingEvent::new(entry, contents))
    }

    /// Ends a message and returns its event. `body` is the hash of all of the body that was queued.
    pub fn end(
        &mut self,
        direction: Direction,
        at: Moment,
        body: Id,
        ending: Result<Ending, Interruption>,
    ) -> Option<PendingEvent> {
        let message = self.messages[direction as usize].take()?;
        let mut contents = Contents::default();

        let entry = if direction == Direction::Request {
            let mut request = self.describe_request();
            request.target = contents.add_optional(self.edited_target.take().map(Collector::finish));
            request.client = contents.add_optional(self.client.take());
            request.message = self.finish_message(direction, at, message, body, &mut contents);
            request.entry(at)
        } else {
            let mut response = self.describe_response(&message);
            if let Ok(ending) = &ending {
                self.add_ending(&mut response, ending);
                let by_client = ending.failure.as_ref().map(|failure| failure.side.word() == Side::Client.word());
                self.client_left = self.failure.is_none() && by_client.unwrap_or(ending.client_closed);
            }
            response.message = self.finish_message(direction, at, message, body, &mut contents);
            response.entry(at)
        };
        Some(self.conclude(entry, ending.map(|ending| ending.failure), contents, at))
    }

    fn finish_message(
        &mut self,
        direction: Direction,
        at: Moment,
        message: OpenMessage<'_>,
        body: Id,
        contents: &mut Contents,
    ) -> event::Message {
        let mut described = message.describe(self.since(at));
        let mut framing = None;
        if let Some(head) = message.head {
            let mut body = message.body.finish_as(body);
            let mut codings = message.codings;
            let mut fitted_head = None;
            let masking = self.retention.masking(direction).zip(body.content.as_ref().ok());
            match masking.map(|(endpoint, content)| credentials::mask(self.masker, content, &codings, endpoint)) {
                None | Some(Masking::Unchanged) => {}
                Some(Masking::Failed) => body = body.into_digest(Omitted::Credentials),
                Some(Masking::Masked(bytes)) => {
                    let [old_len, new_len] = [body.artifact.len, bytes.len() as u64];
                    framing = message
                        .needs_framing
                        .then(|| refitted(self.memory, self.masker, &message.framing, old_len, new_len));
                    // The length of a body that was cut is masked instead.
                    let length = |declared: u64| (declared == old_len).then_some(new_len);
                    fitted_head = Some(head.changed(|head| self.masker.head_for_masked_body(head, length)));
                    let mut masked = Collector::new(self.memory);
                    masked.push(&bytes);
                    body = masked.finish();
                    codings.clear();
                    described.coding.clear();
                    described.masked = true;
                }
            }
            if self.api.is_some() {
                self.bodies.0[direction as usize] = Some((body.clone(), codings));
                self.charge_for_bodies();
            }
            described.omitted = body.omitted();
            let head = fitted_head.unwrap_or_else(|| Some(head.finish()));
            contents.lost |= head.is_none();
            described.head = contents.add_optional(head);
            described.body = Some(contents.add(body));
        }
        if message.needs_framing {
            let framing = framing.unwrap_or_else(|| Some(message.framing.finish()));
            contents.lost |= framing.is_none();
            described.framing = contents.add_optional(framing);
        }
        described
    }

    fn describe_request(&self) -> Request {
        let Opening { method, origin, via, edits, protocol, .. } = &self.opening;

        Request {
            began: Some(self.began.wall),
            method: method.clone(),
            origin: origin.as_ref().map(ToString::to_string),
            via: Some(event::Via::from_word(via.word())),
            protocol: Some(event::Protocol::from_word(protocol.word())),
            edits: edits.iter().map(|edit| event::Edit::from_word(edit.word())).collect(),
            pushed: self.is_pushed,
            ..Default::default()
        }
    }

    fn describe_response(&self, message: &OpenMessage<'_>) -> Response {
        Response {
            status: self.status,
            first_byte: message.first_byte,
            first_body: message.first_body,
            certificate: self.certificate,
            replayed: self.replayed,
            grpc_status: self.grpc_status,
            ..Default::default()
        }
    }

    fn add_ending(&mut self, response: &mut Response, ending: &Ending) {
        self.status = ending.status.or(self.status);
        self.stream = ending.switch.map(|switch| {
            Box::new(OpenStream::new(if switch == ProtocolSwitch::Tunnel {
                Some(Omitted::Tunnel)
            } else {
                self.omitted.clone()
            }))
        });
        response.status = self.status;
        response.answered_by = ending.from_proxy.then(|| "tapstone".into());
        response.client_closed = ending.client_closed;
        response.surplus = Some(ending.surplus as u64).filter(|count| *count > 0);
    }

    /// Makes `entry` this exchange's next event, with how its message or stream ended.
    pub fn conclude(
        &mut self,
        entry: NewEvent,
        how: Result<Option<Failure>, Interruption>,
        mut contents: Contents,
        at: Moment,
    ) -> PendingEvent {
        self.elapsed = self.since(at);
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
            Ok(None) => return PendingEvent::new(entry, contents),
        };
        self.is_unreachable |= category == Category::Unreachable;
        let failure = event::Failure::new(Some(side), category, Some(contents.add_text(&detail)));
        self.failure.get_or_insert(detail);
        PendingEvent::new(entry.failed(status, failure), contents)
    }

    /// Returns the last event of an exchange whose traffic went on uncaptured.
    pub fn abandon(&mut self, at: Moment, why: Interruption) -> PendingEvent {
        self.messages = [None, None];
        self.stream = None;
        self.api = None;
        let why = Interruption { status: Status::CollectionFailed, ..why };
        self.conclude(Abandoned::default().entry(at), Err(why), Contents::default(), at)
    }

    /// Returns the summary for the person watching, without the fields that come from reading a model call.
    pub fn into_summary(self) -> Box<Summary> {
        Box::new(Summary {
            id: self.id,
            began: self.began.wall,
            elapsed_micros: self.elapsed,
            method: self.opening.method,
            origin: self.opening.origin,
            via: self.opening.via,
            is_model_call: false,
            target: self.target,
            status: self.status,
            failure: self.failure.or_else(|| self.grpc_status.and_then(http::grpc::problem)),
            model: None,
            input_tokens: None,
            output_tokens: None,
            is_unread_tunnel: self.is_unread_tunnel,
            is_unreachable: self.is_unreachable,
        })
    }
}
