//! Finding secrets in text, by their known shapes and by their values.
//!
//! This **observes** bytes, through the escapes of JSON. That a text is a secret is **derived** from a rule, and
//! nobody is asked whether it works. It **cannot see** one in an image, in base64, or of a shape that no rule has.

mod dotenv;
mod rules;

use std::{borrow::Cow, fmt, ops::Range};

use memchr::memmem::Finder;
use tapstone_core::Id;

use self::rules::RULES;

/// A tool's arguments are JSON within a JSON string.
const LAYERS_OF_ESCAPES: usize = 2;
/// One text gives no more than this.
const MOST_FOUND: usize = 10_000;
const FINGERPRINT_DIGITS: usize = 8;

/// What to look for. The default is the built-in rules alone.
#[derive(Clone, Default)]
pub struct Scanner {
    /// Each with its variable's name.
    values: Vec<(String, Finder<'static>)>,
    /// Fingerprints of what only looks like a secret.
    harmless: Vec<String>,
}

/// Its `Display` and `Debug` are masked.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret {
    name: String,
    value: String,
    is_by_rule: bool,
}

/// What came of reading a `.env` file.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Dotenv {
    pub secret_count: usize,
    /// The names of the variables that are not looked for.
    pub settings: Vec<String>,
    /// The numbers of the lines that are neither an assignment nor a comment.
    pub unread_lines: Vec<usize>,
}

impl Scanner {
    pub fn add_value(&mut self, name: &str, value: &str) {
        if !value.is_empty() {
            self.values.push((name.into(), Finder::new(value).into_owned()));
        }
    }

    /// Those that were added, unmasked.
    pub fn values(&self) -> impl Iterator<Item = String> {
        self.values.iter().map(|(_, value)| String::from_utf8_lossy(value.needle()).into_owned())
    }

    /// Adds the secrets among the values of a `.env` file.
    pub fn add_dotenv(&mut self, text: &str) -> Dotenv {
        let before = self.values.len();
        let mut settings = Vec::new();
        let (variables, unread_lines) = dotenv::variables(text);
        for (name, value) in variables {
            match dotenv::secret_in(&name, &value) {
                Some(secret) => self.add_value(&name, secret),
                None => settings.push(name),
            }
        }
        Dotenv { secret_count: self.values.len() - before, settings, unread_lines }
    }

    /// Passes over the secret with this [`Secret::fingerprint`]. Returns false if it is no fingerprint.
    pub fn allow(&mut self, fingerprint: &str) -> bool {
        self.harmless.push(fingerprint.to_ascii_lowercase());
        fingerprint.len() == FINGERPRINT_DIGITS && fingerprint.bytes().all(|byte| byte.is_ascii_hexdigit())
    }

    /// Each once.
    pub fn find(&self, text: &[u8]) -> Vec<Secret> {
        self.find_in_part(text, false)
    }

    /// If the text `goes_on`, what reaches its end is left out. It is for the next part to find whole.
    pub fn find_in_part(&self, text: &[u8], goes_on: bool) -> Vec<Secret> {
        let mut found = Vec::new();
        let mut plain = Cow::from(text);
        for layer in 0..=LAYERS_OF_ESCAPES {
            // A password may have a backslash of its own.
            for (name, value) in self.values.iter().filter(|(_, value)| value.find(&plain).is_some()) {
                add(&mut found, Secret::new(name, value.needle(), false));
            }
            if layer == LAYERS_OF_ESCAPES || !plain.contains(&b'\\') {
                break;
            }
            plain = unescaped(&plain).into();
        }
        let mut taken: Vec<Range<usize>> = Vec::new();
        RULES.search(&plain, |rule, place| {
            if taken.len() == MOST_FOUND || taken.iter().any(|other| other.start < place.end && place.start < other.end)
            {
                return;
            }
            let secret = Secret::new(rule, &plain[place.clone()], true);
            let is_cut = goes_on && plain[place.end..].iter().all(|byte| b".\\".contains(byte));
            let is_harmless = secret.fingerprint().is_some_and(|fingerprint| self.harmless.contains(&fingerprint));
            if !is_cut && !is_harmless {
                add(&mut found, secret);
            }
            taken.push(place);
        });
        found
    }

    /// `text` without its escapes, and with each of its secrets and of `others` masked.
    pub fn mask(&self, text: &str, others: &[&Secret]) -> String {
        let found = self.find(text.as_bytes());
        let hide = |text: String| {
            let secrets = found.iter().chain(others.iter().copied());
            secrets.fold(text, |text, secret| text.replace(&secret.value, &secret.to_string()))
        };
        let peel = |text: String, _| hide(String::from_utf8_lossy(&unescaped(text.as_bytes())).into_owned());
        (0..LAYERS_OF_ESCAPES).fold(hide(text.into()), peel)
    }
}

/// A rule may match a given value with some more around it.
fn add(found: &mut Vec<Secret>, secret: Secret) {
    let covers = |known: &Secret| {
        let is_alike = || secret.value.contains(&known.value) || known.value.contains(&secret.value);
        known.value == secret.value || (secret.is_by_rule && !known.is_by_rule && is_alike())
    };
    if !found.iter().any(covers) {
        found.push(secret);
    }
}

impl Secret {
    fn new(name: &str, value: &[u8], is_by_rule: bool) -> Self {
        Self { name: name.into(), value: String::from_utf8_lossy(value).into_owned(), is_by_rule }
    }

    /// That of the rule which found it, or of the variable whose value it is.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Unmasked. This is for finding it again, and never for showing.
    pub fn value(&self) -> &str {
        &self.value
    }

    /// Names it without giving it away. A given value has none, since a weak password could be guessed from that.
    pub fn fingerprint(&self) -> Option<String> {
        let digits = Id::of(self.value.as_bytes()).0.into_iter().map(|byte| format!("{byte:02x}"));
        self.is_by_rule.then(|| digits.take(FINGERPRINT_DIGITS / 2).collect())
    }

    pub fn is_in(&self, text: &str) -> bool {
        let mut plain = text.as_bytes().to_vec();
        (0..=LAYERS_OF_ESCAPES).any(|_| {
            let is_found = memchr::memmem::find(&plain, self.value.as_bytes()).is_some();
            plain = unescaped(&plain);
            is_found
        })
    }
}

/// The start of a long key says whose it is. A short one shows nothing.
impl fmt::Display for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let length = self.value.chars().count();
        let shown = if length < 20 { 0 } else { (length / 5).min(8) };
        write!(f, "{}***", String::from_iter(self.value.chars().take(shown)))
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

/// Returns the text with one layer of JSON's escapes taken off. What is no escape stands for itself.
fn unescaped(mut text: &[u8]) -> Vec<u8> {
    let mut plain = Vec::with_capacity(text.len());
    while let Some(at) = memchr::memchr(b'\\', text) {
        plain.extend_from_slice(&text[..at]);
        let (letter, length) = escape_at(&text[at..]).unwrap_or(('\\', 1));
        plain.extend_from_slice(letter.encode_utf8(&mut [0; 4]).as_bytes());
        text = &text[at + length..];
    }
    plain.extend_from_slice(text);
    plain
}

fn escape_at(text: &[u8]) -> Option<(char, usize)> {
    let unit = |at: usize| {
        let digits = text.get(at..at + 6)?.strip_prefix(b"\\u")?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    match *text.get(1)? {
        b'n' => Some(('\n', 2)),
        b'r' => Some(('\r', 2)),
        b't' => Some(('\t', 2)),
        byte @ (b'"' | b'\\' | b'/') => Some((byte.into(), 2)),
        _ => {
            let letter = char::decode_utf16([unit(0)?].into_iter().chain(unit(6))).next()?.ok()?;
            Some((letter, 6 * letter.len_utf16()))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Made here, so that this file holds no key for a scanner to find.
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
                assert!(found[0].is_in(spelling) && !Scanner::default().mask(spelling, &[]).contains(&key[8..20]));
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
            [true, false].map(|goes_on| Scanner::default().find_in_part(text.as_bytes(), goes_on).len()),
            [0, 1]
        );
    }
}
