//! Reads the keys that `--signer` names.

use std::path::Path;

use tapstone_verify::Signer;

use crate::exit::{Result, usage};

const MAX_FILE_BYTES: u64 = 16 << 20;

/// Returns the signers in `given`, where each value is a key, a fingerprint, or the name of a file of them.
pub fn read(given: &[String]) -> Result<Vec<Signer>> {
    let mut signers = Vec::new();
    for value in given {
        let is_literal = value.trim_start().starts_with("SHA256:") || value.contains("ssh-ed25519 ");
        let text =
            if is_literal { value.clone() } else { tapstone_config::read_text(Path::new(value), MAX_FILE_BYTES)? };
        match Signer::read_all(&text) {
            Ok(named) => signers.extend(named),
            Err(problem) => return usage(format!("--signer {value}: {problem}; give a .pub or allowed-signers file")),
        }
    }
    Ok(signers)
}
