//! TLS: towards origins always verified, and towards clients only for hosts that the user listed.

mod authority;
mod certificate;
mod intercept;
mod roots;
mod trust;
mod verifier;

use std::path::{Path, PathBuf};

pub use authority::Authority;
pub use intercept::Interception;
pub use trust::Trust;

pub(crate) const HTTP1: &[u8] = b"http/1.1";
pub(crate) const HTTP2: &[u8] = b"h2";

/// A key or certificate file cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", path.display())]
pub struct TlsError {
    path: PathBuf,
    problem: String,
}

impl TlsError {
    fn new(path: &Path, problem: impl ToString) -> Self {
        Self { path: path.into(), problem: problem.to_string() }
    }
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds in seconds with only a C compiler")]
fn provider() -> std::sync::Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}
