//! Decides whether an exchange that was not parsed as a model call may have been one all the same.

use tapstone_adapters::model::{PathResemblance, is_harmless_path, names_a_model};
use tapstone_core::{
    Id,
    event::{Carried, Response, StreamClosed},
};

use crate::{
    Error,
    read::{Reader, socket_messages_while, upgrade_protocols},
    rows::{Detail, Direction, Entry, Exchange, Outcome, unless_erased},
};

/// The most bytes of a request that are searched for a model's name, which is not always near the start.
const MAX_SEARCHED_BYTES: u64 = 64 << 20;

/// Why an exchange may hide model calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum UnreadReason {
    ClaimsReplay,
    Socket,
    /// A tunnel that nothing looked into.
    Tunnel,
    /// A request that names a model, on a path that has no parser.
    NamesModel,
    /// Any other request with a body that the server accepted. It counts only if that server serves models.
    UnknownPath,
    NotKept,
    Unfinished,
    Unreadable,
}

impl UnreadReason {
    pub fn explanation(self) -> &'static str {
        match self {
            Self::ClaimsReplay => "its answer claims to be a replay; --allow-replayed believes that",
            Self::Socket => "a WebSocket or other upgraded connection",
            Self::Tunnel => {
                "a tunnel; record with --intercept HOST to read it, or vouch for it with --no-model-at HOST"
            }
            Self::NamesModel => "it names a model, and tapstone has no reading of it; see --no-model-at",
            Self::UnknownPath => "it went to a model server, and tapstone has no reading of it",
            Self::NotKept => "its bytes were not kept",
            Self::Unfinished => "it is still open, or was cut off",
            Self::Unreadable => "tapstone has no reading of it",
        }
    }

    /// Returns whether the requests inside have paths and statuses of their own, which were not seen.
    pub fn hides_requests(self) -> bool {
        self == Self::Tunnel
    }
}

/// Returns why `exchange` may hide model calls. It is the exchange in `entry`, and has no `model.call` event.
pub(super) fn of(reader: &mut Reader, entry: &Entry, exchange: &Exchange) -> Result<Option<UnreadReason>, Error> {
    let method = exchange.method.as_deref().map(str::to_ascii_uppercase);
    let likeness = PathResemblance::of(exchange.path());
    // The path is missing if the head was erased, or never arrived.
    let has_no_path = exchange.target().is_empty();
    if exchange.is_upgraded() {
        return of_socket(reader, entry, exchange, likeness != PathResemblance::None || has_no_path);
    }
    if method.as_deref() == Some("CONNECT") {
        return Ok(of_tunnel(&reader.outline(entry)?, exchange));
    }
    let is_on_model_path = method.as_deref() == Some("POST") && likeness != PathResemblance::None;
    let only_asks = matches!(method.as_deref(), Some("GET" | "HEAD" | "OPTIONS" | "DELETE"));
    let has_body = exchange.request_body.is_some_and(|body| body != Id::of(b""));
    let may_have_sent = !only_asks && (has_no_path || exchange.request_body.is_none());
    // Listing or describing a model names it in the path, and runs nothing.
    let query = exchange.target().strip_prefix(exchange.path()).unwrap_or_default();
    let url_names_model = names_a_model(if only_asks { query } else { exchange.target() }.as_bytes());
    let is_redirect = matches!(exchange.status, Some(300..400));
    if !(is_on_model_path || has_body || may_have_sent || url_names_model)
        || is_redirect
        || is_harmless_path(exchange.path())
    {
        return Ok(None);
    }
    let detail = reader.outline(entry)?;
    let never_left = detail.get::<Response>().is_some_and(|it| it.answered_by.is_some()) && exchange.origin.is_none();
    if never_left {
        return Ok(None);
    }
    let was_accepted = exchange.status.is_none_or(|status| status < 400);
    let is_whole = exchange.outcome == Outcome::Complete;
    let body = match detail.message(Direction::Request) {
        Some(request) => unless_erased(reader.decoded(&request, MAX_SEARCHED_BYTES))?,
        None => None,
    };
    let is_named = url_names_model || body.as_ref().is_some_and(|body| names_a_model(&body.bytes));
    let is_read = body.is_some_and(|body| body.extent.unread().is_none()) && !has_no_path;
    let looks_like_call = is_on_model_path || has_no_path || is_named;
    Ok(match exchange {
        _ if looks_like_call && exchange.replayed => Some(UnreadReason::ClaimsReplay),
        _ if (is_on_model_path && exchange.omitted.is_some())
            || (!is_read && (exchange.omitted.is_some() || exchange.erased.is_some())) =>
        {
            Some(UnreadReason::NotKept)
        }
        _ if (is_on_model_path || !is_read) && !is_whole => Some(UnreadReason::Unfinished),
        _ if is_on_model_path && (likeness == PathResemblance::Exact && was_accepted || is_call(reader, &detail)?) => {
            Some(UnreadReason::Unreadable)
        }
        _ if is_named => Some(UnreadReason::NamesModel),
        _ if !is_read && was_accepted => Some(UnreadReason::Unreadable),
        _ => was_accepted.then_some(UnreadReason::UnknownPath),
    })
}

/// Returns whether the bodies parse as a call. The version that recorded them may have known fewer spellings of a path.
fn is_call(reader: &mut Reader, detail: &Detail) -> Result<bool, Error> {
    Ok(reader.with_recovery(|reader| reader.read_call(detail))?.is_some_and(|call| call.is_model_call()))
}

fn of_tunnel(detail: &Detail, exchange: &Exchange) -> Option<UnreadReason> {
    let was_refused = exchange.status.is_some_and(|status| status >= 300);
    let closed = detail.get::<StreamClosed>().unwrap_or_default();
    let was_read = matches!(closed.carried, Some(Carried::Http | Carried::Intercepted));
    let was_silent = closed.sent.is_some_and(|sent| sent.len == 0);
    if was_refused || was_read || was_silent {
        return None;
    }
    Some(UnreadReason::Tunnel)
}

/// Tells an application's own WebSocket from a model's by its path, its host and its messages.
fn of_socket(
    reader: &mut Reader,
    entry: &Entry,
    exchange: &Exchange,
    has_model_path: bool,
) -> Result<Option<UnreadReason>, Error> {
    let detail = reader.outline(entry)?;
    let is_websocket = upgrade_protocols(reader, &detail)?.iter().any(|name| name == b"websocket");
    let is_kept = exchange.omitted.is_none() && exchange.erased.is_none();
    if has_model_path {
        return Ok(Some(UnreadReason::Socket));
    }
    // Another protocol, such as SPDY, carries requests of its own, as a tunnel does.
    if !is_websocket || !is_kept {
        return Ok(Some(UnreadReason::Tunnel));
    }
    let mut is_uncertain = names_a_model(exchange.target().as_bytes());
    socket_messages_while(reader, &detail, |found| {
        is_uncertain |= found.message.map_or(true, |message| names_a_model(&message.payload));
        Ok::<_, Error>(!is_uncertain)
    })?;
    Ok(Some(if is_uncertain { UnreadReason::Socket } else { UnreadReason::UnknownPath }))
}
