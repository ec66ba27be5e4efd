//! The Stop hook for Claude Code: was any source recorded in this session, or this turn?

use std::{
    fs::File,
    io::{BufRead, BufReader, Read},
    path::Path,
};

use serde_json::{Value, json};
use tapstone_core::Micros;
use tapstone_query::{Filter, Gate, Period, Reader, State};
use tapstone_verify::Kind;

use crate::{
    Error, Ledger, Window,
    config::{Config, Mode},
    contract::is_truthy,
};

/// Allows for a writer's clock being ahead of ours.
const FUTURE_MARGIN_MICROS: i64 = 300_000_000;
const MAX_LINE_BYTES: u64 = 256 << 20;

/// What to print for this payload, if anything. Whatever goes wrong becomes a message.
pub fn stop_hook(payload: &str) -> Option<Value> {
    let mut may_block = false;
    decide(payload, &mut may_block).unwrap_or_else(|error| {
        Some(reply(may_block, format!("tapstone's Stop hook could not check the sources: {error}")))
    })
}

fn reply(blocks: bool, words: String) -> Value {
    if blocks { json!({"decision": "block", "reason": words}) } else { json!({"systemMessage": words}) }
}

fn decide(payload: &str, errors_block: &mut bool) -> Result<Option<Value>, Error> {
    let payload = serde_json::from_str(if payload.trim().is_empty() { "{}" } else { payload });
    let payload =
        Value::Object(payload.map_err(|error| Error::Config(format!("its input is not a JSON object: {error}")))?);
    let config = Config::read(Path::new(payload["cwd"].as_str().unwrap_or_default()))?;
    // Blocking a second time would loop.
    let mode = Some(config.mode()?).filter(|_| payload["stop_hook_active"] != true).unwrap_or(Mode::Report);
    *errors_block = mode == Mode::Strict;
    let Some(ledger) = &config.ledger else { return Ok(None) };
    let is_turn = config.is_turn_scope()?;
    let gate = window(&payload, is_turn)
        .map_or_else(|why| Gate::new(State::Unknown, why, None), |window| check(ledger, window));
    let blocks = match gate.state {
        State::Present => return Ok(None),
        State::Missing => mode != Mode::Report,
        State::Unknown => mode == Mode::Strict,
    };
    let (scope, state, reason, ledger) =
        (if is_turn { "turn" } else { "session" }, gate.state.word(), gate.reason, ledger.display());
    let advice = format!("Record each source that was used, with: tapstone add \"{ledger}\" --url URL --claim TEXT");
    Ok(Some(reply(blocks, format!("The sources of this {scope} are {state}: {reason}. {advice}"))))
}

fn window(payload: &Value, is_turn: bool) -> Result<Window, String> {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
    let session_id = Some(&payload["session_id"]).filter(|id| is_truthy(id)).map(text);
    let mut times = transcript(payload["transcript_path"].as_str())
        .filter(|entry| is_truthy(&entry["timestamp"]) && (!is_turn || is_prompt(entry)));
    let opening = if is_turn { times.last() } else { times.next() };
    if opening.is_none() && is_turn {
        return Err("the transcript shows no prompt at which this turn began".into());
    } else if opening.is_none() && session_id.is_none() {
        return Err("there is neither a session id nor a transcript to tell this session by".into());
    }
    let since =
        opening.map(|entry| Window::time(&text(&entry["timestamp"]))).transpose().map_err(|error| error.to_string())?;
    Ok(Window {
        since,
        until: Some(Micros(jiff::Timestamp::now().as_microsecond() + FUTURE_MARGIN_MICROS)),
        session_id,
    })
}

/// Claude Code does not document this file, so lines that do not fit are passed over.
fn transcript(path: Option<&str>) -> impl Iterator<Item = Value> {
    let mut file = path.and_then(|path| File::open(path).ok()).map(BufReader::new);
    let next_line = move || {
        let mut line = Vec::new();
        (file.as_mut()?.take(MAX_LINE_BYTES).read_until(b'\n', &mut line).ok()? > 0).then_some(line)
    };
    std::iter::from_fn(next_line).filter_map(|line| serde_json::from_slice(&line).ok())
}

/// A tool's result and a hook's feedback are "user" entries too.
fn is_prompt(entry: &Value) -> bool {
    let is_typed = match &entry["message"]["content"] {
        Value::Array(blocks) => blocks.iter().all(|block| block["type"] != "tool_result"),
        content => content.is_string(),
    };
    is_typed && entry["type"] == "user" && entry["isMeta"] != true && entry["isSidechain"] != true
}

fn check(ledger: &Path, window: Window) -> Gate {
    if Kind::of(ledger) == Some(Kind::Ledger) {
        return check_folder(ledger, window).unwrap_or_else(|error| Gate::new(State::Unknown, error, None));
    }
    let file = Ledger::new(ledger);
    if !ledger.exists() && file.folder().is_dir() {
        Gate::new(State::Missing, "the ledger has not been started", None)
    } else {
        file.check(&window)
    }
}

fn check_folder(
    ledger: &Path,
    Window { since, until, session_id }: Window,
) -> Result<Gate, Box<dyn std::error::Error>> {
    if let Some(first) = tapstone_verify::verify_ledger(ledger, &Default::default())?.violations.first() {
        return Err(format!("the ledger fails verification: {first}").into());
    }
    let mut filter = Filter::default();
    (filter.period, filter.session) = (Period { since, until }, session_id);
    Ok(Reader::open_uncached(ledger, drop)?.check(&filter, &[])?)
}
