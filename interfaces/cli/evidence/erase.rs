//! `tapstone erase` and `tapstone prune`.

use std::io::{self, IsTerminal, Write};

use anyhow::{Context, ensure};
use bytesize::ByteSize;
use tapstone_adapters::terminal;
use tapstone_analysis::{Entry, Erased, ErasureRequest, Period, Plan, VerifiedReader, settle_for_erasure};
use tapstone_config::{Settings, refuse_ambiguous_age};
use tapstone_supervisor::console;

use crate::{
    confirm::confirm,
    exit::{self, Result, Usage, usage},
    inspect::{Filters, log, secrets},
    progress::Meter,
};

const LISTED: usize = 50;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true).multiple(true).args(["conversation", "user", "app", "client"]))]
pub struct EraseArgs {
    /// Exchanges, or runs for their command line and standard streams
    #[arg(value_name = "ID", group = "what")]
    ids: Vec<String>,
    /// Everything that holds this text, in any case
    #[arg(long, value_name = "TEXT", group = "what", allow_hyphen_values = true)]
    containing: Vec<String>,
    /// Everything that holds a secret which `search --secrets` lists. Filters narrow this
    #[arg(long, group = "what")]
    secrets: bool,
    #[command(flatten)]
    rules: secrets::Secrets,
    /// Spare equal content of other exchanges, unless it holds the text [default: true, but not with --containing or --secrets]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    keep_shared: Option<bool>,
    /// Only complete an erasure that was interrupted
    #[arg(long, group = "what")]
    finish: bool,
    #[command(flatten)]
    confirmation: Confirmation,
    #[command(flatten)]
    filters: Filters,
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
    /// The oldest content, until the ledger takes about this much on the disk
    #[arg(long, value_name = "SIZE", group = "what")]
    max_ledger_size: Option<ByteSize>,
    #[command(flatten)]
    confirmation: Confirmation,
}

#[derive(clap::Args)]
struct Confirmation {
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
    if args.rules.names_a_file() && !args.secrets {
        return usage("--secrets-from needs --secrets, which also erases keys of a known shape");
    }
    let scanner = args.rules.scanner("--secrets", args.secrets)?;
    if !args.secrets && !args.filters.names_only_callers() {
        return usage("without --secrets, the only filters are --conversation, --user, --app and --client");
    }
    let filter = args.filters.read()?;
    let mut reader = open(settings, &args.confirmation)?;
    let mut request = ErasureRequest::default();
    if filter.is_empty() {
        reader.skip_reading_calls();
    } else if args.secrets {
        request.within = Some(filter.clone());
    } else {
        reader.each(&filter, |_, entry| {
            request.ids.extend(entry.as_exchange().map(|exchange| exchange.id));
            Ok::<_, anyhow::Error>(())
        })?;
        ensure!(
            !request.ids.is_empty(),
            "no exchange matches, so nothing was erased; `tapstone stats --by user` lists the users"
        );
    }
    for typed in &args.ids {
        request.ids.push(reader.find(typed)?.id().context("that has no content")?);
    }
    request.containing = args.containing.clone();
    if let Some(scanner) = &scanner {
        let leaks = tapstone_analysis::leaks(&mut reader, scanner, &filter)?;
        leaks.found.iter().for_each(|leak| console::note(format!("found {}", leak.heading())));
        request.secrets.extend(leaks.found.iter().map(|leak| leak.secret.value().into()).chain(scanner.values()));
        request.unsearched = leaks.unreadable;
    }
    request.keep_shared = args.keep_shared.unwrap_or(args.containing.is_empty() && !args.secrets);
    carry_out(reader, &request, &args.confirmation, !args.confirmation.yes)
}

pub fn prune(settings: &Settings, args: &PruneArgs) -> Result {
    args.older_than.as_deref().map_or(Ok(()), refuse_ambiguous_age).map_err(Usage)?;
    let now = jiff::ZonedDateTime::now();
    let period = Period::parse(args.older_than.as_deref(), None, &now).map_err(Usage)?;
    if let Some(time) = period.since.filter(|time| *time > now.timestamp().into()) {
        return usage(format!(
            "{} has not come yet, so everything is older; check the date",
            terminal::local_time(time)
        ));
    }
    let request = ErasureRequest {
        unused_since: period.since,
        keep_bytes: args.max_content_size.map(|size| size.0),
        keep_on_disk: args.max_ledger_size.map(|size| size.0),
        ..Default::default()
    };
    let reader = open(settings, &args.confirmation)?;
    if let Some(limit) = request.keep_on_disk
        && let (records, _) = reader.ledger().bytes_on_disk()?
        && records > limit
    {
        let records = ByteSize(records);
        console::warn(format!(
            "the records alone take {records}, and are never erased; `tapstone compact` compresses them"
        ));
    }
    carry_out(reader, &request, &args.confirmation, false)
}

fn open(settings: &Settings, confirmation: &Confirmation) -> Result<VerifiedReader> {
    if !confirmation.dry_run {
        settle_for_erasure(&settings.ledger)?;
    }
    Ok(VerifiedReader::open(&settings.ledger, Meter::for_index())?)
}

fn carry_out(mut reader: VerifiedReader, request: &ErasureRequest, confirmation: &Confirmation, asks: bool) -> Result {
    let planned = reader.plan_erasure(request)?;
    drop(reader);
    let plan = planned.plan();
    exit::verdict(true, |out| describe(out, plan))?;
    let mut is_thorough = plan.is_thorough();
    if confirmation.dry_run || plan.is_empty() {
        exit::verdict(true, |out| writeln!(out, "Nothing was erased."))?;
    } else {
        if asks && !(plan.erasure.artifacts.is_empty() && plan.erasure.exchanges.is_empty()) {
            require_consent()?;
        }
        let erased = planned.carry_out()?;
        let head = erased.head.map(|head| head.to_string()).unwrap_or_default();
        let caveat =
            "Hashes and lengths remain, so short content can be guessed. Earlier exports and backups are untouched.";
        exit::verdict(true, |out| writeln!(out, "Erased. Anchor: {head}\n{caveat}"))?;
        warn_of_what_came_since(&erased);
        is_thorough &= erased.is_thorough();
    }
    warn_of_what_is_left(plan);
    Ok(exit::passed(is_thorough))
}

fn require_consent() -> Result<()> {
    if !io::stdin().is_terminal() {
        return usage("nothing was erased, since there is no terminal to ask; add --yes");
    }
    ensure!(confirm("Erase this for good?")?, "nothing was erased");
    Ok(())
}

fn warn_of_what_came_since(erased: &Erased) {
    if erased.recorded_again > 0 {
        let artifacts = terminal::count(erased.recorded_again as u64, "artifact");
        console::note(format!("the bytes of {artifacts} were recorded again meanwhile, and stay; run this again"));
    }
    for id in erased.newer_holders.iter().filter_map(Entry::id).take(LISTED).map(terminal::short_id) {
        console::note(format!("the text may be in {id}, which was recorded meanwhile; run this again"));
    }
}

fn warn_of_what_is_left(plan: &Plan) {
    if plan.in_use > 0 {
        let artifacts = terminal::count(plan.in_use as u64, "artifact");
        console::note(format!(
            "an exchange that is still running has {artifacts} of these; run this again once it ends"
        ));
    }
    if plan.media > 0 {
        console::note(format!("pictures, sounds and videos are not searched, and {} of them stay", plan.media));
    }
    if plan.unread.len() > LISTED {
        console::note(format!("{} entries could not be read in full. These are the first {LISTED}", plan.unread.len()));
    }
    for (entry, obstacle) in plan.unread.iter().take(LISTED) {
        let id = entry.id().map(terminal::short_id).unwrap_or_default();
        console::note(format!(
            "the text may still be in {id}, since {obstacle}. `tapstone erase {id}` erases it unread"
        ));
    }
    if plan.in_lines > 0 {
        let records = terminal::count(plan.in_lines, "record");
        console::note(format!(
            "the text stays in {records}, in a name such as that of a model, host or session. Records can never be \
             erased: only deleting the whole ledger removes it"
        ));
    }
}

fn describe(out: &mut dyn Write, plan: &Plan) -> io::Result<()> {
    for (heading, entries) in [
        ("To be erased:", &plan.chosen),
        ("These have the same bytes, and lose them too, unless --keep-shared spares them:", &plan.sharing),
        ("These repeat its messages and KEEP their copies; --containing TEXT takes them too:", &plan.repeating),
    ] {
        if !entries.is_empty() {
            writeln!(out, "{heading}")?;
        }
        for entry in entries.iter().take(LISTED) {
            match entry {
                Entry::Exchange(exchange) => writeln!(out, "  {}", log::line(exchange))?,
                Entry::Run(run) => writeln!(
                    out,
                    "  {}  the command line and standard streams of this run",
                    terminal::short_id(run.id)
                )?,
                other => writeln!(out, "  the content of record {}", other.seq())?,
            }
        }
        if entries.len() > LISTED {
            writeln!(out, "  and {} more", entries.len() - LISTED)?;
        }
    }
    let erasure = &plan.erasure;
    writeln!(out, "{}", plan.extent())?;
    let notes = [
        (plan.scraps as u64, "of them were left by a crash, and could be a copy of anything"),
        (erasure.lingering.len() as u64, "more are left from an erasure that was interrupted"),
        (
            plan.spared as u64,
            "more stay for other exchanges that have the same bytes; --keep-shared=false takes them too",
        ),
    ];
    notes.iter().filter(|(count, _)| *count > 0).try_for_each(|(count, note)| writeln!(out, "{count} {note}"))
}
