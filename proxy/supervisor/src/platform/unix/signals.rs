//! Signals, turned into a request to stop.

use std::{
    io,
    process::Command,
    sync::{Arc, atomic::AtomicBool},
};

use signal_hook::{
    consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ},
    iterator::Signals,
};
use tokio::sync::oneshot;

/// Returns whether we inherited an order to ignore `signal`, as from `nohup`. Call this before installing a handler.
pub(crate) fn is_ignored(signal: i32) -> bool {
    let by_linux = || {
        let status = std::fs::read_to_string("/proc/self/status").ok()?;
        let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"))?;
        Some(u64::from_str_radix(mask.trim(), 16).ok()? >> (signal - 1) & 1 == 1)
    };
    // A shell inherits what we ignore, and cannot trap that.
    let by_a_shell = || {
        let script = format!("trap 'exit 1' {signal}; kill -{signal} $$; exit 0");
        Command::new("/bin/sh").args(["-c", &script]).env_clear().output().is_ok_and(|done| done.status.success())
    };
    by_linux().unwrap_or_else(by_a_shell)
}

/// Makes SIGINT and SIGTERM end us even as a container's first process, which ignores signals that have no handler.
pub fn handle_signals_as_pid_1() {
    for signal in [SIGINT, SIGTERM].into_iter().filter(|_| std::process::id() == 1) {
        let _ = signal_hook::flag::register_conditional_shutdown(signal, 128 + signal, Arc::new(true.into()));
    }
}

/// Makes a limit on file size fail the write, as a full disk does, instead of killing the process.
pub(crate) fn survive_file_size_limit() -> io::Result<()> {
    signal_hook::flag::register(SIGXFSZ, Arc::new(AtomicBool::new(false))).map(drop)
}

/// Completes at the first SIGINT, SIGTERM or SIGHUP. A later SIGINT ends the process at once.
pub fn stop_request() -> io::Result<oneshot::Receiver<()>> {
    let hangup = (!is_ignored(SIGHUP)).then_some(SIGHUP);
    let mut signals = Signals::new([SIGINT, SIGTERM].into_iter().chain(hangup))?;
    let (stop, stopped) = oneshot::channel();
    std::thread::Builder::new().name("signals".into()).spawn(move || {
        signals.forever().next();
        let _ = stop.send(());
        // `timeout` and some supervisors send one signal twice: to the process, and to its group.
        let asked = std::time::Instant::now();
        if signals.forever().any(|signal| signal == SIGINT && asked.elapsed().as_millis() > 100) {
            crate::platform::give_up();
        }
    })?;
    Ok(stopped)
}

/// Runs `clean_up` when a signal is about to end the process.
pub fn on_interrupt(clean_up: fn()) -> io::Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP].into_iter().filter(|signal| !is_ignored(*signal)))?;
    let wait = move || {
        if let Some(signal) = signals.forever().next() {
            clean_up();
            let _ = signal_hook::low_level::emulate_default_handler(signal);
            std::process::exit(128 + signal);
        }
    };
    std::thread::Builder::new().name("signals".into()).spawn(wait).map(drop)
}
