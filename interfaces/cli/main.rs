//! The `tapstone` command line: flags in, text out. The rules about evidence live in the libraries.
//!
//! [`Cli`] lists the commands. [`dispatch`] loads the [`Settings`] and calls the command's `main`, which is in the file
//! of the command's name, beside its `Args`. A command returns an [`exit::Result`], and [`exit::report`] turns an error
//! into a message and an exit code. `serve` and `ollama` have no file, because [`tapstone_supervisor`] does their work.
//!
//! [`demo`], [`run`] and [`verify`] stand alone. The other commands are in folders that follow the groups of `--help`:
//! [`inspect`], [`testing`], [`share`], [`maintain`], [`agents`] and [`setup`].
//!
//! Commands share [`flags`] for filters, keys and the like, [`setting_flags`] for the flags that are also settings, and
//! [`open`] for opening a ledger. [`help`] makes the help, the man pages and the shell completions.

mod agents;
mod args;
mod confirm;
mod demo;
mod exit;
mod flags;
mod help;
mod hints;
mod inspect;
mod invocation;
mod maintain;
mod open;
mod prices;
mod progress;
mod run;
mod setting_flags;
mod setup;
mod share;
mod testing;
mod verification;
mod verify;

use std::process::ExitCode;

use clap::FromArgMatches;
use tapstone_adapters::secrets::Scanner;
use tapstone_config::{Settings, Sources};
use tapstone_supervisor::{console, ollama, platform, replay::Handover, serve};

use crate::{
    args::{Cli, Command},
    invocation::arguments,
};

/// Events are made on one thread and freed on another, which the system allocator is slow at.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    platform::with_large_stack(parse_and_run)
}

fn parse_and_run() -> ExitCode {
    let arguments = arguments();
    let matches = match help::command().try_get_matches_from(&arguments) {
        Ok(matches) => matches,
        Err(error) => match arguments.get(1).and_then(|command| hints::hint(&error, command.to_str()?)) {
            Some(hint) => return exit::report(exit::Usage(hint).into()),
            None => error.exit(),
        },
    };
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    dispatch(cli, Sources::with_flags(setting_flags::given(&matches))).unwrap_or_else(exit::report)
}

fn load_settings(sources: &Sources) -> exit::Result<Settings> {
    let mut settings = Settings::load(sources)?;
    // The session's name goes into every record, and records cannot be erased, so any secret in the name is masked.
    settings.session = settings.session.map(|name| Scanner::default().mask(&name).into_owned());
    settings.warnings.iter().for_each(console::warn);
    prices::adopt(&settings)?;
    let muted = settings.mute.iter().flat_map(|words| words.split(',')).map(str::parse).collect::<Result<_, String>>();
    tapstone_analysis::mute_warnings(
        muted.map_err(|fix| exit::Usage(format!("--mute: {}", fix.replace("any, or ", ""))))?,
    );
    Ok(settings)
}

/// Serves a test runner. If `tapstone run --recordings` started that runner, the flags of that command apply.
fn fixture(sources: &Sources, mut args: testing::fixture::Args) -> exit::Result {
    let Some(handover) = Handover::accept(sources, &mut args.recordings)? else {
        return testing::fixture::main(&load_settings(sources)?, sources, &args, None);
    };
    let matches = help::command().try_get_matches_from(&handover.arguments)?;
    let sources = Sources::with_flags(setting_flags::given(&matches));
    let Command::Run(outer) = Cli::from_arg_matches(&matches)?.command else {
        return exit::usage("only `run` hands over");
    };
    testing::fixture::main(&load_settings(&sources)?, &sources, &args, Some(&outer))
}

fn dispatch(cli: Cli, sources: Sources) -> exit::Result {
    if std::env::var_os("TAPSTONE_UNLIMITED").is_some_and(|value| value == "1") {
        tapstone_core::limits::lift();
    }
    if cli.reveal {
        tapstone_adapters::secrets::reveal_secrets();
    }
    if let Some(folder) = sources.data_folder.as_ref().filter(|_| !matches!(cli.command, Command::Demo)) {
        tapstone_store::remember_heads_in(folder.join("heads"));
    }
    tapstone_verify::waiting::on_long_wait(|message| console::note(message));
    // Settings are loaded only by the commands that use them: the hook must exit 0 even if `tapstone.toml` is broken.
    let settings = || load_settings(&sources);
    // The commands that listen handle signals themselves.
    if !matches!(
        cli.command,
        Command::Demo
            | Command::Serve
            | Command::Run(_)
            | Command::Ollama
            | Command::Replay(_)
            | Command::Ui(_)
            | Command::Fixture(_)
    ) {
        platform::signals::handle_signals_as_pid_1();
        tapstone_store::scratch::before_first_scratch(|| {
            if let Err(error) = platform::signals::on_interrupt(tapstone_store::scratch::discard_scratch) {
                console::warn(format!("an interruption would leave a hidden copy of the content behind: {error}"));
            }
        });
    }
    match cli.command {
        Command::Serve => Ok(serve::serve(&settings()?, &sources, inspect::ui::start_beside_recorder)?),
        Command::Ollama => Ok(ollama::serve(&settings()?, &sources, inspect::ui::start_beside_recorder)?),
        Command::Run(args) => run::main(settings()?, &sources, &args),
        Command::Demo => demo::main(),
        Command::Tethered { command } => Ok(platform::tether::run(&command)),
        Command::Verify(args) => verify::main(&settings()?, &args),

        Command::Log(args) => inspect::log::main(&settings()?, &args),
        Command::Show(args) => inspect::show::main(&settings()?, &args),
        Command::Conversations(args) => inspect::conversations::main(&settings()?, &args),
        Command::Ui(args) => inspect::ui::main(&settings()?, &args),
        Command::Tui => inspect::tui::main(&settings()?),
        Command::Search(args) => inspect::search::main(&settings()?, &args),
        Command::Stats(args) => inspect::stats::main(&settings()?, &args),
        Command::Diff(args) => inspect::diff::main(&settings()?, &args),
        Command::Cat(args) => inspect::cat::main(&settings()?, &args),
        Command::Sessions(args) => inspect::sessions::main(&settings()?, &args),
        Command::History(args) => inspect::history::main(&settings()?, &args),

        Command::Check(args) => testing::check::main(&settings()?, &args),
        Command::Replay(args) => testing::replay::main(&settings()?, &args),
        Command::Resend(args) => testing::resend::main(settings()?, &sources, &args),
        Command::Import(args) => testing::import::main(&settings()?, &args),
        Command::Fixture(args) => fixture(&sources, args),

        Command::Head(args) => share::head::main(&settings()?, &args),
        Command::Export(args) => share::export::main(&settings()?, &args),
        Command::Sign(args) => share::sign::main(&args),
        Command::Anchor(args) => share::anchor::main(&args),
        Command::Redact(args) => share::redact::main(&args),
        Command::Transfer(action) => share::transfer::main(&settings()?, &action),
        Command::Record(args) => share::record::main(&settings()?, &args),
        Command::Finalize(args) => share::finalize::main(&settings()?, &args),

        Command::Erase(args) => maintain::erase::main(&settings()?, &args),
        Command::Prune(args) => maintain::prune::main(&settings()?, &args),
        Command::Compact(args) => maintain::compact::main(&settings()?, &args),
        Command::Push(args) => maintain::push::main(&settings()?, &args),
        Command::Pull(args) => maintain::pull::main(&settings()?, &args),

        Command::Add(args) => agents::add::main(&settings()?, &sources, *args),
        Command::Sources(args) => agents::sources::main(&settings()?, &args),
        Command::Hook(_) => Ok(agents::hook::main()),
        Command::Mcp(args) => agents::mcp::main(&settings()?, &sources, args),

        Command::Doctor(args) => setup::doctor::main(&settings()?, &sources, &args),
        Command::Trust(args) => setup::trust::main(&sources, &args),
        Command::Ca(args) => setup::ca::main(&settings()?, &args),
        Command::Completions(args) => help::completions(&args),
        Command::Man(args) => help::man(&args),
    }
}
