//! A body or another artifact: as its exact bytes, and in the form in which it is easiest to read.

use std::io::{self, Read};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Serialize, de::IgnoredAny};
use tapstone_adapters::{
    http::{
        Head,
        coding::{self, Coding},
    },
    secrets::{LONGEST_SECRET, Redactor},
    text::{Decoded, Extent, Unread, decode, in_charset},
};
use tapstone_analysis::{Direction, Entry, Reader};
use tapstone_core::{Artifact, Id};

use crate::{Error, call::data_url, fields};

pub(crate) const LARGEST_READ: u64 = 16 << 20;
/// A longer text is shown as it is, since indenting can make it many times longer.
const LARGEST_INDENTED: usize = 4 << 20;
const MOST_PARTS: usize = 1_000_000;

/// A page of a body.
#[derive(Serialize)]
pub(crate) struct Bytes {
    text: String,
    hex: String,
    length: u64,
    codings: Vec<&'static str>,
    next: Option<u64>,
}

/// The start of a body, decoded.
#[derive(Default, Serialize)]
pub(crate) struct Readable {
    form: Form,
    /// For an image, this is a `data:` URL.
    text: String,
    /// This is the length of what is kept, which may be coded.
    length: u64,
    /// The codings and the charset that were undone.
    decoded_from: Vec<&'static str>,
    /// Why it, or the rest of it, cannot be decoded.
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

/// All that one side sent after its head, which for a WebSocket or a tunnel is the stream.
struct Sent {
    head: Artifact,
    parts: Vec<Artifact>,
    codings: Vec<Coding>,
    is_stream: bool,
}

impl Sent {
    fn find(reader: &mut Reader, entry: &Entry, side: Direction) -> Result<Option<Self>, Error> {
        let detail = reader.outline(entry)?;
        let Some(message) = reader.parts(&detail, side)? else { return Ok(None) };
        let mut sent = Self { head: message.head, parts: message.body, codings: message.codings, is_stream: false };
        reader.each_part_of_stream(&detail, &side.stream_role(), |_, part| {
            sent.parts.push(part);
            sent.is_stream = true;
            Ok::<_, Error>(sent.parts.len() < MOST_PARTS)
        })?;
        Ok(Some(sent))
    }

    fn length(&self) -> u64 {
        self.parts.iter().map(|part| part.len).fold(0, u64::saturating_add)
    }

    /// The parts that hold the first so many bytes. Each part that is opened is hashed, so the others are left alone.
    fn start(&self, bytes: u64) -> &[Artifact] {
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
    side: Direction,
    offset: u64,
    limit: u64,
) -> Result<Option<Bytes>, Error> {
    let Some(sent) = Sent::find(reader, entry, side)? else { return Ok(None) };
    let redactor = reader.redactor.clone();
    // A secret may lie across the page's edges.
    let margin = if redactor.is_revealing() { 0 } else { LONGEST_SECRET as u64 };
    let before = offset.min(margin);
    let page = |limit: u64, mut body: Box<dyn Read + '_>| {
        let mut page = Vec::new();
        // What was read before an error is the page.
        let _ = io::copy(&mut body.by_ref().take(offset - before), &mut io::sink())
            .and_then(|_| body.take(before + limit + margin).read_to_end(&mut page));
        let has_secret = redactor.blank(&mut page);
        (page.into_iter().skip(before as usize).take(limit as usize).collect::<Vec<u8>>(), has_secret)
    };
    let parts = sent.start(offset + limit + 3 + margin);
    let (mut exact, _) = page(limit, reader.open_joined(parts)?);
    let plain = coding::decode(reader.open_joined(parts)?, &sent.codings);
    let (mut plain, has_secret) = plain.map(|plain| page(limit + 3, plain)).unwrap_or_default();
    if (sent.is_stream || !sent.codings.is_empty()) && (has_secret || is_secret_encoded(reader, entry, &sent)?) {
        exact.fill(b'*');
        plain.iter_mut().filter(|_| sent.is_stream).for_each(|byte| *byte = b'*');
    }
    // A character belongs to the page on which it starts.
    let boundary = |at: usize| at + plain.iter().skip(at).take(3).take_while(|&&byte| byte & 0xc0 == 0x80).count();
    let text = &plain[if offset > 0 { boundary(0) } else { 0 }..boundary(plain.len().min(limit as usize))];
    let more = offset + limit < sent.length() || (!sent.codings.is_empty() && plain.len() as u64 > limit);
    Ok(Some(Bytes {
        text: String::from_utf8_lossy(text).into_owned(),
        hex: const_hex::encode(exact),
        length: sent.length(),
        codings: sent.codings.iter().map(|coding| coding.word()).collect(),
        next: more.then_some(offset + limit),
    }))
}

/// Whether the frames or the compressed bytes hold a secret, which anybody could get back out of them.
fn is_secret_encoded(reader: &mut Reader, entry: &Entry, sent: &Sent) -> Result<bool, Error> {
    if reader.redactor.is_revealing() {
        return Ok(false);
    }
    if !sent.is_stream {
        let mut plain = decode(reader.open_joined(&sent.parts)?, &sent.codings, LARGEST_READ).bytes;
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
    side: Direction,
    limit: u64,
) -> Result<Option<Readable>, Error> {
    let Some(sent) = Sent::find(reader, entry, side)? else { return Ok(None) };
    let head = reader.content(sent.head).unwrap_or_default();
    let content_type = Head(&head).content_type().to_ascii_lowercase();
    let redactor = reader.redactor.clone();
    let body = reader.open_joined(sent.start(limit))?;
    let mut readable = Readable { length: sent.length(), ..Readable::default() };
    if !sent.is_stream {
        readable.read(body, &sent.codings, &content_type, limit, &redactor);
    }
    Ok(Some(readable))
}

pub(crate) fn artifact(reader: &mut Reader, id: &str, limit: u64) -> Result<Readable, Error> {
    let id: Id = id.parse().map_err(|_| Error::Refused("that is not the hash of an artifact".into()))?;
    let mut readable = Readable::default();
    readable.read(reader.open_content_by_id(id)?, &[], "", limit, &reader.redactor);
    Ok(readable)
}

impl Readable {
    fn read(&mut self, body: impl Read, codings: &[Coding], content_type: &str, limit: u64, redactor: &Redactor) {
        let Decoded { bytes: mut plain, extent } = decode(body, codings, limit + LONGEST_SECRET as u64);
        self.is_cut = plain.len() as u64 > limit;
        match extent {
            Extent::Whole | Extent::Partial(Unread::TooLarge(_)) => {}
            Extent::Partial(why) => self.problem = Some(format!("The rest cannot be decoded: {why}.")),
            Extent::Opaque(why) => return self.problem = Some(format!("It cannot be decoded: {why}.")),
        }
        self.decoded_from.extend(codings.iter().map(|coding| coding.word()));
        let whole = in_charset(&plain, content_type);
        plain.truncate(limit as usize);
        match in_charset(&plain, content_type) {
            Ok((start, charset)) => {
                self.decoded_from.extend((charset != "UTF-8").then_some(charset));
                // The text past the limit was read only so that a secret at the limit is recognised.
                let whole = whole.map_or_else(|_| start.clone(), |(whole, _)| whole);
                let masked = redactor.text(&whole);
                let kept = masked.chars().count().saturating_sub(whole[start.len()..].chars().count());
                (self.form, self.text) = arranged(masked.chars().take(kept).collect(), content_type);
            }
            Err(why) => {
                let claims_text = ["charset=", "text/", "json"].iter().any(|word| content_type.contains(word));
                self.problem =
                    self.problem.take().or(claims_text.then(|| format!("It is declared as text, but {why}.")));
                if let Some(url) = data_url(&BASE64_STANDARD.encode(&plain)) {
                    self.form = Form::Image;
                    self.text = if self.is_cut { String::new() } else { url };
                }
            }
        }
    }
}

fn arranged(text: String, content_type: &str) -> (Form, String) {
    if content_type.starts_with("application/x-www-form-urlencoded") && !is_json(&text) && text.contains('=') {
        let lines = form_urlencoded::parse(text.as_bytes()).map(|(name, value)| format!("{name} = {value}\n"));
        return (Form::Fields, lines.collect());
    }
    // A stream of short documents reads best as it came, one to a line.
    let is_stream = text.lines().take(3).filter(|line| line.starts_with('{')).count() > 2;
    if !is_stream && text.len() <= LARGEST_INDENTED && is_json(&text) {
        return (Form::Json, fields::indented(&text));
    }
    (Form::Text, text)
}

/// Whether it is objects or arrays in JSON, of which the last may be cut short.
fn is_json(text: &str) -> bool {
    let mut documents = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let is_sound = documents.find_map(Result::err).is_none_or(|error| error.is_eof());
    is_sound && text.trim_start().starts_with(['{', '['])
}
