//! `tapstone run`: starts a command, and records or replays its traffic.

mod leaks;

use std::{
    ffi::OsString,
    io,
    net::Ipv4Addr,
    process::{Command, ExitCode, Stdio},
};

use tapstone_adapters::{model::vendor_hosts, secrets::Scanner, terminal};
use tapstone_config::{Listen, Policy, Settings, Sources, Upstream};
use tapstone_replay::Library;
use tempfile::TempDir;

use crate::{
    Error, StartViewer, ca,
    command::{
        agents, environment::ProxyEnvironment, go, node::Preload, process_tree::ProcessTree, roots, stdio::StdioCopier,
    },
    console::{self, printer::Printer},
    error::{Result, failed},
    fetch,
    listener::{Listener, upstreams},
    options,
    platform::child,
    recording::{Recording, overview::Overview},
    replay::{self, folder::ReplayOptions},
};

const NOTHING_CAPTURED: &str = "no request came through tapstone. If the command made some, the likely causes are:
  - its client ignores proxies, as Java's do: try --set-base-urls, or record Ollama itself with `tapstone ollama`
  - it clears its environment, or replaces NODE_OPTIONS
  - the requests come from a container, or from a server that was already running";

/// What `run` needs to know, whether it records or replays.
pub struct Options<'a> {
    /// The program and its arguments. This must not be empty.
    pub command: &'a [OsString],
    /// Whether a line is printed for each exchange.
    pub is_verbose: bool,
    pub sets_base_urls: bool,
}

/// The relay's options for a command, and the temporary files that the command's variables name.
struct Redirection {
    proxy: tapstone_relay::Options,
    preload: Preload,
    bundles: Option<TempDir>,
}

fn bind(settings: &Settings) -> Result<Listener> {
    let address = settings.listen.map_or((Ipv4Addr::LOCALHOST, 0).into(), |listen| listen.0);
    Listener::bind(address, settings, "Leave --listen out, and run takes a free port")
}

/// Runs the command against recorded answers. Requests to the hosts in `passed` go through, except model calls.
pub fn replay(
    settings: &Settings,
    sources: &Sources,
    args: &Options<'_>,
    library: Library,
    passed: &[String],
    drops_unused: bool,
) -> Result {
    let listener = bind(settings)?;
    let command = agents::command(args.command)?;
    let folder = library.folder().cloned();
    let request = ReplayOptions {
        passed,
        sets_base_urls: args.sets_base_urls,
        is_verbose: args.is_verbose,
        folder: folder.as_ref(),
        drops_unused,
    };
    replay::run(settings, sources, listener, library, command, args.command.len(), &request)
}

/// Runs the command, records its traffic into the ledger, and returns its exit code.
pub fn record(
    mut settings: Settings,
    sources: &Sources,
    args: &Options<'_>,
    captures_stdio: bool,
    scanner: Scanner,
    start_viewer: StartViewer,
) -> Result {
    let listener = bind(&settings)?;
    settings.proxy_token = settings.proxy_token.or_else(|| options::new_token(&listener));
    let mut command = agents::command(args.command)?;
    replay::Handover::withdraw(&mut command);
    let session = settings
        .session
        .get_or_insert_with(|| format!("run-{}", terminal::short_id(tapstone_store::random_tag())))
        .clone();
    if captures_stdio {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    }
    let Redirection { proxy, preload, bundles } = redirect(&mut command, &mut settings, sources, args, &listener)?;

    let exchanges = args.is_verbose.then(|| Printer::start(io::stderr())).transpose()?;
    let mut recording = Recording::start(&settings, sources, listener, proxy, exchanges, start_viewer)?;
    recording.prints_totals = !settings.quiet;
    recording.prints_anchor = false;
    let process = recording.recorder.process();
    let overview = recording.overview.clone();
    let run = recording.recorder.run;
    let first_seq = recording.recorder.first_seq;
    let words = [args.command[0].as_os_str()].into_iter().chain(command.get_args());
    process.started(&words.map(|word| word.as_encoded_bytes().into()).collect::<Vec<_>>());
    let processes = ProcessTree::adopt();
    let mut started = match child::start(&mut command) {
        Ok(started) => started,
        Err(code) => {
            process.exited(None);
            recording.notes.flush();
            return Ok(recording.recorder.stop().map(|_| code)?);
        }
    };
    let copier = StdioCopier::start(&mut started.child, &process)?;
    let (has_exited, watcher) = started.watch()?;
    let mut ended = None;
    let stopped = recording.until(has_exited, || {
        ended = watcher.join().ok().and_then(io::Result::ok);
        copier.finish();
        process.exited(ended.map(|ended| ended.status));
    });
    drop(bundles);
    preload.finish(processes.report_survivors());

    let ended = ended.ok_or_else(|| failed("lost track of the command"))?;
    let overview = overview.lock().clone();
    match stopped {
        Ok(stopped) if stopped.totals.exchanges == 0 && stopped.totals.gaps == 0 => {
            if !ended.saw_ctrl_c {
                console::warn(NOTHING_CAPTURED);
            }
        }
        Ok(stopped) => {
            report_traffic(&overview, stopped.totals.unread_tunnels, settings.quiet);
            if !settings.quiet {
                let flags = format!("{} --session {}", options::ledger_flag(sources), terminal::shell_word(&session));
                leaks::mention(&settings.ledger, scanner, run, first_seq, &flags);
                console::note(format!("to list them: tapstone log{flags}"));
            }
        }
        Err(error) => {
            console::note(&error);
            let is_fatal =
                settings.policy == Policy::FailClosed || matches!(error, Error::TaskDied(_) | Error::NotPushed);
            if is_fatal && ended.status.success() {
                return Ok(ExitCode::FAILURE);
            }
        }
    }
    Ok(ended.mirror())
}

/// Sets the variables that lead the command's traffic to `listener`, and chooses the hosts to intercept.
fn redirect(
    command: &mut Command,
    settings: &mut Settings,
    sources: &Sources,
    args: &Options<'_>,
    listener: &Listener,
) -> Result<Redirection> {
    if settings.intercept.is_none() && go::would_refuse_our_authority(&args.command[0]) {
        settings.intercept = Some(Vec::new());
    }
    let intercepts_vendors = settings.intercept.is_none();
    settings.intercept.get_or_insert_with(vendor_hosts);
    let mut upstreams = upstreams(settings, sources, listener.address)?;
    warn_if_upstream_is_serve(&upstreams);
    let variables = ProxyEnvironment {
        us: listener.local_address(),
        token: settings.proxy_token.as_deref(),
        sets_base_urls: args.sets_base_urls,
        intercepts_vendors,
        is_replay: false,
    };
    upstreams.extend(variables.apply(command, sources));
    let preload = Preload::add_to(command);
    let mut proxy = options::proxy(settings, sources, listener, &upstreams)?;
    proxy.is_also_base_url = true;
    proxy.resets_when_unreachable = true;
    roots::share(&mut proxy.trust, sources);
    let bundles = match proxy.interception {
        Some(_) => Some(roots::add_authority(command, sources, &ca::open(settings)?)?),
        None => None,
    };
    Ok(Redirection { proxy, preload, bundles })
}

fn warn_if_upstream_is_serve(upstreams: &[Upstream]) {
    let address = Listen::DEFAULT.0;
    if upstreams.iter().any(|upstream| upstream.address.leads_to(address)) {
        console::warn(match fetch::is_listening(address) {
            true => format!(
                "the upstream is {address}, where `tapstone serve` listens. To reach Ollama directly and record each call once, unset OLLAMA_HOST"
            ),
            false => format!(
                "nothing listens at the upstream, {address}. If OLLAMA_HOST is left from an earlier `tapstone serve`, unset it"
            ),
        });
    }
}

/// Tells the user what was not read, and what failed.
fn report_traffic(overview: &Overview, unread_tunnels: u64, is_quiet: bool) {
    if !overview.has_model_call {
        console::note("none of the exchanges was a model call that tapstone could read");
    }
    if unread_tunnels > 0 && (!is_quiet || !overview.has_model_call) {
        console::note(format!(
            "{} passed unread, to {}; --intercept HOST records the HTTPS inside",
            terminal::count(unread_tunnels, "tunnel"),
            overview.unread_hosts()
        ));
    }
    // Unreachable servers are reported only at the end, since an earlier line would spoil a full-screen program.
    for cause in &overview.unreachable {
        console::note(terminal::inline(cause));
    }
    if !is_quiet
        && let Some(failure) = &overview.first_failure
        && !overview.unreachable.contains(failure)
    {
        console::note(format!("the first failure: {}", terminal::inline(&terminal::shortened(failure, 300))));
    }
}
