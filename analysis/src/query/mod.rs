//! The questions that people ask of a ledger. Each is a function that takes a [`Reader`](crate::Reader).

pub(crate) mod changes;
pub(crate) mod conversations;
pub(crate) mod describe;
pub(crate) mod leaks;
pub(crate) mod pairs;
pub(crate) mod passages;
pub(crate) mod search;
pub(crate) mod sources;
pub(crate) mod stats;
pub(crate) mod transcript;
pub(crate) mod turns;

pub use changes::{Change, changes};
pub use conversations::{Conversation, conversation, conversations, find_conversation, has_conversations};
pub use describe::{ArtifactJson, EventJson, Reading, SocketMessageJson, description, problem, reading};
pub use leaks::{Destination, Leak, Leaks, leaks};
pub use pairs::Pair;
pub use search::{Hit, Terms, search, search_conversations, unsearched};
pub use sources::{Fetch, Source, sources};
pub use stats::{Group, Grouping, Spread, Stats, stats};
pub use transcript::{ChangeKind, InputChange, Relation, Shown, Turn, each_turn};
pub use turns::{previous, turn_before};
