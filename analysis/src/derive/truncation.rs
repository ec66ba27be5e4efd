//! Detects that Ollama left out part of a prompt. Ollama does not report this, but its count of input tokens shows it.
//!
//! Ollama first drops the oldest messages, except system messages, until the rest fits its window. If the last message
//! alone is too long, it cuts tokens from the front: down to the window, or in later versions to just over half of it.
//! If the answer then fills the window, it drops more of the prompt and goes on.

use serde::{Deserialize, Serialize};
use tapstone_adapters::model::{Call, Kind};

use crate::rows::{Estimate, Prompt, Sample, TextSize, TokenEstimator, Warning, WarningKind};

/// The smallest window that is assumed when the request names none.
const MIN_WINDOW: u64 = 128;
/// The smallest window that a model itself is assumed to have.
const MIN_MODEL_WINDOW: u64 = 512;
/// No version of Ollama has had a smaller window by default.
const MIN_DEFAULT_WINDOW: u64 = 2048;
/// About the most tokens that a picture takes.
const IMAGE_TOKENS: f64 = 1500.0;
/// After a cut, later versions of Ollama keep half the window plus this many tokens from the start.
const BEYOND_HALF: std::ops::RangeInclusive<u64> = 1..=5;

/// What the calls to one model have shown of its window.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct WindowEvidence {
    /// The largest count among the calls that named no window, and the estimate of the prompt that had it.
    pub largest: (u64, u64),
    /// The window of the calls that named none, if one of them filled it.
    pub filled: Option<u64>,
}

/// The evidence on whether one call lost input.
pub(super) struct TruncationCheck<'a> {
    pub prompt: &'a Prompt,
    pub counted: Option<u64>,
    /// The tokens of the answer.
    pub generated: u64,
    /// The window as the server reported it or the request named it.
    pub window: Option<u64>,
    pub estimator: &'a TokenEstimator,
    pub seen: WindowEvidence,
    /// The largest window that the model can have, if that is known.
    pub max_window: Option<u64>,
    /// The call uses Ollama's own API, in which a request can name a window.
    pub is_native: bool,
}

#[derive(Default)]
pub(super) struct Judgement {
    pub warnings: Vec<Warning>,
    /// The call is shown either to have lost input or to have fitted.
    pub is_judged: bool,
    /// The call may have lost input, which could show once more is known of the model.
    pub is_uncertain: bool,
    pub tokens: u64,
    /// The window that the count shows, if the prompt was cut to it.
    pub filled: Option<u64>,
}

fn is_round(count: u64) -> bool {
    count >= MIN_WINDOW && (count.is_power_of_two() || count.is_multiple_of(1024) || count.is_multiple_of(1000))
}

/// Returns whether a count is exactly what a full window would leave. Some versions keep one token free.
fn is_at_round_window(count: u64) -> bool {
    is_round(count) || is_round(count.saturating_add(1))
}

/// Returns whether the count of a server that is not known to be Ollama accounts for messages of this `size`.
pub(super) fn is_counted_in_full(call: &Call, size: TextSize) -> bool {
    let estimate = TokenEstimator::default().estimate(size);
    let is_tiny = estimate.at_most() < MIN_WINDOW as f64 && call.continues.is_none();
    // With a history that the server keeps, the count cannot be compared with anything.
    let is_comparable = !call.may_be_truncated || (call.continues.is_none() && call.kind != Kind::Embedding);
    let is_full = |counted: u64| {
        let least = if call.may_be_truncated { estimate.tokens - estimate.spread } else { estimate.at_least() };
        let may_be_window = counted >= MIN_MODEL_WINDOW
            && counted.checked_next_power_of_two().is_some_and(|window| window - counted <= 1);
        counted as f64 >= least && !may_be_window
    };
    is_tiny || (is_comparable && call.input_tokens.is_some_and(is_full))
}

/// Rounds an estimate to two significant digits, which is all that it is good for.
fn about(tokens: u64) -> u64 {
    let unit = 10u64.pow(tokens.max(10).ilog10() - 1);
    tokens.saturating_add(unit / 2) / unit * unit
}

impl TruncationCheck<'_> {
    /// Estimates the tokens of the whole prompt. The previous count leaves only the new messages to be guessed.
    fn estimate(&self) -> Estimate {
        let of_text = self.estimator.estimate(self.prompt.size);
        let Some(earlier) = self.prompt.earlier else { return of_text };
        let new = self.estimator.estimate(self.prompt.size - earlier.size);
        let from_earlier = Estimate { tokens: earlier.tokens as f64 + new.tokens, ..new.after(earlier.counted as f64) };
        let is_sharper = earlier.tokens == earlier.counted && from_earlier.at_least() >= of_text.at_least();
        if is_sharper || (earlier.was_too_long && from_earlier.tokens > of_text.tokens) {
            from_earlier
        } else {
            of_text
        }
    }

    fn window(&self) -> Option<u64> {
        self.window.or(self.seen.filled)
    }

    /// Returns the window to which the last message was cut, if it was cut.
    fn cut_to(&self, counted: u64) -> Option<u64> {
        let core = self.estimator.estimate(self.prompt.core);
        let exceeds = |window: u64| core.at_least() > window as f64;
        let likely_exceeds = |window: u64| core.tokens - core.spread > window as f64;
        let may_exceed = |window: u64| self.prompt.has_images || core.at_most() * 1.5 > window as f64;
        let halves = BEYOND_HALF.filter_map(|beyond| counted.checked_sub(beyond)?.checked_mul(2));
        // Only a count that is far too low tells half a window from a prompt that happens to be that long.
        let is_halved = |window: &u64| exceeds(counted) && may_exceed(*window);
        if let Some(window) = self.window() {
            let fills =
                window.checked_sub(counted).is_some_and(|free| free <= if self.prompt.is_embedding { 2 } else { 1 });
            // With a history that happens to fill the window, the last message alone is much shorter than that.
            let whole = self.estimate();
            let fits_exactly = (whole.tokens - window as f64).abs() < whole.spread;
            let is_last_alone = !self.prompt.has_history || (core.at_most() > window as f64 && !fits_exactly);
            let is_half = halves.clone().any(|doubled| doubled == window / 2 * 2) && is_halved(&window);
            if (fills && may_exceed(window) && is_last_alone) || is_half {
                return Some(window);
            }
        }
        // The server allows no larger window than the model has, whatever is asked for.
        let is_possible = |window: &u64| self.prompt.asked_window.is_none_or(|asked| *window < asked);
        let (largest, its_estimate) = self.seen.largest;
        let is_ceiling = counted == largest && exceeds(its_estimate) && counted >= MIN_WINDOW;
        let could_be_window = counted >= largest && (is_round(counted) || is_ceiling);
        let whole = Some(counted).filter(|_| could_be_window && (likely_exceeds(counted) || is_ceiling));
        let of_embedding = (counted..counted + 3).find(|window| is_round(*window) && exceeds(counted));
        let half = halves.clone().find(|window| is_round(*window) && *window >= largest && is_halved(window));
        whole.or(if self.prompt.is_embedding { of_embedding } else { half }).filter(is_possible)
    }

    fn has_dropped(&self, whole: Estimate, counted: u64) -> bool {
        let may_exceed = whole.tokens + 2.0 * whole.spread > self.least_window(counted);
        let was_too_long = self.prompt.earlier.is_some_and(|earlier| earlier.was_too_long);
        // Old versions leave cached tokens out, and then count less than what is never dropped.
        let is_whole_count = counted as f64 >= self.estimator.estimate(self.prompt.core).least;
        let is_too_few = may_exceed && !self.has_room(counted) && whole.at_least() > counted as f64;
        is_whole_count && (was_too_long || is_too_few)
    }

    /// Returns a lower bound on the window.
    fn least_window(&self, counted: u64) -> f64 {
        let shown = self.seen.largest.0.max(counted).max(MIN_WINDOW);
        let is_only_asked = self.prompt.asked_window.is_some() && self.window == self.prompt.asked_window;
        let least = match self.window() {
            // A model's own window may be smaller than the one asked for.
            Some(window) if is_only_asked => window.min(shown.max(MIN_MODEL_WINDOW)),
            Some(window) => window,
            None => shown,
        };
        least as f64
    }

    /// Returns whether any further message would have fitted, so that no message can have been dropped.
    fn has_room(&self, counted: u64) -> bool {
        let largest = self.estimator.estimate(self.prompt.largest).at_most();
        !self.prompt.has_images && counted as f64 + largest < self.least_window(counted)
    }

    /// Returns whether the count is too low even for the last message and the system messages.
    fn lacks_last_message(&self, counted: u64) -> bool {
        self.estimator.estimate(self.prompt.core).at_least() > counted as f64
    }

    /// Returns two signs that a message could be missing although the count does not prove it: the count is somewhat
    /// low, and the estimate is too rough for one message to stand out.
    fn signs_of_hidden_loss(&self, whole: Estimate, counted: u64) -> (bool, bool) {
        if !self.prompt.has_history || self.has_room(counted) {
            return (false, false);
        }
        let history = self.prompt.size - self.prompt.core;
        let message = self.estimator.estimate(history).tokens / f64::from(history.message_count().max(1));
        ((counted as f64) < whole.tokens - 1.5 * whole.spread, 4.0 * whole.spread >= message)
    }

    /// Returns the window, or else the smallest window that Ollama is likely to have had.
    fn likely_window(&self) -> u64 {
        self.window().unwrap_or(self.seen.largest.0.max(MIN_DEFAULT_WINDOW))
    }

    /// Returns whether a call without a warning is shown to have kept all of its input.
    fn is_shown_to_fit(&self, whole: Estimate, counted: u64) -> bool {
        let (is_low, is_rough) = self.signs_of_hidden_loss(whole, counted);
        let images = if self.prompt.has_images { IMAGE_TOKENS } else { 0.0 };
        let with_one_more = counted as f64 + self.estimator.estimate(self.prompt.largest).at_most() + images;
        let is_roomy = with_one_more < self.likely_window() as f64;
        // If the window is unknown, it could be any round number that the prompt reached or the answer passed.
        let total = counted.saturating_add(self.generated);
        let next_round = [1000, 1024].map(|step| counted.max(self.likely_window()).div_ceil(step).saturating_mul(step));
        let may_have_filled = self.window().is_none()
            && (is_at_round_window(counted)
                || (!self.prompt.is_embedding && next_round.iter().any(|window| total > *window)));
        let is_tiny = !self.prompt.has_images && whole.at_most() < MIN_WINDOW as f64;
        let may_lack_messages = is_low || (is_rough && !is_roomy) || self.lacks_last_message(counted);
        !may_have_filled && (is_tiny || !may_lack_messages)
    }

    /// Returns the warning for a prompt and an answer that did not fit in the window together.
    fn shift(&self, counted: u64) -> Option<Warning> {
        let total = counted.saturating_add(self.generated);
        // The answer's last token is never read back, so it needs no room.
        let window = self.window().filter(|window| total > window.saturating_add(1) && !self.prompt.is_embedding)?;
        let needed = total.checked_next_power_of_two().unwrap_or(u64::MAX);
        let message = format!(
            "The window filled during the answer, so the model lost the start of the prompt ({counted} tokens in and {} out, \
             in a window of {window}); {}.",
            self.generated,
            self.remedy(needed, total, Some(window))
        );
        let warning = Warning::new(WarningKind::ContextShifted, message);
        Some(Warning { lost_tokens: Some(total - window), needed_window: Some(needed), ..warning })
    }

    /// Says how to get a window of `wanted`, for `tokens` that did not fit in `window`.
    fn remedy(&self, wanted: u64, tokens: u64, window: Option<u64>) -> String {
        let max_window = self.max_window.or(window.filter(|window| Some(*window) < self.prompt.asked_window));
        let needed = wanted.min(max_window.unwrap_or(u64::MAX));
        let unless = if max_window.is_some() { "" } else { ", if the model allows that" };
        match self.is_native {
            _ if needed < tokens => {
                format!("the model has no window above {needed}, so send less or use another model")
            }
            true => format!("set num_ctx to {needed}{unless}"),
            false => {
                format!("this endpoint ignores num_ctx, so start Ollama with OLLAMA_CONTEXT_LENGTH={needed}{unless}")
            }
        }
    }

    pub fn judge(&self) -> Judgement {
        let whole = self.estimate();
        let Some(counted) = self.counted.filter(|counted| *counted > 0) else { return self.judge_without_count(whole) };
        let is_single = !self.prompt.is_embedding || self.prompt.size.message_count() == 1;
        let filled = self.cut_to(counted).filter(|_| is_single);
        let (is_cut, has_dropped) = match self.prompt {
            Prompt { is_ollama: false, .. } => (filled.is_some(), filled.is_some() && self.prompt.has_history),
            Prompt { is_embedding: true, .. } => {
                let longest = self.estimator.estimate(self.prompt.core).at_least();
                let is_too_long = self.window().is_some_and(|window| longest > window as f64);
                let is_too_few = counted >= MIN_WINDOW && whole.at_least() > counted as f64;
                (filled.is_some() || is_too_long || is_too_few, false)
            }
            _ => {
                // A cut leaves at least half of a window. A still lower count comes from an old version's cache.
                let is_cut = filled.is_some() || (counted >= MIN_WINDOW / 2 && self.lacks_last_message(counted));
                (is_cut, self.prompt.has_history && (is_cut || self.has_dropped(whole, counted)))
            }
        };
        let window = filled.or(self.window());
        let tokens = match is_cut || has_dropped {
            true => (whole.tokens as u64).max(window.unwrap_or(counted).max(counted) + 1),
            false => counted,
        };
        let evidence = format!("the server counted {counted} tokens of about {}", about(tokens).max(counted + 1));
        let mut warnings = self.warnings([is_cut, has_dropped], &evidence, tokens, counted, window);
        let (is_low, is_rough) = self.signs_of_hidden_loss(whole, counted);
        let is_uncertain = warnings.is_empty() && (is_at_round_window(counted) || is_low || is_rough);
        // A cut prompt fills the window, so the answer always shifts it.
        if !is_cut && self.prompt.is_ollama {
            warnings.extend(self.shift(counted));
        }
        let is_judged = !warnings.is_empty() || self.is_shown_to_fit(whole, counted);
        Judgement { warnings, is_judged, is_uncertain, tokens, filled }
    }

    fn judge_without_count(&self, whole: Estimate) -> Judgement {
        let tokens = whole.tokens as u64;
        let Some(window) = self.window() else {
            let is_tiny = !self.prompt.has_images && whole.at_most() < MIN_WINDOW as f64;
            return Judgement { is_judged: is_tiny, tokens, ..Judgement::default() };
        };
        let core = self.estimator.estimate(self.prompt.core);
        let is_cut = core.at_least() > window as f64;
        let has_dropped = self.prompt.has_history && whole.at_least() > window as f64;
        let fits =
            !self.prompt.has_images && if self.prompt.is_embedding { core } else { whole }.at_most() < window as f64;
        let evidence = format!("the server gave no count, but the prompt has about {} tokens", about(tokens));
        let warnings = self.warnings([is_cut, has_dropped], &evidence, tokens, window, Some(window));
        Judgement { warnings, is_judged: is_cut || has_dropped || fits, tokens, ..Judgement::default() }
    }

    fn warnings(
        &self,
        [is_cut, has_dropped]: [bool; 2],
        evidence: &str,
        tokens: u64,
        read: u64,
        window: Option<u64>,
    ) -> Vec<Warning> {
        let lost = about(tokens.saturating_sub(read).max(1));
        let to_fit =
            if self.prompt.is_embedding { self.estimator.estimate(self.prompt.core).tokens as u64 } else { tokens };
        // The estimate may be low, and the answer needs room too.
        let needed =
            to_fit.max(window.unwrap_or(0)).saturating_add(to_fit / 4).checked_next_power_of_two().unwrap_or(u64::MAX);
        let within = window.map(|window| format!(" in a window of {window}")).unwrap_or_default();
        let remedy = self.remedy(needed, to_fit.max(window.unwrap_or(0).saturating_add(1)), window);
        let warning = |kind, what: &str, remedy: &str| Warning {
            lost_tokens: Some(lost),
            needed_window: Some(needed),
            ..Warning::new(kind, format!("{what} ({evidence}{within}, so about {lost} were lost); {remedy}."))
        };
        let mut warnings = Vec::new();
        if is_cut && self.prompt.is_embedding {
            warnings.push(warning(
                WarningKind::EmbeddingCut,
                "The end of an input was cut off",
                &format!("split it, or {remedy}"),
            ));
        } else if is_cut {
            // A prompt may also fit its window to the very token.
            let what = match self.lacks_last_message(read) {
                true => "The start of the prompt was cut off",
                false => "The prompt filled the window, so its start was probably cut off",
            };
            warnings.push(warning(WarningKind::PromptCut, what, &remedy));
        }
        if has_dropped {
            warnings.push(warning(WarningKind::HistoryDropped, "The oldest messages were left out", &remedy));
        }
        warnings
    }

    /// Returns what the estimator may learn from the call.
    pub fn sample(&self, judgement: &Judgement) -> Option<Sample> {
        let counted = self.counted.filter(|_| !self.prompt.has_images)?;
        let at_least = |size, tokens: u64| Some(Sample { size, tokens: tokens as f64, is_exact: false });
        if let Some(window) = judgement.filled {
            return at_least(self.prompt.core, window);
        }
        if !judgement.warnings.is_empty() {
            return None;
        }
        // A count that is too low for any tokenizer comes from a cache.
        if (counted as f64) < self.estimate().least {
            return None;
        }
        let is_exact = !judgement.is_uncertain;
        match self.prompt.earlier.filter(|earlier| earlier.tokens == earlier.counted && is_exact) {
            Some(earlier) => {
                let tokens = counted as f64 - earlier.counted as f64;
                Some(Sample { size: self.prompt.size - earlier.size, tokens, is_exact })
            }
            None => Some(Sample { size: self.prompt.size, tokens: counted as f64, is_exact }),
        }
    }
}
