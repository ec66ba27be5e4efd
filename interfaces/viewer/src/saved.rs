//! A page that holds all that it can be asked.

use std::{
    collections::{BTreeMap, HashMap},
    io,
    path::Path,
};

use jiff::tz::TimeZone;
use serde::Serialize;
use serde_json::{Value, value::RawValue};
use tapstone_adapters::secrets::Redactor;
use tapstone_analysis::{Direction, Entry, Filter, Reader, VerifiedReader};
use tapstone_core::{Anchor, Id, Tag};

use crate::{
    Error, Subject,
    answers::OrRefusal,
    body::{self, Bytes, Readable},
    call::ShownMessage,
    diff::{self, Diff},
    exchange::{self, Shown},
    lists::EntryRow,
    overview, page,
    timing::{self, Timing},
    transcript,
};

const MOST_SAVED: usize = 2000;
const LARGEST_PAGE: usize = 64 << 20;
/// Before its strings are shared.
const LARGEST_PART: usize = 96 << 20;
const SAVED_BYTES: u64 = 4 << 10;
/// A string of this length is written once, however often it occurs.
const SHORTEST_SHARED: usize = 64;
/// Starts a reference to a shared string. A recorded string that starts with it is shared too, so none is mistaken.
const SHARED_MARK: char = '~';

type Json = Box<RawValue>;

#[derive(Serialize)]
struct Saved {
    state: SavedState,
    /// Newest first.
    entries: Json,
    /// The details are kept by `seq`.
    details: BTreeMap<u64, Json>,
    overview: Json,
    /// The pages of each conversation that is here in full.
    transcripts: BTreeMap<String, Vec<Json>>,
    search: Search,
}

#[derive(Serialize)]
struct SavedState {
    name: String,
    head: Option<Anchor>,
    has_conversations: bool,
    has_prices: bool,
}

#[derive(Serialize)]
struct SavedEntry {
    #[serde(flatten)]
    shown: Shown,
    /// How many of its messages are left out because the turn before has them.
    #[serde(skip_serializing_if = "Option::is_none")]
    inherited: Option<usize>,
    bytes: [OrRefusal<Option<Bytes>>; 2],
    bodies: [OrRefusal<Option<Readable>>; 2],
    timing: OrRefusal<Timing>,
    diff: Option<Diff>,
}

/// The texts that the live viewer searches, so that both find the same.
#[derive(Default, Serialize)]
struct Search {
    texts: Vec<Json>,
    /// Each exchange has, by its `seq`, the ranges of `texts` that are its own. One that is missing did not fit.
    ranges: BTreeMap<u64, Vec<(usize, usize)>>,
    #[serde(skip)]
    places: HashMap<Id, usize>,
}

/// Encodes the parts of a page, as long as there is room.
struct Packer {
    redactor: Redactor,
    room: usize,
    strings: Vec<String>,
    places: HashMap<Id, usize>,
}

/// How many more bytes may be written to it.
struct Room(usize);

impl io::Write for Room {
    fn write(&mut self, json: &[u8]) -> io::Result<usize> {
        self.0 = self.0.checked_sub(json.len()).ok_or(io::ErrorKind::FileTooLarge)?;
        Ok(json.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn too_much() -> Error {
    Error::Refused(format!(
        "a page holds at most {MOST_SAVED} exchanges and {} MiB; choose fewer with --since, --session or --id",
        LARGEST_PAGE >> 20
    ))
}

impl Packer {
    fn pack(&mut self, part: &impl Serialize) -> Result<Json, Error> {
        // Sharing takes a copy, which is not made of what could never fit.
        serde_json::to_writer(Room(LARGEST_PART), part).map_err(|_| too_much())?;
        let mut value = serde_json::to_value(part).map_err(io::Error::from)?;
        self.redactor.json(&mut value);
        self.share(&mut value)?;
        let json = serde_json::value::to_raw_value(&value).map_err(io::Error::from)?;
        self.spend(json.get())?;
        Ok(json)
    }

    fn spend(&mut self, json: &str) -> Result<(), Error> {
        // The page spells each of these with five bytes more.
        let escaped = json.bytes().filter(|byte| *byte == b'<').count();
        self.room = self.room.checked_sub(json.len() + 5 * escaped).ok_or_else(too_much)?;
        Ok(())
    }

    fn share(&mut self, value: &mut Value) -> Result<(), Error> {
        match value {
            Value::String(text) if text.len() >= SHORTEST_SHARED || text.starts_with(SHARED_MARK) => {
                let hash = Id::of(text.as_bytes());
                if !self.places.contains_key(&hash) {
                    self.spend(&serde_json::to_string(text).map_err(io::Error::from)?)?;
                    self.places.insert(hash, self.strings.len());
                    self.strings.push(std::mem::take(text));
                }
                *text = format!("{SHARED_MARK}{}", self.places[&hash]);
                Ok(())
            }
            Value::Array(items) => items.iter_mut().try_for_each(|item| self.share(item)),
            Value::Object(members) => members.values_mut().try_for_each(|member| self.share(member)),
            _ => Ok(()),
        }
    }
}

impl Search {
    fn add(&mut self, reader: &mut Reader, entry: &Entry, packer: &mut Packer) -> Result<(), Error> {
        const BYTES_A_RANGE: usize = 16;
        let detail = reader.outline(entry)?;
        let mut ranges: Vec<(usize, usize)> = Vec::new();
        for text in tapstone_analysis::texts(reader, &detail)? {
            let hash = Id::of(text.as_bytes());
            if !self.places.contains_key(&hash) {
                self.texts.push(packer.pack(&reader.redactor.text(&text))?);
                self.places.insert(hash, self.texts.len() - 1);
            }
            let place = self.places[&hash];
            match ranges.last_mut() {
                Some((_, end)) if *end == place => *end += 1,
                _ => ranges.push((place, place + 1)),
            }
        }
        packer.room = packer.room.checked_sub(BYTES_A_RANGE * ranges.len()).ok_or_else(too_much)?;
        self.ranges.insert(entry.seq(), ranges);
        Ok(())
    }
}

/// Writes the matching exchanges and gaps as one page. Returns how many there are.
pub fn write_html(reader: &mut VerifiedReader, filter: &Filter, file: &Path) -> Result<u64, Error> {
    let entries = reader.newest(filter, MOST_SAVED + 1)?;
    if entries.is_empty() {
        return Err(Error::Refused("no exchange matches; `tapstone log` takes the same filters".into()));
    } else if entries.len() > MOST_SAVED {
        return Err(too_much());
    }
    let mut packer =
        Packer { redactor: reader.redactor.clone(), room: LARGEST_PAGE, strings: Vec::new(), places: HashMap::new() };
    let rows: Vec<EntryRow> = entries.iter().rev().map(|entry| EntryRow::new(reader, entry.clone(), None)).collect();
    let rows = packer.pack(&rows)?;
    let overview = packer.pack(&overview::describe(reader, filter, TimeZone::system())?)?;
    let details = details(reader, &entries, &mut packer)?;
    let transcripts = transcripts(reader, &entries, &mut packer)?;
    let mut search = Search::default();
    for entry in entries.iter().filter(|entry| entry.as_exchange().is_some()) {
        // The page says which exchanges it cannot search, which is better than having no page.
        let _ = search.add(reader, entry, &mut packer);
    }
    let state = SavedState {
        name: format!("ledger {}", reader.ledger_id()?),
        head: reader.head(),
        has_conversations: !transcripts.is_empty(),
        has_prices: reader.has_prices(),
    };
    let saved = Saved { state, entries: rows, details, overview, transcripts, search };
    let data = serde_json::to_string(&saved).map_err(io::Error::from)?;
    let strings = serde_json::to_string(&packer.strings).map_err(io::Error::from)?;
    drop((saved, packer));
    let failed = |cause| tapstone_export::Error::File { path: file.into(), cause };
    let html = page::html(Some([&data, &strings]));
    tapstone_export::publish_file(file, |out| out.write_all(html.as_bytes()).map_err(failed))?;
    Ok(entries.len() as u64)
}

fn details(reader: &mut Reader, entries: &[Entry], packer: &mut Packer) -> Result<BTreeMap<u64, Json>, Error> {
    let subject = Subject::open(reader.ledger().root())?;
    let mut details = BTreeMap::new();
    let mut histories = HashMap::new();
    for entry in entries {
        // What an exchange that is not on the page said must not show through a comparison with it.
        let diff = diff::with_earlier(reader, entry)?.filter(|diff| details.contains_key(&diff.seq));
        let mut shown = exchange::describe(&subject, reader, entry)?;
        shown.keep_only_what_is_drawn(|seq| details.contains_key(&seq));
        let saved = SavedEntry {
            inherited: fold_history(&mut shown, entry, &mut histories),
            shown,
            bytes: Direction::BOTH.map(|side| body::bytes(reader, entry, side, 0, SAVED_BYTES).into()),
            bodies: Direction::BOTH.map(|side| body::readable(reader, entry, side, SAVED_BYTES).into()),
            timing: timing::describe(reader, entry).into(),
            diff,
        };
        details.insert(entry.seq(), packer.pack(&saved)?);
    }
    Ok(details)
}

/// A conversation of which some calls were left out would give away what they said, so it has no transcript.
fn transcripts(
    reader: &mut Reader,
    entries: &[Entry],
    packer: &mut Packer,
) -> Result<BTreeMap<String, Vec<Json>>, Error> {
    let mut call_counts = HashMap::<Tag, u64>::new();
    for exchange in entries.iter().filter_map(Entry::as_exchange) {
        if let Some(id) = exchange.conversation {
            *call_counts.entry(id).or_default() += 1;
        }
    }
    let mut transcripts = BTreeMap::new();
    for (id, count) in call_counts {
        let id = id.to_string();
        let all = Filter::from_pairs([("conversation", &*id)]).map_err(Error::Refused)?;
        let mut total = 0;
        reader.each(&all, |_, entry| {
            total += u64::from(entry.as_exchange().is_some());
            Ok::<_, Error>(())
        })?;
        let mut pages = Vec::new();
        let mut next = (count == total).then_some(0);
        while let Some(skipped) = next {
            let page = transcript::page(reader, &id, skipped, None)?;
            next = page.more.then(|| skipped + page.turns.len() as u64);
            pages.push(packer.pack(&page)?);
        }
        transcripts.extend((!pages.is_empty()).then_some((id, pages)));
    }
    Ok(transcripts)
}

/// Leaves out the messages that the turn before has too, so that a page does not grow with the square of a chat.
/// `histories` has the hash of each message of the latest turns, by their `seq`.
fn fold_history(shown: &mut Shown, entry: &Entry, histories: &mut HashMap<u64, Vec<Id>>) -> Option<usize> {
    let earlier = shown.turn_before().and_then(|seq| histories.remove(&seq)).unwrap_or_default();
    let messages = shown.messages()?;
    let hash = |message: &ShownMessage| Id::of(&serde_json::to_vec(message).expect("plain data encodes as JSON"));
    let history: Vec<Id> = messages.iter().map(hash).collect();
    let inherited = history.iter().zip(&earlier).take_while(|(a, b)| a == b).count();
    histories.insert(entry.seq(), history);
    messages.drain(..inherited);
    Some(inherited)
}
