//! A conversation's turns, a page at a time.

use serde::Serialize;
use tapstone_analysis::{
    Activity, Context, Entry, Exchange, InputChange, Outcome, Reader, Relation, Shown, Timeline, Turn, Unseen,
};
use tapstone_core::Micros;

use crate::{
    Error,
    answers::is_interrupted,
    call::{RenderBudget, ShownMessage},
    diff::ShownWarning,
    lists::ConversationRow,
    timing::heard_at,
};

/// A page ends with the turn that takes it past this size.
const PAGE_BYTES: usize = 16 << 20;

#[derive(Serialize)]
pub(crate) struct Transcript {
    conversation: ConversationRow,
    pub turns: Vec<ShownTurn>,
    pub more: bool,
    /// The conversation's activity up to the end of this page.
    activity: Activity,
}

#[derive(Serialize)]
pub(crate) struct ShownTurn {
    number: u64,
    pub exchange: Exchange,
    thread: usize,
    relation: Relation,
    changes: Vec<InputChange>,
    messages: Vec<SentMessage>,
    answer: Option<ShownMessage>,
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    duration_micros: Option<u64>,
    timeline: Timeline,
    warnings: Vec<ShownWarning>,
    #[serde(flatten)]
    unseen: Unseen,
    problem: Option<String>,
    tool_call: Option<String>,
    question: Option<String>,
    /// When the last bytes came, if the call has not ended.
    heard_at: Option<Micros>,
    is_interrupted: bool,
    is_altered: bool,
    was_stopped: bool,
}

#[derive(Serialize)]
struct SentMessage {
    #[serde(flatten)]
    message: ShownMessage,
    result_of: Option<(u64, usize)>,
}

impl ShownTurn {
    pub fn new(turn: Turn) -> Self {
        let mut budget = RenderBudget::default();
        let mut show = |shown: Shown| {
            let mut message = ShownMessage::new(shown.message, &mut budget);
            message.has_failed = shown.has_failed;
            message.add_edits(shown.edits);
            SentMessage { message, result_of: shown.result_of }
        };
        let exchange = turn.exchange;
        let is_one_call = exchange.socket_calls.is_none();
        Self {
            number: turn.number,
            thread: turn.thread,
            relation: turn.relation,
            answer: turn.answer.map(|answer| show(answer).message),
            changes: turn.changes,
            // A changed message's text is already in `changes`, so the message is kept only if it has images to show.
            messages: turn
                .messages
                .into_iter()
                .filter(|it| !it.is_change || !it.message.images.is_empty())
                .map(show)
                .collect(),
            input_tokens: turn.input_tokens,
            output_tokens: turn.output_tokens,
            duration_micros: turn.duration_micros,
            timeline: turn.timeline,
            warnings: turn.warnings.into_iter().map(Into::into).collect(),
            unseen: turn.unseen,
            problem: turn.problem,
            tool_call: exchange.tool_call().filter(|_| is_one_call).map(Into::into),
            question: exchange.question().filter(|_| is_one_call && exchange.asks()).map(Into::into),
            heard_at: None,
            is_interrupted: false,
            is_altered: false,
            was_stopped: exchange.was_stopped(),
            exchange,
        }
    }

    pub fn size(&self) -> usize {
        let messages = self.messages.iter().map(|sent| &sent.message).chain(&self.answer);
        let changes: usize = self.changes.iter().map(|change| change.text().len()).sum();
        size_of::<Self>() + changes + messages.map(ShownMessage::size).sum::<usize>()
    }

    pub fn is_unfinished(&self) -> bool {
        self.problem.is_some() || (self.exchange.outcome != Outcome::Complete && self.exchange.socket_calls.is_none())
    }

    /// Fills in how a call stands that has not ended.
    pub fn note_standing(&mut self, reader: &mut Reader) -> Result<(), Error> {
        if self.exchange.outcome == Outcome::Open {
            let detail = reader.outline(&Entry::Exchange(Box::new(self.exchange.clone())))?;
            self.is_interrupted = is_interrupted(reader, &self.exchange);
            self.is_altered = reader.has_lost_records(&detail.entry);
            self.heard_at = heard_at(reader, &detail);
        }
        Ok(())
    }
}

#[derive(Serialize)]
pub(crate) struct AnswerSoFar {
    answer: Option<ShownMessage>,
    heard_at: Option<Micros>,
}

/// Returns what fills the window of the call at `seq`, or else of the conversation `id`.
pub(crate) fn context(reader: &mut Reader, id: &str, seq: Option<u64>) -> Result<Option<Context>, Error> {
    const MAX_ITEMS: usize = 200;
    let found = match seq.map(|seq| reader.entry_at(seq)).transpose()? {
        Some(Entry::Exchange(call)) => tapstone_analysis::context_of_call(reader, &call),
        _ => tapstone_analysis::find_conversation(reader, id)
            .and_then(|it| tapstone_analysis::context_of_conversation(reader, it.id)),
    };
    let mut context = match found {
        Err(tapstone_analysis::Error::NotFound(_)) => return Ok(None),
        found => found?,
    };
    context.context.sort_by_key(|item| u64::MAX - item.tokens);
    context.context.truncate(MAX_ITEMS);
    Ok(Some(context))
}

/// Returns a conversation's totals. `id` is the id of any of its calls.
pub(crate) fn totals(reader: &mut Reader, id: &str) -> Result<ConversationRow, Error> {
    let conversation = tapstone_analysis::find_conversation(reader, id)?;
    ConversationRow::new(reader, conversation)
}

/// Returns up to `limit` turns after the first `skipped`.
pub(crate) fn page(reader: &mut Reader, id: &str, skipped: u64, limit: Option<u64>) -> Result<Transcript, Error> {
    let conversation = tapstone_analysis::find_conversation(reader, id)?;
    let id = conversation.id;
    let mut turns = Vec::new();
    let mut bytes = 0;
    let mut more = false;
    let activity = tapstone_analysis::each_turn(reader, id, |turn| {
        more = bytes > PAGE_BYTES || limit == Some(turns.len() as u64);
        if turn.number > skipped && !more {
            let shown = ShownTurn::new(turn);
            bytes += shown.size();
            turns.push(shown);
        }
        Ok::<_, Error>(!more)
    })?;
    for turn in &mut turns {
        turn.note_standing(reader)?;
    }
    Ok(Transcript { conversation: ConversationRow::new(reader, conversation)?, turns, more, activity })
}

/// Returns one call's answer so far, which is far quicker to read than the whole conversation.
pub(crate) fn answer(reader: &mut Reader, entry: &Entry) -> Result<AnswerSoFar, Error> {
    let detail = reader.outline(entry)?;
    let call = reader.call(&detail)?;
    let answer =
        call.and_then(|call| call.answer).map(|answer| ShownMessage::new(answer, &mut RenderBudget::default()));
    Ok(AnswerSoFar { answer, heard_at: heard_at(reader, &detail) })
}
