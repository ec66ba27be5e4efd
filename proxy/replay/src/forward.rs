//! Passing a request, or a whole tunnel, on to its server.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use hyper::{
    Request, Response, StatusCode,
    body::{Body, Frame, Incoming, SizeHint},
    client::conn::http1,
    header::{HOST, PROXY_AUTHORIZATION},
    upgrade,
};
use hyper_util::rt::TokioIo;
use tapstone_relay::Origin;
use tokio::{
    io::{AsyncRead, AsyncWrite, copy_bidirectional},
    time::{Sleep, sleep},
};

use crate::{Network, answer::FLUSH_BEFORE_CUT};

pub(crate) const MAX_HEADERS: usize = 1024;

/// A server's answer on its way to the client. If it is cut, all that came before the cut is sent first.
pub(crate) struct PassedBody {
    incoming: Incoming,
    cut: Option<(Pin<Box<Sleep>>, hyper::Error)>,
}

impl PassedBody {
    pub fn new(incoming: Incoming) -> Self {
        Self { incoming, cut: None }
    }
}

impl Body for PassedBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        if let Some((pause, _)) = &mut self.cut {
            ready!(pause.as_mut().poll(context));
            return Poll::Ready(self.cut.take().map(|(_, error)| Err(error)));
        }
        match ready!(Pin::new(&mut self.incoming).poll_frame(context)) {
            Some(Err(error)) => {
                self.cut = Some((Box::pin(sleep(FLUSH_BEFORE_CUT)), error));
                self.poll_frame(context)
            }
            frame => Poll::Ready(frame),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.incoming.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.incoming.size_hint()
    }
}

/// Sends a request, and returns as soon as the answer's head arrives. After a `101`, the two connections stay joined.
pub(crate) async fn request<B>(
    network: &dyn Network,
    server: &Origin,
    mut request: Request<B>,
) -> Result<Response<Incoming>, String>
where
    B: Body<Data = Bytes, Error: std::error::Error + Send + Sync> + Send + 'static,
{
    let failed = |error: hyper::Error| format!("{} gave no answer: {error}", server.host_and_port());
    let far = TokioIo::new(network.outbound().connect(server).await.map_err(|failure| failure.to_string())?);
    let mut client = http1::Builder::new();
    client.preserve_header_case(true).max_headers(MAX_HEADERS);
    let (mut sender, connection) = client.handshake(far).await.map_err(failed)?;
    tokio::spawn(connection.with_upgrades());

    // The server must not see that the client spoke to a proxy.
    if let Some(target) = request.uri().path_and_query() {
        *request.uri_mut() = target.clone().into();
    }
    let fields = request.headers_mut();
    fields.remove(PROXY_AUTHORIZATION);
    fields.remove("proxy-connection");
    if let Ok(host) = server.host_and_port().try_into() {
        fields.entry(HOST).or_insert(host);
    }

    let near = upgrade::on(&mut request);
    let mut response = sender.send_request(request).await.map_err(failed)?;
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let far = upgrade::on(&mut response);
        tokio::spawn(async move {
            if let (Ok(near), Ok(far)) = tokio::join!(near, far) {
                let _ = copy_bidirectional(&mut TokioIo::new(near), &mut TokioIo::new(far)).await;
            }
        });
    }
    Ok(response)
}

/// Copies bytes both ways until both have ended.
pub(crate) async fn tunnel(network: &dyn Network, server: &Origin, mut client: impl AsyncRead + AsyncWrite + Unpin) {
    match network.outbound().connect(server).await {
        Ok(mut far) => {
            network.passed("a tunnel", server, Ok(()));
            let _ = copy_bidirectional(&mut client, &mut far).await;
        }
        Err(failure) => network.passed("a tunnel", server, Err(&failure.to_string())),
    }
}
