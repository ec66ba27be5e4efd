//! Verifies a server's certificate.
//!
//! webpki checks first. It refuses what `openssl req -x509` and `openssl x509 -req` make by default, which curl, Python
//! and Node accept: version 1, a name only in the subject, or a server that is marked as a CA. Such a nonstandard
//! certificate passes if it is a root itself, or a root without name constraints signed it. No public CA signs a
//! server's certificate with its root, so this rule adds nothing to what public CAs can vouch for.

use std::sync::Arc;

use rustls::{
    CertificateError, DigitallySignedStruct, Error, OtherError, RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_name,
    },
    crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key},
    pki_types::{
        CertificateDer, ServerName, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, TrustAnchor, UnixTime,
    },
    server::ParsedCertificate,
};

use super::{certificate::Certificate, roots::Roots};

#[derive(Debug)]
pub(super) struct Verifier {
    standard: Arc<WebPkiServerVerifier>,
    roots: Roots,
    anchors: Arc<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
}

/// Why a nonstandard certificate is refused, where rustls has no error for the reason.
#[derive(Debug, thiserror::Error)]
pub(super) enum NonstandardCertificate {
    #[error(
        "has no trusted issuer that may sign it: it {0}, so it must be trusted itself, or be signed directly by a \
         trusted CA that has no name constraints; name it or that CA with --upstream-ca FILE"
    )]
    NotVouchedFor(&'static str),
    #[error("is not valid for name {0:?}: it has no subjectAltName, and its CN is another name")]
    OtherName(String),
}

impl Verifier {
    /// Returns `None` if no root is usable.
    pub fn new(roots: Roots) -> Option<Self> {
        let mut anchors = RootCertStore::empty();
        anchors.add_parsable_certificates(roots.iter().cloned());
        let anchors = Arc::new(anchors);
        let provider = super::provider();
        let algorithms = provider.signature_verification_algorithms;
        let standard = WebPkiServerVerifier::builder_with_provider(anchors.clone(), provider).build().ok()?;
        Some(Self { standard, roots, anchors, algorithms })
    }

    fn check_issuer(
        &self,
        leaf: &CertificateDer<'_>,
        certificate: &Certificate<'_>,
        defect: &'static str,
    ) -> Result<(), Error> {
        if self.roots.contains(leaf) {
            return Ok(());
        }
        let may_have_signed =
            |anchor: &&TrustAnchor<'_>| *anchor.subject == *certificate.issuer && anchor.name_constraints.is_none();
        let has_signed = |anchor: &TrustAnchor<'_>| {
            let named = self.algorithms.all.iter().filter(|one| *one.signature_alg_id() == *certificate.algorithm);
            is_signed(&webpki::spki_for_anchor(anchor), named, certificate.signed, &certificate.signature)
        };
        let mut issuers = self.anchors.roots.iter().filter(may_have_signed).peekable();
        if issuers.peek().is_none() {
            return Err(NonstandardCertificate::NotVouchedFor(defect).into());
        }
        if issuers.any(has_signed) { Ok(()) } else { Err(CertificateError::BadSignature.into()) }
    }
}

fn is_signed<'a>(
    key: &SubjectPublicKeyInfoDer<'_>,
    mut algorithms: impl Iterator<Item = &'a &'static dyn SignatureVerificationAlgorithm>,
    message: &[u8],
    signature: &[u8],
) -> bool {
    let Ok(key) = webpki::RawPublicKeyEntity::try_from(key) else { return false };
    algorithms.any(|algorithm| key.verify_signature(*algorithm, message, signature).is_ok())
}

/// Returns what is nonstandard about a certificate, if that may be why webpki gave `refusal`.
fn defect(refusal: &CertificateError, certificate: &Certificate<'_>) -> Option<&'static str> {
    match refusal {
        CertificateError::Other(OtherError(cause)) => match cause.downcast_ref()? {
            webpki::Error::UnsupportedCertVersion if certificate.is_version_1 => Some("is X.509 version 1"),
            webpki::Error::CaUsedAsEndEntity => Some("is marked as a CA"),
            _ => None,
        },
        CertificateError::NotValidForNameContext { .. } if !certificate.has_alternative_names => {
            Some("has no subjectAltName")
        }
        _ => None,
    }
}

/// Checks everything that webpki would, except the issuer.
fn check_use(
    leaf: &CertificateDer<'_>,
    certificate: &Certificate<'_>,
    name: &ServerName<'_>,
    now: UnixTime,
) -> Result<(), Error> {
    // Parsing refuses critical extensions that webpki does not understand.
    let parsed = (!certificate.is_version_1).then(|| ParsedCertificate::try_from(leaf)).transpose()?;
    let now = i64::try_from(now.as_secs()).unwrap_or(i64::MAX);
    if now < certificate.not_before {
        return Err(CertificateError::NotValidYet.into());
    }
    if now > certificate.not_after {
        return Err(CertificateError::Expired.into());
    }
    if !certificate.may_serve {
        return Err(CertificateError::InvalidPurpose.into());
    }
    match parsed.filter(|_| certificate.has_alternative_names) {
        Some(parsed) => verify_server_name(&parsed, name),
        None if certificate.common_names.iter().any(|common| is_named(common, name)) => Ok(()),
        None => Err(NonstandardCertificate::OtherName(name.to_str().into()).into()),
    }
}

/// Returns whether `common_name` covers `name`. A `*` matches the first label of a name, and never part of an address.
fn is_named(common_name: &str, name: &ServerName<'_>) -> bool {
    let host = name.to_str().trim_end_matches('.').to_ascii_lowercase();
    match common_name.strip_prefix("*.") {
        Some(domain) if domain.contains('.') && matches!(name, ServerName::DnsName(_)) => {
            host.split_once('.').is_some_and(|(_, rest)| rest == domain)
        }
        _ => common_name == host,
    }
}

fn version_1_key<'a>(leaf: &'a CertificateDer<'_>) -> Option<SubjectPublicKeyInfoDer<'a>> {
    Certificate::parse(leaf).filter(|certificate| certificate.is_version_1).map(|certificate| certificate.key)
}

impl From<NonstandardCertificate> for Error {
    fn from(refusal: NonstandardCertificate) -> Self {
        CertificateError::Other(OtherError(Arc::new(refusal))).into()
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let refusal = match self.standard.verify_server_cert(leaf, chain, name, ocsp, now) {
            Err(Error::InvalidCertificate(refusal)) => refusal,
            verdict => return verdict,
        };
        let Some(certificate) = Certificate::parse(leaf) else { return Err(refusal.into()) };
        match defect(&refusal, &certificate) {
            Some(defect) => self.check_issuer(leaf, &certificate, defect)?,
            // The user trusts this very certificate, whoever issued it.
            None if self.roots.contains(leaf) => {}
            None => return Err(refusal.into()),
        }
        check_use(leaf, &certificate, name, now).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let Some(key) = version_1_key(leaf) else { return self.standard.verify_tls12_signature(message, leaf, signed) };
        let of_scheme = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        if is_signed(&key, of_scheme.flat_map(|(_, algorithms)| *algorithms), message, signed.signature()) {
            Ok(HandshakeSignatureValid::assertion())
        } else {
            Err(CertificateError::BadSignature.into())
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match version_1_key(leaf) {
            Some(key) => verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms),
            None => self.standard.verify_tls13_signature(message, leaf, signed),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.standard.supported_verify_schemes()
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{KeyPair, PublicKeyData};
    use rustls::{
        ClientConfig, ServerConfig, SupportedProtocolVersion,
        sign::{CertifiedKey, SingleCertAndKey},
    };
    use tokio_rustls::{TlsAcceptor, TlsConnector};
    use yasna::{
        DERWriter,
        models::{ObjectIdentifier, UTCTime},
    };

    use super::*;
    use crate::tls::provider;

    /// Returns a version 1 certificate for `key`. Its signature is empty, since a root's signature is never checked.
    fn version_1(key: &KeyPair) -> CertificateDer<'static> {
        let name = |out: DERWriter<'_>| {
            out.write_sequence(|groups| {
                groups.next().write_set(|group| {
                    group.next().write_sequence(|attribute| {
                        attribute.next().write_oid(&ObjectIdentifier::from_slice(&[2, 5, 4, 3]));
                        attribute.next().write_utf8_string("*.corp.test");
                    })
                })
            })
        };
        let ecdsa_with_sha256 = ObjectIdentifier::from_slice(&[1, 2, 840, 10045, 4, 3, 2]);
        let algorithm = |out: DERWriter<'_>| out.write_sequence(|parts| parts.next().write_oid(&ecdsa_with_sha256));
        let fields = |fields: &mut yasna::DERWriterSeq<'_>| {
            fields.next().write_u8(1);
            algorithm(fields.next());
            name(fields.next());
            fields.next().write_sequence(|ends| {
                for end in [b"200101000000Z", b"491231000000Z"] {
                    ends.next().write_utctime(&UTCTime::parse(end).unwrap());
                }
            });
            name(fields.next());
            fields.next().write_der(&key.subject_public_key_info());
        };
        let whole = |parts: &mut yasna::DERWriterSeq<'_>| {
            parts.next().write_sequence(fields);
            algorithm(parts.next());
            parts.next().write_bitvec_bytes(&[], 0);
        };
        yasna::construct_der(|out| out.write_sequence(whole)).into()
    }

    /// Returns whether a client that trusts `leaf` accepts a server that shows `leaf` and signs with `key`.
    async fn shakes_hands(
        leaf: &CertificateDer<'static>,
        key: &KeyPair,
        host: &'static str,
        version: &'static SupportedProtocolVersion,
    ) -> bool {
        let key = provider().key_provider.load_private_key(key.serialize_der().try_into().unwrap()).unwrap();
        let server = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[version])
            .unwrap()
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(CertifiedKey::new(vec![leaf.clone()], key))));
        let client = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Verifier::new(vec![leaf.clone()]).unwrap()))
            .with_no_client_auth();
        let (near, far) = tokio::io::duplex(16 << 10);
        let connecting = TlsConnector::from(Arc::new(client)).connect(host.try_into().unwrap(), near);
        tokio::join!(connecting, TlsAcceptor::from(Arc::new(server)).accept(far)).0.is_ok()
    }

    #[tokio::test]
    async fn version_1_serves_only_the_holder_of_its_key_and_a_wildcard_only_one_label() {
        let key = KeyPair::generate().unwrap();
        let stolen_with = KeyPair::generate().unwrap();
        let leaf = version_1(&key);
        for version in rustls::ALL_VERSIONS {
            assert!(shakes_hands(&leaf, &key, "GPU.corp.test", version).await);
            assert!(!shakes_hands(&leaf, &stolen_with, "gpu.corp.test", version).await);
            for host in ["corp.test", "a.gpu.corp.test", "gpu.notcorp.test"] {
                assert!(!shakes_hands(&leaf, &key, host, version).await, "{host}");
            }
        }
    }
}
