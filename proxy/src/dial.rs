//! Connections to origins.

use std::{io::ErrorKind, net::SocketAddr, time::Duration};

use tokio::net::TcpStream;

use crate::{Category, Failure, Origin, Scheme, Side, peer::Peer};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct Dialer {
    pub listener: SocketAddr,
}

impl Dialer {
    pub async fn connect(&self, origin: &Origin) -> Result<Peer, Failure> {
        if origin.scheme == Scheme::Https {
            return Err(unreachable(origin, "HTTPS upstreams are not supported"));
        }
        Ok(Peer::new(self.tcp(origin).await?))
    }

    async fn tcp(&self, origin: &Origin) -> Result<TcpStream, Failure> {
        let stream = match tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect((&*origin.host, origin.port))).await
        {
            Ok(Ok(stream)) => stream,
            Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused => {
                return Err(unreachable(origin, "connection refused. Is the server running?"));
            }
            Ok(Err(error)) => return Err(unreachable(origin, error)),
            Err(_) => return Err(unreachable(origin, format!("no answer in {} s", CONNECT_TIMEOUT.as_secs()))),
        };
        // Judged on the connected socket, so that no name or spelling of an address can hide a loop.
        let (near, far) = (stream.local_addr(), stream.peer_addr());
        let (near, far) = near.and_then(|near| Ok((near, far?))).map_err(|error| unreachable(origin, error))?;
        let (ours, far_ip) = (self.listener.ip(), far.ip().to_canonical());
        let on_this_machine = far_ip.is_loopback() || far.ip() == near.ip();
        let listens_there =
            ours == far_ip || (ours.is_unspecified() && on_this_machine && (ours.is_ipv6() || far_ip.is_ipv4()));
        if far.port() == self.listener.port() && listens_there {
            return Err(looped(origin));
        }
        Ok(stream)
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
