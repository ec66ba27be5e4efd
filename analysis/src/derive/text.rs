//! Builds text files on the way, while a pass goes through a large backlog. Each call is then parsed only once.

use crate::{
    Error,
    index::{FileKind, Row},
    read::{FoldedText, Reader, TEXT_FILE_RECORDS, TextFile},
};

/// A file that has every exchange from the record `first` to the one that the pass has reached.
pub(super) struct GrowingText {
    first: u64,
    last_erasure: Option<u64>,
    file: TextFile,
}

/// Adds the entry that follows the record `after`, and stores the file before it if that is complete. A file that
/// cannot be completed is dropped, and the next search builds it.
pub(super) fn add(
    growing: &mut Option<GrowingText>,
    reader: &mut Reader,
    after: u64,
    row: &Row,
    text: Option<FoldedText>,
) -> Result<(), Error> {
    let seq = row.entry.seq();
    let first = (seq - 1) / TEXT_FILE_RECORDS * TEXT_FILE_RECORDS + 1;
    let last_erasure = reader.mark.last_erasure;
    growing.take_if(|it| it.last_erasure != last_erasure || it.file.is_full());
    if let Some(GrowingText { first, file, .. }) = growing.take_if(|it| it.first != first) {
        let (records, parts) = file.finish(first..=first + TEXT_FILE_RECORDS - 1)?;
        reader.index.put_file(FileKind::Text, records, &parts)?;
    }
    if after < first {
        *growing = Some(GrowingText { first, last_erasure, file: TextFile::default() });
    }
    let Some(GrowingText { file, .. }) = growing else { return Ok(()) };
    match text {
        Some(text) => file.add_exchange(seq, None, text),
        None if row.entry.as_exchange().is_some() => file.add_row(reader, row.clone())?,
        None => {}
    }
    Ok(())
}
