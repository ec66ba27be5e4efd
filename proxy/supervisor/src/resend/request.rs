//! Building a new request from a recorded call. The request holds nothing about where the call went before.

use http_body_util::Full;
use hyper::{Request, body::Bytes};
use tapstone_adapters::{
    credentials::{Endpoint, Format, MASK, Masker, Scope},
    http::Head,
    model::Caller,
};
use tapstone_analysis::{Direction, Entry, Reader};

use super::edit::Edit;
use crate::error::{Result, failed};

const MAX_BODY_BYTES: u64 = 64 << 20;
/// The headers that are sent again. The others describe the first client, its connection or its account.
const KEPT_HEADERS: [&str; 5] = ["content-type", "accept", "anthropic-version", "anthropic-beta", "openai-beta"];
/// The headers in which vendors take a key that is not a bearer token.
const KEY_HEADERS: [&str; 3] = ["x-api-key", "api-key", "x-goog-api-key"];

pub(crate) struct Changes<'a> {
    pub model: Option<&'a str>,
    /// Whether `model` applies to embeddings too. A chat model cannot embed, so among other calls an embedding keeps
    /// its model.
    pub changes_embeddings: bool,
    pub edits: &'a [Edit],
    pub key: Option<&'a str>,
    /// The upstream's own path, which the proxy puts before each request's.
    pub prefix: String,
}

pub(crate) fn build(reader: &mut Reader, entry: &Entry, changes: &Changes<'_>) -> Result<Request<Full<Bytes>>> {
    let detail = reader.outline(entry)?;
    let exchange =
        entry.as_exchange().filter(|exchange| !exchange.is_upgraded()).ok_or_else(|| failed("it is a WebSocket"))?;
    let message = detail.message(Direction::Request).ok_or_else(|| failed("its request is not in the ledger"))?;
    let head = reader.content(message.head)?;
    let mut body = reader
        .decoded(&message, MAX_BODY_BYTES)?
        .whole()
        .map_err(|why| failed(format!("its body cannot be read: {why}")))?;

    let written = String::from_utf8_lossy(Head(&head).path_and_query()).into_owned();
    let target = exchange.target_to_resend(&written);
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let mut path = path.strip_prefix(&changes.prefix).filter(|rest| rest.starts_with('/')).unwrap_or(path).to_owned();
    if exchange.method.as_deref() != Some("POST") || !path.starts_with('/') {
        return Err(failed("it is no POST to a path"));
    }

    let mut edits = changes.edits.to_vec();
    if let Some(model) = changes.model.filter(|_| changes.changes_embeddings || !exchange.is_embedding()) {
        // Gemini and Azure name the model in the path.
        let names_it = tapstone_adapters::json::parse(&body).is_ok_and(|body| body.get("model").is_some());
        let spellings =
            exchange.model.iter().flat_map(|old| [old.clone(), old.replace(':', "%3A").replace('/', "%2F")]);
        let in_path = spellings.map(|old| format!("/{old}")).find(|old| path.contains(old));
        if !names_it && in_path.is_none() {
            return Err(failed("it names its model in no way that --model can change"));
        }
        if names_it {
            edits.push(Edit::model(model));
        }
        if let Some(old) = in_path.filter(|_| !names_it || path.contains("/deployments/")) {
            path = path.replacen(&old, &format!("/{model}"), 1);
        }
    }
    let call = if changes.edits.is_empty() { None } else { reader.call(&detail)? };
    for edit in &edits {
        let json = str::from_utf8(&body).map_err(|error| failed(format!("its body is not JSON: {error}")))?;
        body = edit.apply(json, call.as_ref())?.into_bytes();
    }

    if message.masked {
        let fields = Masker::default().find_in_body(&body, Format::of(&body), Scope::Body(Endpoint::Model));
        if let Some(field) = fields.iter().find(|field| body[field.range.clone()].starts_with(MASK)) {
            return Err(failed(format!(
                "its body had a credential in {}, which was not stored; give it again with --set",
                field.name
            )));
        }
    }

    let is_masked = |parameter: &&str| parameter.as_bytes().ends_with(MASK);
    let had_key_in_url = query.split('&').any(|parameter| parameter.starts_with("key=") && is_masked(&parameter));
    let query = Vec::from_iter(query.split('&').filter(|parameter| !is_masked(parameter))).join("&");
    let mut request = Request::post(if query.is_empty() { path } else { format!("{path}?{query}") })
        .header("user-agent", concat!("tapstone-resend/", env!("CARGO_PKG_VERSION")))
        .header(Caller::RESENDS_HEADER, exchange.id.to_string());
    for name in KEPT_HEADERS {
        for value in Head(&head).values(name).filter(|value| !value.is_empty()) {
            request = request.header(name, value);
        }
    }
    if let Some(key) = changes.key {
        let own = KEY_HEADERS.into_iter().find(|name| Head(&head).values(name).next().is_some());
        request = match own.or(had_key_in_url.then_some("x-goog-api-key")) {
            Some(name) => request.header(name, key),
            None => request.header("authorization", format!("Bearer {key}")),
        };
    }
    Ok(request.body(body.into())?)
}
