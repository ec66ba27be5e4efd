//! One exchange in one line.

use std::fmt::Display;

use tapstone_adapters::terminal::{duration, inline, local_time, short_id, shortened};
use tapstone_analysis::WarningKind;
use tapstone_core::{Micros, Tag};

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
    /// Why some content is not in the ledger.
    pub absence: Option<&'static str>,
    pub was_stopped: bool,
    pub warnings: &'a [WarningKind],
    /// The start of its prompt, or the tool that it calls.
    pub gist: Option<String>,
}

impl Display for ExchangeLine<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let field = |text: &str, max_chars| inline(&shortened(text, max_chars));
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
        if let Some(absence) = self.absence {
            write!(f, "  ({absence})")?;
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
