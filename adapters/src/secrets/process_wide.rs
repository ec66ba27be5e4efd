//! Which secrets this process masks in what it shows.

use std::sync::OnceLock;

use super::Redactor;

static REDACTOR: OnceLock<Redactor> = OnceLock::new();

/// Returns the redactor that each newly opened ledger starts with.
pub fn redactor() -> &'static Redactor {
    REDACTOR.get_or_init(Redactor::default)
}

/// Turns masking off for this process. It must be called before anything is read.
pub fn reveal_secrets() {
    REDACTOR.get_or_init(Redactor::revealing);
}
