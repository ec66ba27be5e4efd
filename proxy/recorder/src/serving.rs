//! The proxy, joined to the recorder.
//!
//! Generic code is compiled where it is used, and the program's own crate is optimised less than this one. So nothing
//! here is generic.

use std::{io, pin::Pin};

use tapstone_relay::Options;
use tokio::net::TcpListener;

use crate::Sink;

type Task<'a, T> = Pin<Box<dyn Future<Output = T> + 'a>>;

impl Sink {
    /// [`tapstone_relay::serve`] with this sink.
    #[inline(never)]
    pub fn serve<'a>(self, listener: TcpListener, options: Options, stop: Task<'a, ()>) -> Task<'a, io::Result<()>> {
        Box::pin(tapstone_relay::serve(listener, options, self, stop))
    }
}
