//! Sockets, TLS and framing. The proxy passes bytes on as they arrive and reports them to a [`Sink`].
//!
//! [`serve`] accepts connections. Each is driven by one http1_relay, which uses a sans-I/O machine, such as [`http1`], only to
//! find where messages end. Nothing here knows about ledgers or models.

mod answer;
mod budget;
mod connect;
mod dial;
mod host;
pub mod http1;
mod http1_relay;
mod http2;
mod limits;
mod no_proxy;
mod origin;
mod outbound;
mod pair;
mod parent;
mod peer;
mod platform;
mod route;
mod server;
mod shared;
mod sink;
mod socks;
mod tls;
mod transport;
mod tunnel;

pub use connect::connect;
pub use limits::Limits;
pub use no_proxy::NoProxy;
pub use origin::{Origin, Scheme};
pub use outbound::Outbound;
pub use parent::Parents;
pub use route::Upstream;
pub use server::{Options, serve};
pub use sink::*;
pub use tls::{Authority, Interception, TlsError, Trust};
