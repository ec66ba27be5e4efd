//! Limits, priorities and exit statuses, where systems differ.

#[cfg(unix)]
pub(crate) use unix::*;
#[cfg(windows)]
pub(crate) use windows::*;

#[cfg(unix)]
mod unix {
    use std::{os::unix::process::ExitStatusExt, process::ExitStatus};

    use rustix::process::{Resource, getrlimit};

    pub fn max_open_files() -> u64 {
        getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX)
    }

    /// Gives this thread the lowest priority. Outside Linux it does nothing, as the call would slow the whole process.
    pub fn lower_thread_priority() {
        #[cfg(target_os = "linux")]
        let _ = rustix::process::setpriority_process(None, 19);
    }

    pub fn fatal_signal(status: ExitStatus) -> Option<i32> {
        status.signal()
    }
}

#[cfg(windows)]
mod windows {
    pub fn max_open_files() -> u64 {
        u64::MAX
    }

    pub fn lower_thread_priority() {}

    pub fn fatal_signal(_: std::process::ExitStatus) -> Option<i32> {
        None
    }
}
