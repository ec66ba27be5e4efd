//! What one recordings file holds.

use std::sync::Arc;

use tapstone_relay::Origin;

use super::reply::Reply;
use crate::matching::ParsedRequest;

/// One request, and its answers in order.
#[derive(Clone)]
pub(super) struct Recording {
    /// The server that the client named. `None` if the client went through a base URL.
    pub server: Option<Origin>,
    /// The request as the client sent it, without its credentials.
    pub request: ParsedRequest,
    pub replies: Vec<Arc<Reply>>,
}
