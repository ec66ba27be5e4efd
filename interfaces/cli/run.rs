//! `tapstone run`.

use std::{ffi::OsString, path::PathBuf};

use tapstone_analysis::Filter;
use tapstone_config::{Settings, Sources};
use tapstone_relay::NoProxy;
use tapstone_replay::{Folder, Library, Record, Setup};
use tapstone_supervisor::{console, replay::default_record, run};

use crate::{
    exit::{Result, usage},
    flags::{Matching, RecordMode, SecretFlags},
    inspect::ui,
    setting_flags,
};

/// Flags that `--recordings` refuses, because they promise privacy or evidence that only a ledger provides.
const LEDGER_ONLY_FLAGS: [&str; 6] = ["digest_only", "max_body", "push", "otlp", "anchor_file", "checkpoint_key"];

#[derive(clap::Args)]
#[command(args = setting_flags::recording())]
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
    /// Which requests to send to the real server and record [default: missing; none if CI is set]
    #[arg(long, value_enum, value_name = "WHICH")]
    record: Option<RecordMode>,
    /// After a successful run, delete the files of --recordings that it did not use
    #[arg(long)]
    pub drop_unused: bool,
    #[command(flatten)]
    secrets: SecretFlags,
    /// In a replay, let requests to this host through, except model calls. Written as in no_proxy
    #[arg(long, value_name = "HOST", value_delimiter = ',', value_parser = parse_host)]
    pub pass: Vec<String>,
    /// Set OPENAI_BASE_URL and ANTHROPIC_BASE_URL to tapstone even if they are unset, for clients that ignore proxies
    #[arg(long)]
    pub set_base_urls: bool,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
    #[command(flatten)]
    matching: Matching,
}

impl Args {
    /// Returns what the flags ask of a folder of recordings.
    pub fn folder_setup(&self, settings: &Settings, sources: &Sources) -> Result<Setup> {
        let default = if self.replay.is_some() { Record::None } else { default_record(sources) };
        let scanner = self.secrets.scanner("", true)?.unwrap_or_default();
        Ok(Setup { record: self.record.map_or(default, Into::into), scanner, ..self.matching.setup(settings) })
    }
}

/// Reads a value of `--pass`.
fn parse_host(text: &str) -> std::result::Result<String, &'static str> {
    if NoProxy::new(text).is_empty() {
        return Err("write a host such as db.example.com, db.example.com:8443 or 10.0.0.0/8");
    }
    Ok(text.into())
}

pub fn main(settings: Settings, sources: &Sources, args: &Args) -> Result {
    if args.recordings.is_none() && (args.record.is_some() || args.drop_unused) {
        return usage("--record and --drop-unused are for a folder of recordings; add --recordings DIR");
    }
    let options = run::Options { command: &args.command, is_verbose: args.verbose, sets_base_urls: args.set_base_urls };
    if let Some(library) = open_library(&settings, sources, args)? {
        return Ok(run::replay(&settings, sources, &options, library, &args.pass, args.drop_unused)?);
    }
    if args.matching != Matching::default() || !args.pass.is_empty() {
        return usage("--pass, --ignore, --timing and --once are for a replay; add --replay DIR or --recordings DIR");
    }
    let scanner = args.secrets.scanner("", true)?.unwrap_or_default();
    Ok(run::record(settings, sources, &options, args.capture_stdio, scanner, ui::start_beside_recorder)?)
}

/// Opens the recorded answers to replay, or returns `None` if the command is to be recorded into a ledger.
fn open_library(settings: &Settings, sources: &Sources, args: &Args) -> Result<Option<Library>> {
    if let Some(path) = &args.replay {
        let filter = Filter::parse(settings.session.as_deref().map(|name| ("session", name)))?;
        return Ok(Some(Library::open(path, Setup { filter, ..args.matching.setup(settings) })?));
    }
    let Some(root) = &args.recordings else { return Ok(None) };
    if let Some(name) =
        LEDGER_ONLY_FLAGS.iter().find(|name| sources.flags.get(**name).is_some_and(|given| !given.is_empty()))
    {
        return usage(format!("--{} is for a ledger, and --recordings writes none", name.replace('_', "-")));
    }
    let setup = args.folder_setup(settings, sources)?;
    if setup.record != Record::None && settings.retention.iter().any(|rule| !rule.keeps_content) {
        console::warn("the retention rules are for a ledger; recordings hold whole bodies");
    }

    Ok(Some(Folder::open(root, setup)?.into()))
}
