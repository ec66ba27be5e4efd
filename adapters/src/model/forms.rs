//! The parsers for calls that upload a file in a multipart form: transcriptions and edits of images.

use std::io::{self, Read};

use serde_json::{Map, Value, json};

use super::{
    Call, Kind,
    api::{Api, Bodies},
    body::{Body, Depth},
    documents::MAX_READ_IN_FULL,
    json::JsonExt,
    message::Message,
    openai,
    paths::PathMatch,
};
use crate::{
    http::coding,
    text::multipart::{self, parameter},
};

/// Clients put a form's fields before its files, so the facts lie within this many bytes.
const READ_FOR_FACTS: u64 = 1 << 20;
const MAX_FIELDS: usize = 1000;

const TRANSCRIPTION: Api = Api {
    name: "openai.transcription",
    kind: Kind::Completion,
    path: "/audio/transcriptions",
    path_match: PathMatch::Shared,
    bodies: Bodies::Form,
    fact_keys: &["model", "error", "message", "type", "text", "usage", "service_tier"],
    history: None,
    read_request: request,
    read_answer: transcript,
    ..openai::CHAT
};

pub(super) const APIS: &[Api] = &[
    TRANSCRIPTION,
    Api { name: "openai.translation", path: "/audio/translations", ..TRANSCRIPTION },
    Api { path: "/images/edits", bodies: Bodies::Form, read_request: request, ..openai::IMAGES },
    Api { path: "/images/variations", bodies: Bodies::Form, read_request: request, ..openai::IMAGES },
];

/// Returns the start of a body without its content coding. Fails if it is too long to be read in full.
pub(super) fn read_body(body: Body<'_>, depth: Depth) -> io::Result<Vec<u8>> {
    let limit = if depth == Depth::Facts { READ_FOR_FACTS } else { MAX_READ_IN_FULL + 1 };
    let mut plain = Vec::new();
    coding::decode(body.bytes.into_reader(), body.codings)?.take(limit).read_to_end(&mut plain)?;
    if plain.len() as u64 > MAX_READ_IN_FULL {
        return Err(io::Error::other(format!("it is over the limit of {} MiB", MAX_READ_IN_FULL >> 20)));
    }
    Ok(plain)
}

/// Returns the form's fields as a JSON object, with its files under `files`, or `None` if `body` is not a form.
pub(super) fn fields(body: &[u8]) -> Option<Value> {
    let mut fields = Map::new();
    let mut files = Vec::new();
    for part in multipart::parts("", body)?.take(MAX_FIELDS) {
        let disposition = part.header("content-disposition");
        let content = &body[part.content.clone()];
        match (parameter(&disposition, "filename"), parameter(&disposition, "name")) {
            (None, Some(name)) => drop(fields.insert(name.into(), String::from_utf8_lossy(content).into())),
            (file, _) => files.push(json!({"name": file, "type": part.header("content-type"), "bytes": content.len()})),
        }
    }
    fields.insert("files".into(), files.into());
    Some(fields.into())
}

/// Returns whether the request asks for an answer that is not JSON, such as subtitles.
pub(super) fn wants_plain_text(call: &Call) -> bool {
    matches!(call.settings.get("response_format").and_then(Value::as_str), Some("text" | "srt" | "vtt"))
}

fn request(call: &mut Call, path: &str, mut request: Value) {
    let mut user = Message::new("user", request.take_member("prompt").as_str().unwrap_or_default());
    for key in ["files", "images"] {
        request.take_member(key).items().iter().for_each(|file| user.add_other("file", file));
    }
    call.add_messages([user]);
    openai::take_rest(call, path, request);
}

fn transcript(call: &mut Call, piece: &Value) -> bool {
    match (piece.str("type"), piece["text"].as_str()) {
        ("transcript.text.delta", _) => call.answer().text += piece.str("delta"),
        ("" | "transcript.text.done" | "transcription.done", Some(text)) => {
            call.answer().text = text.into();
            openai::count(call, &piece["usage"]);
            call.finished = true;
        }
        (other, _) => return other.starts_with("transcript"),
    }
    true
}
