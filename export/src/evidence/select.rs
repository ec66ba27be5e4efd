//! Selecting the records to export: whole exchanges, with the run, gap and erasure events that bear on them.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    ops::RangeInclusive,
};

use tapstone_analysis::{Entry, Filter, VerifiedReader};
use tapstone_core::{
    Id, Line, Micros, Record, Tag,
    event::{self, Erasure, Request, RunStarted, Typed},
};
use tapstone_store::Position;

use super::gaps::{Gap, GapIndex};
use crate::{Error, error::refuse};

#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub filter: Filter,
    /// The range of records, by `seq`. An exchange belongs to the range in which it begins.
    pub records: Option<RangeInclusive<u64>>,
}

/// A reference to a ledger line that verification has seen. These references sort in ledger order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct VerifiedLine {
    position: Position,
    record_hash: Id,
    /// The maximum number of files that the line becomes in a package.
    files: usize,
}

/// Lines that always go into the same package: an exchange, or one other event.
struct Unit {
    lines: Vec<VerifiedLine>,
    run: Option<Tag>,
    exchange: Option<Tag>,
    from: Micros,
    until: Micros,
}

#[derive(Default)]
pub(crate) struct SelectedRecords {
    units: Vec<Unit>,
    /// The first and last lines of each run.
    run_bounds: HashMap<Tag, Vec<VerifiedLine>>,
    /// The erasures that name each exchange.
    erasures: HashMap<Tag, Vec<VerifiedLine>>,
    gaps: Vec<Gap<VerifiedLine>>,
    /// Whether the selection has everything from the first record on, with no run left open.
    pub is_whole: bool,
    pub exchanges: u64,
}

/// One package that is being filled.
#[derive(Default)]
struct Part {
    lines: BTreeSet<VerifiedLine>,
    files: usize,
    /// The runs whose first and last lines the part already has.
    runs: HashSet<Tag>,
    /// The exchanges whose erasures the part already has.
    exchanges: HashSet<Tag>,
}

impl VerifiedLine {
    fn of(position: Position, line: &Line) -> Self {
        // An event takes two files (itself and custody). Its facts and each artifact take three (content, record,
        // custody).
        let files = line.records.iter().map(|record| 5 + 3 * record.artifacts.len()).sum();
        Self { position, record_hash: line.anchor().record_hash, files }
    }

    /// Reads the line again, and fails if it is no longer the one that was verified.
    pub fn read(&self, reader: &mut VerifiedReader) -> Result<Vec<Record>, Error> {
        let line = reader.line_at(self.position)?;
        if line.anchor().record_hash != self.record_hash {
            let problem = format!("record {} changed while it was being exported", line.anchor().seq);
            return Err(Error::Unsound { path: reader.ledger().root().into(), problem });
        }
        Ok(line.records)
    }
}

/// Returns the `seq` of each entry of the log that `filter` admits.
fn matching_entries(reader: &mut VerifiedReader, filter: &Filter) -> Result<HashSet<u64>, Error> {
    let mut matching = HashSet::new();
    for entry in reader.entries(filter) {
        let entry = entry?;
        // A gap may hide an exchange that the filter would admit, so gaps are kept unless the filter names exchanges by
        // id.
        if filter.ids.is_empty() || matches!(entry, Entry::Exchange(_)) {
            matching.insert(entry.seq());
        }
    }
    Ok(matching)
}

/// Returns the `matching` entries, and the others that may have a line in their export.
fn with_context(reader: &mut VerifiedReader, filter: &Filter, matching: &HashSet<u64>) -> Result<Vec<u64>, Error> {
    let mut runs = HashSet::new();
    let mut has_erased = false;
    for &seq in matching {
        match reader.entry_at(seq)? {
            Entry::Exchange(exchange) => {
                runs.extend(exchange.run);
                has_erased |= exchange.erased.is_some();
            }
            Entry::Gap(gap) => runs.extend(gap.run),
            _ => {}
        }
    }
    let is_context = |entry: &Entry| match entry {
        _ if !filter.picks_exchanges() && filter.covers(entry) => true,
        Entry::Run(run) => runs.contains(&run.id),
        Entry::Event(event) => has_erased && event.operation == Erasure::OPERATION,
        _ => true,
    };
    let context = reader.non_exchanges()?.into_iter().filter(is_context).map(|entry| entry.seq());
    Ok(context.chain(matching.iter().copied()).collect())
}

/// Returns whether `record` belongs to no exchange and `filter` admits it.
fn admits_alone(filter: &Filter, record: &Record) -> bool {
    let is_in_session = filter.session.as_deref().is_none_or(|session| record.session() == Some(session));
    let is_in_period = filter.period.overlaps((record.time, record.time));
    record.exchange().is_none() && !filter.picks_exchanges() && is_in_session && is_in_period
}

impl SelectedRecords {
    pub fn of(reader: &mut VerifiedReader, selection: &Selection) -> Result<Self, Error> {
        let filter = &selection.filter;
        let range = selection.records.clone().unwrap_or(1..=u64::MAX);
        let matching = matching_entries(reader, filter)?;
        let mut selected = Self::default();
        let mut unit_of_exchange = HashMap::<Tag, usize>::new();
        let mut running = HashSet::new();
        let mut add = |position, read: Line| {
            let record = read.last();
            let seq = record.anchor().seq;
            let line = VerifiedLine::of(position, &read);
            // An erasure after the range still explains why content is missing from it.
            for exchange in record.get::<Erasure>().into_iter().flat_map(|erasure| erasure.erased_exchanges) {
                selected.erasures.entry(exchange).or_default().push(line);
            }
            if seq > *range.end() {
                return Ok(());
            }
            selected.note_context(record, line);
            match record.run() {
                Some(run) if record.ends_run() => running.remove(&run),
                Some(run) => running.insert(run),
                None => false,
            };
            if let Some(&unit) = record.exchange().and_then(|exchange| unit_of_exchange.get(&exchange)) {
                selected.units[unit].lines.push(line);
                selected.units[unit].until = record.time;
            } else if range.contains(&seq) && (matching.contains(&seq) || admits_alone(filter, record)) {
                if let Some(exchange) = record.exchange() {
                    unit_of_exchange.insert(exchange, selected.units.len());
                }
                selected.begin_unit(&read, line);
            }
            if let Some(exchange) = record.exchange().filter(|_| record.ends()) {
                unit_of_exchange.remove(&exchange);
            }
            Ok::<_, Error>(())
        };
        let takes_all = filter.is_empty() && !reader.is_around_damage();
        if takes_all {
            reader.each_line(|_, position, line| add(position, line))?;
        } else {
            let entries = with_context(reader, filter, &matching)?;
            reader.each_line_of(entries, add)?;
        }
        if selected.units.is_empty() {
            return refuse("nothing in the ledger matches; `tapstone log` takes the same filters");
        }
        selected.is_whole = takes_all && *range.start() <= 1 && running.is_empty();
        Ok(selected)
    }

    fn begin_unit(&mut self, first: &Line, line: VerifiedLine) {
        let record = first.last();
        self.exchanges += u64::from(record.exchange().is_some());
        self.units.push(Unit {
            lines: vec![line],
            run: record.run(),
            exchange: record.exchange(),
            from: first.records.iter().find_map(|record| record.get::<Request>()?.began).unwrap_or(record.time),
            until: record.time,
        });
    }

    fn note_context(&mut self, record: &Record, line: VerifiedLine) {
        if let Some(run) = record.run()
            && (record.is_a::<RunStarted>() || record.ends_run())
        {
            self.run_bounds.entry(run).or_default().push(line);
        }
        if let Some(event::Gap { from: Some(from), until: Some(until), .. }) = record.gap() {
            self.gaps.push(Gap { from, until, line });
        }
    }

    /// Splits the selection into parts. Each part can be verified alone, and has at most `max_files` files as a
    /// package.
    pub fn parts(&self, max_files: usize) -> Result<Vec<Vec<VerifiedLine>>, Error> {
        let count_files = |lines: &BTreeSet<VerifiedLine>| lines.iter().map(|line| line.files).sum::<usize>();
        let mut gaps = GapIndex::new(&self.gaps);
        let mut parts = Vec::new();
        let mut part = Part::default();
        for unit in &self.units {
            let mut lines = self.lines_to_add(unit, &part, &mut gaps);
            if part.files + count_files(&lines) > max_files && !part.lines.is_empty() {
                parts.push(Vec::from_iter(std::mem::take(&mut part).lines));
                gaps.put_all_back();
                lines = self.lines_to_add(unit, &part, &mut gaps);
            }
            part.files += count_files(&lines);
            if part.files > max_files {
                return refuse(format!(
                    "one exchange needs more than the {max_files} files of a package; use --format bundle"
                ));
            }
            part.lines.extend(lines);
            part.runs.extend(unit.run);
            part.exchanges.extend(unit.exchange.filter(|exchange| self.erasures.contains_key(exchange)));
        }
        parts.push(Vec::from_iter(part.lines));
        Ok(parts)
    }

    /// Returns the lines of `unit`, and of its run, erasures and gaps, that `part` does not have yet.
    fn lines_to_add(&self, unit: &Unit, part: &Part, gaps: &mut GapIndex<'_, VerifiedLine>) -> BTreeSet<VerifiedLine> {
        let run_bounds = unit.run.filter(|run| !part.runs.contains(run)).and_then(|run| self.run_bounds.get(&run));
        let erasures = unit.exchange.filter(|id| !part.exchanges.contains(id)).and_then(|id| self.erasures.get(&id));
        let overlapping = gaps.take_overlapping(unit.from, unit.until);
        let all = [Some(&unit.lines), run_bounds, erasures, Some(&overlapping)].into_iter().flatten().flatten();
        all.filter(|line| !part.lines.contains(line)).copied().collect()
    }
}
