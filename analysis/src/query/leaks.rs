//! Finds the secrets that were sent, each with the request that first carried it.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    num::NonZeroUsize,
};

use lru::LruCache;
use tapstone_adapters::{
    credentials::{Masker, has_masked_key},
    http::Head,
    model::{Call, MAX_READ_IN_FULL, Message, ToolCall},
    secrets::{Findings, Scanner, Secret, redactor},
    terminal,
    text::{TextExtractor, Unread, has_attachment},
};
use tapstone_core::Id;

use crate::{
    Error,
    read::{EntryCursor, MessageParts, Reader, each_socket_message},
    rows::{Detail, Direction, Entry, Exchange, Filter, unless_erased},
};

/// How far the scan of one chunk of a body runs on into the next chunk. No key is longer.
const OVERLAP: usize = 8 << 10;
const MAX_LEAKS: usize = 10_000;
const MAX_DESTINATIONS: usize = 100;
const CACHED_CHUNKS: NonZeroUsize = NonZeroUsize::new(200_000).unwrap();
/// How many earlier entries are searched for a tool call, when the server keeps the history.
const ENTRIES_BACK: usize = 50;

#[derive(Clone, Debug, Default)]
pub struct Leaks {
    /// The secrets, in the order in which they first appeared.
    pub found: Vec<Leak>,
    /// How many requests were searched in full.
    pub searched: u64,
    /// How many requests could not be searched in full, and the first of them with the reason.
    pub unread: u64,
    pub first_unread: Option<(Box<Exchange>, String)>,
    /// The unsearched requests whose content is still in the ledger, each with the reason.
    pub unreadable: Vec<(Entry, String)>,
}

#[derive(Clone, Debug)]
pub struct Leak {
    pub secret: Secret,
    pub first: Box<Exchange>,
    /// The number, from 1, and the role of the message that holds the secret. `None` if the secret is in no message.
    pub message: Option<(usize, String)>,
    /// The name and the masked arguments of the tool call whose result holds the secret.
    pub tool_call: Option<(String, String)>,
    /// How many requests took the secret to each destination.
    pub destinations: BTreeMap<Destination, u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Destination {
    pub origin: String,
    pub model: Option<String>,
    /// Where the origin passed the call on to.
    pub remote_host: Option<String>,
}

/// Searches requests for secrets, and reads what several of them share only once.
pub struct LeakSearch<'a> {
    scanner: &'a Scanner,
    leaks: Leaks,
    /// The distinct secrets. A secret's index here is its *number*.
    secrets: Vec<Secret>,
    numbers: HashMap<String, usize>,
    /// The index in `leaks.found` of each secret, by its number.
    reported: HashMap<usize, usize>,
    /// The secrets in a stored chunk and the start of the next. A resent history is then read only once.
    in_chunks: LruCache<(Id, Option<Id>), Vec<usize>>,
    is_full: bool,
}

/// Searches every matching request for secrets. Tunnels are skipped, since their contents are not there to search.
pub fn leaks(reader: &mut Reader, scanner: &Scanner, filter: &Filter) -> Result<Leaks, Error> {
    let mut search = LeakSearch::new(scanner);
    let mut entries = EntryCursor::new(filter);
    while let Some(entry) = entries.next(reader)? {
        if let Some(exchange) = entry.as_exchange()
            && (exchange.method.as_deref() != Some("CONNECT") || exchange.is_upgraded())
        {
            search.add(reader, &entry, exchange)?;
        }
    }
    Ok(search.leaks)
}

impl<'a> LeakSearch<'a> {
    pub fn new(scanner: &'a Scanner) -> Self {
        Self {
            scanner,
            leaks: Leaks::default(),
            secrets: Vec::new(),
            numbers: HashMap::new(),
            reported: HashMap::new(),
            in_chunks: LruCache::sparse(CACHED_CHUNKS),
            is_full: false,
        }
    }

    /// Returns the headings of the secrets in what can be read of one request. Only [`leaks`] says what cannot.
    pub fn headings_in(&mut self, reader: &mut Reader, entry: &Entry) -> Result<BTreeSet<String>, Error> {
        let mut held = BTreeSet::new();
        match reader
            .outline(entry)
            .and_then(|detail| reader.with_recovery(|reader| self.read(reader, &detail, &mut held)))
        {
            Ok(_) | Err(Error::Erased(_) | Error::NotKept(_)) => {}
            Err(error) if error.is_damage() => {}
            Err(error) => return Err(error),
        }
        Ok(held.into_iter().map(|number| self.secrets[number].heading()).collect())
    }
    fn add(&mut self, reader: &mut Reader, entry: &Entry, exchange: &Exchange) -> Result<(), Error> {
        let detail = reader.outline(entry)?;
        let mut held = BTreeSet::new();
        let read = reader.with_recovery(|reader| self.read(reader, &detail, &mut held));
        let had_key = matches!(read, Ok(true));
        let unread_reason = match read {
            Ok(true) => {
                Some("it had a key outside any credential's field, which was masked before it was stored".into())
            }
            Ok(false) => self.is_full.then(|| format!("no more than {MAX_LEAKS} secrets are listed")),
            Err(Error::Erased(_)) => Some("it was erased".into()),
            Err(error @ (Error::NotKept(_) | Error::Io(_))) => Some(error.to_string()),
            Err(error) if error.is_damage() => Some("it is damaged".into()),
            Err(error) => return Err(error),
        };
        match unread_reason {
            None => self.leaks.searched += 1,
            Some(why) => {
                self.leaks.unread += 1;
                let is_stored = exchange.erased.is_none() && exchange.omitted.is_none() && !had_key;
                if is_stored && self.leaks.unreadable.len() < MAX_LEAKS {
                    self.leaks.unreadable.push((entry.clone(), why.clone()));
                }
                self.leaks.first_unread.get_or_insert_with(|| (Box::new(exchange.clone()), why));
            }
        }
        let is_new = held.iter().any(|number| !self.reported.contains_key(number));
        let call = if is_new { reader.with_recovery(|reader| reader.read_bodies_as_call(&detail))? } else { None };
        for &number in &held {
            if !self.reported.contains_key(&number) {
                let leak = self.trace(reader, exchange, call.as_ref(), number, &held)?;
                self.reported.insert(number, self.leaks.found.len());
                self.leaks.found.push(leak);
            }
            let destinations = &mut self.leaks.found[self.reported[&number]].destinations;
            let destination = Destination {
                origin: exchange.origin.clone().unwrap_or_default(),
                model: exchange.model.clone(),
                remote_host: exchange.remote_host.clone(),
            };
            if destinations.len() < MAX_DESTINATIONS || destinations.contains_key(&destination) {
                *destinations.entry(destination).or_default() += 1;
            }
        }
        Ok(())
    }

    /// Adds the numbers of the secrets that the client sent to `held`, even if an error follows. Returns whether a
    /// further key was masked before it was stored.
    fn read(&mut self, reader: &mut Reader, detail: &Detail, held: &mut BTreeSet<usize>) -> Result<bool, Error> {
        let parts = reader.parts(detail, Direction::Request)?;
        let parts = parts.ok_or_else(|| Error::NotKept("its request is not in the ledger".into()))?;
        let head = unless_erased(reader.stored_bytes(parts.head))?.unwrap_or_default();
        // A key in a credential header is no leak, even if the run kept such headers.
        let mut other_fields = Vec::new();
        Masker::default().head(&head, &mut other_fields);
        held.extend(self.numbers_of(self.scanner.find(&other_fields)));
        if parts.body_len() > 0 && !self.read_chunks(reader, &parts, held)? {
            self.read_whole(reader, &parts, &Head(&head).content_type(), held)?;
        }
        each_socket_message(reader, detail, |_, sent| {
            if sent.side == Direction::Request {
                held.extend(self.numbers_of(self.scanner.find(&sent.message.map_err(Error::NotKept)?.payload)));
            }
            Ok::<_, Error>(true)
        })?;
        // A prompt is never masked, so a model call has nothing more to tell.
        let is_call = detail.entry.as_model_call().is_some();
        Ok(parts.masked
            && (has_masked_key(Head(&head).path_and_query())
                || (!is_call && has_masked_key(&reader.decoded_parts(&parts, MAX_READ_IN_FULL)?.bytes))))
    }

    /// Scans a body chunk by chunk. Returns false if the body must be read whole: it is not JSON in chunks, it has an
    /// attachment, or a chunk is missing or damaged.
    fn read_chunks(
        &mut self,
        reader: &mut Reader,
        parts: &MessageParts,
        held: &mut BTreeSet<usize>,
    ) -> Result<bool, Error> {
        let ([body], []) = (&parts.body[..], &parts.codings[..]) else { return Ok(false) };
        let Some(chunks) = reader.chunks_of(*body)? else { return Ok(false) };
        for (n, &id) in chunks.iter().enumerate() {
            let next = chunks.get(n + 1).copied();
            if let Some(numbers) = self.in_chunks.get(&(id, next)) {
                held.extend(numbers);
                continue;
            }
            let Some(chunk) = reader.chunk(id)? else { return Ok(false) };
            if n == 0 && !chunk.starts_with(b"{\"") && !chunk.starts_with(b"{\n") {
                return Ok(false);
            }
            let mut part = chunk.to_vec();
            if let Some(next) = next {
                let Some(next) = reader.chunk(next)? else { return Ok(false) };
                part.extend_from_slice(&next[..next.len().min(OVERLAP)]);
            }
            // Only a body's last chunk can be shorter than the overlap.
            let goes_on = part.len() - chunk.len() == OVERLAP;
            if has_attachment(&part) {
                return Ok(false);
            }
            let numbers = self.numbers_of(self.scanner.find_in_part(&part, goes_on).secrets);
            held.extend(&numbers);
            self.in_chunks.put((id, next), numbers);
        }
        Ok(true)
    }

    fn read_whole(
        &mut self,
        reader: &mut Reader,
        parts: &MessageParts,
        content_type: &str,
        held: &mut BTreeSet<usize>,
    ) -> Result<(), Error> {
        let mut findings = Findings::default();
        let texts = TextExtractor::new(content_type, |view| self.scanner.look(view, false, &mut findings));
        let coverage = texts.read(reader.open_joined(&parts.body)?, &parts.codings);
        held.extend(self.numbers_of(findings.secrets));
        match coverage.extent.unread() {
            None | Some(Unread::Cut) => Ok(()),
            Some(why) => Err(Error::NotKept(why.to_string())),
        }
    }

    fn numbers_of(&mut self, secrets: Vec<Secret>) -> Vec<usize> {
        let mut numbers = Vec::new();
        for secret in secrets {
            if let Some(&known) = self.numbers.get(secret.value()) {
                numbers.push(known);
            } else if self.secrets.len() < MAX_LEAKS {
                numbers.push(self.secrets.len());
                self.numbers.insert(secret.value().into(), self.secrets.len());
                self.secrets.push(secret);
            } else {
                self.is_full = true;
            }
        }
        numbers
    }

    /// Works out how the secret with this `number` got into the call. `held` has the numbers of all the call's secrets.
    fn trace(
        &self,
        reader: &mut Reader,
        exchange: &Exchange,
        call: Option<&Call>,
        number: usize,
        held: &BTreeSet<usize>,
    ) -> Result<Leak, Error> {
        let secret = self.secrets[number].clone();
        let messages = call.map_or(&[][..], |call| &call.messages);
        let holds_it = |message: &Message| {
            let mut arguments = message.tool_calls.iter().map(|call| call.arguments.to_string());
            secret.is_in(&message.text) || secret.is_in(&message.reasoning) || arguments.any(|text| secret.is_in(&text))
        };
        let place = messages.iter().position(holds_it);
        let mut cause = place.and_then(|place| cause_of(&messages[place], &messages[..place])).cloned();
        if let (None, Some(id)) = (&cause, place.and_then(|place| messages[place].answers.as_ref())) {
            cause = earlier_tool_call(reader, exchange, id)?;
        }
        let mut scanner = self.scanner.clone();
        for other in held.iter().map(|&number| &self.secrets[number]) {
            scanner.add_value(other.name(), other.value());
        }
        Ok(Leak {
            first: Box::new(exchange.clone()),
            message: place.map(|place| (place + 1, messages[place].role.clone())),
            tool_call: cause.map(|call| (call.name, scanner.mask(&call.arguments.to_string()).into_owned())),
            destinations: BTreeMap::new(),
            secret,
        })
    }
}

/// Returns the tool call that `result` answers: by its id, or else by its place among the results of that name.
fn cause_of<'a>(result: &Message, before: &'a [Message]) -> Option<&'a ToolCall> {
    if result.role != "tool" && result.answers.is_none() {
        return None;
    }
    let mut calls = before.iter().rev().flat_map(|message| &message.tool_calls);
    if let Some(call) = calls.find(|call| call.id.is_some() && call.id == result.answers) {
        return Some(call);
    }
    let asking = before.iter().rposition(|message| !message.tool_calls.is_empty())?;
    let is_alike = |other: &&Message| other.role == result.role && other.answers == result.answers;
    let earlier_results = before[asking + 1..].iter().filter(is_alike).count();
    let is_named = |call: &&ToolCall| result.answers.as_ref().is_none_or(|name| *name == call.name);
    before[asking].tool_calls.iter().filter(is_named).nth(earlier_results)
}

fn earlier_tool_call(reader: &mut Reader, exchange: &Exchange, id: &str) -> Result<Option<ToolCall>, Error> {
    let before = Filter { before: Some(exchange.seq), ..Filter::default() };
    for entry in reader.newest(&before, ENTRIES_BACK)?.iter().rev() {
        let Ok(Some(call)) = reader.outline(entry).and_then(|detail| reader.read_call(&detail)) else { continue };
        let mut calls = call.answer.into_iter().flat_map(|answer| answer.tool_calls);
        if let Some(found) = calls.find(|call| call.id.as_deref() == Some(id)) {
            return Ok(Some(found));
        }
    }
    Ok(None)
}

impl Leak {
    /// Names the secret in one line that is safe to print. The line has the secret's value only under `--reveal`.
    pub fn heading(&self) -> String {
        let revealed = redactor().is_revealing().then(|| format!(" {}", self.secret.value()));
        terminal::inline(&(self.secret.heading() + &revealed.unwrap_or_default()))
    }
}
