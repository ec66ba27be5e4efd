//! `tapstone ollama`.

use std::{
    ffi::OsString,
    io,
    net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream},
    os::unix::process::CommandExt,
    process::{Child, Command, ExitCode, ExitStatus, Stdio},
    time::{Duration, Instant},
};

use anyhow::bail;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use signal_hook::{consts::SIGCHLD, iterator::Signals};
use tapstone_config::{Listen, Settings, Sources};
use tokio::sync::mpsc;

use super::{child, front::Front, listener::Listener, options, printer::Printer, recording::Recording, serve, signals};
use crate::exit::{Result, Usage, usage};

const SERVE: [&str; 2] = ["ollama", "serve"];
const LONGEST_STOP: Duration = Duration::from_secs(10);
const IF_BUSY: &str = "If that is Ollama, stop it, and this command starts it again behind tapstone: \
    `sudo systemctl disable --now ollama`, `brew services stop ollama`, or quit the Ollama app. \
    Or move it, with OLLAMA_HOST=127.0.0.1:11433 in its environment, and take its place with \
    `tapstone serve --listen 127.0.0.1:11434 --upstream 127.0.0.1:11433`";

pub fn main(settings: &Settings, sources: &Sources) -> Result {
    if settings.upstreams.iter().any(|upstream| upstream.name.is_none()) {
        return usage("this command starts its own upstream; leave --upstream out, or use `tapstone serve`");
    }
    let mut settings = settings.clone();
    settings.ask_ollama.get_or_insert(true);
    super::spans::heed_variables(&mut settings, sources);
    let settings = &settings;
    let usual = || {
        Listen::as_ollama(sources.variable("OLLAMA_HOST").unwrap_or_default())
            .map_err(|problem| Usage(format!("OLLAMA_HOST: {problem}")))
    };
    let stop = signals::stop_request()?;
    let listener = Listener::bind(settings.listen.map_or_else(usual, Ok)?.0, settings, IF_BUSY)?;
    let private = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
    let front = Front::new(listener.address, private.port(), &settings.ledger);
    let upstreams = front.upstreams(settings);
    let proxy = options::proxy(settings, sources, &listener, &upstreams)?;
    let exchanges = (!settings.quiet).then(|| Printer::start(io::stdout())).transpose()?;
    let mut recording = Recording::start(settings, sources, listener, proxy, exchanges)?;
    recording.start_pruning(settings)?;
    recording.is_in_front = true;

    let process = recording.recorder.process();
    process.started(&SERVE.map(Into::into));
    let mut exits = child_exits()?;
    let mut ollama = start(private)?;
    // Clients wait in our backlog meanwhile.
    while ollama.try_wait()?.is_none() && stop.is_empty() && TcpStream::connect(private).is_err() {
        std::thread::sleep(Duration::from_millis(20));
    }
    if ollama.try_wait()?.is_none() {
        front.answer_questions();
        serve::announce(&recording, settings, &upstreams);
    }

    let (ollama, mut quit) = (std::cell::RefCell::new(ollama), None);
    let has_quit = || ollama.borrow_mut().try_wait().ok().flatten();
    let either = async {
        tokio::select! {
            _ = stop => {}
            () = async { while has_quit().is_none() && exits.recv().await.is_some() {} } => quit = has_quit(),
        }
    };
    recording.until(either, || process.exited(end(&mut ollama.borrow_mut())))?;
    match quit {
        Some(status) if status.code() == Some(127) => bail!(
            "Ollama is not installed, or not on PATH; install it, or record another server with `tapstone serve --upstream URL`"
        ),
        Some(status) => {
            bail!("`ollama serve` ended by itself ({status}), so tapstone stopped too; its own messages are above")
        }
        None => Ok(ExitCode::SUCCESS),
    }
}

fn child_exits() -> io::Result<mpsc::Receiver<()>> {
    let (mut signals, (exited, exits)) = (Signals::new([SIGCHLD])?, mpsc::channel(1));
    std::thread::Builder::new().name("child".into()).spawn(move || {
        for _ in signals.forever() {
            let _ = exited.try_send(());
        }
    })?;
    Ok(exits)
}

/// In a process group of its own, so that Ctrl-C lets running answers finish before Ollama hears of it.
fn start(private: SocketAddr) -> io::Result<Child> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg("tethered").args(SERVE).env("OLLAMA_HOST", private.to_string());
    command.stdin(Stdio::null()).stdout(io::stderr()).process_group(0).spawn()
}

/// Becomes `command`, which on Linux then ends with its parent even if that is killed.
pub fn tethered(command: &[OsString]) -> ExitCode {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::set_parent_process_death_signal(Some(Signal::TERM));
    let mut program = Command::new(&command[0]);
    let error = program.args(&command[1..]).exec();
    child::cannot_start(&program, &error)
}

fn end(ollama: &mut Child) -> Option<ExitStatus> {
    let (pid, asked) = (Pid::from_child(ollama), Instant::now());
    if ollama.try_wait().ok()?.is_none() {
        let _ = kill_process(pid, Signal::TERM);
    }
    while ollama.try_wait().ok()?.is_none() && asked.elapsed() < LONGEST_STOP {
        std::thread::sleep(Duration::from_millis(10));
    }
    // Its model runners too, which hold the memory.
    let _ = kill_process_group(pid, Signal::KILL);
    ollama.wait().ok()
}
