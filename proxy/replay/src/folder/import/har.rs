//! HAR, the file that a browser's network panel saves.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;

use super::interaction::{Headers, Interaction, Messages};

#[derive(Deserialize)]
pub(super) struct Log {
    entries: Vec<Entry>,
}

#[derive(Deserialize)]
struct Entry {
    time: Option<f64>,
    request: Request,
    response: Response,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Request {
    method: String,
    url: String,
    #[serde(default)]
    headers: Vec<Pair>,
    post_data: Option<Body>,
    body_size: Option<i64>,
}

#[derive(Deserialize)]
struct Response {
    status: i32,
    #[serde(default)]
    headers: Vec<Pair>,
    #[serde(default)]
    content: Body,
    #[serde(rename = "_error")]
    error: Option<String>,
}

#[derive(Default, Deserialize)]
struct Body {
    text: Option<String>,
    encoding: Option<String>,
    size: Option<i64>,
}

#[derive(Deserialize)]
struct Pair {
    name: String,
    value: String,
}

impl Log {
    pub fn interactions(self) -> Vec<Interaction> {
        let read = |entry: Entry| Interaction {
            method: entry.request.method.clone(),
            url: entry.request.url.clone(),
            content: entry.messages(),
        };
        self.entries.into_iter().map(read).collect()
    }
}

impl Entry {
    fn messages(self) -> Result<Messages, String> {
        let Self { time, request, response } = self;
        let pairs = |pairs: Vec<Pair>| Headers::from_iter(pairs.into_iter().map(|pair| (pair.name, pair.value)));
        if let Some(error) = response.error.filter(|error| !error.is_empty() && response.content.text.is_none()) {
            return Err(format!("it failed with {error}"));
        }
        let mut headers = pairs(response.headers);
        // A browser saves every body decoded.
        headers.retain(|(name, _)| !name.eq_ignore_ascii_case("content-encoding"));
        if response.status == 304 {
            return Err("the browser had it in its cache; save again with the cache disabled".into());
        }
        let sent = Body { size: request.body_size, ..request.post_data.unwrap_or_default() };
        Ok(Messages {
            request_headers: pairs(request.headers),
            request_body: sent.bytes("request")?,
            status: response.status.try_into().unwrap_or(0),
            headers,
            body: response.content.bytes("answer")?,
            millis: time.unwrap_or(0.0) as u64,
        })
    }
}

impl Body {
    fn bytes(self, side: &str) -> Result<Vec<u8>, String> {
        match (self.text.filter(|text| !text.is_empty()), self.encoding.as_deref()) {
            (None, _) if self.size.is_some_and(|size| size > 0) => {
                Err(format!("the file lacks the body of its {side}"))
            }
            (Some(text), Some("base64")) => {
                BASE64_STANDARD.decode(text).map_err(|error| format!("its {side} is not base64: {error}"))
            }
            (text, _) => Ok(text.unwrap_or_default().into()),
        }
    }
}
