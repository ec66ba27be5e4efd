//! The types that all other layers share. An [`Entry`] is one row of the log, and is usually an [`Exchange`]. A
//! [`Detail`] is an entry with its records, and a [`Filter`] chooses entries. The rest is what a row holds: costs,
//! warnings, and the notes and token estimates that `derive` works with. Nothing here touches the disk.

mod bill;
mod cache;
mod detail;
mod entry;
mod exchange;
mod filter;
mod fingerprint;
mod money;
mod notes;
mod period;
mod tokens;
mod warning;

pub(crate) use bill::Bill;
pub use cache::{CacheTotals, Difference, MissCause, Waste};
pub(crate) use detail::stream_part;
pub use detail::{Detail, Direction, HttpMessage, unless_damaged, unless_erased};
pub use entry::{Entry, EntryJson, Event, Gap, Run};
pub use exchange::{Exchange, Outcome};
pub use filter::{BadFilter, Filter, IdPrefix, Pattern, StatusRange};
pub(crate) use filter::{Match, app_name};
pub(crate) use fingerprint::Fingerprint;
pub use money::Usd;
pub(crate) use notes::{CacheTrace, LinkTrace, Notes, PreviousPrompt, Prompt};
pub use period::Period;
pub(crate) use tokens::{Estimate, Sample, TextSize, TokenEstimator};
pub use warning::{Warning, WarningKind, mute_warnings};
