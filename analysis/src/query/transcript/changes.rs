//! Describes in words how the inputs of two turns differ.

use std::{
    collections::BTreeMap,
    fmt::{self, Write},
    ops::Range,
};

use serde::Serialize;
use serde_json::Value;
use similar::{DiffOp, TextDiff};
use tapstone_adapters::model::{Call, Message};

use super::input::{CONTINUING_SETTINGS, DIFF_TIMEOUT, Edit, hash_of};

/// A text up to this many bytes is quoted whole. Of a longer text, only the parts that differ are quoted.
const MAX_WHOLE_BYTES: usize = 400;
/// How many words and spaces are quoted on each side of a difference.
const CONTEXT: usize = 12;
/// The most characters that are quoted of the old text, which an earlier turn has already shown.
const MAX_BEFORE_CHARS: usize = 400;

/// One way in which a turn's input differs from that of the turn that it is compared with.
#[derive(Clone, Debug, Serialize)]
pub struct InputChange {
    /// What changed, such as `system prompt`, `message 3 (tool)`, `tool read_file` or `setting temperature`.
    pub part: String,
    pub kind: ChangeKind,
    /// The text that differs. A long text has a separate change for each place that differs.
    pub before: Option<String>,
    pub after: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ChangeKind {
    Changed,
    Added,
    Removed,
}

impl fmt::Display for ChangeKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Changed => "changed",
            Self::Added => "added",
            Self::Removed => "removed",
        })
    }
}

impl InputChange {
    fn new(part: String, before: Option<String>, after: Option<String>) -> Self {
        let kind = match (&before, &after) {
            (None, Some(_)) => ChangeKind::Added,
            (Some(_), None) => ChangeKind::Removed,
            _ => ChangeKind::Changed,
        };
        let before = before.map(|text| match text.char_indices().nth(MAX_BEFORE_CHARS) {
            Some((end, _)) => format!("{}…", &text[..end]),
            None => text,
        });
        Self { part, kind, before, after }
    }

    /// Returns the old and the new text as lines for people to read.
    pub fn text(&self) -> String {
        let quoted = [("was", &self.before), ("now", &self.after)];
        let lines: Vec<String> =
            quoted.iter().filter_map(|(word, text)| Some(format!("{word}: {}", text.as_ref()?))).collect();
        if lines.is_empty() { "(in a masked secret, or in data that is not shown)".into() } else { lines.join("\n") }
    }
}

/// Describes the edits. Both calls have their secrets masked.
pub(super) fn of_messages(earlier: &Call, later: &Call, edits: &[Edit]) -> Vec<InputChange> {
    let [old, new] = [earlier, later].map(|call| Vec::from_iter(call.messages.iter()));
    let joined = |messages: Option<&[&Message]>| {
        messages.unwrap_or_default().iter().map(|message| as_text(message)).collect::<Vec<_>>().join("\n")
    };
    let text_at = |messages: &[&Message], place: usize| joined(messages.get(place..=place));
    let name = |messages: &[&Message], place: usize| match messages.get(place) {
        Some(message) if message.is_system() && place == 0 => "system prompt".into(),
        message => format!("message {} ({})", place + 1, message.map_or("unknown", |message| &message.role)),
    };
    let mut changes = Vec::new();
    for edit in edits {
        match edit {
            Edit::Changed { before, after } => {
                changes.extend(text_changes(&name(&new, *after), &text_at(&old, *before), &text_at(&new, *after)));
            }
            Edit::AnswerChanged(places) => {
                let answer = earlier.answer.as_ref().map(as_text).unwrap_or_default();
                changes.extend(text_changes(&name(&new, places.start), &answer, &joined(new.get(places.clone()))));
            }
            Edit::Inserted(place) => {
                changes.push(InputChange::new(name(&new, *place), None, Some(text_at(&new, *place))))
            }
            Edit::Removed(places) => {
                let part = match places.len() {
                    1 => name(&old, places.start),
                    _ => format!("messages {} to {}", places.start + 1, places.end),
                };
                changes.push(InputChange::new(part, Some(text_at(&old, places.start)), None));
            }
        }
    }
    changes
}

/// Describes how the model, the tools and the settings differ. `is_retry` says that both go on from the same turn.
pub(super) fn of_frame(earlier: &Call, later: &Call, is_retry: bool) -> Vec<InputChange> {
    let [old, new] = [earlier, later].map(|call| frame(call, is_retry));
    let mut changes = Vec::new();
    for (part, before) in &old {
        match new.get(part) {
            Some(after) if after == before => {}
            Some(after) => changes.extend(text_changes(part, before, after)),
            None => changes.push(InputChange::new(part.clone(), Some(before.clone()), None)),
        }
    }
    let added = new.iter().filter(|(part, _)| !old.contains_key(*part));
    changes.extend(added.map(|(part, after)| InputChange::new(part.clone(), None, Some(after.clone()))));
    if changes.is_empty() {
        let order = |call: &Call| call.tools.iter().map(tool_name).collect::<Vec<_>>().join(", ");
        let part = if order(earlier) == order(later) { "settings or tools" } else { "order of the tools" };
        changes.extend(text_changes(part, &order(earlier), &order(later)));
    }
    changes
}

fn tool_name(tool: &Value) -> &str {
    let names = [&tool["function"]["name"], &tool["name"], &tool["type"]];
    names.into_iter().find_map(Value::as_str).unwrap_or("without a name")
}

/// Returns all of a request but its messages, by the name of each part.
fn frame(call: &Call, with_continuation: bool) -> BTreeMap<String, String> {
    let mut parts = BTreeMap::from_iter(call.model.clone().map(|model| ("model".to_owned(), model)));
    for tool in &call.tools {
        *parts.entry(format!("tool {}", tool_name(tool))).or_default() += &tool.to_string();
    }
    for (key, value) in &call.settings {
        if with_continuation || !CONTINUING_SETTINGS.contains(&key.as_str()) {
            parts.insert(format!("setting {key}"), value.to_string());
        }
    }
    parts
}

/// Returns everything that a message holds, as one text.
fn as_text(message: &Message) -> String {
    let mut text = message.stable_text().to_owned();
    let mut add = |label: &str, content: fmt::Arguments<'_>| {
        let separator = if text.is_empty() { "" } else { "\n" };
        write!(text, "{separator}[{label}] {content}").expect("a String takes any text");
    };
    if !message.reasoning.is_empty() {
        add("reasoning", format_args!("{}", message.reasoning));
    }
    for image in &message.images {
        match &image.url {
            Some(url) => add("image", format_args!("{url}")),
            None => add(
                "image",
                format_args!("{} bytes, checksum {:08x}", image.bytes.unwrap_or(0), hash_of(&image.base64) as u32),
            ),
        }
    }
    for call in &message.tool_calls {
        add("tool call", format_args!("{} {} {}", call.name, call.arguments, call.id.as_deref().unwrap_or_default()));
    }
    for part in message.other.iter().chain(message.tool_results.iter().map(|result| &result.content)) {
        add("part", format_args!("{part}"));
    }
    if message.is_error == Some(true) {
        add("flag", format_args!("failed"));
    }
    text
}

/// Returns a change for each place in which two texts differ.
fn text_changes(part: &str, before: &str, after: &str) -> Vec<InputChange> {
    if before == after {
        return vec![InputChange::new(part.into(), None, None)];
    }
    if before.len().max(after.len()) <= MAX_WHOLE_BYTES {
        return vec![InputChange::new(part.into(), Some(before.into()), Some(after.into()))];
    }
    let words = TextDiff::configure().timeout(DIFF_TIMEOUT).diff_words(before, after);
    let quote = |all: &[&str], steps: &[DiffOp], range_of: fn(&DiffOp) -> Range<usize>| {
        let start = steps.first().map_or(0, |step| range_of(step).start);
        let end = steps.last().map_or(0, |step| range_of(step).end).max(start);
        let dots = |is_cut| if is_cut { "…" } else { "" };
        format!("{}{}{}", dots(start > 0), all[start..end].concat(), dots(end < all.len()))
    };
    let change = |steps: &Vec<DiffOp>| {
        let before = quote(words.old_slices(), steps, DiffOp::old_range);
        InputChange::new(part.into(), Some(before), Some(quote(words.new_slices(), steps, DiffOp::new_range)))
    };
    words.grouped_ops(CONTEXT).iter().map(change).collect()
}
