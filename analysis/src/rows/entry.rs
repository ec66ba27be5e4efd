//! The entries of the log, each of which sums up some records: an exchange, a gap, a run or a lone event.

use serde::{Deserialize, Serialize};
use tapstone_core::{
    EvidenceClass, Micros, Record, Tag,
    event::{self, GapReason},
};

use super::exchange::Exchange;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Entry {
    Exchange(Box<Exchange>),
    Gap(Gap),
    Run(Run),
    Event(Event),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gap {
    /// When the gap opened.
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
    /// The run did not stop cleanly.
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
            operation: record.operation.clone(),
            evidence_class: record.class,
            session: record.session().map(Into::into),
            seq: record.anchor().seq,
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

    /// Returns the times that a period is compared with: the start of an exchange, or the whole of a gap or a run.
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

    pub fn as_model_call(&self) -> Option<&Exchange> {
        self.as_exchange().filter(|exchange| exchange.is_model_call())
    }

    /// Returns the entry as `log --json` prints it.
    pub fn json(&self) -> impl Serialize {
        EntryJson::from(self)
    }
}

impl Gap {
    pub(crate) fn new(record: &Record, gap: &event::Gap) -> Self {
        Self {
            time: gap.from.unwrap_or(record.time),
            until: gap.until.unwrap_or(record.time),
            exchanges: gap.exchanges,
            reason: gap.reason.clone().unwrap_or(GapReason::Other("unknown".into())),
            session: record.session().map(Into::into),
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
            session: first.session().map(Into::into),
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
