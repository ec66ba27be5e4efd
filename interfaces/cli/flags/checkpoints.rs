//! Reads the files that `--checkpoint` names.

use std::path::{Path, PathBuf};

use tapstone_verify::tlog::{BadCheckpoint, Published};

use super::anchors;
use crate::exit::{Result, usage};

pub fn read(files: &[PathBuf]) -> Result<Vec<Published>> {
    files.iter().map(|path| read_file(path)).collect()
}

fn read_file(path: &Path) -> Result<Published> {
    let saved = tapstone_config::read_text(path, anchors::MAX_FILE_BYTES)?;
    let (notes, others) = Published::split(&saved);
    let published = match Published::read(&notes) {
        Ok(published) => published,
        Err(bad) if bad.problem == BadCheckpoint::Forged => anyhow::bail!("{}, {bad}", path.display()),
        Err(bad) => return usage(format!("{}, {bad}", path.display())),
    };
    // Every other line must be an anchor, or a checkpoint with a damaged first line would be skipped silently.
    anchors::read_lines(path, &others)?;
    Ok(published)
}
