//! A body or another artifact: as its exact bytes, and in the form in which it is easiest to read.

use std::io::{self, Read};

use base64::{Engine, prelude::BASE64_STANDARD};
use encoding_rs::{Encoding, UTF_8};
use serde::{Serialize, de::IgnoredAny};
use tapstone_adapters::http::{
    Head,
    coding::{self, Coding},
};
use tapstone_core::{Artifact, Id};
use tapstone_query::{Entry, Reader, Side};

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
    fn find(reader: &mut Reader, entry: &Entry, side: Side) -> Result<Option<Self>, Error> {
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
    side: Side,
    offset: u64,
    limit: u64,
) -> Result<Option<Bytes>, Error> {
    let Some(sent) = Sent::find(reader, entry, side)? else { return Ok(None) };
    let page = |limit, mut body: Box<dyn Read + '_>| {
        let mut page = Vec::new();
        let _ = io::copy(&mut body.by_ref().take(offset), &mut io::sink())
            .and_then(|_| body.take(limit).read_to_end(&mut page));
        page
    };
    let parts = sent.start(offset + limit + 3);
    let exact = page(limit, reader.open_joined(parts)?);
    let plain = coding::decode(reader.open_joined(parts)?, &sent.codings)
        .map(|plain| page(limit + 3, plain))
        .unwrap_or_default();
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

pub(crate) fn readable(reader: &mut Reader, entry: &Entry, side: Side, limit: u64) -> Result<Option<Readable>, Error> {
    let Some(sent) = Sent::find(reader, entry, side)? else { return Ok(None) };
    let head = reader.content(sent.head).unwrap_or_default();
    let content_type = Head(&head).values("content-type").next().unwrap_or_default();
    let content_type = String::from_utf8_lossy(content_type).to_ascii_lowercase();
    let body = reader.open_joined(sent.start(limit))?;
    let mut readable = Readable { length: sent.length(), ..Readable::default() };
    if !sent.is_stream {
        readable.read(body, &sent.codings, &content_type, limit);
    }
    Ok(Some(readable))
}

pub(crate) fn artifact(reader: &mut Reader, id: &str, limit: u64) -> Result<Readable, Error> {
    let id: Id = id.parse().map_err(|_| Error::Refused("that is not the hash of an artifact".into()))?;
    let mut readable = Readable::default();
    readable.read(reader.open_content_by_id(id)?, &[], "", limit);
    Ok(readable)
}

impl Readable {
    fn read(&mut self, body: Box<dyn Read + '_>, codings: &[Coding], content_type: &str, limit: u64) {
        let mut plain = Vec::new();
        let decoded = coding::decode(body, codings).and_then(|body| body.take(limit + 1).read_to_end(&mut plain));
        self.is_cut = plain.len() as u64 > limit;
        plain.truncate(limit as usize);
        if let Err(error) = decoded {
            let what = if plain.is_empty() { "It" } else { "The rest" };
            self.problem = Some(format!("{what} cannot be decoded: {error}."));
            if plain.is_empty() {
                return;
            }
        }
        self.decoded_from.extend(codings.iter().map(|coding| coding.word()));
        if let Some(text) = self.text_of(&plain, content_type) {
            (self.form, self.text) = arranged(text, content_type);
        } else if let Some(url) = data_url(&BASE64_STANDARD.encode(&plain)) {
            self.form = Form::Image;
            self.text = if self.is_cut { String::new() } else { url };
        }
    }

    /// `None` if it is no text. A byte order mark overrules the declared charset, as it does in a browser.
    fn text_of(&mut self, bytes: &[u8], content_type: &str) -> Option<String> {
        let label = tapstone_adapters::http::charset_in(content_type);
        let declared = label.and_then(|label| Encoding::for_label_no_replacement(label.as_bytes()));
        let encoding = Encoding::for_bom(bytes).map(|(encoding, _)| encoding).or(declared).unwrap_or(UTF_8);
        let mut decoder = encoding.new_decoder();
        let mut text = String::with_capacity(decoder.max_utf8_buffer_length(bytes.len())?);
        let (_, _, has_errors) = decoder.decode_to_string(bytes, &mut text, !self.is_cut);
        if !has_errors && !text.contains('\0') {
            self.decoded_from.extend((encoding != UTF_8).then(|| encoding.name()));
            return Some(text);
        }
        let claims_text = label.is_some() || content_type.starts_with("text/") || content_type.contains("json");
        let reason = match label {
            Some(label) if declared.is_none() => format!("Its charset, {label}, is not one that tapstone reads."),
            _ => format!("It is declared as text, but is not valid {}.", encoding.name()),
        };
        self.problem = self.problem.take().or(claims_text.then_some(reason));
        None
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
