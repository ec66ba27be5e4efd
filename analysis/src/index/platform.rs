//! Telling users and files apart, where systems differ.

#[cfg(unix)]
pub(crate) use unix::*;
#[cfg(windows)]
pub(crate) use windows::*;

#[cfg(unix)]
mod unix {
    use std::{fs::Metadata, os::unix::fs::MetadataExt};

    /// Fit for a file's name.
    pub fn user() -> String {
        rustix::process::geteuid().as_raw().to_string()
    }

    pub fn owner(file: &Metadata) -> u32 {
        file.uid()
    }

    /// No program can set this time.
    pub fn changed(file: &Metadata) -> String {
        format!("{}.{}", file.ctime(), file.ctime_nsec())
    }
}

#[cfg(windows)]
mod windows {
    use std::{fs::Metadata, os::windows::fs::MetadataExt};

    /// Fit for a file's name.
    pub fn user() -> String {
        let name = std::env::var_os("USERNAME").unwrap_or_default();
        tapstone_core::Id::of(name.as_encoded_bytes()).hex()[..8].into()
    }

    /// The standard library does not say. The stamp's secret still tells users apart.
    pub fn owner(_: &Metadata) -> u32 {
        0
    }

    /// A program that may write the file could set this time back.
    pub fn changed(file: &Metadata) -> String {
        file.last_write_time().to_string()
    }
}
