//! The trusted root certificates, and the TLS handshake with an origin.

use std::{
    io,
    path::Path,
    sync::{Arc, OnceLock},
};

use ring::digest::{SHA256, digest};
use rustls::{
    AlertDescription::{HandshakeFailure, InsufficientSecurity, ProtocolVersion},
    CertificateError, ClientConfig, Error, OtherError, RootCertStore,
    client::Resumption,
    pki_types::{CertificateDer, ServerName, pem::PemObject},
};
use tokio_rustls::{TlsConnector, TlsStream};

use super::{
    TlsError,
    roots::{self, Roots},
    verifier::{NonstandardCertificate, Verifier},
};
use crate::{Category, Failure, Side, limits::CONNECT_TIMEOUT, peer::Peer};

/// Advice for a failed handshake, which lists what ring and rustls support.
const TLS_SUPPORT_HINT: &str = "the server may need more than tapstone speaks: TLS 1.2 or 1.3, keys of RSA from \
    2048 bits, P-256, P-384 or Ed25519, and SHA-2. P-521 and SHA-1 are not among them; leave such a host out of \
    --intercept";

/// The platform's roots, and any that the user adds.
#[derive(Debug, Default)]
pub struct Trust {
    added: Roots,
    keeps_platform_roots: bool,
    /// The configuration is built on first use, because most runs never speak TLS.
    config: OnceLock<Option<ClientConfig>>,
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

    /// Trusts the platform's roots even if `SSL_CERT_FILE` or `SSL_CERT_DIR` replaces them, as many clients do.
    pub fn keep_platform_roots(&mut self) {
        self.keeps_platform_roots = true;
    }

    /// Returns the roots in the file or folder `source`, as PEM. Without a source, returns the platform's roots
    /// together with those that `SSL_CERT_FILE` and `SSL_CERT_DIR` name.
    pub fn bundle(source: Option<&Path>) -> String {
        let found = source.map_or_else(roots::of_any_client, roots::at);
        let style = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
        found.iter().map(|der| pem::encode_config(&pem::Pem::new("CERTIFICATE", der.to_vec()), style)).collect()
    }

    /// Returns a client configuration that trusts these roots, or `None` if there are no roots at all.
    pub fn client_config(&self) -> Option<ClientConfig> {
        let standard = if self.keeps_platform_roots { roots::of_any_client() } else { roots::configured() };
        let verifier = Verifier::new([standard, self.added.clone()].concat())?;
        let mut config = ClientConfig::builder_with_provider(super::provider())
            .with_safe_default_protocol_versions()
            .ok()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth();
        // Without resumption, each recorded fingerprint was verified on the connection that it is recorded for.
        config.resumption = Resumption::disabled();
        Some(config)
    }

    /// Makes the TLS handshake, offering `protocols`. Returns the connection and the protocol that the server chose.
    pub(crate) async fn connect(
        &self,
        peer: Peer,
        host: &str,
        protocols: Vec<Vec<u8>>,
    ) -> Result<(Peer, Option<Vec<u8>>), Failure> {
        let config = self.config.get_or_init(|| self.client_config()).clone();
        let handshake = async {
            let mut config = config.ok_or(io::Error::other(Error::from(CertificateError::UnknownIssuer)))?;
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
        Some(Error::InvalidCertificate(cause)) => {
            (Category::BadCertificate, format!("the certificate of {host} {}", explain_refusal(cause)))
        }
        Some(Error::InvalidMessage(_)) => {
            (Category::Handshake, format!("{host} does not speak TLS on this port; try http://"))
        }
        Some(
            Error::PeerIncompatible(_)
            | Error::AlertReceived(HandshakeFailure | InsufficientSecurity | ProtocolVersion),
        ) => (
            Category::Handshake,
            format!(
                "the TLS handshake with {host} failed: {error}. If it needs no client certificate, {TLS_SUPPORT_HINT}"
            ),
        ),
        _ => (Category::Handshake, format!("the TLS handshake with {host} failed: {error}")),
    };
    Failure::new(Side::Upstream, category, detail)
}

fn explain_refusal(cause: &CertificateError) -> String {
    match cause {
        CertificateError::UnknownIssuer => {
            "has no trusted issuer; if the issuer is yours, name it with --upstream-ca FILE".into()
        }
        CertificateError::Other(OtherError(cause)) if cause.is::<NonstandardCertificate>() => cause.to_string(),
        CertificateError::Expired => "has expired; renew it".into(),
        CertificateError::NotValidYet => "is not valid yet; check both machines' clocks".into(),
        // A root of the same name with another key fails just as a key that ring cannot use does.
        CertificateError::BadSignature
        | CertificateError::UnsupportedSignatureAlgorithmContext { .. }
        | CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => format!(
            "has a signature that does not verify. The trusted certificate with its issuer's name may be an old or \
             another one: name the right one with --upstream-ca FILE. If it is the right one, {TLS_SUPPORT_HINT}"
        ),
        _ => format!("is refused: {cause}"),
    }
}
