//! Sockets and framing. The proxy passes bytes on as they arrive and reports them to a [`Sink`].
//!
//! [`serve`] accepts connections. Each is driven by one relay, which uses the sans-I/O machines in [`http1`] only to
//! find where messages end. Nothing here knows about ledgers or models.

mod answer;
mod dial;
pub mod http1;
mod origin;
mod peer;
mod relay;
mod route;
mod server;
mod sink;
mod tunnel;

pub use origin::{Origin, Scheme};
pub use route::Upstream;
pub use server::{Limits, Options, serve};
pub use sink::*;
