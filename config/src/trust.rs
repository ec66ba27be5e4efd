//! Trusting the `tapstone.toml` in the working folder, which may have come with somebody else's repository.

use std::{fs, io, path::PathBuf};

use sha2::{Digest, Sha256};

use crate::{
    Error, Settings, Sources,
    layers::{FILE_NAME, File, Layers, Origin},
};

/// What a file may set without being trusted. Any other key bears on where data goes, what is kept or what is erased.
const HARMLESS: [&str; 7] = ["session", "prices", "price", "quiet", "stop_grace", "head_timeout", "idle_timeout"];

/// A file that has been trusted, or is trusted no longer.
pub struct Trusted {
    pub file: PathBuf,
    /// Its keys that need trust.
    pub keys: Vec<String>,
}

fn hash(bytes: &[u8]) -> String {
    const_hex::encode(Sha256::digest(bytes))
}

fn keys_needing_trust(file: &File) -> Vec<String> {
    file.keys.iter().filter(|key| !HARMLESS.contains(&key.as_str())).cloned().collect()
}

/// The note of trust in `file`. It is named after the file's path, and holds the hash of the content that was trusted.
fn note_for(sources: &Sources, file: &File) -> Result<PathBuf, Error> {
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
    let trusted = note_for(sources, file).ok().and_then(|note| fs::read_to_string(note).ok());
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

/// Trusts the file in the working folder as it is now, or withdraws that trust.
pub fn trust(sources: &Sources, is_trusted: bool) -> Result<Trusted, Error> {
    let mut sources = sources.clone();
    sources.flags.remove("config");
    sources.environment.retain(|name, _| !name.eq_ignore_ascii_case("TAPSTONE_CONFIG"));
    let mut layers = Layers::open(&sources)?;
    if is_trusted {
        Settings::read(&sources, &mut layers)?;
    }
    let absent = || Error::new(FILE_NAME, "there is no project's file in this folder; your own file needs no trust");
    let file = layers.files.iter().find(|file| file.origin == Origin::Found).ok_or_else(absent)?;
    let note = note_for(&sources, file)?;
    let written = match is_trusted {
        true => fs::create_dir_all(note.with_file_name("")).and_then(|()| fs::write(&note, hash(file.text.as_bytes()))),
        false => fs::remove_file(&note)
            .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) }),
    };
    written.map_err(|error| Error::new(note.display(), error))?;
    Ok(Trusted { file: file.path.clone(), keys: keys_needing_trust(file) })
}
