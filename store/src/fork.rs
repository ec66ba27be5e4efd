//! Detects a forked ledger, so that no writer extends it or seals one branch over the other.

use std::io::BufReader;

use tapstone_core::fork::{FORKED, diverge};

use crate::{Ledger, error::Error, file_reader::FileReader, ledger::SegmentName};

/// Fails if a segment's forms disagree. No lock is needed: a form being sealed or removed agrees, or cannot be opened.
pub(crate) fn refuse(ledger: &Ledger) -> Result<(), Error> {
    for (name, forms) in ledger.list::<SegmentName>()? {
        let Some(sealed) = forms.sealed.first() else { continue };
        let open = |path| FileReader::open_path(path).ok().map(BufReader::new);
        let plain_differs = || Some(diverge(open(ledger.plain(name))?, open(sealed.clone())?));
        let has_two_sealed = forms.sealed.len() > 1 && forms.sealed.iter().all(|path| path.exists());
        if has_two_sealed || (forms.plain && plain_differs() == Some(true)) {
            return Err(Error::damaged(sealed, FORKED));
        }
    }
    Ok(())
}
