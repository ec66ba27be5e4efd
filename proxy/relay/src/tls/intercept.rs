//! Decrypts a tunnel's TLS. The origin is verified first, and chooses the protocol from what the client offered.

use std::{sync::Arc, time::Duration};

use rustls::server::Acceptor;
use tokio::time::timeout;
use tokio_rustls::{TlsAcceptor, TlsStream};
use wildmatch::WildMatch;

use super::{Authority, HTTP1, HTTP2, Trust};
use crate::{
    Category, Failure, Origin, Side,
    limits::CONNECT_TIMEOUT,
    peer::{End, Peer},
};

const HANDSHAKE_RECORD: u8 = 22;
/// A fatal `bad_certificate`, so that the client reports what is really wrong.
const CERTIFICATE_ALERT: [u8; 7] = [21, 3, 3, 0, 2, 2, 42];
const HANDSHAKE_ALERT: [u8; 7] = [21, 3, 3, 0, 2, 2, 40];
/// How long to watch for a hang-up. Node checks a certificate after the handshake, and then closes without an alert.
const SILENT_REJECTION: Duration = Duration::from_millis(250);

pub struct Interception {
    authority: Authority,
    hosts: Vec<WildMatch>,
}

/// The server name and HTTP protocols that a TLS ClientHello asks for.
pub(crate) struct Hello {
    name: String,
    protocols: Vec<Vec<u8>>,
}

/// Both ends of an intercepted tunnel, decrypted.
pub(crate) struct Intercepted {
    pub client: Peer,
    pub upstream: Peer,
    pub is_http2: bool,
}

impl Interception {
    /// Intercepts `hosts`. Each may hold `*`, and is matched with and without the port.
    pub fn new(authority: Authority, hosts: &[String]) -> Self {
        Self { authority, hosts: hosts.iter().map(|host| WildMatch::new(host)).collect() }
    }

    /// Reads the ClientHello. Returns `None` if the host is not listed, or the client does not offer HTTP over TLS.
    pub(crate) async fn hello(&self, origin: &Origin, client: &mut Peer) -> Option<Hello> {
        let host = origin.host.trim_end_matches('.');
        let with_port = format!("{}:{}", origin.host, origin.port);
        let is_listed = self.hosts.iter().any(|listed| listed.matches(host) || listed.matches(&with_port));
        if !is_listed || client.inbox.first() != Some(&HANDSHAKE_RECORD) {
            return None;
        }
        let mut acceptor = Acceptor::default();
        let mut read = 0;
        let accepted = loop {
            match acceptor.accept().ok()? {
                Some(accepted) => break accepted,
                None if read < client.inbox.len() => read += acceptor.read_tls(&mut &client.inbox[read..]).ok()?,
                None if client.ended.is_some() => return None,
                None => timeout(CONNECT_TIMEOUT, client.fill()).await.ok()?,
            }
        };
        let hello = accepted.client_hello();
        let is_http = |protocol: &&[u8]| [HTTP2, HTTP1, b"http/1.0"].contains(protocol);
        let protocols: Vec<_> = hello.alpn().into_iter().flatten().filter(is_http).map(Vec::from).collect();
        let name = hello.server_name().unwrap_or(host).into();
        (hello.alpn().is_none() || !protocols.is_empty()).then_some(Hello { name, protocols })
    }

    pub(crate) async fn open(
        &self,
        hello: Hello,
        trust: &Trust,
        mut client: Peer,
        upstream: Peer,
    ) -> Result<Intercepted, Failure> {
        let Hello { name, protocols } = hello;
        let (upstream, protocol) = match trust.connect(upstream, &name, protocols).await {
            Ok(connected) => connected,
            Err(failure) => {
                let alert =
                    if failure.category == Category::BadCertificate { CERTIFICATE_ALERT } else { HANDSHAKE_ALERT };
                client.outbox.extend_from_slice(&alert);
                client.finish(End::Fin);
                client.flush().await;
                return Err(failure);
            }
        };
        let failed =
            |side, cause: String| Failure::new(side, Category::Handshake, format!("cannot intercept {name}: {cause}"));
        let mut config =
            self.authority.server_config_for(&name).map_err(|error| failed(Side::Recorder, error.to_string()))?;
        config.alpn_protocols.extend(protocol.clone());
        let accepted = timeout(CONNECT_TIMEOUT, TlsAcceptor::from(Arc::new(config)).accept(client.into_stream())).await;
        let stream = accepted.map_err(|_| failed(Side::Client, "the client did not finish the handshake".into()))?;
        let stream = stream.map_err(|error| match error.get_ref().and_then(|cause| cause.downcast_ref()) {
            Some(cause @ rustls::Error::PeerIncompatible(_)) => failed(Side::Client, cause.to_string()),
            _ => rejected(&name, &error.to_string()),
        })?;
        let mut client = Peer::new(TlsStream::from(stream));
        if timeout(SILENT_REJECTION, client.fill()).await.is_ok() && client.ended.is_some_and(|end| end != End::Fin) {
            return Err(rejected(&name, "it hung up after the handshake"));
        }
        Ok(Intercepted { client, upstream, is_http2: protocol.as_deref() == Some(HTTP2) })
    }
}

fn rejected(name: &str, cause: &str) -> Failure {
    let detail = format!(
        "the client did not accept tapstone's certificate for {name}. Have it trust the file that `tapstone ca path` \
             names (SSL_CERT_FILE, REQUESTS_CA_BUNDLE or NODE_EXTRA_CA_CERTS), or take the host out of --intercept ({cause})"
    );
    Failure::new(Side::Client, Category::CertificateRejected, detail)
}
