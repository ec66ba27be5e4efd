//! `tapstone record`.

use std::{
    fs::File,
    io::{self, Read},
    path::PathBuf,
};

use anyhow::Context;
use tapstone_config::Settings;
use tapstone_ingest::Declaration;
use tapstone_supervisor::console;

use crate::{
    exit::{self, Result},
    setting_flags::value,
};

#[derive(clap::Args)]
#[command(args = [
    value("session", "NAME", "A name to filter by later"),
])]
#[command(group = clap::ArgGroup::new("what").required(true))]
pub struct Args {
    /// The file, or - for standard input
    #[arg(long, group = "what")]
    file: Option<PathBuf>,
    /// This text instead of a file
    #[arg(long, group = "what", allow_hyphen_values = true)]
    value: Option<String>,
    /// Who says so. This name can never be erased
    #[arg(long, value_name = "NAME")]
    actor: Option<String>,
    /// What it is. This name can never be erased
    #[arg(long, value_name = "NAME")]
    operation: Option<String>,
    /// Keep only its hash
    #[arg(long)]
    digest_only: bool,
}

pub fn main(settings: &Settings, args: &Args) -> Result {
    let file = args.file.as_ref().filter(|file| file.as_os_str() != "-");
    let bytes: Box<dyn Read> = match (file, &args.value) {
        (Some(file), _) => Box::new(File::open(file).with_context(|| format!("cannot read {}", file.display()))?),
        (None, Some(value)) => Box::new(value.as_bytes()),
        (None, None) => Box::new(io::stdin()),
    };
    let declaration = Declaration {
        actor: args.actor.clone(),
        operation: args.operation.clone(),
        name: file.and_then(|file| file.file_name()).map(|name| name.to_string_lossy().into_owned()),
        session: settings.session.clone(),
        digest_only: args.digest_only,
    };
    let (appended, content) = tapstone_ingest::record(&settings.ledger, &declaration, bytes)?;
    console::note(format!("recorded as DECLARED. Anchor: {}", appended.head));
    exit::print(|out| writeln!(out, "{content}"))
}
