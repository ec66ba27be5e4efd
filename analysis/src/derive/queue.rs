//! What Ollama's recent calls to one model show: who waited for whom, and how fast it reads a prompt.

use serde::{Deserialize, Serialize};
use tapstone_adapters::model::OllamaModel;
use tapstone_core::Tag;

use super::cache::MIN_TOKENS;
use crate::rows::Exchange;

const CALLS_KEPT: usize = 16;
/// A shorter wait may only be the time that an answer takes to pass through the proxy.
const MIN_WAIT_MICROS: i64 = 50_000;
/// A token of a prompt takes at most this share of the time for a token of an answer.
const PROMPT_TOKEN_COST: f64 = 0.2;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Queue {
    /// The id, start and end of the latest calls.
    recent: Vec<(Tag, i64, i64)>,
    /// The lowest bound so far on the time that one token of a prompt takes.
    micros_per_token: Option<f64>,
    /// The same for one token of an answer.
    micros_per_output_token: Option<f64>,
    /// A call has overtaken another, so the server runs several at once.
    is_parallel: bool,
}

impl Queue {
    /// Notes which calls were in front of `call`. If the server gave no times, the wait lasted until the last of them ended.
    ///
    /// Returns the time for a token as it was known before the call, unless the call shared the server with another.
    pub fn add(&mut self, call: &mut Exchange, earlier_input: Option<u64>) -> Option<f64> {
        let began = call.time.0;
        let ended = call.ended().0;
        self.recent.retain(|(id, ..)| *id != call.id);
        let after = |micros: u64| began.saturating_add_unsigned(micros);
        let first_byte = call.notes.first_byte_micros.filter(|_| call.streamed);
        let started_by =
            call.waited_micros.or(first_byte).map_or(ended, after).saturating_add(MIN_WAIT_MICROS).min(ended);
        let is_in_front = |(_, from, until): &&(Tag, i64, i64)| {
            *from <= began && (began + MIN_WAIT_MICROS..=started_by).contains(until)
        };
        let last_end = self.recent.iter().filter(is_in_front).map(|(.., until)| until.abs_diff(began)).max();
        let is_start_known = call.waited_micros.or(first_byte).is_some();
        if is_start_known || last_end.is_some_and(|waited| self.may_have_waited(call, waited)) {
            call.queued_behind = self.recent.iter().filter(is_in_front).map(|(id, ..)| *id).collect();
            call.waited_micros = call.waited_micros.or(last_end.filter(|_| call.prompt_micros.is_none()));
        }
        let is_shared = self.recent.iter().any(|(_, from, until)| *from < ended && *until > started_by);
        self.is_parallel |= self
            .recent
            .iter()
            .any(|(_, from, until)| *from + MIN_WAIT_MICROS < began && *until > ended + MIN_WAIT_MICROS);
        self.note_output_rate(call);
        self.recent.drain(..self.recent.len().saturating_sub(CALLS_KEPT - 1));
        self.recent.push((call.id, began, ended));

        // The server surely read all of a prompt after a load, and otherwise what the prompt added.
        let known = self.micros_per_token.filter(|_| !is_shared);
        let cached = call
            .cached_input_tokens
            .or((call.load_micros >= Some(OllamaModel::MIN_LOAD_MICROS) && earlier_input.is_none()).then_some(0));
        let read = call.input_tokens.zip(cached.or(earlier_input)).map(|(input, cached)| input.saturating_sub(cached));
        let timed = call.prompt_micros.zip(read).filter(|(micros, read)| *micros > 0 && *read >= MIN_TOKENS / 2);
        self.micros_per_token = lowest(self.micros_per_token, timed.map(|(micros, read)| micros as f64 / read as f64));
        known
    }

    /// Returns whether a call whose start is unknown can have run after waiting this long, and not beside the others.
    fn may_have_waited(&self, call: &Exchange, waited: u64) -> bool {
        let left = call.duration_micros.unwrap_or(0).saturating_sub(waited) as f64;
        let needed = self.micros_per_output_token.unwrap_or(0.0) * call.output_tokens.unwrap_or(0) as f64;
        !self.is_parallel && left + MIN_WAIT_MICROS as f64 >= needed
    }

    fn note_output_rate(&mut self, call: &Exchange) {
        let ran = call.duration_micros.unwrap_or(0).saturating_sub(call.waited_micros.unwrap_or(0)) as f64;
        let prompt = PROMPT_TOKEN_COST * call.input_tokens.unwrap_or(0) as f64;
        let rate = call.output_tokens.filter(|tokens| *tokens > 0).map(|tokens| ran / (tokens as f64 + prompt));
        self.micros_per_output_token = lowest(self.micros_per_output_token, rate);
    }
}

fn lowest(so_far: Option<f64>, new: Option<f64>) -> Option<f64> {
    so_far.into_iter().chain(new).reduce(f64::min)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the wait of each call, given its start and its end in milliseconds. Each has an answer of 100 tokens.
    fn waits(calls: &[(i64, i64)]) -> Vec<Option<u64>> {
        let mut queue = Queue::default();
        let wait = |&(began, ended): &(i64, i64)| {
            let mut call = Exchange::blank(Tag(began as u64), 1, tapstone_core::Micros(began * 1000));
            call.duration_micros = Some(ended.abs_diff(began) * 1000);
            (call.input_tokens, call.output_tokens) = (Some(50), Some(100));
            queue.add(&mut call, None);
            assert_eq!(call.queued_behind.is_empty(), call.waited_micros.is_none());
            call.waited_micros.map(|micros| micros / 1000)
        };
        calls.iter().map(wait).collect()
    }

    #[test]
    fn calls_that_took_turns_have_waited_and_calls_that_ran_side_by_side_have_not() {
        assert_eq!(waits(&[(0, 4000), (100, 8000), (200, 12_000)]), [None, Some(3900), Some(7800)]);
        assert_eq!(waits(&[(0, 5000), (100, 5100), (200, 5300)]), [None; 3]);
        assert_eq!(waits(&[(0, 5000), (100, 4000), (6000, 10_000), (6100, 15_000)]), [None; 4]);
    }
}
