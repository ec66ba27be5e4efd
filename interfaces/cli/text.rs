//! Text for a terminal. Whatever came from the traffic or a ledger goes through here, has its secrets masked, and
//! stays text.

use std::{
    fmt::Display,
    io::{self, Write},
    sync::LazyLock,
};

use jiff::tz::TimeZone;
use serde::Serialize;
use tapstone_adapters::secrets::LONGEST_SECRET;
use tapstone_analysis::{WarningKind, redactor};
use tapstone_core::{Micros, Tag};

use crate::text;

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

/// Prints a message for stderr, where a failure to write is of no consequence.
pub fn note(message: impl Display) {
    let _ = writeln!(io::stderr(), "{}", noted(message));
}

pub fn noted(message: impl Display) -> String {
    format!("tapstone: {}", lines(message.to_string().trim_end()))
}

pub fn warn(message: impl Display) {
    note(format_args!("warning: {message}"));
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
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<usize> = (0..columns).map(width).collect();
    for row in rows {
        let cell = |(column, (cell, width)): (usize, (&String, &usize))| match column == 0 || left.contains(&column) {
            true => format!("{cell:<width$}"),
            false => format!("{cell:>width$}"),
        };
        writeln!(out, "{}", row.iter().zip(&widths).enumerate().map(cell).collect::<Vec<_>>().join("  ").trim_end())?;
    }
    Ok(())
}

/// What `serve` and `log` say about an exchange.
pub struct ExchangeLine<'a> {
    pub id: Tag,
    pub time: Micros,
    pub status: Option<u16>,
    pub duration_micros: Option<u64>,
    pub method: Option<&'a str>,
    pub url: &'a str,
    pub model: Option<&'a str>,
    pub tokens: (Option<u64>, Option<u64>),
    pub failure: Option<&'a str>,
    pub is_open: bool,
    pub is_erased: bool,
    pub was_stopped: bool,
    pub warnings: &'a [WarningKind],
    /// The start of its prompt, or the tool that it calls.
    pub gist: Option<String>,
}

impl Display for ExchangeLine<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let field = |text: &str, letters| inline(&shortened(text, letters));
        let status = self.status.map_or("-".into(), |status| status.to_string());
        let took = self.duration_micros.map_or("-".into(), duration);
        write!(f, "{}  {}  {status:>3}  {took:>7}", short_id(self.id), local_time(self.time))?;
        write!(f, "  {} {}", field(self.method.unwrap_or("(unparsed)"), 32), field(self.url, 160))?;
        if let Some(model) = self.model {
            write!(f, "  {}", field(model, 60))?;
        }
        match self.tokens {
            (Some(input), Some(output)) => write!(f, "  {input} in, {output} out")?,
            (Some(input), None) => write!(f, "  {input} in")?,
            (None, Some(output)) => write!(f, "  {output} out")?,
            (None, None) => {}
        }
        if self.is_erased {
            write!(f, "  (erased)")?;
        }
        if let Some(gist) = &self.gist {
            write!(f, "  {}", inline(gist))?;
        }
        if !self.warnings.is_empty() {
            write!(f, "  WARNING: {}", Vec::from_iter(self.warnings.iter().map(|kind| kind.word())).join(", "))?;
        }
        match self.failure {
            Some(failure) if self.was_stopped => write!(f, "  STOPPED by the client: {}", field(failure, 300)),
            Some(failure) => write!(f, "  FAILED: {}", field(failure, 300)),
            None if self.is_open => write!(f, "  (open)"),
            None => Ok(()),
        }
    }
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

pub fn field(out: &mut dyn Write, name: &str, parts: impl IntoIterator<Item = Option<String>>) -> anyhow::Result<()> {
    let parts: Vec<String> = parts.into_iter().flatten().collect();
    if !parts.is_empty() {
        writeln!(out, "{name:<9} {}", text::inline(&parts.join(", ")))?;
    }
    Ok(())
}
