//! Warnings that follow from a call's answer and timing.
//!
//! To add a warning:
//!
//! 1. Add a variant to `WarningKind` in `rows/warning.rs`, and to its list `ALL`.
//! 2. Write a function here that returns the warning, and call it in [`of_call`]. A warning that needs the model's earlier
//!    calls is raised in `servers.rs`, and one about lost input in `truncation.rs`.
//! 3. Raise `VERSION` in `index/stamp.rs`, so that calls which are already indexed get the warning too.
//! 4. Add its word to the filter in `interfaces/viewer/page/index.html` and to the table in `docs/warnings.md`, and test
//!    it in `tests/e2e/warnings.rs`.

use serde::{Deserialize, Serialize};
use tapstone_adapters::{
    model::{Call, Kind, OllamaModel, is_ollama_api},
    terminal::short_id,
};
use tapstone_core::Micros;

use crate::rows::{Exchange, Warning, WarningKind};

/// Each vendor's word for an answer that ran into a limit, in lower case.
const LENGTH_REASONS: &[&str] =
    &["length", "max_tokens", "max_output_tokens", "limit", "model_context_window_exceeded"];
/// A finish reason that contains one of these words says that the server held the answer back.
const REFUSAL_WORDS: &[&str] =
    &["refusal", "filter", "safety", "prohibited", "block", "guardrail", "recitation", "spii"];
const LIMIT_SETTINGS: &[&str] = &[
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "n_predict",
    "num_predict",
    "maxOutputTokens",
    "maxTokens",
];
const LONG_WAIT_MICROS: u64 = 2_000_000;
/// A load time that proves a real load. Finding a model that is already loaded takes some time, but never this long.
const SURE_LOAD_MICROS: u64 = 1_000_000;
/// After a longer pause, a load is to be expected.
const MAX_PAUSE_MICROS: i64 = 4 * 3_600_000_000;

/// A summary of the earlier calls to one model.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct EarlierCalls {
    pub ended: Micros,
    pub asked_window: Option<u64>,
    shortest_load: Option<u64>,
}

impl EarlierCalls {
    pub fn after(earlier: Option<Self>, exchange: &Exchange, asked_window: Option<u64>) -> Self {
        Self {
            ended: earlier.map_or(exchange.ended(), |earlier| earlier.ended.max(exchange.ended())),
            asked_window,
            shortest_load: earlier
                .and_then(|earlier| earlier.shortest_load)
                .into_iter()
                .chain(exchange.load_micros)
                .min(),
        }
    }
}

fn seconds(micros: u64) -> String {
    format!("{:.1} s", micros as f64 / 1e6)
}

pub(super) fn of_call(call: &Call) -> impl Iterator<Item = Warning> {
    [of_length(call), of_emptiness(call)].into_iter().flatten()
}

fn is_at_limit(call: &Call) -> bool {
    call.finish_reason.as_deref().is_some_and(|reason| LENGTH_REASONS.contains(&&*reason.to_ascii_lowercase()))
}

fn of_length(call: &Call) -> Option<Warning> {
    let reason = call.finish_reason.as_deref().filter(|_| is_at_limit(call))?;
    let groups = ["options", "generationConfig", "inferenceConfig"]
        .iter()
        .filter_map(|group| call.settings.get(*group)?.as_object());
    let settings = groups.chain([&call.settings]).flatten();
    let mut limits = settings
        .filter(|(name, _)| LIMIT_SETTINGS.contains(&&***name))
        .filter_map(|(name, limit)| Some((name, limit.as_u64()?)));
    let after = call.output_tokens.map(|count| format!(" after {count} tokens")).unwrap_or_default();
    let ending = match limits.next() {
        _ if reason.contains("context_window") => "; shorten the prompt".into(),
        Some((name, limit)) if call.output_tokens.is_none_or(|count| count.saturating_add(8) >= limit) => {
            format!(", as the request's {name} asked")
        }
        Some((name, _)) => {
            format!(", short of the request's {name}, so the model's own limit or its window was reached")
        }
        None if is_ollama_api(call.api) => "; raise num_predict or num_ctx".into(),
        None => "; the request set no limit, so this is the server's own".into(),
    };
    let message = format!("The answer was stopped{after} (finish reason {reason}){ending}.");
    Some(Warning::new(WarningKind::LengthLimit, message))
}

fn of_emptiness(call: &Call) -> Option<Warning> {
    let only_loads = call.messages.is_empty() || matches!(call.finish_reason.as_deref(), Some("load" | "unload"));
    let only_prepares = call.is_queued() || call.settings.get("generate").is_some_and(|generates| generates == false);
    let generates = matches!(call.kind, Kind::Chat | Kind::Completion) && !only_loads && !only_prepares;
    let has_parts = call.answer.as_ref().is_some_and(|answer| {
        let part_count = answer.tool_calls.len() + answer.images.len() + answer.other_parts.len();
        part_count > 0 || !answer.text.trim().is_empty()
    });
    if !generates || has_parts || call.fault.is_some() {
        return None;
    }
    let has_reasoned = call.answer.iter().any(|answer| !answer.reasoning.is_empty()) || call.reasoning_tokens > Some(0);
    let reason = call.finish_reason.as_deref().unwrap_or("none");
    let names = |word: &&str| reason.to_ascii_lowercase().contains(word);
    let remedy = match (has_reasoned, is_at_limit(call)) {
        _ if REFUSAL_WORDS.iter().any(names) => "the server refused or filtered it, so reword the prompt",
        _ if names(&"malformed") => "the model wrote a broken tool call, so try again or simplify the tools",
        (true, true) => "the reasoning used up the limit, so raise it or turn thinking off",
        (true, false) => "the model only reasoned, so read its reasoning or turn thinking off",
        (false, _) => "check the prompt's last message and the stop words",
    };
    let message = format!("The answer has no text and calls no tool (finish reason {reason}); {remedy}.");
    Some(Warning::new(WarningKind::EmptyAnswer, message))
}

pub(super) fn of_waiting(call: &Exchange) -> Option<Warning> {
    let waited = call.waited_micros.filter(|waited| *waited >= LONG_WAIT_MICROS)?;
    let parts = [call.load_micros, call.prompt_micros, call.generation_micros];
    let (about, total) = match parts {
        [None, None, None] => ("about ", call.duration_micros?),
        _ => ("", parts.into_iter().flatten().fold(waited, u64::saturating_add)),
    };
    let ids = Vec::from_iter(call.queued_behind.iter().copied().map(short_id)).join(", ");
    let behind = if ids.is_empty() { ids } else { format!(", behind {ids}") };
    let remedy = if call.ran_on_ollama() { "raise OLLAMA_NUM_PARALLEL, or send" } else { "send" };
    let waited_text = seconds(waited);
    let total_text = seconds(total);
    let message = format!(
        "The call waited {about}{waited_text} of its {total_text} in the server's queue{behind}; {remedy} fewer calls at once."
    );
    (waited >= total / 5)
        .then(|| Warning { caused_by: call.queued_behind.clone(), ..Warning::new(WarningKind::LongWait, message) })
}

pub(super) fn of_loading(exchange: &Exchange, asked_window: Option<u64>, before: EarlierCalls) -> Option<Warning> {
    let load = exchange.load_micros.filter(|load| *load >= OllamaModel::MIN_LOAD_MICROS)?;
    let pause = exchange.time.0.saturating_sub(before.ended.0);
    let has_other_window = asked_window != before.asked_window;
    let is_unusual = before.shortest_load.is_some_and(|shortest| load >= shortest.saturating_mul(8));
    // Calls that overlap wait for the same load, unless they ask for different windows.
    let is_load = has_other_window || (pause >= 0 && (load >= SURE_LOAD_MICROS || is_unusual));
    if !is_load || pause > MAX_PAUSE_MICROS {
        return None;
    }
    let window = |asked: Option<u64>| asked.map_or("the default".into(), |window| window.to_string());
    let cause = match pause {
        _ if has_other_window => format!(
            "because num_ctx went from {} to {}; give every call the same num_ctx",
            window(before.asked_window),
            window(asked_window)
        ),
        60_000_000.. => format!("after {} idle minutes; raise keep_alive", pause / 60_000_000),
        _ => "soon after its last call; raise keep_alive, or OLLAMA_MAX_LOADED_MODELS if other models take its place"
            .into(),
    };
    let message = format!("The model was loaded again, which took {}, {cause}.", seconds(load));
    Some(Warning::new(WarningKind::ModelReloaded, message))
}

impl Exchange {
    /// Returns the details of each of [`Self::warnings`].
    pub fn warning_details(&self) -> &[Warning] {
        &self.notes.warnings[..self.warnings.len().min(self.notes.warnings.len())]
    }

    /// Returns whether the model never saw a part of the input.
    pub fn has_lost_input(&self) -> bool {
        self.notes.warnings.iter().any(|it| it.warning.is_truncation() && it.warning != WarningKind::ContextShifted)
    }

    pub(crate) fn add_warnings(&mut self, warnings: impl IntoIterator<Item = Warning>) {
        self.notes.warnings.extend(warnings);
        self.notes.warnings.sort_by_key(|found| found.warning);
        self.notes.warnings.dedup_by_key(|found| found.warning);
        self.warnings = self.notes.warnings.iter().map(|found| found.warning).collect();
    }

    pub(crate) fn remove_warnings(&mut self, is_gone: impl Fn(WarningKind) -> bool) {
        self.notes.warnings.retain(|found| !is_gone(found.warning));
        self.warnings.retain(|kind| !is_gone(*kind));
    }
}
