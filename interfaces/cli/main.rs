//! The command line: flags in, text out. Every rule about evidence lives in a library.

mod agents;
mod args;
mod confirm;
mod doctor;
mod evidence;
mod exit;
mod help;
mod inspect;
mod invocation;
mod prices;
mod progress;
mod record;
mod setting_flags;
mod share;
mod trust;
mod verifying;
mod view;

use std::process::ExitCode;

use clap::FromArgMatches;
use tapstone_adapters::secrets::Scanner;
use tapstone_config::{Settings, Sources};
use tapstone_supervisor::{console, platform};

use crate::{
    args::{Cli, Command},
    invocation::arguments,
};

/// Events are made on one thread and freed on another, which the system allocator is slow at.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    platform::with_room_on_the_stack(parse_and_run)
}

fn parse_and_run() -> ExitCode {
    let matches = help::command().get_matches_from(arguments());
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    run(cli, Sources::with_flags(setting_flags::given(&matches))).unwrap_or_else(exit::report)
}

fn load_settings(sources: &Sources) -> exit::Result<Settings> {
    let mut settings = Settings::load(sources)?;
    // A session's name goes into every line, and no line can be erased.
    settings.session = settings.session.map(|name| Scanner::default().mask(&name).into_owned());
    settings.warnings.iter().for_each(console::warn);
    prices::adopt(&settings)?;
    Ok(settings)
}

fn run(cli: Cli, sources: Sources) -> exit::Result {
    if std::env::var_os("TAPSTONE_UNLIMITED").is_some_and(|value| value == "1") {
        tapstone_core::limits::lift();
    }
    if cli.reveal {
        tapstone_adapters::secrets::reveal_secrets();
    }
    tapstone_verify::waiting::explain_to(|message| console::note(message));
    // Loaded only where they are used: the hook must exit 0 even beside a broken `tapstone.toml`.
    let settings = || load_settings(&sources);
    if !matches!(
        cli.command,
        Command::Serve | Command::Run(_) | Command::Ollama | Command::Replay(_) | Command::Ui(_) | Command::Fixture(_)
    ) {
        platform::signals::obey_as_init();
        tapstone_store::scratch::before_first_scratch(|| {
            if let Err(error) = platform::signals::on_interrupt(tapstone_store::scratch::discard_scratch) {
                console::warn(format!("an interruption would leave a hidden copy of the content behind: {error}"));
            }
        });
    }
    match cli.command {
        Command::Serve => {
            Ok(tapstone_supervisor::serve::serve(&settings()?, &sources, view::ui::start_beside_recorder)?)
        }
        Command::Run(args) => record::run::main(settings()?, &sources, &args),
        Command::Ollama => {
            Ok(tapstone_supervisor::ollama::serve(&settings()?, &sources, view::ui::start_beside_recorder)?)
        }
        Command::Fixture(args) => record::fixture::main(&settings()?, &sources, &args),
        Command::Tethered { command } => Ok(platform::tether::run(&command)),
        Command::Ca(args) => record::ca::main(&settings()?, &args),
        Command::Sessions(args) => inspect::sessions::main(&settings()?, &args),
        Command::Search(args) => inspect::search::main(&settings()?, &args),
        Command::Stats(args) => inspect::stats::main(&settings()?, &args),
        Command::Resend(args) => record::resend::main(settings()?, &sources, &args),
        Command::Diff(args) => inspect::diff::main(&settings()?, &args),
        Command::Check(args) => evidence::check::main(&settings()?, &args),
        Command::Replay(args) => record::replay::main(&settings()?, &args),
        Command::History(args) => inspect::history::main(&settings()?, &args),
        Command::Export(args) => share::export::main(&settings()?, &args),
        Command::Sign(args) => share::assure::sign(&args),
        Command::Anchor(args) => share::assure::anchor(&args),
        Command::Redact(args) => share::redact::main(&args),
        Command::Transfer(action) => share::transfer::main(&settings()?, &action),
        Command::Record(args) => share::record::main(&settings()?, &args),
        Command::Finalize(args) => share::export::finalize(&settings()?, &args),
        Command::Erase(args) => evidence::erase::erase(&settings()?, &args),
        Command::Prune(args) => evidence::erase::prune(&settings()?, &args),
        Command::Add(args) => agents::add::main(&settings()?, &sources, *args),
        Command::Sources(args) => agents::sources::main(&settings()?, &args),
        Command::Mcp(args) => agents::mcp::main(&settings()?, &sources, args),
        Command::Hook(_) => Ok(agents::hook::main()),
        Command::Doctor(args) => doctor::main(&settings()?, &sources, &args),
        Command::Trust(args) => trust::main(&sources, &args),
        Command::Completions(args) => help::completions(&args),
        Command::Man(args) => help::man(&args),
        Command::Ui(args) => view::ui::main(&settings()?, &args),
        Command::Tui => view::tui::main(&settings()?),
        Command::Push(args) => share::remote::push(&settings()?, &args),
        Command::Pull(args) => share::remote::pull(&settings()?, &args),
        Command::Log(args) => inspect::log::main(&settings()?, &args),
        Command::Conversations(args) => inspect::conversations::main(&settings()?, &args),
        Command::Show(args) => inspect::show::main(&settings()?, &args),
        Command::Cat(args) => inspect::cat::main(&settings()?, &args),
        Command::Verify(args) => evidence::verify::main(&settings()?, &args),
        Command::Head(args) => evidence::head::main(&settings()?, &args),
        Command::Compact(args) => evidence::compact::main(&settings()?, &args),
    }
}
