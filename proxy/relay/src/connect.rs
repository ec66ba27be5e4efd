//! Resolves a host name and connects to it, racing its addresses as in Happy Eyeballs (RFC 8305).

use std::{
    collections::VecDeque,
    io::{self, ErrorKind},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use socket2::{SockRef, TcpKeepalive};
use tokio::{
    net::{TcpStream, lookup_host},
    task::JoinSet,
    time::{sleep, timeout},
};

use crate::origin::{is_private, is_under_localhost};

/// How long a connection attempt runs alone before the next address is tried too, as RFC 8305 advises.
const ATTEMPT_DELAY: Duration = Duration::from_millis(250);
const MAX_ADDRESSES: usize = 32;
/// How long to wait for the resolver on a name under `localhost`, which can fall back to loopback.
const LOCAL_LOOKUP_TIMEOUT: Duration = Duration::from_secs(1);
/// The idle time before keepalive probes start. It is well below the idle timeouts of routers and load balancers, which
/// a long model call would otherwise hit.
const KEEPALIVE_IDLE: Duration = Duration::from_secs(30);

/// Returns keepalive settings with Linux's default interval. Without one, Windows would send all probes at once.
pub(crate) fn keepalive_after(idle: Duration) -> TcpKeepalive {
    TcpKeepalive::new().with_time(idle).with_interval(Duration::from_secs(75))
}

/// Connects to the first of `host`'s addresses that answers, with TCP keepalive on. The caller limits the time.
pub async fn connect(host: &str, port: u16) -> io::Result<TcpStream> {
    let stream = race(interleave_families(resolve(host, port).await?)).await?;
    // Failure means that the socket is dead, as the next read shows.
    let _ = SockRef::from(&stream).set_tcp_keepalive(&keepalive_after(KEEPALIVE_IDLE));
    Ok(stream)
}

pub(crate) async fn resolve(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    if !is_under_localhost(host) {
        return Ok(lookup_host((host, port)).await?.take(MAX_ADDRESSES).collect());
    }
    // A container's network may resolve such names, but an address on the internet is never the right answer.
    let found = timeout(LOCAL_LOOKUP_TIMEOUT, lookup_host((host, port))).await.into_iter().flatten().flatten();
    let is_local = |address: &SocketAddr| address.ip().is_loopback() || is_private(address.ip());
    let local: Vec<_> = found.filter(is_local).take(MAX_ADDRESSES).collect();
    let loopback = [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()];
    Ok(if local.is_empty() { loopback.map(|ip| (ip, port).into()).into() } else { local })
}

/// Alternates between IPv4 and IPv6, keeping the resolver's order within each family.
fn interleave_families(addresses: Vec<SocketAddr>) -> VecDeque<SocketAddr> {
    let prefers_v4 = addresses.first().is_some_and(SocketAddr::is_ipv4);
    let (preferred, others): (Vec<_>, Vec<_>) =
        addresses.into_iter().partition(|address| address.is_ipv4() == prefers_v4);
    let mut others = others.into_iter();
    let mut ordered = VecDeque::new();
    for address in preferred {
        ordered.push_back(address);
        ordered.extend(others.next());
    }
    ordered.extend(others);
    ordered
}

/// Returns the first connection that succeeds, and closes the other attempts.
async fn race(mut waiting: VecDeque<SocketAddr>) -> io::Result<TcpStream> {
    let mut attempts = JoinSet::new();
    let mut failure = io::Error::new(ErrorKind::NotFound, "the name has no address");
    loop {
        if let Some(address) = waiting.pop_front() {
            attempts.spawn(TcpStream::connect(address));
        }
        let ended = tokio::select! {
            biased;
            ended = attempts.join_next() => ended,
            () = sleep(ATTEMPT_DELAY), if !waiting.is_empty() => continue,
        };
        match ended.transpose()? {
            Some(Ok(stream)) => return Ok(stream),
            // "Connection refused" is more useful than a later error, such as no route for the other family.
            Some(Err(_)) if failure.kind() == ErrorKind::ConnectionRefused => {}
            Some(Err(error)) => failure = error,
            None => return Err(failure),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_families_take_turns_and_no_address_is_lost() {
        let parse = |list: &str| list.split(' ').map(|address| address.parse().unwrap()).collect::<Vec<_>>();
        for (found, tried) in [
            ("[::1]:1 [::1]:2 [::1]:3 127.0.0.1:4", "[::1]:1 127.0.0.1:4 [::1]:2 [::1]:3"),
            ("127.0.0.1:1 [::1]:2 [::1]:3", "127.0.0.1:1 [::1]:2 [::1]:3"),
        ] {
            assert_eq!(interleave_families(parse(found)), parse(tried));
        }
    }
}
