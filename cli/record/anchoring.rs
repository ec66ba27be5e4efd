//! `--anchor-file`: the head, appended somewhere outside the ledger.

use std::{
    fs::File,
    io::{self, Write},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Context;
use parking_lot::Mutex;
use tapstone_config::Settings;
use tapstone_core::Anchor;

use super::printer::Printer;
use crate::{
    exit::{Result, usage},
    text,
};

pub struct Anchoring {
    path: PathBuf,
    head: Mutex<Option<Anchor>>,
    written: Mutex<Option<Anchor>>,
    notes: Printer,
}

impl Anchoring {
    /// Fails now, and not a minute into the run, if the file cannot be written.
    pub fn start(settings: &Settings, notes: &Printer) -> Result<Option<Arc<Self>>> {
        let Some(path) = settings.anchor_file.clone() else { return Ok(None) };
        if std::path::absolute(&path)?.starts_with(std::path::absolute(&settings.ledger)?) {
            return usage("an anchor inside the ledger would be rewritten along with it; put --anchor-file elsewhere");
        }
        open(&path).with_context(|| format!("cannot append to {}", path.display()))?;
        let anchoring =
            Arc::new(Self { path, head: Mutex::default(), written: Mutex::default(), notes: notes.clone() });
        let (shared, every) = (anchoring.clone(), settings.anchor_every);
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
        match append(&self.path, head) {
            Ok(()) => *written = Some(head),
            Err(error) => self
                .notes
                .print(text::noted(format_args!("warning: cannot append to {}: {error}", self.path.display()))),
        }
    }
}

/// Opened anew each time, so that the file can be rotated.
fn open(path: &Path) -> io::Result<File> {
    File::options().read(true).append(true).create(true).open(path)
}

fn append(path: &Path, head: Anchor) -> io::Result<()> {
    let (mut file, mut last) = (open(path)?, [b'\n']);
    file.read_at(&mut last, file.metadata()?.len().saturating_sub(1))?;
    file.write_all(format!("{}{head}\n", if last == [b'\n'] { "" } else { "\n" }).as_bytes())?;
    file.sync_data()
}
