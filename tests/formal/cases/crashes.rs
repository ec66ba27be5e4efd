//! Histories of the recorder's accounts. A part of each is committed to a real ledger, which is then recovered.

use std::{
    collections::{BTreeSet, VecDeque},
    path::Path,
};

use anyhow::{Context, Result};
use fastrand::Rng;
use tapstone_core::{
    Line, Micros, Moment, NewEvent, Tag,
    event::{Abandoned, RunStarted, StreamPiece, Typed},
};
use tapstone_store::{Clock, Item, Ledger, Position, Snapshot, Writer, WriterOptions, recover};

use crate::accounts::{Accounts, Loss, Losses, Reason, Serial};

struct Report {
    serial: Serial,
    time: Micros,
    /// Absent when the exchange begins.
    ends: Option<bool>,
}

/// The door, the queue and the builder around the real accounts.
struct Run {
    clock: u64,
    begun: u64,
    door: Option<Losses>,
    queue: VecDeque<Report>,
    taken: VecDeque<Report>,
    running: BTreeSet<Serial>,
    accounts: Accounts,
    /// Each line that was built, and how the model would describe it.
    built: Vec<(Item, String)>,
}

impl Run {
    fn now(&self) -> Moment {
        Moment { wall: Micros(self.clock as i64), mono: self.clock }
    }

    fn lose(&mut self, from: Micros) {
        let loss = Losses::of(Loss { from, reason: Reason::QueueFull, missed: 1, cut: 0 });
        self.door.get_or_insert(loss).add(loss);
    }

    fn write(&mut self, entry: NewEvent, watermark: Micros, description: String) {
        self.built.push((Item::of(entry, Vec::new(), watermark), format!("{description}@{}", watermark.0)));
    }

    fn build(&mut self) {
        let Some(Report { serial, time, ends }) = self.taken.pop_front() else { return };
        self.accounts.saw(time);
        let Some(ends) = ends else {
            self.running.insert(serial);
            return self.accounts.began(serial, time);
        };
        let is_running = if ends { self.running.remove(&serial) } else { self.running.contains(&serial) };
        if is_running {
            let watermark = self.accounts.wrote(serial, ends);
            let entry = StreamPiece::default().entry(self.now()).within(Tag(serial), ends);
            self.write(entry, watermark, format!("event:{serial}:{ends}"));
        }
    }

    fn declare(&mut self) {
        let Some((gap, watermark)) = self.accounts.declare(self.now().wall) else { return };
        let [from, until] = [gap.from, gap.until].map(|time| time.map_or(-1, |time| time.0));
        self.write(gap.entry(self.now()), watermark, format!("gap:{from}:{until}"));
    }

    /// Takes a random step, and returns its name in the model.
    fn step(&mut self, rng: &mut Rng) -> String {
        let now = self.now();
        let recent = rng.u64(self.begun.saturating_sub(4)..=self.begun);
        match rng.u8(..100) {
            0..20 => {
                let micros = rng.u64(1..10);
                self.clock += micros;
                format!("tick:{micros}")
            }
            20..26 => {
                self.queue.push_back(Report { serial: self.begun, time: now.wall, ends: None });
                self.begun += 1;
                "admit".into()
            }
            26..28 => {
                self.lose(now.wall);
                self.begun += 1;
                "refuse".into()
            }
            28..52 => {
                let ends = rng.u8(..3) == 0;
                self.queue.push_back(Report { serial: recent, time: now.wall, ends: Some(ends) });
                format!("report:{recent}:{ends}")
            }
            52 => {
                let since = rng.i64(0..=now.wall.0);
                self.lose(Micros(since));
                format!("lose:{since}")
            }
            53..61 => {
                if let Some(losses) = self.door.take() {
                    self.accounts.lost(losses, now);
                }
                self.taken.append(&mut self.queue);
                "take".into()
            }
            61..94 => {
                self.build();
                "build".into()
            }
            94 => {
                self.accounts.lost_to_disk(recent, now);
                format!("spill:{recent}")
            }
            _ => {
                self.declare();
                "declare".into()
            }
        }
    }
}

/// Commits `items` in random groups and dies. Returns a letter for each, which is `e` if it ends a commit.
fn commit_and_die(ledger: &Ledger, items: Vec<Item>, rng: &mut Rng) -> Result<String> {
    let start = Moment { wall: Micros(0), mono: 0 };
    let started = Item::of(RunStarted::default().entry(start), Vec::new(), start.wall);
    let options = WriterOptions::default();
    let mut writer = Writer::start(ledger, options, Clock::start(), started)?;
    let mut encoder = writer.encoder();
    let mut batch = Default::default();
    let mut letters = String::new();
    for item in items {
        let ends_commit = rng.u8(..4) == 0;
        encoder.add(&mut batch, item, ends_commit);
        letters.push(if ends_commit { 'e' } else { '-' });
        if ends_commit {
            writer.stage(std::mem::take(&mut batch));
            writer.commit()?;
        }
    }
    // These are the first lines of a commit whose last, with the watermark, never reached the disk.
    writer.stage(batch);
    writer.commit()?;
    Ok(letters)
}

pub fn case(rng: &mut Rng, folder: &Path) -> Result<(String, String)> {
    let (queue, taken, running, built) = Default::default();
    let mut run =
        Run { clock: 0, begun: 0, door: None, queue, taken, running, accounts: Accounts::new(Micros(0)), built };
    let steps: Vec<String> = (0..rng.usize(1..250)).map(|_| run.step(rng)).collect();
    let (mut items, built): (Vec<Item>, Vec<String>) = run.built.into_iter().unzip();
    items.truncate(rng.usize(items.len() / 2..=items.len()));

    let ledger = Ledger::create(folder)?;
    let commits = commit_and_die(&ledger, items, rng)?;
    recover(&ledger)?;
    let mut abandoned = BTreeSet::new();
    let mut last = None;
    for found in Snapshot::take(&ledger)?.lines_from(Position::default()) {
        let (_, line) = found?;
        let record = last.insert(Line::read(&line)?.records.remove(0));
        abandoned.extend(record.exchange().filter(|_| record.is_a::<Abandoned>() && record.ends()));
    }
    let since = last.and_then(|record| record.gap()?.from).context("recovery declared no gap")?;
    let abandoned: Vec<String> = abandoned.iter().map(|tag| tag.0.to_string()).collect();
    let answer = format!("built {} abandoned {} gap {}", built.join(" "), abandoned.join(" "), since.0);
    Ok((format!("crash {commits} {}", steps.join(" ")), answer))
}
