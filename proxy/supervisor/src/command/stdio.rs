//! `--capture-stdio`: a command's standard streams, passed through as they come and recorded on the way.

use std::{
    fs::File,
    io::{self, Write},
    process::Child,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread::JoinHandle,
    time::Duration,
};

use tapstone_recorder::Process;

use crate::platform::{TimedReader, as_file};

/// How long a pipe that the command left open in another process may be silent before we stop reading it.
const IDLE_TIMEOUT: Duration = Duration::from_millis(200);

pub(crate) struct StdioCopier {
    outputs: Vec<JoinHandle<()>>,
    exited: Arc<AtomicBool>,
}

impl StdioCopier {
    /// Starts a thread for each stream of `child` that is a pipe.
    pub fn start(child: &mut Child, process: &Process) -> io::Result<Self> {
        let exited = Arc::new(AtomicBool::new(false));
        let spawn_copy = |stream, from: File, to: File| {
            let process = process.clone();
            let exited = exited.clone();
            std::thread::Builder::new().name("stdio".into()).spawn(move || {
                // When one side has closed, dropping both files tells the other side.
                let _ = copy(stream, from, to, &process, &exited);
            })
        };
        let mut outputs = Vec::new();
        if let Some(pipe) = child.stdin.take() {
            spawn_copy(0, as_file(io::stdin())?, as_file(pipe)?)?;
        }
        if let Some(pipe) = child.stdout.take() {
            outputs.push(spawn_copy(1, as_file(pipe)?, as_file(io::stdout())?)?);
        }
        if let Some(pipe) = child.stderr.take() {
            outputs.push(spawn_copy(2, as_file(pipe)?, as_file(io::stderr())?)?);
        }
        Ok(Self { outputs, exited })
    }

    /// Waits for the last output of a command that has exited.
    pub fn finish(self) {
        self.exited.store(true, Relaxed);
        for thread in self.outputs {
            let _ = thread.join();
        }
    }
}

fn copy(stream: usize, from: File, mut to: File, process: &Process, exited: &AtomicBool) -> io::Result<()> {
    let timers = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
    let mut from = TimedReader::new(from)?;
    let mut buffer = Vec::new();
    loop {
        let had_exited = exited.load(Relaxed);
        match from.read(&mut buffer, IDLE_TIMEOUT)? {
            None if !had_exited => {}
            None | Some([]) => return Ok(()),
            Some(bytes) => {
                timers.block_on(process.stdio(stream, bytes));
                to.write_all(bytes)?;
            }
        }
    }
}
