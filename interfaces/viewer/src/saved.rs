//! The HTML export: one file that holds the page and all the data that the page would otherwise fetch.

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
    body::{self, BytesPage, ReadableBody},
    call::ShownMessage,
    diff::{self, Diff},
    exchange::{self, ShownEntry},
    lists::EntryRow,
    overview, page,
    timing::{self, Timing},
    transcript,
};

const MAX_ENTRIES: usize = 2000;
const MAX_PAGE_BYTES: usize = 64 << 20;
/// Maximum size of one part of the page's data, measured before its strings are shared.
const MAX_PART_BYTES: usize = 96 << 20;
const SAVED_BODY_BYTES: u64 = 4 << 10;
/// A string of at least this length is written once, however often it occurs.
const MIN_SHARED_BYTES: usize = 64;
/// The first character of a reference to a shared string. A recorded string that starts with it is shared too, so that
/// it is never mistaken for a reference.
const SHARED_MARK: char = '~';

type Json = Box<RawValue>;

#[derive(Serialize)]
struct SavedPage {
    state: SavedState,
    /// The rows of the list, newest first.
    entries: Json,
    /// The details of each entry, by `seq`.
    details: BTreeMap<u64, Json>,
    overview: Json,
    /// The pages of each conversation that is here in full.
    transcripts: BTreeMap<String, Vec<Json>>,
    /// What fills the window in each of those conversations.
    contexts: BTreeMap<String, Json>,
    search: SearchIndex,
}

#[derive(Serialize)]
struct SavedState {
    name: String,
    head: Option<Anchor>,
    has_conversations: bool,
}

#[derive(Serialize)]
struct SavedEntry {
    #[serde(flatten)]
    shown: ShownEntry,
    /// How many of the call's first messages are left out because the turn before has them.
    #[serde(skip_serializing_if = "Option::is_none")]
    inherited: Option<usize>,
    bytes: [OrRefusal<Option<BytesPage>>; 2],
    bodies: [OrRefusal<Option<ReadableBody>>; 2],
    timing: OrRefusal<Timing>,
    diff: Option<Diff>,
}

/// The texts that the live viewer searches, so that a saved page finds the same matches.
#[derive(Default, Serialize)]
struct SearchIndex {
    texts: Vec<Json>,
    /// The ranges of `texts` that belong to each exchange, by `seq`. An exchange is missing if its texts did not fit or
    /// could not be read.
    ranges: BTreeMap<u64, Vec<(usize, usize)>>,
    #[serde(skip)]
    index_by_hash: HashMap<Id, usize>,
}

/// Encodes the parts of a page as JSON, with secrets masked and long strings shared, until the size limit is reached.
struct Packer {
    redactor: Redactor,
    bytes_left: usize,
    strings: Vec<String>,
    index_by_hash: HashMap<Id, usize>,
}

/// A writer that discards its input, and fails once it is given more than this number of bytes.
struct SizeLimit(usize);

impl io::Write for SizeLimit {
    fn write(&mut self, json: &[u8]) -> io::Result<usize> {
        self.0 = self.0.checked_sub(json.len()).ok_or(io::ErrorKind::FileTooLarge)?;
        Ok(json.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn too_large() -> Error {
    Error::Refused(format!(
        "a page holds at most {MAX_ENTRIES} exchanges and {} MiB; choose fewer with --since, --session or --id",
        MAX_PAGE_BYTES >> 20
    ))
}

impl Packer {
    fn pack(&mut self, part: &impl Serialize) -> Result<Json, Error> {
        // Sharing strings needs a copy of the part, so a part that could never fit is refused before it is copied.
        serde_json::to_writer(SizeLimit(MAX_PART_BYTES), part).map_err(|_| too_large())?;
        let mut value = serde_json::to_value(part).map_err(io::Error::from)?;
        self.redactor.json(&mut value);
        self.share(&mut value)?;
        let json = serde_json::value::to_raw_value(&value).map_err(io::Error::from)?;
        self.spend(json.get())?;
        Ok(json)
    }

    fn spend(&mut self, json: &str) -> Result<(), Error> {
        // The page escapes each `<` as `\u003c`, which takes five more bytes.
        let escaped = json.bytes().filter(|byte| *byte == b'<').count();
        self.bytes_left = self.bytes_left.checked_sub(json.len() + 5 * escaped).ok_or_else(too_large)?;
        Ok(())
    }

    fn share(&mut self, value: &mut Value) -> Result<(), Error> {
        match value {
            Value::String(text) if text.len() >= MIN_SHARED_BYTES || text.starts_with(SHARED_MARK) => {
                let hash = Id::of(text.as_bytes());
                if !self.index_by_hash.contains_key(&hash) {
                    self.spend(&serde_json::to_string(text).map_err(io::Error::from)?)?;
                    self.index_by_hash.insert(hash, self.strings.len());
                    self.strings.push(std::mem::take(text));
                }
                *text = format!("{SHARED_MARK}{}", self.index_by_hash[&hash]);
                Ok(())
            }
            Value::Array(items) => items.iter_mut().try_for_each(|item| self.share(item)),
            Value::Object(members) => members.values_mut().try_for_each(|member| self.share(member)),
            _ => Ok(()),
        }
    }
}

impl SearchIndex {
    fn add(&mut self, reader: &mut Reader, entry: &Entry, packer: &mut Packer) -> Result<(), Error> {
        const BYTES_PER_RANGE: usize = 16;
        let detail = reader.outline(entry)?;
        let mut ranges: Vec<(usize, usize)> = Vec::new();
        for text in tapstone_analysis::texts(reader, &detail)? {
            let hash = Id::of(text.as_bytes());
            if !self.index_by_hash.contains_key(&hash) {
                self.texts.push(packer.pack(&reader.redactor.text(&text))?);
                self.index_by_hash.insert(hash, self.texts.len() - 1);
            }
            let index = self.index_by_hash[&hash];
            match ranges.last_mut() {
                Some((_, end)) if *end == index => *end += 1,
                _ => ranges.push((index, index + 1)),
            }
        }
        packer.bytes_left = packer.bytes_left.checked_sub(BYTES_PER_RANGE * ranges.len()).ok_or_else(too_large)?;
        self.ranges.insert(entry.seq(), ranges);
        Ok(())
    }
}

/// Writes the matching exchanges and gaps as one page. Returns how many there are.
pub fn write_html(reader: &mut VerifiedReader, filter: &Filter, file: &Path) -> Result<u64, Error> {
    let entries = reader.newest(filter, MAX_ENTRIES + 1)?;
    if entries.is_empty() {
        return Err(Error::Refused("no exchange matches; `tapstone log` takes the same filters".into()));
    } else if entries.len() > MAX_ENTRIES {
        return Err(too_large());
    }
    let mut packer = Packer {
        redactor: reader.redactor.clone(),
        bytes_left: MAX_PAGE_BYTES,
        strings: Vec::new(),
        index_by_hash: HashMap::new(),
    };
    let rows: Vec<EntryRow> = entries.iter().rev().map(|entry| EntryRow::new(reader, entry.clone(), None)).collect();
    let rows = packer.pack(&rows)?;
    let overview = packer.pack(&overview::describe(reader, filter, TimeZone::system())?)?;
    let details = details(reader, &entries, &mut packer)?;
    let transcripts = transcripts(reader, &entries, &mut packer)?;
    let mut contexts = BTreeMap::new();
    for id in transcripts.keys() {
        contexts.insert(id.clone(), packer.pack(&transcript::context(reader, id, None)?)?);
    }
    let mut search = SearchIndex::default();
    for entry in entries.iter().filter(|entry| entry.as_exchange().is_some()) {
        // The page says which exchanges it cannot search, which is better than having no page.
        let _ = search.add(reader, entry, &mut packer);
    }
    let state = SavedState {
        name: format!("ledger {}", reader.ledger_id()?),
        head: reader.head(),
        has_conversations: !transcripts.is_empty(),
    };
    let saved = SavedPage { state, entries: rows, details, overview, transcripts, contexts, search };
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
        // A comparison must not reveal the content of an exchange that is not on the page.
        let diff = diff::with_earlier(reader, entry)?.filter(|diff| details.contains_key(&diff.seq));
        let mut shown = exchange::describe(&subject, reader, entry)?;
        shown.keep_only_what_is_drawn(|seq| details.contains_key(&seq));
        let saved = SavedEntry {
            inherited: fold_history(&mut shown, entry, &mut histories),
            shown,
            bytes: Direction::BOTH.map(|direction| body::bytes(reader, entry, direction, SAVED_BODY_BYTES).into()),
            bodies: Direction::BOTH.map(|direction| body::readable(reader, entry, direction, SAVED_BODY_BYTES).into()),
            timing: timing::describe(reader, entry).into(),
            diff,
        };
        details.insert(entry.seq(), packer.pack(&saved)?);
    }
    Ok(details)
}

/// Returns the pages of each conversation whose calls are all among `entries`. Any other conversation gets no
/// transcript, which would reveal the calls that were left out.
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
        for entry in reader.entries(&all) {
            total += u64::from(entry?.as_exchange().is_some());
        }
        if count != total {
            continue;
        }
        let mut pages = Vec::new();
        let mut next = Some(0);
        while let Some(skipped) = next {
            let page = transcript::page(reader, &id, skipped, None)?;
            next = page.more.then(|| skipped + page.turns.len() as u64);
            pages.push(packer.pack(&page)?);
        }
        transcripts.insert(id, pages);
    }
    Ok(transcripts)
}

/// Leaves out the messages that the turn before has too, so that a page does not grow with the square of a chat.
/// `histories` has the hash of each message of the latest turns, by their `seq`.
fn fold_history(shown: &mut ShownEntry, entry: &Entry, histories: &mut HashMap<u64, Vec<Id>>) -> Option<usize> {
    let earlier = shown.turn_before().and_then(|seq| histories.remove(&seq)).unwrap_or_default();
    let messages = shown.messages()?;
    let hash = |message: &ShownMessage| Id::of(&serde_json::to_vec(message).expect("plain data encodes as JSON"));
    let history: Vec<Id> = messages.iter().map(hash).collect();
    let inherited = history.iter().zip(&earlier).take_while(|(a, b)| a == b).count();
    histories.insert(entry.seq(), history);
    messages.drain(..inherited);
    Some(inherited)
}
