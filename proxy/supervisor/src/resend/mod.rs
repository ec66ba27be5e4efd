//! `tapstone resend`, the only command that repeats traffic. It is a client of our own proxy, and so is recorded.

mod edit;
mod request;

use std::{
    fmt, io,
    net::{Ipv4Addr, SocketAddr},
};

use http_body_util::{BodyExt, Full};
use hyper::{Request, StatusCode, body::Bytes};
use hyper_util::rt::TokioIo;
use tapstone_adapters::terminal;
use tapstone_analysis::{Entry, EntryCursor, Exchange, Filter, Progress, VerifiedReader};
use tapstone_config::{Settings, Sources, Upstream};

pub use self::edit::Edit;
use self::request::Changes;
use crate::{
    StartViewer,
    console::{self, printer::Printer},
    error::{Result, failed, usage},
    listener::{Listener, upstreams},
    options,
    platform::signals,
    recording::Recording,
};

/// If this many calls fail at the start, the server, model or key is wrong, and sending stops.
const FAILURES_AT_THE_START: u64 = 3;

/// Which calls to send again, and what to change in them.
pub struct Options<'a> {
    pub filter: Filter,
    pub model: Option<&'a str>,
    pub edits: &'a [Edit],
    pub key: Option<&'a str>,
    /// The name of the new session. One is made up if there is none.
    pub session: Option<String>,
}

/// Calls that are ready to be sent. `Display` says how many, and where to.
pub struct Planned<'a> {
    pub session: String,
    listener: Listener,
    upstream: Upstream,
    reader: VerifiedReader,
    changes: Changes<'a>,
    calls: Vec<Entry>,
    /// How many matching calls cannot be sent.
    left_out: u64,
}

impl<'a> Planned<'a> {
    pub fn new(
        settings: &Settings,
        sources: &Sources,
        options: &Options<'a>,
        progress: impl FnMut(Option<Progress>) + Send + 'static,
    ) -> Result<Self> {
        let listener = Listener::bind((Ipv4Addr::LOCALHOST, 0).into(), settings, "No port is free")?;
        let upstreams = upstreams(settings, sources, listener.address)?;
        if sources.flags.contains_key("upstream") && upstreams.len() > 1 {
            return usage("resend sends to one server; give --upstream its URL alone");
        }
        let upstream = upstreams.into_iter().find(|upstream| upstream.name.is_none());
        let upstream = upstream.ok_or_else(|| failed("there is no server to send to; add --upstream"))?;

        let mut reader = VerifiedReader::open_for(&settings.ledger, &options.filter, progress)?;
        let changes = Changes {
            model: options.model,
            changes_embeddings: are_all_embeddings(&mut reader, &options.filter)?,
            edits: options.edits,
            key: options.key,
            prefix: upstream.address.prefix.clone(),
        };
        let (calls, left_out) = choose(&mut reader, &options.filter, &changes)?;
        if calls.is_empty() {
            return Err(failed("no model call that can be sent again matches; see `tapstone log --calls`"));
        }
        let session =
            options.session.clone().unwrap_or(format!("resend-{}", terminal::short_id(tapstone_store::random_tag())));
        if reader.non_exchanges()?.iter().any(|entry| entry.session() == Some(&session)) || session.trim().is_empty() {
            return usage(format!("there is a session {session:?} already; choose a new name for --as"));
        }
        Ok(Self { session, listener, upstream, reader, changes, calls, left_out })
    }

    /// Sends and records the calls. Returns whether every matching call was sent and answered.
    pub fn send(self, mut settings: Settings, sources: &Sources, start_viewer: StartViewer) -> Result<bool> {
        let Self { session, listener, upstream, mut reader, changes, calls, left_out } = self;
        settings.session = Some(session.clone());
        let stop = signals::stop_request()?;
        let proxy = options::proxy(&settings, sources, &listener, &[upstream])?;
        let us = listener.address;
        let exchanges = Some(Printer::start(io::stderr())?);
        let recording = Recording::start(&settings, sources, listener, proxy, exchanges, start_viewer)?;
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

        let count = calls.len() as u64;
        if answered < count {
            console::note(format!("only {answered} of {} got an answer", terminal::count(count, "call")));
        }
        if let (Some(before), true) = (only_session(&calls), overview.lock().has_model_call) {
            let ledger = options::ledger_flag(sources);
            let [before, after] = [before, &session].map(terminal::shell_word);
            console::note(format!("to compare them: tapstone diff{ledger} --session {before} --session {after}"));
        }
        Ok(answered == count && left_out == 0 && totals.failed + totals.gaps == 0)
    }
}

impl fmt::Display for Planned<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = terminal::count(self.calls.len() as u64, "call");
        write!(f, "{count} to {}, one at a time, as the session {}", self.upstream.address, self.session)
    }
}

fn are_all_embeddings(reader: &mut VerifiedReader, filter: &Filter) -> Result<bool> {
    let mut are_all = true;
    for entry in reader.entries(filter) {
        are_all &= entry?.as_model_call().is_none_or(Exchange::is_embedding);
    }
    Ok(are_all)
}

/// Returns the calls that can be sent, and how many others match.
fn choose(reader: &mut VerifiedReader, filter: &Filter, changes: &Changes<'_>) -> Result<(Vec<Entry>, u64)> {
    let mut calls = Vec::new();
    let mut left_out = 0;
    let mut entries = EntryCursor::new(filter);
    while let Some(entry) = entries.next(reader)? {
        let Some(exchange) = entry.as_model_call() else { continue };
        match request::build(reader, &entry, changes) {
            Ok(_) => calls.push(entry),
            Err(why) => {
                left_out += 1;
                console::warn(format!("{} is left out: {why}", terminal::short_id(exchange.id)));
            }
        }
    }
    Ok((calls, left_out))
}

fn only_session(calls: &[Entry]) -> Option<&str> {
    calls.first()?.session().filter(|first| calls.iter().all(|call| call.session() == Some(first)))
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
        notes.note(format_args!("call {number} of {}", calls.len()));
        let sent = async { send(request::build(reader, call, changes)?, us).await };
        match sent.await {
            Ok(status) => *answered += u64::from(status.is_success()),
            Err(error) => notes.warn(format_args!("call {number} broke off: {error}")),
        }
        if *answered == 0 && number == FAILURES_AT_THE_START && calls.len() as u64 > number {
            let advice = "check --upstream, --model and --key-from";
            return notes.note(format_args!("stopped, since the first {number} calls all failed; {advice}"));
        }
    }
}

/// Sends a request to our own proxy, which records it, and reads the answer to its end. No redirect is followed.
async fn send(mut request: Request<Full<Bytes>>, us: SocketAddr) -> Result<StatusCode> {
    let stream = tokio::net::TcpStream::connect(us).await?;
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    request.headers_mut().insert("host", us.to_string().try_into().map_err(hyper::http::Error::from)?);
    let (head, mut body) = sender.send_request(request).await?.into_parts();
    while body.frame().await.transpose()?.is_some() {}
    Ok(head.status)
}
