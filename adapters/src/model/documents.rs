//! Splits a body into JSON documents. A body is one document, one on each line, an array, or server-sent events.
//!
//! The form is detected from the first bytes, because clients and servers label bodies carelessly.

use std::{
    fmt,
    io::{self, BufRead, BufReader, Read},
};

use bstr::ByteSlice;
use serde::{
    Deserializer,
    de::{DeserializeSeed, SeqAccess, Visitor},
};
use serde_json::Value;

use super::{
    body::{Body, Bytes, Depth},
    json::{self, StringShortener},
};
use crate::{
    http::coding,
    json::{Budget, Keys, PruningSeed, take_value},
};

/// The limit on a call's two decoded bodies together when they are read in full, which holds several copies.
pub const MAX_READ_IN_FULL: u64 = 64 << 20;
/// The limit on one event when reading for facts, measured after the event's strings are shortened.
const MAX_EVENT_FOR_FACTS: u64 = 8 << 20;
const MAX_STRUCTURE_FOR_FACTS: usize = 16 << 20;
const TEXT_SAMPLE: u64 = 500;

/// Which members of a call's bodies are kept, and how much more may be read.
pub(super) struct ReadLimits {
    pub keys: Keys,
    bytes_left: u64,
    /// The memory left for the values that the call retains.
    budget: Budget,
    pub is_exceeded: bool,
}

impl ReadLimits {
    pub fn new(depth: Depth, fact_keys: &'static [&'static str]) -> Self {
        let (keys, budget) = match depth {
            Depth::Facts => (Some(fact_keys), Budget::of(MAX_STRUCTURE_FOR_FACTS)),
            Depth::Everything => (None, Budget::default()),
        };
        Self { keys, bytes_left: MAX_READ_IN_FULL, budget, is_exceeded: false }
    }

    /// Returns the body as valid UTF-8, with the result of decoding, which is an error if the body ended early.
    fn decode(&mut self, body: Body<'_>) -> io::Result<(Vec<u8>, io::Result<usize>)> {
        let mut plain = Vec::new();
        let decoder = coding::decode(body.bytes.into_reader(), body.codings)?;
        let decoded = decoder.take(self.bytes_left + 1).read_to_end(&mut plain);
        if plain.len() as u64 <= self.bytes_left {
            plain = json::repair(plain);
        }
        let Some(left) = self.bytes_left.checked_sub(plain.len() as u64) else {
            self.is_exceeded = true;
            let limit = MAX_READ_IN_FULL >> 20;
            return Err(io::Error::other(format!("the call is over the limit of {limit} MiB for reading in full")));
        };
        self.bytes_left = left;
        Ok((plain, decoded))
    }

    /// Parses one document with `parse`, and charges the budget only if `visit` retains a part of the document.
    fn document<E>(
        &mut self,
        parse: impl FnOnce(PruningSeed<'_>) -> Result<Option<Value>, E>,
        visit: Visit<'_>,
    ) -> Result<bool, E> {
        let mut budget = self.budget;
        let parsed = parse(PruningSeed { keys: self.keys, any_case: false, budget: &mut budget });
        self.is_exceeded |= budget.is_exceeded();
        let Some(value) = parsed? else { return Ok(false) };
        if visit(Document::Json(&value)) == Retained::Part {
            self.budget = budget;
        }
        Ok(true)
    }
}

/// What a visitor retains of a document, besides its text.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Retained {
    Nothing,
    Part,
}

pub(super) enum Document<'a> {
    Json(&'a Value),
    /// The marker that comes before all documents if the body is server-sent events.
    EventStream,
    /// OpenAI's `[DONE]`.
    Done,
    /// The start of a body that is none of these forms.
    Text(&'a str),
}

type Visit<'a> = &'a mut dyn FnMut(Document<'_>) -> Retained;

/// A source of JSON. Slices have their own implementation, which is several times faster than parsing a stream.
trait Input: BufRead {
    /// Feeds the next JSON value to `seed`, and leaves what follows it.
    fn next_value<S: for<'de> DeserializeSeed<'de, Value = Value>>(&mut self, seed: S) -> serde_json::Result<Value> {
        seed.deserialize(&mut serde_json::Deserializer::from_reader(self))
    }
}

impl<R: Read> Input for BufReader<R> {}

impl Input for &[u8] {
    fn next_value<S: for<'de> DeserializeSeed<'de, Value = Value>>(&mut self, seed: S) -> serde_json::Result<Value> {
        take_value(self, seed)
    }
}

/// Runs `$read` with `$input` bound to the decoded body, in the cheapest form that keeps memory bounded.
macro_rules! with_input {
    ($body:expr, $limits:expr, |$input:ident| $read:expr) => {
        match ($body.bytes, $limits.keys) {
            (Bytes::Memory(mut $input), Some(_)) if $body.codings.is_empty() => $read,
            (bytes, Some(_)) => {
                let mut $input =
                    BufReader::new(StringShortener::new(coding::decode(bytes.into_reader(), $body.codings)?));
                $read
            }
            (bytes, None) => {
                let (plain, decoded) = $limits.decode(Body { bytes, codings: $body.codings })?;
                let mut $input = &plain[..];
                // A body that was cut short is still read as far as it goes.
                let read = $read;
                decoded.and(read)
            }
        }
    };
}

impl<'a> Bytes<'a> {
    pub(super) fn into_reader(self) -> Box<dyn Read + 'a> {
        match self {
            Self::Memory(bytes) => Box::new(bytes),
            Self::Stream(reader) => reader,
        }
    }
}

/// Parses the first document of a request. Whatever follows is ignored, as servers ignore it.
pub(super) fn first(body: Body<'_>, limits: &mut ReadLimits, any_case: bool) -> io::Result<Option<Value>> {
    with_input!(body, limits, |input| first_value(&mut input, limits, any_case))
}

fn first_value(input: &mut impl Input, limits: &mut ReadLimits, any_case: bool) -> io::Result<Option<Value>> {
    if first_byte(input)?.is_none() {
        return Ok(None);
    }
    let mut budget = limits.budget;
    let parsed = input.next_value(PruningSeed { keys: limits.keys, any_case, budget: &mut budget });
    limits.is_exceeded |= budget.is_exceeded();
    let request = parsed?;
    limits.budget = budget;
    Ok(Some(request))
}

/// Visits an answer's documents up to the first that cannot be read.
pub(super) fn each(body: Body<'_>, limits: &mut ReadLimits, visit: Visit<'_>) -> io::Result<()> {
    with_input!(body, limits, |input| split(&mut input, limits, visit))
}

fn first_byte(input: &mut impl BufRead) -> io::Result<Option<u8>> {
    loop {
        match *input.fill_buf()? {
            [0xef, 0xbb, 0xbf, ..] => input.consume(3),
            [byte, ..] if byte.is_ascii_whitespace() => input.consume(1),
            [byte, ..] => return Ok(Some(byte)),
            [] => return Ok(None),
        }
    }
}

fn split(input: &mut impl Input, limits: &mut ReadLimits, visit: Visit<'_>) -> io::Result<()> {
    let mut any = false;
    loop {
        match first_byte(input)? {
            None if any => return Ok(()),
            None => return Err(io::ErrorKind::UnexpectedEof.into()),
            Some(b'{') => drop(limits.document(|seed| input.next_value(seed).map(Some), visit)?),
            Some(b'[') => drop(input.next_value(Elements { limits, visit })?),
            Some(_) if any => return Err(io::Error::other("something that is not JSON follows its JSON")),
            Some(_) => return events(input, limits, visit),
        }
        any = true;
    }
}

fn events(input: &mut impl BufRead, limits: &mut ReadLimits, visit: Visit<'_>) -> io::Result<()> {
    let mut start = Vec::new();
    input.take(TEXT_SAMPLE).read_to_end(&mut start)?;
    if ![":", "data", "event", "error:", "id:", "retry:"].iter().any(|field| start.starts_with(field.as_bytes())) {
        visit(Document::Text(String::from_utf8_lossy(&start).trim()));
        return Err(io::Error::other("it is neither JSON nor server-sent events"));
    }
    visit(Document::EventStream);
    let limit = if limits.keys.is_some() { MAX_EVENT_FOR_FACTS } else { u64::MAX };
    let mut input = start.chain(input);
    let mut lines = Vec::new();
    let mut data = Vec::new();
    let mut is_error = false;
    let mut is_bare = false;
    loop {
        lines.clear();
        let count = input.by_ref().take(limit).read_until(b'\n', &mut lines)?;
        if (data.len() + count) as u64 >= limit {
            return Err(io::Error::other(format!("an event is over the limit of {} MiB", limit >> 20)));
        }
        let unterminated =
            lines.strip_suffix(b"\n").map_or(&lines[..], |lines| lines.strip_suffix(b"\r").unwrap_or(lines));
        // A lone CR ends a line too.
        for line in unterminated.split_str("\r") {
            is_error |= line.starts_with(b"error:")
                || line.strip_prefix(b"event:").is_some_and(|name| name.trim_ascii() == b"error");
            if let Some(value) = line.strip_prefix(b"data:").or(line.strip_prefix(b"error:")) {
                data.extend_from_slice(value);
                data.push(b'\n');
            } else if line.starts_with(b"{") || (is_bare && !line.is_empty()) {
                // Gemini ends a stream with an error as bare JSON, on several lines.
                is_bare = true;
                data.extend_from_slice(line);
            } else if line.is_empty() {
                is_bare = false;
                match data.trim_ascii() {
                    text if is_error => drop(visit(Document::Json(&error_event(text)))),
                    b"" => {}
                    b"[DONE]" => drop(visit(Document::Done)),
                    mut json => drop(limits.document(|seed| json.next_value(seed).map(Some), visit)?),
                }
                is_error = false;
                data.clear();
            }
        }
        if count == 0 {
            return Ok(());
        }
    }
}

/// Converts a server-sent event of the type `error` into the usual form, with its cause under `error`.
fn error_event(mut text: &[u8]) -> Value {
    let words = if text.is_empty() {
        "error".into()
    } else {
        String::from_utf8_lossy(&text[..text.len().min(TEXT_SAMPLE as usize)]).into_owned()
    };
    let budget = &mut Budget::of(MAX_STRUCTURE_FOR_FACTS);
    let seed = PruningSeed { keys: Some(&["error", "message"]), any_case: false, budget };
    let event = text.next_value(seed).unwrap_or_default();
    let cause = [&event["error"]["message"], &event["error"], &event["message"]]
        .into_iter()
        .find_map(|cause| cause.as_str().filter(|cause| !cause.is_empty()));
    serde_json::json!({"error": cause.unwrap_or(&words)})
}

/// Visits an array's elements one at a time, so that those before a cut are not lost.
struct Elements<'a> {
    limits: &'a mut ReadLimits,
    visit: Visit<'a>,
}

impl<'de> DeserializeSeed<'de> for Elements<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_seq(self)
    }
}

impl<'de> Visitor<'de> for Elements<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        while self.limits.document(|seed| items.next_element_seed(seed), self.visit)? {}
        Ok(Value::Null)
    }
}
