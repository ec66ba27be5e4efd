//! Lists the differences between two JSON values.

use std::{collections::BTreeSet, fmt};

use serde::Serialize;
use serde_json::Value;

const CHARS_SHOWN: usize = 160;
const CHARS_BEFORE: usize = 60;
/// The most bytes that a list of changes may take, which is about 100,000 changes.
const MAX_LIST_BYTES: usize = 12 << 20;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Change {
    /// Where the value is, such as `messages[2].content`.
    pub path: String,
    /// `None` if the value was added.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<Value>,
}

/// Returns the differences. If there are too many to list, returns one change of the whole value.
pub fn changes(before: &Value, after: &Value) -> Vec<Change> {
    let mut comparison = Comparison { found: Vec::new(), room: MAX_LIST_BYTES };
    match comparison.compare(&mut String::new(), Some(before), Some(after)) {
        Some(()) => comparison.found,
        None => vec![Change { path: String::new(), before: Some(before.clone()), after: Some(after.clone()) }],
    }
}

struct Comparison {
    found: Vec<Change>,
    /// How many more bytes the list may take, besides its values.
    room: usize,
}

impl Comparison {
    /// Adds the differences at `path`. Returns `None` if the list is full.
    fn compare(&mut self, path: &mut String, before: Option<&Value>, after: Option<&Value>) -> Option<()> {
        let own_length = path.len();
        match (before, after) {
            (Some(Value::Object(before)), Some(Value::Object(after))) => {
                for key in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
                    path.extend([if own_length == 0 { "" } else { "." }, key]);
                    self.compare(path, before.get(key), after.get(key))?;
                    path.truncate(own_length);
                }
            }
            (Some(Value::Array(before)), Some(Value::Array(after))) => {
                // Skip the common end, so that a dropped or inserted turn is one change and not a change to every later
                // turn.
                let common_end = before.iter().rev().zip(after.iter().rev()).take_while(|(a, b)| a == b).count();
                let common_end = if after.starts_with(before) { 0 } else { common_end };
                let before = &before[..before.len() - common_end];
                let after = &after[..after.len() - common_end];
                for n in (0..before.len().max(after.len())).filter(|&n| before.get(n) != after.get(n)) {
                    path.push_str(&format!("[{n}]"));
                    self.compare(path, before.get(n), after.get(n))?;
                    path.truncate(own_length);
                }
            }
            _ if before == after => {}
            _ => {
                self.room = self.room.checked_sub(size_of::<Change>() + path.len())?;
                self.found.push(Change { path: path.clone(), before: before.cloned(), after: after.cloned() });
            }
        }
        Some(())
    }
}

impl Change {
    fn texts(&self) -> [String; 2] {
        [&self.before, &self.after].map(|value| value.as_ref().map(Value::to_string).unwrap_or_default())
    }

    /// Returns how many characters differ, leaving out a common start and end.
    pub fn size(&self) -> usize {
        let [before, after] = self.texts();
        let lengths = [before.chars().count(), after.chars().count()];
        let start = common_count(before.chars(), after.chars());
        let end = common_count(before.chars().rev(), after.chars().rev()).min(lengths[0].min(lengths[1]) - start);
        lengths[0] + lengths[1] - 2 * (start + end)
    }
}

fn common_count(a: impl Iterator<Item = char>, b: impl Iterator<Item = char>) -> usize {
    a.zip(b).take_while(|(a, b)| a == b).count()
}

/// Long values are shown from just before their first difference.
impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let texts = self.texts();
        let same = common_count(texts[0].chars(), texts[1].chars());
        let are_short = texts.iter().all(|text| text.chars().nth(CHARS_SHOWN).is_none());
        let skipped = if are_short { 0 } else { same.saturating_sub(CHARS_BEFORE) };
        let [before, after] = texts.map(|text| {
            let dots = |is_cut| if is_cut { "…" } else { "" };
            let mut rest = text.chars().skip(skipped);
            let shown = String::from_iter(rest.by_ref().take(CHARS_SHOWN));
            format!("{}{shown}{}", dots(skipped > 0), dots(rest.next().is_some()))
        });
        let path = if self.path.is_empty() { "the body" } else { &self.path };
        match (&self.before, &self.after) {
            (None, _) => write!(f, "{path}: added {after}"),
            (_, None) => write!(f, "{path}: removed {before}"),
            _ => write!(f, "{path}: was {before}, now {after}"),
        }
    }
}
