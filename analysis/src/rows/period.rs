//! Parses the times that people type for `--since` and `--until`.

use jiff::{
    Span, Timestamp, ToSpan, ZonedDateTime,
    civil::{Date, DateTime, Time},
};
use tapstone_core::Micros;

/// A span of time that includes both of its ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Period {
    pub since: Option<Micros>,
    pub until: Option<Micros>,
}

impl Period {
    /// Parses both ends. A day, minute or second counts whole, so `until` is its last microsecond. A bare time of day
    /// means its latest past occurrence for `since`, and the next occurrence after that for `until`. An error quotes
    /// the text that could not be parsed.
    pub fn parse(since: Option<&str>, until: Option<&str>, now: &ZonedDateTime) -> Result<Self, String> {
        let complaint = |text: &str| {
            format!("{text:?} is not a time; write 2h, yesterday, 14:02, 2026-12-24, \"2026-12-24 14:02\" or RFC 3339")
        };
        let latest_passed = |time: Time| if time > now.time() { now.date().yesterday().ok() } else { Some(now.date()) };
        let since = since.map(|text| read(text, now, latest_passed).ok_or_else(|| complaint(text))).transpose()?;
        let since = since.map(|(start, _)| start);
        let next = |time: Time| match &since {
            Some(since) if time < since.time() && since.date() < now.date() => since.date().tomorrow().ok(),
            Some(since) if now.date().yesterday().is_ok_and(|day| since.date() >= day) => Some(since.date()),
            _ => Some(now.date()),
        };
        let until = until.map(|text| read(text, now, next).ok_or_else(|| complaint(text))).transpose()?;
        Ok(Self { since: since.map(|start| start.timestamp().into()), until: until.map(|(_, last)| last) })
    }

    pub fn is_backwards(&self) -> bool {
        self.since.zip(self.until).is_some_and(|(since, until)| since > until)
    }

    pub fn overlaps(&self, (from, to): (Micros, Micros)) -> bool {
        self.since.is_none_or(|since| to >= since) && self.until.is_none_or(|until| from <= until)
    }
}

/// Returns the start and the last microsecond of the time that `text` names. `day_of` dates a bare time of day.
fn read(text: &str, now: &ZonedDateTime, day_of: impl Fn(Time) -> Option<Date>) -> Option<(ZonedDateTime, Micros)> {
    let text = text.trim().to_ascii_lowercase();
    let instant = |at: ZonedDateTime| Some((at.clone(), at.timestamp().into()));
    if let Ok(at) = text.parse::<Timestamp>() {
        return instant(at.to_zoned_datetime(now.time_zone().clone()));
    }
    // jiff would also read 14:02:30 as a length of time.
    let ago = if text == "now" { Some(Span::new()) } else { text.parse().ok().filter(|_| !text.contains(':')) };
    if let Some(ago) = ago {
        return instant(now.checked_sub(ago.abs()).ok()?);
    }
    let day = |text: &str| match text {
        "today" => Some(now.date()),
        "yesterday" => now.date().yesterday().ok(),
        _ => Date::strptime("%Y-%m-%d", text.replace('/', "-")).ok().filter(|date| date.year() >= 1970),
    };
    let time = |text: &str| {
        let formats = [("%H:%M", 1.minute()), ("%H:%M:%S", 1.second()), ("%H:%M:%S%.f", 1.microsecond())];
        formats.into_iter().find_map(|(format, length)| Some((Time::strptime(format, text.trim()).ok()?, length)))
    };
    let with_time = || {
        let (date, clock) = text.split_once(' ').or_else(|| text.rsplit_once('t'))?;
        time(clock).and_then(|(clock, length)| Some((day(date)?.to_datetime(clock), length)))
    };
    let (start, length): (DateTime, Span) = match (day(&text), time(&text)) {
        (Some(date), _) => (date.into(), 1.day()),
        (_, Some((clock, length))) => (day_of(clock)?.to_datetime(clock), length),
        _ => with_time()?,
    };
    let start = start.to_zoned_datetime(now.time_zone().clone()).ok()?;
    let end = Micros::from(start.checked_add(length).ok()?.timestamp());
    Some((start, Micros(end.0 - 1)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn period(since: &str, until: &str) -> Result<String, String> {
        let now: ZonedDateTime = "2026-12-26T10:30:00+02:00[+02:00]".parse().unwrap();
        let given = |text| Some(text).filter(|text: &&str| !text.is_empty());
        let Period { since, until } = Period::parse(given(since), given(until), &now)?;
        Ok([since, until]
            .into_iter()
            .flatten()
            .map(|time| time.to_string()[5..].to_owned())
            .collect::<Vec<_>>()
            .join(" "))
    }

    #[test]
    fn typed_times_mean_what_people_mean() {
        for (since, until, meant) in [
            ("2h", "5 minutes ago", "12-26T06:30:00.000000Z 12-26T08:25:00.000000Z"),
            ("3d", "now", "12-23T08:30:00.000000Z 12-26T08:30:00.000000Z"),
            ("Yesterday", "yesterday", "12-24T22:00:00.000000Z 12-25T21:59:59.999999Z"),
            ("9:02", "11:00", "12-26T07:02:00.000000Z 12-26T09:00:59.999999Z"),
            ("14:02", "14:02", "12-25T12:02:00.000000Z 12-25T12:02:59.999999Z"),
            ("23:00", "01:00:05", "12-25T21:00:00.000000Z 12-25T23:00:05.999999Z"),
            ("2026-12-01 14:02", "2026/12/02", "12-01T12:02:00.000000Z 12-02T21:59:59.999999Z"),
            ("yesterday 08:00", "2026-12-25T09:00", "12-25T06:00:00.000000Z 12-25T07:00:59.999999Z"),
            ("2026-12-01T00:00:00Z", "2026-12-01T03:00:00.5+01:00", "12-01T00:00:00.000000Z 12-01T02:00:00.500000Z"),
        ] {
            assert_eq!(period(since, until).unwrap(), meant);
        }
    }

    #[test]
    fn what_could_mean_two_things_is_refused() {
        for text in ["01/02/2026", "5", "soon", "2026-02-30", "25:00"] {
            assert!(period(text, "").unwrap_err().contains(text));
        }
    }
}
