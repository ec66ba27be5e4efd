//! `--capture-stdio`: a command's standard streams, passed through as they come and recorded on the way.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::fd::{AsFd, OwnedFd},
    process::Child,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread::JoinHandle,
};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tapstone_recorder::Process;

/// How long a pipe that the command left open in another process may be silent before we stop reading it.
const SILENCE: Timespec = Timespec { tv_sec: 0, tv_nsec: 200_000_000 };

pub struct Pumps {
    outputs: Vec<JoinHandle<()>>,
    exited: Arc<AtomicBool>,
}

impl Pumps {
    /// For each stream of `child` that is a pipe.
    pub fn start(child: &mut Child, process: &Process) -> io::Result<Self> {
        let exited = Arc::new(AtomicBool::new(false));
        let pump = |stream, from: OwnedFd, to: OwnedFd| {
            let (process, exited) = (process.clone(), exited.clone());
            std::thread::Builder::new().name("stdio".into()).spawn(move || {
                // Whichever side has closed, closing the other tells it so.
                let _ = copy(stream, from.into(), to.into(), &process, &exited);
            })
        };
        let ours = |stream: &dyn AsFd| stream.as_fd().try_clone_to_owned();
        let (mut outputs, Child { stdin, stdout, stderr, .. }) = (Vec::new(), child);
        stdin.take().map(|pipe| pump(0, ours(&io::stdin())?, pipe.into())).transpose()?;
        outputs.extend(stdout.take().map(|pipe| pump(1, pipe.into(), ours(&io::stdout())?)).transpose()?);
        outputs.extend(stderr.take().map(|pipe| pump(2, pipe.into(), ours(&io::stderr())?)).transpose()?);
        Ok(Self { outputs, exited })
    }

    /// Waits for the last output of a command that has exited.
    pub fn finish(self) {
        self.exited.store(true, Relaxed);
        self.outputs.into_iter().for_each(|pump| drop(pump.join()));
    }
}

fn copy(stream: usize, mut from: File, mut to: File, process: &Process, exited: &AtomicBool) -> io::Result<()> {
    let (timers, mut buffer) =
        (tokio::runtime::Builder::new_current_thread().enable_time().build()?, vec![0; 64 << 10]);
    loop {
        let had_exited = exited.load(Relaxed);
        match poll(&mut [PollFd::new(&from, PollFlags::IN)], Some(&SILENCE)) {
            Ok(0) if had_exited => return Ok(()),
            Ok(0) | Err(rustix::io::Errno::INTR) => continue,
            _ => {}
        }
        let count = from.read(&mut buffer)?;
        if count == 0 {
            return Ok(());
        }
        timers.block_on(process.stdio(stream, &buffer[..count]));
        to.write_all(&buffer[..count])?;
    }
}
