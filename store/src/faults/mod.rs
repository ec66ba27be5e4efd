//! For tests: fails any step that [`crate::disk`] takes, and shows what a power cut before it could leave.

mod simulated_disk;
mod tests;

use std::{cell::RefCell, io, path::Path};

type Hook = Box<dyn FnMut(&str, &Path) -> io::Result<()>>;

thread_local! {
    static HOOK: RefCell<Option<Hook>> = const { RefCell::new(None) };
}

/// The hook is not told of the steps that it takes itself.
pub(crate) fn before(action: &str, path: &Path) -> io::Result<()> {
    let Some(mut hook) = HOOK.take() else { return Ok(()) };
    let outcome = hook(action, path);
    HOOK.set(Some(hook));
    outcome
}

fn with_hook(hook: impl FnMut(&str, &Path) -> io::Result<()> + 'static, work: impl FnOnce()) {
    HOOK.set(Some(Box::new(hook)));
    work();
    HOOK.set(None);
}
