//! `tapstone serve`: listens and records until it is stopped.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    process::ExitCode,
    thread,
};

use tapstone_config::{Listen, Settings, Sources, Upstream};
use tokio::sync::oneshot;

use crate::{
    StartViewer,
    background::spans,
    ca,
    console::printer::Printer,
    error::{Result, failed},
    listener::{Listener, upstreams},
    options,
    platform::{assignment, signals, variable},
    recording::Recording,
};

const IF_BUSY: &str =
    "If that is another tapstone, use it or stop it; or choose another port, as in --listen 127.0.0.1:11436";

/// Records until the process is told to stop.
pub fn serve(settings: &Settings, sources: &Sources, start_viewer: StartViewer) -> Result {
    let mut settings = settings.clone();
    spans::heed_variables(&mut settings, sources);
    let settings = &settings;
    let stop = signals::stop_request()?;
    let listener = Listener::bind(settings.listen.unwrap_or(Listen::DEFAULT).0, settings, IF_BUSY)?;
    let upstreams = upstreams(settings, sources, listener.address)?;
    let out = Printer::start(io::stdout())?;
    let proxy = options::proxy(settings, sources, &listener, &upstreams)?;
    let mut recording =
        Recording::start(settings, sources, listener, proxy, (!settings.quiet).then(|| out.clone()), start_viewer)?;
    recording.start_pruning(settings)?;
    announce(&recording, settings, &upstreams);
    recording.notes.note("paste the first line where an Ollama client runs, or the second for other HTTP:");
    recording.notes.flush();

    let address = recording.listener.local_address();
    let credentials = match (&recording.proxy.token, &settings.proxy_token) {
        (_, Some(_)) => format!("tapstone:{}@", variable("TAPSTONE_PROXY_TOKEN")),
        (new, None) => new.as_ref().map(|token| format!("tapstone:{token}@")).unwrap_or_default(),
    };
    let proxy = format!("http://{credentials}{address}");
    out.print(format!(
        "{}\n{}",
        assignment("OLLAMA_HOST", &format!("http://{address}")),
        assignment("http_proxy", &proxy)
    ));
    if recording.proxy.interception.is_some() {
        out.print(assignment("https_proxy", &proxy));
        let certificate = ca::open(settings)?;
        recording.notes.note(format!("clients of intercepted hosts must trust {}", certificate.path().display()));
    }
    recording.until(stop, || ())?;
    Ok(ExitCode::SUCCESS)
}

/// Records for as long as `client` runs. It gets the address to send its requests to.
pub fn record_client(
    settings: &Settings,
    sources: &Sources,
    client: impl FnOnce(SocketAddr) -> io::Result<()> + Send + 'static,
) -> Result<()> {
    let listener = Listener::bind((Ipv4Addr::LOCALHOST, 0).into(), settings, "No port is free")?;
    let proxy = options::proxy(settings, sources, &listener, &upstreams(settings, sources, listener.address)?)?;
    let address = listener.local_address();
    let mut recording = Recording::start(settings, sources, listener, proxy, None, |_, _| Ok(()))?;
    recording.prints_anchor = false;
    let (running, has_ended) = oneshot::channel::<()>();
    let client = thread::Builder::new().name("client".into()).spawn(move || {
        let _dropped_last = running;
        client(address)
    })?;
    recording.until(has_ended, || ())?;
    Ok(client.join().map_err(|_| failed("the client crashed"))??)
}

pub(crate) fn announce(recording: &Recording, settings: &Settings, upstreams: &[Upstream]) {
    let note = |message: String| recording.notes.note(message);
    for Upstream { name, address } in upstreams {
        let mount = name.as_ref().map(|name| format!("/{name}")).unwrap_or_default();
        note(format!("listening on http://{}{mount} for {address}", recording.listener.address));
    }
    let from_file =
        settings.files.iter().map(|file| file.display().to_string()).reduce(|one, other| one + " and " + &other);
    let from_file = from_file.map(|files| format!(", with settings from {files}"));
    note(format!("recording to {}{}", settings.ledger.display(), from_file.unwrap_or_default()));
}
