//! The sealer thread, which seals finished files and merges small ones, including those of earlier runs.

use std::{
    cell::OnceCell,
    sync::mpsc::{Receiver, RecvTimeoutError},
    time::{Duration, Instant},
};

use crate::{Notice, context::RunContext, platform};

/// How long a stop waits for the work that was due at the start, which short runs would otherwise never finish.
const GRACE: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(5);

pub(crate) fn run(context: &RunContext, finished_files: Receiver<()>) {
    // Compressing can wait for idle time; traffic cannot.
    platform::lower_thread_priority();
    // Telling which packs were cut short means reading all the full ones, so a start leaves that for later.
    let mut is_done = tidy(context, 0, GRACE);
    loop {
        let wait = if is_done { Duration::MAX } else { RETRY };
        if finished_files.recv_timeout(wait) == Err(RecvTimeoutError::Disconnected) {
            return;
        }
        is_done = tidy(context, context.options.seal_at, Duration::ZERO);
    }
}

/// Seals and merges files. Returns false if another process was in the way.
fn tidy(context: &RunContext, file_limit: u64, grace: Duration) -> bool {
    let opened = context.ledger.is_open().then(|| context.ledger.clone());
    let stopped = OnceCell::new();
    let go_on = || !context.queue.is_closed() || stopped.get_or_init(Instant::now).elapsed() < grace;
    // A ledger that could not be opened for writing may be one that must not be touched.
    let Some(ledger) = opened.or_else(|| context.writer.lock().as_ref().map(|writer| writer.ledger().clone())) else {
        return true;
    };
    tapstone_store::tidy(&ledger, file_limit, &go_on).unwrap_or_else(|error| {
        (context.notify)(Notice::Warning(format!("{error}. The file stays uncompressed for now")));
        true
    })
}
