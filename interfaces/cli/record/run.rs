//! `tapstone run`.

use std::{
    ffi::OsString,
    io,
    net::Ipv4Addr,
    path::PathBuf,
    process::{ExitCode, Stdio},
};

use anyhow::Context;
use tapstone_adapters::secrets::Scanner;
use tapstone_analysis::Filter;
use tapstone_config::{Listen, Policy, Settings, Sources};
use tapstone_replay::{Folder, Library, Record};

use super::{
    Flags, agents, background::Unfinished, ca, child, environment::Steering, family::Family, leaks, listener::Listener,
    node::Preload, options, outside, printer::Printer, recording::Recording, recordings, replay, roots, stdio::Pumps,
};
use crate::{
    exit::{Result, usage},
    inspect::secrets::Secrets,
    text,
};

const NOTHING_CAPTURED: &str = "no request came through tapstone. If the command made some, the likely causes are:
  - its client ignores proxies, as Java's do: try --set-base-urls, or record Ollama itself with `tapstone ollama`
  - it clears its environment, or replaces NODE_OPTIONS
  - the requests come from a container, or from a server that was already running";

/// Somebody who gives one of these counts on privacy or evidence that a folder of recordings does not have.
const FOR_A_LEDGER: [&str; 6] = ["digest_only", "max_body", "push", "otlp", "anchor_file", "checkpoint_key"];

#[derive(clap::Args)]
pub struct Args {
    /// Also record its stdin, stdout and stderr. They then pass through pipes, not the terminal
    #[arg(long)]
    capture_stdio: bool,
    /// Print a line for each exchange, on stderr
    #[arg(long, short, conflicts_with = "quiet")]
    verbose: bool,
    /// Answer from this ledger or folder of recordings, with no model present. --session chooses among a ledger's runs
    #[arg(long, value_name = "DIR", conflicts_with = "capture_stdio")]
    replay: Option<PathBuf>,
    /// Answer from this folder of text files, and record into it what it lacks. No ledger is written
    #[arg(long, value_name = "DIR", conflicts_with_all = ["capture_stdio", "replay"])]
    recordings: Option<PathBuf>,
    /// What goes to its server and into --recordings [default: missing; none if CI is set]
    #[arg(long, value_enum, value_name = "WHICH")]
    record: Option<recordings::Mode>,
    /// After a successful run, delete the files of --recordings that it did not use
    #[arg(long)]
    drop_unused: bool,
    #[command(flatten)]
    secrets: Secrets,
    /// In a replay, let requests to this host through, except model calls. Written as in no_proxy
    #[arg(long, value_name = "HOST", value_delimiter = ',', value_parser = outside::host)]
    pass: Vec<String>,
    /// Set OPENAI_BASE_URL and ANTHROPIC_BASE_URL to tapstone even if they are unset, for clients that ignore proxies
    #[arg(long)]
    set_base_urls: bool,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
    #[command(flatten)]
    pub flags: Flags,
    #[command(flatten)]
    matching: replay::Matching,
}

pub fn main(mut settings: Settings, sources: &Sources, args: &Args) -> Result {
    let address = settings.listen.map_or((Ipv4Addr::LOCALHOST, 0).into(), |listen| listen.0);
    let listener = Listener::bind(address, &settings, "Leave --listen out, and run takes a free port")?;
    settings.proxy_token = settings.proxy_token.or_else(|| options::new_token(&listener));

    let mut command = agents::command(&args.command)?;
    let scanner = args.secrets.scanner("", true)?.unwrap_or_default();
    if args.recordings.is_none() && (args.record.is_some() || args.drop_unused) {
        return usage("--record and --drop-unused are for a folder of recordings; add --recordings DIR");
    }
    if let Some(library) = open_library(&settings, sources, args, &scanner)? {
        let folder = library.folder().cloned();
        let request = recordings::ReplayRequest {
            passed: &args.pass,
            sets_base_urls: args.set_base_urls,
            is_verbose: args.verbose,
            folder: folder.as_ref(),
            drops_unused: args.drop_unused,
        };
        return replay::run(&settings, sources, listener, library, command, &request);
    } else if args.matching != replay::Matching::default() || !args.pass.is_empty() {
        return usage("--pass, --ignore, --timing and --once are for a replay; add --replay DIR or --recordings DIR");
    }
    let session =
        settings.session.get_or_insert_with(|| format!("run-{}", text::short_id(tapstone_store::random_tag()))).clone();
    if settings.intercept.is_none() && super::go::would_refuse_our_authority(&args.command[0]) {
        settings.intercept = Some(Vec::new());
    }
    let intercepts_vendors = settings.intercept.is_none();
    settings.intercept.get_or_insert_with(tapstone_adapters::model::vendor_hosts);
    if args.capture_stdio {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    }
    let mut upstreams = super::upstreams(&settings, sources, listener.address)?;
    if upstreams.iter().any(|upstream| upstream.address.leads_to(Listen::DEFAULT.0)) {
        let address = Listen::DEFAULT.0;
        text::warn(match crate::fetch::is_listening(address) {
            true => format!(
                "the upstream is {address}, where `tapstone serve` listens. To reach Ollama directly and record each call once, unset OLLAMA_HOST"
            ),
            false => format!(
                "nothing listens at the upstream, {address}. If OLLAMA_HOST is left from an earlier `tapstone serve`, unset it"
            ),
        });
    }
    let steering = Steering {
        us: listener.local_address(),
        token: settings.proxy_token.as_deref(),
        sets_base_urls: args.set_base_urls,
        intercepts_vendors,
        is_replay: false,
    };
    upstreams.extend(steering.apply(&mut command, sources));
    let preload = Preload::add_to(&mut command);
    let mut proxy = options::proxy(&settings, sources, &listener, &upstreams)?;
    proxy.is_also_base_url = true;
    proxy.resets_when_unreachable = true;
    roots::share(&mut proxy.trust, sources);
    let intercepts = proxy.interception.is_some();
    let bundles = intercepts.then(|| roots::add_authority(&mut command, sources, &ca::open(&settings)?)).transpose()?;

    let exchanges = args.verbose.then(|| Printer::start(io::stderr())).transpose()?;
    let mut recording = Recording::start(&settings, sources, listener, proxy, exchanges)?;
    recording.prints_totals = !settings.quiet;
    let process = recording.recorder.process();
    let overview = recording.overview.clone();
    let run = recording.recorder.run;
    let first_seq = recording.recorder.first_seq;
    let words = [args.command[0].as_os_str()].into_iter().chain(command.get_args());
    process.started(&words.map(|word| word.as_encoded_bytes().into()).collect::<Vec<_>>());
    let family = Family::adopt();
    let mut started = match child::start(&mut command) {
        Ok(started) => started,
        Err(code) => {
            process.exited(None);
            recording.notes.flush();
            return Ok(recording.recorder.stop().map(|_| code)?);
        }
    };
    let pumps = Pumps::start(&mut started.child, &process)?;
    let ((has_exited, watcher), mut ended) = (started.watch()?, None);
    let stopped = recording.until(has_exited, || {
        ended = watcher.join().ok().and_then(io::Result::ok);
        pumps.finish();
        process.exited(ended.map(|ended| ended.status));
    });
    drop(bundles);
    preload.finish(family.report_survivors());

    let ended = ended.context("lost track of the command")?;
    let overview = overview.lock().clone();
    match stopped {
        Ok(stopped) if stopped.totals.exchanges == 0 && stopped.totals.gaps == 0 => {
            if !ended.saw_ctrl_c {
                text::warn(NOTHING_CAPTURED);
            }
        }
        Ok(stopped) => {
            if !overview.has_model_call {
                text::note("none of the exchanges was a model call that tapstone could read");
            }
            if let count @ 1.. = stopped.totals.unread_tunnels
                && !(settings.quiet && overview.has_model_call)
            {
                text::note(format!(
                    "{} passed unread, to {}; --intercept HOST records the HTTPS inside",
                    text::count(count, "tunnel"),
                    overview.unread_hosts()
                ));
            }
            // These wait for the end, since a line in between would spoil the screen of a full-screen program.
            overview.unreachable.iter().for_each(|cause| text::note(text::inline(cause)));
            if settings.quiet {
                return Ok(ended.mirror());
            }
            if let Some(failure) =
                overview.first_failure.as_ref().filter(|first| !overview.unreachable.contains(*first))
            {
                text::note(format!("the first failure: {}", text::inline(&text::shortened(failure, 300))));
            }
            let ledger = sources
                .flags
                .get("ledger")
                .and_then(|given| given.last())
                .map(|ledger| format!(" --ledger {}", text::shell_word(ledger)));
            let choice = format!("{} --session {}", ledger.unwrap_or_default(), text::shell_word(&session));
            leaks::mention(&settings.ledger, scanner, run, first_seq, &choice);
            text::note(format!("to list them: tapstone log{choice}"));
        }
        Err(error) => {
            text::note(&error);
            if (settings.policy == Policy::FailClosed || error.is::<Unfinished>()) && ended.status.success() {
                return Ok(ExitCode::FAILURE);
            }
        }
    }
    Ok(ended.mirror())
}

/// `None` if the command is to be recorded into a ledger.
fn open_library(settings: &Settings, sources: &Sources, args: &Args, scanner: &Scanner) -> Result<Option<Library>> {
    if let Some(path) = &args.replay {
        let filter = Filter::parse(settings.session.as_deref().map(|name| ("session", name)))?;
        return replay::open(path, settings, &args.matching, filter).map(Some);
    }
    let Some(root) = &args.recordings else { return Ok(None) };
    if let Some(name) =
        FOR_A_LEDGER.iter().find(|name| sources.flags.get(**name).is_some_and(|given| !given.is_empty()))
    {
        return usage(format!("--{} is for a ledger, and --recordings writes none", name.replace('_', "-")));
    }
    let mut setup = args.matching.setup(settings, Filter::default());
    setup.record = recordings::mode(args.record, sources);
    if setup.record != Record::None && settings.retention.iter().any(|rule| !rule.keeps_content) {
        text::warn("the retention rules are for a ledger; recordings hold whole bodies");
    }
    setup.scanner = scanner.clone();
    Ok(Some(Folder::open(root, setup).map_err(replay::as_usage)?.into()))
}
