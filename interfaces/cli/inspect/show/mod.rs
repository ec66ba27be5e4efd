//! `tapstone show`.

mod connection;
mod context;
mod curl;
pub mod transcript;

use std::{io::Write, path::Path};

use anyhow::Context;
use bytesize::ByteSize;
use tapstone_adapters::{
    http::Head,
    model::Call,
    terminal::{self, field},
    text::{BodyField, Extent, MAX_FORM_BYTES, Unread, form_fields, graphql_fields, in_charset, is_multipart},
};
use tapstone_analysis::{
    Detail, Direction, Entry, Exchange, MessageParts, Outcome, Reader, RecordCursor, unless_erased,
};
use tapstone_config::Settings;
use tapstone_core::{
    Record, Retention,
    event::{Omitted, Request, Response},
};
use tapstone_supervisor::console;

use super::{
    call_text::{self, heading, section},
    sessions, stats,
};
use crate::{exit::Result, open::with_reader_at};

/// How much of a body is shown. `tapstone cat` prints all of it.
const MAX_BODY_BYTES: u64 = 8 << 10;
const RETENTION_ADVICE: &str = "; a [[retention]] rule with keep = \"content\" would keep such a body";

#[derive(clap::Args)]
pub struct Args {
    /// An id from `tapstone log`, the start of one, `last`, `last~1` for the one before, or the folder of a proof or
    /// package [default: the last model call]
    id: Option<String>,
    /// What fills the model's window: the input by part, and its growth and cost by turn
    #[arg(long, conflicts_with = "curl")]
    context: bool,
    /// The whole conversation that the exchange is in, from start to end
    #[arg(long, short, conflicts_with = "curl")]
    conversation: bool,
    /// Also the HTTP heads and the events behind it; for a conversation, nothing folded
    #[arg(long, short)]
    verbose: bool,
    /// A curl command that repeats the request
    #[arg(long, conflicts_with_all = ["json", "verbose"])]
    curl: bool,
    /// One JSON object
    #[arg(long)]
    json: bool,
}

pub fn main(settings: &Settings, args: &Args) -> Result {
    let typed = args.id.as_deref().unwrap_or("last");
    let folder = Path::new(typed);
    // An argument that looks like an id is an id, even if a folder has that name. `./NAME` names the folder.
    let is_id = typed.starts_with("last") || typed.chars().all(|c| c.is_ascii_hexdigit());
    let is_folder = !is_id && tapstone_verify::Kind::of(folder).is_some();
    let (path, id) = if is_folder { (folder, "last") } else { (&*settings.ledger, typed) };
    with_reader_at(path, |reader, out| {
        if is_folder && reader.find("last~1").is_ok() {
            console::note(format!(
                "this is the last of its exchanges; `tapstone log --ledger {}` lists them",
                terminal::shell_word(typed)
            ));
        }
        if args.context {
            let found = match args.conversation {
                true => {
                    let id = tapstone_analysis::find_conversation(reader, id)?.id;
                    tapstone_analysis::context_of_conversation(reader, id)?
                }
                false => {
                    let entry = find(reader, args.id.as_ref().map(|_| id))?;
                    let call = entry.as_exchange().with_context(|| format!("{id} is a run, and has no context"))?;
                    tapstone_analysis::context_of_call(reader, call)?
                }
            };
            return Ok(if args.json {
                terminal::json(out, &found)
            } else {
                context::print(out, &found, args.verbose)
            }?);
        }
        if args.conversation {
            let conversation = tapstone_analysis::find_conversation(reader, id)?;
            return match args.json {
                true => transcript::print_json(reader, out, &conversation),
                false => transcript::print(reader, out, &conversation, args.verbose),
            };
        }
        let entry = find(reader, args.id.as_ref().map(|_| id))?;
        if !args.curl && !args.json {
            return print(reader, &entry, args.verbose, out);
        }
        let detail = reader.outline(&entry)?;
        if args.curl {
            return Ok(writeln!(out, "{}", curl::command(reader, &detail, path)?)?);
        }
        let call = reader.call(&detail)?;
        Ok(terminal::json(out, &tapstone_analysis::description(reader, &detail, call.as_ref())?)?)
    })
}

/// Returns the entry with this id. Without one, that is the last model call, or else the last exchange.
fn find(reader: &mut Reader, id: Option<&str>) -> Result<Entry> {
    let last_call = if id.is_none() { reader.last_call()? } else { None };
    Ok(last_call.map_or_else(|| reader.find(id.unwrap_or("last")), Ok)?)
}

pub fn print(reader: &mut Reader, entry: &Entry, verbose: bool, out: &mut dyn Write) -> Result<()> {
    let detail = reader.outline(entry)?;
    let call = reader.call(&detail)?;
    if let Entry::Exchange(exchange) = &detail.entry {
        print_summary(out, exchange, tapstone_analysis::problem(reader, &detail, call.as_ref())?)?;
        field(out, "note", unusual_events(&detail))?;
        print_content(reader, out, &detail, call.as_ref(), verbose)?;
        if exchange.socket_calls.is_some() {
            print_socket_calls(reader, out, &detail)?;
        }
        if exchange.socket_calls.is_none() || verbose {
            connection::print(reader, out, &detail)?;
        }
    } else if let Entry::Run(run) = &detail.entry {
        sessions::print(reader, out, run, &detail)?;
    }
    if verbose {
        heading(out, "events")?;
        let mut records = RecordCursor::new(&detail);
        while let Some(record) = records.next(reader)? {
            writeln!(out, "  {}", terminal::inline(&event_line(&record)))?;
        }
    }
    Ok(())
}

fn print_socket_calls(reader: &mut Reader, out: &mut dyn Write, detail: &Detail) -> Result<()> {
    let mut number = 0;
    let is_whole = tapstone_analysis::socket_calls(reader, detail, |_, found| -> Result<()> {
        number += 1;
        let model = found.call.model.as_deref().unwrap_or("no model named");
        let title = format!(
            "call {number}, after {}, {}",
            terminal::duration(found.began_micros),
            terminal::shortened(model, 60)
        );
        writeln!(out, "\n== {} ==", terminal::inline(&title))?;
        call_text::request(out, &found.call)?;
        call_text::answer(out, &found.call)?;
        Ok(section(out, "failed", &found.call.problem().unwrap_or_default())?)
    })?;
    let rest = if is_whole { "" } else { "Some messages are no part of these calls; --verbose prints them all." };
    Ok(section(out, "connection", rest)?)
}

/// Returns notes on anything unusual that the exchange's outcome does not tell.
fn unusual_events(detail: &Detail) -> [Option<String>; 3] {
    let response = detail.get::<Response>().unwrap_or_default();
    let is_pushed = detail.get::<Request>().is_some_and(|request| request.pushed);
    [
        is_pushed.then(|| "the client did not ask for this: the server pushed it".into()),
        response.client_closed.then(|| "the client closed its side before the response ended".into()),
        response
            .surplus
            .map(|count| format!("{} after the response were not passed on", terminal::count(count, "byte"))),
    ]
}

fn event_line(record: &Record) -> String {
    format!("{:>6}  {}  {}  {}", record.anchor().seq, record.class.word(), record.operation, record.status.word())
}

fn print_summary(out: &mut dyn Write, exchange: &Exchange, problem: Option<String>) -> Result<()> {
    field(out, "exchange", [Some(exchange.id.to_string())])?;
    field(out, "time", [Some(terminal::local_time(exchange.time))])?;
    field(out, "session", [exchange.session.clone()])?;
    let url = terminal::shortened(exchange.url.as_deref().unwrap_or_default(), 2000);
    field(out, "request", [exchange.method.as_ref().map(|method| format!("{method} {url}"))])?;
    let first_token = exchange.first_token_micros.filter(|_| exchange.streamed);
    let outcome = [
        Some(exchange.outcome.word().into()),
        exchange.status.map(|status| format!("status {status}")),
        exchange.duration_micros.map(terminal::duration),
        exchange.replayed.then(|| "a replay, and not a model's answer".into()),
        first_token.map(|micros| format!("first token after {}", terminal::duration(micros))),
    ];
    field(out, "outcome", outcome)?;
    let cache_parts = [(exchange.cached_input_tokens, "cached"), (exchange.cache_write_tokens, "written to the cache")];
    let declared = [
        exchange.model.as_ref().map(|model| format!("model {model}")),
        exchange
            .answered_model
            .as_ref()
            .filter(|name| exchange.model.as_ref() != Some(name))
            .map(|name| format!("answered by {name}")),
        exchange.remote_host.as_ref().map(|host| format!("passed on to {host}")),
        exchange.socket_calls.map(|count| terminal::count(count, "call")),
        exchange.input_tokens.map(|count| terminal::count(count, "token") + " in" + &breakdown(&cache_parts)),
        exchange.output_tokens.map(|count| {
            terminal::count(count, "token") + " out" + &breakdown(&[(exchange.reasoning_tokens, "reasoning")])
        }),
        exchange.finish_reason.as_ref().map(|reason| format!("finish reason {reason}")),
    ];
    field(out, "reported", declared)?;
    print_details(out, exchange)?;
    field(out, "erased", [exchange.erased.filter(|_| !exchange.in_store).map(terminal::local_time)])?;
    field(
        out,
        "content",
        [exchange.in_store.then(|| "in the store; `tapstone pull URL FOLDER` makes a copy that has it".into())],
    )?;
    Ok(field(out, "problem", [problem])?)
}

/// Returns the parts of a count in brackets, as in " (12 cached)", or nothing if all are zero.
fn breakdown(parts: &[(Option<u64>, &str)]) -> String {
    let named =
        |(count, word): &(Option<u64>, &str)| count.filter(|count| *count > 0).map(|count| format!("{count} {word}"));
    let parts: Vec<String> = parts.iter().filter_map(named).collect();
    if parts.is_empty() { String::new() } else { format!(" ({})", parts.join(", ")) }
}

fn print_details(out: &mut dyn Write, exchange: &Exchange) -> Result<()> {
    let times = [
        ("waiting", exchange.waited_micros),
        ("loading", exchange.load_micros),
        ("reading the prompt", exchange.prompt_micros),
        ("generating", exchange.generation_micros),
    ];
    let is_overall =
        exchange.generation_micros.is_none() && !(exchange.streamed && exchange.reasoning_tokens.unwrap_or(0) == 0);
    let basis = if is_overall { " with the prompt's time counted in" } else { "" };
    let speed = exchange.tokens_per_second().map(|rate| format!("{rate:.1} tokens/s{basis}"));
    let times = times.map(|(word, micros)| micros.map(|micros| format!("{} {word}", terminal::duration(micros))));
    field(out, "timing", times.into_iter().chain([speed]))?;
    let in_front = Vec::from_iter(exchange.queued_behind.iter().copied().map(terminal::short_id)).join(", ");
    let basis = if exchange.prompt_micros.is_none() { " (the wait is derived from when they ended)" } else { "" };
    field(out, "behind", [(!in_front.is_empty()).then(|| in_front + basis)])?;
    let weights = [
        exchange.model_digest.as_deref().map(|digest| format!("digest {}", stats::short_digest(digest))),
        exchange.context_window.map(|window| format!("a window of {window} tokens")),
        exchange.gpu_percent.map(|percent| format!("{percent}% on the GPU")),
    ];
    field(out, "loaded", weights)?;
    let caller = [("user ", &exchange.user), ("app ", &exchange.app), ("from ", &exchange.client)];
    field(out, "caller", caller.map(|(word, name)| name.as_ref().map(|name| format!("{word}{name}"))))?;
    let derived = [
        exchange.conversation.map(|id| format!("conversation {}", terminal::short_id(id))),
        exchange.previous.map(|id| format!("after {}", terminal::short_id(id))),
        exchange.cost_usd.map(|cost| format!("cost {cost}")),
        exchange.local.then(|| "a local model".into()),
    ];
    field(out, "inferred", derived)?;
    let mut warnings = exchange.warning_details().iter();
    Ok(warnings.try_for_each(|found| field(out, "warning", [Some(format!("{}: {}", found.warning, found.message))]))?)
}

fn print_content(
    reader: &mut Reader,
    out: &mut dyn Write,
    detail: &Detail,
    call: Option<&Call>,
    verbose: bool,
) -> Result<()> {
    let call = call.filter(|call| call.is_model_call());
    if detail.was_erased_before_export() {
        section(out, "content", "(erased before this copy was made)")?;
    }
    for direction in Direction::BOTH {
        let Some(message) = reader.parts(detail, direction)? else { continue };
        if verbose || call.is_none() {
            let notes = [(message.is_decoded, ", decoded from HTTP/2"), (message.masked, ", masked")];
            let heading = format!(
                "{} head{}",
                direction.word(),
                notes.map(|(holds, note)| if holds { note } else { "" }).concat()
            );
            let head = unless_erased(reader.content(message.head))?.unwrap_or_else(|| b"(erased)".into());
            section(out, &heading, String::from_utf8_lossy(&head).trim())?;
        }
        let is_read = match (call, direction) {
            (None, _) => false,
            (Some(call), Direction::Request) => {
                call_text::request(out, call)?;
                let is_held = message.body.first().map_or(Ok(false), |body| reader.holds(*body))?;
                call.request_problem.is_none() && is_held
            }
            (Some(call), Direction::Response) => {
                call_text::answer(out, call)?;
                call.answer.is_some() || call.embeddings.is_some()
            }
        };
        if message.body.iter().any(|part| matches!(part.retention, Retention::Erased(_)) && part.known().is_none()) {
            section(out, &format!("{} body", direction.word()), "(erased)")?;
        } else if !is_read && message.body_len() > 0 {
            let heading = format!("{} body, {}", direction.word(), ByteSize(message.body_len()));
            section(out, &heading, &body_text(reader, detail, direction, &message)?)?;
        }
        if message.is_unfinished {
            let is_open = detail.entry.as_exchange().is_some_and(|exchange| exchange.outcome == Outcome::Open);
            let why = if is_open { "has not ended; this is what has arrived" } else { "is not whole; this was kept" };
            section(out, "unfinished", &format!("The {} {why}.", direction.word()))?;
        }
    }
    Ok(())
}

fn fields_text(reader: &Reader, fields: &[BodyField]) -> String {
    let line = |field: &BodyField| {
        let about =
            [field.file_name.clone(), field.media_type.clone(), Some(ByteSize(field.byte_count as u64).to_string())];
        let is_file = field.file_name.is_some() || field.text.is_none();
        let about =
            if is_file { format!(" ({})", Vec::from_iter(about.into_iter().flatten()).join(", ")) } else { "".into() };
        let text = reader.redactor.text(field.text.as_deref().unwrap_or("(not text)"));
        let gap = if text.contains('\n') { "\n" } else { " " };
        format!("{}{about}:{gap}{}\n", field.name, terminal::shortened(text.trim_end(), MAX_BODY_BYTES as usize))
    };
    fields.iter().map(line).collect()
}

fn body_text(reader: &mut Reader, detail: &Detail, direction: Direction, message: &MessageParts) -> Result<String> {
    let whole = message.body.first().filter(|_| !message.is_unfinished);
    if let Some(body) = whole.filter(|body| body.retention == Retention::DigestOnly) {
        let why = message.omitted.as_ref().map_or("withheld from this copy", |why| why.word());
        let advice = if message.omitted == Some(Omitted::Credentials) { RETENTION_ADVICE } else { "" };
        return Ok(format!("(only its hash was kept, {why}: {}{advice})", body.id));
    }
    let Some(start) = unless_erased(reader.shown_body(message, MAX_BODY_BYTES))? else {
        return Ok(whole.map_or("(erased)".into(), |body| format!("(erased; its hash was {})", body.id)));
    };
    let id = detail.entry.as_exchange().map(|exchange| terminal::short_id(exchange.id)).unwrap_or_default();
    let rest = format!("`tapstone cat {id} {}` prints all of it", direction.word());
    let head = unless_erased(reader.content(message.head))?.unwrap_or_default();
    let content_type = Head(&head).content_type();
    let form = if is_multipart(&content_type) { &reader.shown_body(message, MAX_FORM_BYTES)? } else { &start };
    if let Some(fields) = form_fields(&form.bytes, &content_type) {
        let unread = form.extent.unread().map(|why| format!("({why}; {rest})"));
        return Ok(fields_text(reader, &fields) + &unread.unwrap_or_default());
    }
    let with_graphql = |(text, charset): (String, _)| {
        let fields = fields_text(reader, &graphql_fields(&text, &content_type));
        (if fields.is_empty() { text } else { format!("{fields}\n{text}") }, charset)
    };
    Ok(match (in_charset(&start.bytes, &content_type).map(with_graphql), start.extent) {
        (_, Extent::Opaque(why)) => format!("({why}; {rest})"),
        (Ok((text, _)), Extent::Partial(Unread::TooLarge(_))) => format!("{text}…\n({rest})"),
        (Ok((text, _)), Extent::Partial(why)) => format!("{text}…\n({why}; {rest})"),
        (Ok((text, _)), _) => text,
        (Err(_), _) => format!("(not text; {rest})"),
    })
}
