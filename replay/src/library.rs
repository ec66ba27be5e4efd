//! The recordings, found by what they asked.

use std::{collections::HashMap, path::Path};

use hyper::Uri;
use tapstone_adapters::http::Head;
use tapstone_core::{Id, event::Response};
use tapstone_query::{Change, Detail, Entry, Exchange, Filter, Reader, Side, VerifiedReader, changes};
use tapstone_verify::{Unverified, VerifiedLedger};

use crate::{
    Error,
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
    tally: Tally,
}

struct Recording {
    exchange: Box<Exchange>,
    is_used: bool,
}

/// `None` for this machine, whose name and port change from run to run.
pub(crate) fn remote_host(url: &Uri) -> Option<String> {
    let host = url.host()?.trim_matches(['[', ']']).to_ascii_lowercase();
    let is_local =
        host == "localhost" || host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback() || ip.is_unspecified());
    (!is_local).then_some(host)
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
        let rules = Rules::new(&options.ignore, &options.mask);
        let (mut recordings, mut by_key) = (Vec::new(), HashMap::<Id, Vec<usize>>::new());
        reader.each(&options.filter, |reader, entry| {
            let detail = reader.outline(&entry)?;
            if let (Entry::Exchange(exchange), true) = (entry, is_servers_answer(&detail)) {
                for question in questions(reader, &rules, &detail)? {
                    by_key.entry(question.key()).or_default().push(recordings.len());
                }
                recordings.push(Recording { exchange, is_used: false });
            }
            Ok::<_, Error>(())
        })?;
        let tally = Tally { recordings: recordings.len() as u64, unused: recordings.len() as u64, ..Tally::default() };
        if recordings.is_empty() {
            Err(Error::Empty)
        } else {
            Ok(Self { reader, rules, options, recordings, by_key, tally })
        }
    }

    pub fn tally(&self) -> Tally {
        self.tally
    }

    pub(crate) fn count_miss(&mut self) {
        self.tally.missed += 1;
    }

    /// Or why there is none. `hash` is that of the body as sent, which is all that a digest-only recording knows.
    pub(crate) fn answer(&mut self, asked: &Question, hash: Id, host: Option<&str>) -> Result<Answer, String> {
        let keys = [asked.key(), asked.key_by_hash(hash)];
        let same = keys.iter().find_map(|key| self.by_key.get(key)).into_iter().flatten().copied();
        let same: Vec<usize> = same.filter(|&n| self.recordings[n].is_from(host)).collect();
        let chosen = match (same.iter().find(|&&n| !self.recordings[n].is_used), same.last()) {
            (Some(&unused), _) => unused,
            (None, Some(&last)) if !self.options.once => last,
            (None, Some(_)) => {
                return Err(format!("its recorded answers ({}) are used up, and --once allows no repeat", same.len()));
            }
            (None, None) => return Err(self.nearest(asked, host).unwrap_or_else(|error| error.to_string())),
        };
        let detail = self.detail(chosen).map_err(|error| error.to_string())?;
        let answer =
            Answer::load(&mut self.reader, &detail).map_err(|error| format!("its answer cannot be read: {error}"))?;
        self.tally.unused -= u64::from(!std::mem::replace(&mut self.recordings[chosen].is_used, true));
        self.tally.answered += 1;
        Ok(answer)
    }

    fn detail(&mut self, n: usize) -> Result<Detail, Error> {
        Ok(self.reader.outline(&Entry::Exchange(self.recordings[n].exchange.clone()))?)
    }

    fn nearest(&mut self, asked: &Question, host: Option<&str>) -> Result<String, Error> {
        let mut order: Vec<usize> = (0..self.recordings.len()).collect();
        order
            .sort_by_key(|&n| (!self.recordings[n].exchange.path().ends_with(&asked.path), self.recordings[n].is_used));
        let mut nearest: Option<(_, usize, Vec<Change>)> = None;
        for n in order.into_iter().take(MOST_COMPARED) {
            let detail = self.detail(n)?;
            for recorded in questions(&mut self.reader, &self.rules, &detail)? {
                let recorded_host =
                    if self.recordings[n].is_from(host) { host.map(Into::into) } else { self.recordings[n].host() };
                let line = |question: &Question, host| serde_json::json!({"method": question.method, "path": question.path, "query": question.query, "host": host});
                let in_line = changes(&line(&recorded, recorded_host.as_deref()), &line(asked, host));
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
        let (_, n, changes) = nearest.ok_or(Error::Empty)?;
        let mut lines: Vec<String> = changes.iter().take(CHANGES_SHOWN).map(ToString::to_string).collect();
        lines.extend((changes.len() > CHANGES_SHOWN).then(|| format!("and {} more", changes.len() - CHANGES_SHOWN)));
        let id = &self.recordings[n].exchange.id.to_string()[..8];
        Ok(format!(
            "the nearest recording, {id}, differs in\n  {}\nRecord again, or --ignore a field that may vary",
            lines.join("\n  ")
        ))
    }
}

impl Recording {
    fn host(&self) -> Option<String> {
        remote_host(&self.exchange.origin.as_ref()?.parse().ok()?)
    }

    /// A client that names another machine gets only that machine's answers.
    fn is_from(&self, host: Option<&str>) -> bool {
        host.is_none() || self.host().as_deref() == host
    }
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
