//! HTTP/2 inside an intercepted tunnel: one connection to the origin for the client's one, and a stream for each stream.
//!
//! This uses h2, the engine inside hyper, directly: hyper would drop interim responses and reset codes.

mod stream;
mod text;

use std::{future::poll_fn, pin::pin, sync::Arc, time::Duration};

use h2::Reason;
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};

use crate::{Origin, Sink, peer::Peer, server::Shared};

/// With the windows below, these bound what one connection can buffer.
const MAX_STREAMS: u32 = 256;
const STREAM_WINDOW: u32 = 1 << 20;
const CONNECTION_WINDOW: u32 = 8 << 20;
const SEND_BUFFER: usize = 64 << 10;
const LONGEST_GOODBYE: Duration = Duration::from_secs(5);

pub(crate) async fn relay<S: Sink>(shared: Arc<Shared<S>>, origin: Arc<Origin>, client: Peer, far: Peer) {
    let (certificate, max_head) = (far.certificate, u32::try_from(shared.limits.max_head).unwrap_or(u32::MAX));
    let (mut as_client, mut as_server) = (h2::client::Builder::new(), h2::server::Builder::new());
    as_client.initial_window_size(STREAM_WINDOW).initial_connection_window_size(CONNECTION_WINDOW);
    as_client.max_header_list_size(max_head).max_send_buffer_size(SEND_BUFFER).enable_push(false);
    as_server.initial_window_size(STREAM_WINDOW).initial_connection_window_size(CONNECTION_WINDOW);
    as_server.max_header_list_size(max_head).max_send_buffer_size(SEND_BUFFER).max_concurrent_streams(MAX_STREAMS);
    let handshakes =
        async { tokio::try_join!(as_client.handshake(far.into_stream()), as_server.handshake(client.into_stream())) };
    let Ok(Ok(((sender, upstream), mut downstream))) = timeout(shared.limits.head_timeout, handshakes).await else {
        return;
    };

    let (mut streams, mut upstream, mut upstream_open, mut closing) = (JoinSet::new(), pin!(upstream), true, false);
    loop {
        tokio::select! {
            accepted = downstream.accept() => match accepted {
                Some(Ok((request, respond))) => {
                    let route = stream::Route { origin: origin.clone(), certificate, sender: sender.clone() };
                    streams.spawn(stream::relay(shared.clone(), route, request, respond));
                }
                _ => break,
            },
            _ = &mut upstream, if upstream_open => upstream_open = false,
            Some(_) = streams.join_next() => {}
            () = sleep(if closing { LONGEST_GOODBYE } else { shared.limits.idle_timeout }), if streams.is_empty() => {
                downstream.abrupt_shutdown(Reason::NO_ERROR);
                let _ = timeout(LONGEST_GOODBYE, poll_fn(|cx| downstream.poll_closed(cx))).await;
                break;
            }
        }
        // The client learns that the origin will take no more requests, and opens another connection.
        if !closing && (!upstream_open || sender.clone().ready().await.is_err()) {
            closing = true;
            downstream.graceful_shutdown();
        }
    }

    // Each stream now finds its client gone, records that, and resets its twin, which the origin must still get to hear.
    drop((downstream, sender));
    let ended = async { while streams.join_next().await.is_some() {} };
    let told = async {
        if upstream_open {
            let _ = timeout(LONGEST_GOODBYE, upstream).await;
        }
    };
    tokio::join!(ended, told);
}
