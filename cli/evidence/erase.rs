//! `tapstone erase` and `tapstone prune`.

use std::io::{self, IsTerminal, Write};

use anyhow::{Context, ensure};
use bytesize::ByteSize;
use tapstone_config::Settings;
use tapstone_query::{Doomed, Entry, Period, Plan, Reader};
use tapstone_store::Ledger;

use crate::{
    exit::{self, Result, Usage, usage},
    inspect::log,
    text,
};

const LISTED: usize = 50;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true).multiple(true))]
pub struct EraseArgs {
    /// Exchanges, or runs for their command line and standard streams
    #[arg(value_name = "ID", group = "what")]
    ids: Vec<String>,
    /// Everything that holds this text, in any case
    #[arg(long, value_name = "TEXT", group = "what", allow_hyphen_values = true)]
    containing: Vec<String>,
    /// Only complete an erasure that was interrupted
    #[arg(long, group = "what")]
    finish: bool,
    #[command(flatten)]
    care: Care,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true).multiple(true))]
pub struct PruneArgs {
    /// Content last used before this: 30d, or a date
    #[arg(long, value_name = "TIME", group = "what")]
    older_than: Option<String>,
    /// The oldest content, until at most this much is left, counted uncompressed
    #[arg(long, value_name = "SIZE", group = "what")]
    max_content_size: Option<ByteSize>,
    #[command(flatten)]
    care: Care,
}

#[derive(clap::Args)]
struct Care {
    /// Say what would go, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask first (prune never does)
    #[arg(long, short)]
    yes: bool,
}

pub fn erase(settings: &Settings, args: &EraseArgs) -> Result {
    if args.containing.iter().any(|text| text.trim().is_empty()) {
        return usage("--containing needs some text; an empty one would erase everything");
    }
    let mut reader = open(settings, &args.care)?;
    let id = |typed: &String| reader.find(typed)?.id().context("that has no content");
    let exchanges = args.ids.iter().map(id).collect::<Result<_>>()?;
    let plan = reader.plan_erasure(&Doomed { exchanges, containing: args.containing.clone(), ..Doomed::default() })?;
    carry_out(reader, &plan, &args.care, !args.care.yes)
}

pub fn prune(settings: &Settings, args: &PruneArgs) -> Result {
    let unused_since =
        Period::parse(args.older_than.as_deref(), None, &jiff::ZonedDateTime::now()).map_err(Usage)?.since;
    let mut reader = open(settings, &args.care)?;
    let plan = reader.plan_erasure(&Doomed {
        unused_since,
        keep_bytes: args.max_content_size.map(|size| size.0),
        ..Doomed::default()
    })?;
    carry_out(reader, &plan, &args.care, false)
}

/// An erasure excuses missing content, so it must never be written over a ledger that has lost some.
fn open(settings: &Settings, care: &Care) -> Result<Reader> {
    let runs = tapstone_store::Snapshot::take(&Ledger::open(&settings.ledger)?)?.unsettled_runs().to_vec();
    if !care.dry_run && runs.iter().any(|(_, alive)| !alive) {
        tapstone_store::append(&Ledger::create(&settings.ledger)?, Vec::new(), &[], None)?;
    }
    super::verify::sound_reader(&settings.ledger)
}

fn carry_out(reader: Reader, plan: &Plan, care: &Care, asks: bool) -> Result {
    exit::verdict(true, |out| describe(out, plan))?;
    let (erasure, root) = (&plan.erasure, reader.ledger().root().to_owned());
    let is_idle = reader.unsettled_runs().is_empty();
    drop(reader);
    if care.dry_run || (erasure.artifacts.is_empty() && erasure.lingering.is_empty()) {
        return exit::verdict(true, |out| writeln!(out, "Nothing was erased."));
    }
    ensure!(is_idle, tapstone_store::Error::Busy);
    if asks && !erasure.artifacts.is_empty() {
        if !io::stdin().is_terminal() {
            return usage("nothing was erased, since there is no terminal to ask; add --yes");
        }
        write!(io::stderr(), "Erase this for good? [y/N] ")?;
        let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
        ensure!(["y", "yes"].contains(&&*answer.trim().to_lowercase()), "nothing was erased");
    }
    let head =
        tapstone_store::erase(&Ledger::create(&root)?, erasure)?.map(|head| head.to_string()).unwrap_or_default();
    let caveat =
        "Hashes and lengths remain, so short content can be guessed. Earlier exports and backups are untouched.";
    exit::verdict(true, |out| writeln!(out, "Erased. Anchor: {head}\n{caveat}"))
}

fn describe(out: &mut dyn Write, plan: &Plan) -> io::Result<()> {
    for (heading, entries) in [
        ("To be erased:", &plan.chosen),
        ("These have the same bytes, and lose them too:", &plan.sharing),
        ("These repeat its messages and KEEP their copies; --containing TEXT takes them too:", &plan.repeating),
    ] {
        if !entries.is_empty() {
            writeln!(out, "{heading}")?;
        }
        for entry in entries.iter().take(LISTED) {
            match entry {
                Entry::Exchange(exchange) => writeln!(out, "  {}", log::line(exchange))?,
                Entry::Run(run) => {
                    writeln!(out, "  {}  the command line and standard streams of this run", text::short_id(run.id))?
                }
                other => writeln!(out, "  the content of record {}", other.seq())?,
            }
        }
        if entries.len() > LISTED {
            writeln!(out, "  and {} more", entries.len() - LISTED)?;
        }
    }
    let erasure = &plan.erasure;
    let (count, size) = (
        text::count(erasure.artifacts.len() as u64, "artifact"),
        ByteSize(erasure.artifacts.iter().map(|artifact| artifact.len).sum()),
    );
    writeln!(out, "{count} ({size}) of {}", text::count(erasure.exchanges.len() as u64, "exchange"))?;
    let notes = [
        (plan.scraps as u64, "of them were left by a crash, and could be a copy of anything"),
        (erasure.lingering.len() as u64, "more are left from an erasure that was interrupted"),
        (plan.in_lines, "records have the text in a model, host or session name, which cannot be erased"),
    ];
    notes.iter().filter(|(count, _)| *count > 0).try_for_each(|(count, note)| writeln!(out, "{count} {note}"))
}
