//! `--ask-ollama`: asking `/api/ps` after a call that may have loaded a model.
//!
//! The probe asks only the upstreams that the user named. It has its own thread and connection, so no traffic waits for
//! it.

use std::{
    collections::{HashMap, HashSet},
    io,
    sync::mpsc::{Receiver, SyncSender, sync_channel},
    time::Duration,
};

use tapstone_adapters::model::{Call, OllamaModel, is_ollama_api};
use tapstone_config::Address;
use tapstone_recorder::{CallObserver, Handle, Summary};
use tapstone_relay::{Options, Scheme, Upstream, Via};

use crate::{
    console::printer::Printer,
    error::{Result, failed},
    fetch,
};

const TIMEOUT: Duration = Duration::from_secs(3);
/// How long a stop waits for the last answer.
const STOP_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_ANSWER_BYTES: usize = 256 << 10;
const MAX_QUEUED_CALLS: usize = 256;
const MAX_MODELS: usize = 256;
/// After so many microseconds without a call, a model may have been unloaded.
const MAX_IDLE_MICROS: i64 = 60_000_000;

/// A call that has ended, or `None` to tell the probe to stop.
type Message = Option<EndedCall>;

/// What a call that has ended says about loading.
struct EndedCall {
    origin: String,
    /// Whether the client addressed us as the server, and not as a proxy.
    is_direct: bool,
    /// The model that ran, or `None` if the call changed the server's set of models.
    model: Option<String>,
    window: Option<u64>,
    is_native: bool,
    load_micros: Option<u64>,
    began: i64,
    ended: i64,
}

pub(crate) struct OllamaProbe {
    /// The servers that may be asked, by origin.
    servers: HashMap<String, Address>,
    /// The origin of the unnamed upstream, which is assumed to be Ollama. Other upstreams must first answer as Ollama
    /// does.
    default_origin: Option<String>,
    /// Under `tapstone ollama`, the origins of the named upstreams. Any other origin of a direct call is our own
    /// address as that client writes it, and stands for the default upstream.
    named_behind_front: Option<HashSet<String>>,
    messages: Receiver<Message>,
    sender: SyncSender<Message>,
}

pub(crate) struct RunningProbe {
    sender: SyncSender<Message>,
    done: Receiver<()>,
}

/// The calls so far.
#[derive(Default)]
struct History {
    /// The latest call to each model of each origin.
    latest: HashMap<(String, String), EndedCall>,
    /// The model that each origin was last called for.
    last_model: HashMap<String, String>,
}

impl History {
    fn may_have_loaded(&mut self, call: EndedCall) -> bool {
        let Some(model) = call.model.clone() else {
            self.latest.retain(|(origin, _), _| *origin != call.origin);
            return false;
        };
        if self.latest.len() >= MAX_MODELS {
            self.latest.clear();
        }
        let previous_model = self.last_model.insert(call.origin.clone(), model.clone());
        let follows_other = previous_model.is_some_and(|previous| previous != model);
        let key = (call.origin.clone(), model);
        let may_have = self.latest.get(&key).is_none_or(|before| match call.load_micros {
            _ if call.window != before.window => true,
            Some(load) => load >= OllamaModel::MIN_LOAD_MICROS,
            None => follows_other || call.began - before.ended > MAX_IDLE_MICROS,
        });
        self.latest.insert(key, call);
        may_have
    }
}

impl OllamaProbe {
    pub fn new(proxy: &Options, notes: &Printer) -> Self {
        let upstreams = &proxy.upstreams;
        let named = upstreams.iter().filter(|upstream| !upstream.mount.is_empty());
        let named_behind_front = proxy.is_in_front.then(|| named.map(|upstream| upstream.origin.to_string()).collect());
        let (plain, secure): (Vec<_>, Vec<_>) =
            upstreams.iter().partition(|upstream| upstream.origin.scheme == Scheme::Http);
        if secure.iter().any(|upstream| upstream.mount.is_empty()) {
            notes.warn("--ask-ollama asks only over plain HTTP, and the upstream has HTTPS");
        }
        let server = |upstream: &&Upstream| {
            let host = upstream.origin.host.clone();
            let port = upstream.origin.port;
            (upstream.origin.to_string(), Address { https: false, host, port, prefix: upstream.prefix.clone() })
        };
        let default_origin =
            plain.iter().find(|upstream| upstream.mount.is_empty()).map(|upstream| upstream.origin.to_string());
        let (sender, messages) = sync_channel(MAX_QUEUED_CALLS);
        Self { servers: plain.iter().rev().map(server).collect(), default_origin, named_behind_front, messages, sender }
    }

    pub fn observer(&self) -> CallObserver {
        let sender = self.sender.clone();
        Box::new(move |summary: &Summary, call: &Call| {
            let changes_models = matches!(call.api, "ollama.pull" | "ollama.create" | "ollama.copy" | "ollama.delete");
            let has_run = call.is_model_call() && call.model.is_some();
            let Some(origin) =
                summary.origin.as_ref().filter(|_| summary.status == Some(200) && (has_run || changes_models))
            else {
                return;
            };
            let is_native = is_ollama_api(call.api);
            let _ = sender.try_send(Some(EndedCall {
                origin: origin.to_string(),
                is_direct: summary.via == Via::Reverse,
                model: call.model.clone().filter(|_| has_run),
                window: call.asked_window().filter(|_| is_native),
                is_native: is_native || call.is_from_ollama,
                load_micros: call.timing.load_micros,
                began: summary.began.0,
                ended: summary.began.0.saturating_add_unsigned(summary.elapsed_micros),
            }));
        })
    }

    pub fn start(self, run: Handle, notes: Printer) -> io::Result<RunningProbe> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (working, done) = sync_channel(0);
        let sender = self.sender.clone();
        std::thread::Builder::new().name("asker".into()).spawn(move || {
            let _working: SyncSender<()> = working;
            runtime.block_on(self.work(&run, &notes));
        })?;
        Ok(RunningProbe { sender, done })
    }

    async fn work(mut self, run: &Handle, notes: &Printer) {
        let mut history = History::default();
        let mut has_warned = false;
        let mut goes_on = true;
        while goes_on && let Ok(first) = self.messages.recv() {
            let mut due = HashSet::new();
            for message in std::iter::once(first).chain(self.messages.try_iter().take(MAX_QUEUED_CALLS)) {
                goes_on &= message.is_some();
                let Some((server, call)) = message.and_then(|call| Some((self.server_of(&call)?, call))) else {
                    continue;
                };
                let origin = call.origin.clone();
                if history.may_have_loaded(call) {
                    due.insert((server, origin));
                }
            }
            for (server, origin) in due {
                if let Err(problem) = self.ask(&server, &origin, run).await
                    && !has_warned
                {
                    has_warned = true;
                    notes.warn(format_args!("cannot ask {origin} what it has loaded: {problem}"));
                }
            }
        }
    }

    /// Returns the origin of the upstream that answered the call, if that upstream should be asked.
    fn server_of(&self, call: &EndedCall) -> Option<String> {
        let is_ours =
            call.is_direct && self.named_behind_front.as_ref().is_some_and(|named| !named.contains(&call.origin));
        let server = if is_ours { self.default_origin.as_ref()? } else { &call.origin };
        let is_ollama = call.is_native || Some(server) == self.default_origin.as_ref();
        (is_ollama && self.servers.contains_key(server)).then(|| server.clone())
    }

    /// Asks `server` what it has loaded. The answer is recorded under `origin`, which is the name that the calls have.
    async fn ask(&mut self, server: &str, origin: &str, run: &Handle) -> Result<()> {
        let Some(address) = self.servers.get(server) else { return Ok(()) };
        let began = run.now();
        let (status, body) =
            tokio::time::timeout(TIMEOUT, fetch::get(address, "/api/ps", MAX_ANSWER_BYTES)).await.map_err(failed)??;
        let body = body.unwrap_or_default();
        let is_list = status == 200 && OllamaModel::list(&body).is_some();
        run.record_ollama_probe(origin, began, status, body);
        if !is_list && status < 500 {
            self.servers.remove(server);
        }
        if !is_list {
            return Err(failed(format!("it answers /api/ps with status {status} and no list of models")));
        }
        Ok(())
    }
}

impl RunningProbe {
    /// Stops the probe, after a short wait for the answer about the last call.
    pub fn finish(self) {
        // The last call may still be on its way from the traffic's thread to ours.
        std::thread::sleep(Duration::from_millis(20));
        if self.sender.try_send(None).is_ok() {
            let _ = self.done.recv_timeout(STOP_TIMEOUT);
        }
    }
}
