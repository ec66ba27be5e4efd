//! Estimates which part of a request the model never saw.

use serde::Serialize;
use tapstone_adapters::model::{Call, Message};

use crate::rows::{Exchange, TextSize, TokenEstimator, WarningKind};

/// The tokens with which a template ends a prompt and starts the answer.
const TEMPLATE_TAIL: f64 = 6.0;
/// How many standard deviations on either side of a cut are doubtful.
const DOUBT: f64 = 2.0;

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Unseen {
    /// About how many of the oldest messages the model never saw, not counting system messages.
    pub unseen_messages: u64,
    /// About how many characters at the start of the last message the model never saw.
    pub unseen_characters: u64,
    /// The fewest and the most characters that this may really be.
    pub doubtful_characters: [u64; 2],
}

impl Exchange {
    /// Returns what the model never saw of this exchange read as `call`.
    pub fn unseen(&self, call: &Call) -> Unseen {
        unseen(self, call, &[])
    }
}

pub(super) fn usual_tokens(message: &Message) -> f64 {
    TextSize::of_message(message).usual_tokens()
}

/// Returns how many of the oldest messages, and how many characters of the last, did not fit in the server's count.
///
/// `left_out` has the [`usual_tokens`] of each message that comes before those of `call`, but for system messages.
pub(super) fn unseen(exchange: &Exchange, call: &Call, left_out: &[f64]) -> Unseen {
    let Some(prompt) = exchange.notes.prompt.as_ref().filter(|_| exchange.has_lost_input()) else {
        return Unseen::default();
    };
    let scale = prompt.tokens as f64 / prompt.size.usual_tokens().max(1.0);
    let turns: Vec<&Message> = call.messages.iter().filter(|message| !message.is_system()).collect();
    let Some((last, history)) = turns.split_last() else { return Unseen::default() };
    if exchange.warnings.contains(&WarningKind::PromptCut) {
        let read = exchange.input_tokens.or(exchange.context_window).unwrap_or(0) as f64;
        let cut = |doubt: f64| start_of_last_tokens(&last.text, (read - TEMPLATE_TAIL) / scale, doubt);
        return Unseen {
            unseen_messages: (left_out.len() + history.len()) as u64,
            unseen_characters: cut(0.0),
            doubtful_characters: [cut(-DOUBT), cut(DOUBT)],
        };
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
    Unseen { unseen_messages: count, ..Unseen::default() }
}

/// Returns how many characters come before the last `tokens` of `text`, if the estimate is `doubt` deviations too low.
fn start_of_last_tokens(text: &str, tokens: f64, doubt: f64) -> u64 {
    let estimator = TokenEstimator::default();
    let (mut low, mut high) = (0, text.len());
    while low < high {
        let middle = low.midpoint(high);
        let estimate = estimator.estimate(TextSize::of_text(&text[text.floor_char_boundary(middle)..]));
        if estimate.tokens + doubt * estimate.spread > tokens { low = middle + 1 } else { high = middle }
    }
    text[..text.floor_char_boundary(low)].chars().count() as u64
}
