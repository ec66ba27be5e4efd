//! Parses calls to the Responses API over a WebSocket, as Codex makes them. One connection carries many calls.

use std::collections::VecDeque;

use serde_json::Value;

use super::{
    Call, Fault,
    api::Api,
    errors::error_in,
    json::{JsonExt, repair},
    responses::{RESPONSES, response_or_event},
};

/// While this many calls are waiting for an answer, further requests are left unread.
const MAX_WAITING: usize = 16;
/// The limit on the total size of the messages that the waiting calls were parsed from.
const MAX_HELD_BYTES: usize = 64 << 20;

/// Takes in a connection's messages in the order in which they were completed.
#[derive(Default)]
pub struct SocketCalls {
    waiting: VecDeque<WaitingCall>,
    has_unread: bool,
}

#[derive(Clone, Debug)]
pub struct SocketCall {
    pub call: Call,
    /// Microseconds from the start of the exchange.
    pub began_micros: u64,
    pub ended_micros: u64,
}

struct WaitingCall {
    call: SocketCall,
    /// Calls in different lanes are answered side by side.
    lane: Value,
    bytes: usize,
}

impl SocketCalls {
    /// Returns a parser if a WebSocket at `path` may carry model calls.
    pub fn at(path: &str) -> Option<Self> {
        Api::find("POST", path).filter(|api| api.name == RESPONSES.name).map(|_| Self::default())
    }

    /// Returns whether some message could not be read as part of a call, so that there may have been more calls.
    pub fn has_unread(&self) -> bool {
        self.has_unread
    }

    pub fn miss(&mut self) {
        self.has_unread = true;
    }

    pub fn sent(&mut self, payload: Vec<u8>, micros: u64) {
        let bytes = payload.len();
        let request = self.parse(payload).filter(|request| request["type"] == "response.create");
        let Some(mut request) = request.filter(|_| self.waiting.len() < MAX_WAITING) else { return self.miss() };
        request.take_member("type");
        let lane = request["stream_id"].clone();
        let mut call = RESPONSES.empty_call();
        (RESPONSES.read_request)(&mut call, "", request);
        call.streamed = true;
        let call = SocketCall { call, began_micros: micros, ended_micros: micros };
        self.waiting.push_back(WaitingCall { call, lane, bytes });
    }

    /// Returns the call that this message ends.
    pub fn received(&mut self, payload: Vec<u8>, micros: u64) -> Option<SocketCall> {
        let bytes = payload.len();
        let event = self.parse(payload)?;
        let in_lane = self.waiting.iter().position(|waiting| waiting.lane == event["stream_id"]);
        let place = in_lane.unwrap_or(0);
        let Some(waiting) = self.waiting.get_mut(place) else {
            // Servers send notes of their own between calls, such as what is left of a quota.
            self.has_unread |= event["response"].is_object();
            return None;
        };
        waiting.bytes += bytes;
        waiting.call.ended_micros = micros;
        let call = &mut waiting.call.call;
        call.error = call.error.take().or_else(|| error_in(&event));
        response_or_event(call, &event);
        if !call.finished && call.error.is_none() {
            return None;
        }
        self.waiting.remove(place).map(WaitingCall::conclude)
    }

    /// Removes and returns the calls that have had no complete answer.
    pub fn unfinished(&mut self) -> impl Iterator<Item = SocketCall> {
        self.waiting.drain(..).map(WaitingCall::conclude)
    }

    fn parse(&mut self, payload: Vec<u8>) -> Option<Value> {
        let held: usize = self.waiting.iter().map(|waiting| waiting.bytes).sum();
        let parsed = (held + payload.len() <= MAX_HELD_BYTES).then(|| crate::json::parse(&repair(payload)).ok());
        let parsed = parsed.flatten();
        self.has_unread |= parsed.is_none();
        parsed
    }
}

impl WaitingCall {
    fn conclude(mut self) -> SocketCall {
        let call = &mut self.call.call;
        call.conclude(true);
        let too_many_parts = call.limit_parts().map(|problem| Fault::Unreadable(problem.to_string()));
        call.fault = match call.error {
            Some(_) => Some(Fault::Error),
            None => too_many_parts.or((!call.finished).then_some(Fault::Unfinished)),
        };
        self.call
    }
}
