//! Opens connections to origins, directly or through a parent proxy.

use std::{io::ErrorKind, net::SocketAddr, sync::Arc};

use tokio::net::TcpStream;

use crate::{
    Category, Direction, Failure, Origin, ParentProxies, Scheme, Side, Trust,
    connect::connect,
    http1::{HeadScanner, ResponseHead},
    limits::CONNECT_TIMEOUT,
    parent::ParentProtocol,
    peer::Peer,
    tls::HTTP1,
};

const MAX_PARENT_HEAD: usize = 64 << 10;

pub(crate) struct Dialer {
    pub listener: SocketAddr,
    pub trust: Trust,
    pub parents: Arc<ParentProxies>,
}

impl Dialer {
    /// Connects to `origin`. For plain HTTP through an HTTP proxy, returns the connection to that proxy.
    pub async fn connect(&self, origin: &Origin) -> Result<Peer, Failure> {
        let Some(parent) = self.parents.of(origin)? else { return self.direct(origin).await };
        let blame =
            |failure: Failure| Failure { detail: format!("the proxy for {origin} failed: {failure}"), ..failure };
        let refused = |cause| unreachable(origin, format!("the proxy {} {cause}", parent.origin));
        let peer = match &parent.protocol {
            ParentProtocol::Http { authorization } => {
                let mut peer = self.direct(&parent.origin).await.map_err(blame)?;
                peer.certificate = None;
                if origin.scheme != Scheme::Http {
                    with_timeout(ask_for_tunnel(&mut peer, authorization, origin)).await.map_err(refused)?;
                }
                peer
            }
            ParentProtocol::Socks(socks) => {
                let mut stream = self.tcp(&parent.origin).await.map_err(blame)?;
                with_timeout(socks.open(&mut stream, origin)).await.map_err(refused)?;
                Peer::new(stream)
            }
        };
        self.secure(peer, origin).await
    }

    async fn direct(&self, origin: &Origin) -> Result<Peer, Failure> {
        self.secure(Peer::new(self.tcp(origin).await?), origin).await
    }

    async fn secure(&self, peer: Peer, origin: &Origin) -> Result<Peer, Failure> {
        match origin.scheme {
            Scheme::Https => Ok(self.trust.connect(peer, &origin.host, vec![HTTP1.into()]).await?.0),
            Scheme::Http | Scheme::Tcp => Ok(peer),
        }
    }

    async fn tcp(&self, origin: &Origin) -> Result<TcpStream, Failure> {
        let stream = match tokio::time::timeout(CONNECT_TIMEOUT, connect(&origin.host, origin.port)).await {
            Ok(Ok(stream)) => stream,
            Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused => {
                return Err(unreachable(origin, "connection refused. Is the server running?"));
            }
            Ok(Err(error)) => return Err(unreachable(origin, error)),
            Err(_) => return Err(unreachable(origin, format!("no answer in {} s", CONNECT_TIMEOUT.as_secs()))),
        };
        // The loop check uses the connected socket, so that no name or spelling of an address can hide a loop.
        let local = stream.local_addr();
        let remote = stream.peer_addr();
        let (local, remote) =
            local.and_then(|local| Ok((local, remote?))).map_err(|error| unreachable(origin, error))?;
        let own_ip = self.listener.ip();
        let remote_ip = remote.ip().to_canonical();
        let on_this_machine = remote_ip.is_loopback() || remote.ip() == local.ip();
        let listens_there = own_ip == remote_ip
            || (own_ip.is_unspecified() && on_this_machine && (own_ip.is_ipv6() || remote_ip.is_ipv4()));
        if remote.port() == self.listener.port() && listens_there {
            return Err(looped(origin));
        }
        Ok(stream)
    }
}

async fn with_timeout(request: impl Future<Output = Result<(), String>>) -> Result<(), String> {
    tokio::time::timeout(CONNECT_TIMEOUT, request).await.unwrap_or_else(|_| Err("did not answer".into()))
}

async fn ask_for_tunnel(peer: &mut Peer, authorization: &[u8], origin: &Origin) -> Result<(), String> {
    let start = format!("CONNECT {0} HTTP/1.1\r\nHost: {0}\r\n", origin.host_and_port());
    peer.outbox.extend_from_slice(&[start.as_bytes(), authorization, b"\r\n"].concat());
    peer.flush().await;
    let mut scanner = HeadScanner::default();
    let invalid = |error| format!("sent an answer that {error}");
    loop {
        match scanner.scan(&peer.inbox, Direction::Response, MAX_PARENT_HEAD).map_err(invalid)? {
            Some(length) => match ResponseHead::parse(&peer.inbox.split_to(length), true).map_err(invalid)?.status {
                100..200 => {}
                200..300 => return Ok(()),
                407 => return Err("wants a login (407); write HTTPS_PROXY as http://USER:PASSWORD@HOST:PORT".into()),
                status => return Err(format!("refused with status {status}")),
            },
            None if peer.ended.is_some() => return Err("closed the connection".into()),
            None => peer.fill().await,
        }
    }
}

fn unreachable(origin: &Origin, cause: impl std::fmt::Display) -> Failure {
    Failure::new(Side::Upstream, Category::Unreachable, format!("cannot reach {origin}: {cause}"))
}

fn looped(origin: &Origin) -> Failure {
    let detail = format!(
        "{origin} is tapstone itself, so this request would loop. Use tapstone as the proxy or as the server's \
         address, not both, and point --upstream at the real server"
    );
    Failure::new(Side::Client, Category::Loop, detail)
}
