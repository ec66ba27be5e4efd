//! The options of an allowed-signers line. A line with an unknown option trusts no key.

use jiff::{Span, Timestamp, civil::Date, tz::TimeZone};

use super::signer::Refusal;

#[derive(Default)]
pub(super) struct LineOptions {
    is_authority: bool,
    pub namespaces: Option<String>,
    valid_after: Option<Timestamp>,
    valid_before: Option<Timestamp>,
}

impl LineOptions {
    /// Parses comma-separated options. Names are case-insensitive, and values are always quoted.
    pub fn parse(mut text: &str) -> Result<Self, Refusal> {
        let mut options = Self::default();
        loop {
            if take_name(&mut text, "cert-authority") {
                options.is_authority = true;
            } else if take_name(&mut text, "namespaces=") {
                set_once(&mut options.namespaces, take_quoted(&mut text)?)?;
            } else if take_name(&mut text, "valid-after=") {
                set_once(&mut options.valid_after, time(&take_quoted(&mut text)?).ok_or(Refusal::BadTime)?)?;
            } else if take_name(&mut text, "valid-before=") {
                set_once(&mut options.valid_before, time(&take_quoted(&mut text)?).ok_or(Refusal::BadTime)?)?;
            }
            if text.is_empty() {
                return Ok(options);
            }
            text = text.strip_prefix(',').filter(|rest| !rest.is_empty()).ok_or(Refusal::BadOption)?;
        }
    }

    pub fn allow_use_at(&self, now: Timestamp) -> Result<(), Refusal> {
        if self.is_authority {
            return Err(Refusal::Authority);
        }
        let has_begun = self.valid_after.is_none_or(|from| from <= now);
        let has_expired = self.valid_before.is_some_and(|until| until < now);
        if has_begun && !has_expired { Ok(()) } else { Err(Refusal::OutOfDate) }
    }
}

fn set_once<T>(option: &mut Option<T>, value: T) -> Result<(), Refusal> {
    match option.replace(value) {
        Some(_) => Err(Refusal::BadOption),
        None => Ok(()),
    }
}

fn take_name(text: &mut &str, name: &str) -> bool {
    match text.split_at_checked(name.len()) {
        Some((start, rest)) if start.eq_ignore_ascii_case(name) => {
            *text = rest;
            true
        }
        _ => false,
    }
}

/// Takes a quoted value from the start of `text`. The only escape is a backslash before a quotation mark.
fn take_quoted(text: &mut &str) -> Result<String, Refusal> {
    let inside = text.strip_prefix('"').ok_or(Refusal::Unquoted)?;
    let mut marks = inside.match_indices('"').map(|(at, _)| at);
    let end = marks.find(|&at| !inside[..at].ends_with('\\')).ok_or(Refusal::Unquoted)?;
    *text = &inside[end + 1..];
    Ok(inside[..end].replace("\\\"", "\""))
}

/// Parses `YYYYMMDD[HHMM[SS]]` after 1970, in local time unless `Z` or `UTC` follows.
fn time(text: &str) -> Option<Timestamp> {
    let text = text.to_ascii_uppercase();
    let (digits, zone) = match text.strip_suffix('Z').or(text.strip_suffix("UTC")) {
        Some(digits) => (digits, TimeZone::UTC),
        None => (&*text, TimeZone::system()),
    };
    if ![8, 12, 14].contains(&digits.len()) || !digits.bytes().all(|digit| digit.is_ascii_digit()) {
        return None;
    }
    let digits = format!("{digits:0<14}");
    let field = |at: usize, least: i8, most: i8| digits[at..at + 2].parse().ok().filter(|n| (least..=most).contains(n));
    // As in C's strptime, any month takes days up to 31 and any minute two leap seconds, which then carry over.
    let month = Date::new(digits[..4].parse().ok()?, field(4, 1, 12)?, 1).ok()?;
    let into_month = Span::new()
        .days(field(6, 1, 31)? - 1)
        .hours(field(8, 0, 23)?)
        .minutes(field(10, 0, 59)?)
        .seconds(field(12, 0, 61)?);
    let civil = month.at(0, 0, 0, 0).checked_add(into_month).ok()?;
    // The last hours of the year 9999, a common way to write "never", lie just past the largest timestamp.
    let time = zone.to_timestamp(civil).unwrap_or(if civil.year() == 9999 { Timestamp::MAX } else { Timestamp::MIN });
    (time > Timestamp::UNIX_EPOCH).then_some(time)
}
