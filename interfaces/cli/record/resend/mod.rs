//! `tapstone resend`, the only command that repeats traffic. It is a client of our own proxy, and so is recorded.

mod edit;
mod request;

use std::{
    io::{self, IsTerminal, Write},
    net::{Ipv4Addr, SocketAddr},
};

use anyhow::{Context, ensure};
use http_body_util::{BodyExt, Full};
use hyper::{Request, StatusCode, body::Bytes};
use hyper_util::rt::TokioIo;
use serde::Serialize;
use tapstone_analysis::{Entry, Exchange, VerifiedReader};
use tapstone_config::{Settings, Sources};

use self::{edit::Edit, request::Changes};
use super::{listener::Listener, options, printer::Printer, recording::Recording, signals};
use crate::{
    exit::{self, Result, usage},
    inspect::Filters,
    text,
    verifying::sound_reader,
};

/// So many failures at the start mean a wrong server, model or key, and not a bad call.
const FAILURES_AT_THE_START: u64 = 3;

#[derive(clap::Args, Serialize)]
#[command(mut_arg("model", |filter| filter.long("from-model")))]
pub struct Args {
    /// Ask this model instead
    #[arg(long = "model", value_name = "NAME")]
    #[serde(skip)]
    new_model: Option<String>,
    /// The server to send to [default: OLLAMA_HOST, else 127.0.0.1:11434]. Never one that the ledger names
    #[arg(long, value_name = "URL")]
    upstream: Option<String>,
    /// Change a value in each body, as in options.temperature=0 or messages[0].content=Hello
    #[arg(long, value_name = "PATH=VALUE", value_parser = Edit::parse)]
    #[serde(skip)]
    set: Vec<Edit>,
    /// The new session's name [default: resend- and some digits]
    #[arg(long = "as", value_name = "NAME")]
    #[serde(skip)]
    new_session: Option<String>,
    /// Send the API key that this variable holds. The ledger has none
    #[arg(long, value_name = "VARIABLE")]
    #[serde(skip)]
    key_from: Option<String>,
    /// Name the server and the count, and send nothing
    #[arg(long)]
    #[serde(skip)]
    dry_run: bool,
    /// Do not ask first, which it does only in a terminal
    #[arg(long, short)]
    #[serde(skip)]
    yes: bool,
    #[command(flatten)]
    #[serde(skip)]
    filters: Filters,
}

pub fn main(mut settings: Settings, sources: &Sources, args: &Args) -> Result {
    let key = args.key_from.as_ref().map(|name| (name, sources.variable(name).map(str::trim)));
    if let Some((_, None)) = key {
        return usage("--key-from takes the name of a variable that is set, such as OPENAI_API_KEY");
    }
    let filter = args.filters.read()?;
    let listener = Listener::bind((Ipv4Addr::LOCALHOST, 0).into(), &settings, "No port is free")?;
    let mut upstreams = super::upstreams(&settings, sources, listener.address)?;
    if args.upstream.is_some() && upstreams.len() > 1 {
        return usage("resend sends to one server; give --upstream its URL alone");
    }
    upstreams.retain(|upstream| upstream.name.is_none());
    let server = upstreams.first().context("there is no server to send to; add --upstream")?.address.clone();
    let key = key.and_then(|(_, value)| value);

    let mut reader = sound_reader(&settings.ledger)?;
    let changes_embeddings = are_all_embeddings(&mut reader, &filter)?;
    let model = args.new_model.as_deref();
    let changes = Changes { model, changes_embeddings, edits: &args.set, key, prefix: &server.prefix };
    let (calls, left_out) = choose(&mut reader, &filter, &changes)?;
    ensure!(!calls.is_empty(), "no model call that can be sent again matches; see `tapstone log --calls`");
    let session =
        args.new_session.clone().unwrap_or(format!("resend-{}", text::short_id(tapstone_store::random_tag())));
    if reader.non_exchanges()?.iter().any(|entry| entry.session() == Some(&session)) || session.trim().is_empty() {
        return usage(format!("there is a session {session:?} already; choose a new name for --as"));
    }
    let count = text::count(calls.len() as u64, "call");
    let verb = if args.dry_run { "would send" } else { "sending" };
    text::note(format!("{verb} {count} to {server}, one at a time, as the session {session}"));
    if args.dry_run {
        return Ok(exit::passed(true));
    }
    if !args.yes && io::stdin().is_terminal() {
        confirm()?;
    }

    settings.session = Some(session.clone());
    let stop = signals::stop_request()?;
    let proxy = options::proxy(&settings, sources, &listener, &upstreams)?;
    let us = listener.address;
    let recording = Recording::start(&settings, sources, listener, proxy, Some(Printer::start(io::stderr())?))?;
    let notes = recording.notes.clone();
    let overview = recording.overview.clone();
    let mut answered = 0;
    let sending = async {
        tokio::select! {
            _ = stop => {}
            () = send_all(&mut reader, &calls, &changes, us, &notes, &mut answered) => {}
        }
    };
    let totals = recording.until(sending, || ())?.totals;

    if answered < calls.len() as u64 {
        text::note(format!("only {answered} of {count} got an answer"));
    }
    if let (Some(before), true) = (only_session(&calls), overview.lock().has_model_call) {
        let ledger = sources.flags.get("ledger").and_then(|given| given.last());
        let ledger = ledger.map(|ledger| format!(" --ledger {}", text::shell_word(ledger))).unwrap_or_default();
        let [before, after] = [before, &session].map(text::shell_word);
        text::note(format!("to compare them: tapstone diff{ledger} --session {before} --session {after}"));
    }
    let is_whole = answered == calls.len() as u64 && left_out == 0 && totals.failed + totals.gaps == 0;
    exit::verdict(is_whole, |out| writeln!(out, "{}", text::inline(&session)))
}

fn are_all_embeddings(reader: &mut VerifiedReader, filter: &tapstone_analysis::Filter) -> Result<bool> {
    let mut are_all = true;
    reader.each(filter, |_, entry| {
        are_all &= entry.as_exchange().filter(|exchange| exchange.is_model_call()).is_none_or(Exchange::is_embedding);
        Ok::<_, anyhow::Error>(())
    })?;
    Ok(are_all)
}

/// The calls that can be sent, and how many others match.
fn choose(
    reader: &mut VerifiedReader,
    filter: &tapstone_analysis::Filter,
    changes: &Changes<'_>,
) -> Result<(Vec<Entry>, u64)> {
    let mut calls = Vec::new();
    let mut left_out = 0;
    reader.each(filter, |reader, entry| {
        let Some(exchange) = entry.as_exchange().filter(|exchange| exchange.is_model_call()) else { return Ok(()) };
        match request::build(reader, &entry, changes) {
            Ok(_) => calls.push(entry),
            Err(why) => {
                left_out += 1;
                text::warn(format!("{} is left out: {why:#}", text::short_id(exchange.id)));
            }
        }
        Ok::<_, anyhow::Error>(())
    })?;
    Ok((calls, left_out))
}

fn only_session(calls: &[Entry]) -> Option<&str> {
    calls.first()?.session().filter(|first| calls.iter().all(|call| call.session() == Some(first)))
}

fn confirm() -> Result<()> {
    write!(io::stderr(), "Send them? [y/N] ")?;
    let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
    ensure!(["y", "yes"].contains(&&*answer.trim().to_lowercase()), "nothing was sent");
    Ok(())
}

async fn send_all(
    reader: &mut VerifiedReader,
    calls: &[Entry],
    changes: &Changes<'_>,
    us: SocketAddr,
    notes: &Printer,
    answered: &mut u64,
) {
    for (number, call) in (1..).zip(calls) {
        notes.print(text::noted(format_args!("call {number} of {}", calls.len())));
        let sent = async { send(request::build(reader, call, changes)?, us).await };
        match sent.await {
            Ok(status) => *answered += u64::from(status.is_success()),
            Err(error) => notes.print(text::noted(format_args!("warning: call {number} broke off: {error:#}"))),
        }
        if *answered == 0 && number == FAILURES_AT_THE_START && calls.len() as u64 > number {
            let advice = "check --upstream, --model and --key-from";
            return notes
                .print(text::noted(format_args!("stopped, since the first {number} calls all failed; {advice}")));
        }
    }
}

/// Reads the answer to its end. The proxy keeps it, and no redirect is followed.
async fn send(mut request: Request<Full<Bytes>>, us: SocketAddr) -> Result<StatusCode> {
    let stream = tokio::net::TcpStream::connect(us).await?;
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    request.headers_mut().insert("host", us.to_string().try_into()?);
    let (head, mut body) = sender.send_request(request).await?.into_parts();
    while body.frame().await.transpose()?.is_some() {}
    Ok(head.status)
}
