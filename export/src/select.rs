//! Which records leave: whole exchanges, with the run, gap and erasure events that bear on them.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    ops::RangeInclusive,
};

use tapstone_core::{
    Id, Micros, Record, Retention, Tag,
    operations::{ERASURE, GAP, RUN_STARTED, RUN_STOPPED},
};
use tapstone_query::{Entry, Filter, Reader};
use tapstone_store::Position;

use crate::{Error, refuse};

#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub filter: Filter,
    /// By `seq`. An exchange belongs to the range in which it begins.
    pub records: Option<RangeInclusive<u64>>,
}

/// A line, and at most how many files it becomes in a package.
type Line = (Position, usize);

/// What is never split: an exchange, or one other event.
struct Unit {
    lines: Vec<Line>,
    run: Option<Tag>,
    exchange: Option<Tag>,
    span: (Micros, Micros),
}

#[derive(Default)]
pub(crate) struct Selected {
    units: Vec<Unit>,
    of_runs: HashMap<Tag, Vec<Line>>,
    erasures: HashMap<Tag, Vec<Line>>,
    gaps: Vec<(Line, (Micros, Micros))>,
    /// Erased, and not stored again since.
    pub gone: HashSet<Id>,
    /// Everything from the first record on, with nothing left open.
    pub is_whole: bool,
    pub exchanges: u64,
}

impl Selected {
    pub fn of(reader: &mut Reader, selection: &Selection) -> Result<Self, Error> {
        let (filter, range) = (&selection.filter, selection.records.clone().unwrap_or(1..=u64::MAX));
        let (mut chosen, mut selected, mut open) = (HashSet::new(), Self::default(), HashMap::new());
        reader.each(filter, |_, entry| {
            // A gap that the filter admits may hide what it is looking for, unless it names the exchanges.
            chosen.extend(
                (range.contains(&entry.seq()) && (filter.ids.is_empty() || matches!(entry, Entry::Exchange(_))))
                    .then_some(entry.seq()),
            );
            Ok::<_, Error>(())
        })?;
        let mut running = HashSet::new();
        reader.each_record(|_, position, record| {
            let (seq, line) = (record.anchor().seq, (position, 5 + 3 * record.artifacts.len()));
            selected.note(&record, line, seq <= *range.end());
            if seq > *range.end() {
                return Ok(());
            }
            running.extend(record.run());
            running
                .retain(|run| Some(*run) != record.run() || !(record.is(RUN_STOPPED) || record.facts.flag("ends_run")));
            let in_session =
                filter.session.as_deref().is_none_or(|session| record.facts.text("session") == Some(session));
            let stands_alone =
                record.exchange().is_none() && !filter.picks_exchanges() && in_session && range.contains(&seq);
            if let Some(&unit) = record.exchange().and_then(|exchange| open.get(&exchange)) {
                let Unit { lines, span, .. } = &mut selected.units[unit];
                lines.push(line);
                span.1 = record.time;
            } else if chosen.contains(&seq) || (stands_alone && filter.period.overlaps((record.time, record.time))) {
                open.extend(record.exchange().map(|exchange| (exchange, selected.units.len())));
                selected.exchanges += u64::from(record.exchange().is_some());
                let span = (record.facts.time("began").unwrap_or(record.time), record.time);
                selected.units.push(Unit { lines: vec![line], run: record.run(), exchange: record.exchange(), span });
            }
            if let (Some(exchange), true) = (record.exchange(), record.ends()) {
                open.remove(&exchange);
            }
            Ok::<_, Error>(())
        })?;
        selected.is_whole = filter.is_empty() && *range.start() <= 1 && running.is_empty();
        if selected.units.is_empty() {
            refuse("nothing in the ledger matches; `tapstone log` takes the same filters")
        } else {
            Ok(selected)
        }
    }

    fn note(&mut self, record: &Record, line: Line, is_in_range: bool) {
        for artifact in record.artifacts.iter().filter(|artifact| artifact.retention == Retention::Content) {
            self.gone.remove(&artifact.id);
        }
        if record.is(ERASURE) {
            self.gone.extend(&record.event.inputs);
            let exchanges = record.facts.texts("erased_exchanges").filter_map(|id| id.parse().ok());
            exchanges.for_each(|exchange| self.erasures.entry(exchange).or_default().push(line));
        }
        let is_of_run = record.is(RUN_STARTED) || record.is(RUN_STOPPED) || record.facts.flag("ends_run");
        if let Some(run) = record.run().filter(|_| is_of_run && is_in_range) {
            self.of_runs.entry(run).or_default().push(line);
        }
        if let (true, Some(from), Some(until)) =
            (record.is(GAP) && is_in_range, record.facts.time("from"), record.facts.time("until"))
        {
            self.gaps.push((line, (from, until)));
        }
    }

    /// Each part stands alone, and has at most `max_files` files as a package.
    pub fn parts(&self, max_files: usize) -> Result<Vec<Vec<Position>>, Error> {
        let (mut parts, mut part, mut files) = (Vec::new(), BTreeSet::<Line>::new(), 0);
        for unit in &self.units {
            let gaps = self
                .gaps
                .iter()
                .filter(|(_, (from, until))| *from <= unit.span.1 && *until >= unit.span.0)
                .map(|(line, _)| line);
            let context =
                [unit.run.and_then(|run| self.of_runs.get(&run)), unit.exchange.and_then(|id| self.erasures.get(&id))];
            let lines: BTreeSet<Line> =
                unit.lines.iter().chain(context.into_iter().flatten().flatten()).chain(gaps).copied().collect();
            let added = |part: &BTreeSet<Line>| {
                lines.iter().filter(|line| !part.contains(line)).map(|(_, files)| files).sum::<usize>()
            };
            if files + added(&part) > max_files && !part.is_empty() {
                parts.push(std::mem::take(&mut part));
                files = 0;
            }
            files += added(&part);
            if files > max_files {
                return refuse(format!(
                    "one exchange needs more than the {max_files} files of a package; use --format bundle"
                ));
            }
            part.extend(lines);
        }
        Ok(parts
            .into_iter()
            .chain([part])
            .map(|part| part.into_iter().map(|(position, _)| position).collect())
            .collect())
    }
}
