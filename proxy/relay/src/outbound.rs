//! Lets other servers reach origins as the proxy does, with the same parent proxies and trusted roots.

use std::{net::SocketAddr, sync::Arc};

use tokio::io::{AsyncRead, AsyncWrite};

use crate::{Failure, Origin, ParentProxies, Scheme, Trust, dial::Dialer};

pub struct Outbound(Dialer);

impl Outbound {
    /// Creates a connector that refuses connections leading back to `listener`.
    pub fn new(trust: Trust, parents: ParentProxies, listener: SocketAddr) -> Self {
        Self(Dialer { listener, trust, parents: Arc::new(parents) })
    }

    /// Returns a stream to the origin, through a parent's tunnel if needed. For HTTPS it is verified and decrypted.
    pub async fn connect(
        &self,
        origin: &Origin,
    ) -> Result<impl AsyncRead + AsyncWrite + Unpin + Send + use<>, Failure> {
        let needs_tunnel = origin.scheme == Scheme::Http && self.0.parents.of(origin)?.is_some();
        let scheme = if needs_tunnel { Scheme::Tcp } else { origin.scheme };
        Ok(self.0.connect(&Origin { scheme, ..origin.clone() }).await?.into_stream())
    }
}
