//! What the lines add up to: exchanges, gaps and runs.

use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;
use tapstone_adapters::model::{Api, SocketCalls};
use tapstone_core::{
    EvidenceClass, Id, Micros, Record, Status, Tag,
    event::{self, CallKind, Category, GapReason, Omitted, Side},
};

use super::notes::Notes;
use crate::rows::{Usd, WarningKind};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Entry {
    Exchange(Box<Exchange>),
    Gap(Gap),
    Run(Run),
    Event(Event),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Complete,
    Failed,
    Open,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exchange {
    pub id: Tag,
    pub time: Micros,
    pub method: Option<String>,
    pub url: Option<String>,
    pub status: Option<u16>,
    pub outcome: Outcome,
    pub request_body: Option<Id>,
    pub response_body: Option<Id>,
    pub model: Option<String>,
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub finish_reason: Option<String>,
    /// The category of its first failed event.
    pub failure: Option<Category>,
    /// Why a body of it is digest-only, if one is.
    pub omitted: Option<Omitted>,
    /// When content of it was erased.
    pub erased: Option<Micros>,
    /// The answer came from `tapstone replay`, and not from a model.
    pub replayed: bool,
    /// Which model API it is a call to, and of which kind.
    pub api: Option<String>,
    pub kind: Option<CallKind>,
    pub streamed: bool,
    /// The time until a streamed answer's first generated content, or else until the first byte of the body.
    pub first_token_micros: Option<u64>,
    pub duration_micros: Option<u64>,
    pub origin: Option<String>,
    /// Where Ollama passed the call on to, as it does for a cloud model.
    pub remote_host: Option<String>,
    pub session: Option<String>,
    pub run: Option<Tag>,
    /// This is the `seq` of its first event.
    pub seq: u64,
    /// The id of the first call of its conversation, and of the call that it goes on from. Both are DERIVED.
    pub conversation: Option<Tag>,
    pub previous: Option<Tag>,
    /// The address that it came from.
    pub client: Option<String>,
    /// Its `User-Agent`, and the user that it names.
    pub app: Option<String>,
    pub user: Option<String>,
    pub answered_model: Option<String>,
    /// Parts of `input_tokens` and of `output_tokens`.
    pub cached_input_tokens: Option<u64>,
    pub cache_write_tokens: Option<u64>,
    pub reasoning_tokens: Option<u64>,
    /// The cost is reckoned at the reader's prices.
    pub cost_usd: Option<Usd>,
    /// How many calls its WebSocket carried. The counts are their sums.
    pub socket_calls: Option<u64>,
    pub warnings: Vec<WarningKind>,
    /// This is the digest as Ollama listed the model around that time.
    pub model_digest: Option<String>,
    pub context_window: Option<u64>,
    pub gpu_percent: Option<u8>,
    /// Where the server says that the time went.
    pub waited_micros: Option<u64>,
    pub load_micros: Option<u64>,
    pub prompt_micros: Option<u64>,
    pub generation_micros: Option<u64>,
    #[serde(skip)]
    pub(crate) notes: Notes,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gap {
    /// When it opened.
    pub time: Micros,
    pub until: Micros,
    /// How many exchanges were missed, if that is known.
    pub exchanges: Option<u64>,
    pub reason: GapReason,
    pub session: Option<String>,
    pub run: Option<Tag>,
    pub seq: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub id: Tag,
    pub time: Micros,
    pub until: Option<Micros>,
    /// It did not stop cleanly.
    pub died: bool,
    pub exchanges: Option<u64>,
    pub exit_code: Option<u64>,
    pub signal: Option<u64>,
    pub session: Option<String>,
    pub seq: u64,
}

/// An event outside any run or exchange, such as an export, an erasure or a declared source.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    pub time: Micros,
    pub operation: String,
    pub evidence_class: EvidenceClass,
    pub session: Option<String>,
    pub seq: u64,
}

/// An entry as `log --json` prints it.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum EntryJson<'a> {
    Exchange(&'a Exchange),
    Gap(&'a Gap),
    Run(&'a Run),
    Event(&'a Event),
}

impl<'a> From<&'a Entry> for EntryJson<'a> {
    fn from(entry: &'a Entry) -> Self {
        match entry {
            Entry::Exchange(exchange) => Self::Exchange(exchange),
            Entry::Gap(gap) => Self::Gap(gap),
            Entry::Run(run) => Self::Run(run),
            Entry::Event(event) => Self::Event(event),
        }
    }
}

impl Event {
    pub(crate) fn new(record: &Record) -> Self {
        Self {
            time: record.time,
            operation: record.event.operation.clone(),
            evidence_class: record.event.evidence_class,
            session: session(record),
            seq: record.anchor().seq,
        }
    }
}

fn session(record: &Record) -> Option<String> {
    record.session().map(Into::into)
}

impl Outcome {
    pub fn word(self) -> &'static str {
        self.into()
    }
}

impl Entry {
    pub fn seq(&self) -> u64 {
        match self {
            Self::Exchange(exchange) => exchange.seq,
            Self::Gap(gap) => gap.seq,
            Self::Run(run) => run.seq,
            Self::Event(event) => event.seq,
        }
    }

    pub fn id(&self) -> Option<Tag> {
        match self {
            Self::Exchange(exchange) => Some(exchange.id),
            Self::Gap(_) | Self::Event(_) => None,
            Self::Run(run) => Some(run.id),
        }
    }

    pub fn session(&self) -> Option<&str> {
        match self {
            Self::Exchange(exchange) => exchange.session.as_deref(),
            Self::Gap(gap) => gap.session.as_deref(),
            Self::Run(run) => run.session.as_deref(),
            Self::Event(event) => event.session.as_deref(),
        }
    }

    /// An exchange counts at the time that it began, a gap or a run for as long as it lasts.
    pub fn span(&self) -> (Micros, Micros) {
        match self {
            Self::Exchange(exchange) => (exchange.time, exchange.time),
            Self::Gap(gap) => (gap.time, gap.until),
            Self::Event(event) => (event.time, event.time),
            Self::Run(run) => (run.time, run.until.unwrap_or(Micros(i64::MAX))),
        }
    }

    pub fn as_exchange(&self) -> Option<&Exchange> {
        if let Self::Exchange(exchange) = self { Some(exchange) } else { None }
    }

    /// Returns the entry as `log --json` prints it.
    pub fn json(&self) -> impl Serialize {
        EntryJson::from(self)
    }
}

impl Exchange {
    pub(crate) fn new(id: Tag, first: &Record) -> Self {
        // A response can end before its request does, and so be the first event.
        let response = first.get().or_else(|| first.get::<event::ResponsePiece>().map(|piece| piece.response));
        let elapsed = response.and_then(|response| response.message.elapsed).unwrap_or(0);
        Self {
            id,
            time: Micros(first.time.0.saturating_sub_unsigned(elapsed)),
            method: None,
            url: None,
            status: None,
            outcome: Outcome::Open,
            request_body: None,
            response_body: None,
            model: None,
            input_tokens: None,
            output_tokens: None,
            finish_reason: None,
            failure: None,
            omitted: None,
            erased: None,
            replayed: false,
            api: None,
            kind: None,
            streamed: false,
            first_token_micros: None,
            duration_micros: None,
            origin: None,
            remote_host: None,
            session: session(first),
            run: first.run(),
            seq: first.anchor().seq,
            conversation: None,
            previous: None,
            client: None,
            app: None,
            user: None,
            answered_model: None,
            cached_input_tokens: None,
            cache_write_tokens: None,
            reasoning_tokens: None,
            cost_usd: None,
            socket_calls: None,
            warnings: Vec::new(),
            model_digest: None,
            context_window: None,
            gpu_percent: None,
            waited_micros: None,
            load_micros: None,
            prompt_micros: None,
            generation_micros: None,
            notes: Notes::default(),
        }
    }

    /// `event` is what `record` says, and `target` the path and query if that is a request.
    pub(crate) fn add(&mut self, record: &Record, event: event::Event, target: Option<&str>) {
        let mut omitted = None;
        let is_answer = matches!(event, event::Event::Response(_) | event::Event::StreamClosed(_));
        let is_message = matches!(event, event::Event::Request(_) | event::Event::Response(_));
        match event {
            event::Event::Request(request) => {
                self.request_body = request.message.body.map(|body| body.id);
                omitted = request.message.omitted.clone();
                self.add_request(request, target);
            }
            event::Event::RequestPiece(piece) if piece.request.message.head.is_some() => {
                self.add_request(piece.request, target);
            }
            event::Event::ResponsePiece(piece) => {
                self.status = piece.response.status;
                self.notes.first_byte_micros = piece.response.first_body;
                self.first_token_micros = piece.response.first_body.filter(|_| self.readable_api().is_none());
                self.replayed |= piece.response.replayed;
            }
            // Only its reading as a model call was still to come.
            event::Event::Abandoned(_) if self.has_all_its_traffic(record) => return self.outcome = Outcome::Complete,
            event::Event::Response(response) => {
                self.status = response.status;
                self.response_body = response.message.body.map(|body| body.id);
                self.notes.first_byte_micros = response.first_body;
                self.first_token_micros = response.first_body;
                self.duration_micros = response.message.elapsed.or(self.duration_micros);
                self.replayed |= response.replayed;
                self.notes.client_left |= response.client_closed && self.failure.is_none();
                if response.grpc_status.is_some_and(|code| code != 0) {
                    self.fail(Some(Category::GrpcStatus));
                }
                omitted = response.message.omitted;
            }
            event::Event::StreamClosed(closed) => {
                if let Some(sent) = closed.sent {
                    self.request_body = Some(sent.id);
                    self.response_body = closed.received.map(|received| received.id);
                }
                self.duration_micros = closed.elapsed.or(self.duration_micros);
                omitted = closed.omitted;
            }
            event::Event::ModelCall(call) => {
                self.take_line(call);
                self.notes.has_call_line = true;
                let is_recorded = record.event.collection_status == Status::Recorded;
                let fault = record.failure().category.unwrap_or(Category::Unreadable);
                return self.conclude_call((!is_recorded).then_some(fault), false);
            }
            _ => {}
        }
        self.omitted = self.omitted.take().or(omitted);
        let status = record.event.collection_status;
        if status == Status::CollectionFailed || (is_message && status == Status::PartiallyRecorded) {
            let failure = record.failure();
            if self.failure.is_none() {
                let was_refused =
                    record.get::<event::Response>().is_some_and(|response| response.answered_by.is_some());
                self.notes.client_left = is_answer && failure.side == Some(Side::Client) && !was_refused;
            }
            self.fail(failure.category);
        } else if record.ends() && self.outcome == Outcome::Open {
            self.outcome = Outcome::Complete;
        }
    }

    fn fail(&mut self, category: Option<Category>) {
        self.outcome = Outcome::Failed;
        self.failure = self.failure.take().or(category);
        self.notes
            .traffic_failure
            .get_or_insert_with(|| self.failure.clone().unwrap_or(Category::Other("failed".into())));
    }

    fn add_request(&mut self, request: event::Request, target: Option<&str>) {
        self.time = request.began.unwrap_or(self.time);
        self.method = request.method;
        self.origin = request.origin;
        let url = [self.origin.as_deref(), target].into_iter().flatten().collect::<String>();
        self.url = Some(url).filter(|url| !url.is_empty());
    }

    /// Whether both messages were recorded whole, with no stream to follow, before the recorder died.
    fn has_all_its_traffic(&self, abandoned: &Record) -> bool {
        let has_both = self.request_body.is_some() && self.response_body.is_some() && self.failure.is_none();
        let has_stream = self.status == Some(101) || self.method.as_deref() == Some("CONNECT");
        let was_killed = abandoned.failure().category == Some(Category::RecorderDied);
        has_both && !has_stream && was_killed
    }

    /// The URL without its origin.
    pub fn target(&self) -> &str {
        let url = self.url.as_deref().unwrap_or_default();
        url.strip_prefix(self.origin.as_deref().unwrap_or_default()).unwrap_or(url)
    }

    pub fn path(&self) -> &str {
        self.target().split(['?', '#']).next().unwrap_or_default()
    }

    /// The API that it may be a call to, going by its method and path.
    pub(crate) fn readable_api(&self) -> Option<&'static Api> {
        Api::find(self.method.as_deref()?, self.path())
    }

    pub(crate) fn may_be_model_socket(&self) -> bool {
        SocketCalls::at(self.path()).is_some()
    }

    /// When it ended, or began if it has not.
    pub fn ended(&self) -> Micros {
        Micros(self.time.0.saturating_add_unsigned(self.duration_micros.unwrap_or(0)))
    }

    /// Whether it went on as a stream of bytes: after a `101`, or after a `CONNECT` within HTTP/2.
    pub fn is_upgraded(&self) -> bool {
        let is_connect = self.method.as_deref() == Some("CONNECT");
        let is_within_http = self.origin.as_deref().is_some_and(|origin| origin.contains("://"));
        self.status == Some(101) || (is_connect && is_within_http && matches!(self.status, Some(200..300)))
    }

    /// Whether it ran a model, or tried to.
    pub fn is_model_call(&self) -> bool {
        self.kind.as_ref().is_some_and(|kind| *kind != CallKind::Management)
    }
}

impl Gap {
    pub(crate) fn new(record: &Record, gap: &event::Gap) -> Self {
        Self {
            time: gap.from.unwrap_or(record.time),
            until: gap.until.unwrap_or(record.time),
            exchanges: gap.exchanges,
            reason: gap.reason.clone().unwrap_or(GapReason::Other("unknown".into())),
            session: session(record),
            run: record.run(),
            seq: record.anchor().seq,
        }
    }
}

impl Run {
    pub(crate) fn new(id: Tag, first: &Record) -> Self {
        Self {
            id,
            time: first.time,
            until: None,
            died: false,
            exchanges: None,
            exit_code: None,
            signal: None,
            session: session(first),
            seq: first.anchor().seq,
        }
    }

    pub(crate) fn add(&mut self, record: &Record) {
        if record.ends_run() {
            self.until = Some(record.time);
        }
        match record.typed() {
            event::Event::RunStopped(stopped) => self.exchanges = stopped.exchanges,
            event::Event::Gap(gap) => self.died |= gap.ends_run,
            event::Event::ProcessExited(exited) => {
                self.exit_code = exited.code;
                self.signal = exited.signal;
            }
            _ => {}
        }
    }
}
