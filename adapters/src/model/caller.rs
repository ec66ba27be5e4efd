//! Who made a request, as the request itself declares it.

use std::net::IpAddr;

use serde_json::{Map, Value};
use tapstone_core::{Id, Tag};

use super::{Call, json::JsonExt};
use crate::{
    http::Head,
    placeholders::MASK,
    session_headers::{PARENT_HEADERS, SESSION_HEADERS},
};

/// The header that identifies a sub-agent which shares its parent's session.
const AGENT_HEADER: &str = "x-claude-code-agent-id";
const USER_HEADERS: &[&str] = &["x-openwebui-user-email", "x-openwebui-user-name", "x-openwebui-user-id"];
const SESSION_MEMBERS: &[&str] =
    &["thread_id", "session_id", "conversation_id", "chat_id", "litellm_session_id", "conversation"];
const USER_MEMBERS: &[&str] = &["user", "user_id", "safety_identifier"];
/// The members of a request that hold the client's own labels.
const LABELS: &[&str] = &["metadata", "requestMetadata", "labels"];
/// The most characters that are kept of a caller's name.
const MAX_NAME_LEN: usize = 200;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Caller {
    /// The request's `User-Agent`.
    pub app: Option<String>,
    pub user: Option<String>,
    /// The client's own name for the conversation.
    pub session: Option<String>,
    /// If a sub-agent sent the request, the session of the agent that started it.
    pub parent_session: Option<String>,
    /// Whether the client says that it has sent this request before.
    pub is_retry: bool,
    /// The recorded exchange that this request is a copy of.
    pub resends: Option<Tag>,
}

impl Caller {
    /// `tapstone resend` names the recorded exchange in this header.
    pub const RESENDS_HEADER: &str = "tapstone-resends";

    /// Returns the content of a `client` artifact: the address and a salt. Without the salt, the hash in a record would
    /// give an erased address away. Each address gets its own salt from the secret `key`, so the artifacts that remain
    /// reveal nothing about an erased one.
    pub fn address_artifact(address: IpAddr, key: Tag) -> String {
        let address = address.to_canonical();
        let salt = Id::of(format!("{key} {address}").as_bytes()).hex();
        format!("{address} {}\n", &salt[..32])
    }

    pub fn address_in(artifact: &[u8]) -> Option<String> {
        let address = str::from_utf8(artifact).ok()?.split_whitespace().next()?;
        Some(address.parse::<IpAddr>().ok()?.to_string())
    }

    /// Identifies the caller. For the user, `user_header` comes first, since a gateway vouches for it. Open WebUI's
    /// headers come next, and the request's body last.
    pub fn of(head: Head<'_>, call: Option<&Call>, user_header: Option<&str>) -> Self {
        let fields: Vec<_> = head.fields().filter(|(_, value)| !value.is_empty() && *value != MASK).collect();
        let header = |wanted: &str| {
            let (_, value) = fields.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted.as_bytes()))?;
            name_of(&String::from_utf8_lossy(value))
        };
        let (body_user, body_session) = call.map(|call| in_body(&call.settings)).unwrap_or_default();
        // Open WebUI escapes a name that is not ASCII.
        let unescaped = |name: String| percent_encoding::percent_decode_str(&name).decode_utf8_lossy().into_owned();
        let of_open_webui = || USER_HEADERS.iter().find_map(|name| header(name)).map(unescaped);
        let session = SESSION_HEADERS.iter().find_map(|name| header(name)).or(body_session);
        let agent = header(AGENT_HEADER);
        let is_later_attempt = |attempt: String| {
            attempt
                .split(';')
                .next()
                .and_then(|first| first.strip_prefix("attempt="))
                .is_some_and(|number| number != "1")
        };
        Self {
            app: header("user-agent"),
            user: user_header.and_then(header).or_else(of_open_webui).or(body_user),
            parent_session: PARENT_HEADERS.iter().find_map(|name| header(name)).or(agent.as_ref().and(session.clone())),
            session: session.map(|session| session + &agent.unwrap_or_default()),
            is_retry: header("x-stainless-retry-count").is_some_and(|count| count != "0")
                || header("amz-sdk-request").is_some_and(is_later_attempt),
            resends: header(Self::RESENDS_HEADER).and_then(|id| id.parse().ok()),
        }
    }
}

fn name_of(text: &str) -> Option<String> {
    Some(text.trim().chars().take(MAX_NAME_LEN).collect::<String>()).filter(|name| !name.is_empty())
}

/// Returns the user and the session that a request's body names.
fn in_body(settings: &Map<String, Value>) -> (Option<String>, Option<String>) {
    let labels = LABELS.iter().filter_map(|key| settings.get(*key)?.as_object());
    let places: Vec<_> = std::iter::once(settings).chain(labels).collect();
    let find = |keys: &[&str]| {
        let mut values = keys.iter().flat_map(|key| places.iter().filter_map(|place| place.get(*key)));
        values.find_map(|value| match value.get("id").unwrap_or(value) {
            Value::String(text) if !text.trim().is_empty() => Some(text.clone()),
            Value::Number(number) => Some(number.to_string()),
            _ => None,
        })
    };
    let (user, packed_session) = find(USER_MEMBERS).map(unpack).unwrap_or_default();
    (name_of(&user), find(SESSION_MEMBERS).or(packed_session).as_deref().and_then(name_of))
}

/// Splits a user id into user and session. Claude Code packs both into the id, as JSON or with underscores.
fn unpack(user: String) -> (String, Option<String>) {
    const MAX_PACKED_LEN: usize = 4096;
    let packed = (user.starts_with('{') && user.len() <= MAX_PACKED_LEN).then(|| user.parse::<Value>().ok());
    if let Some(packed) = packed.flatten().filter(|packed| packed["session_id"].is_string()) {
        let account = packed.text("account_uuid").filter(|account| !account.is_empty());
        return (account.or(packed.text("device_id")).unwrap_or_default(), packed.text("session_id"));
    }
    match user.rsplit_once("_session_").filter(|(before, _)| before.contains("_account_")) {
        Some((user, session)) => (user.into(), Some(session.into())),
        None => (user, None),
    }
}
