//! When a session or a turn began, by Claude Code's transcript.
//!
//! Claude Code does not document this file, so lines that do not fit are passed over. A line may hold whole images, so
//! only the few members that matter are parsed.

use std::{
    fmt,
    fs::File,
    io::{BufRead, BufReader, Read},
};

use serde::{
    Deserialize, Deserializer,
    de::{SeqAccess, Visitor},
};
use serde_json::{Value, value::RawValue};

use crate::contract::{is_truthy, small_value};

const MAX_LINE_BYTES: u64 = 128 << 20;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry<'a> {
    #[serde(borrow)]
    timestamp: Option<&'a RawValue>,
    r#type: Option<&'a RawValue>,
    is_meta: Option<&'a RawValue>,
    is_sidechain: Option<&'a RawValue>,
    message: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(borrow)]
    content: &'a RawValue,
}

#[derive(Deserialize)]
struct Block<'a> {
    #[serde(borrow)]
    r#type: &'a RawValue,
}

/// The first timestamp of the transcript, or with `is_turn` that of its last prompt. Fails with the reason in words.
pub(crate) fn opening_time(path: &str, is_turn: bool) -> Result<Option<Value>, String> {
    let Ok(mut file) = File::open(path).map(BufReader::new) else { return Ok(None) };
    let mut opening = None;
    let mut line = Vec::new();
    while opening.is_none() || is_turn {
        line.clear();
        match file.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line) {
            Ok(0) | Err(_) => break,
            // Passing over a prompt would let an earlier turn's sources count.
            Ok(length) if length as u64 == MAX_LINE_BYTES => {
                return Err(format!("the transcript has a line over the limit of {} MiB", MAX_LINE_BYTES >> 20));
            }
            Ok(_) => {}
        }
        if let Some(entry) = object::<Entry<'_>>(&line)
            && let Some(time) = entry.timestamp.map(small_value).filter(is_truthy)
            && (!is_turn || entry.is_prompt())
        {
            opening = Some(time);
        }
    }
    Ok(opening)
}

/// serde would also fill a struct from an array.
pub(crate) fn object<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Option<T> {
    json.trim_ascii_start().starts_with(b"{").then(|| serde_json::from_slice(json).ok())?
}

impl Entry<'_> {
    /// A tool's result and a hook's feedback are "user" entries too.
    fn is_prompt(&self) -> bool {
        let is_set = |flag: Option<&RawValue>| flag.is_some_and(|flag| flag.get() == "true");
        let is_of_user = self.r#type.is_some_and(|kind| small_value(kind) == "user");
        is_of_user && !is_set(self.is_meta) && !is_set(self.is_sidechain) && self.message.is_some_and(was_typed)
    }
}

fn was_typed(message: &RawValue) -> bool {
    let Some(Message { content }) = object(message.get().as_bytes()) else { return false };
    content.get().starts_with('"') || content.deserialize_seq(HasToolResult).is_ok_and(|has_one| !has_one)
}

/// Looks at one block at a time, so that a long list takes no memory.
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
