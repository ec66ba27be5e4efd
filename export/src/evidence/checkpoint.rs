//! Signing checkpoints.
//!
//! A signed note needs a plain Ed25519 signature, which `ssh-keygen` cannot make. A key without a passphrase is
//! therefore read here, and any other key is left to the SSH agent, so that tapstone never handles a passphrase.

use std::{fs::File, io::Read, ops::Range, path::PathBuf};

use ring::signature::Ed25519KeyPair;
use ssh_key::{PrivateKey, PublicKey};
use tapstone_analysis::Reader;
use tapstone_core::{Anchor, Id};
use tapstone_verify::tlog::{Checkpoint, Unsigned};

use super::ssh_agent;
use crate::{
    Error, Key,
    error::{at, refuse},
};

const MAX_KEY_BYTES: u64 = 64 << 10;

/// A key that is ready to sign checkpoints.
pub struct CheckpointSigner {
    path: PathBuf,
    public: [u8; 32],
    /// `None` if an agent must sign.
    private: Option<Ed25519KeyPair>,
    /// The last checkpoint signed, which the next one must extend.
    last: Option<Checkpoint>,
}

fn root_at(reader: &mut Reader, size: u64) -> Result<Id, Error> {
    Ok(tapstone_analysis::subtree_roots(reader, &[Range { start: 0, end: size }])?[0])
}

/// Fails unless the ledger still begins with the records of `checkpoint`.
pub(crate) fn require_ledger_extends(reader: &mut Reader, checkpoint: &Checkpoint) -> Result<(), Error> {
    let size = checkpoint.size();
    if reader.ledger_id()? != checkpoint.ledger() {
        refuse(format!("the checkpoint is of another ledger, {}; name that one with --ledger", checkpoint.ledger()))
    } else if reader.head().is_none_or(|head| head.seq < size) {
        refuse(format!(
            "a checkpoint has {size} records, and the ledger has fewer: it was cut short, or is an old copy"
        ))
    } else if root_at(reader, size)? != checkpoint.root() {
        refuse(format!("the first {size} records are not those of the checkpoint: the ledger was rewritten"))
    } else {
        Ok(())
    }
}

impl CheckpointSigner {
    /// Loads the key. Fails early if neither the key file nor an agent can sign with it.
    pub fn open(Key(path): &Key) -> Result<Self, Error> {
        let shown = path.display();
        let make_one = "make one with `ssh-keygen -t ed25519`";
        if !path.exists() {
            return refuse(format!("there is no key at {shown}; name another, or {make_one}"));
        }
        let mut bytes = Vec::new();
        File::open(path).and_then(|file| file.take(MAX_KEY_BYTES).read_to_end(&mut bytes)).map_err(at(path))?;
        let text = String::from_utf8_lossy(&bytes);
        let text = text.trim_start_matches('\u{feff}').trim();
        let private = PrivateKey::from_openssh(text).ok();
        let public = private.as_ref().map(PublicKey::from).or_else(|| PublicKey::from_openssh(text).ok());
        let Some(public) = public.and_then(|key| Some(key.key_data().ed25519()?.0)) else {
            return refuse(format!("{shown} is not an OpenSSH Ed25519 key in UTF-8; {make_one}"));
        };
        let seed = private.as_ref().and_then(|key| key.key_data().ed25519()).map(|pair| pair.private.as_ref());
        let private = seed.and_then(|seed| Ed25519KeyPair::from_seed_and_public_key(seed, &public).ok());
        let signer = Self { path: path.clone(), public, private, last: None };
        if signer.private.is_none() {
            ssh_agent::require_key(&public).or_else(|error| signer.agent_failure(&error))?;
        }
        Ok(signer)
    }

    fn agent_failure<T>(&self, error: &std::io::Error) -> Result<T, Error> {
        let path = self.path.display();
        refuse(format!(
            "{path} is a public key or has a passphrase, so an agent must sign: {error}; load the key with `ssh-add`"
        ))
    }

    /// Signs the records up to `head`. The records not yet in the Merkle tree must form an unbroken chain.
    pub fn sign(&mut self, reader: &mut Reader, head: Anchor) -> Result<Checkpoint, Error> {
        if let Some(last) = &self.last {
            require_ledger_extends(reader, last)?;
        }
        let size = head.seq;
        let root = tapstone_analysis::root_up_to(reader, head)?;
        let Some(unsigned) = Unsigned::new(&reader.ledger_id()?, self.public, size, root) else {
            return refuse("the first record does not name the ledger; run `tapstone verify`");
        };
        let text = unsigned.text();
        let signature = match &self.private {
            Some(key) => key.sign(text.as_bytes()).as_ref().to_vec(),
            None => ssh_agent::sign(&self.public, text.as_bytes()).or_else(|error| self.agent_failure(&error))?,
        };
        let checkpoint =
            unsigned.signed(signature).or_else(|_| refuse("the key gave a signature that is not valid"))?;
        Ok(self.last.insert(checkpoint).clone())
    }
}
