//! The listener. Only a request that has the link's token, and names this machine, gets anything.

use std::{
    convert::Infallible,
    io::{self, Write},
    net::{IpAddr, TcpListener},
    path::Path,
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use http_body_util::{
    Either, Full,
    channel::{Channel, Sender},
};
use hyper::{
    Method, Request, Response, StatusCode, body::Incoming, header::HeaderValue, http::uri::Authority,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use serde::Serialize;
use tapstone_core::Id;
use tapstone_query::Reader;
use tapstone_store::random_tag;
use tokio::{
    runtime::Handle,
    task::{JoinSet, spawn_blocking},
};

use crate::{
    Error, Subject,
    answers::{self, Asked, Refusal},
    exchange, page,
};

const MAX_CONNECTIONS: usize = 128;
const BYTES_AT_ONCE: u64 = 32 << 10;

type Reply = Response<Either<Full<Bytes>, Channel<Bytes, io::Error>>>;

pub struct Viewer {
    subject: Subject,
    /// In the path and not in a cookie, which a browser would also send to other users' ports.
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
        progress: impl FnMut(Option<tapstone_query::Progress>) + Send + 'static,
    ) -> Result<Self, Error> {
        let subject = Subject::open(path)?;
        let reader = Mutex::new(Reader::open(subject.ledger(), progress)?);
        Ok(Self { subject, token: format!("{}{}", random_tag(), random_tag()), reader })
    }

    pub fn link(&self, listener: &TcpListener) -> io::Result<String> {
        Ok(format!("http://{}/{}/", listener.local_addr()?, self.token))
    }

    /// Blocks until `stop` completes.
    pub fn serve(self, listener: TcpListener, stop: impl Future) -> io::Result<()> {
        let (viewer, runtime) = (
            Arc::new(self),
            tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(8).build()?,
        );
        listener.set_nonblocking(true)?;
        runtime.block_on(async {
            let (listener, mut connections, mut stop) =
                (tokio::net::TcpListener::from_std(listener)?, JoinSet::new(), std::pin::pin!(stop));
            loop {
                tokio::select! {
                    _ = &mut stop => return Ok(()),
                    Some(_) = connections.join_next() => {}
                    accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                        Ok((client, _)) => drop(connections.spawn(viewer.clone().connection(client))),
                        Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
                    },
                }
            }
        })
    }

    async fn connection(self: Arc<Self>, client: tokio::net::TcpStream) {
        let service = service_fn(|request| {
            let viewer = self.clone();
            async move { Ok::<_, Infallible>(guarded(viewer.route(request).await)) }
        });
        let _ = client.set_nodelay(true);
        let _ = hyper::server::conn::http1::Builder::new()
            .timer(TokioTimer::new())
            .serve_connection(TokioIo::new(client), service)
            .await;
    }

    async fn route(self: Arc<Self>, request: Request<Incoming>) -> Reply {
        let host = request.headers().get("host").and_then(|host| Authority::try_from(host.as_bytes()).ok());
        let is_local = |name: &str| {
            name == "localhost" || name.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
        };
        let (token, name) = request.uri().path().trim_start_matches('/').split_once('/').unwrap_or_default();
        // Hashes are compared, so that the time taken says nothing about the token.
        if !host.is_some_and(|host| is_local(host.host())) || Id::of(token.as_bytes()) != Id::of(self.token.as_bytes())
        {
            return reply(StatusCode::FORBIDDEN, "text/plain", "Open the whole link that tapstone printed.\n".into());
        } else if request.method() != Method::GET {
            return reply(StatusCode::METHOD_NOT_ALLOWED, "text/plain", "This viewer only reads.\n".into());
        }
        let (name, asked) = (
            name.to_owned(),
            Asked(form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes()).into_owned().collect()),
        );
        let outcome = spawn_blocking(move || match &*name {
            "" => Ok(reply(StatusCode::OK, "text/html; charset=utf-8", page::html(None))),
            "download" => self.download(&asked),
            _ => self.answer(&name, &asked),
        });
        let outcome = outcome.await.map_err(io::Error::from).map_err(Error::from).flatten();
        outcome.unwrap_or_else(|error| json_reply(StatusCode::BAD_REQUEST, &Refusal::from(error)))
    }

    fn answer(&self, name: &str, asked: &Asked) -> Result<Reply, Error> {
        // These two can be long, and must not hold up the timeline.
        match name {
            "verify" => return answered(answers::verify(&self.subject)),
            "stats" => {
                return answered(answers::stats(&mut Reader::open(self.subject.ledger(), drop)?, &asked.filter()?));
            }
            _ => {}
        }
        let reader = &mut *self.reader.lock();
        reader.refresh()?;
        match (name, asked.number("seq").map(|seq| reader.entry_at(seq)).transpose()?) {
            ("state", _) => answered(answers::state(&self.subject, reader)),
            ("entries", _) => answered(answers::entries(&self.subject, reader, asked)),
            ("preview", Some(entry)) => answered(Ok(answers::preview(reader, &entry))),
            ("exchange", Some(entry)) => answered(exchange::describe(&self.subject, reader, &entry)),
            ("bytes", Some(entry)) => {
                let offset = asked.number("offset").unwrap_or(0);
                answered(answers::bytes(reader, &entry, asked.side(), offset, BYTES_AT_ONCE))
            }
            _ => Err(Error::Refused("there is no such question".into())),
        }
    }

    /// Recorded bytes are only ever served as this: an attachment of no type.
    fn download(&self, asked: &Asked) -> Result<Reply, Error> {
        let (mut reader, side, is_wire) =
            (Reader::open(self.subject.ledger(), drop)?, asked.side(), !asked.text("wire").is_empty());
        let entry = reader.entry_at(asked.number("seq").unwrap_or(0))?;
        let (detail, (sender, body)) = (reader.outline(&entry)?, Channel::new(4));
        // Fails now, while the reason can still be sent.
        if let Some(message) = reader.parts(&detail, side)? {
            reader.open_joined(&message.body)?;
        }
        reader.each_part_of_stream(&detail, &side.stream_role(), |reader, first| {
            reader.open_content(first).map(|_| false)
        })?;
        let mut pipe = Pipe(sender, Handle::current());
        spawn_blocking(move || {
            reader
                .write_message(&detail, side, is_wire, &mut pipe)
                .map_err(|error| pipe.0.abort(io::Error::other(error)))
        });
        let mut reply = reply(StatusCode::OK, "application/octet-stream", String::new()).map(|_| Either::Right(body));
        let name = format!(
            "attachment; filename={}-{}.bin",
            entry.id().map(|id| id.to_string()).unwrap_or_default(),
            side.word()
        );
        reply.headers_mut().insert("content-disposition", name.parse().map_err(io::Error::other)?);
        Ok(reply)
    }
}

fn reply(status: StatusCode, content_type: &'static str, body: String) -> Reply {
    let mut reply = Response::new(Either::Left(body.into()));
    *reply.status_mut() = status;
    reply.headers_mut().insert("content-type", HeaderValue::from_static(content_type));
    reply
}

fn json_reply(status: StatusCode, answer: &impl Serialize) -> Reply {
    reply(status, "application/json", serde_json::to_string(answer).expect("plain data encodes as JSON"))
}

fn answered(answer: Result<impl Serialize, Error>) -> Result<Reply, Error> {
    Ok(json_reply(StatusCode::OK, &answer?))
}

fn guarded(mut reply: Reply) -> Reply {
    let policy = page::policy("'self'") + "; frame-ancestors 'none'";
    let fields = [
        ("content-security-policy", &*policy),
        ("x-content-type-options", "nosniff"),
        ("referrer-policy", "no-referrer"),
        ("cross-origin-resource-policy", "same-origin"),
        ("cross-origin-opener-policy", "same-origin"),
        ("cache-control", "no-store"),
    ];
    reply.headers_mut().extend(
        fields
            .into_iter()
            .filter_map(|(name, value)| Some((name.parse::<hyper::header::HeaderName>().ok()?, value.parse().ok()?))),
    );
    reply
}
