//! A ledger's exchanges, found by what they asked.

use std::{
    borrow::Cow,
    collections::{BTreeSet, HashMap, HashSet},
    path::Path,
};

use tapstone_adapters::{
    credentials::{Endpoint, Format, MASK, Scope},
    http::Head,
    terminal::short_id,
};
use tapstone_analysis::{
    Detail, Direction, Entry, EntryCursor, Exchange, HttpMessage, Outcome, Reader, VerifiedReader,
};
use tapstone_core::{
    Id,
    event::{Omitted, Request, Response, Via},
};
use tapstone_relay::{Origin, Scheme};
use tapstone_verify::{Unverified, VerifiedLedger};

use crate::{
    Error, Setup, Tally,
    answer::{Answer, FoundAnswer},
    callers::CallerTracker,
    hosts::{HostFilter, RecordedServer},
    matching::{MAX_PARSED_BYTES, MaskedValues, MatchRules, ParsedRequest},
    media::Content,
    nearest::{MAX_COMPARED, Nearest},
    network::{identity, origin_of},
    received::ReceivedRequest,
};

const FORM: &str = "application/x-www-form-urlencoded";

pub(crate) struct Ledger {
    reader: VerifiedReader,
    rules: MatchRules,
    /// Rules that also mask the parameters which format 1 masked in this ledger, since `rules` keeps some of them.
    older_rules: Option<MatchRules>,
    setup: Setup,
    recordings: Vec<LedgerRecording>,
    by_key: HashMap<Id, Vec<usize>>,
    /// The servers that answered a model call, were behind a base URL, or were intercepted.
    model_servers: HashSet<(Option<String>, u16)>,
    callers: CallerTracker,
    pub tally: Tally,
}

struct LedgerRecording {
    exchange: Box<Exchange>,
    recorded_at: RecordedServer,
    is_used: bool,
}

impl Ledger {
    pub fn open(root: &Path, setup: Setup) -> Result<Self, Error> {
        let rules = MatchRules::new(&setup.ignore, &setup.ignore_patterns, &setup.mask)?;
        let verified = VerifiedLedger::check(root, &mut |_, _| ()).map_err(|problem| match problem {
            Unverified::Unreadable(error) => Error::Unverifiable(error),
            Unverified::Unsound { first, .. } => Error::Unsound(first.to_string()),
        })?;
        let mut reader = VerifiedReader::of(verified, drop)?;
        reader.skip_deriving();
        let mut recordings = Vec::new();
        let mut by_key = HashMap::<Id, Vec<usize>>::new();
        let mut model_servers = HashSet::new();
        let mut once_masked = BTreeSet::new();
        let mut entries = EntryCursor::new(&setup.filter);
        while let Some(entry) = entries.next(&mut reader)? {
            let detail = reader.outline(&entry)?;
            if let (Entry::Exchange(exchange), true) = (entry, is_servers_answer(&detail)) {
                for reduced in reduced_requests(&mut reader, &rules, &detail)? {
                    by_key.entry(reduced.key()).or_default().push(recordings.len());
                    if is_of_format_1(&detail) {
                        once_masked.extend(masked_parameters(&reduced));
                    }
                }
                let server = server_of(&exchange);
                let had_base_url = had_base_url(&detail);
                // An application's own `/api/chat` may be read as a call too, but then its answer is not understood.
                let is_call = exchange.api.is_some() && exchange.outcome == Outcome::Complete;
                let serves_models = |server: &&Origin| is_call || had_base_url || server.scheme == Scheme::Https;
                model_servers.extend(server.iter().filter(serves_models).map(identity));
                let recorded_at = RecordedServer::new(server.as_ref(), had_base_url);
                recordings.push(LedgerRecording { exchange, recorded_at, is_used: false });
            }
        }
        if recordings.is_empty() {
            return Err(Error::Empty);
        }
        let tally = Tally { recordings: recordings.len() as u64, unused: recordings.len() as u64, ..Tally::default() };
        let older_mask: Vec<String> = setup.mask.iter().chain(&once_masked).cloned().collect();
        let older_rules = match once_masked.is_empty() {
            true => None,
            false => Some(MatchRules::new(&setup.ignore, &setup.ignore_patterns, &older_mask)?),
        };
        let callers = CallerTracker::default();
        Ok(Self { reader, rules, older_rules, setup, recordings, by_key, model_servers, callers, tally })
    }

    pub fn serves_models(&self, server: &Origin) -> bool {
        self.model_servers.contains(&identity(server))
    }

    /// Returns the recorded answer to a request. An error says why there is none.
    pub fn answer(&mut self, received: &ReceivedRequest) -> Result<FoundAnswer, String> {
        let hash = received.body.hasher.id();
        let host_filter = received.host_filter();
        let exact = received.decoded();
        let endpoint = Endpoint::at(received.path());
        let read = |rules: &MatchRules, masks_body: bool| {
            let body =
                exact.as_deref().map(|body| if masks_body { rules.masker.body(body, endpoint) } else { body.into() });
            let asked = rules.read(received.head.method.as_str(), &received.target, received.content(body.as_deref()));
            let mut masked = MaskedValues::of(&rules.masker, &received.target, &received.head.headers, &asked);
            if let (Some(exact), Some(Cow::Owned(_))) = (&exact, &body) {
                for found in rules.masker.find_in_body(exact, Format::of(exact), Scope::Body(endpoint)) {
                    masked.add(&found.name, String::from_utf8_lossy(&exact[found.range]).into_owned());
                }
            }
            let asked = rules.reduce(asked);
            let (same, outdated) = self.matches(&asked, hash, host_filter);
            (asked, masked, same, outdated)
        };
        // A retention rule or an older version may have kept a body with its credentials, which then tell requests
        // apart.
        let all_rules = [&self.rules].into_iter().chain(&self.older_rules);
        let ways = all_rules.flat_map(|rules| [(rules, false), (rules, true)]);
        let found = ways.map(|(rules, masks)| read(rules, masks)).find(|(_, _, same, _)| !same.is_empty());
        let (asked, masked, same, outdated) = found.unwrap_or_else(|| read(&self.rules, true));
        let chosen = match (same.iter().find(|&&n| !self.recordings[n].is_used), same.last()) {
            (Some(&unused), _) => unused,
            (None, Some(&last)) if !self.setup.once => last,
            (None, Some(_)) => {
                return Err(format!("its recorded answers ({}) are used up, and --once allows no repeat", same.len()));
            }
            (None, None) => return Err(self.nearest(&asked, host_filter).unwrap_or_else(|error| error.to_string())),
        };
        let detail = self.detail(chosen).map_err(|error| error.to_string())?;
        if let Some(why) = detail.message(Direction::Response).as_ref().and_then(why_not_kept) {
            return Err(format!("its answer was recorded as digest-only, so there is nothing to send. {why}"));
        }
        let answer =
            Answer::load(&mut self.reader, &detail).map_err(|error| format!("its answer cannot be read: {error}"))?;
        for n in outdated.into_iter().chain([chosen]) {
            if !self.recordings[n].is_used {
                self.recordings[n].is_used = true;
                self.tally.unused -= 1;
            }
        }
        self.tally.answered += 1;
        let was_masked = detail.message(Direction::Request).is_some_and(|request| request.masked);
        let is_mixed = was_masked && self.may_be_of_several_callers(&same, &masked);
        let warnings = Vec::from_iter(self.callers.warning(&asked, &masked, is_mixed));
        Ok(FoundAnswer { answer, is_timed: self.setup.recorded_timing == Some(true), warnings })
    }

    /// Returns the matches in the newest run that has the request, in recorded order, and the matches in other runs.
    fn matches(&self, asked: &ParsedRequest, hash: Id, host_filter: HostFilter<'_>) -> (Vec<usize>, Vec<usize>) {
        let with_key = |key| self.by_key.get(&key).cloned().unwrap_or_default();
        let mut same = [with_key(asked.key()), with_key(asked.key_by_hash(hash))].concat();
        same.sort_unstable();
        same.dedup();
        let same = host_filter.choose(asked, &same, with_key, |n| &self.recordings[n].recorded_at);
        let newest = same.last().map(|&n| self.recordings[n].exchange.run);
        same.into_iter().partition(|&n| Some(self.recordings[n].exchange.run) == newest)
    }

    /// Returns whether the answers may have been given to different credentials. A model routinely gives one caller
    /// different answers, so for a call with no masked parameter only a different status counts.
    fn may_be_of_several_callers(&self, same: &[usize], masked: &MaskedValues) -> bool {
        same.windows(2).any(|pair| {
            let [one, other] = [pair[0], pair[1]].map(|n| &self.recordings[n].exchange);
            let is_telling = !one.is_model_call() || !masked.names.is_empty();
            one.status != other.status || (is_telling && one.response_body != other.response_body)
        })
    }

    fn detail(&mut self, n: usize) -> Result<Detail, Error> {
        Ok(self.reader.outline(&Entry::Exchange(self.recordings[n].exchange.clone()))?)
    }

    fn nearest(&mut self, asked: &ParsedRequest, host_filter: HostFilter<'_>) -> Result<String, Error> {
        let mut order: Vec<usize> = (0..self.recordings.len()).collect();
        order
            .sort_by_key(|&n| (!self.recordings[n].exchange.path().ends_with(&asked.path), self.recordings[n].is_used));
        let mut nearest = Nearest::to(asked, host_filter);
        for n in order.into_iter().take(MAX_COMPARED) {
            let detail = self.detail(n)?;
            for recorded in reduced_requests(&mut self.reader, &self.rules, &detail)? {
                nearest.consider(n, &recorded, &self.recordings[n].recorded_at);
            }
        }
        let nearest = nearest.found().ok_or(Error::Empty)?;
        let id = short_id(self.recordings[nearest.number].exchange.id);
        let request = self.detail(nearest.number)?.message(Direction::Request).filter(|_| !nearest.has_other_path());
        if let Some(why) = request.as_ref().and_then(why_not_kept) {
            return Ok(format!("the nearest recording, {id}, is digest-only, and this request differs from it. {why}"));
        }
        Ok(format!("{}\nRecord again, or --ignore a field that may vary", nearest.describe(&id)))
    }
}

pub(crate) fn server_of(exchange: &Exchange) -> Option<Origin> {
    origin_of(&exchange.origin.as_ref()?.parse().ok()?)
}

pub(crate) fn had_base_url(detail: &Detail) -> bool {
    detail.get::<Request>().is_some_and(|request| request.via == Some(Via::Reverse))
}

/// Returns the cause and the fix, if the ledger has only the hash of the message's body.
pub(crate) fn why_not_kept(message: &HttpMessage) -> Option<&'static str> {
    let why = match message.omitted {
        Some(Omitted::TooLarge) => "The body was over the limit; record again with a larger --max-body",
        Some(Omitted::DiskFailing) => "The disk was failing at the time; record again",
        Some(Omitted::Credentials) => {
            "It held credentials that could not be masked. Record again, or let the host through with `run --pass HOST`"
        }
        _ => "Record again without the --digest-only or [[retention]] rule that names it, or use `run --pass HOST`",
    };
    (!message.is_kept() && message.body.len > 0).then_some(why)
}

/// Returns whether a server gave the answer. Our own refusal, an earlier replay, a tunnel and an upgrade do not count.
pub(crate) fn is_servers_answer(detail: &Detail) -> bool {
    let is_own = |response: Response| response.answered_by.is_some() || response.replayed;
    let has_status =
        detail.entry.as_exchange().is_some_and(|exchange| exchange.status >= Some(200) && exchange.erased.is_none());
    has_status && detail.message(Direction::Response).is_some() && !detail.get().is_some_and(is_own)
}

/// A recorded request, as far as matching reads it.
pub(crate) struct RecordedRequest {
    /// The path and query as the client wrote them.
    pub written: String,
    /// The content type, which is empty if only the names of headers were kept.
    pub content_type: Option<String>,
    pub decoded: Option<Vec<u8>>,
}

impl RecordedRequest {
    pub fn read(reader: &mut Reader, request: &HttpMessage) -> Result<Self, Error> {
        let is_readable = request.is_kept() && request.body.len <= MAX_PARSED_BYTES;
        let decoded = is_readable.then(|| reader.decoded(request, MAX_PARSED_BYTES)).transpose()?;
        let head = reader.content(request.head)?;
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Ok(Self {
            written: text(Head(&head).path_and_query()),
            content_type: Head(&head).values("content-type").next().map(text),
            decoded: decoded.and_then(|decoded| decoded.whole().ok()),
        })
    }
}

/// Returns the request by the path that the server got and, if an upstream's prefix made it differ, by the path that
/// the client wrote.
fn reduced_requests(reader: &mut Reader, rules: &MatchRules, detail: &Detail) -> Result<Vec<ParsedRequest>, Error> {
    let (Some(exchange), Some(request)) = (detail.entry.as_exchange(), detail.message(Direction::Request)) else {
        return Ok(Vec::new());
    };
    let sent = RecordedRequest::read(reader, &request)?;
    let mut contents = match (&sent.decoded, sent.content_type.as_deref()) {
        (None, _) => vec![Content::of_hash(request.body.id)],
        (Some(body), Some("")) => ["", FORM, "text/plain"].map(|guess| Content::read(guess, body)).into(),
        (Some(body), content_type) => vec![Content::read(content_type.unwrap_or_default(), body)],
    };
    contents.dedup();
    let mut targets = vec![exchange.target(), &sent.written];
    targets.dedup();
    let method = exchange.method.as_deref().unwrap_or_default();
    let with_each = |target| contents.iter().map(move |body| rules.reduce(rules.read(method, target, body.clone())));
    Ok(targets.into_iter().flat_map(with_each).collect())
}

/// Returns whether the request was recorded in format 1. Every later format records where a request came from.
fn is_of_format_1(detail: &Detail) -> bool {
    detail.get::<Request>().is_some_and(|request| request.client.is_none())
}

fn masked_parameters(reduced: &ParsedRequest) -> impl Iterator<Item = String> {
    let parameters = reduced.query.as_object().into_iter().flatten();
    let masked = parameters.filter(|(_, value)| value.as_str().is_some_and(|value| value.as_bytes() == MASK));
    masked.map(|(name, _)| name.clone())
}
