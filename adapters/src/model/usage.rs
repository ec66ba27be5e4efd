//! Token counts and times, with one meaning whichever vendor gave them.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The token counts that a server declares.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// All input, whether cached or not.
    pub input: Option<u64>,
    /// All output, with reasoning.
    pub output: Option<u64>,
    pub cached: Option<u64>,
    pub written: Option<u64>,
    /// The tokens among `written` that stay in the cache for an hour or more, which costs more.
    pub written_for_long: Option<u64>,
    pub reasoning: Option<u64>,
}

/// How long the server says that each stage of a call took.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timing {
    pub waited_micros: Option<u64>,
    pub load_micros: Option<u64>,
    pub prompt_micros: Option<u64>,
    pub generation_micros: Option<u64>,
}

/// Reads a count, which some servers write as `9.0`.
pub(super) fn number(value: &Value) -> Option<u64> {
    value.as_u64().or_else(|| value.as_f64().filter(|count| *count >= 0.0).map(|count| count as u64))
}

/// Returns the first of `values` that is a count.
pub(super) fn first(values: &[&Value]) -> Option<u64> {
    values.iter().find_map(|value| number(value))
}

/// Adds up the known parts. Returns `None` only if no part is known.
pub(super) fn sum(parts: impl IntoIterator<Item = Option<u64>>) -> Option<u64> {
    parts.into_iter().flatten().reduce(u64::saturating_add)
}

/// Converts a time to microseconds. `unit` is the number of microseconds in one unit of `value`.
pub(super) fn micros(value: &Value, unit: f64) -> Option<u64> {
    value.as_f64().filter(|time| *time >= 0.0).map(|time| (time * unit).round() as u64)
}

/// Replaces `count` with `later`. A zero replaces no known count, since gateways fill their last event with zeros.
pub(super) fn update(count: &mut Option<u64>, later: Option<u64>) {
    if later.is_some_and(|later| later > 0) || count.is_none() {
        *count = later;
    }
}

impl Usage {
    pub(super) fn of(input: &Value, output: &Value) -> Self {
        Self { input: number(input), output: number(output), ..Self::default() }
    }

    pub(super) fn update(&mut self, later: Self) {
        update(&mut self.input, later.input);
        update(&mut self.output, later.output);
        update(&mut self.cached, later.cached);
        update(&mut self.written, later.written);
        update(&mut self.written_for_long, later.written_for_long);
        update(&mut self.reasoning, later.reasoning);
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            input: sum([self.input, other.input]),
            output: sum([self.output, other.output]),
            cached: sum([self.cached, other.cached]),
            written: sum([self.written, other.written]),
            written_for_long: sum([self.written_for_long, other.written_for_long]),
            reasoning: sum([self.reasoning, other.reasoning]),
        }
    }

    /// Subtracts `other`. A count that `self` lacks stays unknown.
    pub fn minus(self, other: Self) -> Self {
        let less = |count: Option<u64>, part: Option<u64>| Some(count?.saturating_sub(part.unwrap_or(0)));
        Self {
            input: less(self.input, other.input),
            output: less(self.output, other.output),
            cached: less(self.cached, other.cached),
            written: less(self.written, other.written),
            written_for_long: less(self.written_for_long, other.written_for_long),
            reasoning: less(self.reasoning, other.reasoning),
        }
    }

    /// Adds the cache's reads and writes to the input, for a vendor whose input count leaves them out.
    pub(super) fn with_cache_added(self) -> Self {
        Self { input: sum([self.input, self.cached, self.written]), ..self }
    }

    /// Adds the reasoning to the output, for a vendor whose output count leaves it out.
    pub(super) fn with_reasoning_added(self) -> Self {
        Self { output: sum([self.output, self.reasoning]), ..self }
    }
}
