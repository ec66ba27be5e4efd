//! The two questions that we ask of an SSH agent.

use std::io::{self, Read, Write};

use crate::platform::connect_to_agent;

const LIST_KEYS: u8 = 11;
const KEYS: u8 = 12;
const SIGN: u8 = 13;
const SIGNATURE: u8 = 14;
const ALGORITHM: &[u8] = b"ssh-ed25519";
/// OpenSSH's own limit.
const MAX_ANSWER_BYTES: u32 = 256 << 10;

/// Each with its length before it.
fn strings(parts: &[&[u8]]) -> Vec<u8> {
    parts.iter().flat_map(|part| (part.len() as u32).to_be_bytes().into_iter().chain(part.iter().copied())).collect()
}

fn ask(question: u8, arguments: &[u8], expected: u8) -> io::Result<Vec<u8>> {
    let mut agent = connect_to_agent()?;
    agent.write_all(&strings(&[&[&[question], arguments].concat()]))?;
    let mut length = [0; 4];
    agent.read_exact(&mut length)?;
    let mut answer = Vec::new();
    agent.take(u32::from_be_bytes(length).min(MAX_ANSWER_BYTES).into()).read_to_end(&mut answer)?;
    if answer.first() == Some(&expected) { Ok(answer) } else { Err(io::Error::other("the agent refused")) }
}

pub(crate) fn require_key(key: &[u8; 32]) -> io::Result<()> {
    let listed = memchr::memmem::find(&ask(LIST_KEYS, &[], KEYS)?, &strings(&[ALGORITHM, key]));
    listed.map(drop).ok_or_else(|| io::Error::other("the agent does not hold it"))
}

/// The caller checks the signature.
pub(crate) fn sign(key: &[u8; 32], message: &[u8]) -> io::Result<Vec<u8>> {
    let no_flags = [0; 4];
    let arguments = [&strings(&[&strings(&[ALGORITHM, key]), message])[..], &no_flags].concat();
    let answer = ask(SIGN, &arguments, SIGNATURE)?;
    answer
        .last_chunk::<64>()
        .map(|signature| signature.to_vec())
        .ok_or_else(|| io::Error::other("the agent's answer is cut"))
}
