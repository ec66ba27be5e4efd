//! Estimates which part of a request the model never saw.

use tapstone_adapters::model::{Call, Message};

use crate::rows::{Exchange, TextSize, WarningKind};

impl Exchange {
    /// Returns the same as a turn's `unseen_messages` and `unseen_characters`, for this exchange read as `call`.
    pub fn unseen(&self, call: &Call) -> (u64, u64) {
        if self.has_lost_input() { unseen(self, call) } else { (0, 0) }
    }
}

/// Returns how many of the oldest messages, and how many characters of the last, did not fit in the server's count.
fn unseen(exchange: &Exchange, call: &Call) -> (u64, u64) {
    let lost = exchange.warning_details().iter().find_map(|warning| warning.lost_tokens).unwrap_or(0) as f64;
    let Some(prompt) = &exchange.notes.prompt else { return (0, 0) };
    let scale = prompt.tokens as f64 / prompt.size.usual_tokens().max(1.0);
    let tokens = |message: &Message| TextSize::of_message(message).usual_tokens() * scale;
    let turns: Vec<&Message> = call.messages.iter().filter(|message| !message.is_system()).collect();
    let Some((last, history)) = turns.split_last() else { return (0, 0) };
    if exchange.warnings.contains(&WarningKind::PromptCut) {
        let read = exchange.input_tokens.or(exchange.context_window).unwrap_or(0) as f64;
        let share = 1.0 - (read / tokens(last).max(1.0)).min(1.0);
        return (history.len() as u64, (share * last.text.chars().count() as f64) as u64);
    }
    let mut left = lost;
    let mut count = 0;
    for message in history {
        if count > 0 && left < tokens(message) / 2.0 {
            break;
        }
        left -= tokens(message);
        count += 1;
    }
    (count, 0)
}
