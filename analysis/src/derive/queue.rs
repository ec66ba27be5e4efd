//! What Ollama's recent calls to one model show: who waited for whom, and how fast it reads a prompt.

use serde::{Deserialize, Serialize};
use tapstone_adapters::model::OllamaModel;
use tapstone_core::Tag;

use super::cache::MIN_TOKENS;
use crate::rows::Exchange;

const CALLS_KEPT: usize = 16;
/// A shorter wait may only be the time that an answer takes to pass through the proxy.
const MIN_WAIT_MICROS: i64 = 50_000;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Queue {
    /// The id, start and end of the latest calls.
    recent: Vec<(Tag, i64, i64)>,
    /// The lowest bound so far on the time that one token of a prompt takes.
    micros_per_token: Option<f64>,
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
        call.queued_behind = self.recent.iter().filter(is_in_front).map(|(id, ..)| *id).collect();
        let last_end = self.recent.iter().filter(is_in_front).map(|(.., until)| until.abs_diff(began)).max();
        call.waited_micros = call.waited_micros.or(last_end.filter(|_| call.prompt_micros.is_none()));
        let is_shared = self.recent.iter().any(|(_, from, until)| *from < ended && *until > started_by);
        self.recent.drain(..self.recent.len().saturating_sub(CALLS_KEPT - 1));
        self.recent.push((call.id, began, ended));

        // The server surely read all of a prompt after a load, and otherwise what the prompt added.
        let known = self.micros_per_token.filter(|_| !is_shared);
        let cached = call
            .cached_input_tokens
            .or((call.load_micros >= Some(OllamaModel::MIN_LOAD_MICROS) && earlier_input.is_none()).then_some(0));
        let read = call.input_tokens.zip(cached.or(earlier_input)).map(|(input, cached)| input.saturating_sub(cached));
        if let Some((micros, read)) =
            call.prompt_micros.zip(read).filter(|(micros, read)| *micros > 0 && *read >= MIN_TOKENS / 2)
        {
            let rate = micros as f64 / read as f64;
            self.micros_per_token = Some(self.micros_per_token.map_or(rate, |lowest| lowest.min(rate)));
        }
        known
    }
}
