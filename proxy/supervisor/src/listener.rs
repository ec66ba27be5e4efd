//! The listening socket, and where it leads.

use std::{
    io::ErrorKind,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream},
    time::Duration,
};

use tapstone_config::{Address, Settings, Sources, Upstream};
use tokio::{
    net::{TcpListener, TcpSocket},
    runtime::{Builder, Runtime},
};

use crate::{
    Error, console,
    error::{Result, failed, usage},
    platform,
};

const BACKLOG: u32 = 4096;
/// A listener on this machine answers at once, while Windows takes seconds to say that there is none.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(100);

pub(crate) struct Listener {
    pub runtime: Runtime,
    pub socket: TcpListener,
    pub address: SocketAddr,
}

impl Listener {
    /// Binds the socket. `if_busy` tells the user what to do about a port that is taken.
    pub fn bind(address: SocketAddr, settings: &Settings, if_busy: &str) -> Result<Self> {
        refuse_exposure(address, settings)?;
        let runtime = Builder::new_multi_thread().thread_name("proxy").enable_all().build()?;
        let listen = || {
            if is_taken_unseen(address) {
                return Err(ErrorKind::AddrInUse.into());
            }
            let _within = runtime.enter();
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(platform::REUSES_ADDRESSES)?;
            socket.bind(address)?;
            socket.listen(BACKLOG)
        };
        match listen() {
            Ok(socket) => Ok(Self { address: socket.local_addr()?, socket, runtime }),
            Err(error) if error.kind() == ErrorKind::AddrInUse => {
                Err(failed(format!("{address} is already in use. {if_busy}")))
            }
            Err(error) => {
                Err(failed(format!("cannot listen on {address}: {error}. Choose another address with --listen")))
            }
        }
    }

    /// Returns the address as a client on this machine would write it.
    pub fn local_address(&self) -> SocketAddr {
        on_this_machine(self.address)
    }
}

/// Returns whether another program listens at `address`, where binding might succeed all the same. That program's other
/// clients would then go unrecorded.
fn is_taken_unseen(address: SocketAddr) -> bool {
    let answers = || TcpStream::connect_timeout(&on_this_machine(address), CONNECT_TIMEOUT).is_ok();
    platform::BINDS_BESIDE_A_WILDCARD && address.port() != 0 && answers()
}

/// Returns the address at which a client on this machine reaches a listener that is bound to `address`.
pub(crate) fn on_this_machine(address: SocketAddr) -> SocketAddr {
    match address {
        SocketAddr::V4(any) if any.ip().is_unspecified() => (Ipv4Addr::LOCALHOST, any.port()).into(),
        SocketAddr::V6(any) if any.ip().is_unspecified() => (Ipv6Addr::LOCALHOST, any.port()).into(),
        address => address,
    }
}

/// Returns the configured upstreams, with Ollama as the default one unless another is named.
pub fn upstreams(settings: &Settings, sources: &Sources, us: SocketAddr) -> Result<Vec<Upstream>> {
    let mut upstreams = settings.upstreams.clone();
    if upstreams.iter().all(|upstream| upstream.name.is_some()) {
        upstreams.insert(0, Upstream { name: None, address: ollama(sources, us)? });
    }
    match upstreams.iter().find(|upstream| upstream.address.leads_to(us)) {
        None => Ok(upstreams),
        Some(Upstream { address, .. }) => usage(format!(
            "the upstream {address} is tapstone's own address, so every request would loop. \
                 Point --upstream at the real server, or choose another --listen"
        )),
    }
}

fn ollama(sources: &Sources, us: SocketAddr) -> Result<Address> {
    let named = sources.variable("OLLAMA_HOST").map(str::parse::<Address>).transpose();
    match named.map_err(|problem| Error::Usage(format!("OLLAMA_HOST: {problem}")))? {
        Some(address) if address.leads_to(us) => {
            console::note(format!(
                "OLLAMA_HOST names tapstone itself, so the upstream is Ollama's default, {}",
                Address::ollama()
            ));
            Ok(Address::ollama())
        }
        named => Ok(named.unwrap_or_else(Address::ollama)),
    }
}

pub(crate) fn refuse_exposure(address: SocketAddr, settings: &Settings) -> Result<()> {
    if !address.ip().to_canonical().is_loopback() && !settings.allow_remote {
        return usage(format!(
            "{address} can be reached from other machines. Add --allow-remote if you mean that, or listen on 127.0.0.1:{}",
            address.port()
        ));
    }
    Ok(())
}
