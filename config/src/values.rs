//! Parsers for single values. Each error says what would be right.

use std::time::Duration;

use bytesize::ByteSize;

pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    let read = || text.parse::<jiff::SignedDuration>().ok()?.try_into().ok();
    match if text == "0" { Some(Duration::ZERO) } else { read() } {
        Some(duration) if duration <= Duration::from_secs(366 * 24 * 3600) => Ok(duration),
        _ => Err(format!("{text:?} is not a duration of up to a year; give a unit, as in 250ms, 30s, 15m or 2h")),
    }
}

pub(crate) fn timeout(text: &str) -> Result<Duration, String> {
    Some(duration(text)?).filter(|limit| !limit.is_zero()).ok_or("it must be more than 0; try 60s".into())
}

/// Refuses an age with a bare `m`, which could be meant as months and would then erase too soon. After days or hours,
/// as in `1h30m`, `m` means minutes.
pub fn refuse_ambiguous_age(text: &str) -> Result<(), String> {
    let age = text.trim().trim_end_matches("ago").trim();
    let number = age.strip_suffix(['m', 'M']).map(|rest| rest.rsplit(['y', 'Y', '-']).next().unwrap_or(rest).trim());
    match number.filter(|number| number.parse::<f64>().is_ok()) {
        Some(number) => Err(format!("{text:?} could be minutes or months; write {number}min or {number}mo")),
        None => Ok(()),
    }
}

/// Parses an age. A day is 24 hours, a month 30 days and a year 365.
pub(crate) fn age(text: &str) -> Result<Duration, String> {
    let read = || {
        let span: jiff::Span = text.parse().ok()?;
        let days = i64::from(span.get_years()) * 365 + i64::from(span.get_months()) * 30 + i64::from(span.get_days());
        let in_days = span.years(0).months(0).try_days(days).ok()?;
        Duration::try_from(in_days.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok()?).ok()
    };
    refuse_ambiguous_age(text)?;
    let is_sensible = |age: &Duration| (1..=100 * 365 * 24 * 3600).contains(&age.as_secs());
    read()
        .filter(is_sensible)
        .ok_or_else(|| format!("{text:?} is not a time from 1s to 100y; write it as in 12h, 30d or 1y"))
}

pub(crate) fn size(at_least: u64, at_most: u64) -> impl Fn(&str) -> Result<u64, String> {
    move |text| match text.parse() {
        Ok(ByteSize(size)) if (at_least..=at_most).contains(&size) => Ok(size),
        Ok(_) => Err(format!("{text:?} is not between {} and {}", ByteSize(at_least), ByteSize(at_most))),
        Err(_) => Err(format!("{text:?} is not a size; write bytes, or as in 512KiB or 64MiB")),
    }
}

pub(crate) fn count(text: &str) -> Result<usize, String> {
    let count = text.parse().ok().filter(|count| (1..=1_000_000).contains(count));
    count.ok_or_else(|| format!("{text:?} is not a whole number from 1 to 1000000"))
}

pub(crate) fn flag(text: &str) -> Result<bool, String> {
    match &*text.to_ascii_lowercase() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err(format!("{text:?} is neither true nor false")),
    }
}

pub(crate) fn one_of<T: Copy>(words: &[(&str, T)], text: &str) -> Result<T, String> {
    let typed = text.to_ascii_lowercase().replace(['_', ' '], "-");
    words.iter().find(|(word, _)| *word == typed).map(|(_, value)| *value).ok_or_else(|| {
        let words: Vec<&str> = words.iter().map(|(word, _)| *word).collect();
        format!("{text:?} is not known; {}", suggest(text, &words))
    })
}

/// Checks a session's name, which goes into every record of the run and so can never be erased.
pub(crate) fn session(text: &str) -> Result<String, String> {
    let fits = (1..=128).contains(&text.len()) && !text.contains(char::is_control);
    if fits { Ok(text.into()) } else { Err("a session's name is 1 to 128 bytes with no control characters".into()) }
}

/// Checks a proxy token, which must survive being part of a URL in a shell command.
pub(crate) fn token(text: &str) -> Result<String, String> {
    let fits = text.len() >= 8 && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._~".contains(&byte));
    if fits { Ok(text.into()) } else { Err("use at least 8 characters, all letters, digits or any of - . _ ~".into()) }
}

pub(crate) fn without_scheme(text: &str) -> &str {
    text.split_once("://").map_or(text, |(_, rest)| rest)
}

/// Parses a host with `*` wildcards and perhaps a port. A pasted URL gives its host.
/// Reads a host name, in which `*` stands for anything.
pub fn host_pattern(text: &str) -> Result<String, String> {
    let host = without_scheme(text).split('/').next().unwrap_or_default();
    let fits = !host.is_empty() && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._*:[]".contains(&byte));
    let fix = "write a host such as api.example.com, *.example.com or localhost:8443";
    if fits { Ok(host.to_ascii_lowercase().replace(['[', ']'], "")) } else { Err(fix.into()) }
}

pub(crate) fn nearest<'a>(typed: &str, known: &[&'a str]) -> Option<&'a str> {
    let likeness = |word: &str| strsim::jaro_winkler(&typed.to_ascii_lowercase(), word);
    known.iter().copied().filter(|word| likeness(word) > 0.8).max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}

pub(crate) fn suggest(typed: &str, known: &[&str]) -> String {
    nearest(typed, known)
        .map_or_else(|| format!("use one of {}", known.join(", ")), |word| format!("did you mean {word}?"))
}
