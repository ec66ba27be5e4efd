//! A folder of recordings: one text file for each distinct request. It is a fixture, and no evidence.
//!
//! A request (`asked`) goes to the current `scope`, which replays a `file` or has it sent to its server (`live`). The
//! answer loses its `credentials`, is looked at for secrets (`guard`), and is written (`keep`, `layout`).

mod asked;
mod by_test;
mod credentials;
mod export;
mod file;
mod guard;
mod keep;
mod layout;
mod live;
mod reading;
mod reply;
mod report;
mod scope;
mod settings;
mod slot;
mod stand_ins;
mod turn;

use std::{
    collections::{BTreeMap, HashMap},
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use hyper::{Response, header::CONTENT_ENCODING};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tapstone_adapters::credentials::Endpoint;
use tokio::{
    sync::watch,
    task::spawn_blocking,
    time::{sleep, timeout},
};

use self::{
    asked::Asked,
    credentials::Names,
    keep::Keeper,
    reply::Reply,
    scope::{Scope, Step},
    settings::Settings,
    slot::{Slot, Take},
    stand_ins::{Login, StandIns},
};
pub use self::{
    export::{Exported, export},
    report::Report,
};
use crate::{
    Error, Outside, Server, Setup, Tally,
    answer::{Body, Found},
    passage::lists_models,
    question::{Question, Rules},
    received::Asking,
};

/// How long an answer may go on after its client has left, or its test has ended.
const GRACE: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_millis(20);
/// It is read in less time than it takes to hand it to another thread.
const SMALL_BODY: usize = 64 << 10;
const MOST_CALLS: usize = 10_000;
const MOST_CALL_BYTES: usize = 256 << 20;

/// Which requests go to their server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Record {
    #[default]
    None,
    Missing,
    All,
}

/// Its clones are the same folder, so that one can steer it while another is being served.
#[derive(Clone)]
pub struct Folder(Arc<Shared>);

struct Shared {
    root: PathBuf,
    setup: Setup,
    rules: Rules,
    settings: Settings,
    /// Those on this machine that are recorded all the same.
    servers: Mutex<Vec<Server>>,
    /// The files at the top, if each test has a folder of its own.
    common: Option<Scope>,
    scopes: Mutex<Scopes>,
    stand_ins: Mutex<StandIns>,
    logging_in: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Scopes {
    open: HashMap<PathBuf, Arc<Open>>,
    current: PathBuf,
}

/// A scope that has not ended.
struct Open {
    scope: Mutex<Scope>,
    /// Each request with its answer, and whether that came from a server.
    calls: Mutex<Vec<(Question, Arc<Reply>, bool)>>,
    in_flight: watch::Sender<usize>,
    is_over: watch::Sender<bool>,
}

pub(crate) enum Served {
    Replayed(Found),
    Live(Response<Body>),
}

fn is_ledger(root: &Path) -> bool {
    root.join("FORMAT").is_file()
}

/// Whether `root` holds recordings, and is no ledger.
pub(crate) fn is_at(root: &Path) -> bool {
    !is_ledger(root) && file::list(root, true).is_ok_and(|files| !files.is_empty())
}

impl Folder {
    /// It is made when the first file is written.
    pub fn open(root: &Path, mut setup: Setup) -> Result<Self, Error> {
        let shown = root.display();
        if is_ledger(root) {
            return Err(Error::Setup(format!(
                "{shown} is a ledger. Replay it with --replay, or make a folder of it with `tapstone export --format \
                 recordings --ledger {shown} NEW`"
            )));
        }
        if !setup.options.filter.is_empty() {
            return Err(Error::Setup(format!(
                "{shown} is a folder of recordings; filters and --session are for a ledger"
            )));
        }
        let (settings, servers) = Settings::apply(root, &mut setup)?;
        let mut shared = Shared {
            root: root.into(),
            rules: Rules::new(&setup.options.ignore, &setup.ignore_patterns, &setup.options.mask)?,
            setup,
            settings,
            servers: Mutex::new(servers),
            common: None,
            scopes: Mutex::default(),
            stand_ins: Mutex::default(),
            logging_in: Default::default(),
        };
        let top = Scope::load(&shared, root.into(), !shared.setup.is_by_test);
        if !top.unreadable.is_empty() {
            return Err(Error::Unreadable(top.unreadable.join("\n")));
        }
        if shared.setup.is_by_test {
            shared.common = Some(top);
            shared.scopes.get_mut().current = by_test::SHARED.into();
        } else {
            shared.scopes.get_mut().open.insert(PathBuf::new(), Open::new(top));
        }
        Ok(Self(Arc::new(shared)))
    }

    pub fn records(&self) -> bool {
        self.0.setup.record != Record::None
    }

    /// The hosts that its settings let through.
    pub fn passed(&self) -> &[String] {
        &self.0.settings.pass
    }

    pub fn settings_file(&self) -> PathBuf {
        self.0.settings_file()
    }

    /// Has all that is asked of `server` replayed or recorded, even if it is on this machine.
    pub fn add_server(&self, server: Server) {
        self.0.servers.lock().push(server);
    }

    /// Makes the requests from now on those of this test, given as its file and its name, or those of no one test.
    pub fn enter(&self, test: Option<(&str, &str)>) {
        let folder = test.map_or_else(|| by_test::SHARED.into(), |(file, name)| by_test::folder(file, name));
        self.0.scopes.lock().current = folder;
    }

    /// Reads the current test's files now, so that its first request need not wait for that.
    pub fn read_ahead(&self) {
        self.0.current();
    }

    /// Takes out the misses and failures so far, once the answers that are about to end have been kept.
    pub async fn take_problems(&self) -> Vec<String> {
        let all: Vec<Arc<Open>> = self.0.scopes.lock().open.values().cloned().collect();
        let mut problems = Vec::new();
        for open in all {
            open.settle().await;
            problems.extend(open.scope.lock().report.take_problems());
        }
        problems
    }

    /// The current test's exchanges, in the order in which they were answered.
    pub async fn calls(&self) -> Vec<Value> {
        let open = self.0.current();
        open.settle().await;
        let describe = |(request, reply, is_live): &(Question, Arc<Reply>, bool)| {
            let call = reply.call(request);
            let answer = call.as_ref().and_then(|call| call.answer.as_ref());
            json!({
                "method": request.method,
                "path": request.path,
                "query": request.query,
                "request": request.body.value,
                "status": reply.status,
                "model": call.as_ref().map(|call| &call.model),
                "messages": call.as_ref().map_or(&[][..], |call| &call.messages),
                "text": answer.map(|answer| &answer.text),
                "tool_calls": answer.map_or(&[][..], |answer| &answer.tool_calls),
                "replayed": !is_live,
            })
        };
        open.calls.lock().iter().map(describe).collect()
    }

    /// Ends the current test, or the whole command. Only if it `has_passed` are its answers all that a file needs.
    pub async fn finish(&self, has_passed: bool) -> Report {
        let open = self.0.current();
        open.settle().await;
        open.is_over.send_replace(true);
        let _ = open.in_flight.subscribe().wait_for(|count| *count == 0).await;
        let mut scopes = self.0.scopes.lock();
        let ended = std::mem::replace(&mut scopes.current, by_test::SHARED.into());
        scopes.open.remove(&ended);
        drop(scopes);

        let mut scope = open.scope.lock();
        let mut report = std::mem::take(&mut scope.report);
        let has_passed = has_passed && report.missed == 0;
        for slot in scope.slots.iter_mut().filter(|slot| !slot.is_borrowed) {
            if let Err(problem) = keep::save(&self.0, slot, has_passed) {
                report.fail(problem);
            }
            let was_answered = slot.takes.iter().any(|take| matches!(take, Take::Done(_)));
            if slot.was_written && slot.recording.replies != slot.earlier {
                report.recorded.push(remarked(slot));
            } else if was_answered && !slot.is_refused {
                report.unchanged += 1;
            }
            if slot.times_asked == 0 { &mut report.unused } else { &mut report.used }.push(slot.path.clone());
        }
        report
    }

    /// The files of tests that are gone. `tests` has all the tests of some of the files under `project`.
    pub fn strays(&self, project: &Path, tests: &BTreeMap<String, Vec<String>>) -> io::Result<Vec<PathBuf>> {
        by_test::strays(&self.0.root, project, tests)
    }

    /// Deletes a recording that a [`Report`] named, with its binary bodies.
    pub fn remove(&self, path: &Path) -> io::Result<()> {
        if !path.starts_with(&self.0.root) || !path.to_string_lossy().ends_with(file::ENDING) {
            return Err(io::Error::other("it is not a recording of this folder"));
        }
        file::remove(path, &self.0.root)
    }

    pub(crate) fn tally(&self) -> Tally {
        let open = self.0.current();
        let scope = open.scope.lock();
        let count = |slots: &mut dyn Iterator<Item = &Slot>| slots.map(|slot| slot.earlier.len() as u64).sum();
        Tally {
            recordings: count(&mut scope.slots.iter()),
            unused: count(&mut scope.slots.iter().filter(|slot| slot.times_asked == 0)),
            answered: scope.report.replayed,
            missed: scope.report.missed,
        }
    }

    pub(crate) fn count_miss(&self, request: &str, why: &str) {
        self.0.current().scope.lock().report.miss(request, why);
    }

    /// It does not depend on the files, or a request might go through while recording and be missed in a replay.
    pub(crate) fn is_for(&self, server: &Server, path: &str) -> bool {
        lists_models(path) || self.0.servers.lock().iter().any(|known| known.identity() == server.identity())
    }

    /// Without a way `outside`, nothing is recorded. An error says why it is a miss.
    pub(crate) async fn serve(&self, asking: Asking, outside: Option<Arc<dyn Outside>>) -> Result<Served, String> {
        if self.records() && outside.is_none() {
            return Err("while recording, only clients on this machine are served".into());
        }
        let is_small = asking.body.bytes.len() <= SMALL_BODY && !asking.head.headers.contains_key(CONTENT_ENCODING);
        let shared = self.0.clone();
        let read = move || (shared.current(), Arc::new(Asked::new(&shared, asking)));
        let (open, asked) =
            if is_small { read() } else { spawn_blocking(read).await.map_err(|error| error.to_string())? };
        loop {
            let step = open.scope.lock().step(&self.0, self.0.common.as_ref(), &asked);
            match (step, &outside) {
                (Step::Replay(reply, name, warnings), _) => {
                    return Ok(Served::Replayed(self.0.replay(&open, &asked, &reply, &name, warnings)));
                }
                (Step::Record(ticket), Some(outside)) => {
                    let keeper = Keeper::new(self.0.clone(), open, asked, ticket);
                    return live::record(outside.clone(), keeper).await.map(Served::Live);
                }
                (Step::Wait, _) => sleep(RETRY).await,
                (Step::Miss(why), _) => return Err(why),
                (Step::Record(_), None) => return Err("nothing is recorded here".into()),
            }
        }
    }
}

impl Shared {
    fn settings_file(&self) -> PathBuf {
        self.root.join(settings::NAME)
    }

    fn names(&self) -> Names<'_> {
        Names { masker: &self.rules.masker, extra: &self.setup.options.mask }
    }

    /// A test's files are read when they are first needed.
    fn current(&self) -> Arc<Open> {
        let mut scopes = self.scopes.lock();
        let folder = scopes.current.clone();
        let load = |folder: &PathBuf| Open::new(Scope::load(self, self.root.join(folder), false));
        scopes.open.entry(folder).or_insert_with_key(load).clone()
    }

    fn replay(&self, open: &Open, asked: &Asked, reply: &Arc<Reply>, name: &str, mut warnings: Vec<String>) -> Found {
        let path = &asked.request.path;
        if self.setup.record != Record::None && Endpoint::at(path) != Endpoint::Model {
            let stand_ins = self.names().stand_ins(reply, path);
            self.stand_ins.lock().add_login(Login { asking: asked.asking.clone(), stand_ins });
        }
        self.note_call(open, asked, reply, false);
        // A test runner shows them in its own summary.
        if self.setup.is_by_test {
            warnings.drain(..).for_each(|warning| open.scope.lock().report.warn(warning));
        }
        Found { answer: reply.to_answer(name), is_timed: self.setup.options.recorded_timing, warnings }
    }

    fn note_call(&self, open: &Open, asked: &Asked, reply: &Arc<Reply>, is_live: bool) {
        if !self.setup.is_by_test {
            return;
        }
        let mut calls = open.calls.lock();
        if calls.len() < MOST_CALLS
            && calls.iter().map(|(request, ..)| request.body.len).sum::<usize>() < MOST_CALL_BYTES
        {
            calls.push((asked.request.clone(), reply.clone(), is_live));
        } else {
            open.scope.lock().report.warn("a test made so many calls that only the first are listed for it".into());
        }
    }
}

impl Open {
    fn new(scope: Scope) -> Arc<Self> {
        let (in_flight, is_over) = (watch::Sender::new(0), watch::Sender::new(false));
        Arc::new(Self { scope: Mutex::new(scope), calls: Mutex::default(), in_flight, is_over })
    }

    async fn settle(&self) {
        let _ = timeout(GRACE, self.in_flight.subscribe().wait_for(|count| *count == 0)).await;
    }
}

/// Its path, and what its author may not have meant to record.
fn remarked(slot: &Slot) -> String {
    let remark = slot.recording.replies.iter().find_map(|reply| match reply.status {
        400.. => Some(format!(" (status {})", reply.status)),
        _ => reply.is_cut.then(|| " (cut off)".into()),
    });
    format!("{}{}", slot.path.display(), remark.unwrap_or_default())
}
