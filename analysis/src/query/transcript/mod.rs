//! Shows a conversation from start to end, with each message once, and with every change to what was sent before.

mod changes;
mod edits;
mod input;
mod unseen;

use std::{
    collections::{HashMap, HashSet, VecDeque},
    num::NonZeroUsize,
    ops::Range,
};

use lru::LruCache;
use serde::Serialize;
use tapstone_adapters::{
    model::{Call, Message},
    secrets::Redactor,
};
use tapstone_core::{Micros, Tag};

pub use self::{
    changes::{ChangeKind, InputChange},
    unseen::Unseen,
};
use self::{
    input::{Alignment, Edit, Input, MessageHashes},
    unseen::{unseen, usual_tokens},
};
use super::{
    conversations::{CallCursor, Timeline},
    describe,
};
use crate::{
    Error,
    derive::{Activity, ListedFile, ToolOutcome, argument_text, split_notes, tool_call_gist, tool_outcome},
    read::{HistoryCache, Reader, read_what_is_new, socket_calls},
    rows::{Detail, Entry, Exchange, Warning},
};

/// The most messages and calls that a transcript keeps track of. Past this limit, a message may be shown twice.
const MAX_TRACKED: usize = 200_000;
const MAX_PENDING_TOOL_CALLS: usize = 1024;
/// How many calls' inputs are cached for comparing. An older input is read from the ledger again.
const INPUTS_KEPT: NonZeroUsize = NonZeroUsize::new(64).unwrap();

/// One model call, with only what is new in it.
#[derive(Clone, Debug, Serialize)]
pub struct Turn {
    /// The turn's number, counted from 1.
    pub number: u64,
    pub exchange: Exchange,
    /// The turn's thread, counted from 0. Side calls and sub-agents are threads of their own.
    pub thread: usize,
    pub relation: Relation,
    /// How the input differs from the previous turn's, besides the new messages.
    pub changes: Vec<InputChange>,
    pub messages: Vec<Shown>,
    pub answer: Option<Shown>,
    /// The counts and duration of this call alone. They differ from the exchange's if the exchange is a WebSocket.
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub duration_micros: Option<u64>,
    /// The time that the turn adds to the conversation, with the pause before it.
    pub timeline: Timeline,
    pub warnings: Vec<Warning>,
    #[serde(flatten)]
    pub unseen: Unseen,
    /// Why the call failed.
    pub problem: Option<String>,
}

/// How a turn follows the one before it in its thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Relation {
    Starts,
    Follows,
    /// The turn sends exactly what an earlier turn sent.
    Repeats,
    /// The turn asks what an earlier turn asked, with something else changed.
    Varies,
    /// The turn continues an earlier turn than the latest.
    Branches,
    /// The turn does not carry the last answer, as after a compaction.
    Restarts,
}

/// A message as a transcript shows it, with its secrets masked.
#[derive(Clone, Debug, Serialize)]
pub struct Shown {
    #[serde(flatten)]
    pub message: Message,
    /// The message is the result of a tool that failed, going by the client's flag or by the result's words.
    pub has_failed: bool,
    /// How the tool ended, if the message is a tool's result. Unlike `has_failed`, this tells success from no sign.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_outcome: Option<ToolOutcome>,
    /// The message is the new form of an earlier message. The turn's `changes` say how it differs.
    pub is_change: bool,
    /// For a tool's result: the turn whose answer called the tool, and the index of the call in that answer.
    pub result_of: Option<(u64, usize)>,
    /// What a person typed, if the client added notes of its own to the message.
    pub typed: Option<String>,
    /// For each of the tool calls, the change that it makes to a file, as a diff.
    pub edits: Vec<Option<String>>,
}

/// A tool call whose result may still come.
struct PendingToolCall {
    id: Option<String>,
    name: String,
    gist: String,
    thread: usize,
    place: (u64, usize),
    newly_listed: Vec<ListedFile>,
}

/// The state of a transcript, which covers the turns shown so far.
struct Transcript {
    number: u64,
    busy_until: Option<Micros>,
    histories: HistoryCache<SettledMessages>,
    inputs: LruCache<Tag, Input>,
    /// The latest call that was read whole, which the next turn is most often compared with.
    latest_whole: Option<(Tag, Call)>,
    /// The hashes of the messages shown, for a turn that has no earlier turn to be compared with.
    shown: HashSet<u64>,
    /// The thread of each call.
    calls: HashMap<Tag, usize>,
    /// The latest call of each thread.
    latest: Vec<Tag>,
    /// The latest call that asked each question, by the call that it continued and the hash of the question.
    attempts: HashMap<(Option<Tag>, u64), Tag>,
    pending_tool_calls: VecDeque<PendingToolCall>,
    activity: Activity,
    redactor: Redactor,
}

/// The call whose turn is being built.
struct CurrentCall<'a> {
    exchange: &'a Exchange,
    /// The exchange from which all of the call can be read. `None` if `call` is whole.
    unread: Option<&'a Detail>,
    /// The call, perhaps without the start of its history.
    call: Call,
    /// The places of the messages that `call` lacks.
    left_out: Range<usize>,
    input: Input,
    /// The call is the first of its exchange. Only a WebSocket has further calls.
    is_first_call: bool,
}

impl Shown {
    fn of(message: &Message, redactor: &Redactor) -> Self {
        let tool_outcome = tool_outcome(message);
        let mut message = message.clone();
        message.redact(redactor);
        let has_failed = tool_outcome == Some(ToolOutcome::Failed);
        let split = (message.role == "user").then(|| split_notes(&message.text));
        let typed = split.and_then(|(typed, notes)| (!notes.is_empty()).then_some(typed));
        let edits = message.tool_calls.iter().map(edits::diff_of).collect();
        Self { message, has_failed, tool_outcome, is_change: false, result_of: None, typed, edits }
    }
}

/// What a transcript needs of the messages at the start of a history, which are parsed only once.
#[derive(Clone, Default)]
struct SettledMessages {
    hashes: Vec<MessageHashes>,
    /// The size of each message that is not a system message.
    tokens: Vec<f64>,
}

impl CurrentCall<'_> {
    /// Returns the index in `call` of the request's message at `place`, or `None` if that message was left out.
    fn place(&self, place: usize) -> Option<usize> {
        match place < self.left_out.start {
            true => Some(place),
            false => place.checked_sub(self.left_out.end).map(|after| self.left_out.start + after),
        }
    }

    fn read_whole(&mut self, reader: &mut Reader) -> Result<(), Error> {
        if let Some(detail) = self.unread.take()
            && let Some(call) = reader.read_bodies_as_call(detail)?
        {
            self.call = call;
            self.left_out = 0..0;
        }
        Ok(())
    }
}

/// Returns the last call of an exchange, or `None` if its request is gone.
fn read_last_call(reader: &mut Reader, id: Tag) -> Result<Option<Call>, Error> {
    let Some(row) = reader.index.row(id)? else { return Ok(None) };
    let detail = reader.read_unpriced_row(row)?;
    let mut last = reader.read_bodies_as_call(&detail)?;
    socket_calls(reader, &detail, |_, found| {
        last = Some(found.call);
        Ok::<_, Error>(())
    })?;
    Ok(last.filter(|call| !call.messages.is_empty()))
}

impl Transcript {
    fn new(redactor: Redactor) -> Self {
        Self {
            number: 0,
            busy_until: None,
            histories: HistoryCache::default(),
            inputs: LruCache::new(INPUTS_KEPT),
            latest_whole: None,
            shown: HashSet::new(),
            calls: HashMap::new(),
            latest: Vec::new(),
            attempts: HashMap::new(),
            pending_tool_calls: VecDeque::new(),
            activity: Activity::default(),
            redactor,
        }
    }

    /// Puts a call into its thread. Also returns the earlier call that its input is compared with.
    fn place(
        &mut self,
        exchange: &Exchange,
        is_first_call: bool,
        asked: Option<u64>,
    ) -> (usize, Relation, Option<Tag>) {
        let previous = if is_first_call { exchange.previous } else { Some(exchange.id) };
        let attempt =
            asked.filter(|_| is_first_call).and_then(|asked| self.attempts.insert((previous, asked), exchange.id));
        let earlier = attempt.or(previous).and_then(|earlier| Some((earlier, *self.calls.get(&earlier)?)));
        let (thread, relation) = match earlier {
            None => (self.latest.len(), Relation::Starts),
            Some((_, thread)) if attempt.is_some() => (thread, Relation::Repeats),
            Some((_, thread)) if is_first_call && exchange.notes.new_messages.is_none() && exchange.is_model_call() => {
                (thread, Relation::Restarts)
            }
            Some((_, thread)) if self.latest.get(thread).copied() == previous => (thread, Relation::Follows),
            Some((_, thread)) => (thread, Relation::Branches),
        };
        self.latest.resize(self.latest.len().max(thread + 1), exchange.id);
        self.latest[thread] = exchange.id;
        if self.calls.len() < MAX_TRACKED {
            self.calls.insert(exchange.id, thread);
        } else {
            self.attempts.clear();
        }
        (thread, relation, earlier.map(|(id, _)| id))
    }

    fn input_of(&mut self, reader: &mut Reader, id: Tag) -> Result<Option<Input>, Error> {
        match self.inputs.get(&id) {
            Some(input) => Ok(Some(input.clone())),
            None => Ok(read_last_call(reader, id)?.as_ref().map(Input::of)),
        }
    }

    /// Tells the new messages of a request from those that were sent before, and finds the edits among those.
    fn align(&self, earlier: Option<&Input>, current: &CurrentCall<'_>, relation: Relation) -> Alignment {
        let input = &current.input;
        let is_retry = relation == Relation::Repeats;
        if let Some(earlier) = earlier.filter(|it| is_retry || (it.continues.is_none() && input.continues.is_none())) {
            return earlier.align(input, |place| current.call.messages.get(current.place(place)?));
        }
        // One of the two requests has only a part of its history, or there is no earlier request.
        let after_answer = input.messages.iter().rev().take_while(|digest| !digest.is_assistant).count();
        let new_count = match current.exchange.notes.new_messages {
            _ if relation == Relation::Starts => None,
            _ if !current.is_first_call => Some(after_answer),
            count => count.map(|count| count as usize),
        };
        let mut alignment = Alignment::default();
        let mut later_messages = input.messages.iter().filter(|digest| !digest.is_system).count();
        for (place, digest) in input.messages.iter().enumerate() {
            let system_before =
                earlier.and_then(|it| it.messages.first()).filter(|it| place == 0 && it.is_system && digest.is_system);
            later_messages -= usize::from(!digest.is_system);
            let is_new = match (system_before, new_count) {
                (Some(before), _) => {
                    if before.exact != digest.exact {
                        alignment.edits.push(Edit::Changed { before: 0, after: 0 });
                    }
                    false
                }
                _ if digest.is_system => relation == Relation::Starts || !self.shown.contains(&digest.exact),
                (None, Some(count)) => later_messages < count,
                (None, None) => later_messages == 0 || !self.shown.contains(&digest.exact),
            };
            if is_new {
                alignment.new.push(place);
            }
        }
        alignment
    }

    /// Returns the changes since the call `earlier`, and the messages to show.
    fn compare(
        &mut self,
        reader: &mut Reader,
        current: &mut CurrentCall<'_>,
        earlier: Option<Tag>,
        relation: Relation,
    ) -> Result<(Vec<InputChange>, Vec<Shown>), Error> {
        let before = earlier.map(|id| self.input_of(reader, id)).transpose()?.flatten();
        let is_retry = relation == Relation::Repeats;
        let has_other_frame = before.as_ref().is_some_and(|before| {
            before.frame != current.input.frame || (is_retry && before.continues != current.input.continues)
        });
        let mut alignment = self.align(before.as_ref(), current, relation);
        let lacks_new = alignment.new.iter().any(|place| current.place(*place).is_none());
        if current.unread.is_some() && (lacks_new || !alignment.edits.is_empty()) {
            current.read_whole(reader)?;
            alignment = self.align(before.as_ref(), current, relation);
        }

        let mut changes = Vec::new();
        if let Some(id) = earlier.filter(|_| has_other_frame || !alignment.edits.is_empty()) {
            let kept = self.latest_whole.take_if(|(latest, _)| *latest == id).map(|(_, call)| call);
            if let Some(mut earlier) = if kept.is_some() { kept } else { read_last_call(reader, id)? } {
                let mut later = current.call.clone();
                earlier.redact(&self.redactor);
                later.redact(&self.redactor);
                if has_other_frame {
                    changes = changes::of_frame(&earlier, &later, is_retry);
                }
                changes.extend(changes::of_messages(&earlier, &later, &alignment.edits));
            }
        }

        let edited = alignment.edits.iter().flat_map(|edit| match edit {
            Edit::Changed { after: place, .. } | Edit::Inserted(place) => *place..place + 1,
            Edit::AnswerChanged(places) => places.clone(),
            Edit::Removed(_) => 0..0,
        });
        let sent: Vec<&Message> = current.call.messages.iter().collect();
        let mut messages = Vec::new();
        for (place, is_change) in
            alignment.new.iter().map(|place| (*place, false)).chain(edited.map(|place| (place, true)))
        {
            if let Some(message) = current.place(place).and_then(|place| sent.get(place)) {
                messages.push(Shown { is_change, ..Shown::of(message, &self.redactor) });
            }
        }
        Ok((changes, messages))
    }

    /// Ties a tool's result to its call. A result names its call by id, by the tool's name, or not at all.
    fn tie_result(&mut self, result: &mut Shown, thread: usize) {
        let named = result.message.answers.as_deref();
        let in_thread = |call: &PendingToolCall| call.thread == thread;
        let latest_turn = self.pending_tool_calls.iter().rev().find(|call| in_thread(call)).map(|call| call.place.0);
        let is_open = |call: &PendingToolCall| in_thread(call) && Some(call.place.0) == latest_turn;
        let by_id = self.pending_tool_calls.iter().rposition(|call| named.is_some() && call.id.as_deref() == named);
        let name = result.message.tool_name.as_deref().or(named);
        let by_name = || self.pending_tool_calls.iter().position(|call| is_open(call) && Some(&*call.name) == name);
        let by_order = || self.pending_tool_calls.iter().position(is_open);
        let call = by_id.or_else(by_name).or_else(by_order).and_then(|at| self.pending_tool_calls.remove(at));
        if result.has_failed {
            let tool = call.as_ref().map(|call| &*call.gist).or(name).unwrap_or("a tool");
            let files = call.as_ref().map_or(&[][..], |call| &call.newly_listed);
            self.activity.add_failure(tool, &result.message.text, files);
        }
        self.activity.unknown_outcomes += u64::from(result.tool_outcome == Some(ToolOutcome::Unknown));
        result.result_of = call.as_ref().map(|call| call.place);
        result.message.tool_name = result.message.tool_name.take().or(call.map(|call| call.name));
    }

    fn note_answer(&mut self, answer: &Shown, thread: usize) {
        for (place, call) in answer.message.tool_calls.iter().enumerate() {
            let newly_listed = self.activity.add_call(call);
            let gist = tool_call_gist(call);
            let mut results = answer.message.tool_results.iter();
            match results.find(|result| result.answers == call.id && result.tool_name.as_ref() == Some(&call.name)) {
                Some(result) if result.is_error => {
                    self.activity.add_failure(&gist, &argument_text(&result.content), &newly_listed)
                }
                Some(_) => {}
                None => {
                    self.pending_tool_calls
                        .drain(..self.pending_tool_calls.len().saturating_sub(MAX_PENDING_TOOL_CALLS - 1));
                    let id = call.id.clone();
                    let name = call.name.clone();
                    self.pending_tool_calls.push_back(PendingToolCall {
                        id,
                        name,
                        gist,
                        thread,
                        place: (self.number, place),
                        newly_listed,
                    });
                }
            }
        }
    }

    /// Starts the next turn with only what the exchange's row says.
    fn begin_turn(&mut self, exchange: &Exchange, thread: usize, relation: Relation) -> Turn {
        self.number += 1;
        let timeline = Timeline::of(exchange, self.busy_until.unwrap_or(exchange.time));
        self.busy_until = self.busy_until.max(Some(exchange.ended()));
        Turn {
            timeline,
            number: self.number,
            exchange: exchange.clone(),
            thread,
            relation,
            changes: Vec::new(),
            messages: Vec::new(),
            answer: None,
            input_tokens: exchange.input_tokens,
            output_tokens: exchange.output_tokens,
            duration_micros: exchange.duration_micros,
            warnings: exchange.warning_details().to_vec(),
            unseen: Unseen::default(),
            problem: None,
        }
    }

    fn build_turn(&mut self, reader: &mut Reader, mut current: CurrentCall<'_>) -> Result<Turn, Error> {
        let exchange = current.exchange;
        let asked = current.input.messages.iter().rfind(|digest| !digest.is_system).map(|digest| digest.words);
        let (thread, mut relation, earlier) = self.place(exchange, current.is_first_call, asked);
        let has_request = !current.input.messages.is_empty();
        let (changes, mut messages) = self.compare(reader, &mut current, earlier.filter(|_| has_request), relation)?;
        if relation == Relation::Repeats && !(changes.is_empty() && messages.is_empty()) {
            relation = Relation::Varies;
        }
        let mut turn = self.begin_turn(exchange, thread, relation);
        for result in messages.iter_mut().filter(|shown| shown.message.is_tool_result() && !shown.is_change) {
            self.tie_result(result, thread);
        }
        turn.changes = changes;
        turn.messages = messages;
        turn.answer = current.call.answer.as_ref().map(|answer| Shown::of(answer, &self.redactor));
        if let Some(answer) = &turn.answer {
            self.note_answer(answer, thread);
        }

        if self.shown.len() < MAX_TRACKED {
            let read = current.input.messages.iter().enumerate().filter(|(place, _)| !current.left_out.contains(place));
            self.shown.extend(
                read.map(|(_, digest)| *digest)
                    .chain(current.call.answer.as_ref().map(MessageHashes::of))
                    .map(|it| it.exact),
            );
        }
        if has_request {
            self.inputs.put(exchange.id, current.input);
            self.latest_whole = current.unread.is_none().then_some((exchange.id, current.call));
        }
        Ok(turn)
    }

    fn turn_of_exchange(&mut self, reader: &mut Reader, detail: &Detail, exchange: &Exchange) -> Result<Turn, Error> {
        let add_messages = |_: &mut Reader, mut so_far: SettledMessages, settled: &Call| {
            so_far.hashes.extend(settled.messages.iter().map(MessageHashes::of));
            so_far.tokens.extend(settled.messages.iter().filter(|message| !message.is_system()).map(usual_tokens));
            Ok(so_far)
        };
        let (settled, call) = read_what_is_new(reader, detail, &mut self.histories, add_messages)?;
        let problem = describe::problem(reader, detail, call.as_ref())?;
        let Some(call) = call else {
            let (thread, relation, _) = self.place(exchange, true, None);
            return Ok(Turn { problem, ..self.begin_turn(exchange, thread, relation) });
        };
        let unseen = unseen(exchange, &call, &settled.tokens);
        let left_out = settled.hashes;
        // Some APIs keep the system's messages outside the history, so they come before the part that was left out.
        let start = call.system_outside_history;
        let mut digests: Vec<MessageHashes> = call.messages.iter().map(MessageHashes::of).collect();
        let unread = (!left_out.is_empty()).then_some(detail);
        let places = start..start + left_out.len();
        digests.splice(start..start, left_out);
        let input = Input::new(&call, digests);
        let current = CurrentCall { exchange, unread, call, left_out: places, input, is_first_call: true };
        Ok(Turn { problem, unseen, ..self.build_turn(reader, current)? })
    }
}

/// Visits the turns of a conversation in order, until `visit` returns false. Returns the activity of the turns visited.
pub fn each_turn<E: From<Error>>(
    reader: &mut Reader,
    id: Tag,
    mut visit: impl FnMut(Turn) -> Result<bool, E>,
) -> Result<Activity, E> {
    let mut transcript = Transcript::new(reader.redactor.clone());
    let mut calls = CallCursor::new(id, 0);
    let mut goes_on = true;
    while goes_on && let Some(exchange) = calls.next(reader)? {
        let detail = reader.outline(&Entry::Exchange(Box::new(exchange.clone())))?;
        if exchange.socket_calls.is_none() {
            goes_on = visit(reader.with_recovery(|reader| transcript.turn_of_exchange(reader, &detail, &exchange))?)?;
            continue;
        }
        let mut is_first_call = true;
        socket_calls(reader, &detail, |reader, found| {
            let call = found.call;
            let (input_tokens, output_tokens, problem) = (call.input_tokens, call.output_tokens, call.problem());
            let input = Input::of(&call);
            let unseen = exchange.unseen(&call);
            let current = CurrentCall { exchange: &exchange, unread: None, call, left_out: 0..0, input, is_first_call };
            let duration_micros = found.ended_micros.checked_sub(found.began_micros);
            let mut turn = Turn {
                input_tokens,
                output_tokens,
                duration_micros,
                problem,
                unseen,
                ..transcript.build_turn(reader, current)?
            };
            if !is_first_call {
                turn.warnings.clear();
            }
            is_first_call = false;
            goes_on = goes_on && visit(turn)?;
            Ok::<_, E>(())
        })?;
    }
    Ok(transcript.activity)
}
