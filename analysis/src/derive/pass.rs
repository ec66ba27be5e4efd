//! One pass over the exchanges whose facts have not been derived yet.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};
use tapstone_adapters::model::OllamaModel;
use tapstone_core::{Micros, event::Asked};

use super::{
    exchange::{self, ReadState, Reading},
    servers::ServerStates,
    text::{self, GrowingText},
};
use crate::{
    Error,
    index::{self, Index, LineRef, Row},
    read::{BodyPass, FreshEntry, Progress, Reader, Scope, Workers},
    rows::{Entry, unless_erased},
};

const ENTRIES_AT_ONCE: i64 = 4096;
/// The memory that a call takes once it is read, besides its content.
const CALL_WEIGHT: u64 = 16 << 10;

const MAX_STEP_TIME: Duration = Duration::from_millis(250);

/// The most exchanges that wait to be derived again. Any more keep the facts that they have.
const MAX_PENDING: usize = 20_000;

/// A WebSocket with more pieces than this is derived again only once it has grown by an eighth.
const SMALL_SOCKET: u64 = 256;

/// How far into the ledger the pass has got.
#[derive(Default, Serialize, Deserialize)]
struct DeriveMark {
    pub after: u64,
    /// The exchanges up to `after` that will be derived again, by their `seq`.
    pending: BTreeMap<u64, Pending>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum Pending {
    /// The exchange was still running, and had this many lines.
    Running {
        lines: u64,
        is_call: bool,
    },
    /// The exchange may continue a call that was still running.
    Unlinked,
    Unreadable,
}

/// The state of the pass during one catch-up.
#[derive(Default)]
pub(crate) struct DerivePass {
    mark: DeriveMark,
    servers: ServerStates,
    workers: Workers<ReadState>,
    /// The pending exchanges that are still to be looked at, the oldest last.
    due: Option<Vec<u64>>,
    /// Some pending exchange has been derived again, so an unlinked call may find its link.
    has_rederived: bool,
    text: Option<GrowingText>,
    /// Some content could not be read. The erasure that explains that may be in the lines still to be indexed.
    awaits_all_lines: bool,
}

impl DeriveMark {
    fn of(index: &Index) -> Result<Self, Error> {
        Ok(index.values("SELECT value FROM mark WHERE kind = 3", [])?.pop().unwrap_or_default())
    }
}

/// Returns the `seq` of the last entry that the pass has reached.
pub(super) fn derived_up_to(index: &Index) -> Result<u64, Error> {
    Ok(DeriveMark::of(index)?.after)
}

/// A record that the pass stops at.
enum Step<T> {
    Entry(Row, T),
    /// tapstone asked Ollama for its loaded models.
    Question(u64),
}

type ReadResult = Result<Box<Reading>, Error>;

/// When an entry is derived.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Order {
    /// Before all lines are indexed.
    Early,
    Late,
}

impl<T> Step<T> {
    fn seq(&self) -> u64 {
        match self {
            Self::Entry(row, _) => row.entry.seq(),
            Self::Question(seq) => *seq,
        }
    }
}

impl BodyPass for DerivePass {
    fn begin_transaction(&mut self, reader: &Reader) -> Result<(), Error> {
        let ours = std::mem::replace(&mut self.mark, DeriveMark::of(&reader.index)?);
        self.text.take_if(|_| ours.after != self.mark.after);
        self.servers = Default::default();
        Ok(())
    }

    fn end_transaction(&mut self, reader: &Reader) -> Result<(), Error> {
        self.servers.write(&reader.index)?;
        reader.index.put_mark(3, &index::encode(&self.mark))
    }

    fn early_step(&mut self, reader: &mut Reader) -> Result<bool, Error> {
        let has_underived = reader.index.number("SELECT min(seq) FROM underived", [])?.is_some();
        if self.awaits_all_lines || has_underived || !self.mark.pending.is_empty() {
            return Ok(false);
        }
        let sql = "SELECT min(seq) FROM entry INDEXED BY entry_open WHERE NOT ended AND is_exchange AND seq > ?";
        let first_open = reader.index.number(sql, [self.mark.after as i64])?;
        self.derive_new(reader, first_open.unwrap_or(i64::MAX), Order::Early)
    }

    fn step(&mut self, reader: &mut Reader) -> Result<bool, Error> {
        let sql = "DELETE FROM underived WHERE seq IN (SELECT seq FROM underived ORDER BY seq LIMIT ?) RETURNING seq";
        let mut again = reader.index.numbers(sql, [ENTRIES_AT_ONCE])?;
        if !again.is_empty() {
            again.retain(|seq| *seq as u64 <= self.mark.after);
            again.sort_unstable();
            let rows = again.into_iter().map(|seq| Ok(Step::Entry(reader.index.row_at(seq as u64)?, None)));
            let rows: Vec<_> = rows.collect::<Result<_, Error>>()?;
            return self.derive(reader, rows.into_iter(), Order::Late).map(|()| true);
        }
        let due = self.due.get_or_insert_with(|| self.mark.pending.keys().rev().copied().collect());
        if let Some(seq) = due.pop() {
            return self.derive_again(reader, seq).map(|()| true);
        }
        let has_derived = self.derive_new(reader, i64::MAX, Order::Late)?;
        if has_derived {
            (reader.progress)(Some(Progress {
                stage: "reading calls",
                done: self.mark.after,
                total: reader.mark.head_seq(),
            }));
        }
        Ok(has_derived)
    }
}

impl DerivePass {
    /// Derives the next few entries before the record `before`, and returns whether there were any.
    fn derive_new(&mut self, reader: &mut Reader, before: i64, order: Order) -> Result<bool, Error> {
        let began = Instant::now();
        let after = self.mark.after;
        let sql = "SELECT seq FROM entry WHERE seq > ? AND seq < ? ORDER BY seq LIMIT ?";
        let rows = reader.index.rows(sql, [after as i64, before, ENTRIES_AT_ONCE])?;
        let until = rows.get(ENTRIES_AT_ONCE as usize - 1).map_or(before, |last| last.entry.seq() as i64);
        let questions =
            reader.index.numbers("SELECT seq FROM asked WHERE seq > ? AND seq < ?", [after as i64, until])?;
        let mut steps = Vec::from_iter(questions.into_iter().map(|seq| Step::Question(seq as u64)));
        for row in rows {
            let fresh = reader.fresh.take(&row);
            steps.push(Step::Entry(row, fresh));
        }
        steps.sort_by_cached_key(Step::seq);
        let in_time = steps.into_iter().enumerate().take_while(|(n, _)| *n == 0 || began.elapsed() < MAX_STEP_TIME);
        self.derive(reader, in_time.map(|(_, step)| step), order)?;
        Ok(self.mark.after > after)
    }

    fn derive_again(&mut self, reader: &mut Reader, seq: u64) -> Result<(), Error> {
        let Some(&pending) = self.mark.pending.get(&seq) else { return Ok(()) };
        let row = reader.index.row_at(seq)?;
        let has_more = match pending {
            Pending::Running { .. } if row.ended => true,
            Pending::Running { lines, .. } => {
                line_count(reader, &row)? > lines + if lines > SMALL_SOCKET { lines / 8 } else { 0 }
            }
            Pending::Unlinked => self.has_rederived,
            Pending::Unreadable => true,
        };
        if has_more {
            self.has_rederived = true;
            self.derive(reader, [Step::Entry(row, None)].into_iter(), Order::Late)?;
        }
        Ok(())
    }

    fn derive(
        &mut self,
        reader: &mut Reader,
        steps: impl Iterator<Item = Step<Option<FreshEntry>>>,
        order: Order,
    ) -> Result<(), Error> {
        let weighed = steps.map(|step| {
            let content_bytes = if let Step::Entry(row, _) = &step { row.content_bytes } else { 0 };
            (step, CALL_WEIGHT + content_bytes)
        });
        let read = |reader: &mut Reader, state: &mut ReadState, step| match step {
            Step::Question(seq) => Step::Question(seq),
            Step::Entry(row, fresh) => {
                let reading = row.entry.as_exchange().map(|exchange| {
                    let detail = reader.read_fresh_row(row.clone(), fresh)?;
                    let mut reading = exchange::read_exchange(reader, detail, Box::new(exchange.clone()), state)?;
                    if order == Order::Early {
                        reading.read_text(reader);
                    }
                    Ok(Box::new(reading))
                });
                Step::Entry(row, reading)
            }
        };
        let mut workers = std::mem::take(&mut self.workers);
        let derived = workers.run(reader, weighed, read, |reader, step| self.apply(reader, step, order));
        self.workers = workers;
        derived
    }

    fn apply(&mut self, reader: &mut Reader, mut step: Step<Option<ReadResult>>, order: Order) -> Result<(), Error> {
        match (&mut step, order) {
            (_, Order::Early) if self.awaits_all_lines => return Ok(()),
            (Step::Entry(_, Some(Err(_))), Order::Early) => {
                self.awaits_all_lines = true;
                return Ok(());
            }
            (Step::Entry(row, reading), Order::Early) => {
                let text = reading.as_mut().and_then(|reading| reading.as_mut().ok()?.text.take());
                text::add(&mut self.text, reader, self.mark.after, row, text)?;
            }
            (Step::Question(_), Order::Early) => {}
            // The file would lack this entry.
            (_, Order::Late) => self.text = None,
        }
        self.mark.after = self.mark.after.max(step.seq());
        match step {
            Step::Entry(row, Some(reading)) => self.link(reader, row, reading),
            Step::Entry(_, None) => Ok(()),
            Step::Question(seq) => self.add_load_report(reader, seq as i64),
        }
    }

    fn link(&mut self, reader: &mut Reader, mut row: Row, reading: ReadResult) -> Result<(), Error> {
        let seq = row.entry.seq();
        self.mark.pending.remove(&seq);
        let derived = reading.and_then(|mut it| Ok((it.link(reader, &mut self.servers)?, it.exchange)));
        let pending = match derived {
            Err(error) if is_fatal(reader, &error) => return Err(error),
            Err(_) => Some(Pending::Unreadable),
            Ok((status, exchange)) => {
                let is_call = exchange.is_model_call();
                let began = exchange.time;
                row.entry = Entry::Exchange(exchange);
                reader.index.put_derived(&row)?;
                let follows_unlinked =
                    status.previous.is_some_and(|seq| self.mark.pending.get(&seq) == Some(&Pending::Unlinked));
                match row.ended {
                    false => Some(Pending::Running { lines: line_count(reader, &row)?, is_call }),
                    true if follows_unlinked
                        || (status.is_orphan && self.may_follow_running(reader, seq, began)?) =>
                    {
                        Some(Pending::Unlinked)
                    }
                    true => None,
                }
            }
        };
        if let Some(pending) = pending.filter(|_| self.mark.pending.len() < MAX_PENDING) {
            self.mark.pending.insert(seq, pending);
        }
        Ok(())
    }

    /// Returns whether an exchange may continue a call that is still open. A client can have all of an answer, and go
    /// on, before the recorder has written the end of it.
    fn may_follow_running(&self, reader: &Reader, seq: u64, began: Micros) -> Result<bool, Error> {
        const MAX_CALL_MICROS: i64 = 600_000_000;
        let is_running_call =
            |(_, pending): &(&u64, &Pending)| matches!(pending, Pending::Running { is_call: true, .. });
        let Some((&latest, _)) = self.mark.pending.range(..seq).rfind(is_running_call) else { return Ok(false) };
        Ok(began.0.saturating_sub(reader.index.row_at(latest)?.entry.span().0.0) < MAX_CALL_MICROS)
    }

    /// Notes the list of loaded models that tapstone itself asked Ollama for.
    fn add_load_report(&mut self, reader: &mut Reader, seq: i64) -> Result<(), Error> {
        let line: LineRef =
            reader.index.values("SELECT value FROM asked WHERE seq = ?", [seq])?.pop().ok_or(Error::Stale)?;
        let read = reader.read_line(line).and_then(|line| {
            let record = line.last();
            let asked = record.get::<Asked>().unwrap_or_default();
            let body = asked.body.map(|body| unless_erased(reader.stored_bytes(body))).transpose()?;
            Ok((
                asked.began.unwrap_or(record.time),
                asked.origin,
                body.flatten().and_then(|body| OllamaModel::list(&body)),
            ))
        });
        match read {
            Ok((time, origin, Some(models))) => {
                self.servers.add_model_list(&reader.index, origin.as_deref(), time, models, true)
            }
            Err(error) if is_fatal(reader, &error) => Err(error),
            _ => Ok(()),
        }
    }
}

/// Returns whether `error` must stop the pass. Damage only leaves an exchange underived, but a verified ledger has no
/// damage, so there any error means that something changed.
fn is_fatal(reader: &Reader, error: &Error) -> bool {
    error.is_index_failure() || matches!(reader.scope, Scope::Verified(_))
}

/// Counts the lines that can change a row. The pieces of an answer cannot, but those of a WebSocket hold whole calls.
fn line_count(reader: &Reader, row: &Row) -> Result<u64, Error> {
    let is_socket =
        row.entry.as_exchange().is_some_and(|exchange| exchange.is_upgraded() && exchange.may_be_model_socket());
    let sql = "SELECT count(*) FROM further_line WHERE entry = ?";
    let pieces = if is_socket { reader.index.number(sql, [row.entry.seq() as i64])? } else { None };
    Ok(row.lines.len() as u64 + pieces.unwrap_or(0) as u64)
}
