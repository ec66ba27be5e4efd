//! A history reduced to hashes and sizes, which is all that linking calls and judging their counts need.
//!
//! An outline is the same whether the messages are added at once or a few at a time.

use std::sync::Arc;

use serde_json::Value;
use tapstone_adapters::model::{Call, Message};

use super::{
    gist,
    prefix::{checksum, exact_text},
};
use crate::rows::{Fingerprint, TextSize};

/// How many of the latest turns are remembered.
const TURNS_KEPT: usize = 24;
/// How much of the start of a history is searched for a summary.
const OPENING_BYTES: usize = 64 << 10;
const OPENING_TURNS: u32 = 6;

/// A message, or the consecutive messages that are one answer.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Turn {
    pub is_answer: bool,
    text: Fingerprint,
    /// The sum of the hashes of the tool calls, kept apart because clients list them before or after the text.
    tools: u64,
    /// How many bytes went into the hashes.
    pub weight: u32,
    /// The fingerprint of the latest tool call's id, up to and including this turn.
    pub call_id: Option<Fingerprint>,
    /// The number of messages up to and including this turn, not counting system messages.
    pub messages: u32,
    /// The fingerprint of all earlier turns.
    pub before: Fingerprint,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct HistoryOutline {
    /// The fingerprint of the system messages. Digits are left out, so that a timestamp changes nothing.
    pub system: u64,
    pub(super) turns: Vec<Turn>,
    pub turn_count: u32,
    pub size: TextSize,
    /// The sizes of the system messages and of the last message, which a server keeps whatever else it drops.
    pub system_size: TextSize,
    pub last_size: TextSize,
    /// The size of the largest message that a server may drop.
    pub largest_size: TextSize,
    pub has_images: bool,
    /// The first and the latest thing that a person asked.
    pub first_question: Option<String>,
    pub last_question: Option<String>,
    /// The text of the first few messages, without spaces.
    pub opening: Arc<Vec<u8>>,
    /// The checksum of the exact history up to each of its messages.
    pub checksums: Vec<u32>,
}

/// Returns the bytes of an answer that survive resending. Clients trim it, and leave out the model's thinking.
pub(crate) fn as_resent(text: &str) -> Vec<u8> {
    const END_OF_THINKING: &[u8] = b"</think>";
    let mut tags = memchr::memrchr_iter(b'<', text.as_bytes());
    let end = tags.find(|&at| text.as_bytes()[at..].starts_with(END_OF_THINKING));
    without_spaces(&text[end.map_or(0, |at| at + END_OF_THINKING.len())..])
}

fn without_spaces(text: &str) -> Vec<u8> {
    let mut kept = vec![0; text.len()];
    let mut count = 0;
    // Where the spaces are cannot be predicted, so the loop has no branch on that.
    for byte in text.bytes() {
        kept[count] = byte;
        count += usize::from(byte > b' ');
    }
    kept.truncate(count);
    kept
}

impl Turn {
    pub fn of(message: &Message) -> Self {
        let mut turn = Self { is_answer: message.is_assistant(), ..Self::default() };
        turn.add(message);
        turn
    }

    fn add(&mut self, message: &Message) {
        let text = as_resent(&message.text);
        let mut weight = text.len();
        self.text = self.text.with(text);
        for call in &message.tool_calls {
            let has_none = call.arguments.is_null() || call.arguments.as_object().is_some_and(|all| all.is_empty());
            let arguments = match &call.arguments {
                _ if has_none => String::new(),
                Value::String(text) => text.trim().into(),
                other => other.to_string(),
            };
            self.tools = self.tools.wrapping_add(Fingerprint::of(&call.name, &arguments).0);
            weight += call.name.len() + arguments.len();
            self.call_id = call.id.as_deref().map(|id| Fingerprint::of("call", id)).or(self.call_id);
        }
        if !self.is_answer {
            for image in &message.images {
                self.tools = self.tools.wrapping_add(image.bytes.unwrap_or(1));
            }
        }
        self.weight = self.weight.saturating_add(weight as u32);
    }

    pub fn fingerprint(&self) -> Fingerprint {
        self.text.and(self.tools).with([u8::from(self.is_answer)])
    }

    pub fn has_tool_calls(&self) -> bool {
        self.is_answer && self.tools != 0
    }
}

impl HistoryOutline {
    pub fn with(mut self, call: &Call) -> Self {
        for (place, message) in call.messages.iter().enumerate() {
            self.add(message);
            if place >= call.system_outside_history {
                self.checksums.push(checksum(self.checksums.last().copied().unwrap_or(0), &exact_text(message)));
            }
        }
        self
    }

    fn add(&mut self, message: &Message) {
        let size = TextSize::of_message(message);
        self.size += size;
        self.has_images |= !message.images.is_empty() || !message.other_parts.is_empty();
        if self.turn_count < OPENING_TURNS && self.opening.len() < OPENING_BYTES && !message.is_tool_result() {
            let start = &message.text[..message.text.floor_char_boundary(OPENING_BYTES)];
            Arc::make_mut(&mut self.opening).append(&mut without_spaces(start));
        }
        if message.is_system() {
            self.system = self.system.wrapping_add(Fingerprint::without_digits(message.stable_text()).0);
            self.system_size += size;
            return;
        }
        if self.last_size.usual_tokens() > self.largest_size.usual_tokens() {
            self.largest_size = self.last_size;
        }
        self.last_size = size;
        if let Some(question) = gist::question_in(message) {
            self.first_question.get_or_insert_with(|| question.clone());
            self.last_question = Some(question);
        }
        let last = self.turns.last().copied().unwrap_or_default();
        if !(last.is_answer && message.is_assistant()) {
            let before =
                if self.turns.is_empty() { Fingerprint::default() } else { last.before.and(last.fingerprint().0) };
            if self.turns.len() == TURNS_KEPT {
                self.turns.remove(0);
            }
            let Turn { call_id, messages, .. } = last;
            self.turns.push(Turn { is_answer: message.is_assistant(), call_id, messages, before, ..Turn::default() });
            self.turn_count += 1;
        }
        if let Some(turn) = self.turns.last_mut() {
            turn.add(message);
            turn.messages += 1;
        }
    }

    /// Returns the fingerprint of all turns.
    pub fn whole(&self) -> Fingerprint {
        self.turns.last().map_or_else(Fingerprint::default, |last| last.before.and(last.fingerprint().0))
    }

    pub fn message_count(&self) -> u32 {
        self.turns.last().map_or(0, |last| last.messages)
    }
}
