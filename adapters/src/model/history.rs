//! Locates and parses the history: the list of messages that a chat sends again with every turn.

use std::{fmt, ops::Range};

use serde::{
    Deserialize, Deserializer,
    de::{Error, IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_json::value::RawValue;

use super::{Call, api::Api, call::MAX_MESSAGES, json::repair};
use crate::json;

impl Api {
    /// Returns the range of each item of the history in `body`, if `body` is valid JSON with exactly one history.
    pub fn history_in(&self, body: &[u8]) -> Option<Vec<Range<usize>>> {
        let mut request = serde_json::Deserializer::from_slice(body);
        let items = request.deserialize_map(HistoryVisitor(self.history?)).ok()??;
        let place = |item: &&RawValue| {
            let start = item.get().as_ptr().addr() - body.as_ptr().addr();
            start..start + item.get().len()
        };
        Some(items.0.iter().map(place).collect())
    }

    /// Parses consecutive items of a history, given with the commas between them, into a call with only those messages.
    pub fn read_history(&self, items: &[u8]) -> Option<Call> {
        let request = [b"{\"", self.history?.as_bytes(), b"\":[", items, b"]}"].concat();
        let request = json::parse(&repair(request)).ok()?;
        let mut call = self.empty_call();
        (self.read_request)(&mut call, "", request);
        call.request_problem.is_none().then_some(call)
    }
}

struct HistoryVisitor(&'static str);

#[derive(Default)]
struct HistoryItems<'a>(Vec<&'a RawValue>);

impl<'de> Visitor<'de> for HistoryVisitor {
    type Value = Option<HistoryItems<'de>>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a request")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self::Value, A::Error> {
        let mut found = None;
        while let Some(key) = members.next_key::<String>()? {
            if !key.eq_ignore_ascii_case(self.0) {
                members.next_value::<IgnoredAny>()?;
            } else if key == self.0 && found.is_none() {
                found = Some(members.next_value()?);
            } else {
                return Err(A::Error::custom("servers differ on which list counts"));
            }
        }
        Ok(found)
    }
}

impl<'de> Deserialize<'de> for HistoryItems<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self::default())
    }
}

impl<'de> Visitor<'de> for HistoryItems<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element()? {
            if self.0.len() == MAX_MESSAGES {
                return Err(A::Error::custom("it has too many items"));
            }
            self.0.push(item);
        }
        Ok(self)
    }
}
