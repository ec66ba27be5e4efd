mod clients;
pub mod frames;
mod platform;
mod program;
mod script;
mod stand_in;
pub mod websocket;
mod wire;

use std::{
    fs,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

pub use clients::*;
pub use program::{Home, Running, lock_file, text};
pub use script::{Script, gzip, message};
pub use stand_in::StandIn;
pub use wire::{Wire, chunk, closed_port, echo_origin, ok, origin, post};

/// Only reached when something is broken.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn rounds(quick: u64, long: u64) -> u64 {
    if std::env::var_os("TAPSTONE_LONG_TESTS").is_some() { long } else { quick }
}

#[track_caller]
pub fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(3));
    }
}

pub fn hash(bytes: impl AsRef<[u8]>) -> String {
    tapstone_core::Id::of(bytes.as_ref()).to_string()
}

pub fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> =
        fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths.into_iter().flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

/// How often `needle` occurs in the files under `folder`, compressed or not.
pub fn occurrences(folder: &Path, needle: impl AsRef<[u8]>) -> usize {
    let plain = |path: &PathBuf| match path.extension().is_some_and(|extension| extension == "zst") {
        true => zstd::decode_all(fs::File::open(path).unwrap()).unwrap(),
        false => fs::read(path).unwrap(),
    };
    files_under(folder).iter().map(|path| memchr::memmem::find_iter(&plain(path), &needle).count()).sum()
}
