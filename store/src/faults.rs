//! A hook through which tests can observe or fail each file operation of [`crate::disk`].

use std::{cell::RefCell, io, path::Path};

type Hook = Box<dyn FnMut(&str, &Path) -> io::Result<()>>;

thread_local! {
    static HOOK: RefCell<Option<Hook>> = const { RefCell::new(None) };
}

/// Calls this thread's hook, if there is one. The hook is not called for file operations that it makes itself.
pub(crate) fn before(action: &str, path: &Path) -> io::Result<()> {
    let Some(mut hook) = HOOK.take() else { return Ok(()) };
    let outcome = hook(action, path);
    HOOK.set(Some(hook));
    outcome
}

pub(crate) fn with_hook(hook: impl FnMut(&str, &Path) -> io::Result<()> + 'static, work: impl FnOnce()) {
    HOOK.set(Some(Box::new(hook)));
    work();
    HOOK.set(None);
}
