//! Simulates random histories of a queue and a builder. A crash can follow any line, so every watermark is checked.

use std::collections::{HashSet, VecDeque};

use super::*;

enum Queued {
    Began,
    Event { is_last: bool, loses_bytes: bool },
}

#[derive(Default)]
struct World {
    clock: u64,
    /// When each exchange began. An exchange that the intake turned away has no serial.
    begun: Vec<(Micros, Option<Serial>)>,
    running: Vec<(Serial, Micros)>,
    /// When each exchange that lost a part began, and when it lost it.
    cut: Vec<(Micros, Micros)>,
    was_unfollowed: bool,
    queue: VecDeque<(Serial, Micros, Queued)>,
    at_the_door: Option<Losses>,
    taken: VecDeque<(Serial, Micros, Queued)>,
    with_line: HashSet<Serial>,
    lost_to_disk: HashSet<Serial>,
    gaps: Vec<Gap>,
    watermark: Micros,
}

impl World {
    fn now(&self) -> Moment {
        Moment { wall: Micros(self.clock as i64), mono: self.clock }
    }

    fn lose(&mut self, from: Micros, reason: Reason, missed: u64, cut: u64) {
        let loss = Losses::of(Loss { from, reason, missed, cut });
        match &mut self.at_the_door {
            Some(losses) => losses.add(loss),
            None => self.at_the_door = Some(loss),
        }
    }

    fn begin(&mut self, is_admitted: bool) {
        let serial = self.begun.len() as Serial;
        let now = self.now().wall;
        self.begun.push((now, is_admitted.then_some(serial)));
        if is_admitted {
            self.running.push((serial, now));
            self.queue.push_back((serial, now, Queued::Began));
        } else {
            self.lose(now, Reason::QueueFull, 1, 0);
        }
    }

    fn go_on(&mut self, rng: &mut fastrand::Rng, is_last: bool) {
        let Some(n) = rng.choice(0..self.running.len()) else { return };
        let ((serial, began), now) = (self.running[n], self.now().wall);
        let is_dropped = is_last && rng.u8(..8) == 0;
        if is_dropped {
            self.lose(began, Reason::QueueFull, 0, 1);
            self.cut.push((began, now));
        }
        if is_last {
            self.running.swap_remove(n);
        }
        let loses_bytes = !is_dropped && rng.u8(..20) == 0;
        self.queue.push_back((serial, now, Queued::Event { is_last, loses_bytes }));
    }

    fn take(&mut self, accounts: &mut Accounts) {
        if let Some(losses) = self.at_the_door.take() {
            accounts.lost(losses, self.now());
        }
        self.taken.append(&mut self.queue);
    }

    fn build(&mut self, accounts: &mut Accounts) {
        let Some((serial, at, what)) = self.taken.pop_front() else { return };
        accounts.saw(at);
        let Queued::Event { is_last, loses_bytes } = what else { return accounts.began(serial, at) };
        if loses_bytes {
            let is_first = self.lost_to_disk.insert(serial);
            assert_eq!(accounts.lost_to_disk(serial, self.now()), is_first);
            self.cut.extend(is_first.then_some((self.begun[serial as usize].0, at)));
        }
        assert_eq!(accounts.has_lost_bytes(serial), self.lost_to_disk.contains(&serial));
        self.with_line.insert(serial);
        self.check(accounts.wrote(serial, is_last));
    }

    fn declare(&mut self, accounts: &mut Accounts) {
        if let Some((gap, watermark)) = accounts.declare(self.now().wall) {
            self.gaps.push(gap);
            self.check(watermark);
        }
    }

    fn is_in_a_gap(&self, from: Micros, until: Micros) -> bool {
        self.gaps.iter().any(|gap| gap.from <= Some(from) && Some(until) <= gap.until)
    }

    fn check(&mut self, watermark: Micros) {
        self.watermark = watermark;
        assert!(watermark <= self.now().wall);
        for &(began, serial) in self.begun.iter().filter(|(began, _)| *began < watermark) {
            let has_line = serial.is_some_and(|serial| self.with_line.contains(&serial));
            assert!(has_line || self.is_in_a_gap(began, began), "{began:?} is unaccounted for below {watermark:?}");
        }
    }
}

/// Runs one history to its clean stop.
fn history(seed: u64) -> (World, Accounts) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut world = World::default();
    let mut accounts = Accounts::new(world.now().wall);
    for _ in 0..400 {
        // Several things can happen within one microsecond.
        world.clock += rng.u64(..3) * rng.u64(..20_000);
        match rng.u8(..100) {
            0..20 => world.begin(rng.u8(..10) > 0),
            20..45 => {
                let is_last = rng.bool();
                world.go_on(&mut rng, is_last);
            }
            45..55 => world.take(&mut accounts),
            55..95 => world.build(&mut accounts),
            95 if seed.is_multiple_of(4) => {
                world.was_unfollowed = true;
                world.lose(world.now().wall, Reason::Unfollowed, 0, 0);
            }
            _ if accounts.gap_due().is_some_and(|due| due <= world.clock) => world.declare(&mut accounts),
            _ => {}
        }
    }
    while !world.running.is_empty() {
        world.go_on(&mut rng, true);
    }
    world.take(&mut accounts);
    while !world.taken.is_empty() {
        assert!(!accounts.is_settled() || matches!(world.taken[0].2, Queued::Began));
        world.build(&mut accounts);
    }
    world.declare(&mut accounts);
    (world, accounts)
}

#[test]
fn every_watermark_is_true_and_the_gaps_count_all_that_was_lost() {
    for seed in 0..300 {
        let (world, accounts) = history(seed);
        assert!(accounts.is_settled() && accounts.unwritten.is_empty(), "{seed}");
        let missed: Vec<Micros> = world.begun.iter().filter(|(_, it)| it.is_none()).map(|(at, _)| *at).collect();
        assert!(missed.iter().all(|&at| world.is_in_a_gap(at, at)), "{seed}");
        assert!(world.cut.iter().all(|&(began, at)| world.is_in_a_gap(began, at)), "{seed}");
        let counted: Option<u64> = world.gaps.iter().map(|gap| gap.exchanges).sum();
        assert_eq!(counted, Some(missed.len() as u64).filter(|_| !world.was_unfollowed), "{seed}");
        assert_eq!(world.gaps.iter().filter_map(|gap| gap.cut_short).sum::<u64>(), world.cut.len() as u64, "{seed}");
        // A watermark that never moved would be true as well, and would make each crash a gap of the whole run.
        assert_eq!(world.watermark, accounts.seen_until, "{seed}");
    }
}

#[test]
fn a_loss_is_declared_when_it_stops_or_has_lasted_a_second() {
    let due = |reason, times: &[u64]| {
        let mut accounts = Accounts::new(Micros(0));
        for &mono in times {
            let loss = Loss { from: Micros(0), reason, missed: 1, cut: 0 };
            accounts.lost(Losses::of(loss), Moment { wall: Micros(0), mono });
        }
        accounts.gap_due()
    };
    assert_eq!(due(Reason::QueueFull, &[]), None);
    assert_eq!(due(Reason::QueueFull, &[10, 20]), Some(20 + LULL));
    assert_eq!(due(Reason::QueueFull, &[10, LONGEST_UNDECLARED]), Some(10 + LONGEST_UNDECLARED));
    assert_eq!(due(Reason::Unfollowed, &[10, 20]), Some(10 + LONGEST_UNDECLARED));
}

#[test]
fn a_clock_that_was_set_back_does_not_hide_an_exchange_without_a_line() {
    let mut accounts = Accounts::new(Micros(0));
    for (serial, at) in [(0, 50), (1, 20), (2, 60)] {
        accounts.saw(Micros(at));
        accounts.began(serial, Micros(at));
    }
    assert_eq!(accounts.wrote(2, true), Micros(20));
}
