//! The page itself, served or saved as one file.

use std::{
    collections::{BTreeMap, HashMap},
    io,
    path::Path,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Serialize;
use tapstone_core::{Anchor, Id};
use tapstone_query::{Entry, EntryJson, Filter, Reader, Side, VerifiedReader};

use crate::{
    Error, Subject,
    answers::{self, Bytes, Preview, Refusal, Totals},
    call::ShownMessage,
    exchange::{self, Shown},
};

const STYLE: &str = include_str!("../page/style.css");
const SCRIPT: &str = concat!(
    "\"use strict\";\n",
    include_str!("../page/dom.js"),
    include_str!("../page/source.js"),
    include_str!("../page/timeline.js"),
    include_str!("../page/conversation.js"),
    include_str!("../page/wire.js"),
    include_str!("../page/evidence.js"),
    include_str!("../page/exchange.js"),
    include_str!("../page/overview.js"),
    include_str!("../page/app.js"),
);
const MOST_SAVED: usize = 2000;
const LARGEST_PAGE: usize = 64 << 20;
const SAVED_BYTES: u64 = 4 << 10;

/// All that a saved page can be asked.
#[derive(Serialize)]
pub(crate) struct Saved<'a> {
    state: SavedState,
    /// Newest first.
    entries: Vec<EntryJson<'a>>,
    /// By `seq`.
    details: BTreeMap<u64, SavedEntry>,
    stats: Totals,
}

#[derive(Serialize)]
struct SavedState {
    name: String,
    head: Option<Anchor>,
}

#[derive(Serialize)]
struct SavedEntry {
    #[serde(flatten)]
    shown: Shown,
    /// How many of its messages are left out because the turn before has them.
    #[serde(skip_serializing_if = "Option::is_none")]
    inherited: Option<usize>,
    bytes: [SavedBytes; 2],
    preview: Preview,
}

#[derive(Serialize)]
#[serde(untagged)]
enum SavedBytes {
    Read(Option<Bytes>),
    Refused(Refusal),
}

/// How many more bytes the page takes. Writing to it fails once they are used up.
struct Room(usize);

impl io::Write for Room {
    fn write(&mut self, json: &[u8]) -> io::Result<usize> {
        // The page spells each of these with five bytes more.
        let escaped = json.iter().filter(|byte| **byte == b'<').count();
        self.0 = self.0.checked_sub(json.len() + 5 * escaped).ok_or(io::ErrorKind::FileTooLarge)?;
        Ok(json.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Only our own script and style run, and nothing is fetched but from `connect`.
pub(crate) fn policy(connect: &str) -> String {
    let [script, style] = [SCRIPT, STYLE].map(|text| BASE64_STANDARD.encode(Id::of(text.as_bytes()).0));
    format!(
        "default-src 'none'; script-src 'sha256-{script}'; style-src 'sha256-{style}'; img-src data:; connect-src {connect}; \
         base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
}

/// With `saved`, the page answers its own questions from that.
pub(crate) fn html(saved: Option<&Saved<'_>>) -> String {
    let policy = policy(if saved.is_some() { "'none'" } else { "'self'" });
    let data = serde_json::to_string(&saved).expect("plain data encodes as JSON").replace('<', "\\u003c");
    format!(include_str!("../page/index.html"), policy = policy, style = STYLE, script = SCRIPT, data = data)
}

/// Writes the matching exchanges and gaps as one page. Returns how many there are.
pub fn write_html(reader: &mut VerifiedReader, filter: &Filter, file: &Path) -> Result<u64, Error> {
    let (subject, entries) = (Subject::open(reader.ledger().root())?, reader.newest(filter, MOST_SAVED + 1)?);
    let too_much = || {
        Error::Refused(format!(
            "a page holds at most {MOST_SAVED} exchanges and {} MiB; choose fewer with --since, --session or --id",
            LARGEST_PAGE >> 20
        ))
    };
    if entries.is_empty() {
        return Err(Error::Refused("no exchange matches; `tapstone log` takes the same filters".into()));
    } else if entries.len() > MOST_SAVED {
        return Err(too_much());
    }
    let mut room = Room(LARGEST_PAGE);
    let mut details = BTreeMap::new();
    let mut histories = HashMap::new();
    for entry in &entries {
        // This reads the call too, so it comes before the call is held in memory.
        let preview = answers::preview(reader, entry);
        let mut shown = exchange::describe(&subject, reader, entry)?;
        // What an exchange that is not on the page said must not show through a comparison with it.
        shown.forget_turn_before_unless(|seq| details.contains_key(&seq));
        let inherited = fold_history(&mut shown, entry, &mut histories);
        let bytes = Side::BOTH.map(|side| saved_bytes(reader, entry, side));
        let saved = SavedEntry { shown, inherited, bytes, preview };
        serde_json::to_writer(&mut room, &saved).map_err(|_| too_much())?;
        details.insert(entry.seq(), saved);
    }
    let saved = Saved {
        state: SavedState { name: format!("ledger {}", reader.ledger_id()?), head: reader.head() },
        entries: entries.iter().rev().map(EntryJson::from).collect(),
        details,
        stats: answers::stats(reader, filter)?,
    };
    let failed = |cause| tapstone_export::Error::File { path: file.into(), cause };
    tapstone_export::publish_file(file, |out| out.write_all(html(Some(&saved)).as_bytes()).map_err(failed))?;
    Ok(entries.len() as u64)
}

fn saved_bytes(reader: &mut Reader, entry: &Entry, side: Side) -> SavedBytes {
    match answers::bytes(reader, entry, side, 0, SAVED_BYTES) {
        Ok(bytes) => SavedBytes::Read(bytes),
        Err(error) => SavedBytes::Refused(error.into()),
    }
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
