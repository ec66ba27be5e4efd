//! Detects a forked ledger, so that no writer extends it or seals one branch over the other.

use std::io::{BufReader, Read};

use tapstone_core::fork::diverge;

use crate::{
    Ledger, disk,
    error::Error,
    file_reader::FileReader,
    ledger::{FileName, SegmentName},
};

/// Fails if a segment's forms disagree. No lock is needed: a form being sealed or removed agrees, or cannot be opened.
pub(crate) fn refuse(ledger: &Ledger) -> Result<(), Error> {
    for (name, forms) in ledger.list::<SegmentName>()? {
        let Some(sealed) = forms.sealed.first() else { continue };
        let open = |path| FileReader::open_path(path).ok().map(BufReader::new);
        let plain_differs = || Some(diverge(open(ledger.plain(name))?, open(sealed.clone())?));
        let has_two_sealed = forms.sealed.len() > 1 && forms.sealed.iter().all(|path| path.exists());
        if has_two_sealed || (forms.plain && plain_differs() == Some(true)) {
            return Err(Error::Forked(sealed.clone()));
        }
    }
    Ok(())
}

/// Removes each plain file that is only the start of its sealed form. A backup has both if it copied the file while it
/// was growing, and again once it was sealed.
pub(crate) fn drop_outgrown<N: FileName>(ledger: &Ledger) -> Result<(), Error> {
    for (name, forms) in ledger.list::<N>()?.into_iter().filter(|(_, forms)| forms.plain) {
        let is_outgrown = || {
            let mut sealed = FileReader::open_path(forms.sealed.first()?.clone()).ok()?;
            let plain = FileReader::open_path(ledger.plain(name)).ok().filter(|plain| plain.len < sealed.len)?;
            let start = BufReader::new(sealed.part(0, plain.len)).bytes().map(Result::ok);
            Some(start.eq(BufReader::new(plain).bytes().map(Result::ok)))
        };
        if is_outgrown() == Some(true) {
            disk::remove(&ledger.plain(name))?;
        }
    }
    Ok(())
}
