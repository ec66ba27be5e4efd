//! Asking a SOCKS proxy for a connection.

use std::net::SocketAddr;

use tokio::net::TcpStream;
use tokio_socks::{
    Error, IntoTargetAddr,
    tcp::{Socks4Stream, Socks5Stream},
};

use crate::{Origin, connect::resolve};

pub(crate) enum Socks {
    /// It takes only IPv4 addresses, so we resolve the name.
    V4,
    V4a,
    /// The proxy resolves the name, as it does for Go and httpx: ours may not know it, or may be lied to.
    V5 {
        login: Option<(String, String)>,
    },
}

impl Socks {
    /// On success, `stream` leads to `origin`. An error is a clause about the proxy.
    pub async fn open(&self, stream: &mut TcpStream, origin: &Origin) -> Result<(), String> {
        let target = (&*origin.host, origin.port).into_target_addr().map_err(explain)?;
        let opened = match self {
            Self::V4 => {
                let found = resolve(&origin.host, origin.port).await.into_iter().flatten().find(SocketAddr::is_ipv4);
                let address = found.ok_or("needs an IPv4 address, and none was found; try socks4a:// or socks5://")?;
                Socks4Stream::connect_with_socket(stream, address).await.map(drop)
            }
            Self::V4a => Socks4Stream::connect_with_socket(stream, target).await.map(drop),
            Self::V5 { login: None } => Socks5Stream::connect_with_socket(stream, target).await.map(drop),
            Self::V5 { login: Some((user, password)) } => {
                Socks5Stream::connect_with_password_and_socket(stream, target, user, password).await.map(drop)
            }
        };
        opened.map_err(explain)
    }
}

fn explain(error: Error) -> String {
    match error {
        Error::NoAcceptableAuthMethods
        | Error::AuthorizationRequired
        | Error::PasswordAuthFailure(_)
        | Error::InvalidAuthValues(_) => "wants a login; write its URL as socks5://USER:PASSWORD@HOST:PORT".into(),
        Error::InvalidResponseVersion => "does not speak this version of SOCKS; check its URL's scheme".into(),
        other => format!("failed: {other}"),
    }
}
