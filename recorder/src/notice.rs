//! What a run tells the person watching it.

use std::sync::Arc;

use tapstone_core::{Anchor, Micros, Tag};
use tapstone_proxy::Origin;
use tapstone_store::Recovered;

#[derive(Clone, Debug)]
pub enum Notice {
    /// An exchange has ended, and that is durable.
    Exchange(Box<Summary>),
    /// All up to this head is durable.
    Committed(Anchor),
    Recovered(Recovered),
    Warning(String),
}

/// Holds no credential, unless the run keeps exact headers.
#[derive(Clone, Debug)]
pub struct Summary {
    pub id: Tag,
    pub began: Micros,
    pub elapsed_micros: u64,
    pub method: Option<String>,
    pub origin: Option<Arc<Origin>>,
    pub target: String,
    pub status: Option<u16>,
    /// Why it failed, if it did.
    pub failure: Option<String>,
    pub model: Option<String>,
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub is_unread_tunnel: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub exchanges: u64,
    pub failed: u64,
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub gaps: u64,
    pub unread_tunnels: u64,
}

impl Totals {
    pub(crate) fn add(&mut self, summary: &Summary) {
        self.exchanges += 1;
        self.unread_tunnels += u64::from(summary.is_unread_tunnel);
        self.failed += u64::from(summary.failure.is_some());
        self.input_tokens = self.input_tokens.saturating_add(summary.input_tokens.unwrap_or(0));
        self.output_tokens = self.output_tokens.saturating_add(summary.output_tokens.unwrap_or(0));
    }
}
