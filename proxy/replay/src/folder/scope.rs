//! The recordings of one test, or of a whole command, and the choice between replaying and recording.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use tapstone_adapters::credentials::Endpoint;
use tapstone_core::Id;

use super::{
    Report, by_test,
    context::FolderContext,
    file::{self, EXTENSION, Edit},
    lock::RecordingLock,
    masked_request::MaskedRequest,
    reply::Reply,
    slot::{Attempt, Slot},
};
use crate::{
    callers::CallerTracker,
    nearest::{MAX_COMPARED, Nearest},
    setup::Record,
};

const MAX_ATTEMPTS: usize = 10_000;

#[derive(Default)]
pub(super) struct Scope {
    pub folder: PathBuf,
    pub slots: Vec<Slot>,
    by_key: HashMap<Id, Vec<usize>>,
    callers: CallerTracker,
    /// Each file that cannot be read, with the reason.
    pub unreadable: Vec<String>,
    pub report: Report,
}

/// What to do with a request.
pub(super) enum Step {
    /// Replay this reply. The other fields are the name of its file, and warnings for the user.
    Replay(Arc<Reply>, String, Vec<String>),
    Record(Reservation),
    /// Try again later, since another process is recording the request.
    Wait,
    Miss(String),
}

/// A place that is reserved for a new answer, as an index into the scope's slots and into that slot's attempts.
pub(super) struct Reservation {
    pub slot: usize,
    pub attempt: usize,
    /// The answer that the file had in this position before the run.
    pub earlier: Option<Arc<Reply>>,
    /// The unused slot that `earlier` comes from, if the request is new.
    pub former: Option<usize>,
    pub has_other_caller: bool,
    pub lock: Option<RecordingLock>,
}

impl Scope {
    pub fn load(context: &FolderContext, folder: PathBuf, is_deep: bool) -> Self {
        let mut scope = Self { folder, ..Self::default() };
        match file::list(&scope.folder, is_deep) {
            Err(error) => scope.unreadable.push(format!("{}: {error}", scope.folder.display())),
            Ok(paths) => {
                for path in paths {
                    match Slot::load(&path, &context.rules) {
                        Ok(slot) => drop(scope.add(slot)),
                        // A file that cannot be read is about to be recorded anew.
                        Err(_) if context.setup.record == Record::All => {}
                        Err(problem) => scope.unreadable.push(format!("{}: {}", path.display(), problem.trim_end())),
                    }
                }
            }
        }
        scope
    }

    fn add(&mut self, slot: Slot) -> usize {
        self.by_key.entry(slot.reduced.key()).or_default().push(self.slots.len());
        self.slots.push(slot);
        self.slots.len() - 1
    }

    /// Decides what to do with a request. `common` has the files at the top of a folder that is kept by test.
    pub fn step(&mut self, context: &FolderContext, common: Option<&Self>, asked: &MaskedRequest) -> Step {
        if let Some(problem) = self.unreadable.first() {
            return Step::Miss(format!("a recording cannot be read. {problem}"));
        }
        let mode = context.setup.record;
        let mut same = self.matches(asked, mode);
        if let Some(common) = common.filter(|_| same.is_empty() && mode != Record::All) {
            for n in common.matches(asked, mode) {
                same.push(self.add(Slot { is_borrowed: true, ..common.slots[n].clone() }));
            }
        }
        if same.is_empty() && common.is_some() && !self.folder.ends_with(by_test::SHARED) {
            same.extend(self.adopt(context, asked));
        }
        let has_other_caller = self.callers.is_other_caller(asked.key, &asked.masked);
        let Some(&first) = same.first() else {
            return match mode {
                Record::None => Step::Miss(self.explain(context, common, asked)),
                _ => self.begin_file(context, asked),
            };
        };
        let slot = &self.slots[first];
        let count: usize = same.iter().map(|&n| self.slots[n].recording.replies.len()).sum();
        let needs_more = slot.times_asked >= count && (context.setup.once || has_other_caller);
        if !slot.attempts.is_empty() {
            self.reserve(first, asked, None)
        } else if mode == Record::All && !slot.is_current {
            for &n in &same[1..] {
                self.slots[n].times_asked += 1;
            }
            self.record_again(context, first, asked)
        } else if mode != Record::None && needs_more && !slot.is_borrowed && same.len() == 1 {
            self.slots[first].attempts = slot.recording.replies.iter().cloned().map(Attempt::Done).collect();
            self.reserve(first, asked, None)
        } else {
            self.replay(context, &same, asked)
        }
    }

    fn matches(&self, asked: &MaskedRequest, mode: Record) -> Vec<usize> {
        let with_key = |key| self.by_key.get(&key).cloned().unwrap_or_default();
        let host_filter = asked.received.host_filter();
        let mut same =
            host_filter.choose(&asked.reduced, &with_key(asked.key), with_key, |n| &self.slots[n].recorded_at);
        // Two servers' lists of models are separate recordings, so another server's is used only if nothing can be
        // recorded.
        let is_own = |n: &usize| self.slots[*n].recorded_at.host.as_deref() == host_filter.host();
        let is_call = asked.reduced.method == "POST" && Endpoint::at(&asked.reduced.path) == Endpoint::Model;
        if same.iter().any(is_own) || (mode != Record::None && !is_call) {
            same.retain(is_own);
        }
        same
    }

    fn replay(&mut self, context: &FolderContext, same: &[usize], asked: &MaskedRequest) -> Step {
        let replies = same.iter().flat_map(|&n| self.slots[n].recording.replies.iter().map(move |reply| (n, reply)));
        let replies: Vec<_> = replies.collect();
        let position = self.slots[same[0]].times_asked;
        let repeated = replies.last().filter(|_| !context.setup.once);
        let Some(&(n, reply)) = replies.get(position).or(repeated) else {
            return Step::Miss(format!(
                "its recorded answers ({}) are used up, and --once allows no repeat",
                replies.len()
            ));
        };
        let is_mixed = replies.iter().any(|(_, reply)| reply.has_other_caller);
        let reply = reply.clone();
        let path = self.slots[n].path.display().to_string();
        let mut warnings = Vec::from_iter(self.callers.warning(&asked.reduced, &asked.masked, is_mixed));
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

    fn begin_file(&mut self, context: &FolderContext, asked: &MaskedRequest) -> Step {
        let recording = asked.recording();
        let name = file::name(&asked.reduced, &recording.recorded_at());
        let mut path = self.folder.join(format!("{name}{EXTENSION}"));
        // The file with this name may have been edited to hold another request.
        for number in 2.. {
            if self.slots.iter().all(|slot| slot.path != path) {
                break;
            }
            path = self.folder.join(format!("{name}-{number}{EXTENSION}"));
        }
        let Some(lock) = RecordingLock::acquire(&path, context.setup.turns.as_deref()) else { return Step::Wait };
        if let Some(slot) = current(context, &path, asked) {
            let n = self.add(slot);
            return self.replay(context, &[n], asked);
        }
        let n = self.add(Slot::new(path, recording, Edit::Nothing, &context.rules));
        self.reserve(n, asked, Some(lock))
    }

    fn record_again(&mut self, context: &FolderContext, n: usize, asked: &MaskedRequest) -> Step {
        let path = &self.slots[n].path;
        let Some(lock) = RecordingLock::acquire(path, context.setup.turns.as_deref()) else { return Step::Wait };
        if let Some(slot) = lock.was_used().then(|| current(context, path, asked)).flatten() {
            self.slots[n] = slot;
            return self.replay(context, &[n], asked);
        }
        self.reserve(n, asked, Some(lock))
    }

    fn reserve(&mut self, n: usize, asked: &MaskedRequest, lock: Option<RecordingLock>) -> Step {
        let is_new = self.slots[n].attempts.is_empty() && self.slots[n].earlier.is_empty();
        let former = is_new.then(|| self.former(asked)).flatten();
        let of_former = former.and_then(|former| self.slots[former].earlier.first().cloned());
        let slot = &mut self.slots[n];
        if slot.attempts.len() >= MAX_ATTEMPTS {
            return Step::Miss(format!("it was asked more than the limit of {MAX_ATTEMPTS} times"));
        }
        let has_other_caller = self.callers.is_other_caller(asked.key, &asked.masked);
        self.callers.add(asked.key, &asked.masked);
        let position = slot.attempts.iter().filter(|attempt| !matches!(attempt, Attempt::Failed)).count();
        let earlier = slot.earlier.get(position).or(slot.earlier.last()).cloned().or(of_former);
        slot.times_asked += 1;
        slot.attempts.push(Attempt::Pending);
        Step::Record(Reservation { slot: n, attempt: slot.attempts.len() - 1, earlier, former, has_other_caller, lock })
    }

    /// Returns the unused slot that most likely has this request as it was before its prompt changed.
    fn former(&self, asked: &MaskedRequest) -> Option<usize> {
        let model = asked.reduced.body.value.get("model");
        // An answer of OpenAI's Responses repeats parts of its request.
        if Endpoint::at(&asked.reduced.path) != Endpoint::Model || asked.reduced.path.ends_with("/responses") {
            return None;
        }
        let is_candidate = |(_, slot): &(usize, &Slot)| {
            slot.times_asked == 0
                && slot.earlier.len() == 1
                && slot.reduced.path == asked.reduced.path
                && slot.reduced.body.value.get("model") == model
        };
        let mut nearest = Nearest::to(&asked.reduced, asked.received.host_filter());
        for (n, slot) in self.slots.iter().enumerate().filter(is_candidate).take(MAX_COMPARED) {
            nearest.consider(n, &slot.reduced, &slot.recorded_at);
        }
        nearest.found().map(|nearest| nearest.number)
    }

    /// Takes over the request's file from a test that is gone, as after a rename. If nothing may be written, the file
    /// is used where it lies.
    fn adopt(&mut self, context: &FolderContext, asked: &MaskedRequest) -> Option<usize> {
        let strays = context.known_tests.lock().strays_with(asked.key, &context.root, &context.rules);
        let likeness = |slot: &Slot| by_test::likeness(slot.path.parent().unwrap_or(&slot.path), &self.folder);
        let strays = strays.into_iter().filter(|slot| slot.recorded_at.is_for(asked.received.host_filter()));
        let mut slot = strays.max_by_key(likeness)?;
        let (from, to) = (slot.path.display().to_string(), self.folder.display());
        if context.setup.record == Record::None {
            self.report.warn(format!("{from} belongs to a test that is gone; a run that may record moves it to {to}"));
            self.report.borrowed.push(slot.path.clone());
            slot.is_borrowed = true;
            return Some(self.add(slot));
        }
        match file::move_to(&slot.path, &self.folder, &context.root) {
            Ok(path) => {
                self.report.moved.push(format!("{from} to {to}"));
                Some(self.add(Slot { path, ..slot }))
            }
            Err(error) => {
                self.report.fail(format!("{from} cannot be moved to {to}: {error}"));
                None
            }
        }
    }

    fn explain(&self, context: &FolderContext, common: Option<&Self>, asked: &MaskedRequest) -> String {
        let mut slots: Vec<&Slot> = self.slots.iter().chain(common.iter().flat_map(|common| &common.slots)).collect();
        slots.sort_by_key(|slot| (slot.reduced.path != asked.reduced.path, slot.times_asked));
        let mut nearest = Nearest::to(&asked.reduced, asked.received.host_filter());
        for (n, slot) in slots.iter().enumerate().take(MAX_COMPARED) {
            nearest.consider(n, &slot.reduced, &slot.recorded_at);
        }
        let found = match nearest.found() {
            Some(nearest) => nearest.describe(&slots[nearest.number].path.display().to_string()),
            None => format!("{} has no recordings", self.folder.display()),
        };
        let how = if context.setup.is_by_test {
            "TAPSTONE_RECORD=missing"
        } else {
            "`run --recordings DIR --record missing`"
        };
        format!("{found}\nRecord it with {how}, or ignore what may vary in {}", context.settings_file().display())
    }
}

/// Loads the file at `path`, if another worker has meanwhile recorded this request there.
fn current(context: &FolderContext, path: &Path, asked: &MaskedRequest) -> Option<Slot> {
    let slot = Slot::load(path, &context.rules).ok().filter(|slot| slot.reduced.key() == asked.key)?;
    Some(Slot { is_current: true, ..slot })
}
