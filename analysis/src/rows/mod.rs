//! The types that every question is answered in: a row of the log, its records, and the filters that choose rows.

pub(crate) mod bill;
pub(crate) mod detail;
pub(crate) mod entry;
pub(crate) mod filter;
pub(crate) mod fingerprint;
pub(crate) mod money;
pub(crate) mod notes;
pub(crate) mod period;
pub(crate) mod size;
pub(crate) mod warning;

pub use detail::{Detail, Direction, HttpMessage, unless_erased};
pub use entry::{Entry, EntryJson, Event, Exchange, Gap, Outcome, Run};
pub use filter::{BadFilter, Filter, IdStart, Pattern, StatusRange};
pub use money::Usd;
pub use period::Period;
pub use warning::{Warning, WarningKind};
