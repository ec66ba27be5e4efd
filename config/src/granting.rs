//! Granting and withdrawing trust in the working folder's settings file.

use std::{fs, io, path::PathBuf};

use crate::{
    Error, Settings, Sources,
    layers::{FILE_NAME, Layers, Origin},
    trust::{hash, keys_needing_trust, marker_for},
};

/// A file that has been trusted, or is trusted no longer.
pub struct Trusted {
    pub file: PathBuf,
    /// The file's keys that need trust.
    pub keys: Vec<String>,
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
    let marker = marker_for(&sources, file)?;
    let written = match is_trusted {
        true => {
            fs::create_dir_all(marker.with_file_name("")).and_then(|()| fs::write(&marker, hash(file.text.as_bytes())))
        }
        false => fs::remove_file(&marker)
            .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) }),
    };
    written.map_err(|error| Error::new(marker.display(), error))?;
    Ok(Trusted { file: file.path.clone(), keys: keys_needing_trust(file) })
}
