//! Whom we believe, and the handshake with an origin.

use std::{
    io,
    path::Path,
    sync::{Arc, OnceLock},
};

use ring::digest::{SHA256, digest};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        Resumption, WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use tokio_rustls::{TlsConnector, TlsStream};

use super::TlsError;
use crate::{Category, Failure, Side, dial::CONNECT_TIMEOUT, peer::Peer};

/// The platform's roots, and any that the user adds.
#[derive(Debug, Default)]
pub struct Trust {
    added: Vec<CertificateDer<'static>>,
    /// Made on first use: most runs never speak TLS.
    config: OnceLock<Option<ClientConfig>>,
}

/// The usual checks. A certificate that the user added may also be the server's own, as `openssl req -x509` makes them.
#[derive(Debug)]
struct Verifier {
    usual: Arc<WebPkiServerVerifier>,
    added: Vec<CertificateDer<'static>>,
}

impl Trust {
    /// Adds the certificates in `pem`, which was read from `path`.
    pub fn add_pem(&mut self, pem: &str, path: &Path) -> Result<(), TlsError> {
        let pem = pem.lines().map(str::trim).collect::<Vec<_>>().join("\n");
        let found: Vec<_> =
            CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>().unwrap_or_default();
        if RootCertStore::empty().add_parsable_certificates(found.clone()).0 == 0 {
            return Err(TlsError::new(path, "it holds no certificate; give a PEM file with a BEGIN CERTIFICATE line"));
        }
        self.added.extend(found);
        Ok(())
    }

    /// As PEM: the roots in the file or folder `source`, or else the platform's.
    pub fn bundle(source: Option<&Path>) -> String {
        let found = match source {
            Some(folder) if folder.is_dir() => rustls_native_certs::load_certs_from_paths(None, source),
            Some(_) => rustls_native_certs::load_certs_from_paths(source, None),
            None => rustls_native_certs::load_native_certs(),
        };
        let style = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
        found.certs.iter().map(|der| pem::encode_config(&pem::Pem::new("CERTIFICATE", der.to_vec()), style)).collect()
    }

    /// `None` if there are no roots at all.
    pub fn client_config(&self) -> Option<ClientConfig> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(
            rustls_native_certs::load_native_certs().certs.into_iter().chain(self.added.clone()),
        );
        let verifier = Verifier {
            usual: WebPkiServerVerifier::builder_with_provider(roots.into(), super::provider()).build().ok()?,
            added: self.added.clone(),
        };
        let mut config = ClientConfig::builder_with_provider(super::provider())
            .with_safe_default_protocol_versions()
            .ok()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth();
        // Each recorded fingerprint was then proved on that very connection.
        config.resumption = Resumption::disabled();
        Some(config)
    }

    /// Offers `protocols`, and returns the one that the server chose.
    pub(crate) async fn connect(
        &self,
        peer: Peer,
        host: &str,
        protocols: Vec<Vec<u8>>,
    ) -> Result<(Peer, Option<Vec<u8>>), Failure> {
        let config = self.config.get_or_init(|| self.client_config()).clone();
        let handshake = async {
            let mut config = config.ok_or(io::Error::other(rustls::Error::from(CertificateError::UnknownIssuer)))?;
            config.alpn_protocols = protocols;
            let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
            tokio::time::timeout(
                CONNECT_TIMEOUT,
                TlsConnector::from(Arc::new(config)).connect(name, peer.into_stream()),
            )
            .await?
        };
        let stream = handshake.await.map_err(|error| explain(host, &error))?;
        let session = stream.get_ref().1;
        let certificate = session
            .peer_certificates()
            .and_then(<[_]>::first)
            .and_then(|der| digest(&SHA256, der).as_ref().try_into().ok());
        let protocol = session.alpn_protocol().map(Into::into);
        let mut peer = Peer::new(TlsStream::from(stream));
        peer.certificate = certificate;
        Ok((peer, protocol))
    }
}

fn explain(host: &str, error: &io::Error) -> Failure {
    let (category, detail) = match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::Other(_))) => (
            Category::BadCertificate,
            format!(
                "the certificate of {host} has no trusted issuer; if the issuer is yours, name it with --upstream-ca FILE"
            ),
        ),
        Some(rustls::Error::InvalidCertificate(cause)) => {
            (Category::BadCertificate, format!("the certificate of {host} is refused: {cause}"))
        }
        Some(rustls::Error::InvalidMessage(_)) => {
            (Category::Handshake, format!("{host} does not speak TLS on this port; try http://"))
        }
        _ => (Category::Handshake, format!("the TLS handshake with {host} failed: {error}")),
    };
    Failure::new(Side::Upstream, category, detail)
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match self.usual.verify_server_cert(leaf, chain, name, ocsp, now) {
            // "It is a CA" comes as `Other`, after the dates were checked and before the name is.
            Err(rustls::Error::InvalidCertificate(CertificateError::Other(_))) if self.added.contains(leaf) => {
                rustls::client::verify_server_name(&ParsedCertificate::try_from(leaf)?, name)
                    .map(|()| ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.usual.verify_tls12_signature(message, leaf, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.usual.verify_tls13_signature(message, leaf, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}
