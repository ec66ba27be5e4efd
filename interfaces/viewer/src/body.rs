//! A body or another artifact: as its exact bytes, and in the form in which it is easiest to read.

use std::io::Read;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Serialize, de::IgnoredAny};
use tapstone_adapters::{
    http::{Head, coding::Coding},
    secrets::{MAX_SECRET_LEN, Redactor},
    text::{
        BodyField, Decoded, Extent, MAX_FORM_BYTES, Unread, decode, form_fields, graphql_fields, in_charset,
        is_multipart,
    },
};
use tapstone_analysis::{Direction, Entry, Reader, RecordCursor};
use tapstone_core::{Artifact, Id};

use crate::{Error, call::data_url, fields};

pub(crate) const MAX_READ_BYTES: u64 = 16 << 20;
/// A longer text is shown as it is, since indenting can make it many times longer.
const MAX_INDENTED_BYTES: usize = 4 << 20;
/// An uploaded picture is shown if it is up to this many times as large as the text that is shown of a field.
const IMAGE_TO_TEXT_RATIO: usize = 64;
const MAX_PARTS: usize = 1_000_000;

/// The start of a body, as it is stored.
#[derive(Serialize)]
pub(crate) struct BytesPage {
    /// The bytes as text, in which each that is not UTF-8 is written as `\xNN`.
    text: String,
    hex: String,
    length: u64,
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
    /// A form's fields, or what stands out in a GraphQL message.
    fields: Vec<ShownField>,
}

#[derive(Serialize)]
struct ShownField {
    #[serde(flatten)]
    field: BodyField,
    /// A `data:` URL, if the value is a picture.
    image: Option<String>,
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

/// Returns up to `limit` bytes of a body, unchanged but for secrets.
pub(crate) fn bytes(
    reader: &mut Reader,
    entry: &Entry,
    direction: Direction,
    limit: u64,
) -> Result<Option<BytesPage>, Error> {
    let Some(stored) = BodyParts::find(reader, entry, direction)? else { return Ok(None) };
    // A secret may lie across the limit.
    let with_margin = limit + MAX_SECRET_LEN as u64;
    let mut exact = Vec::new();
    reader.open_joined(stored.parts_up_to(with_margin))?.take(with_margin).read_to_end(&mut exact)?;
    reader.redactor.blank(&mut exact);
    exact.truncate(limit as usize);
    if (stored.is_stream || !stored.codings.is_empty()) && is_secret_encoded(reader, entry, &stored)? {
        exact.fill(b'*');
    }
    let mut text = String::new();
    for chunk in exact.utf8_chunks() {
        text.extend([chunk.valid(), &chunk.invalid().escape_ascii().to_string()]);
    }
    Ok(Some(BytesPage { text, hex: const_hex::encode(exact), length: stored.length() }))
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
    let content_type = Head(&head).content_type();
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
        let read_limit = if is_multipart(content_type) { MAX_FORM_BYTES } else { limit };
        let Decoded { bytes: mut plain, extent } = decode(body, codings, read_limit + MAX_SECRET_LEN as u64);
        self.is_cut = plain.len() as u64 > read_limit;
        match extent {
            Extent::Whole | Extent::Partial(Unread::TooLarge(_)) => {}
            Extent::Partial(why) => self.problem = Some(format!("The rest is not shown, since {why}.")),
            Extent::Opaque(why) => return self.problem = Some(format!("The body is shown as bytes, since {why}.")),
        }
        self.decoded_from.extend(codings.iter().map(|coding| coding.word()));
        let mut blanked = plain.clone();
        redactor.blank(&mut blanked);
        if let Some(fields) = form_fields(&blanked[..blanked.len().min(read_limit as usize)], content_type) {
            self.form = Form::Fields;
            return self.add_fields(fields, limit as usize, redactor);
        }
        self.is_cut = plain.len() as u64 > limit;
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
                let text: String = masked.chars().take(kept).collect();
                self.add_fields(graphql_fields(&text, content_type), limit as usize, redactor);
                (self.form, self.text) = format_text(text);
            }
            Err(why) => {
                let claims_text =
                    ["charset=", "text/", "json"].iter().any(|word| content_type.to_ascii_lowercase().contains(word));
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
    /// Adds each field with up to `limit` bytes of its value.
    fn add_fields(&mut self, fields: Vec<BodyField>, limit: usize, redactor: &Redactor) {
        for mut field in fields {
            let image = data_url(&BASE64_STANDARD.encode(&field.bytes));
            if let Some(text) = &mut field.text {
                redactor.in_place(text);
                self.is_cut |= text.len() > limit;
                text.truncate(text.floor_char_boundary(limit));
            }
            let fits = field.byte_count <= limit.saturating_mul(IMAGE_TO_TEXT_RATIO);
            self.is_cut |= image.is_some() && !fits;
            self.fields.push(ShownField { image: image.filter(|_| fits), field });
        }
    }
}

fn format_text(text: String) -> (Form, String) {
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
