//! The recordings of one test, or of a whole command, and the choice between replaying and recording.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use tapstone_adapters::credentials::Endpoint;
use tapstone_core::Id;

use super::{
    Report,
    asked::Asked,
    file::{self, ENDING, Edit},
    reply::Reply,
    shared::Shared,
    slot::{Slot, Take},
    turn::Turn,
};
use crate::{
    masked::Askers,
    nearest::{MOST_COMPARED, Nearest},
    setup::Record,
};

const MOST_TAKES: usize = 10_000;

#[derive(Default)]
pub(super) struct Scope {
    folder: PathBuf,
    pub slots: Vec<Slot>,
    by_key: HashMap<Id, Vec<usize>>,
    askers: Askers,
    /// Each file that cannot be read, with the reason.
    pub unreadable: Vec<String>,
    pub report: Report,
}

/// What to do with a request.
pub(super) enum Step {
    /// Replay this reply. The other fields are the name of its file, and warnings for the user.
    Replay(Arc<Reply>, String, Vec<String>),
    Record(Ticket),
    /// Try again later, since another process is recording the request.
    Wait,
    Miss(String),
}

/// A place that is reserved for a new answer, as an index into the scope's slots and into that slot's attempts.
pub(super) struct Ticket {
    pub slot: usize,
    pub take: usize,
    /// The answer that the file had in this position before the run.
    pub earlier: Option<Arc<Reply>>,
    pub has_other_caller: bool,
    pub turn: Option<Turn>,
}

impl Scope {
    pub fn load(shared: &Shared, folder: PathBuf, is_deep: bool) -> Self {
        let mut scope = Self { folder, ..Self::default() };
        match file::list(&scope.folder, is_deep) {
            Err(error) => scope.unreadable.push(format!("{}: {error}", scope.folder.display())),
            Ok(paths) => {
                for path in paths {
                    match Slot::load(&path, &shared.rules) {
                        Ok(slot) => drop(scope.add(slot)),
                        // A file that cannot be read is about to be recorded anew.
                        Err(_) if shared.setup.record == Record::All => {}
                        Err(problem) => scope.unreadable.push(format!("{}: {}", path.display(), problem.trim_end())),
                    }
                }
            }
        }
        scope
    }

    fn add(&mut self, slot: Slot) -> usize {
        self.by_key.entry(slot.question.key()).or_default().push(self.slots.len());
        self.slots.push(slot);
        self.slots.len() - 1
    }

    /// Decides what to do with a request. `common` has the files at the top of a folder that is kept by test.
    pub fn step(&mut self, shared: &Shared, common: Option<&Self>, asked: &Asked) -> Step {
        if let Some(problem) = self.unreadable.first() {
            return Step::Miss(format!("a recording cannot be read. {problem}"));
        }
        let mode = shared.setup.record;
        let mut same = self.matches(asked, mode);
        if let Some(common) = common.filter(|_| same.is_empty() && mode != Record::All) {
            for n in common.matches(asked, mode) {
                same.push(self.add(Slot { is_borrowed: true, ..common.slots[n].clone() }));
            }
        }
        let has_other_caller = self.askers.is_another(asked.key, &asked.masked);
        let Some(&first) = same.first() else {
            return match mode {
                Record::None => Step::Miss(self.explain(shared, common, asked)),
                _ => self.begin_file(shared, asked),
            };
        };
        let slot = &self.slots[first];
        let count: usize = same.iter().map(|&n| self.slots[n].recording.replies.len()).sum();
        let needs_more = slot.times_asked >= count && (shared.setup.once || has_other_caller);
        if !slot.takes.is_empty() {
            self.ticket(first, asked, None)
        } else if mode == Record::All && !slot.is_current {
            for &n in &same[1..] {
                self.slots[n].times_asked += 1;
            }
            self.record_again(shared, first, asked)
        } else if mode != Record::None && needs_more && !slot.is_borrowed && same.len() == 1 {
            self.slots[first].takes = slot.recording.replies.iter().cloned().map(Take::Done).collect();
            self.ticket(first, asked, None)
        } else {
            self.replay(shared, &same, asked)
        }
    }

    fn matches(&self, asked: &Asked, mode: Record) -> Vec<usize> {
        let with_key = |key| self.by_key.get(&key).cloned().unwrap_or_default();
        let source = asked.asking.source();
        let mut same = source.choose(&asked.question, &with_key(asked.key), with_key, |n| &self.slots[n].place);
        // Two servers' lists of models are separate recordings, so another server's is used only if nothing can be
        // recorded.
        let is_own = |n: &usize| self.slots[*n].place.host.as_deref() == source.host();
        let is_call = asked.question.method == "POST" && Endpoint::at(&asked.question.path) == Endpoint::Model;
        if same.iter().any(is_own) || (mode != Record::None && !is_call) {
            same.retain(is_own);
        }
        same
    }

    fn replay(&mut self, shared: &Shared, same: &[usize], asked: &Asked) -> Step {
        let replies = same.iter().flat_map(|&n| self.slots[n].recording.replies.iter().map(move |reply| (n, reply)));
        let replies: Vec<_> = replies.collect();
        let position = self.slots[same[0]].times_asked;
        let repeated = replies.last().filter(|_| !shared.setup.once);
        let Some(&(n, reply)) = replies.get(position).or(repeated) else {
            return Step::Miss(format!(
                "its recorded answers ({}) are used up, and --once allows no repeat",
                replies.len()
            ));
        };
        let is_mixed = replies.iter().any(|(_, reply)| reply.has_other_caller);
        let reply = reply.clone();
        let path = self.slots[n].path.display().to_string();
        let mut warnings = Vec::from_iter(self.askers.warning(&asked.question, &asked.masked, is_mixed));
        match std::mem::replace(&mut self.slots[n].edit, Edit::Nothing) {
            Edit::Nothing => {}
            Edit::Content => warnings.push(format!("{path} was edited, and is replayed as it is now")),
            Edit::OnlyComments => warnings.push(format!(
                "{path} was edited, but only in its comments, which are not replayed. Edit its body or chunks too"
            )),
        }
        for &n in same {
            self.slots[n].times_asked += 1;
        }
        self.report.replayed += 1;
        Step::Replay(reply, file::stem(&self.slots[n].path).into(), warnings)
    }

    fn begin_file(&mut self, shared: &Shared, asked: &Asked) -> Step {
        let recording = asked.recording();
        let name = file::name(&asked.question, &recording.place());
        let mut path = self.folder.join(format!("{name}{ENDING}"));
        // The file with this name may have been edited to hold another request.
        for number in 2.. {
            if self.slots.iter().all(|slot| slot.path != path) {
                break;
            }
            path = self.folder.join(format!("{name}-{number}{ENDING}"));
        }
        let Some(turn) = Turn::take(&path, shared.setup.turns.as_deref()) else { return Step::Wait };
        if let Some(slot) = current(shared, &path, asked) {
            let n = self.add(slot);
            return self.replay(shared, &[n], asked);
        }
        let n = self.add(Slot::new(path, recording, Edit::Nothing, &shared.rules));
        self.ticket(n, asked, Some(turn))
    }

    fn record_again(&mut self, shared: &Shared, n: usize, asked: &Asked) -> Step {
        let path = &self.slots[n].path;
        let Some(turn) = Turn::take(path, shared.setup.turns.as_deref()) else { return Step::Wait };
        if let Some(slot) = turn.was_used().then(|| current(shared, path, asked)).flatten() {
            self.slots[n] = slot;
            return self.replay(shared, &[n], asked);
        }
        self.ticket(n, asked, Some(turn))
    }

    fn ticket(&mut self, n: usize, asked: &Asked, turn: Option<Turn>) -> Step {
        let slot = &mut self.slots[n];
        if slot.takes.len() >= MOST_TAKES {
            return Step::Miss(format!("it was asked more than the limit of {MOST_TAKES} times"));
        }
        let has_other_caller = self.askers.is_another(asked.key, &asked.masked);
        self.askers.add(asked.key, &asked.masked);
        let position = slot.takes.iter().filter(|take| !matches!(take, Take::Failed)).count();
        let earlier = slot.earlier.get(position).or(slot.earlier.last()).cloned();
        slot.times_asked += 1;
        slot.takes.push(Take::Pending);
        Step::Record(Ticket { slot: n, take: slot.takes.len() - 1, earlier, has_other_caller, turn })
    }

    fn explain(&self, shared: &Shared, common: Option<&Self>, asked: &Asked) -> String {
        let mut slots: Vec<&Slot> = self.slots.iter().chain(common.iter().flat_map(|common| &common.slots)).collect();
        slots.sort_by_key(|slot| (slot.question.path != asked.question.path, slot.times_asked));
        let mut nearest = Nearest::to(&asked.question, asked.asking.source());
        for (n, slot) in slots.iter().enumerate().take(MOST_COMPARED) {
            nearest.consider(n, &slot.question, &slot.place);
        }
        let found = match nearest.found() {
            Some(nearest) => nearest.describe(&slots[nearest.number].path.display().to_string()),
            None => format!("{} has no recordings", self.folder.display()),
        };
        let how =
            if shared.setup.is_by_test { "TAPSTONE_RECORD=missing" } else { "`run --recordings DIR --record missing`" };
        format!("{found}\nRecord it with {how}, or ignore what may vary in {}", shared.settings_file().display())
    }
}

/// Loads the file at `path`, if another worker has meanwhile recorded this request there.
fn current(shared: &Shared, path: &Path, asked: &Asked) -> Option<Slot> {
    let slot = Slot::load(path, &shared.rules).ok().filter(|slot| slot.question.key() == asked.key)?;
    Some(Slot { is_current: true, ..slot })
}
