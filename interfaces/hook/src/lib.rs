//! The Stop hook for Claude Code, which checks that the agent recorded a source in this session or turn.
//!
//! [`stop_hook`] takes the JSON that Claude Code sends when the agent stops, and returns the JSON to print. The
//! project's provtrail [`Config`] names the ledger, which is either a provtrail file or a tapstone folder. Claude
//! Code's transcript tells when the session or turn began, and the ledger is searched from that time on. If no source
//! is found, the configured [`Mode`] decides whether the reply blocks the agent or only reports.

mod transcript;

use std::path::Path;

use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use tapstone_analysis::{Filter, GateReport, Period, Presence, Requirements, VerifiedReader};
use tapstone_core::Micros;
use tapstone_provtrail::{Config, Error, Ledger, Mode, Window, is_truthy, project_of, small_value};
use tapstone_verify::Kind;

/// Records this far in the future still count, because the writer's clock may be ahead.
const FUTURE_MARGIN_MICROS: i64 = 300_000_000;

/// The members of Claude Code's input that matter. Each may be of any type, and the rest is never parsed.
#[derive(Deserialize)]
struct Payload<'a> {
    #[serde(borrow)]
    cwd: Option<&'a RawValue>,
    session_id: Option<&'a RawValue>,
    stop_hook_active: Option<&'a RawValue>,
    transcript_path: Option<&'a RawValue>,
}

fn string(member: Option<&RawValue>) -> Option<String> {
    serde_json::from_str(member?.get()).ok()
}

/// Returns the reply to print for `payload`, if any. An error becomes a reply too.
pub fn stop_hook(payload: &str) -> Option<Value> {
    let mut may_block = false;
    decide(payload, &mut may_block).unwrap_or_else(|error| {
        Some(reply(may_block, format!("tapstone's Stop hook could not check the sources: {error}")))
    })
}

fn reply(blocks: bool, message: String) -> Value {
    if blocks { json!({"decision": "block", "reason": message}) } else { json!({"systemMessage": message}) }
}

fn decide(payload: &str, errors_block: &mut bool) -> Result<Option<Value>, Error> {
    let payload = if payload.trim().is_empty() { "{}" } else { payload };
    let payload: Payload<'_> = transcript::object(payload.as_bytes())
        .ok_or_else(|| Error::Config("its input is not a JSON object with each key once".into()))?;
    let config = Config::read(&project_of(Path::new(&string(payload.cwd).unwrap_or_default())))?;
    let configured = config.mode()?;
    // Blocking a second time would loop.
    let has_blocked = payload.stop_hook_active.is_some_and(|active| active.get() == "true");
    let mode = if has_blocked { Mode::Report } else { configured };
    *errors_block = mode == Mode::Strict;
    let Some(ledger) = &config.ledger else { return Ok(None) };
    let is_turn = config.is_turn_scope()?;
    let gate =
        check_sources(ledger, &payload, is_turn).unwrap_or_else(|why| GateReport::new(Presence::Unknown, why, None));
    let blocks = match gate.state {
        Presence::Present => return Ok(None),
        Presence::Missing => mode != Mode::Report,
        Presence::Unknown => mode == Mode::Strict,
    };
    let scope = if is_turn { "turn" } else { "session" };
    let state = gate.state.word();
    let reason = gate.reason;
    let ledger = ledger.display();
    let advice = format!("Record each source that was used, with: tapstone add \"{ledger}\" --url URL --claim TEXT");
    Ok(Some(reply(blocks, format!("The sources of this {scope} are {state}: {reason}. {advice}"))))
}

fn check_sources(ledger: &Path, payload: &Payload<'_>, is_turn: bool) -> Result<GateReport, String> {
    let transcript = transcript::read(&string(payload.transcript_path).unwrap_or_default(), is_turn, false)?;
    let own = window(payload, transcript.started_at, is_turn)?;
    let since = own.since;
    let until = own.until;
    let gate = check(ledger, own);
    if gate.state != Presence::Missing || since.is_none() {
        return Ok(gate);
    }
    // An MCP server keeps the session id that it was started with, also after `/clear`.
    let transcript = transcript::read(&string(payload.transcript_path).unwrap_or_default(), is_turn, true)?;
    let under = |session_id| check(ledger, Window { since, until, session_id: Some(session_id) });
    Ok(transcript.added_under.into_iter().map(under).find(|other| other.state == Presence::Present).unwrap_or(gate))
}

fn window(payload: &Payload<'_>, started_at: Option<Value>, is_turn: bool) -> Result<Window, String> {
    let text = |value: Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
    let session_id = string(payload.session_id).map(Value::from).or(payload.session_id.map(small_value));
    let session_id = session_id.filter(is_truthy).map(text);
    if started_at.is_none() && is_turn {
        return Err("the transcript shows no prompt at which this turn began".into());
    } else if started_at.is_none() && session_id.is_none() {
        return Err("there is neither a session id nor a transcript to tell this session by".into());
    }
    let since = started_at.map(|time| Window::time(&text(time))).transpose().map_err(|error| error.to_string())?;
    Ok(Window {
        since,
        until: Some(Micros(jiff::Timestamp::now().as_microsecond() + FUTURE_MARGIN_MICROS)),
        session_id,
    })
}

fn check(ledger: &Path, window: Window) -> GateReport {
    if Kind::of(ledger) == Some(Kind::Ledger) {
        return check_folder(ledger, window).unwrap_or_else(|error| GateReport::new(Presence::Unknown, error, None));
    }
    let file = Ledger::new(ledger);
    if !ledger.exists() && file.folder().is_dir() {
        GateReport::new(Presence::Missing, "the ledger has not been started", None)
    } else {
        GateReport::of_provtrail_window(&file, &window)
    }
}

fn check_folder(ledger: &Path, window: Window) -> Result<GateReport, tapstone_analysis::Error> {
    let filter = Filter {
        period: Period { since: window.since, until: window.until },
        session: window.session_id,
        ..Default::default()
    };
    VerifiedReader::open_for(ledger, &filter, drop)?.gate(&filter, &Requirements::default())
}
