//! What a call is about, in a line.

use serde_json::Value;
use tapstone_adapters::{
    model::{Message, ToolCall},
    secrets::Scanner,
};

const LETTERS: usize = 200;
/// A secret that starts within a gist is recognised within so many letters.
const LETTERS_SCANNED: usize = 1000;
/// Agents put their own notes into a user's turn, between tags like these.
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
/// Some clients send whole turns of their own, which start like these.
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
/// The arguments that say most about a tool call, in that order.
const TELLING_ARGUMENTS: &[&str] =
    &["command", "cmd", "commands", "file_path", "filePath", "path", "pattern", "query", "url", "description"];

/// The start of `text` on one line. It is masked before it is cut, since half a key is no longer recognised.
pub(crate) fn start_of(text: &str) -> String {
    let masked = Scanner::default().mask(without_cut_word(text.trim_start(), LETTERS_SCANNED));
    let words =
        masked.split(|letter: char| letter.is_whitespace() || letter.is_control()).filter(|word| !word.is_empty());
    let line: String = words.flat_map(|word| word.chars().chain([' '])).take(LETTERS + 1).collect();
    without_cut_word(&line, LETTERS).trim_end().into()
}

/// The first `letters` of `text`, less the start of a word that goes on, which may be a password's.
fn without_cut_word(text: &str, letters: usize) -> &str {
    let Some((end, _)) = text.char_indices().nth(letters - 1) else { return text };
    let whole_words = text[..end].trim_end_matches(|letter: char| letter.is_ascii_graphic());
    if whole_words.is_empty() { &text[..end] } else { whole_words }
}

/// What a person said in this message, if one did.
pub(crate) fn question_in(message: &Message) -> Option<String> {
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
    let picture = (!message.images.is_empty()).then(|| "(an image)".into());
    Some(start_of(before_notes)).filter(|start| !start.is_empty()).or(picture)
}

fn after_note(text: &str) -> Option<&str> {
    let tag = NOTE_TAGS.iter().find(|tag| {
        text.strip_prefix('<').and_then(|rest| rest.strip_prefix(**tag)).is_some_and(|rest| rest.starts_with('>'))
    })?;
    Some(text.split_once(&format!("</{tag}>"))?.1)
}

/// A text as itself, and a list of words as a command line.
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

/// The tool's name, and what it is called on.
pub(crate) fn of_tool_call(call: &ToolCall) -> String {
    let telling = TELLING_ARGUMENTS.iter().find_map(|key| call.arguments.get(key));
    start_of(&format!("{} {}", call.name, argument_text(telling.unwrap_or(&call.arguments))))
}
