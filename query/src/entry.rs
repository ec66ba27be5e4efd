//! What the lines add up to: exchanges, gaps and runs.

use serde::{Deserialize, Serialize};
use tapstone_adapters::{http, model::MODEL_CALL, process};
use tapstone_core::{
    EvidenceClass, Id, Micros, Record, Status, Tag,
    operations::{GAP, RUN_STOPPED},
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Entry {
    Exchange(Box<Exchange>),
    Gap(Gap),
    Run(Run),
    Event(Event),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Complete,
    Failed,
    Open,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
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
    pub failure: Option<String>,
    /// Why a body of it is digest-only, if one is.
    pub omitted: Option<String>,
    /// When content of it was erased.
    pub erased: Option<Micros>,
    /// The answer came from `tapstone replay`, and not from a model.
    pub replayed: bool,
    /// Which model API it is a call to, and of which kind.
    pub api: Option<String>,
    pub kind: Option<String>,
    pub streamed: bool,
    /// Until the first byte of the response's body, and until the end.
    pub first_token_micros: Option<u64>,
    pub duration_micros: Option<u64>,
    pub origin: Option<String>,
    pub session: Option<String>,
    pub run: Option<Tag>,
    /// Of its first event.
    pub seq: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Gap {
    /// When it opened.
    pub time: Micros,
    pub until: Micros,
    /// How many exchanges were missed, if that is known.
    pub exchanges: Option<u64>,
    pub reason: String,
    pub session: Option<String>,
    pub run: Option<Tag>,
    pub seq: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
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
#[non_exhaustive]
pub struct Event {
    pub time: Micros,
    pub operation: String,
    pub evidence_class: EvidenceClass,
    pub session: Option<String>,
    pub seq: u64,
}

impl Event {
    pub(crate) fn new(record: &Record) -> Self {
        let (operation, evidence_class) = (record.event.operation.clone(), record.event.evidence_class);
        Self {
            time: record.time,
            operation,
            evidence_class,
            session: name(record, "session"),
            seq: record.anchor().seq,
        }
    }
}

fn name(record: &Record, key: &str) -> Option<String> {
    record.facts.text(key).map(Into::into)
}

impl Outcome {
    pub fn word(self) -> &'static str {
        match self {
            Self::Complete => "complete",
            Self::Failed => "failed",
            Self::Open => "open",
        }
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

    /// As `log --json` prints it.
    pub fn json(&self) -> impl Serialize {
        #[derive(Serialize)]
        #[serde(tag = "type", rename_all = "lowercase")]
        enum Typed<'a> {
            Exchange(&'a Exchange),
            Gap(&'a Gap),
            Run(&'a Run),
            Event(&'a Event),
        }
        match self {
            Self::Exchange(exchange) => Typed::Exchange(exchange),
            Self::Gap(gap) => Typed::Gap(gap),
            Self::Run(run) => Typed::Run(run),
            Self::Event(event) => Typed::Event(event),
        }
    }
}

impl Exchange {
    pub(crate) fn new(id: Tag, first: &Record) -> Self {
        let elapsed = first.facts.count("elapsed").unwrap_or(0);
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
            session: name(first, "session"),
            run: first.run(),
            seq: first.anchor().seq,
        }
    }

    /// `target` is the path and query of a request event.
    pub(crate) fn add(&mut self, record: &Record, target: Option<&str>) {
        let (facts, id) = (&record.facts, |role| record.artifact(role).map(|artifact| artifact.id));
        if record.is(http::REQUEST) {
            self.time = facts.time("began").unwrap_or(self.time);
            (self.method, self.origin, self.request_body) =
                (name(record, "method"), name(record, "origin"), id("body"));
            let url = [self.origin.as_deref(), target].into_iter().flatten().collect::<String>();
            self.url = Some(url).filter(|url| !url.is_empty());
        } else if record.is(http::RESPONSE) {
            self.status = facts.count("status").and_then(|status| status.try_into().ok());
            (self.response_body, self.first_token_micros) = (id("body"), facts.count("first_body"));
        } else if record.is(http::CLOSED) && id("sent").is_some() {
            (self.request_body, self.response_body) = (id("sent"), id("received"));
        } else if record.is(MODEL_CALL) {
            (self.api, self.kind, self.streamed) = (name(record, "api"), name(record, "kind"), facts.flag("streamed"));
            (self.model, self.finish_reason) = (name(record, "model"), name(record, "finish_reason"));
            (self.input_tokens, self.output_tokens) = (facts.count("input_tokens"), facts.count("output_tokens"));
        }
        self.omitted = self.omitted.take().or_else(|| name(record, "omitted"));
        self.replayed |= facts.flag("replayed");
        if !record.is(http::REQUEST) {
            self.duration_micros = facts.count("elapsed").or(self.duration_micros);
        }
        if record.event.collection_status == Status::CollectionFailed {
            self.outcome = Outcome::Failed;
            self.failure = self.failure.take().or_else(|| name(record, "category"));
        } else if record.ends() && self.outcome == Outcome::Open {
            self.outcome = Outcome::Complete;
        }
    }

    /// The URL without its origin.
    pub fn target(&self) -> &str {
        let url = self.url.as_deref().unwrap_or_default();
        url.strip_prefix(self.origin.as_deref().unwrap_or_default()).unwrap_or(url)
    }

    pub fn path(&self) -> &str {
        self.target().split(['?', '#']).next().unwrap_or_default()
    }

    /// Whether it ran a model, or tried to.
    pub fn is_model_call(&self) -> bool {
        self.kind.as_deref().is_some_and(|kind| kind != "management")
    }
}

impl Gap {
    pub(crate) fn new(record: &Record) -> Self {
        Self {
            time: record.facts.time("from").unwrap_or(record.time),
            until: record.facts.time("until").unwrap_or(record.time),
            exchanges: record.facts.count("exchanges"),
            reason: name(record, "reason").unwrap_or_else(|| "unknown".into()),
            session: name(record, "session"),
            run: record.run(),
            seq: record.anchor().seq,
        }
    }
}

impl Run {
    pub(crate) fn new(id: Tag, first: &Record) -> Self {
        let (time, session, seq) = (first.time, name(first, "session"), first.anchor().seq);
        Self { id, time, until: None, died: false, exchanges: None, exit_code: None, signal: None, session, seq }
    }

    pub(crate) fn add(&mut self, record: &Record) {
        if record.is(RUN_STOPPED) {
            (self.until, self.exchanges) = (Some(record.time), record.facts.count("exchanges"));
        } else if record.is(GAP) && record.facts.flag("ends_run") {
            (self.until, self.died) = (Some(record.time), true);
        } else if record.is(process::EXITED) {
            (self.exit_code, self.signal) = (record.facts.count("code"), record.facts.count("signal"));
        }
    }
}
