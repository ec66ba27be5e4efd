//! The flags that say what counts as a secret.

use std::path::PathBuf;

use tapstone_adapters::{
    secrets::{Dotenv, Scanner},
    terminal,
};
use tapstone_config::read_text;
use tapstone_supervisor::console;

use crate::exit::{Result, usage};

const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(clap::Args)]
pub struct SecretFlags {
    /// Also look for the secret values in this .env file
    #[arg(long, value_name = "FILE")]
    secrets_from: Vec<PathBuf>,
    /// Ignore a false alarm, by the 8 digits that are shown in its brackets
    #[arg(long, value_name = "FINGERPRINT", value_delimiter = ',')]
    not_secret: Vec<String>,
}

impl SecretFlags {
    pub fn names_a_file(&self) -> bool {
        !self.secrets_from.is_empty()
    }

    /// Returns a scanner if `--secrets-from` is given or `is_set` is true. `flag` names the command's own switch for
    /// secrets, and `is_set` is its value.
    pub fn scanner(&self, flag: &str, is_set: bool) -> Result<Option<Scanner>> {
        if !is_set && !self.names_a_file() {
            return if self.not_secret.is_empty() { Ok(None) } else { usage(format!("--not-secret needs {flag}")) };
        }
        let mut scanner = Scanner::default();
        for path in &self.secrets_from {
            let Dotenv { secret_count, settings, unread_lines, .. } =
                scanner.add_dotenv(&read_text(path, MAX_FILE_BYTES)?);
            if let Some(first) = unread_lines.first() {
                let lines = terminal::count(unread_lines.len() as u64, "line");
                console::warn(format!(
                    "{}: {lines} not looked for, first line {first}; write each as NAME=value",
                    path.display()
                ));
            }
            if !settings.is_empty() {
                let names = terminal::shortened(&settings.join(", "), 300);
                console::note(format!(
                    "these values are too short or look like settings, so they are not found or masked: {names}"
                ));
            }
            if secret_count == 0 {
                return usage(format!("{} has no secret to look for; write each as NAME=value", path.display()));
            }
        }
        for fingerprint in &self.not_secret {
            if !scanner.allow(fingerprint) {
                return usage("--not-secret takes the 8 digits that `tapstone search --secrets` shows in brackets");
            }
        }
        Ok(Some(scanner))
    }
}
