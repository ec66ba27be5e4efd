//! What one recordings file holds.

use std::sync::Arc;

use tapstone_relay::Origin;

use super::reply::Reply;
use crate::question::Question;

/// One request, and its answers in order.
#[derive(Clone)]
pub(super) struct Recording {
    /// If the client named it, and did not go through a base URL.
    pub server: Option<Origin>,
    /// This is the request as it was asked, without its credentials.
    pub request: Question,
    pub replies: Vec<Arc<Reply>>,
}
