//! Keeping a caller's paths inside the folders that the operator allowed.

use std::{
    fs,
    io::Read,
    path::{Component, Path, PathBuf},
};

use crate::{Error, Options, refuse};

const MAX_CONTENT_BYTES: u64 = 256 << 20;

/// Returns whether `path` is relative and has no `..` or hidden component.
fn is_plain(path: &Path) -> bool {
    path.components().all(|part| matches!(part, Component::Normal(name) if !name.as_encoded_bytes().starts_with(b".")))
}

impl Options {
    /// Reads a file that a caller named. Returns its bytes, and its path relative to the allowed folder.
    pub(crate) fn read_content(&self, named: &str) -> Result<(Vec<u8>, String), Error> {
        if self.allowed.as_os_str().is_empty() {
            return refuse(
                "no folder is allowed, so give the text as content; whoever starts this server can name one with --allow-dir",
            );
        }
        let folder = self.allowed.canonicalize()?;
        let is_forbidden = |file: &Path| {
            self.forbidden
                .iter()
                .chain([&self.ledger])
                .any(|other| other.canonicalize().is_ok_and(|other| file.starts_with(other)))
        };
        let file = folder.join(named).canonicalize().ok().filter(|file| file.is_file() && !is_forbidden(file));
        // Every bad path gets the same message, so that a caller cannot learn which files exist elsewhere.
        let Some(inside) =
            file.as_ref().and_then(|file| file.strip_prefix(&folder).ok()).filter(|inside| is_plain(inside))
        else {
            return refuse(format!("content_path must be a file in {}, and not a hidden one", folder.display()));
        };
        let mut bytes = Vec::new();
        fs::File::open(folder.join(inside))?.take(MAX_CONTENT_BYTES + 1).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > MAX_CONTENT_BYTES {
            return refuse(format!("the file is over the limit of {} MiB", MAX_CONTENT_BYTES >> 20));
        } else if memchr::memmem::find(&bytes, b"PRIVATE KEY-----").is_some() {
            return refuse("the file holds a private key, so it is not recorded");
        }
        Ok((bytes, inside.iter().map(|part| part.to_string_lossy()).collect::<Vec<_>>().join("/")))
    }

    pub(crate) fn export_path(&self, named: &str) -> Result<PathBuf, Error> {
        let folder = std::path::absolute(&self.exports)?;
        let inside = Path::new(named).strip_prefix(&folder).unwrap_or(Path::new(named));
        // Only a single name is allowed, so that the path cannot lead through a link or into an earlier export.
        if inside.components().count() != 1 || !is_plain(inside) {
            return refuse(format!("destination must be a new name with no slash; it is made in {}", folder.display()));
        }
        Ok(folder.join(inside))
    }
}
