//! RFC 3339 times, as provtrail accepts them.

use jiff::civil::{DateTime, date};
use tapstone_core::Micros;

pub(crate) fn parse(text: &str) -> Option<Micros> {
    let (whole, rest) = text.strip_suffix('\n').unwrap_or(text).split_at_checked(19)?;
    let (fraction, zone) = rest.split_at(rest.find(['Z', 'z', '+', '-'])?);
    let [year, month, day, hour, minute, second] = numbers(&whole.replace('t', "T"), "0000-00-00T00:00:00")?;
    let digits = if fraction.is_empty() { "0" } else { fraction.strip_prefix('.')? };
    let is_number = !digits.is_empty() && digits.bytes().all(|digit| digit.is_ascii_digit());
    let micros: i64 = is_number.then(|| format!("{digits:0<6.6}"))?.parse().ok()?;
    let offset = match zone.split_at(1) {
        ("Z" | "z", "") => 0,
        (sign @ ("+" | "-"), offset) => {
            let [hours, minutes] = numbers(offset, "00:00").filter(|&[hours, minutes]| hours < 24 && minutes < 60)?;
            i64::from(hours * 60 + minutes) * if sign == "+" { 60_000_000 } else { -60_000_000 }
        }
        _ => return None,
    };
    let second = if second == 60 { 59 } else { second };
    let civil = DateTime::new(year, month as i8, day as i8, hour as i8, minute as i8, second as i8, 0)
        .ok()
        .filter(|_| year > 0)?;
    Some(Micros(civil.duration_since(date(1970, 1, 1).at(0, 0, 0, 0)).as_micros() as i64 + micros - offset))
}

/// Returns the numbers in `text`, if `text` matches `shape`. A 0 in `shape` stands for any digit.
fn numbers<const N: usize>(text: &str, shape: &str) -> Option<[i16; N]> {
    let fits = text.len() == shape.len()
        && text
            .bytes()
            .zip(shape.bytes())
            .all(|(found, wanted)| if wanted == b'0' { found.is_ascii_digit() } else { found == wanted });
    let mut numbers = fits.then(|| text.split(|ch: char| !ch.is_ascii_digit()))?;
    Some(std::array::from_fn(|_| numbers.next().and_then(|digits| digits.parse().ok()).unwrap_or(0)))
}

/// Returns the time in whole seconds, as provtrail writes them.
pub(crate) fn now() -> String {
    jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}
