//! Variables and the user's folders, where systems differ.

use std::path::PathBuf;

use etcetera::BaseStrategy;

pub(crate) const HOME: &str = if cfg!(windows) { "USERPROFILE" } else { "HOME" };
pub(crate) const VARIABLES_IGNORE_CASE: bool = cfg!(windows);

/// Returns the user's data folder. On Windows the local folder is used, since the roaming folder is copied to a server
/// at each logout.
pub(crate) fn data_folder() -> Option<PathBuf> {
    let folders = etcetera::base_strategy::choose_native_strategy().ok()?;
    Some(if cfg!(windows) { folders.cache_dir() } else { folders.data_dir() })
}
