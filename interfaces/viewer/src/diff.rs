//! What changed between two requests, word by word.

use std::time::Duration;

use serde::Serialize;
use serde_json::Value;
use similar::{ChangeTag, TextDiff};
use tapstone_adapters::json;
use tapstone_analysis::{Change, Detail, Direction, Entry, Filter, MessageParts, Reader, changes};
use tapstone_core::Tag;

use crate::{Error, fields};

pub(crate) const MOST_CHANGES: usize = 200;
const LARGEST_COMPARED: u64 = 8 << 20;
/// Of what stayed the same, so many bytes are shown on either side of a change.
const CONTEXT: usize = 160;
const LONGEST_PIECE: usize = 20_000;
const MOST_PIECES: usize = 2000;
/// After this, the rest of a text is shown as one change.
const PATIENCE: Duration = Duration::from_millis(100);
/// So many earlier calls are looked at for one to the same path.
const CALLS_SEARCHED: usize = 50;

#[derive(Serialize)]
pub(crate) struct Diff {
    /// This is the `seq` of the exchange that it is compared with.
    pub seq: u64,
    id: Option<Tag>,
    /// Otherwise that is only the latest call to the same path.
    is_turn_before: bool,
    changes: Vec<ChangedValue>,
    change_count: usize,
}

#[derive(Serialize)]
struct ChangedValue {
    path: String,
    pieces: Vec<Piece>,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(tag = "kind", content = "text", rename_all = "lowercase")]
pub(crate) enum Piece {
    Same(String),
    Removed(String),
    Added(String),
    /// Says what is left out here.
    Note(String),
}

/// `None` if there is no earlier call to compare it with.
pub(crate) fn with_earlier(reader: &mut Reader, entry: &Entry) -> Result<Option<Diff>, Error> {
    let previous = tapstone_analysis::previous(reader, entry)?;
    let is_turn_before = previous.is_some();
    let Some(earlier) = previous.map_or_else(|| call_before(reader, entry), |it| Ok(Some(it)))? else {
        return Ok(None);
    };
    let details = [reader.outline(&earlier)?, reader.outline(entry)?];
    let [old, new] = details.map(|detail| request_value(reader, &detail));
    let found = changes(&old, &new);
    let changes = found.iter().take(MOST_CHANGES).map(ChangedValue::of).collect();
    Ok(Some(Diff { seq: earlier.seq(), id: earlier.id(), is_turn_before, changes, change_count: found.len() }))
}

fn call_before(reader: &mut Reader, entry: &Entry) -> Result<Option<Entry>, Error> {
    let Some(exchange) = entry.as_exchange().filter(|it| it.is_model_call()) else { return Ok(None) };
    let filter = Filter { before: Some(entry.seq()), ..Default::default() };
    let is_alike = |other: &Entry| other.as_exchange().is_some_and(|it| it.path() == exchange.path());
    Ok(reader.newest(&filter, CALLS_SEARCHED)?.into_iter().rfind(is_alike))
}

/// A request that cannot be compared stands as its hash, so that two of them never pass for the same.
pub(crate) fn request_value(reader: &mut Reader, detail: &Detail) -> Value {
    let Some(request) = detail.message(Direction::Request) else { return Value::Null };
    let body = reader.shown_body(&MessageParts::of(request.clone(), false), LARGEST_COMPARED).ok();
    let limit = LARGEST_COMPARED >> 20;
    let by_hash = || format!("{} (not JSON within the limit of {limit} MiB for comparing)", request.body.id).into();
    body.and_then(|body| json::parse(&body.whole().ok()?).ok()).unwrap_or_else(by_hash)
}

impl ChangedValue {
    fn of(change: &Change) -> Self {
        let sides = [&change.before, &change.after];
        let mut texts = sides.map(|value| value.as_ref().map(readable).unwrap_or_default());
        // As when a number becomes a string.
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

/// The words that differ, each with some of what surrounds it.
pub(crate) fn words(before: &str, after: &str) -> Vec<Piece> {
    let diff = TextDiff::configure().timeout(PATIENCE).diff_words(before, after);
    let mut runs: Vec<(ChangeTag, String)> = Vec::new();
    for word in diff.iter_all_changes() {
        match runs.last_mut() {
            Some((tag, text)) if *tag == word.tag() => text.push_str(word.value()),
            _ => runs.push((word.tag(), word.value().into())),
        }
    }
    let mut pieces = Vec::new();
    for (tag, text) in runs.iter().take(MOST_PIECES) {
        match tag {
            ChangeTag::Equal => add_ends(&mut pieces, Piece::Same, text, CONTEXT, "unchanged"),
            ChangeTag::Delete => add_ends(&mut pieces, Piece::Removed, text, LONGEST_PIECE / 2, "more removed"),
            ChangeTag::Insert => add_ends(&mut pieces, Piece::Added, text, LONGEST_PIECE / 2, "more added"),
        }
    }
    pieces.extend((runs.len() > MOST_PIECES).then(|| Piece::Note("further changes are not shown".into())));
    pieces
}

/// Adds `text`, or if it is long, so many bytes of each of its ends.
fn add_ends(pieces: &mut Vec<Piece>, piece: fn(String) -> Piece, text: &str, bytes: usize, what: &str) {
    if text.len() <= 3 * bytes {
        return pieces.push(piece(text.into()));
    }
    let boundary = |from: usize| (from..text.len()).find(|at| text.is_char_boundary(*at)).unwrap_or(text.len());
    let start = boundary(bytes);
    let end = boundary(text.len() - bytes);
    let note = Piece::Note(format!("{} characters {what}", text[start..end].chars().count()));
    pieces.extend([piece(text[..start].into()), note, piece(text[end..].into())]);
}
