//! Accepts the viewer's connections, with or without TLS.

use std::{
    io,
    net::{SocketAddr, TcpListener},
    path::Path,
    sync::Arc,
    time::Duration,
};

use axum::{Extension, Router};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    task::JoinSet,
    time::timeout,
};
use tokio_rustls::TlsAcceptor;

use crate::{Error, guards::Peer};

const MAX_CONNECTIONS: usize = 512;
/// How long a client may take over its handshake or a request's head, and so hold a connection without a link.
const PATIENCE: Duration = Duration::from_secs(10);

/// Where and how the viewer can be reached.
pub struct Listener {
    socket: TcpListener,
    tls: Option<TlsAcceptor>,
    /// The names that are served besides loopback's.
    pub(crate) hosts: Vec<String>,
}

impl Listener {
    pub fn new(socket: TcpListener, hosts: Vec<String>) -> Self {
        Self { socket, tls: None, hosts }
    }

    /// Serves TLS with the certificate chain and the key in these PEM files.
    pub fn with_tls(self, chain: &Path, key: &Path) -> Result<Self, Error> {
        let unusable = |path: &Path, what: &str, cause: &dyn std::fmt::Display| {
            Error::Refused(format!("{}: {cause}; it must be {what}, as PEM", path.display()))
        };
        let certificates = CertificateDer::pem_file_iter(chain).and_then(Iterator::collect);
        let certificates = certificates.map_err(|cause| unusable(chain, "a certificate", &cause))?;
        let secret = PrivateKeyDer::from_pem_file(key).map_err(|cause| unusable(key, "a private key", &cause))?;
        #[expect(deprecated, reason = "ring is the one provider that is built in")]
        let config = ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into())
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(certificates, secret))
            .map_err(|cause| unusable(chain, "the certificate of that key", &cause))?;
        Ok(Self { tls: Some(Arc::new(config).into()), ..self })
    }

    /// Returns the start of a link: the first name that has no wildcard, or else the socket's address.
    pub fn origin(&self) -> io::Result<String> {
        let address = self.socket.local_addr()?;
        Ok(match (self.hosts.iter().find(|host| !host.contains('*')), &self.tls) {
            (Some(host), Some(_)) if !host.contains(':') => format!("https://{host}:{}", address.port()),
            (Some(host), _) => format!("https://{host}"),
            (None, Some(_)) => format!("https://{address}"),
            (None, None) => format!("http://{address}"),
        })
    }

    /// Serves `router` until `stop` completes. `axum::serve` is not used, since it has no limit on connections.
    pub(crate) async fn serve(self, router: Router, stop: impl Future) -> io::Result<()> {
        self.socket.set_nonblocking(true)?;
        let socket = tokio::net::TcpListener::from_std(self.socket)?;
        let mut connections = JoinSet::new();
        let mut stop = std::pin::pin!(stop);
        loop {
            tokio::select! {
                _ = &mut stop => return Ok(()),
                // A connection that fails concerns only its client.
                Some(_) = connections.join_next() => {}
                accepted = socket.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                    Ok((client, from)) => drop(connections.spawn(connection(client, from, self.tls.clone(), router.clone()))),
                    Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
                },
            }
        }
    }
}

async fn connection(client: TcpStream, from: SocketAddr, tls: Option<TlsAcceptor>, router: Router) -> io::Result<()> {
    client.set_nodelay(true)?;
    let peer = Peer { is_loopback: from.ip().to_canonical().is_loopback(), has_tls: tls.is_some() };
    let router = router.layer(Extension(peer));
    match tls {
        Some(tls) => answer(timeout(PATIENCE, tls.accept(client)).await??, router).await,
        None => answer(client, router).await,
    }
}

async fn answer(client: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, router: Router) -> io::Result<()> {
    hyper::server::conn::http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(PATIENCE)
        .serve_connection(TokioIo::new(client), TowerToHyperService::new(router))
        .await
        .map_err(io::Error::other)
}
