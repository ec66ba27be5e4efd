//! The HTTP server and its endpoints. A request is answered only if it has the link's token and a loopback `Host`.

use std::{
    io::{self, Write},
    net::{IpAddr, SocketAddr, TcpListener},
    path::Path,
    sync::Arc,
    time::Duration,
};

use axum::{
    Router,
    body::Body,
    extract::{self, RawQuery, Request, State},
    http::{HeaderName, Method, StatusCode, header, uri::Authority},
    middleware::{self, Next},
    response::{Html, IntoResponse, Response},
    routing::get,
};
use bytes::Bytes;
use http_body_util::channel::{Channel, Sender};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use parking_lot::Mutex;
use serde::Serialize;
use tapstone_adapters::secrets::{self, Redactor};
use tapstone_analysis::{Progress, Reader, RecordCursor};
use tapstone_core::Id;
use tapstone_store::random_tag;
use tokio::{
    net::TcpStream,
    runtime::Handle,
    task::{JoinSet, spawn_blocking},
};

use crate::{
    Error, Subject,
    answers::{self, Refusal},
    body, comparison, diff, exchange, lists, overview, page,
    params::QueryParams,
    timing, transcript,
};

const MAX_CONNECTIONS: usize = 128;
/// The header that tells the page how many secrets were masked in an answer, so that it can offer to reveal them.
const MASKED_HEADER: &str = "tapstone-masked";
const DEFAULT_BYTE_LIMIT: u64 = 32 << 10;

pub struct Viewer {
    subject: Subject,
    /// The token is in the path and not in a cookie, which a browser would also send to other users' ports.
    token: String,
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
        Ok(Self { subject, token: format!("{}{}", random_tag(), random_tag()), reader })
    }

    /// Lets the page say where to point a client while nothing is recorded yet.
    pub fn beside_recorder(mut self, address: SocketAddr) -> Self {
        self.subject.recorder = Some(address);
        self
    }

    pub fn link(&self, listener: &TcpListener) -> io::Result<String> {
        Ok(format!("http://{}/{}/", listener.local_addr()?, self.token))
    }

    /// Serves the page on `listener`, and blocks until `stop` completes.
    pub fn serve(self, listener: TcpListener, stop: impl Future) -> io::Result<()> {
        let viewer = Arc::new(self);
        let router = Router::new()
            .route("/{token}/", get(async || Html(page::html(None))))
            .route("/{token}/{endpoint}", get(handle_endpoint))
            .layer(middleware::from_fn_with_state(viewer.clone(), guard))
            .with_state(viewer);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(8).build()?;
        listener.set_nonblocking(true)?;
        runtime.block_on(async {
            // The accept loop is written out because `axum::serve` has no limit on connections.
            let listener = tokio::net::TcpListener::from_std(listener)?;
            let mut connections = JoinSet::new();
            let mut stop = std::pin::pin!(stop);
            loop {
                tokio::select! {
                    _ = &mut stop => return Ok(()),
                    Some(_) = connections.join_next() => {}
                    accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                        Ok((client, _)) => drop(connections.spawn(connection(client, router.clone()))),
                        Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
                    },
                }
            }
        })
    }

    fn admits(&self, request: &Request) -> bool {
        let host = request.headers().get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
        let is_local = |name: &str| {
            name == "localhost" || name.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
        };
        let (token, _) = request.uri().path().trim_start_matches('/').split_once('/').unwrap_or_default();
        // Hashes are compared, so that the time taken says nothing about the token.
        host.is_some_and(|host| is_local(host.host())) && Id::of(token.as_bytes()) == Id::of(self.token.as_bytes())
    }

    /// Answers a request to `endpoint`. Each slow endpoint gets its own reader, so that it does not hold up the lists.
    fn answer(&self, endpoint: &str, params: &QueryParams) -> Result<Response, Error> {
        let is_revealed = secrets::redactor().is_revealing() || !params.text("reveal").is_empty();
        let redactor = if is_revealed { Redactor::revealing() } else { Redactor::default() };
        let own_reader = || Reader::open(self.subject.ledger(), drop);
        let json = match endpoint {
            "download" => return self.download(own_reader()?, params),
            "verify" => to_json(answers::verify(&self.subject)),
            "stats" => to_json(overview::stats(&mut own_reader()?, &params.filter()?, params.zone())),
            "overview" => to_json(overview::describe(&mut own_reader()?, &params.filter()?, params.zone())),
            "comparison" => {
                let mut reader = own_reader()?;
                reader.redactor = redactor.clone();
                to_json(comparison::compare(&mut reader, [params.text("a"), params.text("b")]))
            }
            _ => {
                let mut reader = self.reader.lock();
                reader.redactor = redactor.clone();
                self.answer_with_shared_reader(&mut reader, endpoint, params)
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
    ) -> Result<String, Error> {
        reader.refresh()?;
        let id = params.text("id");
        let offset = params.number("offset").unwrap_or(0);
        let limit = params.number("limit");
        let byte_limit = limit.unwrap_or(DEFAULT_BYTE_LIMIT).min(body::MAX_READ_BYTES);
        match (endpoint, params.number("seq").map(|seq| reader.entry_at(seq)).transpose()?) {
            ("state", _) => to_json(answers::state(&self.subject, reader)),
            ("entries", _) => to_json(lists::entries(&self.subject, reader, params)),
            ("conversations", _) => to_json(lists::conversations(reader, params)),
            ("conversation", _) => to_json(transcript::totals(reader, id)),
            ("transcript", _) => to_json(transcript::page(reader, id, offset, limit)),
            ("sessions", _) => to_json(comparison::sessions(reader)),
            ("find", _) => to_json(answers::find(reader, params)),
            ("artifact", _) => to_json(body::artifact(reader, id, byte_limit)),
            ("preview", Some(entry)) => to_json(Ok(answers::preview(reader, &entry))),
            ("exchange", Some(entry)) => to_json(exchange::describe(&self.subject, reader, &entry)),
            ("answer", Some(entry)) => to_json(transcript::answer(reader, &entry)),
            ("timing", Some(entry)) => to_json(timing::describe(reader, &entry)),
            ("diff", Some(entry)) => to_json(diff::with_earlier(reader, &entry)),
            ("body", Some(entry)) => to_json(body::readable(reader, &entry, params.direction(), byte_limit)),
            ("bytes", Some(entry)) => to_json(body::bytes(reader, &entry, params.direction(), offset, byte_limit)),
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

async fn connection(client: TcpStream, router: Router) {
    let _ = client.set_nodelay(true);
    let _ = hyper::server::conn::http1::Builder::new()
        .timer(TokioTimer::new())
        .serve_connection(TokioIo::new(client), TowerToHyperService::new(router))
        .await;
}

async fn guard(State(viewer): State<Arc<Viewer>>, request: Request, next: Next) -> Response {
    let reply = if !viewer.admits(&request) {
        (StatusCode::FORBIDDEN, "Open the whole link that tapstone printed.\n").into_response()
    } else if request.method() != Method::GET {
        (StatusCode::METHOD_NOT_ALLOWED, "This viewer only reads.\n").into_response()
    } else {
        next.run(request).await
    };
    let policy = page::policy("'self'") + "; frame-ancestors 'none'";
    let fields = [
        (header::CONTENT_SECURITY_POLICY, &*policy),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
        (HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    (fields, reply).into_response()
}

async fn handle_endpoint(
    State(viewer): State<Arc<Viewer>>,
    extract::Path((_token, endpoint)): extract::Path<(String, String)>,
    RawQuery(query): RawQuery,
) -> Response {
    let params = QueryParams::parse(&query.unwrap_or_default());
    let answer = spawn_blocking(move || viewer.answer(&endpoint, &params)).await;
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
