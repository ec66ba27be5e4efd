//! The note beside a package or a proof that tells its receiver how to check it.

use std::{
    fs::File,
    io::{ErrorKind, Write},
    path::{Path, PathBuf},
};

use tapstone_adapters::terminal;

use crate::error::{Error, at};

pub(super) const FOR_A_PACKAGE: &str = include_str!("package.md");
pub(super) const FOR_A_PROOF: &str = include_str!("proof.md");
pub(super) const FOR_CONSISTENCY: &str = include_str!("consistency.md");

/// Returns the path of the note for the evidence at `folder`.
pub fn instructions_for(folder: &Path) -> PathBuf {
    tapstone_verify::sidecar(folder, "README").with_extension("md")
}

/// Writes the note, unless a file has its name. The note depends only on the folder's name, so an earlier one is as good.
pub(super) fn write(folder: &Path, template: &str) -> Result<(), Error> {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    let text = template.replace("FOLDER", &terminal::shell_word(&terminal::inline(&format!("./{name}"))));
    let path = instructions_for(folder);
    match File::create_new(&path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        file => file.and_then(|mut file| file.write_all(text.as_bytes())).map_err(at(&path)),
    }
}
