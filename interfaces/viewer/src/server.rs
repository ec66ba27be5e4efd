//! The routes, and the endpoints that answer the page's questions. `guards.rs` decides who may ask.

use std::{
    io::{self, Write},
    net::SocketAddr,
    path::Path,
    sync::Arc,
};

use axum::{
    Extension, Router,
    body::Body,
    extract::{self, RawQuery, State},
    http::{StatusCode, header},
    response::{Html, IntoResponse, Response},
    routing::get,
};
use bytes::Bytes;
use http_body_util::channel::{Channel, Sender};
use parking_lot::Mutex;
use serde::Serialize;
use tapstone_adapters::secrets::{self, Redactor};
use tapstone_analysis::{Progress, Reader, RecordCursor};
use tokio::{runtime::Handle, task::spawn_blocking};

use crate::{
    Error, Listener, NamedLinks, Rights, Subject,
    answers::{self, Refusal},
    body, comparison, diff, exchange,
    guards::guard,
    links::Links,
    lists, overview, page,
    params::QueryParams,
    secrets::SecretFinder,
    timing, transcript,
};

/// The header that tells the page how many secrets were masked in an answer, so that it can offer to reveal them.
const MASKED_HEADER: &str = "tapstone-masked";
const DEFAULT_BYTE_LIMIT: u64 = 32 << 10;

pub struct Viewer {
    subject: Subject,
    links: Links,
    secrets: Mutex<SecretFinder>,
    reader: Mutex<Reader>,
}

/// A download's body, written from a blocking thread.
struct DownloadWriter {
    sender: Sender<Bytes, io::Error>,
    runtime: Handle,
}

impl Write for DownloadWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.runtime.block_on(self.sender.send_data(Bytes::copy_from_slice(bytes))).map_err(io::Error::other)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Viewer {
    /// Opens the ledger, bundle or package at `path`.
    pub fn open(path: &Path, progress: impl FnMut(Option<Progress>) + Send + 'static) -> Result<Self, Error> {
        let subject = Subject::open(path)?;
        let reader = Mutex::new(Reader::open(subject.ledger(), progress)?);
        Ok(Self { subject, links: Links::new(), secrets: Mutex::default(), reader })
    }

    /// Lets the page say where to point a client while nothing is recorded yet.
    pub fn beside_recorder(mut self, address: SocketAddr) -> Self {
        self.subject.recorder = Some(address);
        self
    }

    pub fn with_named_links(mut self, named: Option<NamedLinks>) -> Self {
        self.links.named = named;
        self
    }

    /// Returns a link that works for as long as this viewer runs.
    pub fn link(&self, listener: &Listener, rights: Rights) -> io::Result<String> {
        Ok(format!("{}/{}/", listener.origin()?, self.links.token(rights)))
    }

    /// Serves the page, and blocks until `stop` completes.
    pub fn serve(self, listener: Listener, stop: impl Future) -> io::Result<()> {
        let links = Arc::new(self.links.clone());
        let routes = Router::new()
            .route("/{token}/", get(async || Html(page::html(None))))
            .route("/{token}/{endpoint}", get(handle_endpoint))
            .with_state(Arc::new(self));
        let router = guard(routes, links, &listener.hosts);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(8).build()?;
        runtime.block_on(listener.serve(router, stop))
    }

    /// Answers a request to `endpoint`. Each slow endpoint gets its own reader, so that it does not hold up the lists.
    fn answer(&self, endpoint: &str, params: &QueryParams, rights: Rights) -> Result<Response, Error> {
        let wants_secrets = secrets::redactor().is_revealing() || !params.text("reveal").is_empty();
        let is_revealed = wants_secrets && rights == Rights::Everything;
        let redactor = if is_revealed { Redactor::revealing() } else { Redactor::default() };
        let own_reader = || {
            let mut reader = Reader::open(self.subject.ledger(), drop)?;
            reader.redactor = redactor.clone();
            Ok::<_, Error>(reader)
        };
        let json = match endpoint {
            "download" => return self.download(Reader::open(self.subject.ledger(), drop)?, params),
            "verify" => to_json(answers::verify(&self.subject)),
            "overview" => to_json(overview::describe(&mut own_reader()?, &params.filter()?, params.zone())),
            "comparison" => to_json(comparison::compare(&mut own_reader()?, [params.text("a"), params.text("b")])),
            "context" => to_json(transcript::context(&mut own_reader()?, params.text("id"), params.number("seq"))),
            "secrets" => to_json(self.secrets.lock().in_latest(&mut own_reader()?, &params.filter()?)),
            "secrets-in-rows" => to_json(self.secrets.lock().in_rows(&mut own_reader()?, params.text("rows"))),
            _ => {
                let mut reader = self.reader.lock();
                reader.redactor = redactor.clone();
                self.answer_with_shared_reader(&mut reader, endpoint, params, rights)
            }
        }?;
        let reply = json_reply(StatusCode::OK, redactor.text(&json).into_owned());
        Ok(([(MASKED_HEADER, redactor.masked().len().to_string())], reply).into_response())
    }

    fn answer_with_shared_reader(
        &self,
        reader: &mut Reader,
        endpoint: &str,
        params: &QueryParams,
        rights: Rights,
    ) -> Result<String, Error> {
        reader.refresh()?;
        let id = params.text("id");
        let offset = params.number("offset").unwrap_or(0);
        let limit = params.number("limit");
        let byte_limit = limit.unwrap_or(DEFAULT_BYTE_LIMIT).min(body::MAX_READ_BYTES);
        match (endpoint, params.number("seq").map(|seq| reader.entry_at(seq)).transpose()?) {
            ("state", _) => to_json(answers::state(&self.subject, reader, rights)),
            ("entries", _) => to_json(lists::entries(&self.subject, reader, params)),
            ("conversations", _) => to_json(lists::conversations(reader, params)),
            ("conversation", _) => to_json(transcript::totals(reader, id)),
            ("transcript", _) => to_json(transcript::page(reader, id, offset, limit)),
            ("sessions", _) => to_json(comparison::sessions(reader)),
            ("find", _) => to_json(answers::find(reader, params)),
            ("artifact", _) => to_json(body::artifact(reader, id, byte_limit)),
            ("exchange", Some(entry)) => to_json(exchange::describe(&self.subject, reader, &entry)),
            ("answer", Some(entry)) => to_json(transcript::answer(reader, &entry)),
            ("timing", Some(entry)) => to_json(timing::describe(reader, &entry)),
            ("diff", Some(entry)) => to_json(diff::with_earlier(reader, &entry)),
            ("body", Some(entry)) => to_json(body::readable(reader, &entry, params.direction(), byte_limit)),
            ("bytes", Some(entry)) => to_json(body::bytes(reader, &entry, params.direction(), byte_limit)),
            _ => Err(Error::Refused("there is no such question".into())),
        }
    }

    /// Serves a message's exact bytes. Raw recorded bytes are served only here, as an attachment of no particular type.
    fn download(&self, mut reader: Reader, params: &QueryParams) -> Result<Response, Error> {
        let direction = params.direction();
        let is_wire = !params.text("wire").is_empty();
        let entry = reader.entry_at(params.number("seq").unwrap_or(0))?;
        let detail = reader.outline(&entry)?;
        // The content is opened before the response begins, while an error message can still be sent.
        if let Some(message) = reader.parts(&detail, direction)? {
            reader.open_joined(&message.body)?;
        }
        if let Some(first) = RecordCursor::new(&detail).next_part(&mut reader, &direction.stream_role())? {
            reader.open_content(first)?;
        }
        let (sender, body) = Channel::new(4);
        let mut writer = DownloadWriter { sender, runtime: Handle::current() };
        spawn_blocking(move || {
            reader
                .write_message(&detail, direction, is_wire, &mut writer)
                .map_err(|error| writer.sender.abort(io::Error::other(error)))
        });
        let id = entry.id().map(|id| id.to_string()).unwrap_or_default();
        let name = format!("attachment; filename={id}-{}.bin", direction.word());
        let fields = [(header::CONTENT_TYPE, "application/octet-stream"), (header::CONTENT_DISPOSITION, &*name)];
        Ok((fields, Body::new(body)).into_response())
    }
}

async fn handle_endpoint(
    State(viewer): State<Arc<Viewer>>,
    extract::Path((_token, endpoint)): extract::Path<(String, String)>,
    RawQuery(query): RawQuery,
    Extension(rights): Extension<Rights>,
) -> Response {
    let params = QueryParams::parse(&query.unwrap_or_default());
    let answer = spawn_blocking(move || viewer.answer(&endpoint, &params, rights)).await;
    let answer = answer.map_err(io::Error::from).map_err(Error::from).flatten();
    answer.unwrap_or_else(|error| json_reply(StatusCode::BAD_REQUEST, encode(&Refusal::from(error))))
}

fn json_reply(status: StatusCode, json: String) -> Response {
    (status, [(header::CONTENT_TYPE, "application/json")], json).into_response()
}

fn encode(answer: &impl Serialize) -> String {
    serde_json::to_string(answer).expect("plain data encodes as JSON")
}

fn to_json(answer: Result<impl Serialize, Error>) -> Result<String, Error> {
    Ok(encode(&answer?))
}
