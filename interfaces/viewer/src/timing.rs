//! When a response's bytes came, and where in the answer it paused.

use std::{
    cmp::Reverse,
    io::{BufReader, Read},
};

use serde::Serialize;
use tapstone_adapters::{
    http::framing::{self, Piece},
    model::{Api, Body, Bytes, Depth, Kept},
};
use tapstone_analysis::{Detail, Direction, Entry, Exchange, MessageParts, Outcome, Reader};
use tapstone_core::{Micros, event::Response};

use crate::Error;

const MAX_READS: usize = 1_000_000;
const MAX_PAUSES: usize = 20;
/// A wait is a pause if it lasts at least this long, and at least [`MIN_PAUSE_TO_MEDIAN_RATIO`] times the median wait.
const MIN_PAUSE_MICROS: u64 = 100_000;
const MIN_PAUSE_TO_MEDIAN_RATIO: u64 = 4;
/// Locating pauses in the answer parses the body once for each pause, so it is skipped for a larger body.
const MAX_LOCATED_BODY_BYTES: u64 = 4 << 20;

#[derive(Default, Serialize)]
pub(crate) struct Timing {
    reads: usize,
    median_micros: Option<u64>,
    longest_micros: Option<u64>,
    pause_count: usize,
    /// The longest pauses, in order of time.
    pauses: Vec<Pause>,
    /// The answer's text after the last of `pauses`.
    rest: String,
}

#[derive(Clone, Serialize)]
struct Pause {
    at_micros: u64,
    micros: u64,
    /// How much of the body had come.
    bytes: u64,
    /// Whether the pause lasted until the end of the response.
    is_last: bool,
    /// The answer's text between the previous pause and this one.
    text: String,
}

/// Returns, for up to `max_reads` reads of the response, when each came and how many bytes of the body it brought.
pub(crate) fn arrivals(reader: &mut Reader, detail: &Detail, max_reads: usize) -> Option<Vec<(u64, u64)>> {
    let response = reader.parts(detail, Direction::Response).ok()??;
    if response.framing.is_empty() {
        return Some(vec![(detail.get::<Response>()?.first_byte?, response.known_body_len()?)]);
    }
    let framing = BufReader::new(reader.open_joined(&response.framing).ok()?);
    let reads = framing::arrivals(framing).map_while(Result::ok).take(max_reads);
    let count = |piece: &Piece| if let Piece::Body(count) = piece { *count } else { 0 };
    Some(reads.map(|read| (read.after_micros, read.pieces.iter().map(count).fold(0, u64::saturating_add))).collect())
}

/// Returns when the last bytes of an unfinished response came, or when the exchange began if none has.
pub(crate) fn heard_at(reader: &mut Reader, detail: &Detail) -> Option<Micros> {
    let exchange = detail.entry.as_exchange().filter(|it| it.outcome == Outcome::Open && !it.is_upgraded())?;
    let reads = arrivals(reader, detail, MAX_READS).unwrap_or_default();
    let after = reads.last().map_or(0, |(micros, _)| *micros);
    (reads.len() < MAX_READS).then(|| Micros(exchange.time.0.saturating_add_unsigned(after)))
}

pub(crate) fn describe(reader: &mut Reader, entry: &Entry) -> Result<Timing, Error> {
    let detail = reader.outline(entry)?;
    let (Some(exchange), Some(reads)) = (entry.as_exchange(), arrivals(reader, &detail, MAX_READS)) else {
        return Ok(Timing::default());
    };
    // The end of a connection that was upgraded is not that of its response.
    let end = exchange.duration_micros.filter(|_| reads.len() < MAX_READS && !exchange.is_upgraded());
    let mut waits = waits(&reads, end);
    waits.sort_by_key(|wait| Reverse(wait.micros));
    let between_reads: Vec<u64> = waits.iter().filter(|wait| !wait.is_last).map(|wait| wait.micros).collect();
    let median_micros = between_reads.get(between_reads.len() / 2).copied();
    let usual = median_micros.filter(|_| between_reads.len() > 2).unwrap_or(0);
    let longest_micros = waits.first().map(|wait| wait.micros);
    waits.retain(|wait| wait.micros >= MIN_PAUSE_MICROS.max(usual.saturating_mul(MIN_PAUSE_TO_MEDIAN_RATIO)));
    let pause_count = waits.len();
    waits.truncate(MAX_PAUSES);
    waits.sort_by_key(|wait| wait.at_micros);
    let response = reader.parts(&detail, Direction::Response)?.filter(|_| !waits.is_empty());
    let rest = response.and_then(|response| locate_pauses(reader, exchange, &response, &mut waits)).unwrap_or_default();
    Ok(Timing { reads: reads.len(), median_micros, longest_micros, pause_count, pauses: waits, rest })
}

/// Returns the waits between reads once the body has begun, and the wait from the last read to `end`.
fn waits(reads: &[(u64, u64)], end: Option<u64>) -> Vec<Pause> {
    let mut waits = Vec::new();
    let mut bytes = 0u64;
    for (at, &(at_micros, count)) in reads.iter().enumerate() {
        bytes = bytes.saturating_add(count);
        let next = reads.get(at + 1).map(|(micros, _)| *micros);
        let is_last = next.is_none();
        if let Some(until) = next.or(end).filter(|_| bytes > 0 || is_last) {
            let micros = until.saturating_sub(at_micros);
            waits.push(Pause { at_micros, micros, bytes, is_last, text: String::new() });
        }
    }
    waits
}

/// Gives each pause the answer's text that came before it, and returns the text after the last pause.
fn locate_pauses(
    reader: &mut Reader,
    exchange: &Exchange,
    response: &MessageParts,
    pauses: &mut [Pause],
) -> Option<String> {
    let api = Api::find(exchange.method.as_deref()?, exchange.path())?;
    if response.body_len() > MAX_LOCATED_BODY_BYTES {
        return None;
    }
    let mut body = Vec::new();
    reader.open_joined(&response.body).ok()?.take(MAX_LOCATED_BODY_BYTES).read_to_end(&mut body).ok()?;
    let answer_text = |bytes: &[u8]| {
        let response = Some(Body { bytes: Bytes::Memory(bytes), codings: &response.codings });
        let kept = Kept { path: exchange.path(), status: exchange.status, request: None, response };
        let answer = api.read(kept, Depth::Everything).and_then(|call| call.answer);
        answer.map(|answer| [answer.reasoning, answer.text].concat()).unwrap_or_default()
    };
    // Masking comes before cutting, since half of a secret is not recognised.
    let masked_text = |bytes: &[u8]| reader.redactor.text(&answer_text(bytes)).into_owned();
    let whole = masked_text(&body);
    let mut from = 0;
    for pause in pauses {
        let so_far = masked_text(body.get(..pause.bytes as usize).unwrap_or(&body));
        let common = whole.chars().zip(so_far.chars()).take_while(|(ours, theirs)| ours == theirs);
        let until = common.map(|(character, _)| character.len_utf8()).sum();
        pause.text = whole.get(from..until).unwrap_or_default().into();
        from += pause.text.len();
    }
    Some(whole[from..].into())
}
