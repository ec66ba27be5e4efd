//! `tapstone resend`.

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::{Context, ensure};
use tapstone_adapters::terminal;
use tapstone_analysis::Reader;
use tapstone_config::{Settings, Sources, read_text};
use tapstone_supervisor::{
    console,
    resend::{self, Edit, Planned},
};

use crate::{
    confirm::confirm,
    exit::{self, Result, usage},
    flags::Filters,
    inspect::ui,
    progress::Meter,
    setting_flags::value,
};

const MAX_PROMPT_BYTES: u64 = 16 << 20;

#[derive(clap::Args)]
#[command(args = [
    value("upstream", "URL", "The server to send to [default: OLLAMA_HOST, else 127.0.0.1:11434]. Never one that the ledger names"),
])]
#[command(mut_arg("model", |filter| filter.long("from-model")))]
pub struct Args {
    /// One call to send again [default: all that the filters choose]
    id: Option<String>,
    /// Use this file's text as the system prompt
    #[arg(long, value_name = "FILE")]
    system: Option<PathBuf>,
    /// Ask this model instead
    #[arg(long = "model", value_name = "NAME")]
    new_model: Option<String>,
    /// Change a value in each body, as in options.temperature=0 or messages[0].content=Hello
    #[arg(long, value_name = "PATH=VALUE", value_parser = Edit::parse)]
    set: Vec<Edit>,
    /// The new session's name [default: resend- and some digits]
    #[arg(long = "as", value_name = "NAME")]
    new_session: Option<String>,
    /// Send the API key that this variable holds. The ledger has none
    #[arg(long, value_name = "VARIABLE")]
    key_from: Option<String>,
    /// Name the server and the count, and send nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask first, which it does only in a terminal
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    filters: Filters,
}

pub fn main(settings: Settings, sources: &Sources, args: &Args) -> Result {
    let key = args.key_from.as_ref().map(|name| sources.variable(name));
    if key == Some(None) {
        return usage("--key-from takes the name of a variable that is set, such as OPENAI_API_KEY");
    }
    let mut filter = args.filters.read()?;
    if let Some(id) = &args.id {
        let entry = Reader::open(&settings.ledger, Meter::for_index())?.find(id)?;
        filter
            .ids
            .push(entry.as_exchange().with_context(|| format!("{id} is a run; choose its calls with --session"))?.id);
    }
    let system = args.system.as_ref().map(|file| read_text(file, MAX_PROMPT_BYTES)).transpose()?;
    let edits = Vec::from_iter(system.as_deref().map(Edit::system).into_iter().chain(args.set.iter().cloned()));
    let options = resend::Options {
        filter,
        model: args.new_model.as_deref(),
        edits: &edits,
        key: key.flatten(),
        session: args.new_session.clone(),
    };
    let planned = Planned::new(&settings, sources, &options, Meter::for_index())?;
    let verb = if args.dry_run { "would send" } else { "sending" };
    console::note(format!("{verb} {planned}"));
    if args.dry_run {
        return Ok(ExitCode::SUCCESS);
    }
    if !args.yes && io::stdin().is_terminal() {
        ensure!(confirm("Send them?")?, "nothing was sent");
    }
    let session = terminal::inline(&planned.session);
    let is_whole = planned.send(settings, sources, ui::start_beside_recorder)?;
    exit::verdict(is_whole, |out| writeln!(out, "{session}"))
}
