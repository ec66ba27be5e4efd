//! The steps that `erase` and `prune` share: show the plan, ask, erase, and say what is left.

use std::io::{self, IsTerminal, Write};

use anyhow::ensure;
use tapstone_adapters::terminal;
use tapstone_analysis::{Entry, Erased, ErasureRequest, Plan, Reader, settle_for_erasure};
use tapstone_config::Settings;
use tapstone_store::{Ledger, Room};
use tapstone_supervisor::console;

use crate::{
    confirm::confirm,
    exit::{self, Result, usage},
    inspect::log,
    progress::Meter,
};

const MAX_LISTED: usize = 50;
/// An event outside any exchange has no id, so `erase` names it by this and the number of its record.
pub const RECORD_PREFIX: &str = "record-";

#[derive(clap::Args)]
pub struct Confirmation {
    /// Say what would go, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Do not ask first (prune never does)
    #[arg(long, short)]
    pub yes: bool,
}

/// Returns the reader, and the room that is lent to the erasure if the disk is full.
pub fn open_ledger(settings: &Settings, confirmation: &Confirmation) -> Result<(Reader, Option<Room>)> {
    let room = Ledger::open(&settings.ledger)?.make_room();
    if !confirmation.dry_run {
        settle_for_erasure(&settings.ledger)?;
    }
    Ok((Reader::open(&settings.ledger, Meter::for_index())?, room))
}

pub fn carry_out(reader: &mut Reader, request: &ErasureRequest, confirmation: &Confirmation, must_ask: bool) -> Result {
    let planned = reader.plan_erasure(request)?;

    let plan = planned.plan();
    exit::print(|out| print_plan(out, plan))?;
    let mut is_thorough = plan.is_thorough();
    if confirmation.dry_run || plan.is_empty() {
        exit::print(|out| writeln!(out, "Nothing was erased."))?;
    } else {
        if must_ask && !(plan.erasure.artifacts.is_empty() && plan.erasure.exchanges.is_empty()) {
            require_consent()?;
        }
        let erased = planned.carry_out(reader)?;

        let hashes = if plan.leaves_hashes {
            "Records of formats 1 and 2 keep its hashes, so short content can be guessed. "
        } else {
            ""
        };
        exit::print(|out| writeln!(out, "Erased. {hashes}Earlier exports and backups are untouched."))?;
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
    if erased.damaged_packs > 0 {
        let packs = terminal::count(erased.damaged_packs as u64, "damaged pack");
        console::warn(format!("the unreadable bytes of {packs} went too, since they may have held this content"));
    }
    if erased.recorded_again > 0 {
        let artifacts = terminal::count(erased.recorded_again as u64, "item");
        console::note(format!("the bytes of {artifacts} were recorded again meanwhile, and stay; run this again"));
    }
    for id in erased.newer_holders.iter().filter_map(Entry::id).take(MAX_LISTED).map(terminal::short_id) {
        console::note(format!("the text may be in {id}, which was recorded meanwhile; run this again"));
    }
}

pub fn warn_of_what_is_left(plan: &Plan) {
    if plan.damaged > 0 {
        let artifacts = terminal::count(plan.damaged as u64, "damaged item");
        console::warn(format!(
            "this includes {artifacts}. Erasing does not excuse damage, so `tapstone verify` still fails"
        ));
    }
    if plan.has_lost_records {
        console::note(
            "some records are damaged or missing, so the text may still be in their content; see `tapstone verify`",
        );
    }
    if plan.in_use > 0 {
        let artifacts = terminal::count(plan.in_use as u64, "item");
        console::note(format!(
            "an exchange that is still running has {artifacts} of these; run this again once it ends"
        ));
    }
    if plan.media > 0 {
        console::note(format!("pictures, sounds and videos are not searched, and {} of them stay", plan.media));
    }
    if plan.unread.len() > MAX_LISTED {
        console::note(format!(
            "{} entries could not be read in full. These are the first {MAX_LISTED}",
            plan.unread.len()
        ));
    }
    for (entry, obstacle) in plan.unread.iter().take(MAX_LISTED) {
        let id = entry.id().map_or_else(|| format!("{RECORD_PREFIX}{}", entry.seq()), terminal::short_id);
        console::note(format!(
            "the text may still be in {id}, since {obstacle}. `tapstone erase {id}` erases it unread"
        ));
    }
    if plan.records_with_text > 0 {
        let records = terminal::count(plan.records_with_text, "record");
        console::note(format!(
            "the text stays in {records}, in a name such as that of a model, host or session. Records can never be \
             erased: only deleting the whole ledger removes it"
        ));
    }
}

fn print_plan(out: &mut dyn Write, plan: &Plan) -> io::Result<()> {
    for (heading, entries) in [
        ("To be erased:", &plan.chosen),
        ("These have the same bytes, and lose their content too, unless --keep-shared spares them:", &plan.sharing),
        ("These repeat its messages and KEEP their copies; --containing TEXT takes them too:", &plan.repeating),
    ] {
        if !entries.is_empty() {
            writeln!(out, "{heading}")?;
        }
        for entry in entries.iter().take(MAX_LISTED) {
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
        if entries.len() > MAX_LISTED {
            writeln!(out, "  and {} more", entries.len() - MAX_LISTED)?;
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
