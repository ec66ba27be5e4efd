//! The thread that seals finished files.

use std::sync::mpsc::Receiver;

use crate::{Notice, Shared};

pub(crate) fn seal_when_told(shared: &Shared, finished_files: Receiver<()>) {
    // Compressing can wait for idle time; traffic cannot. Elsewhere this call would slow the whole process.
    #[cfg(target_os = "linux")]
    let _ = rustix::process::setpriority_process(None, 19);
    for () in finished_files {
        if let Err(error) = tapstone_store::seal(&shared.ledger, &|| !shared.queue.is_closed()) {
            (shared.notify)(Notice::Warning(format!("{error}. The file stays uncompressed for now")));
        }
    }
}
