//! Estimates how many tokens a prompt has, without the model's tokenizer.
//!
//! Text is reduced to counts of the features that tokenizers charge for. A [`TokenEstimator`] starts with the usual
//! rate for each feature, and learns one model's rates from the counts that the server declares. Each estimate says how
//! far off it may be.

use std::ops::{AddAssign, Sub};

use serde::{Deserialize, Serialize};
use tapstone_adapters::model::{Call, Message};

/// A feature of text that costs tokens. Its number is its index in a [`TextSize`].
#[derive(Clone, Copy)]
enum Feature {
    Prompt,
    /// The prompt has no system message, so the template may add its own.
    NoSystem,
    Message,
    /// A word, a short run of digits or a run of signs. No tokenizer in use joins two units into one token.
    Unit,
    /// The letters of a word after its fourth.
    LongWord,
    /// A capital within a word, or a word with no space before it.
    Seam,
    /// One sign before a word, which some tokenizers join to it.
    Prefix,
    FurtherSign,
    FurtherDigit,
    /// The same space or sign again.
    Repeat,
    /// A line break, or a run of spaces.
    Gap,
    Kana,
    Ideograph,
    /// A byte of any other letter or sign outside ASCII.
    OtherByte,
    /// The features from here on concern tools and reasoning, which a template may render in any way, or not at all.
    /// All but `HasTools` are counted in units.
    HasTools,
    ToolDefinition,
    ToolCall,
    /// A tool result's units, counted in addition to the features of its text.
    ToolResult,
    Reasoning,
}

/// A tokenizer that knows one of these scripts well knows the other too, and their rates vary little between texts.
const SCRIPTS: [Feature; 2] = [Feature::Kana, Feature::Ideograph];
const FEATURES: usize = Feature::Reasoning as usize + 1;

/// The tokens for each feature in common tokenizers and templates, and how much that rate varies between them.
const USUAL: [(f64, f64); FEATURES] = [
    (4.0, 8.0),
    (8.0, 14.0),
    (4.5, 1.2),
    (1.0, 0.02),
    (0.07, 0.05),
    (0.3, 0.2),
    (0.6, 0.3),
    (0.35, 0.2),
    (0.6, 0.45),
    (0.04, 0.03),
    (0.8, 0.3),
    (0.9, 0.45),
    (1.3, 0.7),
    (0.35, 0.22),
    (50.0, 45.0),
    (1.2, 0.5),
    (1.4, 0.6),
    (0.0, 0.3),
    (0.3, 0.5),
];
/// How much the tokens beyond the units vary between texts of one model, and how much all tokens do.
const SPREAD_OF_EXCESS: f64 = 0.14;
const SPREAD_OF_ALL: f64 = 0.015;
const SPREAD_OF_SCRIPTS: f64 = 0.06;
const CORRELATION_OF_SCRIPTS: f64 = 0.8;
/// Each word and letter costs a little more or less than its rate, which matters in a short text.
const VARIANCE_OF_A_TOKEN: f64 = 0.2;
/// The most standard deviations by which one count may raise an estimate. A text such as base64 has far more tokens
/// than its features suggest, and must not raise the rates for all other texts.
const MAX_SURPRISE: f64 = 2.5;

/// How often each [`Feature`] occurs in a text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct TextSize([u32; FEATURES]);

/// A Kalman filter over one model's tokens per feature.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct TokenEstimator {
    rates: [f64; FEATURES],
    covariance: [[f64; FEATURES]; FEATURES],
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Estimate {
    pub tokens: f64,
    /// One standard deviation.
    pub spread: f64,
    /// No tokenizer gives fewer tokens than this bound.
    pub least: f64,
}

/// A text's size and its token count, for the estimator to learn from.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sample {
    pub size: TextSize,
    pub tokens: f64,
    /// If false, `tokens` is only a lower bound.
    pub is_exact: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum CharClass {
    Letter,
    Digit,
    Space,
    Sign,
    Kana,
    Ideograph,
}

impl CharClass {
    fn of(character: char) -> Self {
        match character {
            'a'..='z' | 'A'..='Z' => Self::Letter,
            ' ' | '\n' | '\t' | '\r' => Self::Space,
            '0'..='9' => Self::Digit,
            '\0'..='\x7f' => Self::Sign,
            '\u{3000}'..='\u{30ff}' | '\u{ff00}'..='\u{ffef}' => Self::Kana,
            '\u{3400}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}' => Self::Ideograph,
            _ if character.is_alphabetic() || matches!(character, '\u{300}'..='\u{1dff}') => Self::Letter,
            _ => Self::Sign,
        }
    }
}

impl AddAssign for TextSize {
    fn add_assign(&mut self, other: Self) {
        self.0 = std::array::from_fn(|feature| self.0[feature].saturating_add(other.0[feature]));
    }
}

impl Sub for TextSize {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(std::array::from_fn(|feature| self.0[feature].saturating_sub(other.0[feature])))
    }
}

impl TextSize {
    fn add(&mut self, feature: Feature, count: u32) {
        self.0[feature as usize] = self.0[feature as usize].saturating_add(count);
    }

    fn get(&self, feature: Feature) -> u32 {
        self.0[feature as usize]
    }

    pub fn of_text(text: &str) -> Self {
        let mut size = Self::default();
        let mut last = (' ', CharClass::Space);
        let mut run = 0u32;
        for character in text.chars() {
            let class = CharClass::of(character);
            let last_run = run;
            run = if class == last.1 { run.saturating_add(1) } else { 1 };
            let feature = match (class, run) {
                (CharClass::Letter, 1) if last.1 == CharClass::Sign && last_run == 1 => Some(Feature::Prefix),
                (CharClass::Letter, 1) if last.1 == CharClass::Kana || last.1 == CharClass::Ideograph => {
                    Some(Feature::Seam)
                }
                (CharClass::Letter | CharClass::Sign, 1) => Some(Feature::Unit),
                (CharClass::Letter, _) if character.is_ascii_uppercase() => Some(Feature::Seam),
                (CharClass::Letter, 5..) if character.is_ascii() => Some(Feature::LongWord),
                (CharClass::Letter, _) => None,
                (CharClass::Digit, _) => Some(if run % 3 == 1 { Feature::Unit } else { Feature::FurtherDigit }),
                (CharClass::Space, 1) if character == ' ' => None,
                (CharClass::Space, 1) => Some(Feature::Gap),
                (CharClass::Space, 2) if last.0 == ' ' => Some(Feature::Gap),
                (CharClass::Space, _) => Some(Feature::Repeat),
                (CharClass::Sign, _) => Some(if character == last.0 { Feature::Repeat } else { Feature::FurtherSign }),
                (CharClass::Kana, _) => Some(Feature::Kana),
                (CharClass::Ideograph, _) => Some(Feature::Ideograph),
            };
            if let Some(feature) = feature {
                size.add(feature, 1);
            }
            if !character.is_ascii() && matches!(class, CharClass::Letter | CharClass::Sign) && character != last.0 {
                size.add(Feature::OtherByte, character.len_utf8() as u32);
            }
            last = (character, class);
        }
        size
    }

    fn units(&self) -> u32 {
        let in_other_scripts = self.get(Feature::Kana).saturating_add(self.get(Feature::Ideograph)) / 3;
        self.get(Feature::Unit).saturating_add(in_other_scripts)
    }

    pub fn of_message(message: &Message) -> Self {
        let mut size = Self::of_text(&message.text);
        size.add(Feature::Message, 1);
        if message.is_tool_result() {
            size.add(Feature::ToolResult, size.units());
        }
        for call in &message.tool_calls {
            size.add(Feature::ToolCall, Self::of_text(&call.arguments.to_string()).units().saturating_add(8));
        }
        size.add(Feature::Reasoning, Self::of_text(&message.reasoning).units());
        size
    }

    /// Returns the size of compact JSON. Its runs of signs, such as `":"`, are so common that each is mostly one token.
    pub fn of_json(text: &str) -> Self {
        let mut size = Self::of_text(text);
        size.0[Feature::FurtherSign as usize] /= 3;
        size
    }

    /// Returns the size of a text that a server may rewrite before the model reads it, such as a tool's schema.
    pub fn of_rewritable(text: &str) -> Self {
        let mut size = Self::of_text(text);
        size.add(Feature::ToolResult, size.units());
        size
    }

    /// Returns the size of a message whose text and tool calls reach the model as they are written.
    pub fn of_plain_message(message: &Message) -> Self {
        let mut size = Self::of_text(&message.text);
        size.add(Feature::Message, 1);
        if message.is_tool_result() {
            size += Self::of_text("<tool_response>\n\n</tool_response>");
        }
        for call in &message.tool_calls {
            size += Self::of_text(&format!(
                r#"<tool_call>{{"name": "{}", "arguments": {}}}</tool_call>"#,
                call.name, call.arguments
            ));
        }
        size
    }

    pub fn of_reasoning(text: &str) -> Self {
        let mut size = Self::default();
        size.add(Feature::Reasoning, Self::of_text(text).units());
        size
    }

    /// Returns the size of what a template puts around a whole prompt.
    pub fn of_template(has_system: bool, has_tools: bool) -> Self {
        let mut size = Self::default();
        size.add(Feature::Prompt, 1);
        size.add(Feature::NoSystem, (!has_system).into());
        size.add(Feature::HasTools, has_tools.into());
        size
    }

    /// Returns the size of all that a request has besides its messages.
    pub fn of_frame(call: &Call, has_system: bool) -> Self {
        let mut size = Self::of_template(has_system, !call.tools.is_empty());
        for tool in &call.tools {
            size.add(Feature::ToolDefinition, Self::of_text(&tool.to_string()).units());
        }
        let context = call.settings.get("context").and_then(|tokens| tokens.as_array());
        size.add(Feature::Unit, context.map_or(0, Vec::len) as u32);
        size
    }

    pub fn has_reasoning(&self) -> bool {
        self.get(Feature::Reasoning) > 0
    }

    pub fn message_count(&self) -> u32 {
        self.get(Feature::Message)
    }

    /// Returns the text's tokens at the usual rates.
    pub fn usual_tokens(&self) -> f64 {
        self.0.iter().zip(USUAL).map(|(count, (rate, _))| f64::from(*count) * rate).sum()
    }
}

impl Default for TokenEstimator {
    fn default() -> Self {
        let variance = |row: usize, column: usize| {
            let are_scripts =
                SCRIPTS.iter().filter(|feature| [row, column].contains(&(**feature as usize))).count() == 2;
            let correlation = match (row == column, are_scripts) {
                (true, _) => 1.0,
                (false, true) => CORRELATION_OF_SCRIPTS,
                (false, false) => 0.0,
            };
            correlation * USUAL[row].1 * USUAL[column].1
        };
        Self {
            rates: USUAL.map(|(rate, _)| rate),
            covariance: std::array::from_fn(|row| std::array::from_fn(|column| variance(row, column))),
        }
    }
}

fn dot(a: &[f64; FEATURES], b: &[f64; FEATURES]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

impl TokenEstimator {
    /// Returns the most likely number of tokens.
    pub fn tokens(&self, size: TextSize) -> f64 {
        dot(&self.rates, &size.0.map(f64::from)).max(1.0)
    }

    /// Returns the product of the covariance and `counts`. Most counts are zero, and the matrix is symmetric.
    fn gains(&self, counts: &[f64; FEATURES]) -> [f64; FEATURES] {
        let rows = self.covariance.iter().zip(counts).filter(|(_, count)| **count > 0.0);
        rows.fold([0.0; FEATURES], |sum, (row, count)| {
            std::array::from_fn(|feature| sum[feature] + count * row[feature])
        })
    }

    pub fn estimate(&self, size: TextSize) -> Estimate {
        let counts = size.0.map(f64::from);
        let sure_units = f64::from(size.units().saturating_sub(size.get(Feature::ToolResult)));
        let least = 0.95 * sure_units;
        let tokens = dot(&self.rates, &counts).max(least);
        let of_rates = dot(&self.gains(&counts), &counts).max(0.0);
        let tokens_of = |feature: Feature| self.rates[feature as usize] * counts[feature as usize];
        let in_scripts: f64 = SCRIPTS.map(tokens_of).iter().sum();
        let fixed = [Feature::Prompt, Feature::NoSystem, Feature::Message, Feature::Unit, Feature::HasTools];
        let in_fixed: f64 = fixed.map(tokens_of).iter().sum();
        let excess = (tokens - in_fixed - in_scripts).max(0.0);
        let spreads = [SPREAD_OF_EXCESS * excess, SPREAD_OF_SCRIPTS * in_scripts, SPREAD_OF_ALL * tokens];
        let of_chance = VARIANCE_OF_A_TOKEN * (excess + in_scripts.max(0.0));
        let of_text = spreads.map(|spread| spread.powi(2)).iter().sum::<f64>() + of_chance + 1.0;
        Estimate { tokens, spread: (of_rates + of_text).sqrt(), least }
    }

    pub fn learn(&mut self, Sample { size, tokens, is_exact }: Sample) {
        let estimate = self.estimate(size);
        let counts = size.0.map(f64::from);
        let gains = self.gains(&counts);
        let surprise = (tokens - estimate.tokens).min(MAX_SURPRISE * estimate.spread);
        let variance = estimate.spread.powi(2);
        if !is_exact && surprise < 0.0 {
            return;
        }
        for (row, gain) in gains.iter().enumerate() {
            self.rates[row] += gain * surprise / variance;
            if !is_exact {
                continue;
            }
            for (cell, other_gain) in self.covariance[row].iter_mut().zip(gains) {
                *cell -= gain * other_gain / variance;
            }
            // Keep some variance, since rates that were learnt from one kind of text are never certain for another.
            self.covariance[row][row] = self.covariance[row][row].max((0.1 * USUAL[row].1).powi(2));
        }
    }
}

impl Estimate {
    /// How many standard deviations a count must be below an estimate to show that something is missing.
    const CERTAINTY: f64 = 3.0;

    /// Returns a number of tokens that the text almost surely reaches.
    pub fn at_least(self) -> f64 {
        (self.tokens - Self::CERTAINTY * self.spread).max(self.least)
    }

    pub fn at_most(self) -> f64 {
        self.tokens + Self::CERTAINTY * self.spread
    }

    pub fn after(self, known: f64) -> Self {
        Self { tokens: known + self.tokens, least: known + self.least, ..self }
    }
}
