//! Splits a body into JSON documents: one, a line each, an array of them, or server-sent events.
//!
//! The form is told from the first bytes, because clients and servers label bodies carelessly.

use std::{
    fmt,
    io::{self, BufRead, BufReader, Read},
};

use serde::{
    Deserializer,
    de::{DeserializeSeed, SeqAccess, Visitor},
};
use serde_json::Value;

use super::{
    body::{Body, Bytes, Depth},
    json::{self, Shortened},
};
use crate::{
    http::coding,
    json::{Budget, Keys, Pruned, take_value},
};

/// The most that a call's two bodies together are decoded to, to be read in full. Reading holds several copies.
pub const MAX_READ_IN_FULL: u64 = 64 << 20;
/// When reading for facts, this counts an event after its strings are shortened.
const MAX_EVENT_FOR_FACTS: u64 = 8 << 20;
const MAX_STRUCTURE_FOR_FACTS: usize = 16 << 20;
const TEXT_SAMPLE: u64 = 500;

/// What is kept of a call's bodies, and how much more may be.
pub(super) struct Allowance {
    pub keys: Keys,
    bytes_left: u64,
    /// What the values that the call holds on to have left.
    budget: Budget,
    pub is_exceeded: bool,
}

impl Allowance {
    pub fn new(depth: Depth, fact_keys: &'static [&'static str]) -> Self {
        let (keys, budget) = match depth {
            Depth::Facts => (Some(fact_keys), Budget::of(MAX_STRUCTURE_FOR_FACTS)),
            Depth::Everything => (None, Budget::default()),
        };
        Self { keys, bytes_left: MAX_READ_IN_FULL, budget, is_exceeded: false }
    }

    /// The whole body as valid text, and whether it could be decoded to its end.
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

    /// Parses one document with `parse`, and charges for it only if `visit` says that it kept a part of it.
    fn document<E>(
        &mut self,
        parse: impl FnOnce(Pruned<'_>) -> Result<Option<Value>, E>,
        visit: Visit<'_>,
    ) -> Result<bool, E> {
        let mut budget = self.budget;
        let parsed = parse(Pruned { keys: self.keys, any_case: false, budget: &mut budget });
        self.is_exceeded |= budget.is_exceeded();
        let Some(value) = parsed? else { return Ok(false) };
        if visit(Document::Json(&value)) == Holds::APart {
            self.budget = budget;
        }
        Ok(true)
    }
}

/// What a visitor holds on to of a document, besides its text.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Holds {
    Nothing,
    APart,
}

pub(super) enum Document<'a> {
    Json(&'a Value),
    /// Comes first if the body is server-sent events.
    EventStream,
    /// OpenAI's `[DONE]`.
    Done,
    /// The start of a body that is none of these forms.
    Text(&'a str),
}

type Visit<'a> = &'a mut dyn FnMut(Document<'_>) -> Holds;

/// Parsing from a slice is several times faster than from a reader, so the two are kept apart.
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
    ($body:expr, $allowance:expr, |$input:ident| $read:expr) => {
        match ($body.bytes, $allowance.keys) {
            (Bytes::Memory(mut $input), Some(_)) if $body.codings.is_empty() => $read,
            (bytes, Some(_)) => {
                let mut $input = BufReader::new(Shortened::new(coding::decode(bytes.into_reader(), $body.codings)?));
                $read
            }
            (bytes, None) => {
                let (plain, decoded) = $allowance.decode(Body { bytes, codings: $body.codings })?;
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

/// A request's document. Servers ignore what follows it, and so does this.
pub(super) fn first(body: Body<'_>, allowance: &mut Allowance, any_case: bool) -> io::Result<Option<Value>> {
    with_input!(body, allowance, |input| first_value(&mut input, allowance, any_case))
}

fn first_value(input: &mut impl Input, allowance: &mut Allowance, any_case: bool) -> io::Result<Option<Value>> {
    if first_byte(input)?.is_none() {
        return Ok(None);
    }
    let mut budget = allowance.budget;
    let parsed = input.next_value(Pruned { keys: allowance.keys, any_case, budget: &mut budget });
    allowance.is_exceeded |= budget.is_exceeded();
    let request = parsed?;
    allowance.budget = budget;
    Ok(Some(request))
}

/// Visits an answer's documents up to the first that cannot be read.
pub(super) fn each(body: Body<'_>, allowance: &mut Allowance, visit: Visit<'_>) -> io::Result<()> {
    with_input!(body, allowance, |input| split(&mut input, allowance, visit))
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

fn split(input: &mut impl Input, allowance: &mut Allowance, visit: Visit<'_>) -> io::Result<()> {
    let mut any = false;
    loop {
        match first_byte(input)? {
            None if any => return Ok(()),
            None => return Err(io::ErrorKind::UnexpectedEof.into()),
            Some(b'{') => drop(allowance.document(|seed| input.next_value(seed).map(Some), visit)?),
            Some(b'[') => drop(input.next_value(Elements { allowance, visit })?),
            Some(_) if any => return Err(io::Error::other("something that is not JSON follows its JSON")),
            Some(_) => return events(input, allowance, visit),
        }
        any = true;
    }
}

fn events(input: &mut impl BufRead, allowance: &mut Allowance, visit: Visit<'_>) -> io::Result<()> {
    let mut start = Vec::new();
    input.take(TEXT_SAMPLE).read_to_end(&mut start)?;
    if ![":", "data", "event", "error:", "id:", "retry:"].iter().any(|field| start.starts_with(field.as_bytes())) {
        visit(Document::Text(String::from_utf8_lossy(&start).trim()));
        return Err(io::Error::other("it is neither JSON nor server-sent events"));
    }
    visit(Document::EventStream);
    let limit = if allowance.keys.is_some() { MAX_EVENT_FOR_FACTS } else { u64::MAX };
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
        for line in unterminated.split(|&byte| byte == b'\r') {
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
                    text if std::mem::take(&mut is_error) => drop(visit(Document::Json(&error_event(text)))),
                    b"" => {}
                    b"[DONE]" => drop(visit(Document::Done)),
                    mut json => drop(allowance.document(|seed| json.next_value(seed).map(Some), visit)?),
                }
                data.clear();
            }
        }
        if count == 0 {
            return Ok(());
        }
    }
}

/// An event that calls itself an error, with its cause under `error` as in every other one.
fn error_event(mut text: &[u8]) -> Value {
    let words = if text.is_empty() {
        "error".into()
    } else {
        String::from_utf8_lossy(&text[..text.len().min(TEXT_SAMPLE as usize)]).into_owned()
    };
    let budget = &mut Budget::of(MAX_STRUCTURE_FOR_FACTS);
    let seed = Pruned { keys: Some(&["error", "message"]), any_case: false, budget };
    let event = text.next_value(seed).unwrap_or_default();
    let cause = [&event["error"]["message"], &event["error"], &event["message"]]
        .into_iter()
        .find_map(|cause| cause.as_str().filter(|cause| !cause.is_empty()));
    serde_json::json!({"error": cause.unwrap_or(&words)})
}

/// Visits an array's elements one at a time, so that those before a cut are not lost.
struct Elements<'a> {
    allowance: &'a mut Allowance,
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
        while self.allowance.document(|seed| items.next_element_seed(seed), self.visit)? {}
        Ok(Value::Null)
    }
}
