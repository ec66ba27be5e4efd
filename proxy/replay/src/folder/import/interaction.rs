//! One request and its answer from another tool's file, and how they become a request and a reply of ours.

use hyper::{
    Request,
    header::{HeaderName, HeaderValue},
};
use tapstone_core::Hasher;

use crate::{
    folder::reply::{MAX_ANSWER_BYTES, Reply},
    media::whole_text,
    network::origin_of,
    received::{ReceivedBody, ReceivedRequest},
};

pub(super) type Headers = Vec<(String, String)>;

pub(super) struct Interaction {
    pub method: String,
    pub url: String,
    /// The rest, or why the file does not have all of it.
    pub content: Result<Messages, String>,
}

pub(super) struct Messages {
    pub request_headers: Headers,
    pub request_body: Vec<u8>,
    pub status: u16,
    pub headers: Headers,
    pub body: Vec<u8>,
    pub millis: u64,
}

impl Interaction {
    /// An error says why the interaction cannot be replayed.
    pub fn read(self) -> Result<(ReceivedRequest, Reply), String> {
        let Messages { request_headers, request_body, status, headers, body, millis } = self.content?;
        let url = self.url.split('#').next().unwrap_or_default();
        if !url.starts_with("http") || status == 101 {
            return Err("only HTTP is replayed".into());
        }
        if !(200..1000).contains(&status) {
            return Err("it got no answer".into());
        }
        if body.len() > MAX_ANSWER_BYTES {
            return Err(format!("its answer is over the limit of {} MiB", MAX_ANSWER_BYTES >> 20));
        }
        let request = Request::builder().method(&*self.method).uri(url).body(());
        let (mut head, ()) = request.map_err(|error| format!("it has an {error}"))?.into_parts();
        for (name, value) in without_stale_coding(request_headers, &request_body) {
            if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) {
                head.headers.try_append(name, value).map_err(|_| "it has too many headers")?;
            }
        }
        let mut hasher = Hasher::default();
        hasher.update(&request_body);
        let received = ReceivedRequest {
            target: head.uri.path_and_query().map_or("/", |target| target.as_str()).into(),
            server: origin_of(&head.uri),
            is_default_host: false,
            body: ReceivedBody { bytes: request_body, hasher, is_whole: true },
            head,
        };
        let headers = without_stale_coding(headers, &body);
        let mut reply =
            Reply { status, headers, chunks: vec![(millis, body.len())], body: body.into(), ..Reply::default() }
                .tidied(&self.method);
        split_into_events(&mut reply);
        Ok((received, reply))
    }
}

/// Puts the names in lower case. Leaves out HTTP/2's own, and the coding of a body that the other tool has decoded.
fn without_stale_coding(headers: Headers, body: &[u8]) -> Headers {
    let is_decoded = whole_text(body).is_some();
    let headers = headers.into_iter().map(|(name, value)| (name.to_ascii_lowercase(), value));
    headers.filter(|(name, _)| !(name.starts_with(':') || is_decoded && name == "content-encoding")).collect()
}

/// Gives each event of a stream a chunk, since the other tools keep a stream as one body.
fn split_into_events(reply: &mut Reply) {
    let media = reply.header("content-type").unwrap_or_default();
    let Some(text) = whole_text(&reply.body).filter(|text| !text.is_empty()) else { return };
    let ending = match (media.contains("event-stream"), media.contains("ndjson")) {
        (true, _) if text.contains("\r\n\r\n") => "\r\n\r\n",
        (true, _) => "\n\n",
        (_, true) => "\n",
        _ => return reply.is_chunked = false,
    };
    reply.chunks = text.split_inclusive(ending).map(|event| (reply.last_millis(), event.len())).collect();
    reply.is_chunked = true;
}
