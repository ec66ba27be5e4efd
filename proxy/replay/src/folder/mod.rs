//! A folder of recordings: one text file for each distinct request. The folder is a test fixture, not evidence.
//!
//! A `masked_request` goes to the current `scope`, which replays a `file` or has the request sent to its server
//! (`live`). The answer loses its `credentials`, passes a `secret_check`, and is saved (`writer`, `layout`). A test's
//! `script` comes before all that.

mod active_scope;
mod by_test;
mod comments;
mod context;
mod credentials;
mod export;
mod file;
mod import;
mod known_tests;
mod layout;
mod live;
mod lock;
mod masked_request;
mod recording;
mod reply;
mod report;
mod reuse;
mod scope;
mod script;
mod secret_check;
mod settings;
mod slot;
mod stand_ins;
mod writer;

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
use tapstone_relay::Origin;
use tokio::{task::spawn_blocking, time::sleep};

use self::{
    active_scope::ActiveScope,
    context::FolderContext,
    known_tests::KnownTests,
    masked_request::MaskedRequest,
    reply::Reply,
    scope::{Scope, Step},
    settings::Settings,
    slot::{Slot, Verdict},
    stand_ins::Login,
    writer::AnswerWriter,
};
pub use self::{
    export::{Exported, export},
    import::{Imported, import},
    report::Report,
    script::Scripted,
};
use crate::{
    Error, Network, Setup, Tally,
    answer::{Body, FoundAnswer},
    matching::{MatchRules, ParsedRequest},
    network::identity,
    presence::Presence,
    received::ReceivedRequest,
    routing::lists_models,
    setup::Record,
};

const RETRY: Duration = Duration::from_millis(20);
/// A body up to this size is parsed in less time than it takes to hand it to another thread.
const SMALL_BODY: usize = 64 << 10;

/// A handle to a folder of recordings. Clones share their state, so a caller can switch tests while a clone is served.
#[derive(Clone)]
pub struct Folder {
    context: Arc<FolderContext>,
    scopes: Arc<Mutex<Scopes>>,
    /// The files at the top, if each test has a folder of its own.
    common: Arc<Option<Scope>>,
}

#[derive(Default)]
struct Scopes {
    open: HashMap<PathBuf, Arc<ActiveScope>>,
    current: PathBuf,
}

pub(crate) enum Served {
    Replayed(FoundAnswer),
    Live(Response<Body>),
}

fn is_ledger(root: &Path) -> bool {
    root.join("FORMAT").is_file()
}

/// Returns whether `root` holds recordings and is not a ledger.
pub(crate) fn is_at(root: &Path) -> bool {
    !is_ledger(root) && file::list(root, true).is_ok_and(|files| !files.is_empty())
}

impl Folder {
    /// Opens the folder at `root`, which need not exist until the first file is written.
    pub fn open(root: &Path, mut setup: Setup) -> Result<Self, Error> {
        let shown = root.display();
        if is_ledger(root) {
            return Err(Error::Setup(format!(
                "{shown} is a ledger. Replay it with --replay, or make a folder of it with `tapstone export --format \
                 recordings --ledger {shown} NEW`"
            )));
        }
        if !setup.filter.is_empty() {
            return Err(Error::Setup(format!(
                "{shown} is a folder of recordings; filters and --session are for a ledger"
            )));
        }
        let (settings, servers) = Settings::apply(root, &mut setup)?;
        let context = FolderContext {
            root: root.into(),
            rules: MatchRules::new(&setup.ignore, &setup.ignore_patterns, &setup.mask)?,
            setup,
            settings,
            servers: Mutex::new(servers),
            stand_ins: Mutex::default(),
            known_tests: Mutex::default(),
            logging_in: Default::default(),
        };
        let top = Scope::load(&context, root.into(), !context.setup.is_by_test);
        if !top.unreadable.is_empty() {
            return Err(Error::Unreadable(top.unreadable.join("\n")));
        }
        let mut scopes = Scopes::default();
        let common = if context.setup.is_by_test {
            scopes.current = by_test::SHARED.into();
            Some(top)
        } else {
            scopes.open.insert(PathBuf::new(), ActiveScope::new(top));
            None
        };
        Ok(Self { context: Arc::new(context), scopes: Arc::new(Mutex::new(scopes)), common: Arc::new(common) })
    }

    pub fn records(&self) -> bool {
        self.context.setup.record != Record::None
    }

    /// Returns the hosts that the folder's settings let through.
    pub fn passed(&self) -> &[String] {
        &self.context.settings.pass
    }

    pub fn settings_file(&self) -> PathBuf {
        self.context.settings_file()
    }

    /// Has all requests to `server` replayed or recorded, even if it is on this machine.
    pub fn add_server(&self, server: Origin) {
        self.context.servers.lock().push(server);
    }

    /// Assigns the following requests to a test, given as its file and its name. `None` assigns them to no one test.
    pub fn enter(&self, test: Option<(&str, &str)>) {
        let folder = test.map_or_else(|| by_test::SHARED.into(), |(file, name)| by_test::folder(file, name));
        self.scopes.lock().current = folder;
    }

    /// Reads the current test's files now, so that its first request need not wait for that.
    pub fn read_ahead(&self) {
        self.current();
    }

    /// Takes out the misses and failures so far, once the answers that are about to end have been kept.
    pub async fn take_problems(&self) -> Vec<String> {
        let all: Vec<Arc<ActiveScope>> = self.scopes.lock().open.values().cloned().collect();
        let mut problems = Vec::new();
        for active in all {
            active.settle().await;
            problems.extend(active.scope.lock().report.take_problems());
        }
        problems
    }

    /// Returns the current test's exchanges, in the order in which they were answered.
    pub async fn calls(&self) -> Vec<Value> {
        let active = self.current();
        active.settle().await;
        let describe = |(request, reply, is_live): &(ParsedRequest, Arc<Reply>, bool)| {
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
        active.calls.lock().iter().map(describe).collect()
    }

    /// Adds a step to the current test's script. An error says what is wrong with it.
    pub fn script(&self, step: Scripted) -> Result<(), String> {
        self.current().script.lock().push(step)
    }

    /// Ends the current test, or the whole command. Unless it `has_passed`, it keeps no new error and replaces nothing.
    pub async fn finish(&self, has_passed: bool) -> Report {
        let active = self.current();
        active.settle().await;
        active.is_over.send_replace(true);
        let _ = active.in_flight.subscribe().wait_for(|count| *count == 0).await;
        let mut scopes = self.scopes.lock();
        let ended = std::mem::replace(&mut scopes.current, by_test::SHARED.into());
        scopes.open.remove(&ended);
        drop(scopes);

        let mut scope = active.scope.lock();
        let mut report = std::mem::take(&mut scope.report);
        if let Some(problem) = active.script.lock().unused().filter(|_| has_passed) {
            report.fail(problem);
        }
        let has_passed = has_passed && report.missed == 0 && report.failures.is_empty();
        let verdict = if has_passed { Verdict::Passed } else { Verdict::Failed };
        for slot in scope.slots.iter_mut().filter(|slot| !slot.is_borrowed) {
            if let Err(problem) = writer::save(&self.context, slot, verdict) {
                report.fail(problem);
            }
            report.add_file(slot, verdict);
        }
        // Only a test's own folder shows that nothing else needs a file.
        if has_passed && self.common.is_some() && !scope.folder.ends_with(by_test::SHARED) {
            for slot in scope.slots.iter().filter(|slot| slot.was_written) {
                let Some(former) = slot.former.map(|former| &scope.slots[former].path) else { continue };
                if report.unused.contains(former) && self.remove(former).is_ok() {
                    report.unused.retain(|path| path != former);
                    report.moved.push(format!("{} to {}", former.display(), slot.path.display()));
                }
            }
        }
        report
    }

    /// Says which tests there are. `tests` has all the tests of some of the files under `project`.
    pub fn set_tests(&self, project: PathBuf, tests: BTreeMap<String, Vec<String>>) {
        *self.context.known_tests.lock() = KnownTests::new(project, tests);
    }

    /// Returns the files of tests that are gone.
    pub fn strays(&self) -> io::Result<Vec<PathBuf>> {
        self.context.known_tests.lock().strays(&self.context.root)
    }

    /// Deletes a recording that a [`Report`] named, with its binary bodies.
    pub fn remove(&self, path: &Path) -> io::Result<()> {
        if !path.starts_with(&self.context.root) || !path.to_string_lossy().ends_with(file::EXTENSION) {
            return Err(io::Error::other("it is not a recording of this folder"));
        }
        file::remove(path, &self.context.root)
    }

    pub(crate) fn tally(&self) -> Tally {
        let active = self.current();
        let scope = active.scope.lock();
        let count = |slots: &mut dyn Iterator<Item = &Slot>| slots.map(|slot| slot.earlier.len() as u64).sum();
        Tally {
            recordings: count(&mut scope.slots.iter()),
            unused: count(&mut scope.slots.iter().filter(|slot| slot.times_asked == 0)),
            answered: scope.report.replayed,
            missed: scope.report.missed,
        }
    }

    pub(crate) fn count_miss(&self, request: &str, why: &str) {
        self.current().scope.lock().report.miss(request, why);
    }

    /// Returns whether `server` counts as a model server. The files are not consulted, or a request might go through
    /// while recording and be missed in a replay.
    pub(crate) fn is_for(&self, server: &Origin, path: &str) -> bool {
        lists_models(path) || self.context.servers.lock().iter().any(|known| identity(known) == identity(server))
    }

    /// Replays or records a request. Without a `network`, nothing is recorded. An error says why the request is a miss.
    pub(crate) async fn serve(
        &self,
        received: ReceivedRequest,
        network: Option<Arc<dyn Network>>,
        presence: Presence,
    ) -> Result<Served, String> {
        if self.records() && network.is_none() {
            return Err("while recording, only clients on this machine are served".into());
        }
        let is_small = received.body.bytes.len() <= SMALL_BODY && !received.head.headers.contains_key(CONTENT_ENCODING);
        let folder = self.clone();
        let read = move || (folder.current(), Arc::new(MaskedRequest::new(&folder.context, received)));
        let (active, asked) =
            if is_small { read() } else { spawn_blocking(read).await.map_err(|error| error.to_string())? };
        if let Some(reply) = active.script.lock().answer(&asked.request)?.map(Arc::new) {
            active.note_call(&self.context, &asked, &reply, false);
            let is_timed = reply.last_millis() > 0;
            return Ok(Served::Replayed(FoundAnswer {
                answer: reply.to_answer("script", true),
                is_timed,
                warnings: Vec::new(),
            }));
        }
        loop {
            let step = active.scope.lock().step(&self.context, (*self.common).as_ref(), &asked);
            match (step, &network) {
                (Step::Replay(reply, name, warnings), _) => {
                    return Ok(Served::Replayed(self.replay(&active, &asked, &reply, &name, warnings)));
                }
                (Step::Record(reservation), Some(network)) => {
                    let writer = AnswerWriter::new(self.context.clone(), active, asked, reservation);
                    return live::record(network.clone(), writer, presence).await.map(Served::Live);
                }
                (Step::Wait, _) => sleep(RETRY).await,
                (Step::Miss(why), _) => return Err(why),
                (Step::Record(_), None) => return Err("nothing is recorded here".into()),
            }
        }
    }

    /// Returns the current scope. A test's files are read when they are first needed.
    fn current(&self) -> Arc<ActiveScope> {
        let mut scopes = self.scopes.lock();
        let folder = scopes.current.clone();
        let load =
            |folder: &PathBuf| ActiveScope::new(Scope::load(&self.context, self.context.root.join(folder), false));
        scopes.open.entry(folder).or_insert_with_key(load).clone()
    }

    fn replay(
        &self,
        active: &ActiveScope,
        asked: &MaskedRequest,
        reply: &Arc<Reply>,
        name: &str,
        mut warnings: Vec<String>,
    ) -> FoundAnswer {
        let path = &asked.request.path;
        let context = &self.context;
        if context.setup.record != Record::None && Endpoint::at(path) != Endpoint::Model {
            let stand_ins = context.credential_finder().stand_ins(reply, path);
            context.stand_ins.lock().add_login(Login { received: asked.received.clone(), stand_ins });
        }
        active.note_call(context, asked, reply, false);
        // A test runner shows the warnings in its own summary.
        if context.setup.is_by_test {
            for warning in warnings.drain(..) {
                active.scope.lock().report.warn(warning);
            }
        }
        let is_timed = context.setup.recorded_timing == Some(true);
        FoundAnswer {
            answer: reply.to_answer(name, is_timed),
            is_timed: is_timed || reply.client_left.is_some(),
            warnings,
        }
    }
}
