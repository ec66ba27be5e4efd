//! `tapstone export`.

use std::{
    ops::RangeInclusive,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::Context;
use tapstone_adapters::{
    secrets::{Redactor, Scanner, Secret},
    terminal,
};
use tapstone_analysis::{Entry, Filter, Reader, VerifiedReader};
use tapstone_config::Settings;
use tapstone_export::{Form, MAX_PACKAGE_FILES, Selection};
use tapstone_replay::Setup;
use tapstone_supervisor::console;
use tapstone_verify::Options;

use super::{
    export_note::{mention_instructions, note_in_ledger},
    proof,
};
use crate::{
    exit::{self, Result, usage},
    flags::{Filters, SecretFlags, records},
    progress::Meter,
    verification,
};

const MAX_LISTED: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, value_enum)]
    format: Format,
    /// A new folder or file
    out: PathBuf,
    /// For jsonl and parquet: also the messages and the answer
    #[arg(long)]
    with_text: bool,
    /// For a bundle, package, proof or provtrail file: export it even if it holds keys or passwords
    #[arg(long, conflicts_with_all = ["secrets_from", "not_secret"])]
    with_secrets: bool,
    #[command(flatten)]
    secret_flags: SecretFlags,
    /// Split into packages of at most this many files
    #[arg(long, value_name = "N", default_value_t = MAX_PACKAGE_FILES)]
    max_files: usize,
    #[command(flatten)]
    filters: Filters,
    /// Only this exchange
    #[arg(long, value_delimiter = ',')]
    id: Vec<String>,
    /// For a bundle or package: only these records, as `finalize` names them
    #[arg(long, value_name = "FIRST..LAST", value_parser = records::parse)]
    records: Option<RangeInclusive<u64>>,
    /// For a proof: a file of checkpoints, from `head --checkpoint`. For consistency: the older and the newer
    #[arg(long, value_name = "FILE", required_if_eq_any = [("format", "proof"), ("format", "consistency")])]
    checkpoint: Vec<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// Evidence: events and content
    Bundle,
    /// Evidence: a bundle with custody and gaps, to sign, anchor, redact or transfer
    Package,
    /// Evidence: that one exchange is in a checkpoint, with nothing of any other
    Proof,
    /// Evidence: that one checkpoint extends another, with nothing of any record
    Consistency,
    /// A provtrail file of the sources and exchanges, with their content in a folder beside it
    Provtrail,
    /// One page to read in a browser. A view, not evidence
    Html,
    /// Conversations as text, up to the last chosen call. A view, not evidence
    Markdown,
    /// A row for each exchange or gap
    Jsonl,
    /// The same rows, for DuckDB and the like
    Parquet,
    /// For browsers' and proxies' tools
    Har,
    /// A folder of text files to replay and to commit
    Recordings,
}

/// Adds the exchanges of `--id` to `filter`, and opens the ledger with all that the export will hold checked.
fn open_chosen(settings: &Settings, args: &Args, filter: &mut Filter) -> Result<VerifiedReader> {
    if args.id.is_empty() {
        return Ok(VerifiedReader::open_for(&settings.ledger, filter, Meter::for_index())?);
    }
    let mut reader = Reader::open(&settings.ledger, Meter::for_index())?;
    for id in &args.id {
        let entry = reader.find(id)?;
        let exchange =
            entry.as_exchange().with_context(|| format!("{id} is a run; choose its exchanges with --session"))?;
        filter.ids.push(exchange.id);
    }
    Ok(VerifiedReader::within(reader, filter)?)
}

/// Opens a ledger that fails verification, without its damaged exchanges. Returns whether the export lacks nothing.
fn open_around_damage(settings: &Settings, filter: &Filter) -> Result<(VerifiedReader, bool)> {
    let report = verification::verify_against(&settings.ledger, &Options::default(), &[])?;
    // Sound lines that do not follow each other are a forgery or a fork, and nothing tells which of them are true.
    if let Some(broken) = report.violations.iter().find(|violation| violation.code == "chain-broken") {
        anyhow::bail!(
            "{} fails verification: {broken}. `tapstone verify` lists all that is wrong",
            settings.ledger.display()
        );
    }
    let (reader, left_out) =
        VerifiedReader::around_damage(Reader::open(&settings.ledger, Meter::for_index())?, filter)?;
    report
        .violations
        .iter()
        .take(MAX_LISTED)
        .for_each(|it| console::warn(format!("the ledger fails verification: {it}")));
    for id in left_out.iter().filter_map(Entry::id).take(MAX_LISTED) {
        console::warn(format!("{} is damaged, and is left out", terminal::short_id(id)));
    }
    if left_out.len() > MAX_LISTED {
        console::warn(format!("so are {} more; `tapstone verify --json` lists them", left_out.len() - MAX_LISTED));
    }
    Ok((
        reader,
        left_out.is_empty()
            && report.violations.iter().all(|it| it.file.as_ref().is_some_and(|file| !file.starts_with("events/"))),
    ))
}

pub fn main(settings: &Settings, args: &Args) -> Result {
    if args.out.as_os_str() == "-" {
        return usage("an export goes to a new file or folder, not to standard output; name one");
    }
    let mut filter = args.filters.read()?;
    let is_exact = matches!(args.format, Format::Bundle | Format::Package | Format::Proof | Format::Provtrail);
    let is_revealing = tapstone_adapters::secrets::redactor().is_revealing();
    if args.with_secrets && !is_exact || is_revealing && is_exact && !args.with_secrets {
        return usage("a bundle, package, proof or provtrail file takes --with-secrets, and a view takes --reveal");
    }
    let scanner = args.secret_flags.scanner("", true)?.filter(|_| !args.with_secrets);
    let is_filtered = args.filters.is_given() || args.records.is_some();
    match args.format {
        Format::Proof | Format::Consistency if is_filtered => {
            return usage(
                "a proof takes no filter and no --records; find the exchange with `tapstone log`, and give --id",
            );
        }
        Format::Proof => {
            return proof::inclusion(settings, &args.id, &args.checkpoint, scanner.as_ref(), &args.out);
        }
        Format::Consistency => return proof::consistency(settings, &args.id, &args.checkpoint, &args.out),
        _ if !args.checkpoint.is_empty() => return usage("--checkpoint is for the formats proof and consistency"),
        _ => {}
    }
    let (mut reader, is_whole) = match open_chosen(settings, args, &mut filter) {
        Err(error) if matches!(error.downcast_ref(), Some(tapstone_analysis::Error::Unverified(_))) => {
            open_around_damage(settings, &filter)?
        }
        reader => (reader?, true),
    };
    if let Some(seq) = reader.first_damage().filter(|_| is_whole) {
        console::warn(format!(
            "the ledger is damaged at record {seq}, which this export does not use; run `tapstone verify`"
        ));
    }
    let status = write(&mut reader, filter, settings, scanner, args)?;
    Ok(if is_whole { status } else { exit::passed(false) })
}

fn write(
    reader: &mut VerifiedReader,
    filter: Filter,
    settings: &Settings,
    scanner: Option<Scanner>,
    args: &Args,
) -> Result {
    let is_revealing = tapstone_adapters::secrets::redactor().is_revealing();
    let form = match args.format {
        Format::Bundle => Form::Bundle,
        Format::Package => Form::Package { max_files: args.max_files },
        _ if args.records.is_some() => return usage("--records is for a bundle or a package; use --since and --until"),
        Format::Recordings => return export_recordings(reader, &filter, settings, scanner, args),
        Format::Provtrail => {
            let count = tapstone_export::write_provtrail(reader, &filter, scanner.as_ref(), &args.out)?;
            return finish(reader, &filter, "provtrail", terminal::count(count, "record"), &args.out);
        }
        _ => return export_view(reader, &filter, scanner.filter(|_| !is_revealing), args),
    };
    let exported = tapstone_export::write_evidence(
        reader,
        &Selection { filter, records: args.records.clone() },
        form,
        scanner.as_ref(),
        &args.out,
    )?;
    if let Some(error) = &exported.unrecorded {
        console::warn(format!("the export could not be noted in the ledger: {error}"));
    }
    let parts =
        if exported.identities.len() > 1 { format!(", in {} parts", exported.identities.len()) } else { String::new() };
    console::note(format!(
        "exported {} to {}{parts}, which is {}",
        terminal::count(exported.exchanges, "exchange"),
        args.out.display(),
        if exported.scope.word() == "closed" { "the whole ledger" } else { "a part of the ledger" }
    ));
    if args.format == Format::Package {
        mention_instructions(&args.out);
    }
    exit::print(|out| exported.identities.iter().try_for_each(|identity| writeln!(out, "{identity}")))
}

fn export_recordings(
    reader: &mut VerifiedReader,
    filter: &Filter,
    settings: &Settings,
    scanner: Option<Scanner>,
    args: &Args,
) -> Result {
    let out = &args.out;
    let mut setup = Setup { mask: settings.mask.clone(), ..Setup::default() };
    setup.scanner = scanner.unwrap_or_default();
    let exported = tapstone_replay::export(reader, filter, out, setup)?;
    for (id, why) in &exported.left_out {
        console::warn(format!("{} is left out, since {why}", terminal::short_id(*id)));
    }
    finish(reader, filter, "recordings", terminal::count(exported.files, "recording"), out)
}

/// Writes one of the formats that are views, not evidence. Secrets are masked if there is a `scanner`.
fn export_view(reader: &mut VerifiedReader, filter: &Filter, scanner: Option<Scanner>, args: &Args) -> Result {
    let Args { with_text, out, .. } = args;
    let mut unsearched = None;
    if let Some(scanner) = scanner {
        // A password that one turn labels may appear unlabelled in an earlier turn, so find all secrets before writing.
        let has_text = *with_text || !matches!(args.format, Format::Jsonl | Format::Parquet);
        let leaks = if has_text { tapstone_analysis::leaks(reader, &scanner, filter)? } else { Default::default() };
        reader.redactor = Redactor::new(scanner);
        unsearched = Some(leaks.unreadable.len() as u64).filter(|count| *count > 0);
        reader.redactor.learn(leaks.found.into_iter().map(|leak| leak.secret));
    }
    let (format, noun, count) = match args.format {
        Format::Html => ("html", "row", tapstone_viewer::write_html(reader, filter, out)?),
        Format::Markdown => ("markdown", "conversation", tapstone_export::write_markdown(reader, filter, out)?),
        Format::Jsonl => ("jsonl", "row", tapstone_export::write_jsonl(reader, filter, *with_text, out)?),
        Format::Parquet => ("parquet", "row", tapstone_export::write_parquet(reader, filter, *with_text, out)?),
        Format::Har => ("har", "exchange", tapstone_export::write_har(reader, filter, out)?),
        Format::Package
        | Format::Bundle
        | Format::Proof
        | Format::Consistency
        | Format::Provtrail
        | Format::Recordings => unreachable!("the other formats are no views"),
    };
    list_masked(&reader.redactor.masked());
    if let Some(count) = unsearched {
        let calls = terminal::count(count, "call");
        console::warn(format!(
            "{calls} could not be searched for secrets in full; `tapstone search --secrets` says why"
        ));
    }
    finish(reader, filter, format, terminal::count(count, noun), out)
}

/// Warns of gaps, notes the export in the ledger, and tells the user. `amount` says how much was written.
fn finish(reader: &mut VerifiedReader, filter: &Filter, format: &'static str, amount: String, out: &Path) -> Result {
    let gaps = reader.gaps(filter)?.len() as u64;
    if gaps > 0 {
        console::warn(format!("the record has {} in this period", terminal::count(gaps, "gap")));
    }
    note_in_ledger(reader.ledger().root(), format, out);
    console::note(format!("exported {amount} to {}", out.display()));
    Ok(ExitCode::SUCCESS)
}

/// Says which secrets an export has masked.
fn list_masked(masked: &[Secret]) {
    for secret in masked.iter().take(MAX_LISTED) {
        console::note(format!("masked {}", secret.heading()));
    }
    if masked.len() > MAX_LISTED {
        console::note(format!("masked at least {} more", masked.len() - MAX_LISTED));
    }
}
