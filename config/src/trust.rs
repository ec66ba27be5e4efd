//! Trusting the `tapstone.toml` in the working folder, which may have come with somebody else's repository.

use std::{fs, path::PathBuf};

use sha2::{Digest, Sha256};

use crate::{
    Error, Sources,
    layers::{FILE_NAME, File},
};

/// The keys that an untrusted file may set. Any other key bears on where data goes, or what is kept or erased.
const HARMLESS: [&str; 7] = ["session", "prices", "price", "quiet", "stop_grace", "head_timeout", "idle_timeout"];

pub(crate) fn hash(bytes: &[u8]) -> String {
    const_hex::encode(Sha256::digest(bytes))
}

pub(crate) fn keys_needing_trust(file: &File) -> Vec<String> {
    file.keys.iter().filter(|key| !HARMLESS.contains(&key.as_str())).cloned().collect()
}

/// Returns the path of the marker file that records trust in `file`. The marker is named after the folder of `file`,
/// and holds the hash of the content that was trusted.
pub(crate) fn marker_for(sources: &Sources, file: &File) -> Result<PathBuf, Error> {
    let no_home = || Error::new(file.path.display(), "there is no home folder to remember trust in; use --config");
    // The folder is resolved and the file is not, so a link to a trusted file earns no trust.
    let folder = std::path::absolute(&file.path).and_then(|path| path.with_file_name("").canonicalize());
    let folder = folder.map_err(|error| Error::new(file.path.display(), error))?;
    Ok(sources
        .data_folder
        .as_ref()
        .ok_or_else(no_home)?
        .join("trusted")
        .join(hash(folder.as_os_str().as_encoded_bytes())))
}

pub(crate) fn require(sources: &Sources, file: &File) -> Result<(), Error> {
    let keys = keys_needing_trust(file);
    if keys.is_empty() {
        return Ok(());
    }
    let trusted = marker_for(sources, file).ok().and_then(|marker| fs::read_to_string(marker).ok());
    let state = match trusted {
        Some(content) if content == hash(file.text.as_bytes()) => return Ok(()),
        Some(_) => "has changed since you trusted it",
        None => "is not trusted",
    };
    let problem = format!(
        "this file {state}, and it sets {}, which can send, keep or erase your data. Read it, then run `tapstone trust`. \
         In CI, pass --config {FILE_NAME} or set TAPSTONE_CONFIG={FILE_NAME}",
        keys.join(", ")
    );
    Err(Error::new(file.path.display(), problem))
}
