//! One message of a conversation, in a form common to all vendors.

use serde::Serialize;
use serde_json::{Value, json};

use super::json::JsonExt;
use crate::text::{Unread, readable};

/// A longer string without a space is treated as data, such as base64, and not as text.
const MAX_WORD_LEN: usize = 2048;
/// How many characters of such data are shown. More could reveal a part of a key, too short to be recognised.
const DATA_PREVIEW_LEN: usize = 12;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Message {
    pub role: String,
    pub text: String,
    pub reasoning: String,
    pub images: Vec<Image>,
    pub tool_calls: Vec<ToolCall>,
    /// The vendor's name for the kind of each remaining part, such as audio or a file. `other` has the parts.
    pub other_parts: Vec<String>,
    /// For a tool's result, the id or name of the call that the result answers.
    pub answers: Option<String>,
    /// For a tool's result, the name of the tool.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_name: Option<String>,
    /// For a tool's result, whether the client says that the tool failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub is_error: Option<bool>,
    /// Whether the API has a flag for a tool's failure, so that a result without the flag is a success.
    #[serde(skip)]
    pub has_error_flag: bool,
    /// The results of the tools that the server ran itself.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tool_results: Vec<ToolResult>,
    /// The parts that [`Message::other_parts`] names, as they came, except that long runs of data are cut short.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub other: Vec<Value>,
    /// The texts of the files found in the runs of data that were cut short.
    #[serde(skip)]
    pub attached: Vec<String>,
    /// Why a file in those runs of data could not be read.
    #[serde(skip)]
    pub unread: Option<Unread>,
    /// A checksum of the runs of data that were cut short, by which a changed file is noticed.
    #[serde(skip)]
    pub data_hash: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct ToolCall {
    /// The id serves only for matching a result to its call when displaying them.
    #[serde(skip)]
    pub id: Option<String>,
    pub name: String,
    /// The arguments as JSON, or as a string if the model did not write valid JSON.
    pub arguments: Value,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Image {
    pub media_type: Option<String>,
    pub url: Option<String>,
    /// The size of an inline image.
    pub bytes: Option<u64>,
    #[serde(skip)]
    pub base64: String,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ToolResult {
    /// The id of the call, if it has one.
    pub answers: Option<String>,
    pub tool_name: Option<String>,
    pub is_error: bool,
    pub content: Value,
}

impl Message {
    /// Returns whether the message instructs the model, as opposed to being a turn of the conversation.
    pub fn is_system(&self) -> bool {
        matches!(&*self.role, "system" | "developer")
    }

    /// Returns the text without the ever-changing line that Claude Code puts before its system prompt.
    pub fn stable_text(&self) -> &str {
        let Some(mut rest) = self.text.strip_prefix("x-anthropic-billing-header:").filter(|_| self.is_system()) else {
            return &self.text;
        };
        let is_setting = |(setting, _): &(&str, &str)| {
            setting.contains('=') && !setting.trim_start_matches(' ').contains(char::is_whitespace)
        };
        while let Some((_, after)) = rest.split_once(';').filter(is_setting) {
            rest = after;
        }
        rest.trim_start()
    }

    /// Returns whether the viewer draws the text as Markdown: a model's, or a person's that has a block of code.
    pub fn is_markdown(&self) -> bool {
        self.is_assistant() || (!self.is_tool_result() && self.text.contains("```"))
    }

    pub fn is_assistant(&self) -> bool {
        self.role == "assistant"
    }

    pub fn is_tool_result(&self) -> bool {
        matches!(&*self.role, "tool" | "function")
    }

    pub(super) fn new(role: &str, text: impl Into<String>) -> Self {
        Self { role: role.into(), text: text.into(), ..Self::default() }
    }

    /// Makes the result of the call with this id or name. `is_error` is `None` if the API has no flag for a failure.
    pub(super) fn result_of(call: Option<String>, is_error: Option<bool>) -> Self {
        Self { answers: call, is_error, ..Self::new("tool", "") }
    }

    /// Appends a text part. An answer's parts run together, as SDKs join them. A prompt's parts each start a new line.
    pub(super) fn add_part(&mut self, text: &str) {
        if !self.is_assistant() && !self.text.is_empty() && !self.text.ends_with('\n') {
            self.text.push('\n');
        }
        self.text += text;
    }

    pub(super) fn add_tool_call(&mut self, id: Option<String>, name: &str, arguments: Value) {
        self.tool_calls.push(ToolCall { id, name: name.into(), arguments });
    }

    /// Adds the result of a tool that the server ran. A result without an id belongs to the latest call.
    pub(super) fn add_tool_result(&mut self, answers: Option<String>, is_error: bool, content: &Value) {
        const CALLS_SEARCHED: usize = 64;
        let mut latest = self.tool_calls.iter().rev().take(CALLS_SEARCHED);
        let tool_name = latest.find(|call| answers.is_none() || call.id == answers).map(|call| call.name.clone());
        let content = self.without_data(content);
        self.tool_results.push(ToolResult { answers, tool_name, is_error, content });
    }

    pub(super) fn add_other(&mut self, kind: &str, part: &Value) {
        self.other_parts.push(kind.into());
        let part = self.without_data(part);
        self.other.push(part);
    }

    /// Adds an array or object that is not blank, unless it repeats one of the latest parts, as streams do.
    pub(super) fn add_member(&mut self, key: &str, value: &Value) {
        const PARTS_SEARCHED: usize = 8;
        if !(value.is_array() || value.is_object()) || value.is_blank() {
            return;
        }
        let part = json!({key: self.without_data(value)});
        if !self.other.iter().rev().take(PARTS_SEARCHED).any(|known| *known == part) {
            self.other_parts.push(key.into());
            self.other.push(part);
        }
    }

    /// Adds each member of `from` that is not in `known`.
    pub(super) fn add_unknown_members(&mut self, from: &Value, known: &[&str]) {
        for (key, value) in from.as_object().into_iter().flatten() {
            if !known.contains(&&**key) {
                self.add_member(key, value);
            }
        }
    }

    /// Returns `value` with its long runs of data cut short, and notes the text of any file among them.
    fn without_data(&mut self, value: &Value) -> Value {
        match value {
            Value::String(text) if text.len() > MAX_WORD_LEN && text.bytes().all(|byte| byte.is_ascii_graphic()) => {
                let (texts, coverage) = readable(format!("\"{text}").as_bytes(), "");
                self.data_hash = self.data_hash.rotate_left(1) ^ crc32fast::hash(text.as_bytes());
                // The first text is the run of data itself.
                self.attached.extend(texts.into_iter().skip(1));
                self.unread = self.unread.take().or(coverage.extent.unread().cloned());
                let start = text.find(";base64,").map_or(DATA_PREVIEW_LEN, |at| at + ";base64,".len()).min(64);
                format!("{}… ({} characters)", &text[..start], text.len()).into()
            }
            Value::Array(items) => items.iter().map(|item| self.without_data(item)).collect(),
            Value::Object(members) => members.iter().map(|(key, it)| (key.clone(), self.without_data(it))).collect(),
            other => other.clone(),
        }
    }
}

impl Image {
    /// Makes an image from `url`, which may be a `data:` URL.
    pub(super) fn at(url: &str) -> Self {
        match url.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,")) {
            Some((media_type, base64)) => Self::inline(Some(media_type.into()), base64),
            None => Self { url: Some(url.into()), ..Self::default() },
        }
    }

    pub(super) fn inline(media_type: Option<String>, base64: &str) -> Self {
        let bytes = Some(base64.trim_end_matches('=').len() as u64 * 3 / 4);
        Self { media_type, url: None, bytes, base64: base64.into() }
    }
}
