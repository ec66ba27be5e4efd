//! A request, read as far as matching needs it.

use http_body_util::BodyExt;
use hyper::{
    HeaderMap,
    body::Incoming,
    header::{CONTENT_ENCODING, CONTENT_TYPE},
    http::request::Parts,
};
use tapstone_adapters::{http::coding::Coding, text::decode};
use tapstone_core::Hasher;
use tapstone_relay::Origin;

use crate::{hosts::HostFilter, matching::MAX_PARSED_BYTES, media::Content, network::remote_host};

const MAX_CODINGS: usize = 4;

pub(crate) struct ReceivedRequest {
    pub head: Parts,
    pub body: ReceivedBody,
    /// The path and query, without the start that only led the client to us.
    pub target: String,
    /// The server that the client named, unless that is us.
    pub server: Option<Origin>,
    /// Whether `server` is a vendor's default host, to which the client goes because it has no base URL.
    pub is_default_host: bool,
}

pub(crate) struct ReceivedBody {
    /// The body, or only its start if it is over the limit.
    pub bytes: Vec<u8>,
    pub hasher: Hasher,
    /// Whether the client sent the body to its end.
    pub is_whole: bool,
}

impl ReceivedRequest {
    pub fn path(&self) -> &str {
        self.target.split('?').next().unwrap_or_default()
    }

    pub fn host_filter(&self) -> HostFilter<'_> {
        match self.server.as_ref().and_then(|server| remote_host(server)) {
            None => HostFilter::Any,
            Some(host) if self.is_default_host => HostFilter::DefaultHost(host),
            Some(host) => HostFilter::Host(host),
        }
    }

    pub fn decoded(&self) -> Option<Vec<u8>> {
        self.body.decoded(&self.head.headers)
    }

    /// Parses the body. `decoded` is the body without its content coding, or `None` if it could not be decoded.
    pub fn content(&self, decoded: Option<&[u8]>) -> Content {
        let content_type = self.head.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        match decoded {
            Some(body) => Content::read(content_type.unwrap_or_default(), body),
            None => Content::of_hash(self.body.hasher.id()),
        }
    }
}

impl ReceivedBody {
    pub async fn read(mut incoming: Incoming) -> Self {
        let mut received = Self { bytes: Vec::new(), hasher: Hasher::default(), is_whole: true };
        while let Some(frame) = incoming.frame().await {
            let Ok(frame) = frame else { return Self { is_whole: false, ..received } };
            let data = frame.into_data().unwrap_or_default();
            if received.hasher.update(&data).count() <= MAX_PARSED_BYTES {
                received.bytes.extend_from_slice(&data);
            }
        }
        received
    }

    /// Returns the body without its content coding. `None` if that fails, or if it is over the limit either way.
    pub fn decoded(&self, fields: &HeaderMap) -> Option<Vec<u8>> {
        let values = fields.get_all(CONTENT_ENCODING).into_iter();
        let words = values.flat_map(|value| value.as_bytes().split(|&byte| byte == b',')).map(<[u8]>::trim_ascii);
        let codings: Vec<Coding> =
            words.filter(|word| word != b"identity").map(Coding::from_word).take(MAX_CODINGS).collect();
        decode(&self.bytes[..], &codings, MAX_PARSED_BYTES)
            .whole()
            .ok()
            .filter(|_| self.hasher.count() <= MAX_PARSED_BYTES)
    }
}
