//! Tracks one HTTP/2 stream, which carries one exchange.

use super::{
    event::{Event, FollowError},
    fields::Fields,
};
use crate::{
    Carried, Category,
    Direction::{self, Request, Response},
    Ending, Failure, Part, ProtocolSwitch,
};

const AFTER_THE_END: FollowError = FollowError::Invalid("a stream goes on after its end");

#[derive(Default)]
pub(super) struct Stream {
    /// The request and the response, indexed by [`Direction`].
    messages: [MessageState; 2],
    status: Option<u16>,
    is_head_request: bool,
    /// What a `CONNECT` request asks for.
    requested_switch: Option<ProtocolSwitch>,
    /// Set once a `CONNECT` is granted. The messages are then over, and `DATA` frames carry a stream of bytes.
    carries: Option<Carried>,
}

#[derive(Default)]
struct MessageState {
    has_head: bool,
    is_grpc: bool,
    has_grpc_status: bool,
    declared_len: Option<u64>,
    len: u64,
    /// The message's ending has been reported, which can happen before the sender's `END_STREAM`.
    has_ending: bool,
    is_closed: bool,
}

impl Stream {
    /// Returns a stream whose request was made in HTTP/1, before an upgrade to HTTP/2.
    pub fn upgraded(is_head_request: bool) -> Self {
        let request = MessageState { has_head: true, has_ending: true, is_closed: true, ..MessageState::default() };
        Self { messages: [request, MessageState::default()], is_head_request, ..Self::default() }
    }

    pub fn begin(fields: &Fields, is_pushed: bool, events: &mut Vec<Event<'_>>) -> Result<Self, FollowError> {
        let head = fields.request_head()?;
        let method = fields.get(":method").map(|_| String::from_utf8_lossy(&fields.word(":method")).into_owned());
        let mut stream = Self { is_head_request: method.as_deref() == Some("HEAD"), ..Self::default() };
        if method.as_deref() == Some("CONNECT") {
            stream.requested_switch =
                Some(if fields.get(":protocol").is_some() { ProtocolSwitch::Upgrade } else { ProtocolSwitch::Tunnel });
        }
        stream.messages[Request as usize].take_head(fields);
        events.push(Event::Began { method, target: fields.word(":path"), head, is_pushed });
        Ok(stream)
    }

    pub fn is_over(&self) -> bool {
        self.messages.iter().all(|message| message.is_closed)
    }

    /// Handles a header block other than the request's head.
    pub fn headers(
        &mut self,
        direction: Direction,
        fields: &Fields,
        ends: bool,
        events: &mut Vec<Event<'_>>,
    ) -> Result<(), FollowError> {
        let message = &mut self.messages[direction as usize];
        if message.has_ending {
            return Err(AFTER_THE_END);
        }
        if message.has_head {
            if !ends {
                return Err(FollowError::Invalid("trailers do not end their stream"));
            }
            message.has_grpc_status |= fields.get("grpc-status").is_some();
            events.push(Event::Fields { direction, part: Part::Trailers, text: fields.trailers()? });
            return Ok(());
        }
        let text = fields.response_head()?;
        let status = fields.number(":status");
        if matches!(status, Some(100..200)) && !ends {
            events.push(Event::Fields { direction, part: Part::Interim, text });
            return Ok(());
        }
        message.take_head(fields);
        if self.is_head_request || matches!(status, Some(204 | 304)) {
            message.declared_len = None;
        }
        self.status = status;
        events.push(Event::Fields { direction, part: Part::Head, text });
        if let (Some(switch), Some(200..300)) = (self.requested_switch, status) {
            self.grant(switch, events);
        }
        Ok(())
    }

    fn grant(&mut self, switch: ProtocolSwitch, events: &mut Vec<Event<'_>>) {
        self.carries = Some(if switch == ProtocolSwitch::Tunnel { Carried::Opaque } else { Carried::Upgraded });
        self.end(Request, Ending::default(), events);
        self.end(Response, Ending { switch: Some(switch), ..Ending::default() }, events);
    }

    pub fn data<'a>(
        &mut self,
        direction: Direction,
        bytes: &'a [u8],
        events: &mut Vec<Event<'a>>,
    ) -> Result<(), FollowError> {
        let message = &mut self.messages[direction as usize];
        if !message.has_head {
            return Err(FollowError::Invalid("a response has data before its head"));
        }
        if message.is_closed || (message.has_ending && self.carries.is_none() && !bytes.is_empty()) {
            return Err(AFTER_THE_END);
        }
        message.len += bytes.len() as u64;
        match self.carries {
            _ if bytes.is_empty() => {}
            Some(_) => events.push(Event::Streamed { direction, bytes }),
            None => events.push(Event::Body { direction, bytes }),
        }
        Ok(())
    }

    /// Checks, after each frame, whether the message is over. `ends` is the frame's `END_STREAM` flag.
    pub fn conclude_frame(&mut self, direction: Direction, ends: bool, events: &mut Vec<Event<'_>>) {
        let message = &mut self.messages[direction as usize];
        if !ends {
            if !message.has_ending && message.declared_len == Some(message.len) {
                events.push(Event::LengthReached(direction));
            }
            return;
        }
        message.is_closed = true;
        match self.carries {
            None => self.end_as_sent(direction, events),
            Some(carried) if self.is_over() => events.push(Event::Closed { carried, failure: None }),
            Some(_) => events.push(Event::HalfClosed),
        }
    }

    /// Ends a message with what has been sent of it, and reports a failure if it is incomplete.
    pub fn end_as_sent(&mut self, direction: Direction, events: &mut Vec<Event<'_>>) {
        let message = &self.messages[direction as usize];
        let len = message.len;
        let is_response = direction == Response;
        let fault = match message.declared_len {
            Some(declared) if declared != len => {
                Some(format!("the body has {len} bytes, and its content-length says {declared}"))
            }
            _ if is_response && self.status.is_none_or(|status| status < 200) => {
                Some("the response has no final status".into())
            }
            _ if is_response && message.is_grpc && !message.has_grpc_status => {
                Some("the gRPC response ended without a grpc-status".into())
            }
            _ => None,
        };
        let failure = fault.map(|detail| Failure::new(direction.sender(), Category::Malformed, detail));
        self.end(direction, Ending { failure, ..Ending::default() }, events);
    }

    /// Ends the stream because it was reset, or because its connection ended.
    pub fn interrupt(mut self, failure: &Failure, events: &mut Vec<Event<'_>>) {
        if let Some(carried) = self.carries {
            return events.push(Event::Closed { carried, failure: Some(failure.clone()) });
        }
        // A gRPC call is over once the server has given its status, however much the client might still have sent.
        let [request, response] = &self.messages;
        if request.is_grpc && response.is_closed && response.has_grpc_status {
            self.end(Request, Ending::default(), events);
        }
        for direction in [Request, Response] {
            self.end(direction, failure.clone().into(), events);
        }
    }

    fn end(&mut self, direction: Direction, mut ending: Ending, events: &mut Vec<Event<'_>>) {
        if self.messages[direction as usize].has_ending {
            return;
        }
        self.messages[direction as usize].has_ending = true;
        ending.status = self.status.filter(|_| direction == Response);
        events.push(Event::Ended { direction, ending });
    }
}

impl MessageState {
    fn take_head(&mut self, fields: &Fields) {
        self.has_head = true;
        self.is_grpc = fields.is_grpc();
        self.has_grpc_status = fields.get("grpc-status").is_some();
        self.declared_len = fields.number("content-length");
    }
}
