//! Rules in the form of Gitleaks, whose own are in `rules/`.

use std::{
    ops::Range,
    sync::{LazyLock, OnceLock},
};

use aho_corasick::AhoCorasick;
use regex::bytes::{Regex, RegexBuilder};
use serde::Deserialize;

const SOURCES: [&str; 2] = [include_str!("../../rules/gitleaks.toml"), include_str!("../../rules/models.toml")];
/// It knows a key only by the word before it, so any other rule says more.
const GENERIC: &str = "generic-api-key";
/// Rules start with this in order to show a variable's whole name. It makes a search many times slower.
const NAME_BEFORE: &str = r"[\w.-]{0,50}?";
const LONGEST_NAME: usize = 50;
/// What follows a key in a file. In a sentence, any punctuation may.
const END_IN_A_FILE: &str = r#"(?:[\x60'"\s;]|\\[nr]|$)"#;
const END_IN_PROSE: &str = r"(?:[^\w-]|$)";
/// A line of minified code has no useful end.
const LONGEST_LINE: usize = 1024;

pub(super) static RULES: LazyLock<RuleSet> = LazyLock::new(RuleSet::built_in);

pub(super) struct RuleSet {
    rules: Vec<Rule>,
    everywhere: Vec<Allowlist>,
    keywords: AhoCorasick,
    /// Each keyword's rule is at its place in this list.
    owners: Vec<usize>,
}

#[derive(Deserialize)]
struct RuleText {
    allowlist: Allowlist,
    rules: Vec<Rule>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rule {
    id: String,
    regex: Pattern,
    secret_group: Option<usize>,
    entropy: f64,
    keywords: Vec<String>,
    path: Option<String>,
    allowlists: Vec<Allowlist>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Allowlist {
    /// `AND` means that a file's path must fit too.
    condition: String,
    regex_target: String,
    regexes: Vec<Pattern>,
    stopwords: Vec<String>,
}

/// Compiled when it is first needed, as most never are.
#[derive(Default, Deserialize)]
#[serde(transparent)]
struct Pattern {
    source: String,
    #[serde(skip)]
    compiled: OnceLock<Regex>,
}

/// Where a rule matched, and the secret within that.
struct Match<'a> {
    text: &'a [u8],
    whole: Range<usize>,
    secret: Range<usize>,
}

impl RuleSet {
    fn built_in() -> Self {
        let mut rules = Vec::new();
        let mut everywhere = Vec::new();
        for text in SOURCES {
            let source: RuleText = toml::from_str(text).expect("a test reads the built-in rules");
            rules.extend(source.rules.into_iter().filter(|rule| rule.path.is_none()));
            everywhere.push(source.allowlist);
        }
        rules.sort_by_key(|rule| rule.id == GENERIC);
        for rule in &mut rules {
            let end = if rule.id == GENERIC { END_IN_A_FILE } else { END_IN_PROSE };
            rule.regex.source = rule.regex.source.replace(NAME_BEFORE, "").replace(END_IN_A_FILE, end);
        }
        let owners = rules.iter().enumerate().flat_map(|(n, rule)| rule.keywords.iter().map(move |_| n)).collect();
        let words = rules.iter().flat_map(|rule| &rule.keywords);
        let keywords = AhoCorasick::builder().ascii_case_insensitive(true).build(words).expect("they are few");
        Self { rules, everywhere, keywords, owners }
    }

    /// Visits each rule's name with what it finds, the most telling rules first.
    pub fn search(&'static self, text: &[u8], mut visit: impl FnMut(&'static str, Range<usize>)) {
        let mut applies = vec![false; self.rules.len()];
        for keyword in self.keywords.find_overlapping_iter(text) {
            applies[self.owners[keyword.pattern()]] = true;
        }
        for (rule, _) in self.rules.iter().zip(applies).filter(|(_, applies)| *applies) {
            for place in rule.places(text) {
                let is_allowed = self.everywhere.iter().chain(&rule.allowlists).any(|list| list.allows(&place));
                if !is_allowed && entropy(&text[place.secret.clone()]) > rule.entropy {
                    visit(&rule.id, place.secret);
                }
            }
        }
    }
}

impl Rule {
    fn places<'a>(&'a self, text: &'a [u8]) -> impl Iterator<Item = Match<'a>> {
        self.regex.compiled().captures_iter(text).filter_map(move |groups| {
            let whole = groups.get(0)?;
            let first_filled = || groups.iter().skip(1).flatten().find(|group| !group.is_empty());
            let mut secret = self.secret_group.map_or_else(first_filled, |n| groups.get(n)).unwrap_or(whole).range();
            // A full stop ends the sentence, and is no part of the key.
            secret.end -= text[secret.clone()].iter().rev().take_while(|&&byte| byte == b'.').count();
            let is_of_name = |byte: &&u8| byte.is_ascii_alphanumeric() || b"_.-".contains(byte);
            let name = text[..whole.start()].iter().rev().take(LONGEST_NAME).take_while(is_of_name).count();
            Some(Match { text, whole: whole.start() - name..whole.end(), secret })
        })
    }
}

impl Allowlist {
    fn allows(&self, place: &Match<'_>) -> bool {
        if self.condition == "AND" {
            return false;
        }
        let secret = &place.text[place.secret.clone()];
        let target = match &*self.regex_target {
            "match" => &place.text[place.whole.clone()],
            "line" => place.line(),
            _ => secret,
        };
        let lower = String::from_utf8_lossy(secret).to_lowercase();
        self.stopwords.iter().any(|word| lower.contains(word))
            || self.regexes.iter().any(|pattern| pattern.compiled().is_match(target))
    }
}

impl Match<'_> {
    fn line(&self) -> &[u8] {
        let is_within = |byte: &&u8| **byte != b'\n';
        let before = self.text[..self.secret.start].iter().rev().take(LONGEST_LINE).take_while(is_within).count();
        let after = self.text[self.secret.end..].iter().take(LONGEST_LINE).take_while(is_within).count();
        &self.text[self.secret.start - before..self.secret.end + after]
    }
}

impl Pattern {
    fn compiled(&self) -> &Regex {
        self.compiled.get_or_init(|| {
            let source = with_plain_braces_escaped(&self.source);
            RegexBuilder::new(&source).unicode(false).build().expect("a test compiles each built-in rule")
        })
    }
}

/// Go takes a brace that starts no count for itself.
fn with_plain_braces_escaped(pattern: &str) -> String {
    let mut escaped = String::with_capacity(pattern.len());
    let mut follows_backslash = false;
    for (at, letter) in pattern.char_indices() {
        if letter == '{' && !follows_backslash && !pattern[at + 1..].starts_with(|next: char| next.is_ascii_digit()) {
            escaped.push('\\');
        }
        escaped.push(letter);
        follows_backslash = letter == '\\' && !follows_backslash;
    }
    escaped
}

/// The entropy is measured in bits for each byte.
fn entropy(bytes: &[u8]) -> f64 {
    let mut counts = [0u32; 256];
    bytes.iter().for_each(|&byte| counts[usize::from(byte)] += 1);
    let shares = counts.into_iter().filter(|&count| count > 0).map(|count| f64::from(count) / bytes.len() as f64);
    shares.map(|share| -share * share.log2()).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_built_in_rule_compiles_and_has_a_keyword() {
        assert!(RULES.rules.len() > 200);
        for rule in &RULES.rules {
            assert!(!rule.keywords.is_empty() && !rule.regex.compiled().is_match(b""), "{}", rule.id);
        }
        let lists = RULES.everywhere.iter().chain(RULES.rules.iter().flat_map(|rule| &rule.allowlists));
        for pattern in lists.flat_map(|list| &list.regexes) {
            assert!(!pattern.compiled().is_match(b""), "{}", pattern.source);
        }
    }
}
