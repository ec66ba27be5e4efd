//! A recorded response, ready to be sent again.

use std::{
    io::{self, BufReader, Read},
    time::Duration,
};

use bytes::Bytes;
use http_body_util::channel::{Channel, Sender};
use hyper::{
    Response, StatusCode,
    header::{CONTENT_ENCODING, HeaderName, HeaderValue},
};
use tapstone_adapters::{
    http::{
        Head, REPLAY_HEADER,
        framing::{self, Piece},
    },
    mask::MASK,
};
use tapstone_core::{Status, event};
use tapstone_query::{Detail, Reader, Side};
use tokio::time::{Instant, sleep, sleep_until};

use crate::Error;

pub(crate) type Body = Channel<Bytes, io::Error>;

/// These describe the recorded connection, and not this one.
const OF_THE_CONNECTION: [&str; 5] = ["connection", "keep-alive", "trailer", "transfer-encoding", "alt-svc"];
/// Any further chunks are sent as a part of the last.
const MOST_CHUNKS: usize = 4_000_000;
const LARGEST_PIECE: u64 = 8 << 20;
/// hyper drops what it has not yet written when a body fails.
const FLUSH_BEFORE_CUT: Duration = Duration::from_millis(50);

pub(crate) struct Answer {
    head: Response<()>,
    head_after: Duration,
    /// When each chunk was whole, and its length.
    chunks: Vec<(Duration, u64)>,
    body: Box<dyn Read + Send>,
    is_cut: bool,
}

impl Answer {
    pub fn load(reader: &mut Reader, detail: &Detail) -> Result<Self, Error> {
        let (Some(event), Some(message)) = (detail.event(Side::Response), detail.message(Side::Response)) else {
            return Err(Error::Empty);
        };
        let (recorded, mut head) = (reader.content(message.head)?, Response::new(()));
        *head.status_mut() =
            Head(&recorded).status().and_then(|status| status.try_into().ok()).unwrap_or(StatusCode::OK);
        let fields = head.headers_mut();
        let is_masked = |value: &[u8]| value.rsplit(|&byte| byte == b' ').next() == Some(MASK);
        for (name, mut value) in Head(&recorded).fields().filter(|(_, value)| !value.is_empty() && !is_masked(value)) {
            if name.eq_ignore_ascii_case(b"content-length") {
                // It may be repeated, which hyper does not allow.
                fields.remove("content-length");
                value = value.split(|&byte| byte == b',').next().unwrap_or_default().trim_ascii();
            }
            if let (Ok(name), Ok(value)) = (HeaderName::from_bytes(name), HeaderValue::from_bytes(value))
                && !OF_THE_CONNECTION.contains(&name.as_str())
            {
                fields.append(name, value);
            }
        }
        if !fields.contains_key(CONTENT_ENCODING) {
            fields.extend(
                message.codings.iter().map(|coding| (CONTENT_ENCODING, HeaderValue::from_static(coding.word()))),
            );
        }
        fields.extend(
            event
                .exchange()
                .and_then(|id| Some((HeaderName::from_static(REPLAY_HEADER), id.to_string().parse().ok()?))),
        );

        let response: event::Response = detail.get().unwrap_or_default();
        let micros = |count: Option<u64>| Duration::from_micros(count.unwrap_or(0));
        let is_chunked = Head(&recorded).values("transfer-encoding").next().is_some();
        let (mut chunks, mut goes_on) = (Vec::<(Duration, u64)>::new(), false);
        match message.framing {
            None => chunks.push((micros(response.message.elapsed), message.body.len)),
            Some(framing) => {
                for arrival in framing::arrivals(BufReader::new(reader.open_content(framing)?)) {
                    let arrival = arrival?;
                    for piece in arrival.pieces {
                        // A chunk that took several reads is still one chunk.
                        if let Piece::Body(count) = piece {
                            let joins = goes_on || chunks.len() == MOST_CHUNKS;
                            let earlier = chunks.pop_if(|_| joins).map_or(0, |(_, count)| count);
                            chunks.push((Duration::from_micros(arrival.after_micros), count.saturating_add(earlier)));
                        }
                        goes_on = is_chunked && matches!(piece, Piece::Body(_));
                    }
                }
            }
        }
        let is_cut = event.event.collection_status != Status::Recorded;
        Ok(Self {
            head,
            head_after: micros(response.first_byte),
            chunks,
            body: reader.open_content(message.body)?,
            is_cut,
        })
    }

    /// With `began`, each part waits for its recorded time after that.
    pub async fn send(mut self, began: Option<Instant>) -> Response<Body> {
        wait(began, self.head_after).await;
        let ((sender, body), head) = (Channel::new(1), std::mem::take(&mut self.head));
        tokio::spawn(self.feed(sender, began));
        head.map(|()| body)
    }

    async fn feed(mut self, mut sender: Sender<Bytes, io::Error>, began: Option<Instant>) {
        'chunks: for (after, mut left) in self.chunks {
            wait(began, after).await;
            while left > 0 {
                let mut piece = vec![0; left.min(LARGEST_PIECE) as usize];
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

async fn wait(began: Option<Instant>, after: Duration) {
    if let Some(due) = began.and_then(|began| began.checked_add(after)) {
        sleep_until(due).await;
    }
}
