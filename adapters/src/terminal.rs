//! Formats text for a terminal. Everything from the traffic or a ledger is printed through this module, which masks
//! secrets and escapes control characters.

use std::{
    io::{self, Write},
    sync::LazyLock,
};

use jiff::tz::TimeZone;
use serde::Serialize;
use tapstone_core::{Micros, Tag};
use unicode_width::UnicodeWidthStr;

use crate::secrets::{MAX_SECRET_LEN, redactor};

static ZONE: LazyLock<TimeZone> = LazyLock::new(TimeZone::system);

/// Returns whether `ch` is a control character, or reorders or breaks a line.
fn is_harmful(ch: char) -> bool {
    ch.is_control()
        || matches!(ch, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escaped(text: &str, allowed: &[char], escape: impl Fn(char) -> String) -> String {
    let mut safe = String::with_capacity(text.len());
    for ch in text.chars() {
        if is_harmful(ch) && !allowed.contains(&ch) { safe += &escape(ch) } else { safe.push(ch) }
    }
    safe
}

/// Returns `text` masked and escaped, so that it is safe to print within one line.
pub fn inline(text: &str) -> String {
    escaped(&redactor().text(text), &[], |ch| ch.escape_default().to_string())
}

/// Returns `text` masked and escaped, but keeps its line breaks and tabs.
pub fn lines(text: &str) -> String {
    escaped(&redactor().text(text).replace("\r\n", "\n"), &['\n', '\t'], |ch| ch.escape_default().to_string())
}

/// Writes `text` indented, so that nothing in it can pass for one of tapstone's headings.
pub fn block(out: &mut dyn Write, text: &str) -> io::Result<()> {
    for line in redactor().text(text).lines() {
        out.write_all(if line.is_empty() { b"" } else { b"  " })?;
        write_escaped(out, line, &['\t'], |out, ch| write!(out, "{}", ch.escape_default()))?;
        out.write_all(b"\n")?;
    }
    Ok(())
}

fn write_escaped<W: Write + ?Sized>(
    out: &mut W,
    text: &str,
    allowed: &[char],
    escape: impl Fn(&mut W, char) -> io::Result<()>,
) -> io::Result<()> {
    let mut written = 0;
    for (at, ch) in text.char_indices().filter(|(_, ch)| is_harmful(*ch) && !allowed.contains(ch)) {
        out.write_all(&text.as_bytes()[written..at])?;
        escape(out, ch)?;
        written = at + ch.len_utf8();
    }
    out.write_all(&text.as_bytes()[written..])
}

/// A writer that keeps the first `limit` bytes and discards the rest.
pub struct Capped {
    bytes: Vec<u8>,
    limit: usize,
}

impl Capped {
    pub fn new(limit: usize) -> Self {
        Self { bytes: Vec::new(), limit }
    }

    pub fn is_cut(&self) -> bool {
        self.bytes.len() == self.limit
    }

    pub fn into_text(self) -> String {
        String::from_utf8_lossy(&self.bytes).into_owned()
    }
}

impl Write for Capped {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.bytes.extend_from_slice(&bytes[..bytes.len().min(self.limit - self.bytes.len())]);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn shortened(text: &str, max_chars: usize) -> String {
    if text.len() <= max_chars {
        return text.into();
    }
    // Mask before cutting, because half a key would not be recognised.
    let scanned = text.char_indices().nth(max_chars + MAX_SECRET_LEN).map_or(text, |(end, _)| &text[..end]);
    let masked = redactor().text(scanned);
    let end = masked.char_indices().nth(max_chars).map_or(masked.len(), |(end, _)| end);
    format!("{}{}", &masked[..end], if end < masked.len() || scanned.len() < text.len() { "…" } else { "" })
}

/// Writes `value` as one line of JSON, with secrets masked. The extra escapes change no value.
pub fn json(out: &mut dyn Write, value: &impl Serialize) -> io::Result<()> {
    json_within_line(out, value)?;
    writeln!(out)
}

pub fn json_within_line(out: &mut dyn Write, value: &impl Serialize) -> io::Result<()> {
    let mut json = Vec::new();
    value.serialize(&mut serde_json::Serializer::with_formatter(&mut json, ForTerminal))?;
    out.write_all(&redactor().bytes(&json))
}

/// Compact JSON that also escapes the harmful characters which JSON would let stand.
struct ForTerminal;

impl serde_json::ser::Formatter for ForTerminal {
    fn write_string_fragment<W: Write + ?Sized>(&mut self, out: &mut W, fragment: &str) -> io::Result<()> {
        write_escaped(out, fragment, &[], |out, ch| write!(out, "\\u{:04x}", u32::from(ch)))
    }
}

/// Returns a prefix of `id` that is unique in all but the largest ledgers.
pub fn short_id(id: Tag) -> String {
    id.to_string()[..8].into()
}

pub fn local_time(time: Micros) -> String {
    ZONE.to_datetime(time.timestamp()).strftime("%Y-%m-%d %H:%M:%S").to_string()
}

pub fn duration(micros: u64) -> String {
    match micros {
        ..9_950 => format!("{:.1} ms", micros as f64 / 1e3),
        9_950..999_500 => format!("{:.0} ms", micros as f64 / 1e3),
        _ => format!("{:.1} s", micros as f64 / 1e6),
    }
}

pub fn count(count: u64, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}

/// Writes rows with their columns lined up. The first column and the columns in `left` are left-aligned.
pub fn table(out: &mut dyn Write, rows: &[Vec<String>], left: &[usize]) -> io::Result<()> {
    let columns = rows.first().map_or(0, Vec::len);
    let width = |column: usize| rows.iter().map(|row| row[column].width()).max().unwrap_or(0);
    let widths: Vec<usize> = (0..columns).map(width).collect();
    for row in rows {
        let cell = |(column, (cell, width)): (usize, (&String, &usize))| {
            let padding = " ".repeat(width - cell.width());
            if column == 0 || left.contains(&column) { format!("{cell}{padding}") } else { padding + cell }
        };
        writeln!(out, "{}", row.iter().zip(&widths).enumerate().map(cell).collect::<Vec<_>>().join("  ").trim_end())?;
    }
    Ok(())
}

pub fn shell_word(text: &str) -> String {
    shell_bytes(text.as_bytes())
}

/// Quotes `bytes` as one word for a POSIX shell. The word has exactly this value, and is safe to print.
pub fn shell_bytes(bytes: &[u8]) -> String {
    if !bytes.is_empty() && bytes.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_./:@%+,".contains(byte)) {
        return String::from_utf8_lossy(bytes).into_owned();
    }
    let printed = |bytes: &[u8]| {
        format!("'\"$(printf '{}')\"'", bytes.iter().map(|byte| format!("\\{byte:03o}")).collect::<String>())
    };
    let quoted = bytes.utf8_chunks().map(|chunk| {
        let valid = escaped(&chunk.valid().replace('\'', r"'\''"), &['\n'], |ch| printed(ch.to_string().as_bytes()));
        if chunk.invalid().is_empty() { valid } else { valid + &printed(chunk.invalid()) }
    });
    format!("'{}'", quoted.collect::<String>())
}

pub fn field(out: &mut dyn Write, name: &str, parts: impl IntoIterator<Item = Option<String>>) -> io::Result<()> {
    let parts: Vec<String> = parts.into_iter().flatten().collect();
    if !parts.is_empty() {
        writeln!(out, "{name:<9} {}", inline(&parts.join(", ")))?;
    }
    Ok(())
}
