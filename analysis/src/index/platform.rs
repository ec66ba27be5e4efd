//! Telling users and files apart, where systems differ.

#[cfg(unix)]
pub(crate) use unix::*;
#[cfg(windows)]
pub(crate) use windows::*;

#[cfg(unix)]
mod unix {
    use std::{fs::Metadata, os::unix::fs::MetadataExt};

    /// Returns the current user in a form that can be part of a file's name.
    pub fn user() -> String {
        rustix::process::geteuid().as_raw().to_string()
    }

    pub fn owner(file: &Metadata) -> u32 {
        file.uid()
    }

    /// Returns the file's change time, which no program can set.
    pub fn changed(file: &Metadata) -> String {
        format!("{}.{}", file.ctime(), file.ctime_nsec())
    }
}

#[cfg(windows)]
mod windows {
    use std::{fs::Metadata, os::windows::fs::MetadataExt};

    /// Returns the current user in a form that can be part of a file's name.
    pub fn user() -> String {
        let name = std::env::var_os("USERNAME").unwrap_or_default();
        tapstone_core::Id::of(name.as_encoded_bytes()).hex()[..8].into()
    }

    /// Returns 0, since the standard library does not give a file's owner. The stamp's secret still tells users apart.
    pub fn owner(_: &Metadata) -> u32 {
        0
    }

    /// Returns the file's last write time, which a program that may write the file could set back.
    pub fn changed(file: &Metadata) -> String {
        file.last_write_time().to_string()
    }
}
