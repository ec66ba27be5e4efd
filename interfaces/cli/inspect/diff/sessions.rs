//! `tapstone diff --session A --session B`.

use std::io::{self, Write};

use anyhow::ensure;
use serde::Serialize;
use serde_json::{Value, json};
use tapstone_adapters::terminal;
use tapstone_analysis::{Change, Detail, Direction, Entry, Exchange, Filter, Outcome, Pair, Reader, changes};
use tapstone_config::Settings;
use tapstone_supervisor::console;

use super::answers;
use crate::{
    exit::{Result, Usage},
    open::with_reader,
};

const MAX_CHANGES: usize = 8;
const MAX_QUESTION_CHARS: usize = 70;

#[derive(Serialize)]
struct ComparedPair<'a> {
    r#type: &'static str,
    before: Option<&'a Exchange>,
    after: Option<&'a Exchange>,
    /// Both lists of changes are `None` if the call has no partner, or if either side cannot be read.
    request_changes: Option<Vec<Change>>,
    answer_changes: Option<Vec<Change>>,
    #[serde(skip)]
    question: String,
}

/// How many pairs differ in each way.
#[derive(Default, Serialize)]
struct Summary {
    r#type: &'static str,
    pairs: u64,
    prompts_changed: u64,
    answers_changed: u64,
    tool_calls_changed: u64,
    not_compared: u64,
    before: Totals,
    after: Totals,
}

#[derive(Default, Serialize)]
struct Totals {
    calls: u64,
    unpaired: u64,
    running: u64,
    failed: u64,
    with_warnings: u64,
    /// The number of calls that gave no token count, and so add nothing to the tokens.
    uncounted: u64,
    input_tokens: u64,
    output_tokens: u64,
    duration_micros: u64,
}

pub fn main(settings: &Settings, sessions: [&str; 2], as_json: bool) -> Result {
    let filter = |session| Filter::parse([("session", session)]).map_err(|refusal| Usage(refusal.to_string()));
    let filters = [filter(sessions[0])?, filter(sessions[1])?];
    with_reader(settings, |reader, out| {
        let pairs = reader.pair_calls(&filters[0], &filters[1])?;
        let has_calls = [pairs.iter().any(|pair| pair.before.is_some()), pairs.iter().any(|pair| pair.after.is_some())];
        for (session, has_calls) in sessions.iter().zip(has_calls) {
            ensure!(has_calls, "the session {session} has no model call; `tapstone sessions` lists them all");
        }
        let mut summary = Summary { r#type: "summary", ..Summary::default() };
        let shared = if as_json { Vec::new() } else { shared_changes(reader, &pairs)? };
        if !shared.is_empty() {
            writeln!(out, "In every pair:")?;
            print_changes(out, &shared)?;
            writeln!(out)?;
        }
        for pair in &pairs {
            let mut compared = compare(reader, pair)?;
            summary.add(&compared);
            compared.request_changes.iter_mut().for_each(|changes| changes.retain(|change| !shared.contains(change)));
            if as_json { terminal::json(out, &compared)? } else { compared.print(out, sessions)? }
        }
        if as_json {
            terminal::json(out, &summary)?
        } else {
            summary.print(out, sessions)?
        }
        for (session, filter) in sessions.iter().zip(&filters) {
            if !reader.gaps(filter)?.is_empty() {
                console::warn(format!("the session {session} has a gap, so some of its calls may be missing here"));
            }
        }
        Ok(())
    })
}

/// Returns the changes to the request that all pairs have, if there are several pairs.
fn shared_changes(reader: &mut Reader, pairs: &[Pair]) -> Result<Vec<Change>> {
    let mut shared: Option<Vec<Change>> = None;
    let mut count = 0;
    for pair in pairs.iter().filter(|pair| pair.before.is_some() && pair.after.is_some()) {
        let changes = compare(reader, pair)?.request_changes.unwrap_or_default();
        let shared = shared.get_or_insert_with(|| changes.iter().take(MAX_CHANGES).cloned().collect());
        shared.retain(|change| changes.contains(change));
        if shared.is_empty() {
            break;
        }
        count += 1;
    }
    Ok(shared.filter(|_| count > 1).unwrap_or_default())
}

fn print_changes(out: &mut dyn Write, changes: &[Change]) -> io::Result<()> {
    for change in changes.iter().take(MAX_CHANGES) {
        writeln!(out, "  {}", terminal::inline(&change.to_string()))?;
    }
    if changes.len() > MAX_CHANGES {
        writeln!(out, "  and {} more changes to the request", changes.len() - MAX_CHANGES)?;
    }
    Ok(())
}

fn compare<'a>(reader: &mut Reader, pair: &'a Pair) -> Result<ComparedPair<'a>> {
    let mut read = |entry: &Option<Entry>| entry.as_ref().map(|entry| reader.outline(entry)).transpose();
    let details = [read(&pair.before)?, read(&pair.after)?];
    let mut requests = Vec::new();
    for detail in details.iter().flatten() {
        requests.extend(request(reader, detail)?);
    }
    let messages = requests.first().and_then(|request| request["messages"].as_array());
    let question = messages.into_iter().flatten().rfind(|message| message["role"] == "user");
    let is_running = |detail: &Detail| detail.entry.as_exchange().is_some_and(|call| call.outcome == Outcome::Open);
    Ok(ComparedPair {
        r#type: "pair",
        before: pair.before.as_ref().and_then(Entry::as_exchange),
        after: pair.after.as_ref().and_then(Entry::as_exchange),
        question: question.and_then(|message| message["text"].as_str()).unwrap_or_default().into(),
        request_changes: if let [before, after] = &requests[..] { Some(changes(before, after)) } else { None },
        answer_changes: match &details {
            [Some(before), Some(after)] if !is_running(before) && !is_running(after) => {
                answers::compare(reader, before, after)?
            }
            _ => None,
        },
    })
}

/// Returns the request in a form common to all vendors, or `None` if it was erased, not kept or unreadable.
fn request(reader: &mut Reader, detail: &Detail) -> Result<Option<Value>> {
    let Some(body) = detail.message(Direction::Request).map(|message| message.body) else {
        return Ok(None);
    };
    let call = if reader.holds(body)? { reader.call(detail)? } else { None };
    let whole = call.filter(|call| call.request_problem.is_none());
    Ok(whole.map(
        |call| json!({"model": call.model, "settings": call.settings, "tools": call.tools, "messages": call.messages}),
    ))
}

fn touches(changes: &Option<Vec<Change>>, start: &str) -> bool {
    changes.iter().flatten().any(|change| change.path.starts_with(start))
}

/// Returns the value once if it is unchanged, or both values with an arrow between them.
fn from_to(before: String, after: String) -> String {
    if before == after { before } else { format!("{before} → {after}") }
}

impl ComparedPair<'_> {
    fn print(&self, out: &mut dyn Write, sessions: [&str; 2]) -> io::Result<()> {
        let question = terminal::inline(&terminal::shortened(&self.question, MAX_QUESTION_CHARS));
        let (before, after) = match (self.before, self.after) {
            (Some(before), Some(after)) => (before, after),
            (before, after) => {
                let session = terminal::inline(sessions[usize::from(before.is_none())]);
                let id = before.or(after).map(|only| terminal::short_id(only.id)).unwrap_or_default();
                return writeln!(out, "{id} only in {session}  {question}\n");
            }
        };
        writeln!(out, "{} → {}  {question}", terminal::short_id(before.id), terminal::short_id(after.id))?;
        match &self.request_changes {
            None => writeln!(out, "  the requests cannot be compared, since one was erased, not kept or unreadable")?,
            Some(changes) => print_changes(out, changes)?,
        }
        match self.answer_changes.as_deref() {
            None => writeln!(
                out,
                "  the answers cannot be compared, since one is still running, was erased or was not kept"
            )?,
            Some([]) => writeln!(out, "  the same answer")?,
            Some(changes) => answers::print(out, "  ", changes)?,
        }
        let both = |show: &dyn Fn(&Exchange) -> Option<String>| {
            from_to(show(before).unwrap_or("?".into()), show(after).unwrap_or("?".into()))
        };
        let input = both(&|call| call.input_tokens.map(|count| count.to_string()));
        let output = both(&|call| call.output_tokens.map(|count| count.to_string()));
        let time = both(&|call| call.duration_micros.map(terminal::duration));
        write!(out, "  tokens in {input}, out {output}; time {time}")?;
        if !before.warnings.is_empty() || !after.warnings.is_empty() {
            write!(out, "; warnings {}", both(&|call| Some(json!(call.warnings).to_string().replace('"', ""))))?;
        }
        writeln!(out, "\n")
    }
}

impl Summary {
    fn add(&mut self, compared: &ComparedPair<'_>) {
        let is_pair = compared.before.is_some() && compared.after.is_some();
        let is_running = [compared.before, compared.after].iter().flatten().any(|call| call.outcome == Outcome::Open);
        if let Some(call) = compared.before {
            self.before.add(call, is_pair, is_pair && !is_running);
        }
        if let Some(call) = compared.after {
            self.after.add(call, is_pair, is_pair && !is_running);
        }
        self.pairs += u64::from(is_pair);
        self.prompts_changed += u64::from(touches(&compared.request_changes, "messages"));
        self.answers_changed += u64::from(touches(&compared.answer_changes, ""));
        self.tool_calls_changed += u64::from(touches(&compared.answer_changes, "tool_calls"));
        let is_read = compared.request_changes.is_some() && compared.answer_changes.is_some();
        self.not_compared += u64::from(is_pair && !is_read);
    }

    fn print(&self, out: &mut dyn Write, sessions: [&str; 2]) -> io::Result<()> {
        let Self { prompts_changed, answers_changed, tool_calls_changed, not_compared, .. } = self;
        let pairs = terminal::count(self.pairs, "pair");
        write!(
            out,
            "{pairs}. Changed: prompts {prompts_changed}, answers {answers_changed}, tool calls {tool_calls_changed}"
        )?;
        if *not_compared > 0 {
            write!(out, ". Not compared: {not_compared}")?;
        }
        let [first, second] = sessions.map(terminal::inline);
        let width = first.chars().count().max(second.chars().count()).max(8);
        writeln!(out, "\n{:<16}{first:>width$}  {second:>width$}", "")?;
        for ((name, before), (_, after)) in self.before.rows().into_iter().zip(self.after.rows()) {
            if before != "0" || after != "0" {
                writeln!(out, "{name:<16}{before:>width$}  {after:>width$}")?;
            }
        }
        if [&self.before, &self.after].iter().any(|totals| totals.unpaired + totals.running > 0) {
            writeln!(out, "Tokens and time are those of the paired calls that have ended.")?;
        }
        Ok(())
    }
}

impl Totals {
    /// Counts `call`. Tokens and time are summed only for pairs of ended calls, so that both sides total the same work.
    fn add(&mut self, call: &Exchange, is_paired: bool, is_summed: bool) {
        self.calls += 1;
        self.unpaired += u64::from(!is_paired);
        self.running += u64::from(call.outcome == Outcome::Open);
        self.failed += u64::from(call.outcome == Outcome::Failed);
        self.with_warnings += u64::from(!call.warnings.is_empty());
        if !is_summed {
            return;
        }
        self.uncounted += u64::from(call.input_tokens.is_none() && call.output_tokens.is_none());
        self.input_tokens = self.input_tokens.saturating_add(call.input_tokens.unwrap_or(0));
        self.output_tokens = self.output_tokens.saturating_add(call.output_tokens.unwrap_or(0));
        self.duration_micros = self.duration_micros.saturating_add(call.duration_micros.unwrap_or(0));
    }

    fn rows(&self) -> [(&'static str, String); 9] {
        [
            ("calls", self.calls.to_string()),
            ("unpaired", self.unpaired.to_string()),
            ("running", self.running.to_string()),
            ("failed", self.failed.to_string()),
            ("with warnings", self.with_warnings.to_string()),
            ("with no count", self.uncounted.to_string()),
            ("tokens in", self.input_tokens.to_string()),
            ("tokens out", self.output_tokens.to_string()),
            ("time", terminal::duration(self.duration_micros)),
        ]
    }
}
