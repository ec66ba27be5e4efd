//! Keeps the index nearly up to date while recording, so that the next question has little to wait for.

use std::{
    io,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
        mpsc::{self, SyncSender},
    },
    thread,
    time::{Duration, Instant},
};

use tapstone_analysis::Reader;

use crate::console::printer::Printer;

/// The index may fall this many records behind. Catching up with them takes a command a fraction of a second.
const MAX_BACKLOG: u64 = 2000;
/// Indexing costs more than recording, so it waits for as long as records come faster than this.
const CALM_RECORDS_A_SECOND: f64 = 500.0;
const LOOK_EVERY: Duration = Duration::from_secs(1);

pub(crate) struct Indexer {
    head: Arc<AtomicU64>,
    /// The `seq` at which the thread is next woken, or 0 before the run's first commit.
    due: AtomicU64,
    wake: SyncSender<()>,
}

impl Indexer {
    /// Starts the thread. Nothing waits for it at the end of the run, since the index may be left at any moment.
    pub fn start(ledger: PathBuf, notes: Printer) -> io::Result<Self> {
        let head = Arc::<AtomicU64>::default();
        let (wake, woken) = mpsc::sync_channel(1);
        let watched = head.clone();
        thread::Builder::new().name("index".into()).spawn(move || {
            let mut has_warned = false;
            for () in woken {
                let mut wait = wait_for_calm(watched.clone());
                thread::sleep(LOOK_EVERY);
                wait();
                if !tapstone_store::Ledger::open(&ledger).is_ok_and(|ledger| ledger.has_room_for_index()) {
                    continue;
                }
                let indexed = Reader::index_gently(&ledger, wait).and_then(|mut reader| reader.index_text());
                if let Some(error) = indexed.err().filter(|error| !has_warned && !error.is_passing()) {
                    notes.warn(format_args!("the next command will have to build the index itself: {error}"));
                    has_warned = true;
                }
            }
        })?;
        Ok(Self { head, due: AtomicU64::new(0), wake })
    }

    pub fn note_commit(&self, seq: u64) {
        self.head.store(seq, Relaxed);
        let due = self.due.load(Relaxed);
        if seq >= due {
            self.due.store(seq + MAX_BACKLOG, Relaxed);
            if due > 0 {
                // A full channel means that the thread has been woken already.
                let _ = self.wake.try_send(());
            }
        }
    }
}

/// Returns a function that waits until few records have come since it was last called.
fn wait_for_calm(head: Arc<AtomicU64>) -> impl FnMut() + Send {
    let mut last = (Instant::now(), head.load(Relaxed));
    move || {
        // Other readers get their turn on the index meanwhile.
        thread::sleep(Duration::from_millis(20));
        loop {
            let (then, seq) = std::mem::replace(&mut last, (Instant::now(), head.load(Relaxed)));
            if (last.1 - seq) as f64 <= CALM_RECORDS_A_SECOND * then.elapsed().as_secs_f64() {
                return;
            }
            thread::sleep(LOOK_EVERY);
        }
    }
}
