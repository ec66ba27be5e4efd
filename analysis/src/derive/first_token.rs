//! Finds when a stream's first generated content arrived. Keep-alives and opening events can come long before it.

use std::io::{BufReader, Read};

use tapstone_adapters::{
    http::framing::{Piece, arrivals},
    model::{Body, Bytes},
};

use crate::{
    Error,
    read::Reader,
    rows::{Detail, Direction, Exchange},
};

/// The most bytes of a body that are searched for its first content.
const MAX_PRELUDE_BYTES: u64 = 4 << 20;

/// Returns the microseconds from the start of the exchange to its first token, or `None` if nothing was generated.
pub(super) fn of(reader: &mut Reader, detail: &Detail, exchange: &Exchange) -> Result<Option<u64>, Error> {
    let (Some(api), Some(response)) = (exchange.readable_api(), detail.message(Direction::Response)) else {
        return Ok(None);
    };
    let Some(framing) = response.framing else { return Ok(exchange.notes.first_byte_micros) };
    let mut body = reader.stored(response.body)?.take(MAX_PRELUDE_BYTES);
    let mut arrivals = arrivals(BufReader::new(reader.stored(framing)?));
    let has_generated =
        |start: &[u8]| api.has_generated(Body { bytes: Bytes::Memory(start), codings: &response.codings });

    // Doubling the number of reads, and then halving, parses a long prelude only a few times.
    let mut start = Vec::new();
    let mut ends: Vec<(usize, u64)> = Vec::new();
    loop {
        let without_content = ends.len();
        while ends.len() <= 2 * without_content
            && body.limit() > 0
            && let Some(arrival) = arrivals.next().transpose()?
        {
            let lengths = arrival.pieces.iter().map(|piece| if let Piece::Body(length) = piece { *length } else { 0 });
            if body.by_ref().take(lengths.fold(0, u64::saturating_add)).read_to_end(&mut start)? > 0 {
                ends.push((start.len(), arrival.after_micros));
            }
        }
        let Some((last, earlier)) = ends[without_content..].split_last() else { return Ok(None) };
        if has_generated(&start) {
            let place = earlier.partition_point(|(end, _)| !has_generated(&start[..*end]));
            return Ok(Some(earlier.get(place).unwrap_or(last).1));
        }
    }
}
