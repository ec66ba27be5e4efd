//! `tapstone replay`, and `tapstone run --replay`.

use std::{
    io,
    path::{Path, PathBuf},
    process::{Command, ExitCode},
    sync::OnceLock,
};

use anyhow::Context;
use serde::Serialize;
use tapstone_config::{Listen, Settings, Sources};
use tapstone_proxy::Authority;
use tapstone_query::Filter;
use tapstone_replay::{Hooks, Library, Options, Tally};

use super::{
    ca, child,
    environment::{self, Steering},
    family::Family,
    listener::Listener,
    node::Preload,
    outside::{Notes, Surroundings},
    printer::Printer,
    roots, signals,
};
use crate::{exit::Result, inspect::Filters, text};

const MATCHING: &str = "Replay";
const NOTHING_ASKED: &str = "nothing was asked of the replay, so the command may have used a live model. \
    If its client ignores proxies, add --set-base-urls or set the client's base URL";

#[derive(clap::Args, Serialize)]
pub struct Args {
    /// The ledger [default: as --ledger]
    #[serde(skip)]
    path: Option<PathBuf>,
    /// Where to listen [default: 127.0.0.1:11435]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// Allow --listen beyond loopback. Whoever can connect can then get the recorded answers
    #[arg(long)]
    allow_remote: bool,
    /// Print only misses
    #[arg(long, short)]
    quiet: bool,
    #[command(flatten)]
    #[serde(skip)]
    matching: Matching,
    #[command(flatten)]
    #[serde(skip)]
    filters: Filters,
}

#[derive(clap::Args, Default, PartialEq)]
pub struct Matching {
    /// A JSON field or query parameter that may differ: a name at any depth, or a path such as options.seed
    #[arg(long, value_name = "FIELD", value_delimiter = ',', help_heading = MATCHING)]
    ignore: Vec<String>,
    /// When the chunks are sent
    #[arg(long, value_enum, default_value_t, help_heading = MATCHING)]
    timing: Timing,
    /// Give each answer once, instead of repeating a request's last answer
    #[arg(long, help_heading = MATCHING)]
    once: bool,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum Timing {
    #[default]
    Instant,
    Recorded,
}

/// What the flags of `run` ask of its replay.
pub struct Wishes<'a> {
    pub passed: &'a [String],
    pub sets_base_urls: bool,
    pub is_verbose: bool,
}

struct Reporter {
    settings: Settings,
    /// Made only if a client asks for TLS.
    authority: OnceLock<Option<Authority>>,
    notes: Printer,
    prints_hits: bool,
}

impl Reporter {
    fn new(settings: &Settings, notes: &Printer, prints_hits: bool) -> Self {
        Self { settings: settings.clone(), authority: OnceLock::new(), notes: notes.clone(), prints_hits }
    }
}

impl Hooks for Reporter {
    fn pose_as(&self, host: &str) -> Option<rustls::ServerConfig> {
        let open = || ca::open(&self.settings).map_err(|error| self.notes.print(text::noted(error))).ok();
        self.authority.get_or_init(open).as_ref()?.pose_as(host).ok()
    }

    fn mount<'a>(&self, path: &'a str) -> &'a str {
        environment::mount_in(path)
    }

    fn served(&self, request: &str, outcome: std::result::Result<(), &str>) {
        match outcome {
            Ok(()) if self.prints_hits => self.notes.print(text::noted(format_args!("replayed {request}"))),
            Ok(()) => {}
            Err(why) => self.notes.print(text::noted(format_args!("MISS {request}: {why}"))),
        }
    }
}

pub fn main(settings: &Settings, args: &Args) -> Result {
    let library = open(args.path.as_ref().unwrap_or(&settings.ledger), settings, &args.matching, args.filters.read()?)?;
    let stop = signals::stop_request()?;
    let listener =
        Listener::bind(settings.listen.unwrap_or(Listen::DEFAULT).0, settings, "Choose another with --listen")?;
    let count = text::count(library.tally().recordings, "recorded answer");
    text::note(format!("listening on http://{} with {count}", listener.address));
    Printer::start(io::stdout())?.print(format!("export OLLAMA_HOST=http://{}", listener.local_address()));
    let notes = Printer::start(io::stderr())?;
    let hooks = Reporter::new(settings, &notes, !settings.quiet);
    let tally = listener.runtime.block_on(tapstone_replay::serve(listener.socket, library, hooks, stop));
    sum_up(tally, &notes);
    Ok(ExitCode::SUCCESS)
}

/// A miss fails the run even if the command swallowed the error.
pub fn run(
    settings: &Settings,
    sources: &Sources,
    listener: Listener,
    library: Library,
    mut command: Command,
    wishes: &Wishes<'_>,
) -> Result {
    let steering = Steering {
        us: listener.local_address(),
        token: None,
        sets_base_urls: wishes.sets_base_urls,
        intercepts_vendors: true,
        is_replay: true,
    };
    steering.apply(&mut command, sources);
    let preload = Preload::add_to(&mut command);
    let bundles = roots::add_authority(&mut command, sources, &ca::open(settings)?)?;

    let family = Family::adopt();
    let printer = Printer::start(io::stderr())?;
    let hooks = Reporter::new(settings, &printer, wishes.is_verbose);
    let notes = Notes::new(printer.clone(), wishes.is_verbose);
    let outside = Surroundings::new(settings, sources, listener.address, wishes.passed, family.clone(), notes)?;
    let (has_exited, watcher) = match child::start(&mut command) {
        Ok(started) => started.watch()?,
        Err(code) => return Ok(code),
    };
    let Listener { runtime, socket, .. } = listener;
    let tally = runtime.block_on(tapstone_replay::serve_within(outside, socket, library, hooks, has_exited));
    runtime.shutdown_background();
    sum_up(tally, &printer);
    drop(bundles);

    let ended = watcher.join().ok().context("lost track of the command")??;
    preload.finish(family.report_survivors());
    if tally.answered == 0 && tally.missed == 0 && !ended.saw_ctrl_c {
        text::warn(NOTHING_ASKED);
    }
    Ok(if tally.missed > 0 && ended.status.success() { ExitCode::FAILURE } else { ended.mirror() })
}

pub fn open(ledger: &Path, settings: &Settings, matching: &Matching, filter: Filter) -> Result<Library> {
    let (ignore, mask, recorded_timing) =
        (matching.ignore.clone(), settings.mask.clone(), matching.timing == Timing::Recorded);
    Ok(Library::open(ledger, Options { filter, ignore, mask, once: matching.once, recorded_timing })?)
}

fn sum_up(Tally { answered, missed, unused, .. }: Tally, notes: &Printer) {
    notes.print(text::noted(format_args!(
        "replayed {}; {missed} missed, {unused} never asked for",
        text::count(answered, "answer")
    )));
    notes.flush();
}
