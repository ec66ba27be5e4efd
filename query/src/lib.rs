//! The one read model behind every interface.
//!
//! A [`Reader`] answers from the ledger through an SQLite index in `cache/`. The index catches up when it is used, and
//! is never evidence: one that this user's tapstone did not leave exactly as it is gets built again, unread. Records
//! and content always come from the ledger, and are hashed again on the way.
//!
//! Whatever decides or destroys something takes a [`VerifiedReader`], which uses no cache at all.

mod activity;
mod catch_up;
mod changes;
mod content;
mod conversations;
mod describe;
mod detail;
mod entry;
mod erasure;
mod filter;
mod gate;
mod index;
mod leaks;
mod pairs;
mod parts;
mod passages;
mod platform;
mod prices;
mod reader;
mod readings;
mod released;
mod resent;
mod scan;
mod search;
mod socket;
mod sources;
mod stamp;
mod stats;
mod text;
mod transcript;
mod tree;
mod trigrams;
mod turns;
mod verified;
mod warning;
mod when;

pub use activity::{Activity, FailedTool};
pub use changes::{Change, changes};
pub use conversations::Conversation;
pub use describe::{ArtifactJson, EventJson, Reading, SocketMessageJson};
pub use detail::{Detail, Message, Side, unless_erased};
pub use entry::{Entry, EntryJson, Event, Exchange, Gap, Outcome, Run};
pub use erasure::{Erased, ErasureRequest, Plan, PlannedErasure, settle_for_erasure};
pub use filter::{BadFilter, Filter, Pattern, StatusRange};
pub use gate::{Assertion, Demands, Finding, Gate, State, Verdict};
pub use leaks::{Leak, Leaks};
pub use pairs::Pair;
pub use parts::Parts;
use prices::Bill;
pub use prices::{BadPrices, Prices, Rates, Usd};
pub use reader::{Follower, Progress, Reader};
#[allow(deprecated)]
pub use released::{Doomed, event_json};
pub use search::{Hit, Terms};
pub use socket::SocketMessage;
pub use sources::{Fetch, Source};
pub use stats::{Group, GroupBy, Grouping, Spread, Stats};
use tapstone_core::Id;
pub use text::json_spellings;
pub use transcript::{Relation, Shown, Turn};
pub use verified::VerifiedReader;
pub use warning::{Warning, WarningKind};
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
    #[error(transparent)]
    Unverified(#[from] Box<tapstone_verify::Unverified>),
    #[error("the ledger's records are no longer those that were just verified; run `tapstone verify`")]
    Changed,
    #[error("the chain is broken at record {0}; run `tapstone verify`")]
    ChainBroken(u64),
    #[error("another tapstone has been holding the index for too long")]
    IndexBusy,
    #[error("the index was deleted or changed while it was in use; try again")]
    IndexReplaced,
    #[error("there is no text to look for; a blank one would be found everywhere")]
    NothingToLookFor,
}

impl Error {
    /// Whether the index failed, and so says nothing about the ledger.
    fn is_of_index(&self) -> bool {
        matches!(self, Self::Index(_) | Self::IndexBusy | Self::IndexReplaced)
    }

    /// Whether the index is sound, and somebody else is keeping it from us.
    fn is_busy(&self) -> bool {
        match self {
            Self::Index(error) => error.sqlite_error_code() == Some(rusqlite::ErrorCode::DatabaseBusy),
            other => matches!(other, Self::IndexBusy),
        }
    }
}
