//! Checks coverage: every run and every exchange that begins also ends, or lies in a declared gap.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use tapstone_core::{
    Id, Line, Micros, Record, Tag,
    event::{self, Omitted, Request, Response, RunStarted, RunStopped, StreamClosed},
};

use crate::{
    Gap, HashOnlyRun, Pause, Verdict,
    code::Code,
    files::{Files, PackKey},
    findings::{Dimension, Findings, Place, shortened},
};

#[derive(Default)]
pub(crate) struct Coverage {
    runs: BTreeMap<Tag, Run>,
    open: HashMap<Tag, OpenExchange>,
    running: u64,
    /// When the last of the runs so far ended.
    idle_since: Option<Micros>,
}

struct Run {
    first_seq: u64,
    began: Micros,
    hash_only_bodies: u64,
    has_ended: bool,
    /// How many packs the run had written when it stopped or was recovered.
    packs: u64,
}

struct OpenExchange {
    run: Option<Tag>,
    first_seq: u64,
    lines: u64,
    /// The identities that its lines of format 1 or 2 state. A WebSocket can add one each second for days.
    events: HashSet<Id>,
}

impl Coverage {
    pub fn add(&mut self, line: &Line, findings: &mut Findings) {
        for record in &line.records {
            self.add_record(record, findings);
        }
        self.follow_exchange(line, findings);
    }

    fn add_record(&mut self, record: &Record, findings: &mut Findings) {
        if let Some(gap) = record.gap() {
            let reason = gap.reason.map_or("unknown".into(), |reason| shortened(reason.word()));
            let seq = record.anchor().seq;
            findings.gaps.push(Gap { seq, from: gap.from, until: gap.until, exchanges: gap.exchanges, reason });
        }
        if let Some(run) = record.run() {
            self.follow_run(run, record, findings);
        }
    }

    pub fn has_ended(&self, run: Tag) -> bool {
        self.runs.get(&run).is_some_and(|run| run.has_ended)
    }

    fn follow_run(&mut self, tag: Tag, record: &Record, findings: &mut Findings) {
        let seq = record.anchor().seq;
        // Recovery may declare this gap for a run that never got its first line, or that had stopped.
        let last_gap = record.get::<event::Gap>().filter(|gap| gap.ends_run);
        let is_in_order = match self.runs.get(&tag) {
            _ if last_gap.is_some() => true,
            Some(run) => !run.has_ended && !record.is_a::<RunStarted>(),
            None => record.is_a::<RunStarted>(),
        };
        if !is_in_order && !findings.lost_lines {
            let message = format!("it lies outside its run {tag}");
            findings.fail(Dimension::Coverage, Code::RunOrder, Place::Record(seq), message);
        }
        let run = self.runs.entry(tag).or_insert_with(|| {
            if let Some(from) =
                self.idle_since.filter(|from| self.running == 0 && *from < record.time && record.is_a::<RunStarted>())
            {
                findings.pauses.push(Pause { from, until: record.time });
            }
            self.running += 1;
            Run { first_seq: seq, began: record.time, hash_only_bodies: 0, has_ended: false, packs: 0 }
        });
        if record.facts.text().contains(r#""omitted":"#) {
            let message =
                record.get::<Request>().map(|it| it.message).or(record.get::<Response>().map(|it| it.message));
            let omitted = message.map_or_else(|| record.get::<StreamClosed>()?.omitted, |message| message.omitted);
            run.hash_only_bodies += u64::from(omitted.is_some_and(|why| why != Omitted::Tunnel));
        }
        if record.ends_run() && !run.has_ended {
            self.running -= 1;
            self.idle_since = self.idle_since.max(Some(record.time));
        }
        if record.ends_run() {
            let packs = record.get::<RunStopped>().and_then(|stopped| stopped.packs);
            run.packs = packs.or(last_gap.and_then(|gap| gap.packs)).unwrap_or(0);
            run.has_ended = true;
        }
    }

    fn follow_exchange(&mut self, line: &Line, findings: &mut Findings) {
        let record = line.last();
        let seq = record.anchor().seq;
        let earlier = record.exchange().and_then(|exchange| self.open.remove(&exchange));
        let is_linked = match (record.stated().map(|(_, event)| &event.relationships), &earlier) {
            (Some(links), Some(open)) => {
                !links.is_empty() && links.iter().all(|link| open.events.contains(&link.target))
            }
            (Some(links), None) => links.is_empty(),
            (None, _) => line.part == Some(earlier.as_ref().map_or(0, |open| open.lines)),
        };
        if !is_linked && !findings.lost_lines {
            let message = "it does not continue the earlier lines of its exchange";
            findings.fail(Dimension::Events, Code::BadRelationship, Place::Record(seq), message);
        }
        let Some(exchange) = record.exchange() else { return };
        if !is_linked {
            findings.touch(exchange);
        }
        findings.exchanges += u64::from(earlier.is_none());
        if !record.ends() {
            let mut open =
                earlier.unwrap_or(OpenExchange { run: record.run(), first_seq: seq, lines: 0, events: HashSet::new() });
            open.lines += 1;
            open.events.extend(record.stated().map(|(id, _)| id));
            self.open.insert(exchange, open);
        }
    }

    /// Reports missing packs and endings. `gathered` lists the gathered packs and their sources, which count as
    /// present. It is `None` if the packs could not be looked at.
    pub fn finish(self, files: &Files, gathered: Option<BTreeSet<PackKey>>, findings: &mut Findings) {
        self.report_markers(files, findings);
        for (&run, Run { began, hash_only_bodies, .. }) in self.runs.iter().filter(|(_, run)| run.hash_only_bodies > 0)
        {
            findings.hash_only_runs.push(HashOnlyRun { run, began: *began, bodies: *hash_only_bodies });
        }
        findings.hash_only_runs.sort_by_key(|run| run.began);
        let has_packs = gathered.is_some();
        let gathered = gathered.unwrap_or_default();
        let is_gathering_marked = gathered.iter().any(|(tag, number)| *number == 0 && files.marked.contains_key(tag));
        let own = files.packs.keys().filter(|pack| !gathered.contains(pack));
        let packs: BTreeSet<PackKey> = gathered.iter().filter(|(_, number)| *number > 0).chain(own).copied().collect();
        for (tag, run) in &self.runs {
            let present = packs.range((*tag, 1)..=(*tag, run.packs.max(1))).count() as u64;
            if present < run.packs && has_packs {
                let message = format!("run {tag} wrote {} packs, and {present} of them are here", run.packs);
                findings.fail(Dimension::Artifacts, Code::PackMissing, Place::Record(run.first_seq), message);
            }
        }
        if !findings.lost_lines {
            // A push to a store keeps a marker for a gathered pack until the lines of its runs have been sent too.
            let due = packs.iter().filter(|pack| !(is_gathering_marked && gathered.contains(pack))).copied().collect();
            self.account_for_all(files, &due, findings);
        } else {
            let unended =
                self.open.iter().filter(|(_, open)| !open.run.is_some_and(|run| files.marked.contains_key(&run)));
            BTreeSet::from_iter(unended.map(|(exchange, _)| *exchange)).into_iter().for_each(|it| findings.touch(it));
        }
    }

    /// Reports every marker as unsettled. Coverage is known only if each belongs to a live run that is open in the
    /// chain.
    fn report_markers(&self, files: &Files, findings: &mut Findings) {
        const RECOVERY: &str = "the next `tapstone serve` or `tapstone compact`";
        let mut open_in_run = HashMap::<Tag, u64>::new();
        for run in self.open.values().filter_map(|open| open.run) {
            *open_in_run.entry(run).or_default() += 1;
        }
        for (tag, &is_alive) in &files.marked {
            let open = open_in_run.get(tag).copied().unwrap_or(0);
            let has_ended = self.runs.get(tag).map(|run| run.has_ended);
            findings.unsettled.push(match (has_ended, is_alive) {
                (Some(false), true) => format!("run {tag} is still recording (open exchanges: {open})"),
                (Some(false), false) => {
                    format!("run {tag} was interrupted (open exchanges: {open}); {RECOVERY} declares its gap")
                }
                (Some(true), true) => format!("run {tag} has ended, and is about to remove its marker"),
                (Some(true), false) => format!("run {tag} has ended, but left its marker; {RECOVERY} removes it"),
                (None, true) => format!("writer {tag} is at work, and the chain has no run of that name yet"),
                (None, false) => format!(
                    "run {tag} has a marker but no record: it was interrupted as it began, a push is under way, \
                     or its records were removed"
                ),
            });
            if !is_alive || has_ended != Some(false) {
                findings.add_verdict(Dimension::Coverage, Verdict::Unknown);
            }
        }
    }

    fn account_for_all(&self, files: &Files, packs: &BTreeSet<PackKey>, findings: &mut Findings) {
        let is_marked = |tag: &Tag| files.marked.contains_key(tag);
        for (tag, run) in self.runs.iter().filter(|(tag, run)| !run.has_ended && !is_marked(tag)) {
            let message = format!("run {tag} has no stop, no gap and no marker: the end of the ledger is missing");
            findings.fail(Dimension::Coverage, Code::RunUnaccounted, Place::Record(run.first_seq), message);
        }
        let is_excused = |open: &OpenExchange| open.run.is_some_and(|run| is_marked(&run) && !self.has_ended(run));
        let mut unended: Vec<_> = self.open.iter().filter(|(_, open)| !is_excused(open)).collect();
        unended.sort_unstable_by_key(|(exchange, open)| (open.first_seq, **exchange));
        for (exchange, open) in unended {
            let message = format!("exchange {exchange} has no ending");
            findings.fail(Dimension::Coverage, Code::ExchangeUnended, Place::Record(open.first_seq), message);
        }
        // A writer makes its marker and its pack before its first line, and a push sends them before the lines.
        if let Some((run, number)) = packs.iter().find(|(run, _)| !self.runs.contains_key(run) && !is_marked(run)) {
            let message =
                format!("pack {number} of run {run} is here, but the chain has no such run: records are missing");
            findings.fail(Dimension::Coverage, Code::RunUnaccounted, Place::Whole, message);
        }
    }
}
