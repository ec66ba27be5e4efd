//! Reading text files that people write, in whichever encoding their editor chose.

use std::{fs::File, io::Read, path::Path};

use bytesize::ByteSize;

use crate::Error;

/// Reads a text file of at most `limit` bytes, in UTF-8 or whatever its byte order mark says.
pub fn read_text(path: &Path, limit: u64) -> Result<String, Error> {
    let fail = |problem: String| Error::new(path.display(), problem);
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(limit + 1).read_to_end(&mut bytes));
    if read.map_err(|error| fail(format!("cannot read it: {error}")))? as u64 > limit {
        return Err(fail(format!("it is larger than the limit of {}", ByteSize(limit))));
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) if !text.contains('\0') => Ok(text.into_owned()),
        _ => Err(fail("it is not UTF-8 text; save it as UTF-8".into())),
    }
}
