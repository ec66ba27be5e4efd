//! Loads root certificates from the platform, the environment or a path.

use std::path::Path;

use rustls::pki_types::CertificateDer;
use rustls_native_certs::{load_certs_from_paths, load_native_certs};

/// The root bundles of Debian, Red Hat, openSUSE, and Alpine and macOS.
const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

pub(super) type Roots = Vec<CertificateDer<'static>>;

/// Returns the roots that `SSL_CERT_FILE` and `SSL_CERT_DIR` name, or else the platform's.
pub(super) fn configured() -> Roots {
    load_native_certs().certs
}

/// Returns the configured roots together with the platform's, since many clients ignore both variables.
pub(super) fn of_any_client() -> Roots {
    let mut roots = configured();
    if ["SSL_CERT_FILE", "SSL_CERT_DIR"].iter().any(|name| std::env::var_os(name).is_some()) {
        let bundle = SYSTEM_BUNDLES.iter().map(Path::new).find(|file| file.is_file());
        roots.extend(bundle.into_iter().flat_map(at));
        roots.sort_unstable_by(|one, other| one.as_ref().cmp(other.as_ref()));
        roots.dedup();
    }
    roots
}

/// Returns the roots in a file or a folder.
pub(super) fn at(path: &Path) -> Roots {
    let (file, folder) = if path.is_dir() { (None, Some(path)) } else { (Some(path), None) };
    load_certs_from_paths(file, folder).certs
}
