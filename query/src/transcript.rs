//! A conversation from start to end, with each message once.

use std::collections::{HashMap, HashSet, VecDeque};

use serde::Serialize;
use tapstone_adapters::{
    model::{Call, Extras, Message, Said},
    secrets::Redactor,
};
use tapstone_core::Tag;

use crate::{
    Activity, Detail, Entry, Error, Exchange, Reader, Warning, WarningKind,
    activity::has_failed,
    conversations, describe,
    readings::{Fingerprint, Size, gist},
    resent::{self, Resent},
    socket,
};

/// So many messages and tool calls are remembered. Past that, a message may be shown twice.
const MOST_REMEMBERED: usize = 200_000;
const CALLS_AWAITED: usize = 1024;

/// One model call, with only what is new in it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Turn {
    /// It counts from 1.
    pub number: u64,
    pub exchange: Exchange,
    /// Side calls and sub-agents are threads of their own. The first is 0.
    pub thread: usize,
    pub relation: Relation,
    pub messages: Vec<Shown>,
    pub answer: Option<Shown>,
    /// Those of this call alone, which differ from the exchange's if that is a WebSocket.
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub duration_micros: Option<u64>,
    pub warnings: Vec<Warning>,
    /// About how many of the oldest messages the model never saw, but for the system's.
    pub unseen_messages: u64,
    /// About how many characters at the start of the last message it never saw.
    pub unseen_characters: u64,
    /// Why it failed.
    pub problem: Option<String>,
}

/// How a turn follows the one before it in its thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Relation {
    Starts,
    Follows,
    /// It asks what an earlier turn asked, at the same place.
    Repeats,
    /// It goes on from an earlier turn than the last.
    Branches,
    /// It does not carry the last answer, as after a compaction.
    Restarts,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Shown {
    #[serde(flatten)]
    pub message: Message,
    #[serde(flatten)]
    pub extras: Extras,
    /// If it is a tool's result, this tells whether the tool failed, by the client's flag or by the words of the result.
    pub has_failed: bool,
    /// If it is a tool's result, this is the turn whose answer called it, and the place of the call in that answer.
    pub result_of: Option<(u64, usize)>,
}

/// A tool call whose result may still come.
struct Awaited {
    id: Option<String>,
    name: String,
    gist: String,
    thread: usize,
    place: (u64, usize),
    newly_changed: Vec<String>,
}

/// What has been shown so far.
#[derive(Default)]
struct Transcript {
    number: u64,
    histories: Resent<()>,
    shown: HashSet<u64>,
    /// The thread of each call.
    calls: HashMap<Tag, usize>,
    /// The latest call of each thread.
    latest: Vec<Tag>,
    /// Each call has a hash of what each call that went on from it added.
    continuations: HashSet<(Option<Tag>, u64)>,
    awaited: VecDeque<Awaited>,
    activity: Activity,
    redactor: Redactor,
}

impl Shown {
    fn of(said: Said<'_>) -> Self {
        Self {
            message: said.message.clone(),
            extras: said.extras.clone(),
            has_failed: has_failed(&said),
            result_of: None,
        }
    }

    fn redact(&mut self, redactor: &Redactor) {
        self.message.redact(redactor);
        self.extras.redact(redactor);
    }

    fn print(&self) -> u64 {
        let message = &self.message;
        if message.is_system() {
            return Fingerprint::without_digits(&message.text).0;
        }
        let names = message.tool_calls.iter().flat_map(|call| call.name.bytes());
        Fingerprint::of(&message.role, message.text.trim()).with(names).and(message.images.len() as u64).0
    }
}

impl Transcript {
    fn remember(&mut self, shown: &Shown) {
        if self.shown.len() < MOST_REMEMBERED {
            self.shown.insert(shown.print());
        }
    }

    /// Keeps the system's messages that have changed, and the last `new_count` of the others, or those never shown.
    fn keep_new(&mut self, messages: &mut Vec<Shown>, new_count: Option<u32>) {
        let turn_count = messages.iter().filter(|shown| !shown.message.is_system()).count();
        let mut old_count = new_count.map(|count| turn_count.saturating_sub(count as usize));
        messages.retain(|shown| {
            let was_shown = self.shown.contains(&shown.print());
            match &mut old_count {
                _ if shown.message.is_system() => !was_shown,
                Some(0) => true,
                Some(count) => {
                    *count -= 1;
                    false
                }
                None => !was_shown,
            }
        });
        messages.iter().for_each(|shown| self.remember(shown));
    }

    fn place(&mut self, exchange: &Exchange, is_first_call: bool, asked: u64) -> (usize, Relation) {
        let previous = if is_first_call { exchange.previous } else { Some(exchange.id) };
        let is_repeat = is_first_call && !self.continuations.insert((previous, asked));
        let known = previous.and_then(|previous| self.calls.get(&previous).copied());
        let (thread, relation) = match known {
            Some(thread) if is_repeat => (thread, Relation::Repeats),
            None if is_repeat => (self.latest.len().saturating_sub(1), Relation::Repeats),
            None => (self.latest.len(), Relation::Starts),
            Some(thread) if is_first_call && exchange.notes.new_messages.is_none() && exchange.is_model_call() => {
                (thread, Relation::Restarts)
            }
            Some(thread) if self.latest.get(thread).copied() == previous => (thread, Relation::Follows),
            Some(thread) => (thread, Relation::Branches),
        };
        self.latest.resize(self.latest.len().max(thread + 1), exchange.id);
        self.latest[thread] = exchange.id;
        if self.calls.len() < MOST_REMEMBERED {
            self.calls.insert(exchange.id, thread);
        } else {
            self.continuations.clear();
        }
        (thread, relation)
    }

    /// Results name their call by its id, by its tool, or not at all.
    fn tie_result(&mut self, result: &mut Shown, thread: usize) {
        let named = result.message.answers.as_deref();
        let in_thread = |call: &Awaited| call.thread == thread;
        let latest_turn = self.awaited.iter().rev().find(|call| in_thread(call)).map(|call| call.place.0);
        let is_open = |call: &Awaited| in_thread(call) && Some(call.place.0) == latest_turn;
        let by_id = self.awaited.iter().rposition(|call| named.is_some() && call.id.as_deref() == named);
        let name = result.extras.tool_name.as_deref().or(named);
        let by_name = || self.awaited.iter().position(|call| is_open(call) && Some(&*call.name) == name);
        let by_order = || self.awaited.iter().position(is_open);
        let call = by_id.or_else(by_name).or_else(by_order).and_then(|at| self.awaited.remove(at));
        if result.has_failed {
            let tool = call.as_ref().map(|call| &*call.gist).or(name).unwrap_or("a tool");
            let files = call.as_ref().map_or(&[][..], |call| &call.newly_changed);
            self.activity.add_failure(tool, &result.message.text, files);
        }
        result.result_of = call.as_ref().map(|call| call.place);
        result.extras.tool_name = result.extras.tool_name.take().or(call.map(|call| call.name));
    }

    fn note_answer(&mut self, answer: &Shown, thread: usize) {
        for (place, call) in answer.message.tool_calls.iter().enumerate() {
            let newly_changed = self.activity.add_call(call);
            let gist = gist::of_tool_call(call);
            let mut results = answer.extras.tool_results.iter();
            match results.find(|result| result.answers == call.id && result.tool_name.as_ref() == Some(&call.name)) {
                Some(result) if result.is_error => {
                    self.activity.add_failure(&gist, &gist::argument_text(&result.content), &newly_changed)
                }
                Some(_) => {}
                None => {
                    self.awaited.drain(..self.awaited.len().saturating_sub(CALLS_AWAITED - 1));
                    let id = call.id.clone();
                    let name = call.name.clone();
                    self.awaited.push_back(Awaited {
                        id,
                        name,
                        gist,
                        thread,
                        place: (self.number, place),
                        newly_changed,
                    });
                }
            }
        }
    }

    /// `messages` are those of the request that were not left out as read before.
    fn tell(
        &mut self,
        exchange: &Exchange,
        call: Option<&Call>,
        mut messages: Vec<Shown>,
        is_first_call: bool,
    ) -> Turn {
        self.number += 1;
        let new_count = match call {
            _ if is_first_call => exchange.notes.new_messages,
            Some(call) if call.continues.is_some() => Some(u32::MAX),
            _ => Some(messages.iter().rev().take_while(|shown| !shown.message.is_assistant()).count() as u32),
        };
        let last = messages.iter().rfind(|shown| !shown.message.is_system());
        let asked = last.map_or(exchange.id.0, Shown::print);
        let (thread, relation) = self.place(exchange, is_first_call, asked);
        self.keep_new(&mut messages, if relation == Relation::Repeats { Some(0) } else { new_count });
        messages.iter_mut().for_each(|shown| shown.redact(&self.redactor));
        for result in messages.iter_mut().filter(|shown| shown.message.is_tool_result()) {
            self.tie_result(result, thread);
        }
        let mut answer = call.and_then(Call::answered).map(Shown::of);
        if let Some(answer) = &mut answer {
            self.remember(answer);
            answer.redact(&self.redactor);
            self.note_answer(answer, thread);
        }
        Turn {
            number: self.number,
            exchange: exchange.clone(),
            thread,
            relation,
            messages,
            answer,
            input_tokens: exchange.input_tokens,
            output_tokens: exchange.output_tokens,
            duration_micros: exchange.duration_micros,
            warnings: exchange.warning_details().iter().filter(|_| is_first_call).cloned().collect(),
            unseen_messages: 0,
            unseen_characters: 0,
            problem: None,
        }
    }
}

impl Exchange {
    /// Returns the same as [`Turn::unseen_messages`] and [`Turn::unseen_characters`], for this exchange read as `call`.
    pub fn unseen(&self, call: &Call) -> (u64, u64) {
        if self.has_lost_input() { unseen(self, call) } else { (0, 0) }
    }
}

/// How many of the oldest messages, and how many characters of the last, did not fit in what the server counted.
fn unseen(exchange: &Exchange, call: &Call) -> (u64, u64) {
    let lost = exchange.warning_details().iter().find_map(|warning| warning.lost_tokens).unwrap_or(0) as f64;
    let Some(prompt) = &exchange.notes.prompt else { return (0, 0) };
    let scale = prompt.tokens as f64 / prompt.size.usual_tokens().max(1.0);
    let tokens = |message: &Message| Size::of_message(message).usual_tokens() * scale;
    let turns: Vec<&Message> = call.messages.iter().filter(|message| !message.is_system()).collect();
    let Some((last, history)) = turns.split_last() else { return (0, 0) };
    if exchange.warnings.contains(&WarningKind::PromptCut) {
        let read = exchange.input_tokens.or(exchange.context_window).unwrap_or(0) as f64;
        let share = 1.0 - (read / tokens(last).max(1.0)).min(1.0);
        return (history.len() as u64, (share * last.text.chars().count() as f64) as u64);
    }
    let mut left = lost;
    let mut count = 0;
    for message in history {
        if count > 0 && left < tokens(message) / 2.0 {
            break;
        }
        left -= tokens(message);
        count += 1;
    }
    (count, 0)
}

/// Visits the turns of a conversation in order, until `visit` returns false. Returns what was done in those.
pub fn each_turn<E: From<Error>>(
    reader: &mut Reader,
    id: Tag,
    mut visit: impl FnMut(Turn) -> Result<bool, E>,
) -> Result<Activity, E> {
    let mut teller = Transcript { redactor: reader.redactor.clone(), ..Transcript::default() };
    conversations::calls_after(reader, id, 0, |reader, exchange| {
        let detail = reader.outline(&Entry::Exchange(Box::new(exchange.clone())))?;
        if exchange.socket_calls.is_none() {
            return visit(reader.with_recovery(|reader| turn(reader, &detail, &exchange, &mut teller))?);
        }
        let mut is_first = true;
        let mut goes_on = true;
        socket::socket_calls(reader, &detail, |_, found| {
            let call = &found.call;
            let mut turn = teller.tell(&exchange, Some(call), call.sent().map(Shown::of).collect(), is_first);
            turn.input_tokens = call.input_tokens;
            turn.output_tokens = call.output_tokens;
            turn.duration_micros = found.ended_micros.checked_sub(found.began_micros);
            turn.problem = call.problem();
            is_first = false;
            goes_on = goes_on && visit(turn)?;
            Ok::<_, E>(())
        })?;
        Ok(goes_on)
    })?;
    Ok(teller.activity)
}

fn turn(reader: &mut Reader, detail: &Detail, exchange: &Exchange, teller: &mut Transcript) -> Result<Turn, Error> {
    let mut messages = Vec::new();
    let call = if exchange.has_lost_input() {
        reader.read_bodies_as_call(detail)?
    } else {
        let collect = |_: &mut Reader, (), settled: &Call| {
            messages.extend(settled.sent().map(Shown::of));
            Ok(())
        };
        resent::read_what_is_new(reader, detail, &mut teller.histories, collect)?.1
    };
    let mut rest = call.iter().flat_map(Call::sent).map(Shown::of).peekable();
    // Some APIs keep the system's messages outside the history, so they come with its end.
    let system: Vec<Shown> = std::iter::from_fn(|| rest.next_if(|shown| shown.message.is_system())).collect();
    let messages = system.into_iter().chain(messages).chain(rest).collect();
    let problem = describe::problem(reader, detail, call.as_ref())?;
    let mut turn = Turn { problem, ..teller.tell(exchange, call.as_ref(), messages, true) };
    if let Some(call) = call.as_ref().filter(|_| exchange.has_lost_input()) {
        (turn.unseen_messages, turn.unseen_characters) = unseen(exchange, call);
    }
    Ok(turn)
}
