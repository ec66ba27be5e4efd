//! Warnings about problems with a call that the server did not report. Every warning is DERIVED.

use std::{fmt, str::FromStr, sync::OnceLock};

use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;
use tapstone_core::Tag;

use super::cache::Difference;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum WarningKind {
    PromptCut,
    HistoryDropped,
    EmbeddingCut,
    EmptyAnswer,
    LengthLimit,
    ModelReloaded,
    LongWait,
    ContextShifted,
    CacheMiss,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Warning {
    pub warning: WarningKind,
    /// One sentence, with the evidence and the remedy.
    pub message: String,
    /// An estimate of the tokens lost, and of the `num_ctx` that would have been enough.
    pub lost_tokens: Option<u64>,
    pub needed_window: Option<u64>,
    /// For a missed cache, where the request changed.
    pub difference: Option<Box<Difference>>,
    /// The other calls that caused the problem.
    pub caused_by: Vec<Tag>,
}

static MUTED: OnceLock<Vec<WarningKind>> = OnceLock::new();

/// Hides these warnings from everything in this process but the gate. Only the first call has an effect.
pub fn mute_warnings(kinds: Vec<WarningKind>) {
    MUTED.get_or_init(|| kinds);
}

impl WarningKind {
    pub const ALL: &[Self] = &[
        Self::PromptCut,
        Self::HistoryDropped,
        Self::ContextShifted,
        Self::EmbeddingCut,
        Self::EmptyAnswer,
        Self::LengthLimit,
        Self::ModelReloaded,
        Self::LongWait,
        Self::CacheMiss,
    ];

    pub fn word(self) -> &'static str {
        self.into()
    }

    pub(crate) fn is_muted(self) -> bool {
        MUTED.get().is_some_and(|muted| muted.contains(&self))
    }

    /// Returns whether the warning means that the model did not get or keep all of its input.
    pub fn is_truncation(self) -> bool {
        matches!(self, Self::PromptCut | Self::HistoryDropped | Self::ContextShifted | Self::EmbeddingCut)
    }
}

impl fmt::Display for WarningKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.word())
    }
}

impl FromStr for WarningKind {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let word = text.trim().replace('_', "-");
        let words = || Self::ALL.iter().map(|kind| kind.word()).collect::<Vec<_>>().join(", ");
        let found = Self::ALL.iter().find(|kind| word.eq_ignore_ascii_case(kind.word()));
        found.copied().ok_or_else(|| format!("use any, or one of {}", words()))
    }
}

impl Warning {
    pub(crate) fn new(warning: WarningKind, message: String) -> Self {
        Self { warning, message, lost_tokens: None, needed_window: None, difference: None, caused_by: Vec::new() }
    }
}
