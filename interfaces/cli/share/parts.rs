//! Finds the packages that `sign` and `anchor` work on. A large export is split into several, called parts.

use std::path::{Path, PathBuf};

use crate::exit::{self, Result};

/// Returns the package at `path`, or its parts. Several parts are refused if the flags name one file to write.
pub fn packages(path: &Path, names_one_file: bool) -> Result<Vec<PathBuf>> {
    let packages = tapstone_export::packages_at(path)?;
    if names_one_file && packages.len() > 1 {
        return exit::usage("each part gets a file of its own; leave --output and --path out, or name one part");
    }
    Ok(packages)
}
