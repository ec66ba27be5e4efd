//! Finding secrets by their vendors' shapes, and by the names before them.

use std::{
    ops::Range,
    sync::{LazyLock, OnceLock},
};

use aho_corasick::AhoCorasick;
use regex::bytes::{Regex, RegexBuilder};

use super::{
    shape::{has_long_stretch, is_key_byte, is_placeholder, is_random},
    table::{IN_CONTEXT, PREFIXED},
};
use crate::names::{Sensitivity, classify, normalize};

/// What a secret is called when only the name before it tells.
const GENERIC: &str = "generic-api-key";
const PASSWORD: &str = "password-in-variable";
/// No rule matches fewer bytes.
const MIN_MATCH_LEN: usize = 16;
/// The shortest value that counts after a name such as `password`, and after a vaguer one such as `key`.
const MIN_LEN_AFTER_SURE_NAME: usize = 10;
const MIN_LEN_AFTER_VAGUE_NAME: usize = 16;
/// A longer value is data.
const MAX_LEN_AFTER_NAME: usize = 4096;
const MAX_NAME_LEN: usize = 64;
/// The ends of names that [`classify`] flags but whose values may be shown. A signature, for one, grants no access.
const PUBLIC_ENDINGS: [&str; 6] = ["signature", "sessionid", "csrftoken", "xsrftoken", "salt", "keys"];

static RULES: LazyLock<Rules> = LazyLock::new(Rules::new);

struct Rules {
    rules: Vec<Rule>,
    keywords: AhoCorasick,
    /// The number of each keyword's rule.
    owners: Vec<usize>,
    /// Which two bytes a prefix starts with, as a set of bits.
    first_bytes: [u64; 1024],
}

struct Rule {
    name: &'static str,
    has_keyword: bool,
    is_prefixed: bool,
    pattern: String,
    /// The regex is compiled on first use, since most rules are never needed.
    regex: OnceLock<Regex>,
}

impl Rules {
    fn new() -> Self {
        let mut rules = Vec::new();
        let mut keywords = Vec::new();
        let mut add = |name, words: &[&'static str], is_prefixed, pattern| {
            keywords.extend(words.iter().filter(|word| !word.is_empty()).map(|word| (*word, rules.len())));
            rules.push(Rule { name, has_keyword: words != [""], is_prefixed, pattern, regex: OnceLock::new() });
        };
        let mut first_bytes = [0; 1024];
        for (name, prefixes, rest) in PREFIXED {
            let escaped: Vec<String> = prefixes.iter().map(|prefix| regex::escape(prefix)).collect();
            add(name, prefixes, true, format!("((?:{}){rest})", escaped.join("|")));
            for pair in prefixes.iter().filter_map(|prefix| first_pair(prefix.as_bytes())) {
                first_bytes[pair / 64] |= 1 << (pair % 64);
            }
        }
        for (name, keyword, pattern) in IN_CONTEXT {
            add(name, &[keyword], false, (*pattern).into());
        }
        let (words, owners): (Vec<_>, _) = keywords.into_iter().unzip();
        let keywords = AhoCorasick::builder().kind(Some(aho_corasick::AhoCorasickKind::DFA)).build(words);
        Self { rules, keywords: keywords.expect("the keywords are few"), owners, first_bytes }
    }
}

fn first_pair(text: &[u8]) -> Option<usize> {
    text.first_chunk().map(|pair| u16::from_be_bytes(*pair).into())
}

impl Rule {
    fn regex(&self) -> &Regex {
        let compile = || RegexBuilder::new(&self.pattern).unicode(false).build().expect("a test compiles each rule");
        self.regex.get_or_init(compile)
    }

    fn accepts(&self, text: &[u8], place: &Range<usize>) -> bool {
        let value = &text[place.clone()];
        let starts_mid_word = self.is_prefixed && text[..place.start].last().is_some_and(u8::is_ascii_alphanumeric);
        let is_generated = match self.name {
            // A 1Password key has no long stretch.
            "1password-secret-key" => true,
            "password-in-url" | "curl-auth-user" => {
                is_made_up(value.rsplit(|&byte| byte == b':').next().unwrap_or(value))
            }
            // After a prefix, a long stretch is a key even if it happens to spell words.
            _ => is_random(value) || (self.is_prefixed && has_long_stretch(value)),
        };
        !starts_mid_word && is_generated && (self.name == "private-key" || !is_placeholder(value))
    }
}

/// Returns whether a password is one that manuals and images ship with.
fn is_stock(password: &[u8]) -> bool {
    const MARKS: [&str; 6] = ["password", "passwd", "secret", "changeme", "postgres", "***"];
    let lower = String::from_utf8_lossy(password).to_ascii_lowercase();
    MARKS.iter().any(|mark| lower.contains(mark)) && !is_random(password)
}

/// Returns whether a password in a URL is somebody's own. Manuals write a plain word there.
fn is_made_up(password: &[u8]) -> bool {
    let is_word = password.iter().all(|byte| byte.is_ascii_alphabetic() || *byte == b'_');
    is_random(password) || !(is_word || is_stock(password))
}

/// Returns whether `value` starts as some vendor's keys do. Most values fail this test at once.
pub(crate) fn may_start_key(value: &[u8]) -> bool {
    first_pair(value).is_some_and(|pair| RULES.first_bytes[pair / 64] >> (pair % 64) & 1 == 1)
}

/// Visits what has a known shape, with the name of its kind. The most telling kinds come first.
pub(crate) fn by_shape(text: &[u8], mut visit: impl FnMut(&'static str, Range<usize>)) {
    if text.len() < MIN_MATCH_LEN {
        return;
    }
    let has_dot = text.contains(&b'.');
    let mut applies: Vec<bool> = RULES.rules.iter().map(|rule| !rule.has_keyword && has_dot).collect();
    for keyword in RULES.keywords.find_overlapping_iter(text) {
        applies[RULES.owners[keyword.pattern()]] = true;
    }
    for (rule, _) in RULES.rules.iter().zip(applies).filter(|(_, applies)| *applies) {
        let places = rule.regex().captures_iter(text).filter_map(|groups| groups.get(1));
        for place in places.map(|found| without_end(text, found.range())) {
            if rule.accepts(text, &place) {
                visit(rule.name, place);
            }
        }
    }
}

/// Trims full stops and whitespace from the end of `place`, since they belong to the text around a key.
fn without_end(text: &[u8], place: Range<usize>) -> Range<usize> {
    let end = text[place.clone()].iter().rposition(|byte| *byte != b'.' && !byte.is_ascii_whitespace());
    place.start..place.start + end.map_or(0, |last| last + 1)
}

/// Visits each secret that is assigned to a credential's name.
pub(super) fn by_name(text: &[u8], mut visit: impl FnMut(&'static str, Range<usize>)) {
    for sign in memchr::memchr3_iter(b':', b'=', b'>', text) {
        match (generated_value(text, sign), password_in_variable(text, sign)) {
            (Some(key), Some(password)) if key.end < without_end(text, password.clone()).end => {
                visit(PASSWORD, password)
            }
            (Some(key), _) => visit(GENERIC, key),
            (None, Some(password)) => visit(PASSWORD, password),
            (None, None) => {}
        }
    }
}

/// Returns the generated value that is assigned at `sign` to a credential's name, in any language's way of writing that.
fn generated_value(text: &[u8], sign: usize) -> Option<Range<usize>> {
    const PADDING: usize = 5;
    let padding = |bytes: &mut dyn Iterator<Item = &u8>, kinds: &[u8]| {
        bytes.take(PADDING).take_while(|byte| kinds.contains(byte)).count()
    };
    let start = sign + 1 + padding(&mut text[sign + 1..].iter(), b" \t\"'`=>");
    let run = |most| text[start..].iter().take(most).take_while(|&&byte| is_key_byte(byte)).count();
    if run(MIN_LEN_AFTER_SURE_NAME) < MIN_LEN_AFTER_SURE_NAME {
        return None;
    }
    let before = &text[..sign - padding(&mut text[..sign].iter().rev(), b" \t\"'`]")];
    let is_of_name = |byte: &&u8| byte.is_ascii_alphanumeric() || b"_-.".contains(byte);
    let name = &before[before.len() - before.iter().rev().take(MAX_NAME_LEN).take_while(is_of_name).count()..];
    let shortest = match classify(name) {
        Sensitivity::Ordinary | Sensitivity::Public | Sensitivity::AtLogin => return None,
        Sensitivity::Mention | Sensitivity::Key => MIN_LEN_AFTER_VAGUE_NAME,
        Sensitivity::Token | Sensitivity::Secret | Sensitivity::Password => MIN_LEN_AFTER_SURE_NAME,
    };
    let place = without_end(text, start..start + run(MAX_LEN_AFTER_NAME + 1));
    let value = &text[place.clone()];
    let normalized: Vec<u8> = normalize(name).collect();
    let is_public = PUBLIC_ENDINGS.iter().any(|ending| normalized.ends_with(ending.as_bytes()));
    let is_code_or_path = matches!(text.get(place.end), Some(b'(' | b'[' | b'<') if text[sign] != b'>')
        || (value.contains(&b'/') && value.contains(&b'.'));
    let fits = (shortest..=MAX_LEN_AFTER_NAME).contains(&value.len());
    (fits && !is_public && !is_code_or_path && is_random(value) && !is_placeholder(value)).then_some(place)
}

/// Returns the value of an assignment such as `DB_PASSWORD=…`. People choose such passwords, so it may be any word.
fn password_in_variable(text: &[u8], sign: usize) -> Option<Range<usize>> {
    const MIN_LEN: usize = 6;
    const DESCRIPTIONS: [&str; 7] =
        ["string", "required", "optional", "redacted", "hidden", "undefined", "placeholder"];
    if text[sign] != b'=' {
        return None;
    }
    let is_of_name = |byte: &&u8| byte.is_ascii_uppercase() || byte.is_ascii_digit() || **byte == b'_';
    let name = &text[sign - text[..sign].iter().rev().take(MAX_NAME_LEN).take_while(is_of_name).count()..sign];
    if name.is_empty() || classify(name) != Sensitivity::Password {
        return None;
    }
    let start = sign + 1 + usize::from(matches!(text.get(sign + 1), Some(b'"' | b'\'')));
    let is_of_value = |byte: &&u8| byte.is_ascii_graphic() && !b"\"'`\\".contains(byte);
    let place = start..start + text[start..].iter().take(MAX_LEN_AFTER_NAME).take_while(is_of_value).count();
    let value = &text[place.clone()];
    let is_code = value.first().is_some_and(|first| b"$%/=".contains(first))
        || value.iter().any(|byte| b"([{<".contains(byte))
        || (value.iter().all(|byte| is_of_name(&byte)) && classify(value) >= Sensitivity::Mention);
    let word = &value[..value.iter().rposition(|byte| !b",;:)".contains(byte)).map_or(0, |last| last + 1)];
    let is_words = word.iter().all(|byte| byte.is_ascii_alphabetic() || b"_-".contains(byte));
    let is_description = (is_words && word.get(..4).is_some_and(|start| start.eq_ignore_ascii_case(b"your")))
        || DESCRIPTIONS.iter().any(|known| word.eq_ignore_ascii_case(known.as_bytes()));
    (word.len() >= MIN_LEN && !is_code && !is_description && !is_stock(value) && !is_placeholder(value))
        .then_some(place)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chosen_password_in_a_variable_is_found_whole() {
        let found = |text: &str| {
            let mut values = Vec::new();
            by_name(text.as_bytes(), |_, place| values.push(text[place].to_owned()));
            values
        };
        for password in [
            "blue-horse-staple",
            "Summer2026!",
            "sunflower",
            "hunter2",
            "Xk3j9fLq2Zp!a",
            "SUMMER_2026",
            "4yourEyes!",
            "YourEyes4!",
        ] {
            for text in [format!("A=1\nDB_PASSWORD={password}\n"), format!("export SMTP_PASS='{password}'")] {
                assert_eq!(found(&text), [password]);
            }
        }
        let code = ["${DB_PASSWORD}", "/run/keys/db", "getenv(1,2)", "None),", "false;", "=given:", "DB_TOKEN"];
        for value in code.into_iter().chain(["changeme-1", "<your password>", "required", "string"]) {
            assert!(found(&format!("DB_PASSWORD={value}")).is_empty(), "{value}");
        }
    }

    #[test]
    fn every_rule_compiles_and_has_one_group() {
        for rule in &RULES.rules {
            assert!(!rule.regex().is_match(b"") && rule.regex().captures_len() == 2, "{}", rule.name);
        }
    }
}
