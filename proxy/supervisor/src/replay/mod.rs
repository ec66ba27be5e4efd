//! `tapstone replay`, and `tapstone run --replay`.

pub(crate) mod folder;
mod network;

use std::{
    io,
    process::{Command, ExitCode},
    sync::{Arc, OnceLock},
};

use tapstone_adapters::terminal;
use tapstone_config::{Listen, Settings, Sources};
use tapstone_relay::Authority;
use tapstone_replay::{Folder, Hooks, Library, Tally};
use tempfile::TempDir;

pub use self::folder::{ReplayOptions, default_record};
use self::network::{CommandNetwork, NetworkReporter};
pub use crate::command::handover::Handover;
use crate::{
    ca,
    command::{
        environment::{self, ProxyEnvironment},
        node::Preload,
        process_tree::ProcessTree,
        roots,
    },
    console::{self, printer::Printer},
    error::{Result, failed},
    listener::{self, Listener},
    options,
    platform::{assignment, child, signals},
};

const NOTHING_ASKED: &str = "nothing was asked of the replay, so the command may have used a live model. \
    If its client ignores proxies, add --set-base-urls or set the client's base URL";

/// What a command needs in order to run against a replay.
pub(crate) struct ReplayEnvironment {
    pub network: CommandNetwork,
    pub preload: Preload,
    /// The files of root certificates, which are deleted when this folder is dropped.
    pub bundles: TempDir,
}

pub(crate) struct ReplayHooks {
    settings: Settings,
    /// The CA, which is opened only once a client asks for TLS.
    authority: OnceLock<Option<Authority>>,
    notes: Printer,
    prints_hits: bool,
    pub prints_misses: bool,
}

impl ReplayHooks {
    pub fn new(settings: &Settings, notes: &Printer, prints_hits: bool) -> Self {
        Self {
            settings: settings.clone(),
            authority: OnceLock::new(),
            notes: notes.clone(),
            prints_hits,
            prints_misses: true,
        }
    }
}

impl Hooks for ReplayHooks {
    fn authority(&self) -> Option<&Authority> {
        let open = || ca::open(&self.settings).map_err(|error| self.notes.note(error)).ok();
        self.authority.get_or_init(open).as_ref()
    }

    fn mount<'a>(&self, path: &'a str) -> &'a str {
        environment::mount_in(path)
    }

    fn served(&self, request: &str, outcome: std::result::Result<(), &str>) {
        match outcome {
            Ok(()) if self.prints_hits => self.notes.note(format_args!("replayed {request}")),
            Err(why) if self.prints_misses => self.notes.note(format_args!("MISS {request}: {why}")),
            _ => {}
        }
    }

    fn warn(&self, warning: &str) {
        self.notes.warn(warning);
    }
}

/// Answers from `library` until the process is told to stop.
pub fn serve(settings: &Settings, library: Library) -> Result {
    let stop = signals::stop_request()?;
    let listener =
        Listener::bind(settings.listen.unwrap_or(Listen::DEFAULT).0, settings, "Choose another with --listen")?;
    let count = terminal::count(library.tally().recordings, "recorded answer");
    console::note(format!("listening on http://{} with {count}", listener.address));
    Printer::start(io::stdout())?.print(assignment("OLLAMA_HOST", &format!("http://{}", listener.local_address())));
    let notes = Printer::start(io::stderr())?;
    let hooks = ReplayHooks::new(settings, &notes, !settings.quiet);
    let tally = listener.runtime.block_on(tapstone_replay::serve(None, listener.socket, library, hooks, stop));
    sum_up(tally, &notes);
    Ok(ExitCode::SUCCESS)
}

impl ReplayEnvironment {
    /// Sets the variables of `command`. The servers of the processes in `processes` are not replayed.
    pub fn prepare(
        settings: &Settings,
        sources: &Sources,
        listener: &Listener,
        command: &mut Command,
        request: &ReplayOptions<'_>,
        processes: ProcessTree,
        printer: &Printer,
    ) -> Result<Self> {
        let variables = ProxyEnvironment {
            us: listener.local_address(),
            token: None,
            sets_base_urls: request.sets_base_urls,
            intercepts_vendors: true,
            is_replay: true,
        };
        let mut upstreams = variables.apply(command, sources);
        let preload = Preload::add_to(command);
        let bundles = roots::add_authority(command, sources, &ca::open(settings)?)?;

        let records = request.folder.is_some_and(Folder::records);
        let mut passed = request.passed.to_vec();
        if let Some(folder) = request.folder {
            let configured = listener::upstreams(settings, sources, listener.address);
            upstreams.extend(if records { configured? } else { configured.unwrap_or_default() });
            for upstream in &upstreams {
                folder.add_server(options::origin(&upstream.address));
            }
            passed.extend_from_slice(folder.passed());
        }
        let notes = NetworkReporter::new(printer.clone(), request.is_verbose, request.folder.filter(|_| records));
        let upstreams = records.then_some(upstreams);
        let network = CommandNetwork::new(settings, sources, listener.address, &passed, upstreams, processes, notes)?;
        Ok(Self { network, preload, bundles })
    }
}

/// Runs `command` against `library`. A miss fails the run even if the command swallowed the error.
pub(crate) fn run(
    settings: &Settings,
    sources: &Sources,
    listener: Listener,
    library: Library,
    mut command: Command,
    command_len: usize,
    request: &ReplayOptions<'_>,
) -> Result {
    let processes = ProcessTree::adopt();
    let printer = Printer::start(io::stderr())?;
    let ReplayEnvironment { network, preload, bundles } =
        ReplayEnvironment::prepare(settings, sources, &listener, &mut command, request, processes.clone(), &printer)?;
    let handover = request.folder.map(|_| Handover::offer(&mut command, command_len, bundles.path())).transpose()?;
    if handover.is_none() {
        Handover::withdraw(&mut command);
    }
    let hooks = ReplayHooks::new(settings, &printer, request.is_verbose);
    let (has_exited, watcher) = match child::start(&mut command) {
        Ok(started) => started.watch()?,
        Err(code) => return Ok(code),
    };
    let Listener { runtime, socket, .. } = listener;
    let tally = runtime.block_on(tapstone_replay::serve(Some(Arc::new(network)), socket, library, hooks, has_exited));
    let ended = watcher.join().ok().ok_or_else(|| failed("lost track of the command"))??;
    let has_passed = ended.status.success() && !ended.saw_ctrl_c;
    let (was_asked, is_sound) = match request.folder {
        Some(folder) => {
            let mut report = runtime.block_on(folder.finish(has_passed));
            printer.flush();
            let has_plugin = handover.as_ref().is_some_and(Handover::was_accepted);
            if has_plugin {
                // The plugin has summed up, and only it knows what its tests used.
                report.unused.clear();
            }
            if has_plugin && report.used.is_empty() && report.missed == 0 {
                (true, true)
            } else {
                folder::sum_up(folder, &report, has_passed, request)?
            }
        }
        None => {
            sum_up(tally, &printer);
            (tally.answered + tally.missed > 0, tally.missed == 0)
        }
    };
    runtime.shutdown_background();
    drop(bundles);

    preload.finish(processes.report_survivors());
    if !was_asked && !ended.saw_ctrl_c {
        console::warn(NOTHING_ASKED);
    }
    Ok(if !is_sound && ended.status.success() { ExitCode::FAILURE } else { ended.mirror() })
}

fn sum_up(Tally { answered, missed, unused, .. }: Tally, notes: &Printer) {
    notes.note(format_args!(
        "replayed {}; {missed} missed, {unused} never asked for",
        terminal::count(answered, "answer")
    ));
    notes.flush();
}
