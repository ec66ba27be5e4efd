//! JSON as Python's `json.dumps(sort_keys=True, separators=(",", ":"), ensure_ascii=False)` writes it.

use std::{borrow::Cow, collections::BTreeMap};

use serde::Deserialize;
use serde_json::value::RawValue;

/// Python's JSON parser gives up at about this depth.
const MAX_DEPTH: usize = 990;
const MAX_INTEGER_DIGITS: usize = 4300;

/// An object's members, kept as text because a `Value` would lose big integers. The last of two equal keys wins.
pub(crate) type Members<'a> = BTreeMap<Key<'a>, &'a RawValue>;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub(crate) struct Key<'a>(#[serde(borrow)] pub Cow<'a, str>);

impl std::borrow::Borrow<str> for Key<'_> {
    fn borrow(&self) -> &str {
        &self.0
    }
}

enum WriteStep<'a> {
    Text(&'static str),
    Key(Cow<'a, str>),
    Value(&'a RawValue, usize),
}

/// Returns the canonical JSON of an object, or `None` if Python could not read or hash the object. An explicit stack
/// replaces recursion, so that deep nesting cannot overflow the thread's stack.
pub(crate) fn object<'a>(members: impl DoubleEndedIterator<Item = (Cow<'a, str>, &'a RawValue)>) -> Option<Vec<u8>> {
    let mut out = Vec::with_capacity(512);
    let mut steps = Vec::new();
    push(&mut steps, ["{", "}"], members.map(|(key, value)| (Some(key), value)), 1);
    while let Some(step) = steps.pop() {
        let (text, depth) = match step {
            WriteStep::Value(value, depth) => (value.get(), depth + 1),
            WriteStep::Text(text) => (text, 0),
            WriteStep::Key(key) => {
                serde_json::to_writer(&mut out, &key).ok()?;
                (":", 0)
            }
        };
        match text.as_bytes()[0] {
            _ if depth > MAX_DEPTH => return None,
            b'{' if depth > 0 => {
                let members = serde_json::from_str::<Members<'_>>(text).ok()?;
                push(&mut steps, ["{", "}"], members.into_iter().map(|(key, value)| (Some(key.0), value)), depth);
            }
            b'[' if depth > 0 => push(
                &mut steps,
                ["[", "]"],
                serde_json::from_str::<Vec<&RawValue>>(text).ok()?.into_iter().map(|item| (None, item)),
                depth,
            ),
            b'"' if text.contains('\\') => {
                serde_json::to_writer(&mut out, &serde_json::from_str::<String>(text).ok()?).ok()?
            }
            b'-' | b'0'..=b'9' => out.extend(number(text)?.bytes()),
            _ => out.extend_from_slice(text.as_bytes()),
        }
    }
    Some(out)
}

fn push<'a>(
    steps: &mut Vec<WriteStep<'a>>,
    [open, close]: [&'static str; 2],
    items: impl DoubleEndedIterator<Item = (Option<Cow<'a, str>>, &'a RawValue)>,
    depth: usize,
) {
    steps.push(WriteStep::Text(close));
    for (n, (key, value)) in items.rev().enumerate() {
        if n > 0 {
            steps.push(WriteStep::Text(","));
        }
        steps.push(WriteStep::Value(value, depth));
        steps.extend(key.map(WriteStep::Key));
    }
    steps.push(WriteStep::Text(open));
}

fn number(text: &str) -> Option<Cow<'_, str>> {
    if !text.contains(['.', 'e', 'E']) {
        return (text.trim_start_matches('-').len() <= MAX_INTEGER_DIGITS)
            .then_some(if text == "-0" { "0" } else { text }.into());
    }
    // serde_json picks the same shortest digits as Python, ties included. Only their layout differs.
    let value: f64 = text.parse().ok()?;
    let shortest = serde_json::Number::from_f64(value.abs())?.to_string();
    let (mantissa, power) = shortest.split_once('e').unwrap_or((&shortest, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let all = format!("{whole}{fraction}");
    let digits = all.trim_matches('0');
    let leading_zeros = all.len() - all.trim_start_matches('0').len();
    let power = power.parse::<i32>().ok()? + whole.len() as i32 - leading_zeros as i32 - 1;
    let laid_out = match usize::try_from(power + 1) {
        _ if digits.is_empty() => "0.0".into(),
        _ if !(-4..16).contains(&power) => {
            format!("{}{}{}e{power:+03}", &digits[..1], if digits.len() > 1 { "." } else { "" }, &digits[1..])
        }
        Ok(0) | Err(_) => format!("0.{}{digits}", "0".repeat((-power - 1) as usize)),
        Ok(point) if point >= digits.len() => format!("{digits:0<point$}.0"),
        Ok(point) => format!("{}.{}", &digits[..point], &digits[point..]),
    };
    Some(format!("{}{laid_out}", if value.is_sign_negative() { "-" } else { "" }).into())
}

#[cfg(test)]
mod tests {
    #[test]
    fn numbers_are_written_as_python_writes_them() {
        let cases = "1E16=1e+16 1e15=1000000000000000.0 0.0000001=1e-07 0.0001=0.0001 -0=0 -0.0=-0.0 1.50=1.5 12.5e1=125.0 \
                     5e-324=5e-324 1e-400=0.0 1125899906842624.25=1125899906842624.2 1.25e100=1.25e+100 \
                     18446744073709551616=18446744073709551616";
        for (written, expected) in cases.split(' ').filter_map(|case| case.split_once('=')) {
            assert_eq!(super::number(written).unwrap(), expected);
        }
        assert_eq!(super::number("1e999"), None);
    }
}
