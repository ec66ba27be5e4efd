//! A minimal SSH agent client, which can look for a key and sign with it.

use std::io::{self, Read, Write};

use crate::platform::connect_to_agent;

const LIST_KEYS: u8 = 11;
const KEYS: u8 = 12;
const SIGN: u8 = 13;
const SIGNATURE: u8 = 14;
const ALGORITHM: &[u8] = b"ssh-ed25519";
/// OpenSSH's own limit.
const MAX_REPLY_BYTES: u32 = 256 << 10;

/// Joins `parts`, each preceded by its length, as the SSH protocol encodes strings.
fn length_prefixed(parts: &[&[u8]]) -> Vec<u8> {
    parts.iter().flat_map(|part| (part.len() as u32).to_be_bytes().into_iter().chain(part.iter().copied())).collect()
}

fn request(message_type: u8, arguments: &[u8], expected: u8) -> io::Result<Vec<u8>> {
    let mut agent = connect_to_agent()?;
    agent.write_all(&length_prefixed(&[&[&[message_type], arguments].concat()]))?;
    let mut length = [0; 4];
    agent.read_exact(&mut length)?;
    let mut reply = Vec::new();
    agent.take(u32::from_be_bytes(length).min(MAX_REPLY_BYTES).into()).read_to_end(&mut reply)?;
    if reply.first() == Some(&expected) { Ok(reply) } else { Err(io::Error::other("the agent refused")) }
}

pub(crate) fn require_key(key: &[u8; 32]) -> io::Result<()> {
    let listed = memchr::memmem::find(&request(LIST_KEYS, &[], KEYS)?, &length_prefixed(&[ALGORITHM, key]));
    listed.map(drop).ok_or_else(|| io::Error::other("the agent does not hold it"))
}

/// Returns the agent's signature of `message`. The caller must verify it.
pub(crate) fn sign(key: &[u8; 32], message: &[u8]) -> io::Result<Vec<u8>> {
    let no_flags = [0; 4];
    let arguments = [&length_prefixed(&[&length_prefixed(&[ALGORITHM, key]), message])[..], &no_flags].concat();
    let reply = request(SIGN, &arguments, SIGNATURE)?;
    reply
        .last_chunk::<64>()
        .map(|signature| signature.to_vec())
        .ok_or_else(|| io::Error::other("the agent's answer is cut"))
}
