//! The keys that `--signer` names.

use std::path::Path;

use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use tapstone_verify::Signer;

use crate::exit::{Result, usage};

pub fn read(given: &[String]) -> Result<Vec<Signer>> {
    let mut signers = Vec::new();
    for value in given {
        let is_literal = value.trim_start().starts_with("SHA256:") || value.contains("ssh-ed25519 ");
        let text = if is_literal { value.clone() } else { tapstone_config::read_text(Path::new(value), 16 << 20)? };
        let before = signers.len();
        signers.extend(text.split(['\n', '\r']).filter(|line| !line.trim_start().starts_with('#')).filter_map(signer));
        if signers.len() == before {
            return usage(format!(
                "--signer {value}: there is no valid Ed25519 key or SHA256: fingerprint in it; give a .pub or allowed-signers file"
            ));
        }
    }
    Ok(signers)
}

/// A fingerprint, a public key, or a line of ssh-keygen's allowed signers with its options applied.
fn signer(line: &str) -> Option<Signer> {
    let words: Vec<&str> = line.split_whitespace().collect();
    let Some(at) = words.iter().position(|word| *word == "ssh-ed25519") else {
        return Signer::new(words.iter().find(|word| word.starts_with("SHA256:"))?, Vec::new());
    };
    let options = words[at.min(1)..at].concat().to_ascii_lowercase();
    let option = |name: &str| options.split_once(&format!("{name}=\"")).and_then(|(_, rest)| rest.split('"').next());
    let time = |text: &str| {
        let zone = if text.ends_with('z') { TimeZone::UTC } else { TimeZone::system() };
        zone.to_timestamp(DateTime::strptime("%Y%m%d%H%M%S", format!("{:0<14}", text.trim_end_matches('z'))).ok()?).ok()
    };
    let is_valid = option("valid-after").is_none_or(|from| time(from).is_some_and(|from| from <= Timestamp::now()))
        && option("valid-before").is_none_or(|until| time(until).is_some_and(|until| until >= Timestamp::now()));
    let namespaces = option("namespaces").into_iter().flat_map(|names| names.split(',')).map(Into::into).collect();
    Signer::new(&words.get(at..at + 2)?.join(" "), namespaces)
        .filter(|_| is_valid && !options.contains("cert-authority"))
}
