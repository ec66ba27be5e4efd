//! Finds how a call's input differs from an earlier call's.
//!
//! Inputs are compared by their hashes, which is quick and usually shows that messages were only added. The texts are
//! fetched only to describe a change.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    ops::Range,
    time::{Duration, Instant},
};

use serde_json::Value;
use similar::{Algorithm, DiffOp, capture_diff_slices_deadline};
use tapstone_adapters::model::{Call, Message};

use crate::derive::as_resent;

/// The settings by which a request continues the previous answer. They differ in every turn.
pub(super) const CONTINUING_SETTINGS: &[&str] = &["previous_response_id", "previous_interaction_id", "context"];
/// After this time, a comparison settles for a coarser result.
pub(super) const DIFF_TIMEOUT: Duration = Duration::from_millis(200);

/// A message, reduced to hashes.
#[derive(Clone, Copy, Debug)]
pub(super) struct MessageHashes {
    pub exact: u64,
    /// The hash of only the role and the text, which is what a person would call the same question.
    pub words: u64,
    pub is_system: bool,
    pub is_assistant: bool,
}

/// A call, reduced to hashes.
#[derive(Clone, Debug, Default)]
pub(super) struct Input {
    pub messages: Vec<MessageHashes>,
    /// The hash of the model, the tools and the settings.
    pub frame: u64,
    /// The name of the stored history that the request goes on from. The messages are then only the new ones.
    pub continues: Option<String>,
    answer: Option<Answer>,
}

/// What a client must keep of an answer when it sends it back.
#[derive(Clone, Debug, Default)]
struct Answer {
    substance: u64,
    reasoning: Option<u64>,
}

/// What became of the earlier call's messages, by their places in the two requests.
#[derive(Debug, Default)]
pub(super) struct Alignment {
    pub edits: Vec<Edit>,
    /// The messages that carry the conversation on.
    pub new: Vec<usize>,
}

#[derive(Debug)]
pub(super) enum Edit {
    Changed {
        before: usize,
        after: usize,
    },
    /// The messages in this range stand for the earlier call's answer, and differ from it.
    AnswerChanged(Range<usize>),
    Inserted(usize),
    Removed(Range<usize>),
}

pub(super) fn hash_of(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl MessageHashes {
    pub fn of(message: &Message) -> Self {
        let images: Vec<_> =
            message.images.iter().map(|image| (&image.media_type, &image.url, &image.base64)).collect();
        let calls: Vec<_> = message.tool_calls.iter().map(|call| (&call.id, &call.name, &call.arguments)).collect();
        let results: Vec<_> = message.tool_results.iter().map(|it| (&it.answers, it.is_error, &it.content)).collect();
        let extras = (&message.answers, message.is_error, &message.other, message.data_hash, results);
        let words = hash_of((&message.role, message.stable_text()));
        Self {
            exact: hash_of((words, &message.reasoning, images, calls, extras)),
            words,
            is_system: message.is_system(),
            is_assistant: message.is_assistant(),
        }
    }
}

impl Answer {
    /// Hashes an answer so as to ignore what clients change. They trim it, split it into several messages, reorder its
    /// tool calls and leave out its reasoning.
    fn of<'a>(messages: impl Iterator<Item = &'a Message> + Clone) -> Self {
        let text: Vec<u8> = messages.clone().flat_map(|message| as_resent(&message.text)).collect();
        let reasoning: Vec<u8> = messages.clone().flat_map(|message| as_resent(&message.reasoning)).collect();
        let calls = messages.flat_map(|message| &message.tool_calls).map(|call| {
            let has_none = call.arguments.is_null() || call.arguments.as_object().is_some_and(|all| all.is_empty());
            hash_of((&call.name, if has_none { &Value::Null } else { &call.arguments }))
        });
        Self {
            substance: hash_of((text, calls.fold(0, u64::wrapping_add))),
            reasoning: (!reasoning.is_empty()).then(|| hash_of(reasoning)),
        }
    }

    fn is_kept_in(&self, resent: &Self) -> bool {
        self.substance == resent.substance && resent.reasoning.is_none_or(|_| self.reasoning == resent.reasoning)
    }
}

impl Input {
    pub fn new(call: &Call, messages: Vec<MessageHashes>) -> Self {
        let settings = call.settings.iter().filter(|(key, _)| !CONTINUING_SETTINGS.contains(&key.as_str()));
        Self {
            messages,
            frame: hash_of((&call.model, &call.tools, Vec::from_iter(settings))),
            continues: call.continues.clone(),
            answer: call.answer.as_ref().map(|answer| Answer::of([answer].into_iter())),
        }
    }

    pub fn of(call: &Call) -> Self {
        Self::new(call, call.messages.iter().map(MessageHashes::of).collect())
    }

    /// Compares the messages of `later` with this call's messages and answer. `message_at` indexes `later`.
    pub fn align<'a>(&self, later: &Self, message_at: impl Fn(usize) -> Option<&'a Message> + Copy) -> Alignment {
        let [old, new] = [self, later].map(|input| Vec::from_iter(input.messages.iter().map(|digest| digest.exact)));
        let mut alignment = Alignment::default();
        let shared = old.iter().zip(&new).take_while(|(old, new)| old == new).count();
        let rest = capture_diff_slices_deadline(
            Algorithm::Myers,
            &old[shared..],
            &new[shared..],
            Some(Instant::now() + DIFF_TIMEOUT),
        );
        // The new turn starts after the last message that both requests have, or that took the place of one.
        let mut end = shared;
        let mut unmatched = shared..shared;
        let mut steps = rest.iter().peekable();
        while let Some(step) = steps.next() {
            let shift = |range: Range<usize>| range.start + shared..range.end + shared;
            let (before, after) = (shift(step.old_range()), shift(step.new_range()));
            match step {
                DiffOp::Equal { .. } => end = after.end,
                _ if steps.peek().is_some() => alignment.add_edits(self, later, before, after),
                _ => unmatched = before,
            }
        }
        let replaced = self.replacements(later, unmatched.clone(), end);
        alignment.add_edits(self, later, unmatched, end..end + replaced);
        end += replaced;

        let resent = end..end + later.messages[end..].iter().take_while(|digest| digest.is_assistant).count();
        if let Some(answer) = self.answer.as_ref().filter(|_| !resent.is_empty()) {
            if !answer.is_kept_in(&Answer::of(resent.clone().filter_map(message_at))) {
                alignment.edits.push(Edit::AnswerChanged(resent.clone()));
            }
            end = resent.end;
        }
        alignment.new = (end..new.len()).collect();
        alignment
    }

    /// Counts the messages of `later` from `start` on that replace this call's messages in `last`, going by their
    /// roles.
    fn replacements(&self, later: &Self, last: Range<usize>, start: usize) -> usize {
        let mut count = 0;
        for old in &self.messages[last] {
            let is_alike = |new: &MessageHashes| (new.is_system, new.is_assistant) == (old.is_system, old.is_assistant);
            count += usize::from(later.messages.get(start + count).is_some_and(is_alike));
        }
        count
    }
}

impl Alignment {
    /// Pairs the messages that differ by their roles. Any others were removed or inserted.
    fn add_edits(&mut self, earlier: &Input, later: &Input, before: Range<usize>, mut after: Range<usize>) {
        for place in before {
            let old = earlier.messages[place];
            let is_alike = |new: &MessageHashes| (new.is_system, new.is_assistant) == (old.is_system, old.is_assistant);
            if !after.is_empty() && is_alike(&later.messages[after.start]) {
                self.edits.push(Edit::Changed { before: place, after: after.start });
                after.start += 1;
            } else if let Some(Edit::Removed(run)) =
                self.edits.last_mut().filter(|last| matches!(last, Edit::Removed(run) if run.end == place))
            {
                run.end += 1;
            } else {
                self.edits.push(Edit::Removed(place..place + 1));
            }
        }
        self.edits.extend(after.map(Edit::Inserted));
    }
}
