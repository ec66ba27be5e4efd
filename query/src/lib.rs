//! The one read model behind every interface.
//!
//! A [`Reader`] answers from the ledger through an SQLite index in `cache/`. The index catches up when it is used, and
//! is never evidence: one that this user's tapstone did not leave exactly as it is gets built again, unread. Records
//! and content always come from the ledger, and are hashed again on the way.
//!
//! Whatever decides or destroys something takes a [`VerifiedReader`], which uses no cache at all.

mod activity;
mod bill;
mod changes;
mod conversations;
mod describe;
mod detail;
mod entry;
mod erasure;
mod error;
mod filter;
mod gate;
mod index;
mod leaks;
mod mark;
mod money;
mod pairs;
mod passages;
mod platform;
mod prices;
mod reader;
mod readings;
mod redaction;
mod resent;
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

pub use activity::{Activity, FailedTool, ToolOutcome};
pub use changes::{Change, changes};
pub use conversations::{Conversation, conversation, conversations, find_conversation, has_conversations};
pub use describe::{ArtifactJson, EventJson, Reading, SocketMessageJson, description, problem, reading};
pub use detail::{Detail, Message, Side, unless_erased};
pub use entry::{Entry, EntryJson, Event, Exchange, Gap, Outcome, Run};
pub use erasure::{Erased, ErasureRequest, Plan, PlannedErasure, secrets_in, settle_for_erasure};
pub use error::Error;
pub use filter::{BadFilter, Filter, IdStart, Pattern, StatusRange};
pub use gate::{Assertion, Demands, Finding, Gate, State, Verdict};
pub use leaks::{Destination, Leak, Leaks, leaks};
pub use pairs::Pair;
pub use reader::{Follower, Parts, Progress, Reader};
pub use redaction::{redactor, reveal_secrets};
pub use search::{Hit, Terms, search, search_conversations, unsearched};
pub use socket::{SocketMessage, is_websocket, socket_calls, socket_messages, socket_messages_while};
pub use sources::{Fetch, Source, sources};
pub use stats::{Group, Grouping, Spread, Stats, stats};
pub use text::texts;
pub use transcript::{ChangeKind, InputChange, Relation, Shown, Turn, each_turn};
pub use tree::{lines_of, root_up_to, subtree_roots};
pub use turns::{previous, turn_before};

pub use money::Usd;
pub use prices::{BadPrices, OwnPrice, Prices};
pub use verified::VerifiedReader;
pub use warning::{Warning, WarningKind};
pub use when::Period;
