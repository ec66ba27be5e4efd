//! The full JSON of entries and events, which the command line, the viewer and MCP share.

use std::{cell::RefCell, rc::Rc};

use serde::{
    Serialize, Serializer,
    ser::{Error as _, SerializeSeq},
};
use tapstone_adapters::{
    http::grpc,
    model::{Call, ToolCall},
};
use tapstone_core::{
    Artifact, Derivation, DerivedEvent, Id, Micros, Record, Retention, envelope,
    event::{Category, Response, Role},
    provenance,
};

use crate::{
    Error,
    read::{Reader, RecordCursor, SocketMessage, is_websocket, socket_messages},
    rows::{Detail, Entry, Exchange, Warning},
};

/// One record as JSON. `A` is the form in which each artifact is shown.
#[derive(Clone, Debug, Serialize)]
pub struct EventJson<A = ArtifactJson> {
    #[serde(flatten)]
    pub event: provenance::Event,
    pub seq: Option<u64>,
    pub record_hash: Option<Id>,
    pub event_identity: Id,
    pub time: Micros,
    pub facts: serde_json::Value,
    pub artifacts: Vec<A>,
}

#[derive(Clone, Debug, Serialize)]
pub struct ArtifactJson {
    pub role: Role,
    pub content_identity: Id,
    pub byte_count: u64,
    pub retention: Retention,
    #[serde(skip)]
    pub artifact: Artifact,
}

#[derive(Clone, Debug, Serialize)]
pub struct SocketMessageJson {
    pub from: &'static str,
    pub after_micros: u64,
    pub kind: Option<&'static str>,
    pub problem: Option<String>,
    pub text: Option<String>,
    pub byte_count: Option<usize>,
}

/// The result of an exchange, in brief.
#[derive(Clone, Debug, Serialize)]
pub struct ResultSummary<'a> {
    pub text: Option<&'a str>,
    pub tool_calls: &'a [ToolCall],
    /// The error message of whoever answered: the server, or tapstone itself.
    pub error: Option<String>,
    /// Why the exchange failed.
    pub problem: Option<String>,
}

/// All that `show --json` prints. A stream can be of any length, so its lists are read while they are written.
#[derive(Serialize)]
struct Description<'a, E> {
    #[serde(flatten)]
    entry: E,
    #[serde(flatten)]
    about: About<'a>,
    events: LazyList<'a>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum About<'a> {
    Run {
        argv: Option<Vec<String>>,
    },
    Other {
        #[serde(flatten)]
        result: ResultSummary<'a>,
        warning_details: &'a [Warning],
        tokens_per_second: Option<f64>,
        call: Option<&'a Call>,
        websocket_messages: Option<LazyList<'a>>,
    },
}

/// A list that is read from the ledger when it is serialized.
struct LazyList<'a> {
    reader: Rc<RefCell<&'a mut Reader>>,
    detail: &'a Detail,
    of: Items,
}

enum Items {
    Events,
    SocketMessages,
}

/// Why serializing a list failed.
enum ListError<E> {
    Ledger(Error),
    Serializer(E),
}

impl<E> From<Error> for ListError<E> {
    fn from(error: Error) -> Self {
        Self::Ledger(error)
    }
}

impl EventJson {
    /// `derivation` must have been given the earlier records of the same exchange.
    pub fn of(record: &Record, derivation: &mut Derivation) -> Result<Self, Error> {
        let DerivedEvent { id, event, artifacts, facts } = derivation.next(record)?;
        let artifact = |(role, artifact): (Role, Artifact)| ArtifactJson {
            retention: if role == Role::DetailBlock { Retention::DigestOnly } else { artifact.retention },
            role,
            content_identity: artifact.id,
            byte_count: artifact.len,
            artifact,
        };
        Ok(Self {
            event,
            seq: Some(record.anchor().seq),
            record_hash: Some(record.anchor().record_hash),
            event_identity: id,
            time: record.time,
            facts: serde_json::from_slice(&facts).map_err(envelope::Error::from)?,
            artifacts: artifacts.into_iter().map(artifact).collect(),
        })
    }

    /// Returns the same event with its artifacts in another form.
    pub fn with_artifacts<A>(self, artifacts: Vec<A>) -> EventJson<A> {
        let Self { event, seq, record_hash, event_identity, time, facts, .. } = self;
        EventJson { event, seq, record_hash, event_identity, time, facts, artifacts }
    }
}

impl From<SocketMessage> for SocketMessageJson {
    fn from(SocketMessage { side: direction, after_micros, message }: SocketMessage) -> Self {
        let read = message.as_ref().ok();
        Self {
            from: direction.sender(),
            after_micros,
            kind: read.map(|read| read.kind),
            text: read.and_then(|read| read.text()),
            byte_count: read.map(|read| read.payload.len()),
            problem: message.err(),
        }
    }
}

impl Serialize for LazyList<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut reader = self.reader.borrow_mut();
        let mut list = serializer.serialize_seq(None)?;
        match self.of {
            Items::Events => {
                let mut records = RecordCursor::new(self.detail);
                let mut derivation = Derivation::default();
                while let Some(record) = records.next(&mut reader).map_err(S::Error::custom)? {
                    list.serialize_element(&EventJson::of(&record, &mut derivation).map_err(S::Error::custom)?)?;
                }
            }
            Items::SocketMessages => {
                let add =
                    |message| list.serialize_element(&SocketMessageJson::from(message)).map_err(ListError::Serializer);
                socket_messages(&mut reader, self.detail, add).map_err(|error| match error {
                    ListError::Ledger(error) => S::Error::custom(error),
                    ListError::Serializer(error) => error,
                })?;
            }
        }
        list.end()
    }
}

/// Returns the most specific explanation of why the exchange failed.
pub fn problem(reader: &mut Reader, detail: &Detail, call: Option<&Call>) -> Result<Option<String>, Error> {
    let Some(category) = detail.entry.as_exchange().and_then(|exchange| exchange.failure.clone()) else {
        return Ok(None);
    };
    let has_died = category == Category::RecorderDied;
    let died = has_died.then(|| "tapstone was killed while the exchange was running".into());
    let response = detail.get::<Response>().unwrap_or_default();
    let client_left = response.client_closed;
    let grpc_problem = response.grpc_status.and_then(grpc::problem);
    let in_answer = call
        .and_then(Call::problem)
        .map(|problem| if client_left { format!("the client hung up, and then: {problem}") } else { problem });
    Ok(reader.failure(detail)?.or(died).or(in_answer).or(grpc_problem).or(Some(category.to_string())))
}

pub fn reading<'a>(reader: &mut Reader, detail: &Detail, call: Option<&'a Call>) -> Result<ResultSummary<'a>, Error> {
    let answer = call.and_then(|call| call.answer.as_ref());
    let problem = problem(reader, detail, call)?;
    let we_answered = detail.get::<Response>().is_some_and(|response| response.answered_by.is_some());
    Ok(ResultSummary {
        text: answer.map(|answer| &*answer.text),
        tool_calls: answer.map_or(&[], |answer| &answer.tool_calls),
        error: call.and_then(|call| call.error.clone()).or(problem.clone().filter(|_| we_answered)),
        problem,
    })
}

/// Returns the entry as `show --json` prints it. Serializing the result reads the ledger, and so can fail.
pub fn description<'a>(
    reader: &'a mut Reader,
    detail: &'a Detail,
    call: Option<&'a Call>,
) -> Result<impl Serialize + 'a, Error> {
    let argv = reader.command(detail)?;
    let result = reading(reader, detail, call)?;
    let is_socket = is_websocket(reader, detail)?;
    let reader = Rc::new(RefCell::new(reader));
    let listed = |of| LazyList { reader: reader.clone(), detail, of };
    let about = match detail.entry {
        Entry::Run(_) => About::Run { argv },
        _ => About::Other {
            result,
            warning_details: detail.entry.as_exchange().map_or(&[], Exchange::warning_details),
            tokens_per_second: detail.entry.as_exchange().and_then(Exchange::tokens_per_second),
            call,
            websocket_messages: is_socket.then(|| listed(Items::SocketMessages)),
        },
    };
    Ok(Description { entry: detail.entry.json(), about, events: listed(Items::Events) })
}
