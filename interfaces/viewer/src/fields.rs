//! Formatting JSON for reading. The server does this, because JavaScript would round a long recorded number.

use serde::Serialize;
use serde_json::Value;

const MAX_FIELDS: usize = 200;
/// Indenting can make a text many times longer, so a longer one is left as it is.
const MAX_INDENTED_BYTES: usize = 256 << 10;
/// Deeper levels are indented no further.
const MAX_INDENT_DEPTH: usize = 16;

#[derive(Debug, PartialEq, Serialize)]
pub(crate) struct Field {
    /// The path to the value, such as `edits[0].text`. It is empty for the whole value.
    pub name: String,
    /// A string as itself, and anything else as JSON.
    pub text: String,
}

/// Returns a field for each member of an object. A member that holds multi-line strings is split further, so that each
/// such string is a field of its own.
pub(crate) fn of(value: &Value) -> Vec<Field> {
    let mut fields = Vec::new();
    if add(&mut fields, String::new(), value).is_none() {
        fields = vec![Field { name: String::new(), text: to_json_text(value) }];
    }
    fields
}

/// Adds the fields of `value`. Returns `None` if there are too many, or a name is too long.
fn add(fields: &mut Vec<Field>, name: String, value: &Value) -> Option<()> {
    const MAX_NAME_BYTES: usize = 1000;
    if fields.len() == MAX_FIELDS || name.len() > MAX_NAME_BYTES {
        return None;
    }
    match value {
        Value::Object(members) if name.is_empty() || has_lines(value) => {
            let dot = if name.is_empty() { "" } else { "." };
            // The members' original order is not known. Multi-line members go last, and `old…` goes before its
            // replacement.
            let mut members = Vec::from_iter(members);
            members.sort_by_cached_key(|(key, member)| (has_lines(member), !key.starts_with("old")));
            members.into_iter().try_for_each(|(key, member)| add(fields, format!("{name}{dot}{key}"), member))?;
        }
        Value::Array(items) if has_lines(value) => {
            items.iter().enumerate().try_for_each(|(at, item)| add(fields, format!("{name}[{at}]"), item))?;
        }
        Value::String(text) if !text.is_empty() => fields.push(Field { name, text: text.clone() }),
        other => fields.push(Field { name, text: to_json_text(other) }),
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

/// Returns a value as JSON, on one line if that is short.
pub(crate) fn to_json_text(value: &Value) -> String {
    const LINE_WIDTH: usize = 80;
    let json = value.to_string();
    if (LINE_WIDTH..MAX_INDENTED_BYTES).contains(&json.len()) { indented(&json) } else { json }
}

/// Indents JSON. Only the whitespace between tokens changes, so `json` may be cut short or hold several documents.
pub(crate) fn indented(json: &str) -> String {
    let mut out = String::with_capacity(json.len());
    let mut depth = 0usize;
    let mut chars = json.chars();
    let mut previous = ' ';
    while let Some(c) = chars.next() {
        if c.is_ascii_whitespace() {
            continue;
        }
        let is_closing = matches!(c, '}' | ']');
        let follows_opening = matches!(previous, '{' | '[');
        let follows_document = depth == 0 && !out.is_empty();
        depth = depth.saturating_sub(is_closing.into());
        if is_closing != follows_opening || previous == ',' || follows_document {
            out.push('\n');
            out.extend(std::iter::repeat_n("  ", depth.min(MAX_INDENT_DEPTH)));
        }
        out.push(c);
        match c {
            '{' | '[' => depth += 1,
            ':' => out.push(' '),
            '"' => copy_string(&mut chars, &mut out),
            _ => {}
        }
        previous = c;
    }
    out
}

/// Copies the rest of a string, with its closing quote.
fn copy_string(chars: &mut impl Iterator<Item = char>, out: &mut String) {
    while let Some(c) = chars.next() {
        out.push(c);
        match c {
            '\\' => out.extend(chars.next()),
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
