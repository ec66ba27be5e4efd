//! Derives the facts of one exchange: who sent it, what it says as a call, and which conversation it belongs to.

use std::num::NonZeroUsize;

use lru::LruCache;
use tapstone_adapters::{
    http::Head,
    model::{Call, Caller, Fault, Kind, OllamaModel, SocketCall, is_ollama_api, is_private_origin, is_vendor_origin},
};
use tapstone_core::{
    Id, Retention, Tag,
    event::{CallKind, Category, ModelCall, Request, RequestPiece, RunStarted},
};
use tapstone_store::MAX_UNCHUNKED_BYTES;

use super::{
    cache::{MIN_TOKENS, Turns},
    first_token, gist,
    link::{Link, Linker, id_key},
    outline::HistoryOutline,
    prefix,
    servers::ServerStates,
    truncation, warnings,
};
use crate::{
    Error,
    read::{
        FoldedText, HistoryCache, Reader, RecordCursor, read_what_is_new, searchable_text, searchable_text_with,
        socket_calls,
    },
    rows::{Detail, Direction, Exchange, Outcome, PreviousPrompt, Prompt, TextSize, unless_erased},
};

const CACHE_CAPACITY: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
/// The most calls of one WebSocket that are kept in its row. A socket with more counts as having unread messages.
const MAX_SOCKET_CALLS: usize = 10_000;
const MAX_LIST_BYTES: u64 = 4 << 20;
const CHANGING_PATHS: &[&str] = &["/api/pull", "/api/create", "/api/copy", "/api/delete"];

/// The caches that reading carries from one exchange to the next.
pub(super) struct ReadState {
    histories: HistoryCache<HistoryOutline>,
    /// The address in each `client` artifact.
    clients: LruCache<Id, Option<String>>,
    /// The header that names the user, for each run.
    user_headers: LruCache<Tag, Option<String>>,
}

impl Default for ReadState {
    fn default() -> Self {
        Self {
            histories: HistoryCache::default(),
            clients: LruCache::sparse(CACHE_CAPACITY),
            user_headers: LruCache::sparse(CACHE_CAPACITY),
        }
    }
}

/// What an exchange's own content says. That depends on no other exchange, so any thread can read it.
pub(super) struct Reading {
    pub exchange: Box<Exchange>,
    pub text: Option<FoldedText>,
    detail: Detail,
    head: Vec<u8>,
    user_header: Option<String>,
    call: Option<ReadCall>,
}

struct ReadCall {
    /// The call, without the start of a long history.
    call: Call,
    outline: HistoryOutline,
    caller: Caller,
    is_whole: bool,
    /// The checksum of what is outside the history, if the call is large enough to be worth caching.
    frame: Option<u32>,
}

/// How linking an exchange went, which tells the pass whether to try again later.
#[derive(Default)]
pub(super) struct LinkStatus {
    /// The request carries an answer for which no call was found.
    pub is_orphan: bool,
    /// The `seq` of the call that the exchange continues.
    pub previous: Option<u64>,
}

/// Reads the exchange in `detail`, and fills in the derived fields that need nothing else.
pub(super) fn read_exchange(
    reader: &mut Reader,
    detail: Detail,
    mut exchange: Box<Exchange>,
    state: &mut ReadState,
) -> Result<Reading, Error> {
    exchange.forget_derived();
    let request = detail.get::<Request>().or(first_request_piece(reader, &detail)?).unwrap_or_default();
    let head = request.message.head.map(|head| unless_erased(reader.stored_bytes(head))).transpose()?;
    let head = head.flatten().unwrap_or_default();
    let user_header = user_header(reader, exchange.run, state)?;
    exchange.client = client(reader, &request, state)?;
    let is_plain = !exchange.replayed && !exchange.is_upgraded();
    let call = if is_plain { read_call(reader, &detail, &mut exchange, state)? } else { None };
    let caller = Caller::of(Head(&head), call.as_ref().map(|(call, ..)| call), user_header.as_deref());
    exchange.name_caller(&caller);
    let call = call.map(|(call, outline, is_whole)| {
        let frame = (call.input_tokens >= Some(MIN_TOKENS)).then(|| prefix::frame_checksum(&call));
        ReadCall { call, outline, caller, is_whole, frame }
    });
    Ok(Reading { exchange, text: None, detail, head, user_header, call })
}

/// Returns the model call, the outline of its history, and whether all of it could be read.
fn read_call(
    reader: &mut Reader,
    detail: &Detail,
    exchange: &mut Exchange,
    state: &mut ReadState,
) -> Result<Option<(Call, HistoryOutline, bool)>, Error> {
    if exchange.readable_api().is_none() {
        // The path was erased, and so was the stream that could tell a token from a keep-alive.
        if exchange.streamed && !exchange.api.as_deref().is_some_and(is_ollama_api) {
            exchange.first_token_micros = None;
        }
        return Ok(None);
    }
    let (settled, call) =
        read_what_is_new(reader, detail, &mut state.histories, |_, so_far, new| Ok(so_far.with(new)))?;
    let is_whole = has_whole_bodies(reader, detail)? && !call.as_ref().is_some_and(|call| call.is_over_limit);
    if is_whole || (!exchange.notes.has_call_event && call.is_some()) {
        exchange.apply_parsed_call(call.as_ref());
    }
    if exchange.streamed && exchange.is_model_call() {
        // Ollama sends nothing before its first token.
        let starts_with_content = exchange.api.as_deref().is_some_and(is_ollama_api);
        exchange.first_token_micros = match starts_with_content {
            true => exchange.notes.first_byte_micros,
            false => unless_erased(first_token::of(reader, detail, exchange))?.flatten(),
        };
    }
    let call = call.filter(|call| call.is_model_call() && exchange.api.is_some());
    Ok(call.map(|call| {
        let outline = settled.with(&call);
        (call, outline, is_whole)
    }))
}

impl Reading {
    /// Reads the text that a search looks in, unless the start of a long history may have been skipped.
    pub fn read_text(&mut self, reader: &mut Reader) {
        if self.detail.message(Direction::Request).is_some_and(|request| request.body.len > MAX_UNCHUNKED_BYTES) {
            return;
        }
        let text = match &self.call {
            Some(read) => searchable_text_with(reader, &self.detail, Some(&read.call)),
            None => searchable_text(reader, &self.detail),
        };
        // Whoever needs a text that is missing reads it again, and meets the error.
        self.text = text.ok().map(FoldedText::from);
    }

    /// Fills in the fields that depend on earlier exchanges. Exchanges must come in the order in which they began.
    pub fn link(&mut self, reader: &mut Reader, servers: &mut ServerStates) -> Result<LinkStatus, Error> {
        let status = self.link_by_content(reader, servers)?;
        if let Some((conversation, previous)) = reader.noted_link(self.exchange.id)? {
            self.exchange.conversation = Some(conversation);
            self.exchange.previous = previous;
            return Ok(LinkStatus { is_orphan: false, ..status });
        }
        Ok(status)
    }

    fn link_by_content(&mut self, reader: &mut Reader, servers: &mut ServerStates) -> Result<LinkStatus, Error> {
        let Self { exchange, detail, head, user_header, call, .. } = self;
        if exchange.replayed {
            return Ok(LinkStatus::default());
        }
        if exchange.is_upgraded() {
            let caller_of = |call: Option<&Call>| Caller::of(Head(head), call, user_header.as_deref());
            return derive_from_socket(reader, detail, exchange, &caller_of);
        }
        note_server(reader, detail, exchange, servers)?;
        let Some(ReadCall { call, outline, caller, is_whole, frame }) = call else { return Ok(LinkStatus::default()) };
        if call.is_poll && fold_poll(reader, exchange, call)? {
            return Ok(LinkStatus::default());
        }
        exchange.note_questions(call, outline);
        let mut link = Link::default();
        if call.kind != Kind::Embedding {
            link = link_call(reader, exchange, call, outline, caller)?;
            exchange.note_tools(call, link.new_messages);
        }
        if *is_whole && exchange.outcome != Outcome::Open {
            exchange.add_warnings(warnings::of_call(call));
            judge_input(reader, exchange, call, outline, &link, servers)?;
            let earlier = link.previous.as_ref().filter(|_| link.new_messages.is_some());
            let mut micros_per_token = None;
            if exchange.ran_on_ollama() && exchange.status == Some(200) {
                let earlier_input = earlier.and_then(|earlier| earlier.input_tokens);
                micros_per_token = servers.queue(&reader.index, exchange)?.add(exchange, earlier_input);
            }
            exchange.add_warnings(warnings::of_waiting(exchange));
            exchange.notes.cache = frame.map(|frame| exchange.cache_trace(frame, &outline.checksums, earlier));
            if let Some((earlier, before)) = earlier.and_then(|earlier| Some((earlier, earlier.notes.cache?))) {
                let history = outline.checksums.get((before.messages as usize).wrapping_sub(1));
                let is_unchanged =
                    Some(before.frame) == *frame && (call.continues.is_some() || history == Some(&before.history));
                let miss = Turns { earlier, later: exchange, is_unchanged, micros_per_token }.find_miss(reader)?;
                miss.into_iter().for_each(|miss| exchange.add_miss(miss));
            }
        }
        Ok(LinkStatus { is_orphan: link.is_orphan, previous: link.previous.map(|previous| previous.seq) })
    }
}

/// Returns the request as its first piece has it. The first piece holds the head of a request that has not ended.
fn first_request_piece(reader: &mut Reader, detail: &Detail) -> Result<Option<Request>, Error> {
    if detail.record::<Request>().is_some() {
        return Ok(None);
    }
    let mut records = RecordCursor::new(detail);
    while let Some(record) = records.next(reader)? {
        if let Some(piece) = record.get::<RequestPiece>() {
            return Ok(Some(piece.request));
        }
    }
    Ok(None)
}

fn client(reader: &mut Reader, request: &Request, state: &mut ReadState) -> Result<Option<String>, Error> {
    let Some(artifact) = request.client.filter(|client| client.retention == Retention::Content) else {
        return Ok(None);
    };
    if let Some(known) = state.clients.get(&artifact.id) {
        return Ok(known.clone());
    }
    let client = unless_erased(reader.stored_bytes(artifact))?.and_then(|bytes| Caller::address_in(&bytes));
    state.clients.put(artifact.id, client.clone());
    Ok(client)
}

fn user_header(reader: &mut Reader, run: Option<Tag>, state: &mut ReadState) -> Result<Option<String>, Error> {
    let Some(run) = run else { return Ok(None) };
    if let Some(known) = state.user_headers.get(&run) {
        return Ok(known.clone());
    }
    let first_line = reader.index.row(run)?.and_then(|row| row.lines.first().copied());
    let started = first_line.map(|line| reader.read_line(line)).transpose()?;
    let header = started.and_then(|line| line.last().get::<RunStarted>()?.user_header);
    state.user_headers.put(run, header.clone());
    Ok(header)
}

/// Returns whether every body that the exchange had is still in the ledger.
fn has_whole_bodies(reader: &mut Reader, detail: &Detail) -> Result<bool, Error> {
    for message in Direction::BOTH.into_iter().filter_map(|direction| detail.message(direction)) {
        if !reader.holds(message.body)? {
            return Ok(false);
        }
    }
    let is_erased = detail.entry.as_exchange().is_some_and(|exchange| exchange.erased.is_some());
    Ok(!is_erased || Direction::BOTH.into_iter().all(|direction| detail.message(direction).is_some()))
}

/// Notes the application's own requests that list or change Ollama's models.
fn note_server(
    reader: &mut Reader,
    detail: &Detail,
    exchange: &Exchange,
    servers: &mut ServerStates,
) -> Result<(), Error> {
    let path = exchange.path();
    if exchange.status != Some(200) || exchange.outcome == Outcome::Open {
        return Ok(());
    }
    if CHANGING_PATHS.iter().any(|end| path.ends_with(end)) {
        return servers.note_change(&reader.index, exchange);
    }
    if let Some(response) = detail.message(Direction::Response).filter(|_| path.ends_with("/api/show")) {
        let description = unless_erased(reader.decoded(&response, MAX_LIST_BYTES))?;
        let window = description.and_then(|it| OllamaModel::max_window(&it.whole().ok()?));
        return window.map_or(Ok(()), |window| servers.note_max_window(&reader.index, exchange, window));
    }
    let are_loaded = path.ends_with("/api/ps");
    let Some(response) = detail.message(Direction::Response).filter(|_| are_loaded || path.ends_with("/api/tags"))
    else {
        return Ok(());
    };
    let list = unless_erased(reader.decoded(&response, MAX_LIST_BYTES))?;
    let Some(models) = list.and_then(|list| OllamaModel::list(&list.whole().ok()?)) else { return Ok(()) };
    servers.add_model_list(&reader.index, exchange.origin.as_deref(), exchange.ended(), models, are_loaded)
}

fn link_call(
    reader: &Reader,
    exchange: &mut Exchange,
    call: &Call,
    outline: &HistoryOutline,
    caller: &Caller,
) -> Result<Link, Error> {
    let linker = Linker { index: &reader.index, exchange, call, outline, caller };
    let link = linker.link()?;
    exchange.notes.trace = linker.put_link_keys(&link)?;
    exchange.conversation = Some(link.conversation.unwrap_or(exchange.id));
    exchange.previous = link.previous.as_ref().map(|previous| previous.id);
    exchange.notes.new_messages = link.new_messages;
    Ok(link)
}

/// Copies the result that a poll fetched to the call that it polls. Returns false if the poll has to stand for that
/// call.
fn fold_poll(reader: &Reader, poll: &mut Exchange, call: &Call) -> Result<bool, Error> {
    let found =
        call.answer_ids.first().map(|id| reader.index.calls_with_key(id_key(id), None, poll.seq, 1)).transpose()?;
    let Some(found) = found.and_then(|mut found| found.pop()) else { return Ok(call.is_queued()) };
    if call.finished && !call.is_queued() && found.input_tokens.is_none() && found.output_tokens.is_none() {
        let mut row = reader.index.row_at(found.seq)?;
        if let Some(first) = row.exchange_mut() {
            let model = first.model.take();
            let streamed = first.streamed;
            first.notes.traffic_failure = None;
            first.apply_parsed_call(Some(call));
            first.model = model;
            first.streamed = streamed;
            first.notes.was_polled = true;
            first.note_tools(call, Some(0));
            poll.conversation = first.conversation;
            poll.previous = Some(first.id);
        }
        reader.index.put_derived(&row)?;
    }
    let uncounted = ModelCall {
        api: poll.api.take(),
        kind: Some(CallKind::Management),
        model: poll.model.take(),
        finish_reason: poll.finish_reason.take(),
        ..Default::default()
    };
    poll.apply_call_event(uncounted);
    Ok(true)
}

fn derive_from_socket(
    reader: &mut Reader,
    detail: &Detail,
    exchange: &mut Exchange,
    caller_of: &dyn Fn(Option<&Call>) -> Caller,
) -> Result<LinkStatus, Error> {
    let mut status = LinkStatus::default();
    let mut fault = None;
    let mut may_be_truncated = false;
    let is_whole = socket_calls(reader, detail, |reader, found: SocketCall| {
        let call = &found.call;
        if exchange.notes.socket_calls.len() == MAX_SOCKET_CALLS {
            exchange.notes.has_unread_messages = true;
            return Ok::<_, Error>(());
        }
        let is_first = exchange.socket_calls.is_none();
        let caller = caller_of(Some(call));
        let outline = HistoryOutline::default().with(call);
        exchange.add_socket_call(&found);
        exchange.add_warnings(warnings::of_call(call));
        may_be_truncated |= call.may_be_truncated;
        if is_first {
            exchange.name_caller(&caller);
            let link = link_call(reader, exchange, call, &outline, &caller)?;
            status = LinkStatus { is_orphan: link.is_orphan, previous: link.previous.map(|previous| previous.seq) };
        } else {
            let linker = Linker { index: &reader.index, exchange, call, outline: &outline, caller: &caller };
            exchange.notes.trace = linker.put_link_keys(&Link::default())?;
        }
        if exchange.notes.first_question.is_none() {
            exchange.note_questions(call, &outline);
        }
        let after_last_answer = call.messages.iter().rev().take_while(|message| !message.is_assistant()).count();
        exchange.note_tools(call, Some(after_last_answer as u32));
        fault = fault.take().or(call.fault.as_ref().map(Fault::word));
        Ok(())
    })?;
    exchange.notes.has_unread_messages |= !is_whole;
    exchange.notes.is_input_checked = !may_be_truncated;
    if exchange.socket_calls.is_some() && exchange.outcome != Outcome::Open {
        let is_cut_short = !is_whole && exchange.notes.traffic_failure.is_some();
        exchange.conclude_call(fault.map(Category::from_word).or(is_cut_short.then_some(Category::Unfinished)), false);
    }
    Ok(status)
}

/// Checks whether the model got all of its input. Only Ollama's counts can lead to a warning. Other servers' counts
/// only show whether the input is known to have fitted.
fn judge_input(
    reader: &Reader,
    exchange: &mut Exchange,
    call: &Call,
    outline: &HistoryOutline,
    link: &Link,
    servers: &mut ServerStates,
) -> Result<(), Error> {
    let origin = exchange.origin.as_deref();
    let is_native = is_ollama_api(call.api);
    let gives_no_sign = matches!(call.api, "openai.responses" | "openai.embeddings" | "anthropic.messages");
    let is_on_its_port =
        origin.is_some_and(|it| it.ends_with(":11434")) && (gives_no_sign || call.api.starts_with("openai."));
    let shows_it = is_native || call.is_from_ollama || is_on_its_port;
    // A gateway leads to other servers too, so what one model shows says nothing of the next.
    let is_ollama = (shows_it || gives_no_sign) && servers.is_ollama(&reader.index, exchange, shows_it)?;
    let may_be_ollama = is_ollama || (gives_no_sign && origin.is_some_and(is_private_origin));
    let has_run = exchange.status == Some(200) && !matches!(call.finish_reason.as_deref(), Some("unload"));
    exchange.notes.is_input_checked = true;
    if !has_run {
        return Ok(());
    }
    if !may_be_ollama || exchange.remote_host.is_some() {
        // OpenRouter shortens a long prompt for a small model, unless it is told not to.
        let refuses = origin.is_some_and(|it| is_vendor_origin(it) && !it.ends_with("openrouter.ai"));
        exchange.notes.is_input_checked =
            (refuses && !call.may_be_truncated) || truncation::is_counted_in_full(call, outline.size);
        return Ok(());
    }
    let asked_window = call.asked_window().filter(|_| is_native);
    let frame = TextSize::of_frame(call, outline.system_size.message_count() > 0);
    let mut prompt = Prompt {
        size: outline.size,
        core: outline.last_size,
        largest: outline.largest_size,
        is_embedding: call.kind == Kind::Embedding,
        has_images: outline.has_images,
        asked_window,
        is_ollama,
        ..Prompt::default()
    };
    if prompt.is_embedding {
        let sizes = call.messages.iter().map(TextSize::of_message);
        prompt.core = sizes.max_by(|a, b| a.usual_tokens().total_cmp(&b.usual_tokens())).unwrap_or_default();
    } else {
        prompt.size += frame;
        prompt.core += frame;
        prompt.core += outline.system_size;
        prompt.has_history = outline.message_count() > 1;
        prompt.earlier = link.previous.as_ref().filter(|_| link.extends).and_then(|it| earlier(it, exchange, &prompt));
    }
    exchange.notes.prompt = Some(Box::new(prompt));
    servers.add_call(&reader.index, exchange)
}

/// Returns what the previous turn shows about the size of a prompt that has all of its history.
fn earlier(previous: &Exchange, exchange: &Exchange, prompt: &Prompt) -> Option<PreviousPrompt> {
    let before = previous.notes.prompt.as_ref()?;
    // Templates leave out the reasoning of earlier turns, and a client may offer fewer tools than it did.
    let has_only_grown = before.size - prompt.size == TextSize::default() && !before.size.has_reasoning();
    let is_same_model = previous.model == exchange.model && previous.origin == exchange.origin;
    let counted = previous.input_tokens.filter(|_| has_only_grown && is_same_model)?;
    let is_same_window = before.asked_window == prompt.asked_window && previous.run == exchange.run;
    let was_too_long = previous.has_lost_input() && is_same_window && exchange.input_tokens < Some(before.tokens);
    Some(PreviousPrompt { size: before.size, counted, tokens: before.tokens, was_too_long })
}

impl Exchange {
    fn name_caller(&mut self, caller: &Caller) {
        self.app = caller.app.clone();
        self.user = caller.user.clone();
        self.notes.resends = caller.resends;
    }

    fn note_questions(&mut self, call: &Call, outline: &HistoryOutline) {
        let mut new = call.messages.iter().rev().take_while(|message| !message.is_assistant());
        self.notes.asks = new.any(|message| gist::whole_question_in(message).is_some());
        self.notes.offers_tools = !call.tools.is_empty();
        self.notes.first_question = outline.first_question.clone();
        self.notes.last_question = outline.last_question.clone();
    }
}
