//! Reads Claude Code's transcript to learn when a session or turn began, and which sources it added over MCP.
//!
//! Claude Code does not document this file, so lines that do not fit are passed over. A line may hold whole images, so
//! only the few members that matter are parsed.

use std::{
    collections::BTreeSet,
    fmt,
    fs::File,
    io::{BufRead, BufReader, Read},
};

use serde::{
    Deserialize, Deserializer,
    de::{SeqAccess, Visitor},
};
use serde_json::{Value, value::RawValue};
use tapstone_provtrail::{is_truthy, small_value};

const MAX_LINE_BYTES: u64 = 128 << 20;
const ADD_TOOL_NAME: &str = "provtrail_add";
/// A larger message is not searched for calls to the tool.
const MAX_CALL_BYTES: usize = 1 << 20;
const MAX_IDS: usize = 64;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TranscriptLine<'a> {
    #[serde(borrow)]
    timestamp: Option<&'a RawValue>,
    r#type: Option<&'a RawValue>,
    is_meta: Option<&'a RawValue>,
    is_compact_summary: Option<&'a RawValue>,
    is_sidechain: Option<&'a RawValue>,
    message: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct TranscriptMessage<'a> {
    #[serde(borrow)]
    content: &'a RawValue,
}

#[derive(Deserialize)]
struct Block<'a> {
    #[serde(borrow)]
    r#type: &'a RawValue,
}

#[derive(Default)]
pub(crate) struct Transcript {
    /// The transcript's first timestamp or, when a turn is checked, the timestamp of the latest prompt.
    pub started_at: Option<Value>,
    /// The session ids of the records that the MCP tool has added since `started_at`.
    pub added_under: BTreeSet<String>,
    /// The ids of the calls to the MCP tool whose results are still to come.
    awaited: BTreeSet<String>,
}

/// Reads the transcript at `path`. Stops as soon as the start time is known, unless `wants_additions` is set.
pub(crate) fn read(path: &str, is_turn: bool, wants_additions: bool) -> Result<Transcript, String> {
    let mut transcript = Transcript::default();
    let Ok(mut file) = File::open(path).map(BufReader::new) else { return Ok(transcript) };
    let mut line = Vec::new();
    while transcript.started_at.is_none() || is_turn || wants_additions {
        line.clear();
        match file.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line) {
            Ok(0) | Err(_) => break,
            // Passing over a prompt would let an earlier turn's sources count.
            Ok(length) if length as u64 == MAX_LINE_BYTES => {
                return Err(format!("the transcript has a line over the limit of {} MiB", MAX_LINE_BYTES >> 20));
            }
            Ok(_) => {}
        }
        let Some(entry) = object::<TranscriptLine<'_>>(&line) else { continue };
        if let Some(time) = entry.timestamp.map(small_value).filter(is_truthy)
            && if is_turn { entry.is_prompt() } else { transcript.started_at.is_none() }
        {
            transcript = Transcript { started_at: Some(time), ..Transcript::default() };
        }
        if let Some(message) = entry.message.filter(|message| wants_additions && message.get().len() <= MAX_CALL_BYTES)
        {
            transcript.note_additions(&serde_json::from_str(message.get()).unwrap_or_default());
        }
    }
    Ok(transcript)
}

impl Transcript {
    /// Notes the sessions under which the MCP tool added records. Only the tool's own result counts, since any other
    /// text may quote a record of another session.
    fn note_additions(&mut self, message: &Value) {
        for block in message["content"].as_array().into_iter().flatten() {
            let is_addition = block["name"].as_str().is_some_and(|name| name.ends_with(ADD_TOOL_NAME));
            if block["type"] == "tool_use" && is_addition && self.awaited.len() < MAX_IDS {
                self.awaited.extend(block["id"].as_str().map(Into::into));
            }
            let Some(id) = block["tool_use_id"].as_str() else { continue };
            let was_awaited = self.awaited.remove(id);
            if was_awaited && block["is_error"] != true {
                let text = block["content"].as_str().or(block["content"][0]["text"].as_str());
                let record: Value = serde_json::from_str(text.unwrap_or_default()).unwrap_or_default();
                let session_id = record["session_id"].as_str().filter(|_| self.added_under.len() < MAX_IDS);
                self.added_under.extend(session_id.map(Into::into));
            }
        }
    }
}

/// Parses `json` only if it is an object. serde alone would also fill a struct from an array.
pub(crate) fn object<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Option<T> {
    json.trim_ascii_start().starts_with(b"{").then(|| serde_json::from_slice(json).ok())?
}

impl TranscriptLine<'_> {
    /// Returns whether the user typed this entry. Tool results, hook feedback and summaries have the type `user` too.
    fn is_prompt(&self) -> bool {
        let is_set = |flag: Option<&RawValue>| flag.is_some_and(|flag| flag.get() == "true");
        let is_of_user = self.r#type.is_some_and(|kind| small_value(kind) == "user");
        let is_aside = [self.is_meta, self.is_sidechain, self.is_compact_summary].into_iter().any(is_set);
        is_of_user && !is_aside && self.message.is_some_and(is_typed_by_user)
    }
}

fn is_typed_by_user(message: &RawValue) -> bool {
    let Some(TranscriptMessage { content }) = object(message.get().as_bytes()) else { return false };
    content.get().starts_with('"') || content.deserialize_seq(HasToolResult).is_ok_and(|has_one| !has_one)
}

/// Finds a tool result in a list of blocks, one block at a time, so that a long list takes no memory.
struct HasToolResult;

impl<'de> Visitor<'de> for HasToolResult {
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of blocks")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut blocks: A) -> Result<bool, A::Error> {
        let mut has_one = false;
        while let Some(block) = blocks.next_element::<&RawValue>()? {
            let block = object::<Block<'_>>(block.get().as_bytes());
            has_one |= block.is_some_and(|block| small_value(block.r#type) == "tool_result");
        }
        Ok(has_one)
    }
}
