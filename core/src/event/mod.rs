//! Every kind of event, as a type that both writes it and reads it. This mirrors the table in `docs/format.md`.
//!
//! A field has the name of its fact or role. `facts` are always written, as null if unknown, and `optional` ones only
//! when they apply. A fact that is absent, null or of another type reads as empty. Operations, facts and roles that
//! this version does not know stay in the [`Record`].
//!
//! An OBSERVED event has no field for what a party merely claims, so a claim cannot be written into one.

mod fields;
#[cfg(test)]
mod tests;

use self::fields::{Group, Optional, events, groups};
pub use crate::words::{
    CallKind, Carried, Category, Edit, ErasureReason, GapReason, HeadForm, Headers, Omitted, Policy, Protocol, Role,
    Side, Via,
};
use crate::{
    Artifact, EvidenceClass, Id, Micros, Moment, NewEvent, Record, Status, Tag,
    provenance::{ClockAssurance, Scope},
};

/// One kind of event.
pub trait Typed: Default {
    const OPERATION: &'static str;

    /// Converts the event into the form that the writer takes.
    fn entry(self, at: Moment) -> NewEvent;

    /// Reads this kind's fields from `record`, whatever its operation. [`Record::get`] checks the operation first.
    fn read(record: &Record) -> Self;
}

groups! {
    /// What a request and a response have in common.
    Message {
        facts {
            /// Microseconds from the start of the exchange to the end of this message.
            elapsed: Option<u64>,
        }
        optional {
            /// Credentials in the head were replaced.
            masked: bool,
            /// The content codings of the body, in the order in which they were applied.
            coding: Vec<String>,
            /// How many bytes were not HTTP, and were not kept.
            unparsed: Option<u64>,
            omitted: Option<Omitted>,
            head_form: Option<HeadForm>,
        }
        outputs { head: Option<Artifact>, body: Option<Artifact>, framing: Option<Artifact> }
    }

    /// Why an event of any kind is not `RECORDED`.
    Failure {
        optional { side: Option<Side>, category: Option<Category> }
        outputs {
            /// The cause, in words.
            detail: Option<Artifact>,
        }
    }
}

events! {
    /// The first record of a ledger. No other record may have this operation.
    LedgerCreated = "ledger.created", Observed {
        facts {
            format: Option<u64>,
            /// The ledger's random name.
            ledger: Option<String>,
        }
    }

    /// The ledger's files may use the given format from this record on.
    LedgerUpgraded = "ledger.upgraded", Observed {
        facts { format: Option<u64> }
    }

    RunStarted = "run.started", Observed {
        facts {
            version: Option<String>,
            policy: Option<Policy>,
            max_stall: Option<u64>,
            headers: Option<Headers>,
            max_body: Option<u64>,
            clock_source: Option<String>,
            clock_assurance: Option<ClockAssurance>,
        }
        optional {
            /// The header that names the user of a request.
            user_header: Option<String>,
        }
        outputs { retention_rules: Option<Artifact> }
    }

    RunStopped = "run.stopped", Observed {
        facts {
            /// How many packs the run wrote.
            packs: Option<u64>,
            exchanges: Option<u64>,
        }
    }

    /// A time in which not everything was recorded.
    Gap = "gap", Observed, GapOpened {
        facts {
            reason: Option<GapReason>,
            from: Option<Micros>,
            until: Option<Micros>,
            /// How many exchanges were missed, if that is known.
            exchanges: Option<u64>,
        }
        optional {
            /// The number of exchanges of which only the start was recorded.
            cut_short: Option<u64>,
            /// The run died, and this event takes the place of its `run.stopped`.
            ends_run: bool,
            packs: Option<u64>,
            /// The damaged file, after which the chain goes on in a new one.
            file: Option<String>,
            /// The last record that the ledger is known to have had, and no longer has.
            lost_seq: Option<u64>,
            lost_hash: Option<Id>,
        }
        outputs { torn: Vec<Artifact> }
    }

    Request = "http.request", Observed {
        facts {
            began: Option<Micros>,
            method: Option<String>,
            origin: Option<String>,
            via: Option<Via>,
            protocol: Option<Protocol>,
            edits: Vec<Edit>,
        }
        optional {
            /// The server created this request for an HTTP/2 push.
            pushed: bool,
        }
        outputs {
            /// The path and query that the origin got, if an upstream's prefix made them differ from the head's.
            target: Option<Artifact>,
            /// The client's address, with a random salt so that the hash does not reveal the address.
            client: Option<Artifact>,
        }
        with { message: Message }
    }

    Response = "http.response", Observed {
        facts { status: Option<u16>, first_byte: Option<u64>, first_body: Option<u64> }
        optional {
            certificate: Option<Id>,
            /// The head had a `Tapstone-Replay` field. Any server can send one.
            replayed: bool,
            /// Set if the answer is tapstone's own refusal.
            answered_by: Option<String>,
            client_closed: bool,
            /// How many bytes the server sent after its response.
            surplus: Option<u64>,
            /// The code with which the server ended a gRPC call. Only 0 is success.
            grpc_status: Option<u64>,
        }
        with { message: Message }
    }

    /// The part of a long request that arrived since the previous piece. Only the first piece has the head and target.
    RequestPiece = "http.request.piece", Observed {
        with { request: Request }
    }

    /// A piece of a long response. If the response ends, its `http.response` event holds the whole message again.
    ResponsePiece = "http.response.piece", Observed {
        with { response: Response }
    }

    /// Part of an upgraded connection.
    StreamPiece = "http.stream.piece", Observed {
        outputs { sent: Option<Artifact>, received: Option<Artifact>, order: Option<Artifact> }
    }

    /// The end of a tunnel or an upgraded connection. Each artifact is the digest of all bytes sent in one direction.
    StreamClosed = "http.stream.closed", Observed {
        facts { carried: Option<Carried>, elapsed: Option<u64> }
        optional { certificate: Option<Id>, omitted: Option<Omitted> }
        outputs { sent: Option<Artifact>, received: Option<Artifact> }
    }

    /// What the client and the server claimed about a call. The event's actor names the API reader that parsed it.
    ModelCall = "model.call", Declared {
        facts {
            api: Option<String>,
            kind: Option<CallKind>,
            model: Option<String>,
            input_tokens: Option<u64>,
            output_tokens: Option<u64>,
            finish_reason: Option<String>,
        }
        optional {
            streamed: bool,
            answered_model: Option<String>,
            cached_input_tokens: Option<u64>,
            cache_write_tokens: Option<u64>,
            long_cache_write_tokens: Option<u64>,
            reasoning_tokens: Option<u64>,
            /// The token counts alone do not give the price, as at a priority tier or with audio.
            special_rates: bool,
            /// Microseconds of waiting, as the server reports them. `load`, `prompt` and `generation` are reported
            /// alike.
            waited: Option<u64>,
            load: Option<u64>,
            prompt: Option<u64>,
            generation: Option<u64>,
        }
        inputs { request_body: Option<Artifact>, response_body: Option<Artifact> }
    }

    /// The answer to a `GET /api/ps` that tapstone itself sent to Ollama. The application made no such exchange.
    Asked = "ollama.asked", Observed {
        facts { began: Option<Micros>, origin: Option<String>, status: Option<u16> }
        outputs { body: Option<Artifact> }
    }

    ProcessStarted = "process.started", Declared {
        optional { masked: bool }
        outputs {
            /// The command's arguments, each followed by a zero byte.
            argv: Option<Artifact>,
        }
    }

    /// Part of the command's standard streams.
    ProcessStdio = "process.stdio", Observed {
        outputs {
            stdin: Option<Artifact>,
            stdout: Option<Artifact>,
            stderr: Option<Artifact>,
            order: Option<Artifact>,
        }
    }

    ProcessExited = "process.exited", Observed {
        facts { code: Option<u64>, signal: Option<u64> }
    }

    /// Ends an exchange that was left open for a `model.call`, and gets none.
    Ended = "exchange.ended", Observed {
        optional {
            /// No API reader had time to parse the exchange, so it may still be a model call.
            unread: bool,
        }
    }

    /// Ends an exchange whose real ending the recorder did not see.
    Abandoned = "exchange.abandoned", Observed {}

    /// Announces that the event's inputs are about to be deleted, with the content that only they name.
    /// [`crate::erasure`] defines what counts as erased.
    Erasure = "erasure", Observed {
        facts {
            reason: Option<ErasureReason>,
            /// The exchanges that lose content.
            erased_exchanges: Vec<Tag>,
        }
        optional {
            /// The erased exchanges that the erasure was aimed at. The rest only shared bytes with them.
            chosen_exchanges: Vec<Tag>,
            /// The conversation links that cannot be derived once the content is gone. Each link is three ids: the
            /// call, its conversation, and the previous call (or the call itself if there is none).
            links: Vec<Tag>,
            /// For an eviction, the last record that had been pushed to a store.
            pushed: Option<u64>,
        }
        inputs { erased: Vec<Artifact> }
    }

    Export = "export", Observed {
        facts { format: Option<String> }
        optional { identity: Option<Id> }
        outputs { destination: Option<Artifact> }
    }

    Finalize = "finalize", Observed {
        facts {
            /// The identity of the manifest.
            identity: Option<Id>,
            scope: Option<Scope>,
            first_seq: Option<u64>,
            last_seq: Option<u64>,
        }
    }

    TransferSent = "transfer.sent", Observed {
        facts {
            /// The identity of the transfer.
            identity: Option<Id>,
            package: Option<Id>,
        }
        outputs { destination: Option<Artifact> }
    }

    TransferReceived = "transfer.received", Observed {
        facts {
            /// The identity of the receipt.
            identity: Option<Id>,
            package: Option<Id>,
        }
        outputs { destination: Option<Artifact> }
    }

    /// A file or value that somebody handed in.
    Declaration = "record", Declared {
        facts { declared_actor: Option<String>, declared_operation: Option<String> }
        outputs { content: Option<Artifact>, name: Option<Artifact> }
    }

    /// A source that somebody says they used, in provtrail's sense of the word.
    Source = "source", Declared {
        facts { kind: Option<String> }
        outputs { fields: Option<Artifact>, content: Option<Artifact> }
    }

    /// The MCP server was handed the declaration that is its input.
    McpReceived = "provenance.mcp.record.received", Observed {
        facts {
            /// The identity of the `record` event.
            declaration: Option<Id>,
        }
        inputs { declared as "declaration": Option<Artifact> }
        outputs { receipt: Option<Artifact> }
    }
}

impl NewEvent {
    /// Marks the event as not collected in full, and records why.
    #[must_use]
    pub fn failed(mut self, status: Status, failure: Failure) -> Self {
        self.status = status;
        failure.write(&mut self);
        self
    }
}

impl Erasure {
    /// Returns whether the content goes only to make room. A copy of the ledger may then keep it.
    pub fn is_eviction(&self) -> bool {
        self.reason == Some(ErasureReason::Size)
    }
}

impl Failure {
    pub fn new(side: Option<Side>, category: Category, detail: Option<Artifact>) -> Self {
        Self { side, category: Some(category), detail }
    }
}

/// Typed access to a record's event, and the rules that several readers share.
impl Record {
    pub fn is_a<T: Typed>(&self) -> bool {
        self.operation == T::OPERATION
    }

    /// Returns the record's event, if it is of the kind `T`.
    pub fn get<T: Typed>(&self) -> Option<T> {
        self.is_a::<T>().then(|| T::read(self))
    }

    /// Returns why the event is not `RECORDED`. Every field is empty for an event that is.
    pub fn failure(&self) -> Failure {
        Failure::read_fields(self)
    }

    /// Returns the gap that this record opens. Only the status is checked, so an unknown operation can open a gap too.
    pub fn gap(&self) -> Option<Gap> {
        (self.status == Status::GapOpened).then(|| Gap::read(self))
    }

    /// Returns whether this is the last event of its run: a clean stop, or the gap declared after a crash.
    pub fn ends_run(&self) -> bool {
        self.is_a::<RunStopped>() || self.get::<Gap>().is_some_and(|gap| gap.ends_run)
    }

    /// Returns whether somebody handed in only the hash of a file or value. That hash is then the evidence, and is
    /// never pruned.
    pub fn declares_only_a_hash(&self) -> bool {
        self.get::<Declaration>()
            .and_then(|it| it.content)
            .is_some_and(|content| content.retention == crate::Retention::DigestOnly)
    }

    /// Returns whether this is a piece of a message or a stream. An exchange can have any number of pieces.
    pub fn is_piece(&self) -> bool {
        is_piece(&self.operation)
    }
}

impl NewEvent {
    /// Returns whether this is a piece of a message or a stream, which gets a line of its own.
    pub fn is_piece(&self) -> bool {
        is_piece(self.operation)
    }

    /// Returns whether the line itself names the event's artifacts, and no detail block does. Recovery, erasure and a
    /// run's rules must be readable whatever has been erased.
    pub fn names_artifacts_in_line(&self) -> bool {
        !self.artifacts.is_empty()
            && [RunStarted::OPERATION, Gap::OPERATION, Erasure::OPERATION].contains(&self.operation)
    }
}

fn is_piece(operation: &str) -> bool {
    [RequestPiece::OPERATION, ResponsePiece::OPERATION, StreamPiece::OPERATION, ProcessStdio::OPERATION]
        .contains(&operation)
}
