//! An HTTP proxy that passes bytes on unaltered as they arrive, and reports them to a [`Sink`].
//!
//! [`serve`] accepts connections as its [`Options`] say, and relays each as HTTP/1, HTTP/2 or a tunnel. Parsers that do
//! no I/O, such as [`http1`], only find where messages end. For each exchange the sink receives an [`Opening`] and
//! returns a [`Tap`], which gets a [`Report`] of all bytes before they are passed on.
//!
//! A request goes to an [`Origin`], which is either a configured [`Upstream`] or the one that the request names, and
//! may pass through [`ParentProxies`]. [`Trust`] verifies origins' certificates, and [`Interception`] decrypts tunnels with
//! the local [`Authority`]. Nothing here knows about ledgers or models.

mod answer;
mod budget;
mod connect;
mod context;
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
pub use parent::ParentProxies;
pub use route::Upstream;
pub use server::{Options, serve};
pub use sink::*;
pub use tls::{Authority, Interception, TlsError, Trust};
