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
mod words;

pub(crate) use self::fields::{Field, Group};

use self::fields::{events, groups};
pub use self::words::{
    CallKind, Carried, Category, Edit, ErasureReason, GapReason, HeadForm, Headers, Omitted, Policy, Protocol, Role,
    Side, Via,
};
use crate::{
    Artifact, EvidenceClass, Id, Micros, Moment, NewEvent, Record, Status, Tag,
    provenance::{ClockAssurance, Scope},
};

pub const LEDGER_ACTOR: &str = "tapstone:ledger/v1";
pub const HTTP_ACTOR: &str = "tapstone:http/v1";
pub const PROCESS_ACTOR: &str = "tapstone:process/v1";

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
    LedgerCreated = "ledger.created", Observed by LEDGER_ACTOR {
        facts {
            format: Option<u64>,
            /// The ledger's random name.
            ledger: Option<String>,
        }
    }

    /// The ledger's files may use the given format from this record on.
    LedgerUpgraded = "ledger.upgraded", Observed by LEDGER_ACTOR {
        facts { format: Option<u64> }
    }

    RunStarted = "run.started", Observed by LEDGER_ACTOR {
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

    RunStopped = "run.stopped", Observed by LEDGER_ACTOR {
        facts {
            /// How many packs the run wrote.
            packs: Option<u64>,
            exchanges: Option<u64>,
        }
    }

    /// A time in which not everything was recorded.
    Gap = "gap", Observed by LEDGER_ACTOR, GapOpened {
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
        }
        outputs { torn: Vec<Artifact> }
    }

    Request = "http.request", Observed by HTTP_ACTOR {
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

    Response = "http.response", Observed by HTTP_ACTOR {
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
    RequestPiece = "http.request.piece", Observed by HTTP_ACTOR {
        with { request: Request }
    }

    /// A piece of a long response. If the response ends, its `http.response` event holds the whole message again.
    ResponsePiece = "http.response.piece", Observed by HTTP_ACTOR {
        with { response: Response }
    }

    /// Part of an upgraded connection.
    StreamPiece = "http.stream.piece", Observed by HTTP_ACTOR {
        outputs { sent: Option<Artifact>, received: Option<Artifact>, order: Option<Artifact> }
    }

    /// The end of a tunnel or an upgraded connection. Each artifact is the digest of all bytes sent in one direction.
    StreamClosed = "http.stream.closed", Observed by HTTP_ACTOR {
        facts { carried: Option<Carried>, elapsed: Option<u64> }
        optional { certificate: Option<Id>, omitted: Option<Omitted> }
        outputs { sent: Option<Artifact>, received: Option<Artifact> }
    }

    /// What the client and the server claimed about a call. The event's actor names the API reader that parsed it.
    ModelCall = "model.call", Declared by HTTP_ACTOR {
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
    Asked = "ollama.asked", Observed by HTTP_ACTOR {
        facts { began: Option<Micros>, origin: Option<String>, status: Option<u16> }
        outputs { body: Option<Artifact> }
    }

    ProcessStarted = "process.started", Declared by PROCESS_ACTOR {
        optional { masked: bool }
        outputs {
            /// The command's arguments, each followed by a zero byte.
            argv: Option<Artifact>,
        }
    }

    /// Part of the command's standard streams.
    ProcessStdio = "process.stdio", Observed by PROCESS_ACTOR {
        outputs {
            stdin: Option<Artifact>,
            stdout: Option<Artifact>,
            stderr: Option<Artifact>,
            order: Option<Artifact>,
        }
    }

    ProcessExited = "process.exited", Observed by PROCESS_ACTOR {
        facts { code: Option<u64>, signal: Option<u64> }
    }

    /// Ends an exchange that was left open for a `model.call`, and gets none.
    Ended = "exchange.ended", Observed by LEDGER_ACTOR {
        optional {
            /// No API reader had time to parse the exchange, so it may still be a model call.
            unread: bool,
        }
    }

    /// Ends an exchange whose real ending the recorder did not see.
    Abandoned = "exchange.abandoned", Observed by LEDGER_ACTOR {}

    /// Announces that the event's inputs are about to be deleted. [`crate::erasure`] defines what counts as erased.
    Erasure = "erasure", Observed by LEDGER_ACTOR {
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
        }
        inputs { erased: Vec<Artifact> }
    }

    Export = "export", Observed by LEDGER_ACTOR {
        facts { format: Option<String> }
        optional { identity: Option<Id> }
        outputs { destination: Option<Artifact> }
    }

    Finalize = "finalize", Observed by LEDGER_ACTOR {
        facts {
            /// The identity of the manifest.
            identity: Option<Id>,
            scope: Option<Scope>,
            first_seq: Option<u64>,
            last_seq: Option<u64>,
        }
    }

    TransferSent = "transfer.sent", Observed by LEDGER_ACTOR {
        facts {
            /// The identity of the transfer.
            identity: Option<Id>,
            package: Option<Id>,
        }
        outputs { destination: Option<Artifact> }
    }

    TransferReceived = "transfer.received", Observed by LEDGER_ACTOR {
        facts {
            /// The identity of the receipt.
            identity: Option<Id>,
            package: Option<Id>,
        }
        outputs { destination: Option<Artifact> }
    }

    /// A file or value that somebody handed in.
    Declaration = "record", Declared by LEDGER_ACTOR {
        facts { declared_actor: Option<String>, declared_operation: Option<String> }
        outputs { content: Option<Artifact>, name: Option<Artifact> }
    }

    /// A source that somebody says they used, in provtrail's sense of the word.
    Source = "source", Declared by LEDGER_ACTOR {
        facts { kind: Option<String> }
        outputs { fields: Option<Artifact>, content: Option<Artifact> }
    }

    /// The MCP server was handed the declaration that is its input.
    McpReceived = "provenance.mcp.record.received", Observed by LEDGER_ACTOR {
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

impl Failure {
    pub fn new(side: Option<Side>, category: Category, detail: Option<Artifact>) -> Self {
        Self { side, category: Some(category), detail }
    }
}

/// Accessors for the facts that any line can have, and the rules that several readers share.
impl Record {
    pub fn is_a<T: Typed>(&self) -> bool {
        self.event.operation == T::OPERATION
    }

    /// Returns the record's event, if it is of the kind `T`.
    pub fn get<T: Typed>(&self) -> Option<T> {
        self.is_a::<T>().then(|| T::read(self))
    }

    pub(crate) fn fact<T: Field>(&self, key: &str) -> T {
        T::read(self.facts.0.get(key))
    }

    pub fn run(&self) -> Option<Tag> {
        self.fact("run")
    }

    pub fn session(&self) -> Option<&str> {
        self.facts.0.get("session")?.as_str()
    }

    pub fn exchange(&self) -> Option<Tag> {
        self.fact("exchange")
    }

    /// Returns the exchange that the record belongs to, or else its run.
    pub fn owner(&self) -> Option<Tag> {
        self.exchange().or(self.run())
    }

    /// Returns whether this is the last event of its exchange.
    pub fn ends(&self) -> bool {
        self.fact("ends")
    }

    /// Returns the watermark: every exchange of this run that began before that time has a line, or lies in a gap.
    pub fn watermark(&self) -> Option<Micros> {
        self.fact("watermark")
    }

    /// Returns why the event is not `RECORDED`. Every field is empty for an event that is.
    pub fn failure(&self) -> Failure {
        Failure::read_fields(self)
    }

    /// Returns the gap that this record opens. Only the status is checked, so an unknown operation can open a gap too.
    pub fn gap(&self) -> Option<Gap> {
        (self.event.collection_status == Status::GapOpened).then(|| Gap::read(self))
    }

    /// Returns whether this is the last event of its run: a clean stop, or the gap declared after a crash.
    pub fn ends_run(&self) -> bool {
        self.is_a::<RunStopped>() || self.get::<Gap>().is_some_and(|gap| gap.ends_run)
    }

    /// Returns whether this is a piece of a message or a stream. An exchange can have any number of pieces.
    pub fn is_piece(&self) -> bool {
        let pieces =
            [RequestPiece::OPERATION, ResponsePiece::OPERATION, StreamPiece::OPERATION, ProcessStdio::OPERATION];
        pieces.contains(&&*self.event.operation)
    }

    /// Returns each artifact except the facts, with its role.
    pub fn artifacts_by_role(&self) -> impl Iterator<Item = (Role, Artifact)> {
        self.roles().map(|(role, artifact)| (Role::from_word(role), artifact))
    }
}
