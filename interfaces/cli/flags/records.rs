//! `--records FIRST..LAST`.

use std::ops::RangeInclusive;

pub fn parse(typed: &str) -> Result<RangeInclusive<u64>, &'static str> {
    let number = |text: &str, otherwise| if text.is_empty() { Some(otherwise) } else { text.trim().parse().ok() };
    let range = typed
        .split_once("..")
        .or(typed.split_once(['-', ':']))
        .and_then(|(first, last)| Some(number(first, 1)?..=number(last, u64::MAX)?));
    range.filter(|range| !range.is_empty()).ok_or("write two record numbers, as in 1..250")
}
