//! How a store may be reached from this machine.

/// How a store is reached, beyond what the `AWS_*` variables say.
#[derive(Clone, Debug, Default)]
pub struct Access {
    /// More root certificates as PEM, each after the name of its file.
    pub roots: Vec<(String, String)>,
    /// The environment's proxy is tapstone itself, which would record each push and then have more to push.
    pub is_http_proxy_ours: bool,
    pub is_https_proxy_ours: bool,
}
