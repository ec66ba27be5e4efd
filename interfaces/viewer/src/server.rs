//! The listener. Only a request that has the link's token, and names this machine, gets anything.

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
use tapstone_adapters::secrets::Redactor;
use tapstone_analysis::Reader;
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
    asked::Asked,
    body, comparison, diff, exchange, lists, overview, page, timing, transcript,
};

const MAX_CONNECTIONS: usize = 128;
/// Tells the page how many secrets were masked in an answer, so that it can offer to reveal them.
const MASKED_HEADER: &str = "tapstone-masked";
const BYTES_AT_ONCE: u64 = 32 << 10;

pub struct Viewer {
    subject: Subject,
    /// The token is in the path and not in a cookie, which a browser would also send to other users' ports.
    token: String,
    reader: Mutex<Reader>,
}

/// A download's body, written from a blocking thread.
struct Pipe(Sender<Bytes, io::Error>, Handle);

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.1.block_on(self.0.send_data(Bytes::copy_from_slice(bytes))).map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Viewer {
    /// `path` is a ledger, a bundle or a package.
    pub fn open(
        path: &Path,
        progress: impl FnMut(Option<tapstone_analysis::Progress>) + Send + 'static,
    ) -> Result<Self, Error> {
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

    /// Blocks until `stop` completes.
    pub fn serve(self, listener: TcpListener, stop: impl Future) -> io::Result<()> {
        let viewer = Arc::new(self);
        let router = Router::new()
            .route("/{token}/", get(async || Html(page::html(None))))
            .route("/{token}/{question}", get(question))
            .layer(middleware::from_fn_with_state(viewer.clone(), guard))
            .with_state(viewer);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(8).build()?;
        listener.set_nonblocking(true)?;
        runtime.block_on(async {
            // `axum::serve` would take any number of connections.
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

    /// The questions that can take long each get a reader of their own, so that they do not hold up the lists.
    fn answer(&self, question: &str, asked: &Asked) -> Result<Response, Error> {
        let is_revealed = tapstone_adapters::secrets::redactor().is_revealing() || !asked.text("reveal").is_empty();
        let redactor = if is_revealed { Redactor::revealing() } else { Redactor::default() };
        let own_reader = || Reader::open(self.subject.ledger(), drop);
        let json = match question {
            "download" => return self.download(own_reader()?, asked),
            "verify" => answered(answers::verify(&self.subject)),
            "stats" => answered(overview::stats(&mut own_reader()?, &asked.filter()?, asked.zone())),
            "overview" => answered(overview::describe(&mut own_reader()?, &asked.filter()?, asked.zone())),
            "comparison" => {
                let mut reader = own_reader()?;
                reader.redactor = redactor.clone();
                answered(comparison::compare(&mut reader, [asked.text("a"), asked.text("b")]))
            }
            _ => {
                let mut reader = self.reader.lock();
                reader.redactor = redactor.clone();
                self.answer_quickly(&mut reader, question, asked)
            }
        }?;
        let reply = json_reply(StatusCode::OK, redactor.text(&json).into_owned());
        Ok(([(MASKED_HEADER, redactor.masked().len().to_string())], reply).into_response())
    }

    fn answer_quickly(&self, reader: &mut Reader, question: &str, asked: &Asked) -> Result<String, Error> {
        reader.refresh()?;
        let id = asked.text("id");
        let offset = asked.number("offset").unwrap_or(0);
        let limit = asked.number("limit");
        let byte_limit = limit.unwrap_or(BYTES_AT_ONCE).min(body::LARGEST_READ);
        match (question, asked.number("seq").map(|seq| reader.entry_at(seq)).transpose()?) {
            ("state", _) => answered(answers::state(&self.subject, reader)),
            ("entries", _) => answered(lists::entries(&self.subject, reader, asked)),
            ("conversations", _) => answered(lists::conversations(reader, asked)),
            ("conversation", _) => answered(transcript::totals(reader, id)),
            ("transcript", _) => answered(transcript::page(reader, id, offset, limit)),
            ("sessions", _) => answered(comparison::sessions(reader)),
            ("find", _) => answered(answers::find(reader, asked)),
            ("artifact", _) => answered(body::artifact(reader, id, byte_limit)),
            ("preview", Some(entry)) => answered(Ok(answers::preview(reader, &entry))),
            ("exchange", Some(entry)) => answered(exchange::describe(&self.subject, reader, &entry)),
            ("answer", Some(entry)) => answered(transcript::answer(reader, &entry)),
            ("timing", Some(entry)) => answered(timing::describe(reader, &entry)),
            ("diff", Some(entry)) => answered(diff::with_earlier(reader, &entry)),
            ("body", Some(entry)) => answered(body::readable(reader, &entry, asked.side(), byte_limit)),
            ("bytes", Some(entry)) => answered(body::bytes(reader, &entry, asked.side(), offset, byte_limit)),
            _ => Err(Error::Refused("there is no such question".into())),
        }
    }

    /// Recorded bytes are only ever served as this: an attachment of no type.
    fn download(&self, mut reader: Reader, asked: &Asked) -> Result<Response, Error> {
        let side = asked.side();
        let is_wire = !asked.text("wire").is_empty();
        let entry = reader.entry_at(asked.number("seq").unwrap_or(0))?;
        let detail = reader.outline(&entry)?;
        // Fails now, while the reason can still be sent.
        if let Some(message) = reader.parts(&detail, side)? {
            reader.open_joined(&message.body)?;
        }
        reader.each_part_of_stream(&detail, &side.stream_role(), |reader, first| {
            reader.open_content(first).map(|_| false)
        })?;
        let (sender, body) = Channel::new(4);
        let mut pipe = Pipe(sender, Handle::current());
        spawn_blocking(move || {
            reader
                .write_message(&detail, side, is_wire, &mut pipe)
                .map_err(|error| pipe.0.abort(io::Error::other(error)))
        });
        let id = entry.id().map(|id| id.to_string()).unwrap_or_default();
        let name = format!("attachment; filename={id}-{}.bin", side.word());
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

async fn question(
    State(viewer): State<Arc<Viewer>>,
    extract::Path((_token, question)): extract::Path<(String, String)>,
    RawQuery(query): RawQuery,
) -> Response {
    let asked = Asked::parse(&query.unwrap_or_default());
    let answer = spawn_blocking(move || viewer.answer(&question, &asked)).await;
    let answer = answer.map_err(io::Error::from).map_err(Error::from).flatten();
    answer.unwrap_or_else(|error| json_reply(StatusCode::BAD_REQUEST, encoded(&Refusal::from(error))))
}

fn json_reply(status: StatusCode, json: String) -> Response {
    (status, [(header::CONTENT_TYPE, "application/json")], json).into_response()
}

fn encoded(answer: &impl Serialize) -> String {
    serde_json::to_string(answer).expect("plain data encodes as JSON")
}

fn answered(answer: Result<impl Serialize, Error>) -> Result<String, Error> {
    Ok(encoded(&answer?))
}
