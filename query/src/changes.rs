//! What differs between two JSON values.

use std::{collections::BTreeSet, fmt};

use serde::Serialize;
use serde_json::Value;

const LETTERS_SHOWN: usize = 160;
const LETTERS_BEFORE: usize = 60;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Change {
    /// Such as `messages[2].content`.
    pub path: String,
    /// Absent if it was added.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<Value>,
}

pub fn changes(before: &Value, after: &Value) -> Vec<Change> {
    let mut found = Vec::new();
    compare(String::new(), Some(before), Some(after), &mut found);
    found
}

fn compare(path: String, before: Option<&Value>, after: Option<&Value>, found: &mut Vec<Change>) {
    match (before, after) {
        _ if before == after => {}
        (Some(Value::Object(before)), Some(Value::Object(after))) => {
            for key in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
                compare(
                    format!("{path}{}{key}", if path.is_empty() { "" } else { "." }),
                    before.get(key),
                    after.get(key),
                    found,
                );
            }
        }
        (Some(Value::Array(before)), Some(Value::Array(after))) => {
            // Setting the common end aside makes a dropped or inserted turn one change, and not a change to all after it.
            let common_end = before.iter().rev().zip(after.iter().rev()).take_while(|(a, b)| a == b).count();
            let common_end = if after.starts_with(before) { 0 } else { common_end };
            let (before, after) = (&before[..before.len() - common_end], &after[..after.len() - common_end]);
            (0..before.len().max(after.len()))
                .for_each(|n| compare(format!("{path}[{n}]"), before.get(n), after.get(n), found));
        }
        _ => found.push(Change { path, before: before.cloned(), after: after.cloned() }),
    }
}

impl Change {
    fn texts(&self) -> [Vec<char>; 2] {
        [&self.before, &self.after]
            .map(|value| value.as_ref().map(|value| value.to_string().chars().collect()).unwrap_or_default())
    }

    /// How many letters differ, leaving out a common start and end.
    pub fn size(&self) -> usize {
        let [before, after] = self.texts();
        let start = before.iter().zip(&after).take_while(|(a, b)| a == b).count();
        let end = before[start..].iter().rev().zip(after[start..].iter().rev()).take_while(|(a, b)| a == b).count();
        before.len() + after.len() - 2 * (start + end)
    }
}

/// Long values are shown from just before their first difference.
impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let texts = self.texts();
        let same = texts[0].iter().zip(&texts[1]).take_while(|(a, b)| a == b).count();
        let skipped =
            if texts.iter().all(|text| text.len() <= LETTERS_SHOWN) { 0 } else { same.saturating_sub(LETTERS_BEFORE) };
        let [before, after] = texts.map(|text| {
            let dots = |is_cut| if is_cut { "…" } else { "" };
            let shown = String::from_iter(text.iter().skip(skipped).take(LETTERS_SHOWN));
            format!("{}{shown}{}", dots(skipped > 0), dots(text.len() > skipped + LETTERS_SHOWN))
        });
        let path = if self.path.is_empty() { "the body" } else { &self.path };
        match (&self.before, &self.after) {
            (None, _) => write!(f, "{path}: added {after}"),
            (_, None) => write!(f, "{path}: removed {before}"),
            _ => write!(f, "{path}: was {before}, now {after}"),
        }
    }
}
