//! Parses only what is new in a request that starts with the same chunks as an earlier request.
//!
//! An agent's 300 turns of 4 MB hold about 4 MB of distinct text. Parsing each turn in full would make indexing a
//! hundred times slower.

use std::collections::VecDeque;

use tapstone_adapters::model::{Api, Call};
use tapstone_core::{Artifact, Hasher, Id};

use super::Reader;
use crate::{
    Error,
    rows::{Detail, Direction},
};

/// How many of the latest messages are always parsed again. Clients still change them, as by moving a cache marker.
const UNSETTLED_ITEMS: usize = 4;
const MAX_BOOKMARKS: usize = 256;
const MAX_BOOKMARK_BYTES: usize = 32 << 20;
/// A larger body is parsed whole, because only the whole body shows whether it exceeds a parser's limit.
const MAX_BODY_BYTES: u64 = 32 << 20;

/// The histories that were parsed lately, oldest first, each with the caller's summary of it.
#[derive(Default)]
pub(crate) struct HistoryCache<T>(VecDeque<(Bookmark, T)>);

/// How far a history has been parsed.
#[derive(Clone, Default)]
struct Bookmark {
    api: Option<&'static str>,
    /// The chunks that a body must start with.
    chunks: Vec<Id>,
    /// The hash state after `chunks`, so that the hash of the whole body is still checked.
    hasher: Hasher,
    /// The bytes of `chunks`, without the items of the history that the summary covers.
    text: Vec<u8>,
}

/// A request whose body is stored in chunks.
struct Chunked {
    api: &'static Api,
    body: Artifact,
    chunks: Vec<Id>,
}

/// A body without the start of its history.
struct Shortened {
    body: Vec<u8>,
    /// The messages that have been left out beyond the bookmark, and the new bookmark after them.
    settled: Option<(Call, Bookmark)>,
}

impl<T> HistoryCache<T> {
    fn longest_start(&self, api: &Api, chunks: &[Id]) -> Option<usize> {
        let fits = |mark: &Bookmark| mark.api == Some(api.name()) && chunks.starts_with(&mark.chunks);
        (0..self.0.len()).filter(|&at| fits(&self.0[at].0)).max_by_key(|&at| self.0[at].0.chunks.len())
    }

    fn add(&mut self, bookmark: Bookmark, summary: T) {
        self.0.push_back((bookmark, summary));
        let bytes = |all: &Self| all.0.iter().map(|(mark, _)| mark.text.len()).sum::<usize>();
        while self.0.len() > MAX_BOOKMARKS || bytes(self) > MAX_BOOKMARK_BYTES {
            self.0.pop_front();
        }
    }
}

/// Returns a summary of the exchange's earliest messages, and the call without those messages. `sum_up` adds the
/// messages of a call to a summary.
pub(crate) fn read_what_is_new<T: Clone + Default>(
    reader: &mut Reader,
    detail: &Detail,
    histories: &mut HistoryCache<T>,
    sum_up: impl FnOnce(&mut Reader, T, &Call) -> Result<T, Error>,
) -> Result<(T, Option<Call>), Error> {
    let Some(Chunked { api, body, chunks }) = request_in_chunks(reader, detail)? else {
        return Ok((T::default(), reader.read_bodies_as_call(detail)?));
    };
    let known = histories.longest_start(api, &chunks);
    let (bookmark, mut summary) = known.map(|at| histories.0[at].clone()).unwrap_or_default();
    let Some(shortened) = shorten(reader, api, body, &chunks, bookmark)? else {
        return Ok((T::default(), reader.read_bodies_as_call(detail)?));
    };
    if let Some((messages, bookmark)) = shortened.settled {
        summary = sum_up(reader, summary, &messages)?;
        if let Some(at) = known {
            histories.0.remove(at);
        }
        histories.add(bookmark, summary.clone());
    }
    Ok((summary, reader.read_as_call(detail, Some(&shortened.body))?))
}

fn request_in_chunks(reader: &mut Reader, detail: &Detail) -> Result<Option<Chunked>, Error> {
    let api = detail.entry.as_exchange().and_then(|exchange| exchange.readable_api());
    let request = detail.message(Direction::Request).filter(|request| request.codings.is_empty());
    let Some((api, request)) = api.zip(request).filter(|(_, request)| request.body.len <= MAX_BODY_BYTES) else {
        return Ok(None);
    };
    Ok(reader.chunks_of(request.body)?.map(|chunks| Chunked { api, body: request.body, chunks }))
}

/// Cuts the settled start of the history out of a body. Returns `None` if anything is wrong, so that the caller reads
/// the whole body and reports the error.
fn shorten(
    reader: &mut Reader,
    api: &Api,
    body: Artifact,
    chunks: &[Id],
    from: Bookmark,
) -> Result<Option<Shortened>, Error> {
    let Bookmark { mut hasher, mut text, .. } = from;
    // For each chunk that is read: the number of chunks so far, the chunk's end in `text`, and the hash so far.
    let mut ends = Vec::new();
    for (count, id) in (1..).zip(chunks).skip(from.chunks.len()) {
        let Some(chunk) = reader.chunk(*id)?.filter(|_| hasher.count() < body.len) else { return Ok(None) };
        text.extend_from_slice(&chunk);
        ends.push((count, text.len(), hasher.update(&chunk).clone()));
    }
    let Some(items) = api.history_in(&text).filter(|_| hasher.id() == body.id) else { return Ok(None) };

    let unsettled = items.iter().rev().nth(UNSETTLED_ITEMS - 1).map_or(0, |item| item.start);
    let last_shared = ends.into_iter().rfind(|(_, end, _)| *end <= unsettled);
    let cut = last_shared.and_then(|(count, end, hasher)| {
        let first_kept = items.iter().rposition(|item| item.start <= end).filter(|&place| place > 0)?;
        Some((first_kept, count, end, hasher))
    });
    let Some((first_kept, count, end, hasher)) = cut else {
        return Ok(Some(Shortened { body: text, settled: None }));
    };
    let Some(messages) = api.read_history(&text[items[0].start..items[first_kept - 1].end]) else {
        return Ok(None);
    };
    let left_out = items[0].start..items[first_kept].start;
    text.drain(left_out.clone());
    let shared = text[..end - left_out.len()].to_vec();
    let bookmark = Bookmark { api: Some(api.name()), chunks: chunks[..count].to_vec(), hasher, text: shared };
    Ok(Some(Shortened { body: text, settled: Some((messages, bookmark)) }))
}
