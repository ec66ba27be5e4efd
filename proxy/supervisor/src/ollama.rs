//! `tapstone ollama`: starts Ollama on a private port, and records at Ollama's usual address.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream},
    process::{Command, ExitCode, Stdio},
    time::Duration,
};

use tapstone_config::{Listen, Settings, Sources};

use crate::{
    Error, StartViewer,
    background::spans,
    console::printer::Printer,
    error::{Result, failed, usage},
    front::Front,
    listener::Listener,
    options,
    platform::{
        HOW_TO_STOP_OLLAMA, signals,
        tether::{TetheredServer, child_exits},
    },
    recording::Recording,
    serve,
};

const SERVE: [&str; 2] = ["ollama", "serve"];

fn if_busy() -> String {
    format!(
        "If that is Ollama, stop it, and this command starts it again behind tapstone: {HOW_TO_STOP_OLLAMA}. \
         To keep it that way, install tapstone into Ollama's service, as \"Run it for a team\" in the manual shows"
    )
}

/// Starts Ollama on a private port, and records in its place until the process is told to stop.
pub fn serve(settings: &Settings, sources: &Sources, start_viewer: StartViewer) -> Result {
    if settings.upstreams.iter().any(|upstream| upstream.name.is_none()) {
        return usage("this command starts its own upstream; leave --upstream out, or use `tapstone serve`");
    }
    let mut settings = settings.clone();
    settings.ask_ollama.get_or_insert(true);
    spans::heed_variables(&mut settings, sources);
    let settings = &settings;
    let usual = || {
        Listen::as_ollama(sources.variable("OLLAMA_HOST").unwrap_or_default())
            .map_err(|problem| Error::Usage(format!("OLLAMA_HOST: {problem}")))
    };
    let stop = signals::stop_request()?;
    let Listen(address) = settings.listen.map_or_else(usual, Ok)?;
    let listener = Listener::bind(address, settings, &if_busy()).map_err(|error| match Front::at(address.port()) {
        Some(front) => failed(format!(
            "`tapstone ollama` is running on {} already, recording to {}",
            front.listen,
            front.ledger.display()
        )),
        None => error,
    })?;
    let private = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
    let front = Front::new(listener.address, private.port(), &settings.ledger);
    let upstreams = front.upstreams(settings);
    let proxy =
        tapstone_relay::Options { is_in_front: true, ..options::proxy(settings, sources, &listener, &upstreams)? };
    let exchanges = (!settings.quiet).then(|| Printer::start(io::stdout())).transpose()?;
    let mut recording = Recording::start(settings, sources, listener, proxy, exchanges, start_viewer)?;
    recording.start_pruning(settings)?;

    let process = recording.recorder.process();
    process.started(&SERVE.map(Into::into));
    let mut exits = child_exits()?;
    let mut ollama = start(private)?;
    // Clients wait in our backlog meanwhile.
    while ollama.child.try_wait()?.is_none() && stop.is_empty() && TcpStream::connect(private).is_err() {
        std::thread::sleep(Duration::from_millis(20));
    }
    if ollama.child.try_wait()?.is_none() {
        front.answer_questions();
        serve::announce(&recording, settings, &upstreams);
    }

    let ollama = std::cell::RefCell::new(ollama);
    let mut quit = None;
    let has_quit = || ollama.borrow_mut().child.try_wait().ok().flatten();
    let either = async {
        tokio::select! {
            _ = stop => {}
            () = async { while has_quit().is_none() && exits.recv().await.is_some() {} } => quit = has_quit(),
        }
    };
    recording.until(either, || process.exited(ollama.borrow_mut().end()))?;
    match quit {
        Some(status) if status.code() == Some(127) => Err(failed(
            "Ollama is not installed, or not on PATH; install it, or record another server with `tapstone serve --upstream URL`",
        )),
        Some(status) => Err(failed(format!(
            "`ollama serve` ended by itself ({status}), so tapstone stopped too; its own messages are above"
        ))),
        None => Ok(ExitCode::SUCCESS),
    }
}

/// Starts Ollama through `tapstone tethered`, so that Ollama ends when we do.
fn start(private: SocketAddr) -> io::Result<TetheredServer> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg("tethered").args(SERVE).env("OLLAMA_HOST", private.to_string());
    TetheredServer::start(command.stdin(Stdio::null()).stdout(io::stderr()))
}
