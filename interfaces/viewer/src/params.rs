//! The query parameters of a request from the page.

use std::collections::HashMap;

use jiff::{
    Timestamp,
    tz::{Offset, TimeZone},
};
use tapstone_analysis::{BadFilter, Direction, Filter, Period, Terms};

use crate::Error;

#[derive(Default)]
pub(crate) struct QueryParams(HashMap<String, String>);

impl QueryParams {
    pub fn parse(query: &str) -> Self {
        Self(form_urlencoded::parse(query.as_bytes()).into_owned().collect())
    }

    pub fn text(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    pub fn number(&self, name: &str) -> Option<u64> {
        self.text(name).parse().ok().filter(|number| *number < 1 << 53)
    }

    pub fn direction(&self) -> Direction {
        if self.text("side") == "request" { Direction::Request } else { Direction::Response }
    }

    pub fn terms(&self) -> Option<Terms> {
        Terms::new(&[self.text("text").into()])
    }

    /// Returns the browser's time zone, in which the page shows times. It is found by name, or else by offset.
    pub fn zone(&self) -> TimeZone {
        let by_offset = || Some(TimeZone::fixed(Offset::from_seconds(self.text("offset_seconds").parse().ok()?).ok()?));
        TimeZone::get(self.text("zone")).ok().or_else(by_offset).unwrap_or_else(TimeZone::system)
    }

    pub fn filter(&self) -> Result<Filter, Error> {
        let pairs = self.0.iter().map(|(name, value)| (&**name, &**value));
        let without_times = pairs.filter(|(name, _)| !["since", "until"].contains(name));
        let mut filter = Filter::from_pairs(without_times).map_err(Error::Refused)?;
        let given = |name| Some(self.text(name)).filter(|text| !text.trim().is_empty());
        let now = Timestamp::now().to_zoned_datetime(self.zone());
        filter.period = Period::parse(given("since"), given("until"), &now).map_err(Error::Refused)?;
        if filter.period.is_backwards() {
            return Err(Error::Refused(BadFilter::Backwards.to_string()));
        }
        filter.before = self.number("before");
        Ok(filter)
    }
}
