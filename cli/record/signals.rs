//! Signals, turned into a request to stop.

use std::{
    io,
    sync::{Arc, atomic::AtomicBool},
};

use signal_hook::{
    consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ},
    iterator::Signals,
};
use tokio::sync::oneshot;

/// Whether whoever started us, such as `nohup`, has us ignore `signal`. `None` where the system does not say.
pub fn is_ignored(signal: i32) -> Option<bool> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"))?;
    Some(u64::from_str_radix(mask.trim(), 16).ok()? >> (signal - 1) & 1 == 1)
}

/// A limit on file size then fails the write, like a full disk, instead of killing the process.
pub fn survive_file_size_limit() -> io::Result<()> {
    signal_hook::flag::register(SIGXFSZ, Arc::new(AtomicBool::new(false))).map(drop)
}

/// Completes at the first SIGINT, SIGTERM or SIGHUP. A later SIGINT ends the process at once.
pub fn stop_request() -> io::Result<oneshot::Receiver<()>> {
    let hangup = (is_ignored(SIGHUP) == Some(false)).then_some(SIGHUP);
    let mut signals = Signals::new([SIGINT, SIGTERM].into_iter().chain(hangup))?;
    let (stop, stopped) = oneshot::channel();
    std::thread::Builder::new().name("signals".into()).spawn(move || {
        signals.forever().next();
        let _ = stop.send(());
        // `timeout` and some supervisors send one signal twice: to the process, and to its group.
        let asked = std::time::Instant::now();
        if signals.forever().any(|signal| signal == SIGINT && asked.elapsed().as_millis() > 100) {
            crate::text::note("stopped without finishing; the next run declares the gap");
            std::process::exit(1);
        }
    })?;
    Ok(stopped)
}
