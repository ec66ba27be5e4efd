//! Text for a terminal. Whatever came from the traffic or a ledger goes through here, has its secrets masked, and
//! stays text.

use std::{
    io::{self, Write},
    sync::LazyLock,
};

use jiff::tz::TimeZone;
use serde::Serialize;
use tapstone_core::{Micros, Tag};
use unicode_width::UnicodeWidthStr;

use crate::secrets::{LONGEST_SECRET, redactor};

static ZONE: LazyLock<TimeZone> = LazyLock::new(TimeZone::system);

/// Control characters, and those that reorder or break a line.
fn is_harmful(letter: char) -> bool {
    letter.is_control()
        || matches!(letter, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escaped(text: &str, allowed: &[char], escape: impl Fn(char) -> String) -> String {
    let mut safe = String::with_capacity(text.len());
    for letter in text.chars() {
        if is_harmful(letter) && !allowed.contains(&letter) { safe += &escape(letter) } else { safe.push(letter) }
    }
    safe
}

/// Safe to print within one line.
pub fn inline(text: &str) -> String {
    escaped(&redactor().text(text), &[], |letter| letter.escape_default().to_string())
}

/// Safe to print, with its line breaks and tabs.
pub fn lines(text: &str) -> String {
    escaped(&redactor().text(text).replace("\r\n", "\n"), &['\n', '\t'], |letter| letter.escape_default().to_string())
}

/// Writes `text` indented, so that nothing in it can pass for a heading of ours.
pub fn block(out: &mut dyn Write, text: &str) -> io::Result<()> {
    for line in redactor().text(text).lines() {
        out.write_all(if line.is_empty() { b"" } else { b"  " })?;
        write_escaped(out, line, &['\t'], |out, letter| write!(out, "{}", letter.escape_default()))?;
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
    for (at, letter) in text.char_indices().filter(|(_, letter)| is_harmful(*letter) && !allowed.contains(letter)) {
        out.write_all(&text.as_bytes()[written..at])?;
        escape(out, letter)?;
        written = at + letter.len_utf8();
    }
    out.write_all(&text.as_bytes()[written..])
}

/// Keeps the start of what is written to it, and passes over the rest.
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

pub fn shortened(text: &str, letters: usize) -> String {
    if text.len() <= letters {
        return text.into();
    }
    // Half a key would no longer be recognised.
    let scanned = text.char_indices().nth(letters + LONGEST_SECRET).map_or(text, |(end, _)| &text[..end]);
    let masked = redactor().text(scanned);
    let end = masked.char_indices().nth(letters).map_or(masked.len(), |(end, _)| end);
    format!("{}{}", &masked[..end], if end < masked.len() || scanned.len() < text.len() { "…" } else { "" })
}

/// One line of JSON. The escapes that it adds change no value.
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
        write_escaped(out, fragment, &[], |out, letter| write!(out, "\\u{:04x}", u32::from(letter)))
    }
}

/// Enough of an id to be unique in all but the largest ledgers.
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

/// Writes rows with their columns lined up. The first column and any of `left` are set to the left.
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

/// One word for a POSIX shell with exactly this value, and safe to print.
pub fn shell_bytes(bytes: &[u8]) -> String {
    if !bytes.is_empty() && bytes.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_./:@%+,".contains(byte)) {
        return String::from_utf8_lossy(bytes).into_owned();
    }
    let printed = |bytes: &[u8]| {
        format!("'\"$(printf '{}')\"'", bytes.iter().map(|byte| format!("\\{byte:03o}")).collect::<String>())
    };
    let quoted = bytes.utf8_chunks().map(|chunk| {
        let valid =
            escaped(&chunk.valid().replace('\'', r"'\''"), &['\n'], |letter| printed(letter.to_string().as_bytes()));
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
