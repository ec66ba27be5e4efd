//! Finding secrets in text, by their known shapes and by their values.
//!
//! Rules decide what is a secret, and no vendor is asked whether a key works. A secret in a picture is not found, nor
//! is a secret that has neither a known shape nor a credential's name before it.

mod dotenv;
mod process_wide;
mod redactor;
pub(crate) mod rules;
pub(crate) mod shape;
mod table;

use std::{
    borrow::Cow,
    collections::{BTreeMap, HashSet},
    fmt,
    ops::Range,
    sync::OnceLock,
};

pub use process_wide::{redactor, reveal_secrets};
use tapstone_core::Id;

pub use self::redactor::{MAX_SECRET_LEN, Redactor};
use crate::text::{Matcher, View, each_view};

const FINGERPRINT_DIGITS: usize = 8;

/// What to look for. The default is the built-in rules alone.
#[derive(Clone, Default)]
pub struct Scanner {
    /// The given values, each named by its variable.
    given: Vec<Secret>,
    matcher: OnceLock<Option<Matcher>>,
    /// Fingerprints of what only looks like a secret.
    harmless: Vec<String>,
}

/// The secrets that one text was found to hold, and where.
#[derive(Default)]
pub struct Findings {
    /// Each secret once, in the order in which they were found.
    pub secrets: Vec<Secret>,
    values: HashSet<String>,
    /// The end of each place that a rule has claimed, by its start, and whether it counts as a secret.
    taken: BTreeMap<usize, (usize, bool)>,
    masks: Vec<Mask>,
}

/// What to show in place of some bytes.
struct Mask {
    place: Range<usize>,
    shown: String,
    value: String,
}

/// A secret and its name. `Display` and `Debug` mask the value.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret {
    name: String,
    value: String,
    is_by_rule: bool,
}

/// The outcome of reading a `.env` file.
#[derive(Clone, Debug, Default)]
pub struct Dotenv {
    pub secret_count: usize,
    /// The names of the variables that are not looked for.
    pub settings: Vec<String>,
    /// The numbers of the lines that are neither an assignment nor a comment.
    pub unread_lines: Vec<usize>,
}

impl Scanner {
    pub fn add_value(&mut self, name: &str, value: &str) {
        self.add_secret(Secret::new(name, value.as_bytes(), false));
    }

    fn add_secret(&mut self, secret: Secret) {
        if !secret.value.is_empty() && !self.given.iter().any(|known| known.value == secret.value) {
            self.given.push(secret);
            self.matcher.take();
        }
    }

    /// Returns the values that were added, unmasked.
    pub fn values(&self) -> impl Iterator<Item = String> {
        self.given.iter().map(|secret| secret.value.clone())
    }

    /// Adds the secrets among the values of a `.env` file.
    pub fn add_dotenv(&mut self, text: &str) -> Dotenv {
        let before = self.given.len();
        let mut settings = Vec::new();
        let (variables, unread_lines) = dotenv::variables(text);
        for (name, value) in variables {
            match dotenv::secret_in(&name, &value) {
                Some(secret) => self.add_value(&name, secret),
                None => settings.push(name),
            }
        }
        Dotenv { secret_count: self.given.len() - before, settings, unread_lines }
    }

    /// Passes over the secret with this [`Secret::fingerprint`]. Returns false if it is no fingerprint.
    pub fn allow(&mut self, fingerprint: &str) -> bool {
        self.harmless.push(fingerprint.to_ascii_lowercase());
        fingerprint.len() == FINGERPRINT_DIGITS && fingerprint.bytes().all(|byte| byte.is_ascii_hexdigit())
    }

    /// Returns the secrets in any view of `text`, each once.
    pub fn find(&self, text: &[u8]) -> Vec<Secret> {
        self.find_in_part(text, false).secrets
    }

    /// Searches one part of a text. If the text `goes_on`, a secret at the very end is left for the next part.
    pub fn find_in_part(&self, text: &[u8], goes_on: bool) -> Findings {
        let mut findings = Findings::default();
        each_view(text, "", |view| self.look(view, goes_on, &mut findings));
        findings
    }

    /// Adds the secrets in one view to `findings`.
    pub fn look(&self, view: &View<'_>, goes_on: bool, findings: &mut Findings) {
        // Building even an empty matcher takes longer than scanning a model's name, which is done for every call.
        if !self.given.is_empty()
            && let Some(matcher) = self.matcher.get_or_init(|| Matcher::exact(&Vec::from_iter(self.values())))
        {
            matcher.each_match(view, |number, place| findings.add(self.given[number].clone(), view, place, true));
        }
        if !view.is_final {
            return;
        }
        let mut add = |rule, place: Range<usize>| {
            let secret = Secret::new(rule, &view.bytes[place.clone()], true);
            let is_cut = goes_on && view.bytes[place.end..].iter().all(|byte| b".\\ \r\n".contains(byte));
            let is_harmless =
                !self.harmless.is_empty() && secret.fingerprint().is_some_and(|it| self.harmless.contains(&it));
            findings.add(secret, view, place, !is_cut && !is_harmless);
        };
        rules::by_shape(view.bytes, &mut add);
        rules::by_name(view.bytes, &mut add);
    }

    /// Returns `text` with each of its secrets masked.
    pub fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.find_in_part(text.as_bytes(), false).mask_text(text)
    }
}

impl Findings {
    /// Adds a match. A look-alike has `counts` false, and still claims its range so that no vaguer rule reports it.
    fn add(&mut self, secret: Secret, view: &View<'_>, place: Range<usize>, counts: bool) {
        let sources = view.sources(place.clone());
        // Everything in an attachment has the same source, so there only the value tells secrets apart.
        let is_attached =
            place.len() > 1 && view.sources(place.start..place.start + 1) == sources && sources[0].len() > place.len();
        let is_known = match is_attached {
            true => self
                .secrets
                .iter()
                .rev()
                .take(100)
                .any(|known| secret.value.contains(&known.value) || known.value.contains(&secret.value)),
            false => sources.iter().any(|source| overlapping(&self.taken, source).is_some()),
        };
        let is_spared =
            !counts || sources.iter().any(|source| overlapping(&self.taken, source).is_some_and(|it| !it.1));
        if !is_known && !is_attached {
            self.taken.extend(sources.iter().map(|source| (source.start, (source.end, counts))));
        }
        if !is_spared {
            let mut shown = if is_attached { "***".into() } else { secret.to_string() };
            let mask = |place| Mask { place, shown: std::mem::take(&mut shown), value: secret.value.clone() };
            self.masks.extend(sources.into_iter().map(mask));
        }
        if counts && !is_known && !self.values.contains(&secret.value) {
            self.values.insert(secret.value.clone());
            self.secrets.push(secret);
        }
    }

    /// Numbers the secrets that would be shown like an earlier one of `all`, so that a comparison still sees a change.
    fn number_look_alikes(&mut self, all: &[Secret]) {
        let shown: Vec<String> =
            if self.masks.is_empty() { Vec::new() } else { all.iter().map(Secret::to_string).collect() };
        for mask in &mut self.masks {
            let Some(place) = all.iter().position(|secret| secret.value == mask.value) else { continue };
            let earlier = shown[..place].iter().filter(|other| **other == mask.shown).count();
            if earlier > 0 {
                mask.shown += &format!("#{}", earlier + 1);
            }
        }
    }

    /// Returns the bytes that were searched, with each secret masked.
    pub fn mask<'a>(&mut self, text: &'a [u8]) -> Cow<'a, [u8]> {
        if self.masks.is_empty() {
            return text.into();
        }
        self.masks.sort_by_key(|mask| mask.place.start);
        let mut masked = Vec::with_capacity(text.len());
        let mut copied = 0;
        for Mask { place, shown, .. } in &self.masks {
            if place.start >= copied {
                // A number in JSON becomes a string, or the whole would no longer be JSON.
                let before = text[..place.start].trim_ascii_end();
                let is_number = before.ends_with(b"\":")
                    && !before.ends_with(b"\\\":")
                    && text[place.clone()].iter().all(u8::is_ascii_digit);
                masked.extend(
                    [&text[copied..place.start], if is_number { b"\"***\"" } else { shown.as_bytes() }].concat(),
                );
            }
            copied = copied.max(place.end);
        }
        masked.extend_from_slice(&text[copied..]);
        masked.into()
    }

    pub fn mask_text<'a>(&mut self, text: &'a str) -> Cow<'a, str> {
        match self.mask(text.as_bytes()) {
            Cow::Borrowed(_) => text.into(),
            Cow::Owned(masked) => String::from_utf8_lossy(&masked).into_owned().into(),
        }
    }
}

fn overlapping(taken: &BTreeMap<usize, (usize, bool)>, place: &Range<usize>) -> Option<(usize, bool)> {
    taken.range(..place.end).next_back().map(|(_, taken)| *taken).filter(|(end, _)| *end > place.start)
}

impl Secret {
    fn new(name: &str, value: &[u8], is_by_rule: bool) -> Self {
        Self { name: name.into(), value: String::from_utf8_lossy(value).into_owned(), is_by_rule }
    }

    /// Returns the name of the rule that found the secret, or of the variable that holds it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns the unmasked value, which is for searching and must never be shown.
    pub fn value(&self) -> &str {
        &self.value
    }

    /// Returns a short hash of the secret. A given value has none, since a weak password could be guessed from it.
    pub fn fingerprint(&self) -> Option<String> {
        let digits = Id::of(self.value.as_bytes()).0.into_iter().map(|byte| format!("{byte:02x}"));
        self.is_by_rule.then(|| digits.take(FINGERPRINT_DIGITS / 2).collect())
    }

    /// Returns the secret's name, masked value and fingerprint.
    pub fn heading(&self) -> String {
        let fingerprint = self.fingerprint().map(|digits| format!(" [{digits}]"));
        format!("{} {self}{}", self.name, fingerprint.unwrap_or_default())
    }

    pub fn is_in(&self, text: &str) -> bool {
        Matcher::exact(std::slice::from_ref(&self.value)).is_some_and(|matcher| matcher.is_in(text.as_bytes()))
    }
}

/// Shows the start of a long key, which tells its vendor, and nothing of a short key.
impl fmt::Display for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let length = self.value.chars().count();
        let shown = if length < 20 { 0 } else { (length / 5).min(8) };
        let is_plain = |ch: &char| ch.is_ascii_alphanumeric() || "-_.".contains(*ch);
        write!(f, "{}***", String::from_iter(self.value.chars().take(shown).take_while(is_plain)))
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {self}", self.name)
    }
}

impl fmt::Debug for Scanner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scanner").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Generates a key, so that this file holds no key for a scanner to find.
    fn random(length: usize) -> String {
        let letters = b"ABCDEFGHJKLMNPQRSTUVWXYZ234567abcdefghijkmnopqrstuvwxyz";
        (0..length).map(|n| char::from(letters[(n * n * 7 + n * 23 + 5) % letters.len()])).collect()
    }

    fn names(scanner: &Scanner, text: &str) -> Vec<String> {
        scanner.find(text.as_bytes()).iter().map(|secret| secret.name().into()).collect()
    }

    #[test]
    fn a_key_is_one_find_in_a_file_in_a_sentence_and_under_two_layers_of_json() {
        let key = format!("sk-ant-api03-{}AA", random(93));
        for text in [format!("A=1\nAPI_KEY={key}\nB=2"), format!("Is this right ({key})?"), format!("one\n{key}.")] {
            let once = serde_json::json!({ "text": text }).to_string();
            let twice = serde_json::json!({ "arguments": once }).to_string();
            for spelling in [&text, &once, &twice] {
                let found = Scanner::default().find(spelling.as_bytes());
                assert_eq!(found, [Secret::new("anthropic-api-key", key.as_bytes(), true)], "{spelling}");
                assert!(found[0].is_in(spelling) && !Scanner::default().mask(spelling).contains(&key[8..20]));
            }
        }
    }

    #[test]
    fn a_given_value_is_named_by_its_variable_and_a_fingerprint_lets_a_look_alike_pass() {
        let key = format!("ghp_{}", random(36));
        let mut scanner = Scanner::default();
        let fingerprint = scanner.find(key.as_bytes())[0].fingerprint().expect("a rule found it");
        assert!(scanner.allow(&fingerprint) && names(&scanner, &format!("token = {key}")).is_empty());

        let mut scanner = Scanner::default();
        scanner.add_dotenv(&format!("GH_TOKEN={key}\nDB_PASS='gr\u{f6}\\n\u{1f600}pw'"));
        assert_eq!(names(&scanner, &format!(r#""{key} gr\u00f6\\n\ud83d\ude00pw""#)), ["GH_TOKEN", "DB_PASS"]);
    }

    #[test]
    fn what_model_apis_call_a_key_and_what_manuals_show_are_no_secrets() {
        let id = random(32);
        let text = format!(
            r#"{{"prompt_cache_key":"{id}","nextPageToken":"{id}","max_tokens":100,
            "text":"OPENAI_API_KEY=your-api-key-here postgres://user:password@host api_key = os.environ.get"}}"#
        );
        assert_eq!(names(&Scanner::default(), &text), [""; 0]);
    }

    #[test]
    fn a_key_that_the_end_of_a_part_may_have_cut_is_left_to_the_next() {
        let text = format!("gsk_{}", random(52));
        assert_eq!(
            [true, false].map(|goes_on| Scanner::default().find_in_part(text.as_bytes(), goes_on).secrets.len()),
            [0, 1]
        );
    }
}
