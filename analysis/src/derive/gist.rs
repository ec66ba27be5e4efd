//! Sums up a question or a tool call in one line, its *gist*.

use serde_json::Value;
use tapstone_adapters::{
    model::{Message, ToolCall},
    secrets::Scanner,
};

const MAX_GIST_CHARS: usize = 200;
/// The most characters that are scanned for a secret that starts within a gist.
const CHARS_SCANNED: usize = 1000;
/// Agents put their own notes into a user's turn, between these tags.
const NOTE_TAGS: &[&str] = &[
    "system-reminder",
    "environment_context",
    "environment_details",
    "user_instructions",
    "INSTRUCTIONS",
    "permissions instructions",
    "local-command-caveat",
    "local-command-stdout",
    "ide_opened_file",
    "ide_selection",
    "session_context",
    "context",
    "env",
];
/// The openings of turns that a client writes itself and sends as the user's.
const NOTE_STARTS: &[&str] = &[
    "# AGENTS.md instructions",
    "This is the Gemini CLI.",
    "I am working with you on code in a git repository",
    "Here are summaries of some files",
    "I have *added these files to the chat*",
    "I am not sharing any files",
    "I switched to a new code base",
    "Don't try and edit any existing code",
];
/// The arguments that say most about a tool call, the best first.
const KEY_ARGUMENTS: &[&str] =
    &["command", "cmd", "commands", "file_path", "filePath", "path", "pattern", "query", "url", "description"];

/// Returns the start of `text` on one line. Secrets are masked before the cut, since half a key is not recognised.
pub(crate) fn start_of(text: &str) -> String {
    let masked = Scanner::default().mask(without_cut_word(text.trim_start(), CHARS_SCANNED));
    let words = masked.split(is_space).filter(|word| !word.is_empty());
    let line: String = words.flat_map(|word| word.chars().chain([' '])).take(MAX_GIST_CHARS + 1).collect();
    without_cut_word(&line, MAX_GIST_CHARS).trim_end().into()
}

/// Returns the first `max_chars` characters of `text`, less any word that the cut splits, which could be a password.
fn without_cut_word(text: &str, max_chars: usize) -> &str {
    let cut = (text.len() >= max_chars).then(|| text.char_indices().nth(max_chars - 1));
    let Some((end, _)) = cut.flatten() else { return text };
    let whole_words = text[..end].trim_end_matches(|character: char| character.is_ascii_graphic());
    if whole_words.is_empty() { &text[..end] } else { whole_words }
}

/// Returns the start of what a person said in `message`, or `None` if no person wrote it.
pub(crate) fn question_in(message: &Message) -> Option<String> {
    whole_question_in(message).map(start_of)
}

pub(super) fn whole_question_in(message: &Message) -> Option<&str> {
    if message.is_assistant() || message.is_system() || message.is_tool_result() {
        return None;
    }
    let mut text = message.text.trim_start();
    while let Some(rest) = after_note(text) {
        text = rest.trim_start();
    }
    if NOTE_STARTS.iter().any(|start| text.starts_with(start)) {
        return None;
    }
    let before_notes = memchr::memmem::find(text.as_bytes(), b"<system-reminder>").map_or(text, |at| &text[..at]);
    let picture = (!message.images.is_empty()).then_some("(an image)");
    Some(before_notes).filter(|text| !text.chars().all(is_space)).or(picture)
}

fn is_space(character: char) -> bool {
    character.is_whitespace() || character.is_control()
}

/// Splits a user's turn into what a person typed, and the notes that the client added, each with its tag.
pub fn split_notes(text: &str) -> (String, Vec<(&'static str, &str)>) {
    let mut typed = String::new();
    let mut notes = Vec::new();
    let mut unclosed = Vec::new();
    let mut rest = text;
    while !rest.is_empty() {
        let start = rest.trim_start();
        let tag = note_tag(start).filter(|tag| !unclosed.contains(tag));
        if let Some((tag, after)) = tag.and_then(|tag| Some((tag, after_note(start)?))) {
            notes.push((tag, &start[..start.len() - after.len()]));
            rest = after;
        } else if typed.trim().is_empty() && NOTE_STARTS.iter().any(|opening| start.starts_with(opening)) {
            notes.push(("instructions", start));
            break;
        } else {
            unclosed.extend(tag);
            let blank = rest.len() - start.len();
            let (line, after) = rest.split_at(start.find('\n').map_or(rest.len(), |end| blank + end + 1));
            typed += line;
            rest = after;
        }
    }
    (typed.trim().into(), notes)
}

fn note_tag(text: &str) -> Option<&'static str> {
    let inside = text.strip_prefix('<')?;
    NOTE_TAGS.iter().copied().find(|tag| inside.strip_prefix(tag).is_some_and(|rest| rest.starts_with('>')))
}

fn after_note(text: &str) -> Option<&str> {
    let tag = note_tag(text)?;
    Some(text.split_once(&format!("</{tag}>"))?.1)
}

/// Returns an argument as text. A list of words becomes a command line.
pub(crate) fn argument_text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) if items.iter().all(Value::is_string) => {
            let words: Vec<&str> = items.iter().filter_map(Value::as_str).collect();
            match words[..] {
                [_shell, "-c" | "-lc", script] => script.into(),
                _ => words.join(" "),
            }
        }
        other => other.to_string(),
    }
}

/// Returns the tool's name and its most informative argument.
pub(crate) fn tool_call_gist(call: &ToolCall) -> String {
    let key_argument = KEY_ARGUMENTS.iter().find_map(|key| call.arguments.get(key));
    start_of(&format!("{} {}", call.name, argument_text(key_argument.unwrap_or(&call.arguments))))
}
