//! The listener, which accepts connections within the limits and shuts down gracefully.

use std::{
    io,
    pin::pin,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::{
    net::TcpListener,
    task::JoinSet,
    time::{Instant, sleep},
};

use crate::{
    Interception, ParentProxies, Scheme, Sink, Trust, Upstream, budget::HeadBudget, context::ServerContext,
    dial::Dialer, host::HostGuard, http1_relay::Http1Relay, limits::Limits, peer::Peer, route::Router,
};

/// How many connections past the limit are accepted at once, only to be refused.
const MAX_REFUSALS: usize = 80;
/// How many of the refused connections get the longer timeout to send a request, which is then recorded.
const MAX_SLOW_REFUSALS: usize = 16;
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(1);
const BUSY_REFUSAL_TIMEOUT: Duration = Duration::from_millis(20);

pub struct Options {
    pub upstreams: Vec<Upstream>,
    pub limits: Limits,
    /// The token that forward proxying requires, if any.
    pub token: Option<String>,
    /// Lower-case `Host` names to accept, besides local ones. Each may hold `*`.
    pub allowed_hosts: Vec<String>,
    /// Clients were given both our base URL and our proxy variables, so asking the proxy for itself is no mistake.
    pub is_also_base_url: bool,
    /// We stand in the place of a default upstream that listens on a private port. Its exchanges are reported under the
    /// address that each client used, and we guard it against DNS rebinding.
    pub is_in_front: bool,
    /// Clients do not know that they use a proxy, so a server that is down gets them a reset and not a 502.
    pub resets_when_unreachable: bool,
    pub trust: Trust,
    pub parents: ParentProxies,
    pub interception: Option<Interception>,
}

/// Proxies until `stop` completes. When this returns, every tap has been dropped.
pub async fn serve<S: Sink>(listener: TcpListener, options: Options, sink: S, stop: impl Future) -> io::Result<()> {
    let address = listener.local_addr()?;
    let Options {
        upstreams,
        limits,
        token,
        allowed_hosts,
        is_also_base_url,
        is_in_front,
        resets_when_unreachable,
        trust,
        mut parents,
        interception,
    } = options;
    let named = upstreams.iter().map(|upstream| &*upstream.origin);
    parents.direct.extend(named.filter(|origin| origin.is_loopback() && origin.scheme == Scheme::Http).cloned());
    let parents = Arc::new(parents);
    let context = Arc::new(ServerContext {
        // One head within `max_head` always fits, in each direction.
        head_budget: HeadBudget::new(sink.memory_for_heads().max(limits.max_head.saturating_mul(2))),
        sink,
        router: Router {
            upstreams,
            token,
            hosts: HostGuard::new(&allowed_hosts),
            is_in_front,
            is_also_base_url,
            parents: parents.clone(),
            listener: address,
        },
        dialer: Dialer { listener: address, trust, parents },
        interception,
        resets_when_unreachable,
        warned: Mutex::default(),
        limits,
        stopping: AtomicBool::new(false),
        busy: Arc::default(),
    });
    let mut connections = JoinSet::new();
    let mut stop = pin!(stop);
    let mut warned = false;
    let mut refusals = JoinSet::new();
    loop {
        let has_room = connections.len() < context.limits.max_connections;
        tokio::select! {
            biased;
            _ = &mut stop => break,
            Some(_) = connections.join_next() => {}
            Some(_) = refusals.join_next() => {}
            accepted = listener.accept(), if has_room || refusals.len() < MAX_REFUSALS => match accepted {
                Ok((client, from)) => {
                    let timeout =
                        if refusals.len() < MAX_SLOW_REFUSALS { REFUSAL_TIMEOUT } else { BUSY_REFUSAL_TIMEOUT };
                    let (tasks, over_limit) =
                        if has_room { (&mut connections, None) } else { (&mut refusals, Some(timeout)) };
                    tasks.spawn(Http1Relay::new(context.clone(), Peer::new(client), from.ip(), over_limit).run());
                    warned = false;
                }
                // Usually no file descriptors are left. The client waits in the backlog until some are.
                Err(error) => {
                    if !warned {
                        warned = true;
                        context.sink.warn(format!("cannot accept a connection: {error}; trying again"));
                    }
                    sleep(Duration::from_millis(50)).await;
                }
            },
        }
    }
    drop(listener);
    context.stopping.store(true, Relaxed);
    let deadline = Instant::now() + context.limits.grace;
    loop {
        // Sleeping first lets connections see what has already arrived.
        sleep(Duration::from_millis(2)).await;
        if context.busy.load(Relaxed) == 0 || Instant::now() >= deadline {
            break;
        }
    }
    connections.shutdown().await;
    refusals.shutdown().await;
    Ok(())
}
