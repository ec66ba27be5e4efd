//! One entry with all that its tabs show. Damage to one artifact must not hide the rest.

use std::io::BufReader;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use tapstone_adapters::{
    http::framing::{self, Piece},
    model::{Call, Image, Kind},
};
use tapstone_core::{Artifact, Record};
use tapstone_query::{Detail, Entry, Reader, Side, changes, event_json};

use crate::{Error, Subject};

const MOST_EVENTS: usize = 200;
const MOST_ARTIFACTS: usize = 50;
const MOST_ARRIVALS: usize = 20_000;
const MOST_CHANGES: usize = 200;
const MOST_SOCKET_MESSAGES: usize = 3000;
const LETTERS_IN_A_CHANGE: usize = 20_000;
const LARGEST_COMPARED: u64 = 32 << 20;
const IMAGE_BYTES: usize = 24 << 20;

pub(crate) fn describe(subject: &Subject, reader: &mut Reader, entry: &Entry) -> Result<Value, Error> {
    let detail = reader.detail(entry)?;
    let read = reader.call(&detail).and_then(|call| Ok((reader.describe(&detail, call.as_ref())?, call)));
    let (mut shown, call) = read.unwrap_or_else(|error| {
        let mut shown = json!(entry.json());
        shown["unreadable"] = error.to_string().into();
        (shown, None)
    });
    shown["socket_message_count"] = shown["websocket_messages"].as_array().map(Vec::len).into();
    shown["websocket_messages"].as_array_mut().into_iter().for_each(|all| all.truncate(MOST_SOCKET_MESSAGES));
    shown["event_count"] = detail.records.len().into();
    shown["events"] = detail.records.iter().take(MOST_EVENTS).map(|record| event(subject, reader, record)).collect();
    let head = |side| {
        detail.message(side).map(|message| match reader.content(message.head) {
            Ok(head) => {
                json!({"text": String::from_utf8_lossy(&head), "masked": message.masked, "decoded": message.is_decoded})
            }
            Err(error) => json!({"problem": error.to_string()}),
        })
    };
    shown["heads"] = json!(Side::BOTH.map(head));
    shown["arrivals"] = json!(arrivals(reader, &detail));
    match call.filter(|call| call.kind != Kind::Management) {
        Some(call) => {
            add_images(&mut shown["call"], &call);
            shown["before"] = turn_before(reader, &detail, &call)?;
        }
        None => shown["call"] = Value::Null,
    }
    Ok(shown)
}

fn event(subject: &Subject, reader: &mut Reader, record: &Record) -> Value {
    let (mut shown, imported) = (event_json(record), subject.imported.as_ref());
    let custody = |id| json!(imported.map(|imported| imported.custody.get(&id).cloned().unwrap_or_default()));
    let original = imported.and_then(|imported| imported.foreign.get(&record.event_id)).map(|(id, _)| *id);
    (shown["event_identity"], shown["custody"]) =
        (json!(original.unwrap_or(record.event_id)), custody(original.unwrap_or(record.event_id)));
    if imported.is_some() {
        // The chain that holds it here is only ours.
        (shown["seq"], shown["record_hash"]) = (Value::Null, Value::Null);
    }
    shown["artifacts"].as_array_mut().into_iter().for_each(|all| all.truncate(MOST_ARTIFACTS));
    for (n, &artifact) in record.artifacts.iter().take(MOST_ARTIFACTS).enumerate() {
        let node = &mut shown["artifacts"][n];
        (node["check"], node["custody"], node["is_input"]) =
            (check(reader, artifact).into(), custody(artifact.id), (n < record.event.inputs.len()).into());
    }
    shown
}

fn check(reader: &mut Reader, artifact: Artifact) -> &'static str {
    match reader.open_content(artifact) {
        Ok(_) => "VERIFIED",
        Err(tapstone_query::Error::NotKept(_)) => "HASH ONLY",
        Err(tapstone_query::Error::Erased(_)) => "ERASED",
        Err(_) => "FAILED",
    }
}

/// When each read of the response came, and how many bytes of its body it brought.
fn arrivals(reader: &mut Reader, detail: &Detail) -> Option<Vec<(u64, u64)>> {
    let response = detail.message(Side::Response)?;
    let Some(framing) = response.framing else {
        return Some(vec![(detail.event(Side::Response)?.facts.count("first_byte")?, response.body.len)]);
    };
    let reads =
        framing::arrivals(BufReader::new(reader.open_content(framing).ok()?)).map_while(Result::ok).take(MOST_ARRIVALS);
    let count = |piece: &Piece| if let Piece::Body(count) = piece { *count } else { 0 };
    Some(reads.map(|read| (read.after_micros, read.pieces.iter().map(count).fold(0, u64::saturating_add))).collect())
}

fn turn_before(reader: &mut Reader, detail: &Detail, call: &Call) -> Result<Value, Error> {
    let Some((before, resent)) = reader.turn_before(&detail.entry, call)? else { return Ok(Value::Null) };
    let earlier = reader.detail(&before)?;
    let [old, new] = [&earlier, detail].map(|detail| {
        let body = detail.message(Side::Request).and_then(|request| reader.decoded(&request, LARGEST_COMPARED).ok());
        body.and_then(|body| serde_json::from_slice(&body).ok()).unwrap_or(Value::Null)
    });
    let mut changes = changes(&old, &new);
    let count = changes.len();
    changes.truncate(MOST_CHANGES);
    changes.iter_mut().flat_map(|change| change.before.iter_mut().chain(&mut change.after)).for_each(shorten);
    Ok(json!({"seq": before.seq(), "id": before.id(), "resent": resent, "changes": changes, "change_count": count}))
}

/// A changed value may hold whole images.
fn shorten(value: &mut Value) {
    let text = value.as_str().map_or_else(|| format!("{value:#}"), Into::into);
    if let Some((end, _)) = text.char_indices().nth(LETTERS_IN_A_CHANGE) {
        *value = format!("{}…", &text[..end]).into();
    }
}

/// The newest first, as far as the budget goes.
fn add_images(shown: &mut Value, call: &Call) {
    let mut room = IMAGE_BYTES;
    let mut add = |shown: &mut Value, images: &[Image]| {
        for (n, image) in images.iter().enumerate() {
            let source = data_url(image).filter(|url| url.len() <= room);
            room -= source.as_ref().map_or(0, String::len);
            shown["images"][n]["source"] = json!(source);
        }
    };
    call.answer.iter().for_each(|answer| add(&mut shown["answer"], &answer.images));
    call.messages.iter().enumerate().rev().for_each(|(n, message)| add(&mut shown["messages"][n], &message.images));
}

/// Only for formats that can hold no script, and by their bytes, whatever the sender called them.
fn data_url(image: &Image) -> Option<String> {
    let kind = match BASE64_STANDARD.decode(image.base64.get(..16)?).ok()?[..] {
        [0x89, b'P', b'N', b'G', ..] => "png",
        [0xff, 0xd8, ..] => "jpeg",
        [b'G', b'I', b'F', ..] => "gif",
        [b'R', b'I', b'F', b'F', .., b'W', b'E', b'B', b'P'] => "webp",
        _ => return None,
    };
    Some(format!("data:image/{kind};base64,{}", image.base64))
}
