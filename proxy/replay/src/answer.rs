//! A recorded response, ready to be sent again.

use std::{
    io::{self, BufReader, Read},
    time::Duration,
};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use bytes::Bytes;
use http_body_util::channel::{Channel, Sender};
use hyper::{
    Response, StatusCode,
    header::{CONTENT_ENCODING, CONTENT_LENGTH, HeaderName, HeaderValue},
};
use tapstone_adapters::{
    credentials::{MASK, MASKED_JWT, STAND_IN},
    http::{
        Head, REPLAY_HEADER,
        framing::{self, Piece},
    },
};
use tapstone_analysis::{Detail, Direction, Reader};
use tapstone_core::{Status, event};
use tokio::time::{Instant, sleep, sleep_until};

use crate::Error;

pub(crate) type Body = Channel<Bytes, io::Error>;

/// Headers that describe the recorded connection, and so are not replayed.
pub(crate) const CONNECTION_HEADERS: [&str; 5] =
    ["connection", "keep-alive", "trailer", "transfer-encoding", "alt-svc"];
/// Chunks beyond this count are sent as a part of the last chunk.
const MAX_CHUNKS: usize = 4_000_000;
const MAX_PIECE_BYTES: u64 = 8 << 20;
const MAX_BUFFERED_BYTES: u64 = 1 << 20;
/// The pause before a body is cut, since hyper drops what it has not yet written when a body fails.
pub(crate) const FLUSH_BEFORE_CUT: Duration = Duration::from_millis(50);
/// The year 2100, so that no client finds a stand-in expired.
const FAR_EXPIRY: u64 = 4_102_444_800;

/// The answer that was found for a request, with the warnings to show the user.
pub(crate) struct FoundAnswer {
    pub answer: Answer,
    pub is_timed: bool,
    pub warnings: Vec<String>,
}

pub(crate) struct Answer {
    pub head: Response<()>,
    head_after: Duration,
    /// For each chunk, the time from the request until the chunk was complete, and its length.
    pub chunks: Vec<(Duration, u64)>,
    pub body: Box<dyn Read + Send>,
    pub is_cut: bool,
}

impl Answer {
    /// Builds an answer. `name` identifies the recording in the replay header. Each of `chunks` is the milliseconds
    /// since the request, and a length.
    pub fn new<'a>(
        status: u16,
        fields: impl Iterator<Item = (&'a str, &'a str)>,
        name: &'a str,
        chunks: &[(u64, usize)],
        body: Box<dyn Read + Send>,
        is_cut: bool,
    ) -> Self {
        let mut head = Response::new(());
        *head.status_mut() = status.try_into().unwrap_or(StatusCode::OK);
        for (name, value) in
            fields.filter(|(name, _)| !CONNECTION_HEADERS.contains(name)).chain([(REPLAY_HEADER, name)])
        {
            if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::from_bytes(value.as_bytes())) {
                let _ = head.headers_mut().try_append(name, value);
            }
        }
        let chunks: Vec<_> =
            chunks.iter().map(|&(millis, length)| (Duration::from_millis(millis), length as u64)).collect();
        Self { head, head_after: chunks.first().map(|&(after, _)| after).unwrap_or_default(), chunks, body, is_cut }
    }

    /// Removes the replay header, for an answer that has just come from its server.
    pub fn unmarked(mut self) -> Self {
        self.head.headers_mut().remove(REPLAY_HEADER);
        self
    }

    pub fn load(reader: &mut Reader, detail: &Detail) -> Result<Self, Error> {
        let (Some(event), Some(message)) = (detail.event(Direction::Response), detail.message(Direction::Response))
        else {
            return Err(Error::Empty);
        };
        let recorded = reader.content(message.head)?;
        let mut head = Response::new(());
        *head.status_mut() =
            Head(&recorded).status().and_then(|status| status.try_into().ok()).unwrap_or(StatusCode::OK);
        let fields = head.headers_mut();
        let is_masked = |value: &[u8]| value.rsplit(|&byte| byte == b' ').next() == Some(MASK);
        for (name, mut value) in Head(&recorded).fields().filter(|(_, value)| !value.is_empty() && !is_masked(value)) {
            let cookie = name.eq_ignore_ascii_case(b"set-cookie").then(|| with_stand_in(value)).flatten();
            value = cookie.as_ref().map_or(value, String::as_bytes);
            if name.eq_ignore_ascii_case(b"content-length") {
                // A server may repeat the length, which hyper does not allow.
                fields.remove("content-length");
                value = value.split(|&byte| byte == b',').next().unwrap_or_default().trim_ascii();
            }
            if let (Ok(name), Ok(value)) = (HeaderName::from_bytes(name), HeaderValue::from_bytes(value))
                && !CONNECTION_HEADERS.contains(&name.as_str())
            {
                fields.append(name, value);
            }
        }
        // A masked body is stored decoded and at another length, and with `--headers exact` its head does not say so.
        let declared_len = fields.get(CONTENT_LENGTH).and_then(|value| value.to_str().ok()?.parse::<u64>().ok());
        let is_cut = event.status != Status::Recorded;
        let may_be_masked = message.masked && message.codings.is_empty() && message.body.len > 0;
        if may_be_masked {
            fields.remove(CONTENT_ENCODING);
        }
        if !fields.contains_key(CONTENT_ENCODING) {
            fields.extend(
                message.codings.iter().map(|coding| (CONTENT_ENCODING, HeaderValue::from_static(coding.word()))),
            );
        }
        if let Some(id) = event.exchange().and_then(|id| id.to_string().parse().ok()) {
            fields.append(REPLAY_HEADER, id);
        }

        let response: event::Response = detail.get().unwrap_or_default();
        let micros = |count: Option<u64>| Duration::from_micros(count.unwrap_or(0));
        let is_chunked = Head(&recorded).values("transfer-encoding").next().is_some();
        let mut chunks = match message.framing {
            None => vec![(micros(response.message.elapsed), message.body.len)],
            Some(framing) => recorded_chunks(reader.open_content(framing)?, is_chunked)?,
        };
        let mut body = reader.open_content(message.body)?;
        if may_be_masked {
            let mut length = message.body.len;
            if length <= MAX_PIECE_BYTES {
                let bytes = with_jwts(reader.content(message.body)?);
                if let Some((_, last)) = chunks.last_mut() {
                    *last += bytes.len() as u64 - length;
                }
                length = bytes.len() as u64;
                body = Box::new(io::Cursor::new(bytes));
            }
            if declared_len.is_some() && !is_cut {
                head.headers_mut().insert(CONTENT_LENGTH, length.into());
            }
        }
        Ok(Self { head, head_after: micros(response.first_byte), chunks, body, is_cut })
    }

    /// Starts sending the answer. With `began`, the head and each chunk wait for their recorded time after that
    /// instant.
    pub async fn send(mut self, began: Option<Instant>) -> Response<Body> {
        wait(began, self.head_after).await;
        let head = std::mem::take(&mut self.head);
        let length = self.chunks.iter().map(|&(_, length)| length).fold(0, u64::saturating_add);
        // Chunks that are all there at once go out in a few writes, and stay chunks all the same.
        let is_at_once = began.is_none() && !self.is_cut && length <= MAX_BUFFERED_BYTES;
        let (sender, body) = Channel::new(if is_at_once { self.chunks.len() + 1 } else { 1 });
        if is_at_once {
            self.feed(sender, began).await;
        } else {
            tokio::spawn(self.feed(sender, began));
        }
        head.map(|()| body)
    }

    async fn feed(mut self, mut sender: Sender<Bytes, io::Error>, began: Option<Instant>) {
        'chunks: for (after, mut left) in self.chunks {
            wait(began, after).await;
            while left > 0 {
                let mut piece = vec![0; left.min(MAX_PIECE_BYTES) as usize];
                left -= piece.len() as u64;
                if self.body.read_exact(&mut piece).is_err() || sender.send_data(piece.into()).await.is_err() {
                    self.is_cut = true;
                    break 'chunks;
                }
            }
        }
        if self.is_cut {
            sleep(FLUSH_BEFORE_CUT).await;
            sender.abort(io::Error::other("the recorded answer was cut here"));
        }
    }
}

/// Reads the time and length of each chunk from a response's framing artifact.
fn recorded_chunks(framing: impl Read, is_chunked: bool) -> Result<Vec<(Duration, u64)>, Error> {
    let mut chunks = Vec::new();
    let mut is_in_chunk = false;
    for arrival in framing::arrivals(BufReader::new(framing)) {
        let arrival = arrival?;
        for piece in arrival.pieces {
            // A chunk that took several reads is still one chunk.
            if let Piece::Body(count) = piece {
                let joins = is_in_chunk || chunks.len() == MAX_CHUNKS;
                let earlier = chunks.pop_if(|_| joins).map_or(0, |(_, count)| count);
                chunks.push((Duration::from_micros(arrival.after_micros), count.saturating_add(earlier)));
            }
            is_in_chunk = is_chunked && matches!(piece, Piece::Body(_));
        }
    }
    Ok(chunks)
}

/// Returns a stand-in that is itself a JSON Web Token, since clients read such a token for its expiry.
pub(crate) fn jwt_for(name: &str) -> String {
    let claims = format!(r#"{{"sub":"{name}","exp":{FAR_EXPIRY}}}"#);
    // The extra character gives the signature a length that base64 allows.
    format!("{}.{}.{name}0", URL_SAFE_NO_PAD.encode(r#"{"alg":"none"}"#), URL_SAFE_NO_PAD.encode(claims))
}

/// Puts a stand-in where a JSON Web Token was masked.
fn with_jwts(body: Vec<u8>) -> Vec<u8> {
    replaced(body, MASKED_JWT, jwt_for(&format!("{STAND_IN}-of-a-login")).as_bytes())
}

pub(crate) fn replaced(bytes: Vec<u8>, old: impl AsRef<[u8]>, new: impl AsRef<[u8]>) -> Vec<u8> {
    let mut changed = Vec::new();
    let mut copied = 0;
    for at in memchr::memmem::find_iter(&bytes, old.as_ref()) {
        changed.extend([&bytes[copied..at], new.as_ref()].concat());
        copied = at + old.as_ref().len();
    }
    if copied == 0 { bytes } else { [&changed, &bytes[copied..]].concat() }
}

/// Gives a masked cookie a stand-in value, since a client may look for that cookie. Returns `None` for other cookies.
fn with_stand_in(cookie: &[u8]) -> Option<String> {
    let cookie = str::from_utf8(cookie).ok()?;
    let (pair, attributes) = cookie.split_once(';').unwrap_or((cookie, ""));
    let (name, _) = pair.split_once('=').filter(|(_, value)| value.as_bytes() == MASK)?;
    Some(format!("{name}={STAND_IN}{}", lasting_attributes(attributes)))
}

/// Returns a cookie's attributes, each after a semicolon. The expiry date is left out, since a recording outlives it.
pub(crate) fn lasting_attributes(attributes: &str) -> String {
    let lasts = |attribute: &&str| !attribute.is_empty() && !attribute.to_ascii_lowercase().starts_with("expires");
    attributes.split(';').map(str::trim).filter(lasts).flat_map(|attribute| ["; ", attribute]).collect()
}

async fn wait(began: Option<Instant>, after: Duration) {
    if let Some(due) = began.and_then(|began| began.checked_add(after)) {
        sleep_until(due).await;
    }
}
