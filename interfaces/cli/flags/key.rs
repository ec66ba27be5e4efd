//! `--key`, which names the key to sign with.

use std::path::PathBuf;

use tapstone_export::Key;

#[derive(clap::Args)]
pub struct KeyFlag {
    /// Your OpenSSH Ed25519 key; its .pub file if an agent holds it [default: ~/.ssh/id_ed25519]
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
}

impl KeyFlag {
    pub fn is_given(&self) -> bool {
        self.key.is_some()
    }

    pub fn read(&self) -> Key {
        Key(self.key.clone().unwrap_or_else(|| std::env::home_dir().unwrap_or_default().join(".ssh/id_ed25519")))
    }
}
