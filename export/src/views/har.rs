//! HAR 1.2, for browsers' and proxies' tools. The format is lossy, so each message says what was left out of it.

use std::{
    io::{self, Read, Write},
    path::Path,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Serialize;
use tapstone_adapters::{http::Head, text::Unread};
use tapstone_analysis::{
    Detail, Direction, Entry, EntryCursor, Exchange, Filter, Outcome, Reader, RecordCursor, VerifiedReader,
    unless_erased,
};
use tapstone_core::{
    Id, Micros, Status, Tag,
    event::{self, StreamClosed, Typed},
};

use crate::{Error, error::at, stage::publish_file};

const MAX_BODY_BYTES: u64 = 16 << 20;
const MAX_HEAD_BYTES: usize = 1 << 20;
const OPENING: &str = concat!(
    r#"{"log":{"version":"1.2","creator":{"name":"tapstone","version":""#,
    env!("CARGO_PKG_VERSION"),
    r#""},"comment":"A view, not evidence.","entries":["#
);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct HarEntry<'a> {
    started_date_time: Micros,
    time: f64,
    request: Request<'a>,
    response: Response,
    cache: Cache,
    timings: Timings,
    #[serde(rename = "_id")]
    id: Tag,
    #[serde(rename = "_seq")]
    seq: u64,
    #[serde(rename = "_record_hash")]
    record_hash: Id,
    #[serde(rename = "_outcome")]
    outcome: &'a Outcome,
    #[serde(rename = "_failure")]
    failure: Option<&'a str>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Request<'a> {
    method: Option<&'a str>,
    url: String,
    query_string: Vec<Pair>,
    #[serde(flatten)]
    message: HarMessage,
    #[serde(skip_serializing_if = "HarContent::is_empty")]
    post_data: HarContent,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Response {
    status: u16,
    status_text: String,
    #[serde(rename = "redirectURL")]
    redirect_url: String,
    #[serde(flatten)]
    message: HarMessage,
    content: HarContent,
}

/// What a request and a response have in common.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct HarMessage {
    http_version: String,
    headers: Vec<Pair>,
    cookies: [Pair; 0],
    headers_size: i8,
    body_size: i64,
    #[serde(rename = "_masked")]
    is_masked: bool,
    #[serde(rename = "_truncated")]
    is_truncated: bool,
    comment: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct HarContent {
    size: usize,
    mime_type: String,
    text: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    encoding: Option<&'static str>,
}

#[derive(Serialize)]
struct Pair {
    name: String,
    value: String,
}

#[derive(Serialize)]
struct Cache {}

/// All times are in milliseconds.
#[derive(Serialize)]
struct Timings {
    send: u8,
    wait: f64,
    receive: f64,
}

/// As much of one request or response as goes into a HAR file.
#[derive(Default)]
struct CapturedMessage {
    head: Vec<u8>,
    body: Vec<u8>,
    /// The length of the body as it was sent.
    sent_len: Option<u64>,
    is_masked: bool,
    /// Why the message is incomplete, if it is.
    truncation: Option<&'static str>,
}

/// Writes the exchanges that `filter` admits as a HAR file, and returns their number. Gaps are listed under `_gaps`.
pub fn write_har(reader: &mut VerifiedReader, filter: &Filter, file: &Path) -> Result<u64, Error> {
    publish_file(file, |out| {
        let mut count = 0;
        let mut gaps = Vec::new();
        let mut unparsed = Vec::new();
        out.write_all(OPENING.as_bytes()).map_err(at(file))?;
        let mut entries = EntryCursor::new(filter);
        while let Some(entry) = entries.next(reader)? {
            let Entry::Exchange(exchange) = &entry else {
                gaps.push(entry);
                continue;
            };
            let detail = reader.outline(&entry)?;
            match &exchange.url {
                _ if is_intercepted_tunnel(&detail) => {}
                None => unparsed.push(exchange.id),
                Some(url) => {
                    let url = reader.redactor.text(url);
                    let described = har_entry(reader, exchange, &url, &detail)?;
                    write_after(out, if count == 0 { "" } else { ",\n" }, &described).map_err(at(file))?;
                    count += 1;
                }
            }
        }
        write_after(out, r#"],"_gaps":"#, &Vec::from_iter(gaps.iter().map(Entry::json))).map_err(at(file))?;
        write_after(out, r#","_unparsed":"#, &unparsed).map_err(at(file))?;
        out.write_all(b"}}\n").map_err(at(file))?;
        Ok(count)
    })
}

fn write_after(out: &mut dyn Write, punctuation: &str, value: &impl Serialize) -> io::Result<()> {
    out.write_all(punctuation.as_bytes())?;
    Ok(serde_json::to_writer(out, value)?)
}

/// Returns whether `detail` is a tunnel whose inner exchanges are recorded separately.
fn is_intercepted_tunnel(detail: &Detail) -> bool {
    detail.record::<StreamClosed>().is_some_and(|closing| {
        let has_no_bytes = StreamClosed::read(closing).sent.is_none();
        has_no_bytes && closing.status == Status::Recorded
    })
}

fn har_entry<'a>(
    reader: &mut Reader,
    exchange: &'a Exchange,
    url: &str,
    detail: &Detail,
) -> Result<HarEntry<'a>, Error> {
    let sent = CapturedMessage::read(reader, detail, Direction::Request)?;
    let query = form_urlencoded::parse(url.split_once('?').unwrap_or_default().1.as_bytes());
    let request = Request {
        method: exchange.method.as_deref(),
        url: if url.contains("://") { url.into() } else { format!("https://{url}/") },
        query_string: query.map(|(name, value)| Pair { name: name.into(), value: value.into() }).collect(),
        message: sent.message(),
        post_data: sent.into_content(),
    };
    let received = CapturedMessage::read(reader, detail, Direction::Response)?;
    let response = Response {
        status: exchange.status.unwrap_or(0),
        status_text: received.first_line().splitn(3, ' ').nth(2).unwrap_or_default().into(),
        redirect_url: received.header("location"),
        message: received.message(),
        content: received.into_content(),
    };
    let millis = |micros: Option<u64>| micros.unwrap_or(0) as f64 / 1e3;
    let first_byte = detail.get::<event::Response>().and_then(|response| response.first_byte);
    let time = millis(exchange.duration_micros);
    let wait = millis(first_byte.or(exchange.duration_micros));
    Ok(HarEntry {
        started_date_time: exchange.time,
        time,
        request,
        response,
        cache: Cache {},
        timings: Timings { send: 0, wait, receive: (time - wait).max(0.0) },
        id: exchange.id,
        seq: exchange.seq,
        record_hash: reader.record_hash(&detail.entry)?,
        outcome: &exchange.outcome,
        failure: exchange.failure.as_ref().map(|failure| failure.word()),
    })
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}

impl CapturedMessage {
    fn read(reader: &mut Reader, detail: &Detail, direction: Direction) -> Result<Self, Error> {
        let Some(parts) = reader.parts(detail, direction)? else {
            return Ok(Self { truncation: Some("it was not seen"), sent_len: Some(0), ..Self::default() });
        };
        let mut captured = Self { sent_len: parts.known_body_len(), is_masked: parts.masked, ..Self::default() };
        let mut has_head = false;
        if let Some(head) = unless_erased(reader.open_content(parts.head))? {
            has_head = true;
            head.take(MAX_HEAD_BYTES as u64 + 1)
                .read_to_end(&mut captured.head)
                .map_err(tapstone_analysis::Error::Io)?;
        }
        let body = unless_erased(reader.shown_body(&parts, MAX_BODY_BYTES))?;
        let has_body = body.is_some();
        let unread = body.as_ref().and_then(|body| body.extent.unread().cloned());
        captured.body = body.map(|body| body.bytes).unwrap_or_default();
        let is_whole = detail.event(direction).is_some_and(|event| event.status == Status::Recorded);
        let has_stream = direction == Direction::Response
            && (RecordCursor::new(detail).next_part(reader, &direction.stream_role())?.is_some()
                || detail.record::<StreamClosed>().is_some());
        let reasons = [
            (!has_head, "its head was erased"),
            (!has_body, "its body was erased, or only its hash was kept"),
            (captured.head.len() > MAX_HEAD_BYTES, "only the first 1 MiB of its head is here"),
            (matches!(unread, Some(Unread::TooLarge(_))), "only the first 16 MiB of its body are here"),
            (!is_whole, "it was cut short"),
            (unread.is_some(), "not all of its body can be decoded"),
            (has_stream, "what followed on the connection is not here"),
        ];
        captured.truncation = reasons.into_iter().find_map(|(applies, reason)| applies.then_some(reason));
        captured.head = reader.redactor.bytes(&captured.head).into_owned();
        captured.head.truncate(MAX_HEAD_BYTES);
        Ok(captured)
    }

    fn first_line(&self) -> String {
        text(self.head.trim_ascii_start().split(|byte| b"\r\n".contains(byte)).next().unwrap_or_default())
    }

    fn header(&self, name: &str) -> String {
        text(Head(&self.head).values(name).next().unwrap_or_default())
    }

    fn message(&self) -> HarMessage {
        let remarks = [self.is_masked.then_some("credentials were masked"), self.truncation];
        let first_line = self.first_line();
        HarMessage {
            http_version: first_line.split(' ').find(|word| word.starts_with("HTTP/")).unwrap_or("HTTP/1.1").into(),
            headers: Head(&self.head)
                .fields()
                .map(|(name, value)| Pair { name: text(name), value: text(value) })
                .collect(),
            cookies: [],
            headers_size: -1,
            body_size: self.sent_len.and_then(|len| len.try_into().ok()).unwrap_or(-1),
            is_masked: self.is_masked,
            is_truncated: self.truncation.is_some(),
            comment: remarks.into_iter().flatten().collect::<Vec<_>>().join("; "),
        }
    }

    fn into_content(self) -> HarContent {
        let size = self.body.len();
        let mime_type = self.header("content-type");
        match String::from_utf8(self.body) {
            Ok(text) => HarContent { size, mime_type, text, encoding: None },
            Err(binary) => HarContent {
                size,
                mime_type,
                text: BASE64_STANDARD.encode(binary.as_bytes()),
                encoding: Some("base64"),
            },
        }
    }
}

impl HarContent {
    fn is_empty(&self) -> bool {
        self.size == 0
    }
}
