//! Opening the certificate authority with which HTTPS is intercepted.

use tapstone_config::Settings;
use tapstone_relay::Authority;

use crate::error::{Result, usage};

pub fn open(settings: &Settings) -> Result<Authority> {
    let Some(folder) = &settings.ca_dir else {
        return usage("there is no home folder to keep the CA in; name one with --ca-dir");
    };
    if std::path::absolute(folder)?.starts_with(std::path::absolute(&settings.ledger)?) {
        return usage(format!(
            "the CA's key would be inside the ledger, at {}; name another folder with --ca-dir",
            folder.display()
        ));
    }
    Ok(Authority::open(folder)?)
}
