//! A body or another artifact: as its exact bytes, and in the form in which it is easiest to read.

use std::io::{self, Read};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Serialize, de::IgnoredAny};
use tapstone_adapters::{
    http::{
        Head,
        coding::{self, Coding},
    },
    secrets::{MAX_SECRET_LEN, Redactor},
    text::{Decoded, Extent, Unread, decode, in_charset},
};
use tapstone_analysis::{Direction, Entry, Reader, RecordCursor};
use tapstone_core::{Artifact, Id};

use crate::{Error, call::data_url, fields};

pub(crate) const MAX_READ_BYTES: u64 = 16 << 20;
/// A longer text is shown as it is, since indenting can make it many times longer.
const MAX_INDENTED_BYTES: usize = 4 << 20;
const MAX_PARTS: usize = 1_000_000;

/// A page of a body.
#[derive(Serialize)]
pub(crate) struct BytesPage {
    text: String,
    hex: String,
    length: u64,
    codings: Vec<&'static str>,
    next: Option<u64>,
}

/// The start of a body, decoded.
#[derive(Default, Serialize)]
pub(crate) struct ReadableBody {
    form: Form,
    /// The text to show, or a `data:` URL for an image.
    text: String,
    /// The length of the stored body, before any content coding is undone.
    length: u64,
    /// The codings and the charset that were undone.
    decoded_from: Vec<&'static str>,
    /// Why the body, or the rest of it, cannot be decoded.
    problem: Option<String>,
    is_cut: bool,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "lowercase")]
enum Form {
    Json,
    Fields,
    Text,
    Image,
    #[default]
    Binary,
}

/// The artifacts that hold all that one side sent after its head. For a WebSocket or a tunnel, they hold the stream.
struct BodyParts {
    head: Artifact,
    parts: Vec<Artifact>,
    codings: Vec<Coding>,
    is_stream: bool,
}

impl BodyParts {
    fn find(reader: &mut Reader, entry: &Entry, direction: Direction) -> Result<Option<Self>, Error> {
        let detail = reader.outline(entry)?;
        let Some(message) = reader.parts(&detail, direction)? else { return Ok(None) };
        let mut stored = Self { head: message.head, parts: message.body, codings: message.codings, is_stream: false };
        let mut records = RecordCursor::new(&detail);
        while let Some(part) = records.next_part(reader, &direction.stream_role())? {
            stored.parts.push(part);
            stored.is_stream = true;
            if stored.parts.len() >= MAX_PARTS {
                break;
            }
        }
        Ok(Some(stored))
    }

    fn length(&self) -> u64 {
        self.parts.iter().map(|part| part.len).fold(0, u64::saturating_add)
    }

    /// Returns the parts needed to read the first `bytes` bytes. Opening a part hashes it, so a stream's later parts
    /// are left out.
    fn parts_up_to(&self, bytes: u64) -> &[Artifact] {
        if !self.is_stream {
            return &self.parts;
        }
        let mut end = 0u64;
        let last = self.parts.iter().position(|part| {
            end = end.saturating_add(part.len);
            end > bytes
        });
        last.map_or(&self.parts, |last| &self.parts[..=last])
    }
}

/// Returns up to `limit` bytes of a body, as text without its content coding, and as hex with it.
pub(crate) fn bytes(
    reader: &mut Reader,
    entry: &Entry,
    direction: Direction,
    offset: u64,
    limit: u64,
) -> Result<Option<BytesPage>, Error> {
    let Some(stored) = BodyParts::find(reader, entry, direction)? else { return Ok(None) };
    let redactor = reader.redactor.clone();
    // A secret may lie across the page's edges.
    let margin = if redactor.is_revealing() { 0 } else { MAX_SECRET_LEN as u64 };
    let before = offset.min(margin);
    let page = |limit: u64, mut body: Box<dyn Read + '_>| {
        let mut page = Vec::new();
        // If reading fails, the page is whatever was read before the error.
        let _ = io::copy(&mut body.by_ref().take(offset - before), &mut io::sink())
            .and_then(|_| body.take(before + limit + margin).read_to_end(&mut page));
        let has_secret = redactor.blank(&mut page);
        (page.into_iter().skip(before as usize).take(limit as usize).collect::<Vec<u8>>(), has_secret)
    };
    let parts = stored.parts_up_to(offset + limit + 3 + margin);
    let (mut exact, _) = page(limit, reader.open_joined(parts)?);
    let plain = coding::decode(reader.open_joined(parts)?, &stored.codings);
    let (mut plain, has_secret) = plain.map(|plain| page(limit + 3, plain)).unwrap_or_default();
    if (stored.is_stream || !stored.codings.is_empty()) && (has_secret || is_secret_encoded(reader, entry, &stored)?) {
        exact.fill(b'*');
        if stored.is_stream {
            plain.fill(b'*');
        }
    }
    // A character belongs to the page on which it starts.
    let boundary = |at: usize| at + plain.iter().skip(at).take(3).take_while(|&&byte| byte & 0xc0 == 0x80).count();
    let text = &plain[if offset > 0 { boundary(0) } else { 0 }..boundary(plain.len().min(limit as usize))];
    let more = offset + limit < stored.length() || (!stored.codings.is_empty() && plain.len() as u64 > limit);
    Ok(Some(BytesPage {
        text: String::from_utf8_lossy(text).into_owned(),
        hex: const_hex::encode(exact),
        length: stored.length(),
        codings: stored.codings.iter().map(|coding| coding.word()).collect(),
        next: more.then_some(offset + limit),
    }))
}

/// Returns whether the frames or the compressed bytes hold a secret, which anybody could decode from them.
fn is_secret_encoded(reader: &mut Reader, entry: &Entry, stored: &BodyParts) -> Result<bool, Error> {
    if reader.redactor.is_revealing() {
        return Ok(false);
    }
    if !stored.is_stream {
        let mut plain = decode(reader.open_joined(&stored.parts)?, &stored.codings, MAX_READ_BYTES).bytes;
        return Ok(reader.redactor.blank(&mut plain));
    }
    let detail = reader.outline(entry)?;
    let mut is_masked = false;
    tapstone_analysis::socket_messages_while(reader, &detail, |found| {
        is_masked = found.message.is_ok_and(|message| message.payload.windows(3).any(|bytes| bytes == b"***"));
        Ok::<_, Error>(!is_masked)
    })?;
    Ok(is_masked)
}

pub(crate) fn readable(
    reader: &mut Reader,
    entry: &Entry,
    direction: Direction,
    limit: u64,
) -> Result<Option<ReadableBody>, Error> {
    let Some(stored) = BodyParts::find(reader, entry, direction)? else { return Ok(None) };
    let head = reader.content(stored.head).unwrap_or_default();
    let content_type = Head(&head).content_type().to_ascii_lowercase();
    let redactor = reader.redactor.clone();
    let body = reader.open_joined(stored.parts_up_to(limit))?;
    let mut readable = ReadableBody { length: stored.length(), ..ReadableBody::default() };
    if !stored.is_stream {
        readable.read(body, &stored.codings, &content_type, limit, &redactor);
    }
    Ok(Some(readable))
}

pub(crate) fn artifact(reader: &mut Reader, id: &str, limit: u64) -> Result<ReadableBody, Error> {
    let id: Id = id.parse().map_err(|_| Error::Refused("that is not the hash of an artifact".into()))?;
    let mut readable = ReadableBody::default();
    readable.read(reader.open_content_by_id(id)?, &[], "", limit, &reader.redactor);
    Ok(readable)
}

impl ReadableBody {
    fn read(&mut self, body: impl Read, codings: &[Coding], content_type: &str, limit: u64, redactor: &Redactor) {
        let Decoded { bytes: mut plain, extent } = decode(body, codings, limit + MAX_SECRET_LEN as u64);
        self.is_cut = plain.len() as u64 > limit;
        match extent {
            Extent::Whole | Extent::Partial(Unread::TooLarge(_)) => {}
            Extent::Partial(why) => self.problem = Some(format!("The rest is not shown, since {why}.")),
            Extent::Opaque(why) => return self.problem = Some(format!("The body is shown as bytes, since {why}.")),
        }
        self.decoded_from.extend(codings.iter().map(|coding| coding.word()));
        let whole = in_charset(&plain, content_type);
        plain.truncate(limit as usize);
        match in_charset(&plain, content_type) {
            Ok((start, charset)) => {
                if charset != "UTF-8" {
                    self.decoded_from.push(charset);
                }
                // The text past the limit was read only so that a secret at the limit is recognised.
                let whole = whole.map_or_else(|_| start.clone(), |(whole, _)| whole);
                let masked = redactor.text(&whole);
                let kept = masked.chars().count().saturating_sub(whole[start.len()..].chars().count());
                (self.form, self.text) = format_text(masked.chars().take(kept).collect(), content_type);
            }
            Err(why) => {
                let claims_text = ["charset=", "text/", "json"].iter().any(|word| content_type.contains(word));
                if claims_text && self.problem.is_none() {
                    self.problem = Some(format!("It is declared as text, but {why}."));
                }
                if let Some(url) = data_url(&BASE64_STANDARD.encode(&plain)) {
                    self.form = Form::Image;
                    self.text = if self.is_cut { String::new() } else { url };
                }
            }
        }
    }
}

fn format_text(text: String, content_type: &str) -> (Form, String) {
    if content_type.starts_with("application/x-www-form-urlencoded") && !is_json(&text) && text.contains('=') {
        let lines = form_urlencoded::parse(text.as_bytes()).map(|(name, value)| format!("{name} = {value}\n"));
        return (Form::Fields, lines.collect());
    }
    // A stream of short documents reads best as it came, one to a line.
    let is_stream = text.lines().take(3).filter(|line| line.starts_with('{')).count() > 2;
    if !is_stream && text.len() <= MAX_INDENTED_BYTES && is_json(&text) {
        return (Form::Json, fields::indented(&text));
    }
    (Form::Text, text)
}

/// Returns whether `text` is a series of JSON objects or arrays, of which the last may be cut short.
fn is_json(text: &str) -> bool {
    let mut documents = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let is_valid = documents.find_map(Result::err).is_none_or(|error| error.is_eof());
    is_valid && text.trim_start().starts_with(['{', '['])
}
