//! An amount of dollars, held exactly.

use std::{fmt, ops::Add, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

const UNITS_IN_A_DOLLAR: f64 = 1e15;

/// An amount of US dollars, held as an integer so that sums are exact.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Usd(u128);

impl Usd {
    /// Returns `None` if `dollars` is negative, not a number, or 10^15 or more.
    pub fn new(dollars: f64) -> Option<Self> {
        (0.0..1e15).contains(&dollars).then(|| Self((dollars * UNITS_IN_A_DOLLAR).round() as u128))
    }

    pub fn dollars(self) -> f64 {
        self.0 as f64 / UNITS_IN_A_DOLLAR
    }

    pub(crate) fn times(self, count: u64) -> Self {
        Self(self.0.saturating_mul(count.into()))
    }

    /// Multiplies by `factor`, rounded to six decimal places so that a factor of one changes nothing.
    pub(crate) fn scaled(self, factor: f64) -> Self {
        Self(self.0.saturating_mul((factor * 1e6).round() as u128) / 1_000_000)
    }
}

impl Add for Usd {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

/// Writes enough digits that a small amount does not look like zero.
impl fmt::Display for Usd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dollars = self.dollars();
        let digits = if dollars == 0.0 || dollars >= 1.0 { 2 } else { (2.0 - dollars.log10().floor()) as usize };
        write!(f, "${dollars:.digits$}")
    }
}

impl FromStr for Usd {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = text.trim().trim_start_matches('$').parse().ok();
        number.and_then(Self::new).ok_or("write US dollars with a point, as in 0.50")
    }
}

impl Serialize for Usd {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(self.dollars())
    }
}

impl<'de> Deserialize<'de> for Usd {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::new(f64::deserialize(deserializer)?).ok_or_else(|| serde::de::Error::custom("it is no amount of dollars"))
    }
}
