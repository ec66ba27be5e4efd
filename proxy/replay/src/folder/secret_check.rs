//! The check for secrets before a file is written.

use std::path::Path;

use tapstone_adapters::{
    credentials::STAND_IN,
    secrets::{Scanner, Secret},
};

use super::{comments, context::FolderContext, reply::Reply};
use crate::matching::ParsedRequest;

/// Returns why a file with this request and answer must not be written, if it would hold a secret. `credentials` are
/// values that are already known to be secret.
pub(super) fn refusal<'a>(
    context: &FolderContext,
    request: &ParsedRequest,
    reply: &Reply,
    credentials: impl Iterator<Item = &'a str>,
) -> Option<String> {
    let mut scanner = context.setup.scanner.clone();
    for value in credentials {
        scanner.add_value("a credential of this run", value);
    }
    let asked = format!("{}\n{}\n{}", request.path, request.query, request.body.value);
    let head: String = reply.headers.iter().map(|(name, value)| format!("{name}: {value}\n")).collect();
    // A model streams a key a few characters at a time, so the assembled answer is searched too.
    let assembled = reply.call(request).as_ref().and_then(comments::answer).unwrap_or_default();
    let places = [
        ("request", asked.as_bytes()),
        ("answer", assembled.as_bytes()),
        ("answer", &reply.body),
        ("answer's headers", head.as_bytes()),
    ];
    let (place, secret) = places.into_iter().find_map(|(place, text)| Some((place, first_in(&scanner, text)?)))?;
    let found =
        format!("{} was not recorded, since its {place} holds a secret: {} {secret}", request.name(), secret.name());
    Some(format!(
        "{}. {}",
        scanner.mask(&found).replace(secret.value(), "***"),
        advice(&secret, &context.settings_file())
    ))
}

fn first_in(scanner: &Scanner, text: &[u8]) -> Option<Secret> {
    scanner.find(text).into_iter().find(|secret| !secret.value().contains(STAND_IN))
}

fn advice(secret: &Secret, settings: &Path) -> String {
    let fix = "Have the test use a value that is plainly made up";
    match secret.fingerprint() {
        Some(digits) => format!("{fix} or, if this is none, add not-secret = [\"{digits}\"] to {}", settings.display()),
        None => fix.into(),
    }
}
