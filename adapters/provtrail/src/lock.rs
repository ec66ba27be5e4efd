//! The lock file `LEDGER.lock`. Only the process that created the file may append, as in provtrail itself.

use std::{
    fs::{self, File},
    io::{ErrorKind, Write},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use crate::{Error, at, time};

const LOCK_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Lock(PathBuf);

impl Lock {
    pub fn take(ledger: &Path) -> Result<Self, Error> {
        let mut path = ledger.as_os_str().to_owned();
        let began = Instant::now();
        path.push(".lock");
        let path = PathBuf::from(path);
        loop {
            match File::create_new(&path) {
                Ok(mut file) => {
                    // The content only helps a person who finds a stale lock, so a failed write is harmless.
                    let _ =
                        write!(file, "{}", serde_json::json!({"acquired_at": time::now(), "pid": std::process::id()}));
                    return Ok(Self(path));
                }
                Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(at(ledger)(error)),
                Err(_) if began.elapsed() > LOCK_TIMEOUT => return Err(Error::Locked(path)),
                Err(_) => std::thread::sleep(Duration::from_millis(5)),
            }
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}
