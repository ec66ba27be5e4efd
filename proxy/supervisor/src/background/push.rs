//! `--push`: keeping a copy of the ledger in a store while recording.

use std::{
    net::SocketAddr,
    path::PathBuf,
    sync::mpsc::{Receiver, RecvTimeoutError},
};

use parking_lot::Mutex;
use tapstone_config::{Listen, Settings, read_text};
use tapstone_export::remote::{self, Access, Keys, Store};
use tapstone_store::Ledger;

use super::{
    alerts::{AlertKind, Alerts},
    health::{TaskState, TaskStates},
};
use crate::{
    Error,
    console::printer::Printer,
    error::Result,
    options::{MAX_PEM_BYTES, proxy_leads_to},
};

/// Opens the store at `url`, with the keys that the settings give. A URL or key that is refused counts as wrong usage.
pub fn open_store(url: &str, settings: &Settings, us: Option<SocketAddr>) -> Result<Store> {
    let identity = settings
        .identity
        .as_ref()
        .map(|path| read_text(path, MAX_PEM_BYTES).map(|text| (path.display().to_string(), text)))
        .transpose()?;
    let keys = Keys::parse(&settings.encrypt_to, identity.as_ref().map(|(name, text)| (&name[..], &text[..])));
    let access = store_access(url, settings, us)?;
    keys.and_then(|keys| Store::open(url, &access, keys)).map_err(|error| match error {
        tapstone_export::Error::Refused(_) => Error::Usage(error.to_string()),
        error => error.into(),
    })
}

/// Returns the root certificates and proxy settings for reaching the store at `url`. `us` is where this process
/// listens, if it does. Another tapstone is recognised by the configured or the default address.
fn store_access(url: &str, settings: &Settings, us: Option<SocketAddr>) -> Result<Access> {
    let mut access = Access::default();
    if !url.trim().starts_with("s3://") {
        return Ok(access);
    }
    let variable = |name: &str| Some(std::env::var(name).ok()?.trim().to_owned()).filter(|value| !value.is_empty());
    for path in variable("AWS_CA_BUNDLE").map(PathBuf::from).iter().chain(&settings.upstream_ca) {
        access.roots.push((path.display().to_string(), read_text(path, MAX_PEM_BYTES)?));
    }
    let ours = [us, Some(settings.listen.unwrap_or(Listen::DEFAULT).0)];
    let is_ours =
        |name: &str| variable(name).is_some_and(|url| ours.iter().flatten().any(|&us| proxy_leads_to(&url, us)));
    access.is_http_proxy_ours = ["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"].into_iter().any(is_ours);
    access.is_https_proxy_ours = ["https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"].into_iter().any(is_ours);
    Ok(access)
}

/// Pushes at intervals until the run stops. Returns whether the last push succeeded.
pub(super) fn keep_pushing(
    settings: &Settings,
    store: &Mutex<Store>,
    run: &tapstone_recorder::Handle,
    alerts: &Alerts,
    stop: &Receiver<()>,
    notes: &Printer,
    task_states: &TaskStates,
) -> bool {
    let mut pushed_at = None;
    let mut was_working = None;
    loop {
        let is_last = stop.recv_timeout(settings.push_every) != Err(RecvTimeoutError::Timeout);
        // Other processes erase and append too, which shows only in the files.
        let size = Ledger::open(&settings.ledger).and_then(|ledger| ledger.bytes_on_disk()).ok();
        let state = size.map(|size| (run.health().commits, size));
        if state.is_some() && state == pushed_at && !is_last {
            continue;
        }
        let outcome = push(settings, &store.lock(), run).and_then(|pushed| match pushed.unfinished() {
            Some(problem) if pushed.keeps_erased => Err(crate::error::failed(problem)),
            _ => Ok(pushed),
        });
        if let Err(error) = &outcome {
            alerts.raise(AlertKind::PushFailing, error);
        }
        task_states.set("push", if outcome.is_ok() { TaskState::Working } else { TaskState::Failing });
        pushed_at = state.filter(|_| outcome.is_ok());
        let has_changed = was_working != Some(outcome.is_ok());
        was_working = Some(outcome.is_ok());
        if has_changed || is_last {
            notes.note(match outcome {
                Ok(pushed) => format!("pushed to {}", pushed.url),
                Err(error) if is_last => format!("the last push failed: {error}"),
                Err(error) => format!("warning: cannot push, and will keep trying: {error}"),
            });
        }
        if is_last {
            return was_working == Some(true);
        }
    }
}

fn push(settings: &Settings, store: &Store, run: &tapstone_recorder::Handle) -> Result<remote::Pushed> {
    // In format 1, an open pack can only be sent whole, again and again.
    if Ledger::open(&settings.ledger)?.format() == 1 {
        run.roll()?;
    }
    Ok(remote::push(&settings.ledger, store)?)
}
