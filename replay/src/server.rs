//! The listener. It stands in for a server, for a proxy, and for whatever is at the end of a tunnel.

use std::{
    convert::Infallible,
    io::{self, Read},
    pin::{Pin, pin},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use http_body_util::{BodyExt, Either, Full};
use hyper::{Method, Request, Response, StatusCode, Uri, body::Incoming, header::HeaderValue, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use serde_json::json;
use tapstone_adapters::http::{
    REPLAY_HEADER,
    coding::{self, Coding},
};
use tapstone_core::Hasher;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader},
    net::TcpListener,
    task::JoinSet,
    time::Instant,
};
use tokio_rustls::TlsAcceptor;

use crate::{Library, Tally, answer::Body, library::remote_host, question::LARGEST_READ};

const MAX_CONNECTIONS: usize = 1024;
const MAX_HEADERS: usize = 1024;
const TLS_HANDSHAKE: u8 = 22;

type Reply = Response<Either<Body, Full<Bytes>>>;

pub trait Hooks: Send + Sync + 'static {
    /// How to serve TLS as `host`.
    fn pose_as(&self, host: &str) -> Option<rustls::ServerConfig>;
    /// The part of a path that only led the client to us.
    fn mount<'a>(&self, path: &'a str) -> &'a str;
    /// `request` is a method and a masked path. An error says why it was a miss.
    fn served(&self, request: &str, outcome: Result<(), &str>);
}

struct Shared<H> {
    library: Mutex<Library>,
    hooks: H,
}

pub async fn serve(listener: TcpListener, library: Library, hooks: impl Hooks, stop: impl Future) -> Tally {
    let (shared, mut connections, mut stop) =
        (Arc::new(Shared { library: Mutex::new(library), hooks }), JoinSet::new(), pin!(stop));
    loop {
        tokio::select! {
            _ = &mut stop => return shared.library.lock().tally(),
            Some(_) = connections.join_next() => {}
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((client, _)) => {
                    let _ = client.set_nodelay(true);
                    connections.spawn(connection(shared.clone(), client, None));
                }
                Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
            },
        }
    }
}

/// `far` is the other end of the tunnel that this connection is in.
fn connection(
    shared: Arc<Shared<impl Hooks>>,
    client: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    far: Option<Uri>,
) -> Pin<Box<dyn Future<Output = ()> + Send>> {
    let of_connection = shared.clone();
    let service = service_fn(move |request: Request<Incoming>| {
        let (shared, far) = (shared.clone(), far.clone());
        async move {
            Ok::<_, Infallible>(if request.method() == Method::CONNECT && far.is_none() {
                tokio::spawn(tunnel(shared, request));
                Response::new(Either::Right(Full::default()))
            } else {
                reply(shared, request, far).await
            })
        }
    });
    Box::pin(async move {
        let mut server = hyper::server::conn::http1::Builder::new();
        server
            .timer(TokioTimer::new())
            .header_read_timeout(Duration::from_secs(900))
            .auto_date_header(false)
            .title_case_headers(true);
        let served = server
            .half_close(true)
            .max_headers(MAX_HEADERS)
            .serve_connection(TokioIo::new(client), service)
            .with_upgrades()
            .await;
        if let Some(error) = served.err().filter(hyper::Error::is_parse) {
            miss(&of_connection, "a request that cannot be parsed", &error.to_string());
        }
    })
}

async fn tunnel(shared: Arc<Shared<impl Hooks>>, request: Request<Incoming>) -> Option<()> {
    let far = request.uri().clone();
    let mut client = BufReader::new(TokioIo::new(hyper::upgrade::on(request).await.ok()?));
    if client.fill_buf().await.ok()?.first()? != &TLS_HANDSHAKE {
        connection(shared, client, Some(far)).await;
        return Some(());
    }
    let config = shared.hooks.pose_as(far.host()?.trim_matches(['[', ']']));
    match TlsAcceptor::from(Arc::new(config?)).accept(client).await {
        Ok(client) => connection(shared, client, Some(far)).await,
        Err(error) => drop(miss(
            &shared,
            &format!("CONNECT {far}"),
            &format!("the client must trust the file that `tapstone ca path` names ({error})"),
        )),
    }
    Some(())
}

async fn reply(shared: Arc<Shared<impl Hooks>>, request: Request<Incoming>, far: Option<Uri>) -> Reply {
    let (began, (head, mut incoming)) = (Instant::now(), request.into_parts());
    let target = head.uri.path_and_query().map_or("/", |target| target.as_str());
    let target = target[shared.hooks.mount(target).len()..].to_owned();
    let name = format!("{} {}", head.method, target.split('?').next().unwrap_or_default());
    let (mut body, mut hasher) = (Vec::new(), Hasher::default());
    while let Some(Ok(frame)) = incoming.frame().await {
        let data = frame.into_data().unwrap_or_default();
        if hasher.update(&data).count() <= LARGEST_READ {
            body.extend_from_slice(&data);
        }
    }
    let for_lookup = shared.clone();
    let found = tokio::task::spawn_blocking(move || {
        let codings = head
            .headers
            .get_all("content-encoding")
            .iter()
            .flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
        let codings: Vec<Coding> =
            codings.map(<[u8]>::trim_ascii).filter(|word| word != b"identity").map(Coding::from_word).take(4).collect();
        let mut decoded = Vec::new();
        let read = coding::decode(Box::new(&body[..]), &codings)
            .and_then(|plain| plain.take(LARGEST_READ + 1).read_to_end(&mut decoded));
        let decoded = read.is_ok_and(|count| hasher.count().max(count as u64) <= LARGEST_READ).then_some(&decoded[..]);
        let mut library = for_lookup.library.lock();
        let asked = library.rules.question(head.method.as_str(), &target, decoded, hasher.id());
        let answer = library.answer(&asked, hasher.id(), remote_host(far.as_ref().unwrap_or(&head.uri)).as_deref())?;
        Ok((answer, library.options.recorded_timing))
    });
    match found.await.map_err(io::Error::from).unwrap_or_else(|error| Err(error.to_string())) {
        Ok((answer, is_timed)) => {
            shared.hooks.served(&name, Ok(()));
            answer.send(is_timed.then_some(began)).await.map(Either::Left)
        }
        Err(why) => miss(&shared, &name, &why),
    }
}

/// A status that no SDK retries, and that none takes for a model to be pulled.
fn miss(shared: &Shared<impl Hooks>, name: &str, why: &str) -> Reply {
    shared.library.lock().count_miss();
    shared.hooks.served(name, Err(why));
    let message = format!("tapstone replay has no answer to {name}: {why}");
    // The other vendors' SDKs show only `error.message`, and Ollama's own only a plain `error`.
    let error =
        if name.contains("/v1") { json!({"type": "tapstone_miss", "message": message}) } else { message.into() };
    let body = json!({ "error": error });
    let mut reply = Response::new(Either::Right(Full::from(body.to_string())));
    *reply.status_mut() = StatusCode::UNPROCESSABLE_ENTITY;
    reply.headers_mut().insert("content-type", HeaderValue::from_static("application/json"));
    reply.headers_mut().insert(REPLAY_HEADER, HeaderValue::from_static("miss"));
    reply
}
