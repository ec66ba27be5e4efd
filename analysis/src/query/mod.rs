//! Answers the questions that people ask of a ledger: search, totals, conversations and their transcripts, leaked
//! secrets, declared sources, and comparisons of calls. Most are functions that take a [`Reader`](crate::Reader) and a
//! [`Filter`](crate::Filter), and return plain data that each interface shows in its own way.

mod changes;
mod context;
mod conversations;
mod describe;
mod leaks;
mod pairs;
mod search;
mod sources;
mod stats;
mod text_index;
mod transcript;
mod turns;

pub use changes::{Change, changes};
pub use context::{Context, ContextItem, ContextTurn, Part, PartTotal, context_of_call, context_of_conversation};
pub(crate) use conversations::CallCursor;
pub use conversations::{
    Conversation, Costliest, Timeline, conversation, conversations, find_conversation, has_conversations,
};
pub use describe::{ArtifactJson, EventJson, ResultSummary, SocketMessageJson, description, problem, reading};
pub use leaks::{Destination, Leak, LeakSearch, Leaks, leaks};
pub use pairs::Pair;
pub use search::{Hit, Terms, search, search_conversations, unsearched};
pub use sources::{Fetch, Source, sources};
pub use stats::{Group, Grouping, Percentiles, Stats, stats};
pub use transcript::{ChangeKind, InputChange, Relation, Shown, Turn, Unseen, each_turn};
pub use turns::{previous, turn_before};
