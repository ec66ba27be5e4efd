//! Whether an exchange that was not read as a model call may have been one all the same.

use tapstone_adapters::model::{Kind, Likeness, is_model_origin};
use tapstone_core::event::{Carried, Response, StreamClosed};

use crate::{Detail, Entry, Error, Exchange, Outcome, Reader, Side, socket, unless_erased};

/// A request names its model in a few bytes, but not always at its start.
const MOST_SEARCHED: u64 = 64 << 20;

/// Why an exchange may hide model calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Doubt {
    ClaimsReplay,
    Socket,
    /// A tunnel that nothing looked into.
    Tunnel,
    /// A connection of which nothing is known but its far end. It counts once that is seen to serve a model.
    Elsewhere,
    NotKept,
    Unfinished,
    Unreadable,
}

impl Doubt {
    pub fn explanation(self) -> &'static str {
        match self {
            Self::ClaimsReplay => "its answer claims to be a replay; --allow-replayed believes that",
            Self::Socket => "a WebSocket or other upgraded connection",
            Self::Tunnel | Self::Elsewhere => "a tunnel; --intercept HOST reads it, and --host leaves it out",
            Self::NotKept => "its bytes were not kept",
            Self::Unfinished => "it is still open, or was cut off",
            Self::Unreadable => "tapstone has no reading of it",
        }
    }

    /// Whether the requests inside have paths and statuses of their own, which nobody saw.
    pub fn hides_requests(self) -> bool {
        matches!(self, Self::Tunnel | Self::Elsewhere)
    }
}

/// `exchange` is that of `entry`, and has no `model.call` event.
pub(super) fn of(reader: &mut Reader, entry: &Entry, exchange: &Exchange) -> Result<Option<Doubt>, Error> {
    let method = exchange.method.as_deref().map(str::to_ascii_uppercase);
    let likeness = Likeness::of(exchange.path());
    let is_whole = exchange.outcome == Outcome::Complete;
    // Its head was erased, or never arrived.
    let has_no_path = exchange.target().is_empty();
    match method.as_deref() {
        _ if exchange.is_upgraded() => {
            return of_socket(reader, entry, exchange, likeness != Likeness::None || has_no_path);
        }
        Some("CONNECT") => return Ok(of_tunnel(&reader.outline(entry)?, exchange)),
        Some("POST") if likeness != Likeness::None => {}
        Some("POST") | None if has_no_path && (!is_whole || exchange.omitted.is_some() || exchange.replayed) => {}
        _ => return Ok(None),
    }
    let detail = reader.outline(entry)?;
    let response = detail.get::<Response>().unwrap_or_default();
    let never_left = response.answered_by.is_some() && exchange.origin.is_none();
    let is_redirect = matches!(exchange.status, Some(300..400));
    if never_left || is_redirect {
        return Ok(None);
    }
    let doubt = if exchange.replayed {
        Doubt::ClaimsReplay
    } else if exchange.omitted.is_some() {
        Doubt::NotKept
    } else if !is_whole {
        Doubt::Unfinished
    } else if is_call_all_the_same(reader, &detail, exchange, likeness)? {
        Doubt::Unreadable
    } else {
        return Ok(None);
    };
    Ok(Some(doubt))
}

fn of_tunnel(detail: &Detail, exchange: &Exchange) -> Option<Doubt> {
    let was_refused = exchange.status.is_some_and(|status| status >= 300);
    let closed = detail.get::<StreamClosed>().unwrap_or_default();
    let was_read = matches!(closed.carried, Some(Carried::Http | Carried::Intercepted));
    let was_silent = closed.sent.is_some_and(|sent| sent.len == 0);
    if was_refused || was_read || was_silent {
        return None;
    }
    Some(if exchange.origin.as_deref().is_none_or(is_model_origin) { Doubt::Tunnel } else { Doubt::Elsewhere })
}

/// An application's own WebSocket is told from a model's by its path, its host and what the client says in it.
fn of_socket(
    reader: &mut Reader,
    entry: &Entry,
    exchange: &Exchange,
    has_model_path: bool,
) -> Result<Option<Doubt>, Error> {
    let detail = reader.outline(entry)?;
    let is_websocket = socket::upgrades(reader, &detail)?.iter().any(|name| name == b"websocket");
    let is_kept = exchange.omitted.is_none() && exchange.erased.is_none();
    if has_model_path {
        return Ok(Some(Doubt::Socket));
    }
    // Another protocol, such as SPDY, carries requests of its own, as a tunnel does.
    if !is_websocket || !is_kept {
        let may_serve_models = exchange.origin.as_deref().is_none_or(is_model_origin);
        return Ok(Some(if may_serve_models { Doubt::Tunnel } else { Doubt::Elsewhere }));
    }
    let mut is_doubtful = names_a_model(exchange.target().as_bytes());
    socket::socket_messages_while(reader, &detail, |found| {
        is_doubtful |= found.message.map_or(true, |message| names_a_model(&message.payload));
        Ok::<_, Error>(!is_doubtful)
    })?;
    Ok(is_doubtful.then_some(Doubt::Socket))
}

/// Use this for a whole exchange on a model's path. The release that recorded it may have known fewer spellings than we do.
fn is_call_all_the_same(
    reader: &mut Reader,
    detail: &Detail,
    exchange: &Exchange,
    likeness: Likeness,
) -> Result<bool, Error> {
    let was_accepted = exchange.status.is_none_or(|status| status < 400);
    if likeness == Likeness::Exact && was_accepted {
        return Ok(true);
    }
    if reader.with_recovery(|reader| reader.read_call(detail))?.is_some_and(|call| call.kind != Kind::Management) {
        return Ok(true);
    }
    let Some(request) = detail.message(Side::Request).filter(|_| was_accepted) else { return Ok(false) };
    let Some(body) = unless_erased(reader.decoded(&request, MOST_SEARCHED))? else { return Ok(false) };
    Ok(body.whole().map_or(true, |body| names_a_model(&body)))
}

/// Tells whether a model is named as a member of some JSON, or a parameter of a URL.
fn names_a_model(bytes: &[u8]) -> bool {
    let lower = bytes.to_ascii_lowercase();
    let spellings: [&[u8]; 3] = [br#""model""#, b"?model=", b"&model="];
    spellings.iter().any(|spelling| memchr::memmem::find(&lower, spelling).is_some())
}
