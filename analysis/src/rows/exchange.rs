//! The row of one exchange, and how each of its records adds to it.

use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;
use tapstone_adapters::model::{Api, SocketCalls, is_ollama_api, is_vendor_origin};
use tapstone_core::{
    Artifact, Id, Micros, Record, Status, Tag,
    event::{self, CallKind, Category, Omitted, Side},
};

use super::{
    cache::{CacheTotals, MissCause, Waste},
    money::Usd,
    notes::Notes,
    warning::WarningKind,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Complete,
    Failed,
    Open,
}

/// One request and its response, as the log shows them.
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
    /// The category of the first event that failed.
    pub failure: Option<Category>,
    /// Why only the hash of a body was kept.
    pub omitted: Option<Omitted>,
    /// When some of the exchange's content was erased.
    pub erased: Option<Micros>,
    /// The content was only dropped to make room, after it had been pushed to a store.
    pub in_store: bool,
    /// The answer came from `tapstone replay`, and not from a model.
    pub replayed: bool,
    /// The model API that was called, and the kind of call.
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
    /// The `seq` of the exchange's first record.
    pub seq: u64,
    /// The id of the conversation's first call, and of the call that this call continues. Both are DERIVED.
    pub conversation: Option<Tag>,
    pub previous: Option<Tag>,
    /// The address that the request came from.
    pub client: Option<String>,
    /// The request's `User-Agent`, and the user that the request names.
    pub app: Option<String>,
    pub user: Option<String>,
    pub answered_model: Option<String>,
    /// The cached, cache-write and reasoning tokens are included in `input_tokens` or `output_tokens`.
    pub cached_input_tokens: Option<u64>,
    pub cache_write_tokens: Option<u64>,
    pub reasoning_tokens: Option<u64>,
    /// The cost at the reader's prices.
    pub cost_usd: Option<Usd>,
    /// How many calls the exchange's WebSocket carried. The token counts are then sums over those calls.
    pub socket_calls: Option<u64>,
    pub warnings: Vec<WarningKind>,
    /// The model's digest, as Ollama listed it around the time of the call.
    pub model_digest: Option<String>,
    pub context_window: Option<u64>,
    pub gpu_percent: Option<u8>,
    /// The server's own account of the time spent queueing, loading, reading the prompt and generating.
    pub waited_micros: Option<u64>,
    pub load_micros: Option<u64>,
    pub prompt_micros: Option<u64>,
    pub generation_micros: Option<u64>,
    /// The calls that the server was working on while this one waited. If the server gives no times, `waited_micros` is
    /// derived from them.
    pub queued_behind: Vec<Tag>,
    /// Why input that the server had cached was read again, and what that took in tokens, time and money.
    pub cache_miss: Option<MissCause>,
    pub cache_lost_tokens: Option<u64>,
    pub cache_lost_micros: Option<u64>,
    pub cache_lost_usd: Option<Usd>,
    /// The model runs on a machine of the user's, and has no price.
    pub local: bool,
    #[serde(skip)]
    pub(crate) notes: Notes,
}

impl Outcome {
    pub fn word(self) -> &'static str {
        self.into()
    }
}

fn known_id(body: Option<Artifact>) -> Option<Id> {
    Some(body?.known()?.id)
}

impl Exchange {
    /// Says what became of the content that the ledger no longer has.
    pub fn absence(&self) -> Option<&'static str> {
        self.erased.map(|_| if self.in_store { "in the store" } else { "erased" })
    }

    pub(crate) fn new(id: Tag, first: &Record) -> Self {
        // A response can end before its request does, and so be the first event.
        let response = first.get().or_else(|| first.get::<event::ResponsePiece>().map(|piece| piece.response));
        let elapsed = response.and_then(|response| response.message.elapsed).unwrap_or(0);
        let blank = Self::blank(id, first.anchor().seq, Micros(first.time.0.saturating_sub_unsigned(elapsed)));
        Self { session: first.session().map(Into::into), run: first.run(), ..blank }
    }

    pub(crate) fn blank(id: Tag, seq: u64, time: Micros) -> Self {
        Self {
            id,
            time,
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
            in_store: false,
            replayed: false,
            api: None,
            kind: None,
            streamed: false,
            first_token_micros: None,
            duration_micros: None,
            origin: None,
            remote_host: None,
            session: None,
            run: None,
            seq,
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
            queued_behind: Vec::new(),
            cache_miss: None,
            cache_lost_tokens: None,
            cache_lost_micros: None,
            cache_lost_usd: None,
            local: false,
            notes: Notes::default(),
        }
    }

    /// Adds one record to the exchange. `event` is the record's event, and `target` is a request's path and query.
    pub(crate) fn add(&mut self, record: &Record, event: event::Event, target: Option<&str>) {
        let mut omitted = None;
        let is_answer = matches!(event, event::Event::Response(_) | event::Event::StreamClosed(_));
        let is_message = matches!(event, event::Event::Request(_) | event::Event::Response(_));
        match event {
            event::Event::Request(request) => {
                self.request_body = known_id(request.message.body);
                self.notes.has_request = request.message.body.is_some();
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
            // The traffic is all there. The recorder died with only the `model.call` event left to write.
            event::Event::Abandoned(_) if self.has_all_its_traffic(record) => return self.outcome = Outcome::Complete,
            event::Event::Response(response) => {
                self.status = response.status;
                self.response_body = known_id(response.message.body);
                self.notes.has_response = response.message.body.is_some();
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
                if closed.sent.is_some() {
                    self.request_body = known_id(closed.sent);
                    self.response_body = known_id(closed.received);
                }
                self.duration_micros = closed.elapsed.or(self.duration_micros);
                omitted = closed.omitted;
            }
            event::Event::ModelCall(call) => {
                self.apply_call_event(call);
                self.notes.has_call_event = true;
                let is_recorded = record.status == Status::Recorded;
                let fault = record.failure().category.unwrap_or(Category::Unreadable);
                return self.conclude_call((!is_recorded).then_some(fault), false);
            }
            _ => {}
        }
        self.omitted = self.omitted.take().or(omitted);
        let status = record.status;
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

    /// Returns whether both messages were recorded whole, with no stream to follow, before the recorder died.
    fn has_all_its_traffic(&self, abandoned: &Record) -> bool {
        let has_both = self.notes.has_request && self.notes.has_response && self.failure.is_none();
        let has_stream = self.status == Some(101) || self.method.as_deref() == Some("CONNECT");
        let was_killed = abandoned.failure().category == Some(Category::RecorderDied);
        has_both && !has_stream && was_killed
    }

    pub(crate) fn add_to(&self, cache: &mut CacheTotals) {
        if let Some((input, cached)) = self.input_tokens.zip(self.cached_input_tokens) {
            cache.add_counts(input, cached);
        }
        if let Some((cause, lost_tokens)) = self.cache_miss.zip(self.cache_lost_tokens) {
            cache.add_miss(
                cause,
                Waste { calls: 1, lost_tokens, lost_usd: self.cache_lost_usd, lost_micros: self.cache_lost_micros },
            );
        }
    }

    /// Returns whether the call is known to have been answered by Ollama itself, and not by its cloud.
    pub(crate) fn ran_on_ollama(&self) -> bool {
        let is_native = self.api.as_deref().is_some_and(is_ollama_api);
        let is_ollama = is_native || self.notes.prompt.as_ref().is_some_and(|prompt| prompt.is_ollama);
        is_ollama && self.remote_host.is_none() && !self.origin.as_deref().is_some_and(is_vendor_origin)
    }

    /// Returns the URL without its origin.
    pub fn target(&self) -> &str {
        let url = self.url.as_deref().unwrap_or_default();
        url.strip_prefix(self.origin.as_deref().unwrap_or_default()).unwrap_or(url)
    }

    /// Returns the target to send again, given the one `written` in the request's head. A start that only led the
    /// client to an upstream is left out, and so is an upstream's own prefix.
    pub fn target_to_resend<'a>(&'a self, written: &'a str) -> &'a str {
        if written.ends_with(self.target()) { self.target() } else { written }
    }

    pub fn path(&self) -> &str {
        self.target().split(['?', '#']).next().unwrap_or_default()
    }

    /// Returns the model API that the exchange's method and path suggest.
    pub(crate) fn readable_api(&self) -> Option<&'static Api> {
        Api::find(self.method.as_deref()?, self.path())
    }

    pub(crate) fn may_be_model_socket(&self) -> bool {
        SocketCalls::at(self.path()).is_some()
    }

    /// Returns when the exchange ended, or when it began if it is still open.
    pub fn ended(&self) -> Micros {
        Micros(self.time.0.saturating_add_unsigned(self.duration_micros.unwrap_or(0)))
    }

    /// Returns whether the exchange became a stream of bytes: after a `101`, or after a `CONNECT` within HTTP/2.
    pub fn is_upgraded(&self) -> bool {
        let is_connect = self.method.as_deref() == Some("CONNECT");
        let is_within_http = self.origin.as_deref().is_some_and(|origin| origin.contains("://"));
        self.status == Some(101) || (is_connect && is_within_http && matches!(self.status, Some(200..300)))
    }

    /// Returns whether the exchange ran a model, or tried to.
    pub fn is_model_call(&self) -> bool {
        self.kind.as_ref().is_some_and(|kind| *kind != CallKind::Management)
    }
}
