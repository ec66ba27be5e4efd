//! The listener, which stands in for a server, for a proxy, and for whatever is at the end of a tunnel.

use std::{
    io,
    net::SocketAddr,
    pin::{Pin, pin},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::{
    Method, Request, Response, StatusCode, body::Incoming, header::HeaderValue, http::request::Parts,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use serde_json::json;
use tapstone_adapters::http::REPLAY_HEADER;
use tapstone_relay::{Authority, Origin, Scheme};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader},
    net::{TcpListener, TcpStream},
    task::{JoinSet, spawn_blocking},
    time::Instant,
};
use tokio_rustls::TlsAcceptor;

use crate::{
    Folder, Library, Network, Tally,
    answer::Body,
    folder::Served,
    forward::{self, MAX_HEADERS, PassedBody},
    library::Backing,
    network::origin_of,
    presence::Presence,
    received::{ReceivedBody, ReceivedRequest},
    routing::{Route, Router, names_a_model},
};

const MAX_CONNECTIONS: usize = 1024;
const TLS_HANDSHAKE: u8 = 22;

type ServerResponse = Response<Either<Either<Body, PassedBody>, Full<Bytes>>>;

pub trait Hooks: Send + Sync + 'static {
    /// Returns the CA that signs certificates for the hosts which clients ask for over TLS.
    fn authority(&self) -> Option<&Authority>;
    /// Returns the start of `path` that only led the client to us.
    fn mount<'a>(&self, path: &'a str) -> &'a str;
    /// Reports a request, as its method and masked path. An error says why the request was a miss.
    fn served(&self, request: &str, outcome: Result<(), &str>);
    /// Reports that an answer is being sent which may not be the one that the client should get.
    fn warn(&self, _warning: &str) {}
}

struct ServerContext<H> {
    library: Library,
    hooks: H,
    network: Option<Arc<dyn Network>>,
}

/// How a client came to us.
#[derive(Clone)]
struct Peer {
    /// The address at which a client on this machine reached us. `None` for a remote client, whose requests never go
    /// through.
    local: Option<SocketAddr>,
    /// The far end of the tunnel that the client is in.
    far: Option<Origin>,
    presence: Presence,
}

/// Answers requests from the library. With a `network`, what is meant for the application under test, or for a listed
/// host, goes there instead.
pub async fn serve(
    network: Option<Arc<dyn Network>>,
    listener: TcpListener,
    library: Library,
    hooks: impl Hooks,
    stop: impl Future,
) -> Tally {
    let context = Arc::new(ServerContext { library, hooks, network });
    let mut connections = JoinSet::new();
    let mut stop = pin!(stop);
    loop {
        tokio::select! {
            _ = &mut stop => return context.library.tally(),
            Some(_) = connections.join_next() => {}
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((client, _)) => {
                    let _ = client.set_nodelay(true);
                    let local = local_end(&client);
                    let sockets = match context.library.folder().is_some_and(Folder::records) {
                        true => Presence::watch(client),
                        false => Ok((client, Presence::default())),
                    };
                    match sockets {
                        Ok((client, presence)) => {
                            connections.spawn(connection(context.clone(), client, Peer { local, far: None, presence }));
                        }
                        Err(error) => drop(miss(&context, "a connection", &error.to_string())),
                    }
                }
                Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
            },
        }
    }
}

fn local_end(client: &TcpStream) -> Option<SocketAddr> {
    let ours = client.local_addr().ok()?;
    let theirs = client.peer_addr().ok()?.ip();
    (theirs == ours.ip() || theirs.to_canonical().is_loopback()).then_some(ours)
}

impl Peer {
    fn server_of(&self, head: &Parts) -> Option<Origin> {
        self.far.clone().or_else(|| origin_of(&head.uri))
    }

    fn is_us(&self, server: &Origin) -> bool {
        self.local
            .is_some_and(|us| server.port == us.port() && (server.is_loopback() || server.host == us.ip().to_string()))
    }
}

impl<H: Hooks> ServerContext<H> {
    /// Runs `decide` with the router for `server`. Returns `None` if nothing may go through from this client to that
    /// server.
    async fn with_router<T: Send + 'static>(
        self: &Arc<Self>,
        peer: &Peer,
        server: &Origin,
        path: &str,
        decide: impl FnOnce(Router<'_>) -> T + Send + 'static,
    ) -> Option<T> {
        let network = self.network.clone().filter(|_| peer.local.is_some() && !peer.is_us(server))?;
        let context = self.clone();
        let server = server.clone();
        let path = path.to_owned();
        let ask = move || {
            let is_model_server = context.library.knows(&server, &path);
            decide(Router { network: &*network, server: &server, is_model_server })
        };
        spawn_blocking(ask).await.ok()
    }
}

fn connection(
    context: Arc<ServerContext<impl Hooks>>,
    client: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    peer: Peer,
) -> Pin<Box<dyn Future<Output = ()> + Send>> {
    let for_parse_error = context.clone();
    let service = service_fn(move |request: Request<Incoming>| {
        let context = context.clone();
        let peer = peer.clone();
        async move {
            if request.method() == Method::CONNECT && peer.far.is_none() {
                tokio::spawn(tunnel(context, request, peer));
                Ok(Response::new(Either::Right(Full::default())))
            } else {
                reply(context, request, peer).await
            }
        }
    });
    Box::pin(async move {
        let mut server = hyper::server::conn::http1::Builder::new();
        server
            .timer(TokioTimer::new())
            .header_read_timeout(Duration::from_secs(900))
            .auto_date_header(false)
            .preserve_header_case(true)
            .title_case_headers(true);
        let served = server
            .half_close(true)
            .max_headers(MAX_HEADERS)
            .serve_connection(TokioIo::new(client), service)
            .with_upgrades()
            .await;
        if let Some(error) = served.err().filter(hyper::Error::is_parse) {
            miss(&for_parse_error, "a request that cannot be parsed", &error.to_string());
        }
    })
}

async fn tunnel(context: Arc<ServerContext<impl Hooks>>, request: Request<Incoming>, peer: Peer) -> Option<()> {
    let far = origin_of(request.uri())?;
    let mut client = BufReader::new(TokioIo::new(hyper::upgrade::on(request).await.ok()?));
    let start = client.fill_buf().await.ok()?;
    let is_tls = *start.first()? == TLS_HANDSHAKE;
    if !may_be_http1(start)
        && context.with_router(&peer, &far, "", move |router| router.passes_unread(is_tls)).await == Some(true)
    {
        forward::tunnel(context.network.as_deref()?, &far, client).await;
        return Some(());
    }
    let peer = Peer { far: Some(Origin { scheme: Scheme::http_or_https(is_tls), ..far.clone() }), ..peer };
    if !is_tls {
        connection(context, client, peer).await;
        return Some(());
    }
    let config = context.hooks.authority()?.server_config_for(&far.host).ok()?;
    match TlsAcceptor::from(Arc::new(config)).accept(client).await {
        Ok(client) => connection(context, client, peer).await,
        Err(error) => drop(miss(
            &context,
            &format!("CONNECT {}", far.host_and_port()),
            &format!("the client must trust the file that `tapstone ca path` names ({error})"),
        )),
    }
    Some(())
}

/// Returns whether these first bytes could begin a method and a space. `PRI` begins HTTP/2.
fn may_be_http1(start: &[u8]) -> bool {
    let start = start.trim_ascii_start();
    let after_method = start.iter().find(|byte| !byte.is_ascii_alphabetic());
    after_method.is_none_or(|&byte| byte == b' ') && !start.starts_with(b"PRI ")
}

/// Answers one request. An error closes the connection, which is as near as a proxy gets to a server that is not there.
async fn reply(
    context: Arc<ServerContext<impl Hooks>>,
    request: Request<Incoming>,
    peer: Peer,
) -> io::Result<ServerResponse> {
    let began = Instant::now();
    let (head, incoming) = request.into_parts();
    let server = peer.server_of(&head);
    let (Some(server), Some(network)) = (&server, context.network.as_deref()) else {
        return Ok(replay(&context, &peer, head, ReceivedBody::read(incoming).await, began).await);
    };
    let name = format!("{} {}", head.method, head.uri.path());
    let asked = head.clone();
    let route = context
        .with_router(&peer, server, head.uri.path(), move |router| router.route(&asked))
        .await
        .unwrap_or(Route::Replay);
    let passed = if route == Route::Pass {
        forward::request(network, server, Request::from_parts(head, incoming)).await
    } else {
        let body = ReceivedBody::read(incoming).await;
        if route == Route::Withhold {
            network.withheld(&name, server);
        }
        if route != Route::PassUnlessItNamesAModel
            || !body.is_whole
            || names_a_model(body.decoded(&head.headers).as_deref())
        {
            return Ok(replay(&context, &peer, head, body, began).await);
        }
        forward::request(network, server, Request::from_parts(head, Full::from(body.bytes))).await
    };
    network.passed(&name, server, passed.as_ref().map(drop).map_err(String::as_str));
    Ok(passed.map_err(io::Error::other)?.map(|body| Either::Left(Either::Right(PassedBody::new(body)))))
}

async fn replay(
    context: &Arc<ServerContext<impl Hooks>>,
    peer: &Peer,
    head: Parts,
    body: ReceivedBody,
    began: Instant,
) -> ServerResponse {
    let target = head.uri.path_and_query().map_or("/", |target| target.as_str());
    let target = target[context.hooks.mount(target).len()..].to_owned();
    let server = peer.server_of(&head).filter(|server| !peer.is_us(server));
    let is_default =
        |server: &Origin| context.network.as_ref().is_some_and(|network| network.is_default_host(&server.host));
    let received =
        ReceivedRequest { is_default_host: server.as_ref().is_some_and(is_default), head, body, target, server };
    let name = format!("{} {}", received.head.method, received.path());
    let response = match find(context, received, peer).await {
        Ok(Served::Replayed(found)) => {
            context.hooks.served(&name, Ok(()));
            found.warnings.iter().for_each(|warning| context.hooks.warn(warning));
            found.answer.send(found.is_timed.then_some(began)).await
        }
        Ok(Served::Live(response)) => response,
        Err(why) => return miss(context, &name, &why),
    };
    response.map(|body| Either::Left(Either::Left(body)))
}

async fn find(context: &ServerContext<impl Hooks>, received: ReceivedRequest, peer: &Peer) -> Result<Served, String> {
    let ledger = match &context.library.0 {
        Backing::Folder(folder) => {
            let network = context.network.clone().filter(|_| peer.local.is_some());
            return folder.serve(received, network, peer.presence.clone()).await;
        }
        Backing::Ledger(ledger) => ledger.clone(),
    };
    let look_up = move || ledger.lock().answer(&received).map(Served::Replayed);
    spawn_blocking(look_up).await.unwrap_or_else(|error| Err(error.to_string()))
}

/// Counts a miss and builds its response, with a status that no SDK retries or takes to mean that a model must be
/// pulled.
fn miss(context: &ServerContext<impl Hooks>, name: &str, why: &str) -> ServerResponse {
    context.library.count_miss(name, why);
    context.hooks.served(name, Err(why));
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
