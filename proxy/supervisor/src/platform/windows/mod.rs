//! Processes, signals, shells and limits on Windows.

pub(crate) mod child;
pub mod signals;
pub mod tether;

use std::{
    ffi::OsStr,
    fs::File,
    io::{self, Read},
    os::windows::io::AsHandle,
    path::{Path, PathBuf},
    process::{Command, ExitCode},
    sync::mpsc::{Receiver, RecvTimeoutError, sync_channel},
    time::Duration,
};

use win32job::{ExtendedLimitInfo, Job};

use super::SystemProxy;

/// On Windows, `SO_REUSEADDR` would take a port from a program that is listening on it.
pub(crate) const REUSES_ADDRESSES: bool = false;
pub(crate) const HOW_TO_STOP_OLLAMA: &str = "choose Quit Ollama on its icon in the taskbar's tray, and turn it off under \
    Settings > Apps > Startup, or it takes the port again at each sign-in";
pub(crate) const TEMPORARY_FOLDER: &str = "TMP";

/// The size of the main thread's stack on Unix. On Windows it has only 1 MiB.
const STACK_BYTES: usize = 8 << 20;
const PROXY_SETTINGS: &str = r"Software\Microsoft\Windows\CurrentVersion\Internet Settings";

pub fn with_large_stack(main: fn() -> ExitCode) -> ExitCode {
    match std::thread::Builder::new().name("main".into()).stack_size(STACK_BYTES).spawn(main) {
        Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
        Err(_) => main(),
    }
}

fn is_git_bash() -> bool {
    std::env::var_os("MSYSTEM").is_some()
}

/// Returns the line that sets a variable in PowerShell, or in Git Bash. `value` may hold what [`variable`] returns.
pub fn assignment(name: &str, value: &str) -> String {
    if is_git_bash() { super::export(name, value) } else { format!("$env:{name} = \"{value}\"") }
}

pub(crate) fn variable(name: &str) -> String {
    if is_git_bash() { format!("${name}") } else { format!("${{env:{name}}}") }
}

/// Returns the file that a shell would run for `name`, with any extension in `PATHEXT`.
pub(crate) fn find_program(name: &OsStr) -> Option<PathBuf> {
    which::which(name).ok()
}

/// Looks the program up itself, since the standard library finds only `.exe` files and `npm` is a `.cmd` file.
pub(crate) fn command(name: &OsStr) -> Command {
    Command::new(find_program(name).unwrap_or_else(|| name.into()))
}

pub(crate) fn system_proxy() -> SystemProxy {
    let settings = windows_registry::CURRENT_USER.open(PROXY_SETTINGS).ok();
    let Some(settings) = settings.filter(|settings| settings.get_u32("ProxyEnable").is_ok_and(|is_on| is_on != 0))
    else {
        return SystemProxy::default();
    };
    let text = |name| settings.get_string(name).unwrap_or_default();
    SystemProxy::of_windows(&text("ProxyServer"), &text("ProxyOverride"))
}

/// Returns a large number, since Windows has no limit to raise.
pub(crate) fn raise_file_limit() -> u64 {
    1 << 20
}

pub(crate) fn yield_to_traffic() {}

pub(crate) fn adopt_orphans() {}

/// Returns 0. The id is only used for finding processes, which we cannot do on Windows.
pub(crate) fn parent_id() -> u32 {
    0
}

/// Does nothing, since the access list of the user's temporary folder decides who may read.
pub(crate) fn let_anyone_read(_: &File) -> io::Result<()> {
    Ok(())
}

/// Creates a temporary file, since only trying tells what an access list allows.
pub fn require_writable(folder: &Path) -> io::Result<()> {
    tempfile::tempfile_in(folder).map(drop)
}

pub fn free_space(folder: &Path) -> io::Result<u64> {
    fs4::available_space(folder)
}

/// Sleeps and returns false, since on Windows only the next write tells that nobody reads our output.
pub fn sleep_unless_stdout_closed(time: Duration) -> bool {
    std::thread::sleep(time);
    false
}

/// Returns a standard stream or a pipe as a plain file, with no buffering and no checks for valid text.
pub(crate) fn as_file(stream: impl AsHandle) -> io::Result<File> {
    Ok(stream.as_handle().try_clone_to_owned()?.into())
}

/// Creates a job whose processes are killed when its handle closes, as it does when we die.
fn kill_on_close_job() -> Option<Job> {
    Job::create_with_limit_info(ExtendedLimitInfo::new().limit_kill_on_job_close().limit_breakaway_ok()).ok()
}

/// A stream that can be read with a time limit. Pipes have none here, so a thread does the reading.
pub(crate) struct TimedReader(Receiver<io::Result<Vec<u8>>>);

impl TimedReader {
    pub fn new(mut file: File) -> io::Result<Self> {
        let (sender, pieces) = sync_channel(0);
        std::thread::Builder::new().name("input".into()).spawn(move || {
            let mut buffer = vec![0; 64 << 10];
            while sender.send(file.read(&mut buffer).map(|count| buffer[..count].to_vec())).is_ok() {}
        })?;
        Ok(Self(pieces))
    }

    /// Returns `None` if nothing came in time, and an empty slice at the end of the stream.
    pub fn read<'a>(&mut self, buffer: &'a mut Vec<u8>, timeout: Duration) -> io::Result<Option<&'a [u8]>> {
        *buffer = match self.0.recv_timeout(timeout) {
            Ok(piece) => piece?,
            Err(RecvTimeoutError::Timeout) => return Ok(None),
            Err(RecvTimeoutError::Disconnected) => Vec::new(),
        };
        Ok(Some(buffer))
    }
}
