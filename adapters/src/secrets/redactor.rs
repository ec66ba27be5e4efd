//! Masking secrets in what is shown to a person or an agent.

use std::{
    borrow::Cow,
    collections::VecDeque,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use serde_json::Value;

use super::{Findings, Scanner, Secret};

/// Past this many, a secret is still masked where a rule finds it, but is not remembered.
const MAX_REMEMBERED: usize = 500;
const MAX_HARMLESS: usize = 8;
const MAX_HARMLESS_LEN: usize = 128;
/// The length of the longest key. Before a text is cut, this much beyond the cut must be masked too.
pub const MAX_SECRET_LEN: usize = 8 << 10;

/// Masks what a [`Scanner`] finds. A redactor remembers each secret, since a model repeats a password without the name
/// that gave it away. Clones share that memory.
#[derive(Clone, Debug)]
pub struct Redactor(Option<Arc<Mutex<Memory>>>);

#[derive(Debug)]
struct Memory {
    scanner: Scanner,
    masked: Vec<Secret>,
    /// The latest short texts with no secret. A listing has the same method, URL and model on most lines.
    harmless: VecDeque<Vec<u8>>,
}

impl Memory {
    fn learn(&mut self, secret: Secret) {
        self.scanner.add_secret(secret);
        self.harmless.clear();
    }
}

impl Default for Redactor {
    fn default() -> Self {
        Self::new(Scanner::default())
    }
}

impl Redactor {
    pub fn new(scanner: Scanner) -> Self {
        Self(Some(Arc::new(Mutex::new(Memory { scanner, masked: Vec::new(), harmless: VecDeque::new() }))))
    }

    /// Returns a redactor that masks nothing.
    pub fn revealing() -> Self {
        Self(None)
    }

    pub fn is_revealing(&self) -> bool {
        self.0.is_none()
    }

    fn memory(&self) -> Option<MutexGuard<'_, Memory>> {
        Some(self.0.as_ref()?.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Masks `secrets` in all later texts, wherever they stand.
    pub fn learn(&self, secrets: impl IntoIterator<Item = Secret>) {
        if let Some(mut memory) = self.memory() {
            secrets.into_iter().for_each(|secret| memory.learn(secret));
        }
    }

    /// Returns the secrets that have been masked so far.
    pub fn masked(&self) -> Vec<Secret> {
        self.memory().map(|memory| memory.masked.clone()).unwrap_or_default()
    }

    fn findings(&self, text: &[u8]) -> Findings {
        let Some(mut memory) = self.memory() else { return Findings::default() };
        if memory.harmless.iter().any(|harmless| harmless == text) {
            return Findings::default();
        }
        let mut findings = memory.scanner.find_in_part(text, false);
        if findings.masks.is_empty() && text.len() <= MAX_HARMLESS_LEN {
            memory.harmless.truncate(MAX_HARMLESS - 1);
            memory.harmless.push_front(text.into());
        }
        let known = memory.masked.len();
        for secret in &findings.secrets {
            if memory.masked.len() < MAX_REMEMBERED && !memory.masked.iter().any(|it| it.value == secret.value) {
                memory.masked.push(secret.clone());
                memory.learn(secret.clone());
            }
        }
        if memory.masked.len() > known {
            findings = memory.scanner.find_in_part(text, false);
        }
        findings.number_look_alikes(&memory.masked);
        findings
    }

    pub fn text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.findings(text.as_bytes()).mask_text(text)
    }

    pub fn bytes<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        self.findings(bytes).mask(bytes)
    }

    /// Overwrites each secret with as many asterisks, so that no offset changes. Returns whether there was any.
    pub fn blank(&self, bytes: &mut [u8]) -> bool {
        let masks = self.findings(bytes).masks;
        masks.iter().for_each(|mask| bytes[mask.place.clone()].fill(b'*'));
        !masks.is_empty()
    }

    pub fn in_place(&self, text: &mut String) {
        if let Cow::Owned(masked) = self.text(text) {
            *text = masked;
        }
    }

    /// Masks `value` as its text would be masked, in which a member's name can give its value away.
    pub fn json(&self, value: &mut Value) {
        if !self.is_revealing()
            && let Cow::Owned(masked) = self.text(&value.to_string())
        {
            *value = serde_json::from_str(&masked).unwrap_or(masked.into());
        }
    }
}
