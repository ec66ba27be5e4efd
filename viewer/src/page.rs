//! The page itself, served or saved as one file.

use std::{collections::HashMap, path::Path};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Map, Value, json};
use tapstone_core::Id;
use tapstone_query::{Entry, Filter, Reader, Side};

use crate::{Error, Subject, answers, exchange};

const STYLE: &str = include_str!("../page/style.css");
const SCRIPT: &str = concat!(
    "\"use strict\";\n",
    include_str!("../page/dom.js"),
    include_str!("../page/source.js"),
    include_str!("../page/timeline.js"),
    include_str!("../page/conversation.js"),
    include_str!("../page/wire.js"),
    include_str!("../page/evidence.js"),
    include_str!("../page/exchange.js"),
    include_str!("../page/overview.js"),
    include_str!("../page/app.js"),
);
const MOST_SAVED: usize = 2000;
const LARGEST_PAGE: usize = 64 << 20;
const SAVED_BYTES: u64 = 4 << 10;

/// Only our own script and style run, and nothing is fetched but from `connect`.
pub(crate) fn policy(connect: &str) -> String {
    let [script, style] = [SCRIPT, STYLE].map(|text| BASE64_STANDARD.encode(Id::of(text.as_bytes()).0));
    format!(
        "default-src 'none'; script-src 'sha256-{script}'; style-src 'sha256-{style}'; img-src data:; connect-src {connect}; \
         base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
}

/// With `saved`, the page answers its own questions from that.
pub(crate) fn html(saved: Option<&Value>) -> String {
    let policy = policy(if saved.is_some() { "'none'" } else { "'self'" });
    let data = saved.unwrap_or(&Value::Null).to_string().replace('<', "\\u003c");
    format!(include_str!("../page/index.html"), policy = policy, style = STYLE, script = SCRIPT, data = data)
}

/// Writes the matching exchanges and gaps as one page. Returns how many there are.
pub fn export_html(reader: &mut Reader, filter: &Filter, file: &Path) -> Result<u64, Error> {
    let (subject, entries) = (Subject::open(reader.ledger().root())?, reader.newest(filter, MOST_SAVED + 1)?);
    let too_much = || {
        Error::Refused(format!(
            "a page holds at most {MOST_SAVED} exchanges and {} MiB; choose fewer with --since, --session or --id",
            LARGEST_PAGE >> 20
        ))
    };
    if entries.is_empty() {
        return Err(Error::Refused("no exchange matches; `tapstone log` takes the same filters".into()));
    } else if entries.len() > MOST_SAVED {
        return Err(too_much());
    }
    let mut room = LARGEST_PAGE;
    let (mut rows, mut details, mut messages) = (Vec::new(), Map::new(), HashMap::<u64, Vec<Value>>::new());
    for entry in &entries {
        let mut shown = exchange::describe(&subject, reader, entry)?;
        // What an exchange that is not on the page said must not show through a comparison with it.
        if shown["before"]["seq"].as_u64().is_none_or(|seq| !details.contains_key(&seq.to_string())) {
            shown["before"] = Value::Null;
        }
        fold_history(&mut shown, entry, &mut messages);
        shown["bytes"] = json!(Side::BOTH.map(|side| {
            answers::bytes(reader, entry, side, 0, SAVED_BYTES)
                .unwrap_or_else(|error| json!({"refusal": error.to_string()}))
        }));
        shown["preview"] = answers::preview(reader, entry);
        room = room.checked_sub(shown.to_string().len()).ok_or_else(too_much)?;
        rows.push(json!(entry.json()));
        details.insert(entry.seq().to_string(), shown);
    }
    rows.reverse();
    let state = json!({"name": format!("ledger {}", reader.ledger_id()?), "head": reader.head()});
    let saved = json!({"state": state, "entries": rows, "details": details, "stats": answers::stats(reader, filter)?});
    let failed = |cause| tapstone_export::Error::File { path: file.into(), cause };
    tapstone_export::publish_file(file, |out| out.write_all(html(Some(&saved)).as_bytes()).map_err(failed))?;
    Ok(entries.len() as u64)
}

/// Leaves out the messages that the turn before has too, so that a page does not grow with the square of a chat.
fn fold_history(shown: &mut Value, entry: &Entry, latest: &mut HashMap<u64, Vec<Value>>) {
    let earlier = shown["before"]["seq"].as_u64().and_then(|seq| latest.remove(&seq)).unwrap_or_default();
    let Some(messages) = shown.pointer_mut("/call/messages").and_then(Value::as_array_mut) else { return };
    let inherited = messages.iter().zip(&earlier).take_while(|(a, b)| a == b).count();
    latest.insert(entry.seq(), messages.clone());
    messages.drain(..inherited);
    shown["inherited"] = inherited.into();
}
