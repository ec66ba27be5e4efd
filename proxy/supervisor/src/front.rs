//! How `doctor` tells `tapstone ollama` from Ollama itself.
//!
//! HTTP cannot tell them apart, since every request is passed on and recorded, and the ledger may be another account's.
//! `tapstone ollama` therefore answers one question over UDP, on loopback, at the port number that it listens on.

use std::{
    net::{Ipv4Addr, SocketAddr, UdpSocket},
    path::{Path, PathBuf},
    time::Duration,
};

use serde::{Deserialize, Serialize};
use tapstone_config::{Address, Settings, Upstream};

use crate::listener::on_this_machine;

const QUESTION: &[u8] = b"tapstone ollama?";
const MAX_ANSWER_BYTES: usize = 8 << 10;
const TIMEOUT: Duration = Duration::from_secs(1);

/// A running `tapstone ollama`.
#[derive(Deserialize, Serialize)]
pub struct Front {
    pub listen: SocketAddr,
    ollama_port: u16,
    pub ledger: PathBuf,
}

impl Front {
    pub(crate) fn new(listen: SocketAddr, ollama_port: u16, ledger: &Path) -> Self {
        Self { listen, ollama_port, ledger: std::path::absolute(ledger).unwrap_or_else(|_| ledger.into()) }
    }

    /// Finds the `tapstone ollama` that listens on `port` of some address of this machine.
    pub fn at(port: u16) -> Option<Self> {
        let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).ok()?;
        socket.connect((Ipv4Addr::LOCALHOST, port)).ok()?;
        socket.set_read_timeout(Some(TIMEOUT)).ok()?;
        socket.send(QUESTION).ok()?;
        let mut answer = [0; MAX_ANSWER_BYTES];
        let length = socket.recv(&mut answer).ok()?;
        serde_json::from_slice(&answer[..length]).ok()
    }

    /// Answers on a thread until the process ends. Recording does not depend on the answers, so a failure is ignored.
    pub(crate) fn answer_questions(&self) {
        let Ok(socket) = UdpSocket::bind((Ipv4Addr::LOCALHOST, self.listen.port())) else { return };
        let Ok(answer) = serde_json::to_vec(self) else { return };
        let _ = std::thread::Builder::new().name("front".into()).spawn(move || {
            let mut asked = [0; QUESTION.len()];
            while let Ok((length, asker)) = socket.recv_from(&mut asked) {
                if &asked[..length] == QUESTION {
                    let _ = socket.send_to(&answer, asker);
                }
            }
        });
    }

    pub fn local_address(&self) -> SocketAddr {
        on_this_machine(self.listen)
    }

    /// Returns the Ollama behind this front, and then the named upstreams of `settings`.
    pub fn upstreams(&self, settings: &Settings) -> Vec<Upstream> {
        let ollama = Upstream { name: None, address: Address { port: self.ollama_port, ..Address::ollama() } };
        let named = settings.upstreams.iter().filter(|upstream| upstream.name.is_some());
        [ollama].into_iter().chain(named.cloned()).collect()
    }
}
