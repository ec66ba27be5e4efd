//! HAR 1.2, for browsers' and proxies' tools. It is lossy, and says where.

use std::{io::Read, path::Path};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use tapstone_adapters::http::{Head, coding};
use tapstone_core::Status;
use tapstone_query::{Detail, Entry, Exchange, Filter, Reader, Side, unless_erased};

use crate::{Error, at, stage::publish_file};

const LARGEST_BODY: u64 = 16 << 20;

/// Returns the number of entries. Gaps are listed under `_gaps`.
pub fn export_har(reader: &mut Reader, filter: &Filter, file: &Path) -> Result<u64, Error> {
    publish_file(file, |out| {
        let (creator, mut count, mut gaps, mut unparsed) =
            (json!({"name": "tapstone", "version": env!("CARGO_PKG_VERSION")}), 0, Vec::new(), Vec::new());
        write!(out, r#"{{"log":{{"version":"1.2","creator":{creator},"comment":"A view, not evidence.","entries":["#)
            .map_err(at(file))?;
        reader.each(filter, |reader, entry| {
            let detail = reader.detail(&entry)?;
            let is_carrier = detail.closing().is_some_and(|closing| {
                closing.artifact("sent").is_none() && closing.event.collection_status == Status::Recorded
            });
            match &entry {
                Entry::Exchange(exchange) if exchange.url.is_some() && !is_carrier => {
                    count += 1;
                    writeln!(out, "{}{}", if count > 1 { "," } else { "" }, describe(reader, exchange, &detail)?)
                        .map_err(at(file))?;
                }
                Entry::Exchange(exchange) => unparsed.extend((!is_carrier).then_some(exchange.id)),
                gap => gaps.push(json!(gap.json())),
            }
            Ok::<_, Error>(())
        })?;
        writeln!(out, r#"],"_gaps":{},"_unparsed":{}}}}}"#, Value::from(gaps), json!(unparsed))
            .map(|()| count)
            .map_err(at(file))
    })
}

fn describe(reader: &mut Reader, exchange: &Exchange, detail: &Detail) -> Result<Value, Error> {
    let ((mut request, sent), (mut response, received)) =
        (message(reader, detail, Side::Request)?, message(reader, detail, Side::Response)?);
    let url = exchange.url.clone().unwrap_or_default();
    let query = form_urlencoded::parse(url.split_once('?').unwrap_or_default().1.as_bytes());
    request["queryString"] = query.map(|(name, value)| json!({"name": name, "value": value})).collect();
    (request["method"], request["url"]) =
        (json!(exchange.method), if url.contains("://") { url } else { format!("https://{url}/") }.into());
    if sent["size"] != 0 {
        request["postData"] = sent;
    }
    (response["status"], response["content"]) = (exchange.status.unwrap_or(0).into(), received);
    let millis = |micros: Option<u64>| micros.unwrap_or(0) as f64 / 1e3;
    let (time, wait) = (
        millis(exchange.duration_micros),
        millis(
            detail.event(Side::Response).and_then(|event| event.facts.count("first_byte")).or(exchange.duration_micros),
        ),
    );
    Ok(json!({
        "startedDateTime": exchange.time, "time": time, "request": request, "response": response, "cache": {},
        "timings": {"send": 0, "wait": wait, "receive": (time - wait).max(0.0)},
        "_id": exchange.id, "_seq": exchange.seq, "_record_hash": reader.record_hash(&detail.entry)?, "_outcome": exchange.outcome, "_failure": exchange.failure,
    }))
}

/// A request or response without its body, and the body.
fn message(reader: &mut Reader, detail: &Detail, side: Side) -> Result<(Value, Value), Error> {
    let kept = detail.message(side);
    let head = kept.as_ref().map(|kept| unless_erased(reader.content(kept.head))).transpose()?.flatten();
    let (mut body, mut is_decoded) = (None, true);
    if let Some(kept) = &kept
        && let Some(coded) = unless_erased(reader.open_content(kept.body))?
    {
        let plain = body.insert(Vec::new());
        is_decoded = coding::decode(coded, &kept.codings)
            .and_then(|decoder| decoder.take(LARGEST_BODY + 1).read_to_end(plain))
            .is_ok();
    }
    let (text, length) = (String::from_utf8_lossy, kept.as_ref().map_or(0, |kept| kept.body.len));
    let is_whole = detail.event(side).is_some_and(|event| event.event.collection_status == Status::Recorded);
    let truncated = match &body {
        _ if kept.is_none() => Some("it was not seen"),
        _ if head.is_none() => Some("its head was erased"),
        None => Some("its body was erased, or only its hash was kept"),
        Some(body) if body.len() as u64 > LARGEST_BODY => Some("only the first 16 MiB of its body are here"),
        _ if !is_whole => Some("it was cut short"),
        _ if !is_decoded => Some("not all of its body can be decoded"),
        _ => (side == Side::Response && (detail.closing().is_some() || !detail.stream(side).is_empty()))
            .then_some("what followed on the connection is not here"),
    };
    let (is_masked, head) = (kept.as_ref().is_some_and(|kept| kept.masked), head.unwrap_or_default());
    let comment = [is_masked.then_some("credentials were masked"), truncated]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join("; ");
    let first_line =
        text(head.trim_ascii_start().split(|&byte| byte == b'\r' || byte == b'\n').next().unwrap_or_default());
    let mut message = json!({
        "httpVersion": first_line.split(' ').find(|word| word.starts_with("HTTP/")).unwrap_or("HTTP/1.1"),
        "headers": Head(&head).fields().map(|(name, value)| json!({"name": text(name), "value": text(value)})).collect::<Vec<_>>(),
        "cookies": [], "headersSize": -1, "bodySize": length, "_masked": is_masked, "_truncated": truncated.is_some(), "comment": comment,
    });
    if side == Side::Response {
        message["redirectURL"] = text(Head(&head).values("location").next().unwrap_or_default()).into();
        message["statusText"] = first_line.splitn(3, ' ').nth(2).unwrap_or_default().into();
    }
    let body = body.as_deref().map_or(&[][..], |body| &body[..body.len().min(LARGEST_BODY as usize)]);
    let mut content =
        json!({"size": body.len(), "mimeType": text(Head(&head).values("content-type").next().unwrap_or_default())});
    match str::from_utf8(body) {
        Ok(plain) => content["text"] = plain.into(),
        Err(_) => (content["text"], content["encoding"]) = (BASE64_STANDARD.encode(body).into(), "base64".into()),
    }
    Ok((message, content))
}
