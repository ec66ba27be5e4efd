//! `tapstone search`.

mod secrets;

use tapstone_adapters::terminal;
use tapstone_analysis::{Hit, Terms};
use tapstone_config::Settings;
use tapstone_supervisor::console;

use super::log;
use crate::{
    exit::{Result, usage},
    flags::{Filters, SecretFlags},
    open::with_reader,
};

#[derive(clap::Args)]
pub struct Args {
    /// Each must occur, in any case. It is plain text: no character has a special meaning
    #[arg(required_unless_present_any = ["secrets", "secrets_from"], value_name = "TEXT")]
    #[arg(conflicts_with_all = ["secrets", "secrets_from"])]
    phrases: Vec<String>,
    /// Instead, list the keys and passwords that went to a model, masked
    #[arg(long)]
    secrets: bool,
    #[command(flatten)]
    secret_flags: SecretFlags,
    /// Only the newest N [default: 50; with --json, all]
    #[arg(long, short = 'n', value_name = "N")]
    limit: Option<usize>,
    /// All of them
    #[arg(long, short, conflicts_with = "limit")]
    all: bool,
    /// One JSON object a line, as `log` prints them
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    filters: Filters,
}

pub fn main(settings: &Settings, args: &Args) -> Result {
    if let Some(scanner) = args.secret_flags.scanner("--secrets", args.secrets)? {
        return secrets::main(settings, &scanner, &args.filters.read()?, args.limit, args.json);
    }
    let Some(terms) = Terms::new(&args.phrases) else { return usage("there is nothing to look for; give some text") };
    let filter = args.filters.read()?;
    let limit = args.limit.or((!args.all && !args.json).then_some(log::DEFAULT_LIMIT));
    with_reader(settings, |reader, out| {
        let mut found = 0;
        let mut unreadable = 0;
        tapstone_analysis::search(reader, &terms, &filter, limit, |Hit { entry, excerpt }| {
            match excerpt {
                Ok(excerpt) => {
                    found += 1;
                    log::print(out, &entry, args.json)?;
                    if !args.json {
                        writeln!(out, "    {}", terminal::inline(&excerpt))?;
                    }
                }
                Err(problem) => {
                    unreadable += 1;
                    console::warn(format!("the exchange at record {} could not be searched: {problem}", entry.seq()));
                }
            }
            Ok::<_, anyhow::Error>(())
        })?;
        out.flush()?;
        if found == 0 && !args.json {
            console::note("no exchange matches");
        } else if args.limit.is_none() && Some(found) == limit {
            console::note(format!("these are the newest {found}; --all lists any earlier ones too"));
        }
        if let Some(warning) = tapstone_analysis::unsearched(reader, &filter)? {
            console::warn(warning);
        }
        let gaps = reader.gaps(&filter)?.len();
        if gaps > 0 {
            console::warn(format!(
                "traffic in {} was not recorded, and so not searched",
                terminal::count(gaps as u64, "gap")
            ));
        }
        anyhow::ensure!(unreadable == 0, "the search is incomplete");
        Ok(())
    })
}
