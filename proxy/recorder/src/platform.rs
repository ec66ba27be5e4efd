//! Limits, priorities and exit statuses, where systems differ.

#[cfg(unix)]
pub(crate) use unix::*;
#[cfg(windows)]
pub(crate) use windows::*;

#[cfg(unix)]
mod unix {
    use std::{os::unix::process::ExitStatusExt, process::ExitStatus};

    use rustix::process::{Resource, getrlimit};

    pub fn most_open_files() -> u64 {
        getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX)
    }

    /// Gives this thread the lowest priority. Outside Linux it does nothing, as the call would slow the whole process.
    pub fn yield_to_traffic() {
        #[cfg(target_os = "linux")]
        let _ = rustix::process::setpriority_process(None, 19);
    }

    pub fn fatal_signal(status: ExitStatus) -> Option<i32> {
        status.signal()
    }
}

#[cfg(windows)]
mod windows {
    pub fn most_open_files() -> u64 {
        u64::MAX
    }

    pub fn yield_to_traffic() {}

    pub fn fatal_signal(_: std::process::ExitStatus) -> Option<i32> {
        None
    }
}
