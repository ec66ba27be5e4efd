//! The recordings, found by what they asked.

use std::{
    collections::{HashMap, HashSet},
    net::IpAddr,
    path::Path,
};

use tapstone_adapters::http::Head;
use tapstone_core::{
    Id,
    event::{Omitted, Request, Response, Via},
};
use tapstone_query::{
    Change, Detail, Entry, Exchange, Filter, Message, Outcome, Reader, Side, VerifiedReader, changes,
};
use tapstone_verify::{Unverified, VerifiedLedger};

use crate::{
    Error, Server,
    answer::Answer,
    question::{LARGEST_READ, Question, Rules},
};

/// Bounds the time that explaining a miss takes.
const MOST_COMPARED: usize = 2000;
const CHANGES_SHOWN: usize = 8;

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub filter: Filter,
    /// Fields and query parameters that a match disregards.
    pub ignore: Vec<String>,
    /// The further parameter names that were masked when recording.
    pub mask: Vec<String>,
    /// Asking more often than was recorded is a miss. Otherwise the last answer is repeated.
    pub once: bool,
    pub recorded_timing: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub recordings: u64,
    pub unused: u64,
    pub answered: u64,
    pub missed: u64,
}

pub struct Library {
    reader: VerifiedReader,
    pub(crate) rules: Rules,
    pub(crate) options: Options,
    recordings: Vec<Recording>,
    by_key: HashMap<Id, Vec<usize>>,
    pub(crate) model_servers: ModelServers,
    tally: Tally,
}

struct Recording {
    exchange: Box<Exchange>,
    /// `None` for this machine.
    host: Option<String>,
    /// The client was given the address, as a base URL or as that of a local server.
    was_redirected: bool,
    is_used: bool,
}

/// The servers that answered a model call, were behind a base URL, or were intercepted.
#[derive(Clone, Default)]
pub(crate) struct ModelServers(HashSet<(Option<String>, u16)>);

/// Whose answers a client may get.
#[derive(Clone, Copy)]
pub(crate) enum Source<'a> {
    Any,
    /// A client that names another machine gets only that machine's.
    Host(&'a str),
    /// It names a vendor for want of a base URL, which it may have had when recording.
    DefaultHost(&'a str),
}

/// `None` for this machine, whose name and port change from run to run.
pub(crate) fn remote_host(host: &str) -> Option<&str> {
    let is_local_address = |ip: IpAddr| ip.to_canonical().is_loopback() || ip.is_unspecified();
    let is_local = host.rsplit('.').next() == Some("localhost") || host.parse().is_ok_and(is_local_address);
    (!is_local).then_some(host)
}

impl ModelServers {
    pub fn contains(&self, server: &Server) -> bool {
        self.0.contains(&Self::key(server))
    }

    fn key(server: &Server) -> (Option<String>, u16) {
        (remote_host(&server.host).map(Into::into), server.port)
    }
}

impl Library {
    /// Verifies the ledger at `root`, and never writes to it.
    pub fn open(root: &Path, options: Options) -> Result<Self, Error> {
        let verified = VerifiedLedger::check(root, &mut |_, _| ()).map_err(|problem| match problem {
            Unverified::Unreadable(error) => Error::Unverifiable(error),
            Unverified::Unsound { first, .. } => Error::Unsound(first.to_string()),
            other => Error::Unsound(other.to_string()),
        })?;
        let mut reader = VerifiedReader::of(verified, drop)?;
        reader.skip_reading_calls();
        let rules = Rules::new(&options.ignore, &options.mask);
        let (mut recordings, mut by_key) = (Vec::new(), HashMap::<Id, Vec<usize>>::new());
        let mut model_servers = ModelServers::default();
        reader.each(&options.filter, |reader, entry| {
            let detail = reader.outline(&entry)?;
            if let (Entry::Exchange(exchange), true) = (entry, is_servers_answer(&detail)) {
                for question in questions(reader, &rules, &detail)? {
                    by_key.entry(question.key()).or_default().push(recordings.len());
                }
                let server = exchange.origin.as_ref().and_then(|origin| Server::of(&origin.parse().ok()?));
                let had_base_url = detail.get::<Request>().is_some_and(|request| request.via == Some(Via::Reverse));
                // An application's own `/api/chat` may be read as a call too, but then its answer is not understood.
                let is_call = exchange.api.is_some() && exchange.outcome == Outcome::Complete;
                let serves_models = |server: &&Server| is_call || had_base_url || server.https;
                model_servers.0.extend(server.iter().filter(serves_models).map(ModelServers::key));
                let host = server.and_then(|server| remote_host(&server.host).map(String::from));
                let was_redirected = had_base_url || host.is_none();
                recordings.push(Recording { exchange, host, was_redirected, is_used: false });
            }
            Ok::<_, Error>(())
        })?;
        let tally = Tally { recordings: recordings.len() as u64, unused: recordings.len() as u64, ..Tally::default() };
        if recordings.is_empty() {
            Err(Error::Empty)
        } else {
            Ok(Self { reader, rules, options, recordings, by_key, model_servers, tally })
        }
    }

    pub fn tally(&self) -> Tally {
        self.tally
    }

    pub(crate) fn count_miss(&mut self) {
        self.tally.missed += 1;
    }

    /// Or why there is none. `hash` is that of the body as sent, which is all that a digest-only recording knows.
    pub(crate) fn answer(&mut self, asked: &Question, hash: Id, source: Source<'_>) -> Result<Answer, String> {
        let same = self.matches(asked, hash, source);
        let chosen = match (same.iter().find(|&&n| !self.recordings[n].is_used), same.last()) {
            (Some(&unused), _) => unused,
            (None, Some(&last)) if !self.options.once => last,
            (None, Some(_)) => {
                return Err(format!("its recorded answers ({}) are used up, and --once allows no repeat", same.len()));
            }
            (None, None) => return Err(self.nearest(asked, source).unwrap_or_else(|error| error.to_string())),
        };
        let detail = self.detail(chosen).map_err(|error| error.to_string())?;
        if let Some(why) = detail.message(Side::Response).as_ref().and_then(why_not_kept) {
            return Err(format!("its answer was recorded as digest-only, so there is nothing to send. {why}"));
        }
        let answer =
            Answer::load(&mut self.reader, &detail).map_err(|error| format!("its answer cannot be read: {error}"))?;
        self.tally.unused -= u64::from(!std::mem::replace(&mut self.recordings[chosen].is_used, true));
        self.tally.answered += 1;
        Ok(answer)
    }

    /// In recorded order. Those of the very host that was named leave no room for others.
    fn matches(&self, asked: &Question, hash: Id, source: Source<'_>) -> Vec<usize> {
        let among = |keys: &[Id], source: Source<'_>| -> Vec<usize> {
            let same = keys.iter().find_map(|key| self.by_key.get(key)).into_iter().flatten().copied();
            same.filter(|&n| self.recordings[n].is_from(source)).collect()
        };
        let keys = [asked.key(), asked.key_by_hash(hash)];
        let Source::DefaultHost(host) = source else { return among(&keys, source) };
        let mut same = among(&keys, Source::Host(host));
        if same.is_empty() {
            same = among(&keys, source);
        }
        if same.is_empty() {
            same = among(asked.key_behind_base_url().as_slice(), source);
            same.retain(|&n| self.recordings[n].was_redirected);
        }
        same
    }

    fn detail(&mut self, n: usize) -> Result<Detail, Error> {
        Ok(self.reader.outline(&Entry::Exchange(self.recordings[n].exchange.clone()))?)
    }

    fn nearest(&mut self, asked: &Question, source: Source<'_>) -> Result<String, Error> {
        let host = source.host();
        let mut order: Vec<usize> = (0..self.recordings.len()).collect();
        order
            .sort_by_key(|&n| (!self.recordings[n].exchange.path().ends_with(&asked.path), self.recordings[n].is_used));
        let mut nearest: Option<(_, usize, Vec<Change>)> = None;
        for n in order.into_iter().take(MOST_COMPARED) {
            let detail = self.detail(n)?;
            for recorded in questions(&mut self.reader, &self.rules, &detail)? {
                let recording = &self.recordings[n];
                let recorded_host = if recording.is_from(source) { host } else { recording.host.as_deref() };
                let line = |question: &Question, host| serde_json::json!({"method": question.method, "path": question.path, "query": question.query, "host": host});
                let in_line = changes(&line(&recorded, recorded_host), &line(asked, host));
                let in_body = recorded.changes_in_body(asked);
                let distance = (
                    recorded.path != asked.path,
                    in_line.len(),
                    in_body.iter().map(|change| 20 + change.size()).sum::<usize>(),
                );
                if nearest.as_ref().is_none_or(|(least, ..)| distance < *least) {
                    nearest = Some((distance, n, [in_line, in_body].concat()));
                }
            }
        }
        let ((is_elsewhere, ..), n, changes) = nearest.ok_or(Error::Empty)?;
        let id = self.recordings[n].exchange.id.to_string()[..8].to_owned();
        let request = self.detail(n)?.message(Side::Request).filter(|_| !is_elsewhere);
        if let Some(why) = request.as_ref().and_then(why_not_kept) {
            return Ok(format!("the nearest recording, {id}, is digest-only, and this request differs from it. {why}"));
        }
        let mut lines: Vec<String> = changes.iter().take(CHANGES_SHOWN).map(ToString::to_string).collect();
        lines.extend((changes.len() > CHANGES_SHOWN).then(|| format!("and {} more", changes.len() - CHANGES_SHOWN)));
        Ok(format!(
            "the nearest recording, {id}, differs in\n  {}\nRecord again, or --ignore a field that may vary",
            lines.join("\n  ")
        ))
    }
}

impl Recording {
    fn is_from(&self, source: Source<'_>) -> bool {
        match source {
            Source::Any => true,
            Source::Host(host) => self.host.as_deref() == Some(host),
            Source::DefaultHost(host) => self.host.as_deref() == Some(host) || self.was_redirected,
        }
    }
}

impl<'a> Source<'a> {
    fn host(self) -> Option<&'a str> {
        match self {
            Self::Any => None,
            Self::Host(host) | Self::DefaultHost(host) => Some(host),
        }
    }
}

/// The cause and the fix, if only the hash of its body is there.
fn why_not_kept(message: &Message) -> Option<&'static str> {
    let why = match message.omitted {
        Some(Omitted::TooLarge) => "The body was over the limit; record again with a larger --max-body",
        Some(Omitted::DiskFailing) => "The disk was failing at the time; record again",
        Some(Omitted::Credentials) => {
            "A token endpoint's bodies hold credentials, so only their hashes are kept. Give the client a fixed token, \
             let the host through with `run --pass HOST`, or record again with a [[retention]] rule that keeps content"
        }
        _ => "Record again without the --digest-only or [[retention]] rule that names it, or use `run --pass HOST`",
    };
    (!message.is_kept() && message.body.len > 0).then_some(why)
}

/// Not our own refusal, an earlier replay, a tunnel or an upgrade.
fn is_servers_answer(detail: &Detail) -> bool {
    let is_own = |response: Response| response.answered_by.is_some() || response.replayed;
    let has_status =
        detail.entry.as_exchange().is_some_and(|exchange| exchange.status >= Some(200) && exchange.erased.is_none());
    has_status && detail.message(Side::Response).is_some() && !detail.get().is_some_and(is_own)
}

/// By the path that the server got and, if an upstream's prefix made it differ, by the path that the client wrote.
fn questions(reader: &mut Reader, rules: &Rules, detail: &Detail) -> Result<Vec<Question>, Error> {
    let (Some(exchange), Some(request)) = (detail.entry.as_exchange(), detail.message(Side::Request)) else {
        return Ok(Vec::new());
    };
    let decoded = (request.is_kept() && request.body.len <= LARGEST_READ)
        .then(|| reader.decoded(&request, LARGEST_READ + 1))
        .transpose()?;
    let decoded =
        decoded.filter(|body| body.len() as u64 <= LARGEST_READ && (!body.is_empty() || request.body.len == 0));
    let written = String::from_utf8_lossy(Head(&reader.content(request.head)?).path_and_query()).into_owned();
    let mut targets = vec![exchange.target(), &written];
    targets.dedup();
    let method = exchange.method.as_deref().unwrap_or_default();
    Ok(targets.into_iter().map(|target| rules.question(method, target, decoded.as_deref(), request.body.id)).collect())
}
