//! Opens connections through a SOCKS proxy.

use std::net::SocketAddr;

use tokio::net::TcpStream;
use tokio_socks::{
    Error, IntoTargetAddr,
    tcp::{Socks4Stream, Socks5Stream},
};

use crate::{Origin, connect::resolve};

pub(crate) enum Socks {
    /// SOCKS4 takes only IPv4 addresses, so we resolve the name.
    V4,
    V4a,
    /// The proxy resolves the name, as it does for Go and httpx, since our resolver may not know it or may be lied to.
    V5 {
        login: Option<(String, String)>,
    },
}

impl Socks {
    /// Asks the proxy on `stream` to connect it to `origin`. An error is a clause whose subject is the proxy.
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

#[cfg(test)]
mod tests {
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpListener,
    };

    use super::*;
    use crate::{ParentProxies, Scheme};

    #[tokio::test]
    async fn socks4_gets_an_address_and_its_refusal_is_a_failure() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut near = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let (mut far, _) = listener.accept().await.unwrap();
        let origin = Origin { scheme: Scheme::Http, host: "localhost".into(), port: 80 };
        for (reply, is_granted) in [(90, true), (91, false)] {
            far.write_all(&[0, reply, 0, 0, 0, 0, 0, 0]).await.unwrap();
            assert_eq!(Socks::V4.open(&mut near, &origin).await.is_ok(), is_granted);
            let mut asked = [0; 9];
            far.read_exact(&mut asked).await.unwrap();
            assert_eq!(asked, [4, 1, 0, 80, 127, 0, 0, 1, 0]);
        }
    }

    #[test]
    fn a_url_without_a_port_means_the_usual_one() {
        assert_eq!(ParentProxies::address("socks://[fd00::1]/"), Some(("fd00::1".into(), 1080)));
        assert_eq!(ParentProxies::address("socks5h://me:word@proxy:9050"), Some(("proxy".into(), 9050)));
    }
}
