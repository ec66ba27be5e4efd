//! The one read model behind every interface.
//!
//! A [`Reader`] answers from the ledger through an SQLite index in `cache/`. The index only says where things are and
//! what the lines say; it catches up when it is used, is rebuilt when it is lost or damaged, and is never evidence.
//! Content always comes from the ledger, and is hashed again on the way.

mod catch_up;
mod changes;
mod check;
mod content;
mod describe;
mod detail;
mod entry;
mod erasing;
mod filter;
mod index;
mod passages;
mod reader;
mod scan;
mod search;
mod socket;
mod sources;
mod stats;
mod text;
mod turns;
mod when;

pub use changes::{Change, changes};
pub use check::{Assertion, Finding, Gate, State};
pub use describe::event_json;
pub use detail::{Detail, Message, Side, unless_erased};
pub use entry::{Entry, Event, Exchange, Gap, Outcome, Run};
pub use erasing::{Doomed, Plan};
pub use filter::{Filter, Pattern, StatusRange};
pub use reader::{Follower, Progress, Reader};
pub use search::{Hit, Terms};
pub use socket::SocketMessage;
pub use sources::{Fetch, Source};
pub use stats::{Group, GroupBy, Spread, Stats};
use tapstone_core::Id;
pub use text::json_spellings;
pub use when::Period;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(transparent)]
    Store(#[from] tapstone_store::Error),
    #[error("the index failed: {0}. It is disposable: delete the ledger's cache folder and try again")]
    Index(#[from] rusqlite::Error),
    #[error("the index does not agree with the ledger; run `tapstone verify`")]
    Stale,
    #[error("artifact {0} is not in the ledger; run `tapstone verify`")]
    Missing(Id),
    #[error("this content was erased at {0}")]
    Erased(tapstone_core::Micros),
    #[error("{0}")]
    NotKept(String),
    #[error("{0}")]
    NotFound(String),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}
