//! The command line: flags in, text out. Every rule about evidence lives in a library.

mod args;
mod evidence;
mod exit;
mod inspect;
mod progress;
mod record;
mod text;

use std::process::ExitCode;

use clap::Parser;
use tapstone_config::{Settings, Sources};

use crate::args::{Cli, Command};

fn main() -> ExitCode {
    run(Cli::parse()).unwrap_or_else(exit::report)
}

fn run(cli: Cli) -> exit::Result {
    let sources = Sources::with_flags(cli.setting_flags());
    let settings = Settings::load(&sources)?;
    settings.warnings.iter().for_each(text::warn);
    match cli.command {
        Command::Serve(_) => record::serve::main(&settings, &sources),
        Command::Run(args) => record::run::main(settings, &sources, &args),
        Command::Ollama(_) => record::ollama::main(&settings, &sources),
        Command::Tethered { command } => Ok(record::ollama::tethered(&command)),
        Command::Ca(args) => record::ca::main(&settings, &args),
        Command::Sessions(args) => inspect::sessions::main(&settings, &args),
        Command::Search(args) => inspect::search::main(&settings, &args),
        Command::Stats(args) => inspect::stats::main(&settings, &args),
        Command::Diff(args) => inspect::diff::main(&settings, &args),
        Command::Check(args) => evidence::check::main(&settings, &args),
        Command::Replay(args) => record::replay::main(&settings, &args),
        Command::Log(args) => inspect::log::main(&settings, &args),
        Command::Show(args) => inspect::show::main(&settings, &args),
        Command::Cat(args) => inspect::cat::main(&settings, &args),
        Command::Verify(args) => evidence::verify::main(&settings, &args),
        Command::Head(args) => evidence::head::main(&settings, &args),
        Command::Compact => evidence::compact::main(&settings),
    }
}
