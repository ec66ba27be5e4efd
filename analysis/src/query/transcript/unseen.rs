//! Estimates which part of a request the model never saw.

use tapstone_adapters::model::{Call, Message};

use crate::rows::{Exchange, TextSize, WarningKind};

impl Exchange {
    /// Returns the same as a turn's `unseen_messages` and `unseen_characters`, for this exchange read as `call`.
    pub fn unseen(&self, call: &Call) -> (u64, u64) {
        unseen(self, call, &[])
    }
}

pub(super) fn usual_tokens(message: &Message) -> f64 {
    TextSize::of_message(message).usual_tokens()
}

/// Returns how many of the oldest messages, and how many characters of the last, did not fit in the server's count.
///
/// `left_out` has the [`usual_tokens`] of each message that comes before those of `call`, but for system messages.
pub(super) fn unseen(exchange: &Exchange, call: &Call, left_out: &[f64]) -> (u64, u64) {
    let Some(prompt) = exchange.notes.prompt.as_ref().filter(|_| exchange.has_lost_input()) else { return (0, 0) };
    let scale = prompt.tokens as f64 / prompt.size.usual_tokens().max(1.0);
    let turns: Vec<&Message> = call.messages.iter().filter(|message| !message.is_system()).collect();
    let Some((last, history)) = turns.split_last() else { return (0, 0) };
    if exchange.warnings.contains(&WarningKind::PromptCut) {
        let read = exchange.input_tokens.or(exchange.context_window).unwrap_or(0) as f64;
        let share = 1.0 - (read / (usual_tokens(last) * scale).max(1.0)).min(1.0);
        return ((left_out.len() + history.len()) as u64, (share * last.text.chars().count() as f64) as u64);
    }
    let mut lost = exchange.warning_details().iter().find_map(|warning| warning.lost_tokens).unwrap_or(0) as f64;
    let mut count = 0;
    for tokens in left_out.iter().copied().chain(history.iter().map(|message| usual_tokens(message))) {
        if count > 0 && lost < tokens * scale / 2.0 {
            break;
        }
        lost -= tokens * scale;
        count += 1;
    }
    (count, 0)
}
