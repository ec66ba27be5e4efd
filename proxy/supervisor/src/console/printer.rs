//! Output that can never hold up recording, even into a pipe that nobody reads.

use std::{
    fmt::Display,
    io::{self, Write},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
        mpsc::{self, SyncSender},
    },
    time::{Duration, Instant},
};

const MAX_QUEUED_LINES: usize = 2048;
/// Lines come in bursts, and waking the thread for each would cost more than printing it.
const BATCH_DELAY: Duration = Duration::from_millis(1);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Printer {
    lines: SyncSender<String>,
    unprinted: Arc<AtomicU64>,
    skipped: Arc<AtomicU64>,
}

impl Printer {
    pub fn start(mut out: impl Write + Send + 'static) -> io::Result<Self> {
        let (lines, waiting) = mpsc::sync_channel::<String>(MAX_QUEUED_LINES);
        let printer = Self { lines, unprinted: Arc::default(), skipped: Arc::default() };
        let unprinted = printer.unprinted.clone();
        let skipped = printer.skipped.clone();
        std::thread::Builder::new().name("printer".into()).spawn(move || {
            for first in &waiting {
                std::thread::sleep(BATCH_DELAY);
                let lines: Vec<String> = [first].into_iter().chain(waiting.try_iter().take(MAX_QUEUED_LINES)).collect();
                let mut text = lines.join("\n") + "\n";
                if let count @ 1.. = skipped.swap(0, Relaxed) {
                    text +=
                        &format!("({count} lines were not printed, to keep up; `tapstone log` has every exchange)\n");
                }
                let _ = out.write_all(text.as_bytes()).and_then(|()| out.flush());
                unprinted.fetch_sub(lines.len() as u64, Relaxed);
            }
        })?;
        Ok(printer)
    }

    pub fn print(&self, line: String) {
        self.unprinted.fetch_add(1, Relaxed);
        if self.lines.try_send(line).is_err() {
            self.unprinted.fetch_sub(1, Relaxed);
            self.skipped.fetch_add(1, Relaxed);
        }
    }

    /// Prints as [`note`](super::note) does, but without ever blocking.
    pub fn note(&self, message: impl Display) {
        self.print(super::prefixed(message));
    }

    pub fn warn(&self, message: impl Display) {
        self.note(format_args!("warning: {message}"));
    }

    pub fn flush(&self) {
        let began = Instant::now();
        while self.unprinted.load(Relaxed) > 0 && began.elapsed() < FLUSH_TIMEOUT {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}
