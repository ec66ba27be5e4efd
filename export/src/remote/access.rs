//! Network settings for reaching a store.

/// How a store is reached, beyond what the `AWS_*` variables say.
#[derive(Clone, Debug, Default)]
pub struct Access {
    /// Extra root certificates, as pairs of a file name and its PEM text.
    pub roots: Vec<(String, String)>,
    /// Whether the environment's HTTP proxy is tapstone itself. A push must bypass that proxy, which would record each
    /// push and then have more to push.
    pub is_http_proxy_ours: bool,
    /// Whether the environment's HTTPS proxy is tapstone itself.
    pub is_https_proxy_ours: bool,
}
