//! Clock readings.

use std::fmt;

use jiff::Timestamp;

use crate::serial::text_or_compact;

/// Wall-clock microseconds since 1970. Displays as RFC 3339 in UTC with six fraction digits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Micros(pub i64);

/// One instant on the wall clock and the monotonic clock. Only `mono`, which starts with the run, is safe to subtract.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Moment {
    pub wall: Micros,
    pub mono: u64,
}

impl Micros {
    pub fn timestamp(self) -> Timestamp {
        Timestamp::from_microsecond(self.0).unwrap_or(Timestamp::UNIX_EPOCH)
    }

    /// Reads a PROVENANCE timestamp: UTC, a real date, no leap second, at most six fraction digits.
    pub fn parse(text: &str) -> Option<Self> {
        let (whole, fraction) = text.strip_suffix('Z')?.split_at_checked(19)?;
        let shaped = whole.bytes().zip(b"0000-00-00T00:00:00").all(|(found, &shape)| match shape {
            b'0' => found.is_ascii_digit(),
            _ => found == shape,
        });
        let fraction_fits = fraction.is_empty() || (fraction.starts_with('.') && (2..=7).contains(&fraction.len()));
        if !shaped || !fraction_fits || whole.starts_with("0000") || whole.ends_with("60") {
            return None;
        }
        if !fraction.bytes().skip(1).all(|digit| digit.is_ascii_digit()) {
            return None;
        }
        let civil: jiff::civil::DateTime = text[..text.len() - 1].parse().ok()?;
        let since_epoch = civil.duration_since(jiff::civil::date(1970, 1, 1).at(0, 0, 0, 0));
        since_epoch.as_micros().try_into().ok().map(Self)
    }
}

impl From<Timestamp> for Micros {
    fn from(time: Timestamp) -> Self {
        Self(time.as_microsecond())
    }
}

impl fmt::Display for Micros {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.6}", self.timestamp())
    }
}

text_or_compact!(Micros, "a UTC timestamp", Micros::parse);
