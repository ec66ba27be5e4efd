//! Reading one exchange: who sent it, what it says as a call, and where it belongs.

use std::collections::HashMap;

use tapstone_adapters::{
    http::Head,
    model::{Call, Caller, Fault, Kind, Loaded, SocketCall, is_private_origin, is_vendor_origin},
};
use tapstone_core::{
    Id, Retention, Tag,
    event::{CallKind, Category, Request, RequestPiece, RunStarted},
};

use super::{
    first_token, gist,
    link::{Link, Unplaced, id_key},
    lost,
    outline::Outline,
    servers::Servers,
    warnings,
};
use crate::{
    Error,
    read::{
        Reader,
        resent::{self, Resent},
        socket,
    },
    rows::{
        Detail, Direction, Exchange, Outcome,
        notes::{Earlier, Prompt},
        size::Size,
        unless_erased,
    },
};

const MOST_REMEMBERED: usize = 4096;
/// Each is kept in its exchange's row. Any more make the socket one that was not read in full.
const MOST_SOCKET_CALLS: usize = 10_000;
const LARGEST_LIST: u64 = 4 << 20;
const CHANGING_PATHS: &[&str] = &["/api/pull", "/api/create", "/api/copy", "/api/delete"];

/// What is remembered from one exchange to the next.
#[derive(Default)]
pub(super) struct Memory {
    pub servers: Servers,
    histories: Resent<Outline>,
    clients: HashMap<Id, Option<String>>,
    user_headers: HashMap<Tag, Option<String>>,
}

/// What reading an exchange leaves open.
#[derive(Default)]
pub(super) struct Read {
    /// It carries an answer for which no call was found.
    pub is_orphan: bool,
    /// The `seq` of the call that it goes on from.
    pub previous: Option<u64>,
}

/// `exchange` starts as that of `detail`.
pub(super) fn read_exchange(
    reader: &mut Reader,
    detail: &Detail,
    exchange: &mut Exchange,
    memory: &mut Memory,
) -> Result<Read, Error> {
    let read = read_content(reader, detail, exchange, memory)?;
    if let Some((conversation, previous)) = reader.noted_link(exchange.id)? {
        exchange.conversation = Some(conversation);
        exchange.previous = previous;
        return Ok(Read { is_orphan: false, ..read });
    }
    Ok(read)
}

fn read_content(
    reader: &mut Reader,
    detail: &Detail,
    exchange: &mut Exchange,
    memory: &mut Memory,
) -> Result<Read, Error> {
    exchange.forget_reading();
    let request = detail.get::<Request>().or(first_request_piece(reader, detail)?).unwrap_or_default();
    let head = request.message.head.map(|head| unless_erased(reader.stored_bytes(head))).transpose()?;
    let head = head.flatten().unwrap_or_default();
    let user_header = user_header(reader, exchange.run, memory)?;
    let caller_of = |call: Option<&Call>| Caller::of(Head(&head), call, user_header.as_deref());
    exchange.client = client(reader, &request, memory)?;
    exchange.name_caller(&caller_of(None));
    if exchange.replayed {
        return Ok(Read::default());
    }
    if exchange.is_upgraded() {
        return read_socket(reader, detail, exchange, &caller_of);
    }
    note_server(reader, detail, exchange, &mut memory.servers)?;
    if exchange.readable_api().is_none() {
        // Its path was erased, and so was the stream that could tell a token from a keep-alive.
        if exchange.streamed && !exchange.api.as_deref().is_some_and(|api| api.starts_with("ollama.")) {
            exchange.first_token_micros = None;
        }
        return Ok(Read::default());
    }

    let (settled, call) =
        resent::read_what_is_new(reader, detail, &mut memory.histories, |_, so_far, new| Ok(so_far.with(new)))?;
    let is_whole = has_whole_bodies(reader, detail)? && !call.as_ref().is_some_and(|call| call.is_over_limit);
    if is_whole || (!exchange.notes.has_call_line && call.is_some()) {
        exchange.take_reading(call.as_ref());
    }
    if exchange.streamed && exchange.is_model_call() {
        // Ollama sends nothing before its first token.
        let starts_with_content = exchange.api.as_deref().is_some_and(|api| api.starts_with("ollama."));
        exchange.first_token_micros = match starts_with_content {
            true => exchange.notes.first_byte_micros,
            false => unless_erased(first_token::of(reader, detail, exchange))?.flatten(),
        };
    }
    let Some(call) = call.filter(|call| call.kind != Kind::Management && exchange.api.is_some()) else {
        return Ok(Read::default());
    };
    let caller = caller_of(Some(&call));
    exchange.name_caller(&caller);
    if call.is_poll && fold_poll(reader, exchange, &call)? {
        return Ok(Read::default());
    }
    let outline = settled.with(&call);
    exchange.note_questions(&call, &outline);
    let mut link = Link::default();
    if call.kind != Kind::Embedding {
        link = place(reader, exchange, &call, &outline, &caller)?;
        exchange.note_tools(&call, link.new_messages);
    }
    if is_whole && exchange.outcome != Outcome::Open {
        exchange.add_warnings(warnings::of_call(&call));
        judge_input(reader, exchange, &call, &outline, &link, &mut memory.servers)?;
    }
    Ok(Read { is_orphan: link.is_orphan, previous: link.previous.map(|previous| previous.seq) })
}

/// A request that has not ended has its head in its first piece.
fn first_request_piece(reader: &mut Reader, detail: &Detail) -> Result<Option<Request>, Error> {
    let mut first = None;
    if detail.record::<Request>().is_none() {
        reader.each_record_of(detail, |_, record| {
            first = record.get::<RequestPiece>().map(|piece| piece.request);
            Ok::<_, Error>(first.is_none())
        })?;
    }
    Ok(first)
}

fn client(reader: &mut Reader, request: &Request, memory: &mut Memory) -> Result<Option<String>, Error> {
    let Some(artifact) = request.client.filter(|client| client.retention == Retention::Content) else {
        return Ok(None);
    };
    if let Some(known) = memory.clients.get(&artifact.id) {
        return Ok(known.clone());
    }
    let client = unless_erased(reader.stored_bytes(artifact))?.and_then(|bytes| Caller::address_in(&bytes));
    if memory.clients.len() == MOST_REMEMBERED {
        memory.clients.clear();
    }
    memory.clients.insert(artifact.id, client.clone());
    Ok(client)
}

fn user_header(reader: &mut Reader, run: Option<Tag>, memory: &mut Memory) -> Result<Option<String>, Error> {
    let Some(run) = run else { return Ok(None) };
    if let Some(known) = memory.user_headers.get(&run) {
        return Ok(known.clone());
    }
    let first_line = reader.index.row(run)?.and_then(|row| row.lines.first().copied());
    let started = first_line.map(|line| reader.read_line(line)).transpose()?;
    let header = started.and_then(|record| record.get::<RunStarted>()?.user_header);
    if memory.user_headers.len() == MOST_REMEMBERED {
        memory.user_headers.clear();
    }
    memory.user_headers.insert(run, header.clone());
    Ok(header)
}

/// Whether every body that it had is there to be read.
fn has_whole_bodies(reader: &mut Reader, detail: &Detail) -> Result<bool, Error> {
    for message in Direction::BOTH.into_iter().filter_map(|side| detail.message(side)) {
        if !reader.holds(message.body)? {
            return Ok(false);
        }
    }
    let is_erased = detail.entry.as_exchange().is_some_and(|exchange| exchange.erased.is_some());
    Ok(!is_erased || Direction::BOTH.into_iter().all(|side| detail.message(side).is_some()))
}

/// Takes in what the application itself asked Ollama about its models, or did to them.
fn note_server(reader: &mut Reader, detail: &Detail, exchange: &Exchange, servers: &mut Servers) -> Result<(), Error> {
    let path = exchange.path();
    if exchange.status != Some(200) || exchange.outcome == Outcome::Open {
        return Ok(());
    }
    if CHANGING_PATHS.iter().any(|end| path.ends_with(end)) {
        return servers.note_change(&reader.index, exchange);
    }
    let are_loaded = path.ends_with("/api/ps");
    let Some(response) = detail.message(Direction::Response).filter(|_| are_loaded || path.ends_with("/api/tags"))
    else {
        return Ok(());
    };
    let list = unless_erased(reader.decoded(&response, LARGEST_LIST))?;
    let Some(models) = list.and_then(|list| Loaded::list(&list.whole().ok()?)) else { return Ok(()) };
    servers.sight(&reader.index, exchange.origin.as_deref(), exchange.ended(), models, are_loaded)
}

fn place(
    reader: &Reader,
    exchange: &mut Exchange,
    call: &Call,
    outline: &Outline,
    caller: &Caller,
) -> Result<Link, Error> {
    let seeker = Unplaced { index: &reader.index, exchange, call, outline, caller };
    let link = seeker.link()?;
    exchange.notes.trace = seeker.leave_clues(&link)?;
    exchange.conversation = Some(link.conversation.unwrap_or(exchange.id));
    exchange.previous = link.previous.as_ref().map(|previous| previous.id);
    exchange.notes.new_messages = link.new_messages;
    Ok(link)
}

/// Gives what a poll fetched to the call that it is about. Returns false if the poll has to stand for that call.
fn fold_poll(reader: &Reader, poll: &mut Exchange, call: &Call) -> Result<bool, Error> {
    let found = call.answer_ids.first().map(|id| reader.index.with_clue(id_key(id), None, poll.seq, 1)).transpose()?;
    let Some(found) = found.and_then(|mut found| found.pop()) else { return Ok(call.is_queued()) };
    if call.finished && !call.is_queued() && found.input_tokens.is_none() && found.output_tokens.is_none() {
        let mut row = reader.index.row_at(found.seq)?;
        if let Some(first) = row.exchange_mut() {
            let model = first.model.take();
            let streamed = first.streamed;
            first.notes.traffic_failure = None;
            first.take_reading(Some(call));
            (first.model, first.streamed) = (model, streamed);
            first.notes.was_polled = true;
            first.note_tools(call, Some(0));
            poll.conversation = first.conversation;
            poll.previous = Some(first.id);
        }
        reader.index.put_reading(&row)?;
    }
    let uncounted = tapstone_core::event::ModelCall {
        api: poll.api.take(),
        kind: Some(CallKind::Management),
        model: poll.model.take(),
        finish_reason: poll.finish_reason.take(),
        ..Default::default()
    };
    poll.take_line(uncounted);
    Ok(true)
}

fn read_socket(
    reader: &mut Reader,
    detail: &Detail,
    exchange: &mut Exchange,
    caller_of: &dyn Fn(Option<&Call>) -> Caller,
) -> Result<Read, Error> {
    let mut read = Read::default();
    let mut fault = None;
    let mut may_be_truncated = false;
    let is_whole = socket::socket_calls(reader, detail, |reader, found: SocketCall| {
        let call = &found.call;
        if exchange.notes.socket_calls.len() == MOST_SOCKET_CALLS {
            exchange.notes.has_unread_messages = true;
            return Ok::<_, Error>(());
        }
        let is_first = exchange.socket_calls.is_none();
        let caller = caller_of(Some(call));
        let outline = Outline::default().with(call);
        exchange.add_socket_call(&found);
        exchange.add_warnings(warnings::of_call(call));
        may_be_truncated |= call.may_be_truncated;
        if is_first {
            exchange.name_caller(&caller);
            let link = place(reader, exchange, call, &outline, &caller)?;
            read = Read { is_orphan: link.is_orphan, previous: link.previous.map(|previous| previous.seq) };
        } else {
            let seeker = Unplaced { index: &reader.index, exchange, call, outline: &outline, caller: &caller };
            exchange.notes.trace = seeker.leave_clues(&Link::default())?;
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
    Ok(read)
}

/// Only Ollama's counts can lead to a warning. Other servers' counts only show whether the input is known to have fitted.
fn judge_input(
    reader: &Reader,
    exchange: &mut Exchange,
    call: &Call,
    outline: &Outline,
    link: &Link,
    servers: &mut Servers,
) -> Result<(), Error> {
    let origin = exchange.origin.as_deref();
    let is_native = call.api.starts_with("ollama.");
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
            (refuses && !call.may_be_truncated) || lost::is_counted_in_full(call, outline.size);
        return Ok(());
    }
    let asked_window = call.asked_window().filter(|_| is_native);
    let frame = Size::of_frame(call, outline.system_size.message_count() > 0);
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
        let sizes = call.messages.iter().map(Size::of_message);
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

/// What the turn before says about the size of a prompt that has all of its history.
fn earlier(previous: &Exchange, exchange: &Exchange, prompt: &Prompt) -> Option<Earlier> {
    let before = previous.notes.prompt.as_ref()?;
    // Templates leave out the reasoning of earlier turns, and a client may offer fewer tools than it did.
    let has_only_grown = before.size - prompt.size == Size::default() && !before.size.has_reasoning();
    let is_same_model = previous.model == exchange.model && previous.origin == exchange.origin;
    let counted = previous.input_tokens.filter(|_| has_only_grown && is_same_model)?;
    let is_same_window = before.asked_window == prompt.asked_window && previous.run == exchange.run;
    let was_too_long = previous.has_lost_input() && is_same_window && exchange.input_tokens < Some(before.tokens);
    Some(Earlier { size: before.size, counted, tokens: before.tokens, was_too_long })
}

impl Exchange {
    fn name_caller(&mut self, caller: &Caller) {
        self.app = caller.app.clone();
        self.user = caller.user.clone();
        self.notes.resends = caller.resends;
    }

    fn note_questions(&mut self, call: &Call, outline: &Outline) {
        let mut new = call.messages.iter().rev().take_while(|message| !message.is_assistant());
        self.notes.asks = new.any(|message| gist::question_in(message).is_some());
        self.notes.offers_tools = !call.tools.is_empty();
        self.notes.first_question = outline.first_question.clone();
        self.notes.last_question = outline.last_question.clone();
    }
}
