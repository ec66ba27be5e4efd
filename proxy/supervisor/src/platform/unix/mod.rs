//! Processes, signals, shells and limits on Linux, macOS and other Unix systems.

pub(crate) mod child;
mod group_monitor;
pub mod signals;
pub mod tether;

pub(crate) use std::os::unix::process::parent_id;
use std::{
    ffi::OsStr,
    fs::{File, Permissions},
    io::{self, Read},
    os::{fd::AsFd, unix::fs::PermissionsExt},
    path::{Path, PathBuf},
    process::{Command, ExitCode},
    time::Duration,
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::{Access, access, statvfs},
    io::{Errno, retry_on_intr},
    process::{Resource, Rlimit, getrlimit, setrlimit},
};

use super::SystemProxy;

/// Without `SO_REUSEADDR`, a port stays taken for a minute after a stop.
pub(crate) const REUSES_ADDRESSES: bool = true;
pub(crate) const HOW_TO_STOP_OLLAMA: &str =
    "`sudo systemctl stop ollama`, `brew services stop ollama`, or quit the Ollama app";
pub(crate) const TEMPORARY_FOLDER: &str = "TMPDIR";

pub fn with_large_stack(main: fn() -> ExitCode) -> ExitCode {
    main()
}

/// Returns the line that sets a variable in the user's shell. `value` may hold what [`variable`] returns.
pub fn assignment(name: &str, value: &str) -> String {
    super::export(name, value)
}

pub(crate) fn variable(name: &str) -> String {
    format!("${name}")
}

/// Returns the file that a shell would run for `name`.
pub(crate) fn find_program(name: &OsStr) -> Option<PathBuf> {
    if name.as_encoded_bytes().contains(&b'/') {
        return Some(name.into());
    }
    std::env::split_paths(&std::env::var_os("PATH")?).map(|folder| folder.join(name)).find(|file| file.is_file())
}

pub(crate) fn command(name: &OsStr) -> Command {
    Command::new(name)
}

pub(crate) fn system_proxy() -> SystemProxy {
    let printed = cfg!(target_os = "macos").then(|| Command::new("/usr/sbin/scutil").arg("--proxy").output());
    let printed = printed.and_then(Result::ok).map(|output| output.stdout).unwrap_or_default();
    SystemProxy::of_macos(&String::from_utf8_lossy(&printed))
}

/// Raises the limit on open files as far as it goes, and returns it.
pub(crate) fn raise_file_limit() -> u64 {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    // macOS refuses a soft limit above 10240 on older systems, whatever the hard limit says.
    let mut higher =
        [maximum.unwrap_or(u64::MAX).min(1 << 20), 10240].into_iter().filter(|&files| Some(files) > current);
    let raised = higher.find(|&files| setrlimit(Resource::Nofile, Rlimit { current: Some(files), maximum }).is_ok());
    raised.or(current).unwrap_or(1 << 20)
}

/// Lowers the priority of this thread. Beyond Linux the call would slow the whole process.
pub(crate) fn yield_to_traffic() {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::setpriority_process(None, 10);
}

/// Has orphans become our children, where the system can.
pub(crate) fn adopt_orphans() {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::set_child_subreaper(Some(rustix::process::getpid()));
}

pub(crate) fn let_anyone_read(file: &File) -> io::Result<()> {
    file.set_permissions(Permissions::from_mode(0o644))
}

pub fn require_writable(folder: &Path) -> io::Result<()> {
    Ok(access(folder.join("."), Access::WRITE_OK)?)
}

pub fn free_space(folder: &Path) -> io::Result<u64> {
    Ok(statvfs(folder).map(|disk| disk.f_bavail.saturating_mul(disk.f_frsize))?)
}

fn timespec(time: Duration) -> Timespec {
    Timespec { tv_sec: time.as_secs() as _, tv_nsec: time.subsec_nanos().into() }
}

/// Sleeps for `time`. Returns early, with true, only if nobody reads our output any more.
pub fn sleep_unless_stdout_closed(time: Duration) -> bool {
    poll(&mut [PollFd::new(&io::stdout(), PollFlags::empty())], Some(&timespec(time))).is_ok_and(|closed| closed > 0)
}

/// Returns a standard stream or a pipe as a plain file, with no buffering and no checks for valid text.
pub(crate) fn as_file(stream: impl AsFd) -> io::Result<File> {
    Ok(stream.as_fd().try_clone_to_owned()?.into())
}

/// A stream that can be read with a time limit.
pub(crate) struct TimedReader(File);

impl TimedReader {
    pub fn new(file: File) -> io::Result<Self> {
        Ok(Self(file))
    }

    /// Returns `None` if nothing came in time, and an empty slice at the end of the stream.
    pub fn read<'a>(&mut self, buffer: &'a mut Vec<u8>, timeout: Duration) -> io::Result<Option<&'a [u8]>> {
        let ready: Result<_, Errno> =
            retry_on_intr(|| poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&timespec(timeout))));
        if ready == Ok(0) {
            return Ok(None);
        }
        buffer.resize(64 << 10, 0);
        let count = self.0.read(buffer)?;
        Ok(Some(&buffer[..count]))
    }
}
