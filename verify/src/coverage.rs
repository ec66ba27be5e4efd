//! The accounting: every run and every exchange that begins also ends, or lies in a declared gap.

use std::collections::{BTreeMap, HashMap};

use tapstone_core::{
    Id, Record, Status, Tag,
    operations::{GAP, RUN_STARTED, RUN_STOPPED},
};

use crate::{
    Gap,
    files::Files,
    report::{Dimension, Findings, Place},
};

#[derive(Default)]
pub(crate) struct Coverage {
    runs: BTreeMap<Tag, Run>,
    open: HashMap<Tag, Open>,
}

#[derive(Default)]
struct Run {
    first_seq: u64,
    ended: bool,
    /// How many packs it had written, when it stopped or was recovered.
    packs: u64,
}

struct Open {
    run: Option<Tag>,
    first_seq: u64,
    events: Vec<Id>,
}

impl Coverage {
    pub fn add(&mut self, record: &Record, findings: &mut Findings) {
        let seq = record.anchor().seq;
        if record.event.collection_status == Status::GapOpened {
            let (from, until) = (record.facts.time("from"), record.facts.time("until"));
            let reason = record.facts.text("reason").unwrap_or("unknown").into();
            findings.gaps.push(Gap { seq, from, until, exchanges: record.facts.count("exchanges"), reason });
        }
        if let Some(tag) = record.run() {
            let ends_dead_run = record.is(GAP) && record.facts.flag("ends_run");
            let in_order = match self.runs.get(&tag) {
                _ if ends_dead_run => true,
                Some(run) => !run.ended && !record.is(RUN_STARTED),
                None => record.is(RUN_STARTED),
            };
            if !in_order && !findings.lost_lines {
                findings.fail(
                    Dimension::Coverage,
                    "RUN_ORDER",
                    Place::Record(seq),
                    format!("it lies outside its run {tag}"),
                );
            }
            let run = self.runs.entry(tag).or_insert(Run { first_seq: seq, ..Run::default() });
            run.ended |= ends_dead_run || record.is(RUN_STOPPED);
            if ends_dead_run || record.is(RUN_STOPPED) {
                run.packs = record.facts.count("packs").unwrap_or(0);
            }
        }
        self.follow_exchange(record, findings);
    }

    fn follow_exchange(&mut self, record: &Record, findings: &mut Findings) {
        let (seq, links) = (record.anchor().seq, &record.event.relationships);
        let earlier = record.exchange().and_then(|exchange| self.open.remove(&exchange));
        let linked = match &earlier {
            Some(open) => !links.is_empty() && links.iter().all(|link| open.events.contains(&link.target)),
            None => links.is_empty(),
        };
        if !linked && !findings.lost_lines {
            let message = "its relationships do not lead to the earlier events of its exchange";
            findings.fail(Dimension::Events, "BAD_RELATIONSHIP", Place::Record(seq), message);
        }
        let Some(exchange) = record.exchange() else { return };
        findings.exchanges += u64::from(earlier.is_none());
        if !record.ends() {
            let mut open = earlier.unwrap_or(Open { run: record.run(), first_seq: seq, events: Vec::new() });
            open.events.push(record.event_id);
            self.open.insert(exchange, open);
        }
    }

    pub fn finish(self, files: &Files, findings: &mut Findings) {
        let mut open: Vec<_> = self.open.iter().map(|(exchange, open)| (open.first_seq, *exchange, open.run)).collect();
        open.sort_unstable();
        let is_running = |tag: &Tag| files.marked.contains_key(tag) && self.runs.get(tag).is_some_and(|run| !run.ended);
        for (&tag, &alive) in files.marked.iter().filter(|(tag, _)| is_running(tag)) {
            let count = open.iter().filter(|(.., run)| *run == Some(tag)).count();
            findings.unrecovered |= !alive;
            findings.unsettled.push(match alive {
                true => format!("run {tag} is still recording (open exchanges: {count})"),
                false => format!(
                    "run {tag} was interrupted (open exchanges: {count}); \
                     the next `tapstone serve` or `tapstone compact` declares its gap"
                ),
            });
        }
        for (tag, run) in &self.runs {
            let present = files.packs.range((*tag, 1)..=(*tag, run.packs.max(1))).count() as u64;
            if present < run.packs {
                let message = format!("run {tag} wrote {} packs, and {present} of them are here", run.packs);
                findings.fail(Dimension::Artifacts, "PACK_MISSING", Place::Record(run.first_seq), message);
            }
        }
        if findings.lost_lines {
            return;
        }
        for (tag, run) in self.runs.iter().filter(|(tag, run)| !run.ended && !is_running(tag)) {
            let message = format!("run {tag} has no stop, no gap and no marker: the end of the ledger is missing");
            findings.fail(Dimension::Coverage, "RUN_UNACCOUNTED", Place::Record(run.first_seq), message);
        }
        for (seq, exchange, _) in open.iter().filter(|(.., run)| !run.as_ref().is_some_and(is_running)) {
            let message = format!("exchange {exchange} has no ending");
            findings.fail(Dimension::Coverage, "EXCHANGE_UNENDED", Place::Record(*seq), message);
        }
        let unknown = |run: &Tag| !self.runs.contains_key(run) && !files.marked.contains_key(run);
        for (run, number) in files.packs.keys().filter(|(run, _)| unknown(run)) {
            let message =
                format!("pack {number} of run {run} is here, but the chain has no such run: records are missing");
            findings.fail(Dimension::Coverage, "RUN_UNACCOUNTED", Place::Ledger, message);
        }
    }
}
