//! JSON as text to read. The page never spells a recorded number, since JavaScript would round a long one.

use serde::Serialize;
use serde_json::Value;

const MOST_FIELDS: usize = 200;
/// Indenting can make a text many times longer, so a longer one is left as it is.
const LONGEST_INDENTED: usize = 256 << 10;
/// Deeper levels are indented no further.
const DEEPEST_INDENT: usize = 16;

#[derive(Debug, PartialEq, Serialize)]
pub(crate) struct Field {
    /// Such as `edits[0].text`. Empty for the whole value.
    pub name: String,
    /// A string as itself, and anything else as JSON.
    pub text: String,
}

/// An object's members, and within them each text that has several lines.
pub(crate) fn of(value: &Value) -> Vec<Field> {
    let mut fields = Vec::new();
    if add(&mut fields, String::new(), value).is_none() {
        fields = vec![Field { name: String::new(), text: spelt(value) }];
    }
    fields
}

/// `None` if there are too many.
fn add(fields: &mut Vec<Field>, name: String, value: &Value) -> Option<()> {
    const LONGEST_NAME: usize = 1000;
    if fields.len() == MOST_FIELDS || name.len() > LONGEST_NAME {
        return None;
    }
    match value {
        Value::Object(members) if name.is_empty() || has_lines(value) => {
            let dot = if name.is_empty() { "" } else { "." };
            // The order in which they were written is not known. This one reads best.
            let mut members = Vec::from_iter(members);
            members.sort_by_cached_key(|(key, member)| (has_lines(member), !key.starts_with("old")));
            members.into_iter().try_for_each(|(key, member)| add(fields, format!("{name}{dot}{key}"), member))?;
        }
        Value::Array(items) if has_lines(value) => {
            items.iter().enumerate().try_for_each(|(at, item)| add(fields, format!("{name}[{at}]"), item))?;
        }
        Value::String(text) if !text.is_empty() => fields.push(Field { name, text: text.clone() }),
        other => fields.push(Field { name, text: spelt(other) }),
    }
    Some(())
}

fn has_lines(value: &Value) -> bool {
    match value {
        Value::String(text) => text.contains('\n'),
        Value::Array(items) => items.iter().any(has_lines),
        Value::Object(members) => members.values().any(has_lines),
        _ => false,
    }
}

/// Writes a value as JSON, on one line if that is short.
pub(crate) fn spelt(value: &Value) -> String {
    const LONGEST_LINE: usize = 80;
    let json = value.to_string();
    if (LONGEST_LINE..LONGEST_INDENTED).contains(&json.len()) { indented(&json) } else { json }
}

/// Changes nothing but the spaces between tokens, so it works on the start of a document and on a series of them.
pub(crate) fn indented(json: &str) -> String {
    let mut out = String::with_capacity(json.len());
    let mut depth = 0usize;
    let mut letters = json.chars();
    let mut previous = ' ';
    while let Some(letter) = letters.next() {
        if letter.is_ascii_whitespace() {
            continue;
        }
        let is_closing = matches!(letter, '}' | ']');
        let follows_opening = matches!(previous, '{' | '[');
        let follows_document = depth == 0 && !out.is_empty();
        depth = depth.saturating_sub(is_closing.into());
        if is_closing != follows_opening || previous == ',' || follows_document {
            out.push('\n');
            out.extend(std::iter::repeat_n("  ", depth.min(DEEPEST_INDENT)));
        }
        out.push(letter);
        match letter {
            '{' | '[' => depth += 1,
            ':' => out.push(' '),
            '"' => copy_string(&mut letters, &mut out),
            _ => {}
        }
        previous = letter;
    }
    out
}

/// Copies the rest of a string, with its closing quote.
fn copy_string(letters: &mut impl Iterator<Item = char>, out: &mut String) {
    while let Some(letter) = letters.next() {
        out.push(letter);
        match letter {
            '\\' => out.extend(letters.next()),
            '"' => return,
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn indenting_keeps_every_token_and_the_order() {
        let json = r#"{"z": 1.50, "a":[123456789012345678901234,{}],"s":"a \" {,"} {"cut":"he"#;
        let expected = "{\n  \"z\": 1.50,\n  \"a\": [\n    123456789012345678901234,\n    {}\n  ],\n  \"s\": \"a \\\" {,\"\n}\n{\n  \"cut\": \"he";
        assert_eq!(indented(json), expected);
    }
}
