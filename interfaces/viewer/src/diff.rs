//! What changed between two requests, word by word.

use std::time::Duration;

use serde::Serialize;
use serde_json::Value;
use similar::{ChangeTag, TextDiff};
use tapstone_adapters::json;
use tapstone_analysis::{Change, Detail, Direction, Entry, Filter, MessageParts, Reader, Warning, changes};
use tapstone_core::Tag;

use crate::{Error, fields};

const MAX_CHANGES: usize = 200;
const MAX_COMPARED_BYTES: u64 = 8 << 20;
/// The number of unchanged bytes shown on either side of a change.
const CONTEXT_BYTES: usize = 160;
const MAX_PIECE_BYTES: usize = 20_000;
const MAX_PIECES: usize = 2000;
/// When the timeout passes, the rest of a text is shown as one change.
const DIFF_TIMEOUT: Duration = Duration::from_millis(100);
/// How many earlier entries are searched for a call to the same path.
const MAX_ENTRIES_SEARCHED: usize = 50;

#[derive(Serialize)]
pub(crate) struct Diff {
    /// The `seq` of the earlier exchange in the comparison.
    pub seq: u64,
    id: Option<Tag>,
    /// Whether the earlier exchange is the conversation's previous turn, and not just the latest call to the same path.
    is_turn_before: bool,
    changes: Vec<ChangedValue>,
    change_count: usize,
}

#[derive(Serialize)]
struct ChangedValue {
    path: String,
    pieces: Vec<DiffPiece>,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(tag = "kind", content = "text", rename_all = "lowercase")]
pub(crate) enum DiffPiece {
    Same(String),
    Removed(String),
    Added(String),
    /// A note on what is left out at this point.
    Note(String),
}

#[derive(Serialize)]
pub(crate) struct ShownWarning {
    #[serde(flatten)]
    pub warning: Warning,
    /// For a missed cache, the words that differ.
    pieces: Vec<DiffPiece>,
}

impl From<Warning> for ShownWarning {
    fn from(warning: Warning) -> Self {
        Self { pieces: warning.difference.as_ref().map(|it| words(&it.before, &it.after)).unwrap_or_default(), warning }
    }
}

/// Compares the request of `entry` with that of an earlier call. Returns `None` if there is no such call.
pub(crate) fn with_earlier(reader: &mut Reader, entry: &Entry) -> Result<Option<Diff>, Error> {
    let previous = tapstone_analysis::previous(reader, entry)?;
    let is_turn_before = previous.is_some();
    let Some(earlier) = previous.map_or_else(|| call_before(reader, entry), |it| Ok(Some(it)))? else {
        return Ok(None);
    };
    let details = [reader.outline(&earlier)?, reader.outline(entry)?];
    let [old, new] = details.map(|detail| request_value(reader, &detail));
    let found = changes(&old, &new);
    let changes = found.iter().take(MAX_CHANGES).map(ChangedValue::of).collect();
    Ok(Some(Diff { seq: earlier.seq(), id: earlier.id(), is_turn_before, changes, change_count: found.len() }))
}

fn call_before(reader: &mut Reader, entry: &Entry) -> Result<Option<Entry>, Error> {
    let Some(exchange) = entry.as_model_call() else { return Ok(None) };
    let filter = Filter { before: Some(entry.seq()), ..Default::default() };
    let is_alike = |other: &Entry| other.as_exchange().is_some_and(|it| it.path() == exchange.path());
    Ok(reader.newest(&filter, MAX_ENTRIES_SEARCHED)?.into_iter().rfind(is_alike))
}

/// Returns the request's body as JSON. A body that cannot be compared is represented by its hash, so that two different
/// bodies never look the same.
fn request_value(reader: &mut Reader, detail: &Detail) -> Value {
    let Some(request) = detail.message(Direction::Request) else { return Value::Null };
    if request.body.known().is_none() {
        return format!("erased from record {}", detail.entry.seq()).into();
    }
    let body = reader.shown_body(&MessageParts::of(request.clone(), false), MAX_COMPARED_BYTES).ok();
    let limit = MAX_COMPARED_BYTES >> 20;
    let by_hash = || format!("{} (not JSON within the limit of {limit} MiB for comparing)", request.body.id).into();
    body.and_then(|body| json::parse(&body.whole().ok()?).ok()).unwrap_or_else(by_hash)
}

impl ChangedValue {
    fn of(change: &Change) -> Self {
        let sides = [&change.before, &change.after];
        let mut texts = sides.map(|value| value.as_ref().map(readable).unwrap_or_default());
        // Different values can read the same, as when a number becomes a string. Their JSON shows the difference.
        if texts[0] == texts[1] {
            texts = sides.map(|value| value.as_ref().map(Value::to_string).unwrap_or_default());
        }
        Self { path: change.path.clone(), pieces: words(&texts[0], &texts[1]) }
    }
}

fn readable(value: &Value) -> String {
    let line = |field: fields::Field| match field.name.is_empty() {
        true => field.text,
        false => format!("{}: {}", field.name, field.text),
    };
    fields::of(value).into_iter().map(line).collect::<Vec<_>>().join("\n")
}

/// Splits a text into words and the spaces between them. In a script that has no spaces, each character is a word.
fn split_words(text: &str) -> Vec<&str> {
    let stands_alone = |c: char| matches!(c, '\u{e00}'..='\u{109f}' | '\u{1780}'..='\u{17ff}' | '\u{2e80}'..='\u{9fff}' | '\u{ff00}'..='\u{ffef}' | '\u{20000}'..='\u{3ffff}');
    let mut words = Vec::new();
    let mut rest = text;
    while let Some(first) = rest.chars().next() {
        let ends = |c: char| stands_alone(first) || stands_alone(c) || c.is_whitespace() != first.is_whitespace();
        let end = rest.char_indices().skip(1).find(|(_, c)| ends(*c)).map_or(rest.len(), |(at, _)| at);
        words.push(&rest[..end]);
        rest = &rest[end..];
    }
    words
}

/// Returns the words that differ, each with some of what surrounds it.
pub(crate) fn words(before: &str, after: &str) -> Vec<DiffPiece> {
    let [before, after] = [before, after].map(split_words);
    let diff = TextDiff::configure().timeout(DIFF_TIMEOUT).diff_slices(&before, &after);
    let mut runs: Vec<(ChangeTag, String)> = Vec::new();
    for word in diff.iter_all_changes() {
        match runs.last_mut() {
            Some((tag, text)) if *tag == word.tag() => text.push_str(word.value()),
            _ => runs.push((word.tag(), word.value().into())),
        }
    }
    let mut pieces = Vec::new();
    for (tag, text) in runs.iter().take(MAX_PIECES) {
        match tag {
            ChangeTag::Equal => add_abridged(&mut pieces, DiffPiece::Same, text, CONTEXT_BYTES, "unchanged"),
            ChangeTag::Delete => {
                add_abridged(&mut pieces, DiffPiece::Removed, text, MAX_PIECE_BYTES / 2, "more removed")
            }
            ChangeTag::Insert => add_abridged(&mut pieces, DiffPiece::Added, text, MAX_PIECE_BYTES / 2, "more added"),
        }
    }
    if runs.len() > MAX_PIECES {
        pieces.push(DiffPiece::Note("further changes are not shown".into()));
    }
    pieces
}

/// Adds `text` as a piece. Of a long text, only `bytes` bytes of each end are added, with a note between them.
fn add_abridged(pieces: &mut Vec<DiffPiece>, piece: fn(String) -> DiffPiece, text: &str, bytes: usize, what: &str) {
    if text.len() <= 3 * bytes {
        return pieces.push(piece(text.into()));
    }
    let boundary = |from: usize| (from..text.len()).find(|at| text.is_char_boundary(*at)).unwrap_or(text.len());
    let start = boundary(bytes);
    let end = boundary(text.len() - bytes);
    let note = DiffPiece::Note(format!("{} characters {what}", text[start..end].chars().count()));
    pieces.extend([piece(text[..start].into()), note, piece(text[end..].into())]);
}
