//! The proxy's way of reaching origins, for a server that relays by other means.

use std::{net::SocketAddr, sync::Arc};

use tokio::io::{AsyncRead, AsyncWrite};

use crate::{Failure, Origin, Parents, Scheme, Trust, dial::Dialer};

pub struct Outbound(Dialer);

impl Outbound {
    /// A connection that would lead back to `listener` is refused.
    pub fn new(trust: Trust, parents: Parents, listener: SocketAddr) -> Self {
        Self(Dialer { listener, trust, parents: Arc::new(parents) })
    }

    /// A stream to the origin itself, through a parent's tunnel if need be. For HTTPS it is verified and decrypted.
    pub async fn connect(
        &self,
        origin: &Origin,
    ) -> Result<impl AsyncRead + AsyncWrite + Unpin + Send + use<>, Failure> {
        let needs_tunnel = origin.scheme == Scheme::Http && self.0.parents.of(origin)?.is_some();
        let scheme = if needs_tunnel { Scheme::Tcp } else { origin.scheme };
        Ok(self.0.connect(&Origin { scheme, ..origin.clone() }).await?.into_stream())
    }
}
