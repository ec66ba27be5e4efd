//! `--anchor-file`: appends the head, and perhaps a signed checkpoint, to a file outside the ledger.

use std::{
    fs::File,
    io::{self, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;
use tapstone_analysis::Reader;
use tapstone_config::Settings;
use tapstone_core::Anchor;
use tapstone_export::{CheckpointSigner, Key};
use tapstone_store::{Ledger, platform::FileExt};

use crate::{
    console::printer::Printer,
    error::{Result, failed, usage},
};

pub(crate) struct Anchoring {
    path: PathBuf,
    head: Mutex<Option<Anchor>>,
    written: Mutex<Option<Anchor>>,
    ledger: PathBuf,
    signer: Option<Mutex<CheckpointSigner>>,
    notes: Printer,
}

impl Anchoring {
    /// Starts the thread that appends anchors. An unwritable file fails this call, instead of failing a minute into the
    /// run.
    pub fn start(settings: &Settings, notes: &Printer) -> Result<Option<Arc<Self>>> {
        let path = match (&settings.anchor_file, &settings.checkpoint_key) {
            (Some(path), _) => path.clone(),
            (None, Some(_)) => return usage("checkpoints go where the anchors go; add --anchor-file FILE"),
            (None, None) => return Ok(None),
        };
        let signer = settings.checkpoint_key.clone().map(|key| CheckpointSigner::open(&Key(key))).transpose()?;
        if std::path::absolute(&path)?.starts_with(std::path::absolute(&settings.ledger)?) {
            return usage("an anchor inside the ledger would be rewritten along with it; put --anchor-file elsewhere");
        }
        open(&path).map_err(|error| failed(format!("cannot append to {}: {error}", path.display())))?;
        let anchoring = Arc::new(Self {
            path,
            head: Mutex::default(),
            written: Mutex::default(),
            ledger: settings.ledger.clone(),
            signer: signer.map(Mutex::new),
            notes: notes.clone(),
        });
        let shared = anchoring.clone();
        let every = settings.anchor_every;
        std::thread::Builder::new().name("anchors".into()).spawn(move || {
            loop {
                std::thread::sleep(every);
                shared.write();
            }
        })?;
        Ok(Some(anchoring))
    }

    pub fn advance(&self, head: Anchor) {
        *self.head.lock() = Some(head);
    }

    /// Appends the head, if it has moved.
    pub fn write(&self) {
        let mut written = self.written.lock();
        let Some(head) = self.head.lock().filter(|head| Some(*head) != *written) else { return };
        // The anchor goes first and alone, since it must not wait for a tree that may have much to catch up with.
        if let Err(error) = append(&self.path, &format!("{head}\n")) {
            return self.notes.warn(format_args!("cannot append to {}: {error}", self.path.display()));
        }
        *written = Some(head);
        if let Err(error) = self.append_checkpoint(head) {
            self.notes.warn(format_args!("no checkpoint was appended to {}: {error}", self.path.display()));
        }
    }

    fn append_checkpoint(&self, head: Anchor) -> Result<()> {
        let Some(signer) = &self.signer else { return Ok(()) };
        let checkpoint = signer.lock().sign(&mut Reader::open(&self.ledger, drop)?, head)?;
        Ok(append(&self.path, checkpoint.note())?)
    }
}

/// Returns the last anchor in the anchor file, if the ledger exists. A new ledger in an old one's place has lost nothing.
pub fn last_anchor(settings: &Settings) -> Option<Anchor> {
    const END_BYTES: u64 = 16 << 10;
    Ledger::open(&settings.ledger).ok()?;
    let file = File::open(settings.anchor_file.as_ref()?).ok()?;
    let len = file.metadata().ok()?.len();
    let mut end = vec![0; len.min(END_BYTES) as usize];
    file.read_exact_at(&mut end, len.saturating_sub(END_BYTES)).ok()?;
    String::from_utf8_lossy(&end).lines().rev().find_map(|line| line.trim().parse().ok())
}

/// Opens the anchor file. Each append opens it anew, so that the file can be rotated.
fn open(path: &Path) -> io::Result<File> {
    File::options().read(true).append(true).create(true).open(path)
}

fn append(path: &Path, lines: &str) -> io::Result<()> {
    let mut file = open(path)?;
    let mut last = [b'\n'];
    file.read_at(&mut last, file.metadata()?.len().saturating_sub(1))?;
    file.write_all(format!("{}{lines}", if last == [b'\n'] { "" } else { "\n" }).as_bytes())?;
    tapstone_store::platform::sync_data(&file)
}
