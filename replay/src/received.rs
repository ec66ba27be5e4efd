//! A request's body, read as far as matching needs it.

use std::io::Read;

use http_body_util::BodyExt;
use hyper::{HeaderMap, body::Incoming, header::CONTENT_ENCODING};
use tapstone_adapters::http::coding::{self, Coding};
use tapstone_core::Hasher;

use crate::question::LARGEST_READ;

const MOST_CODINGS: usize = 4;

pub(crate) struct Received {
    /// Only the start of a body that is over the limit.
    pub bytes: Vec<u8>,
    pub hasher: Hasher,
    /// The client did not break off.
    pub is_whole: bool,
}

impl Received {
    pub async fn read(mut incoming: Incoming) -> Self {
        let mut received = Self { bytes: Vec::new(), hasher: Hasher::default(), is_whole: true };
        while let Some(frame) = incoming.frame().await {
            let Ok(frame) = frame else { return Self { is_whole: false, ..received } };
            let data = frame.into_data().unwrap_or_default();
            if received.hasher.update(&data).count() <= LARGEST_READ {
                received.bytes.extend_from_slice(&data);
            }
        }
        received
    }

    /// Without its content coding. `None` if that fails, or if it is over the limit either way.
    pub fn decoded(&self, fields: &HeaderMap) -> Option<Vec<u8>> {
        let values = fields.get_all(CONTENT_ENCODING).into_iter();
        let words = values.flat_map(|value| value.as_bytes().split(|&byte| byte == b',')).map(<[u8]>::trim_ascii);
        let codings: Vec<Coding> =
            words.filter(|word| word != b"identity").map(Coding::from_word).take(MOST_CODINGS).collect();
        let mut decoded = Vec::new();
        let plain = coding::decode(Box::new(&self.bytes[..]), &codings).ok()?;
        let count = plain.take(LARGEST_READ + 1).read_to_end(&mut decoded).ok()?;
        (self.hasher.count().max(count as u64) <= LARGEST_READ).then_some(decoded)
    }
}
