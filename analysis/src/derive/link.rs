//! Finds the call that another call continues. If two candidates fit equally well, no link is made.
//!
//! Each call stores *link keys* in the index's table `clue`: hashes of its answer, its ids and its session. A later
//! call looks up the keys for what it carries. The candidates are then told apart by the rest of their history and by
//! who sent them.

use rusqlite::params;
use tapstone_adapters::model::{Call, Caller};
use tapstone_core::Tag;

use super::outline::{HistoryOutline, Turn, as_resent};
use crate::{
    Error,
    index::{Index, secret_key},
    rows::{Exchange, Fingerprint, LinkTrace, Outcome},
};

/// The most candidates that are fetched for a key. If there are more, the right call may not be among those fetched.
const MAX_CANDIDATES: usize = 256;
/// How many turns before an answer are compared.
const TURNS_COMPARED: usize = 6;
/// How many of the latest answers are tried. A stopped answer may be resent shorter than it was recorded.
const ANSWERS_TRIED: usize = 3;
/// The length in bytes from which two equal answers are no coincidence.
const DISTINCTIVE_BYTES: u32 = 40;
/// The minimum number of matching bytes of question and answer that links calls from different applications.
const MIN_MATCHING_BYTES: u32 = 24;
const MIN_CALL_ID_BYTES: usize = 8;
const SUMMARY_WORDS: &[&str] = &["summar", "compact", "recap", "condense", "handoff", "hand-off", "state_snapshot"];
const SUMMARIES_SEARCHED: u32 = 128;
const PROBE_BYTES: std::ops::RangeInclusive<usize> = 20..=96;
/// The longest time after a failure in which a call counts as a retry.
const MAX_RETRY_MICROS: i64 = 600_000_000;
/// A candidate counts as abandoned if it is this much older than the newest candidate, and ten times as old.
const ABANDONED_MICROS: i64 = 1_800_000_000;

/// A call's place in a conversation.
#[derive(Default)]
pub(super) struct Link {
    pub conversation: Option<Tag>,
    pub previous: Option<Exchange>,
    /// How many of the request's messages come after the earlier answer that it carries.
    pub new_messages: Option<u32>,
    /// The request has all the history of the previous call, unchanged.
    pub extends: bool,
    /// The request carries an answer for which no call was found.
    pub is_orphan: bool,
}

/// Finds the link of one call, and stores that call's own link keys.
pub(super) struct Linker<'a> {
    pub index: &'a Index,
    pub exchange: &'a Exchange,
    pub call: &'a Call,
    pub outline: &'a HistoryOutline,
    pub caller: &'a Caller,
}

/// How well a candidate fits. The fields are in the order of their importance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Fit {
    same_session: bool,
    same_user: bool,
    same_call_id: bool,
    has_no_conflict: bool,
    matching_turns: u32,
    same_sender: bool,
    same_system: bool,
    same_run: bool,
}

fn next_key(previous: u64) -> Fingerprint {
    Fingerprint::of("next", "").and(previous)
}

pub(super) fn id_key(id: &str) -> Fingerprint {
    Fingerprint::of("id", id)
}

/// Returns a link key as the index stores it.
fn stored(key: Fingerprint) -> i64 {
    secret_key(&key.0.to_le_bytes())
}

fn differ<T: PartialEq>(a: &Option<T>, b: &Option<T>) -> bool {
    a.is_some() && b.is_some() && a != b
}

fn agree<T: PartialEq>(a: &Option<T>, b: &Option<T>) -> bool {
    a.is_some() && a == b
}

impl Index {
    fn put_link_key(&self, key: Fingerprint, context: Option<Fingerprint>, seq: u64) -> Result<(), Error> {
        let values = params![stored(key), context.map_or(0, |context| context.0 as i32), seq as i64];
        self.execute("INSERT OR IGNORE INTO clue VALUES (?, ?, ?)", values)
    }

    /// Returns up to `most` calls before the record `before` that stored this link key, the newest first.
    pub(super) fn calls_with_key(
        &self,
        key: Fingerprint,
        context: Option<Fingerprint>,
        before: u64,
        most: usize,
    ) -> Result<Vec<Exchange>, Error> {
        let sql = "SELECT seq FROM clue
            WHERE key = ? AND context = ? AND seq < ? ORDER BY seq DESC LIMIT ?";
        let context = context.map_or(0, |context| context.0 as i32);
        self.exchanges(sql, params![stored(key), context, before as i64, most as i64])
    }

    fn calls_with_key_in_any_context(&self, key: Fingerprint, before: u64) -> Result<Vec<Exchange>, Error> {
        let sql = "SELECT seq FROM clue WHERE key = ? AND seq < ? LIMIT ?";
        self.exchanges(sql, params![stored(key), before as i64, MAX_CANDIDATES as i64])
    }
}

impl Linker<'_> {
    fn session(&self) -> Option<Fingerprint> {
        self.caller.session.as_deref().map(|session| Fingerprint::of("session", session))
    }

    fn parent_session(&self) -> Option<Fingerprint> {
        self.caller.parent_session.as_deref().map(|session| Fingerprint::of("session", session))
    }

    fn earlier(&self, key: Fingerprint, context: Option<Fingerprint>, most: usize) -> Result<Vec<Exchange>, Error> {
        let mut found = self.index.calls_with_key(key, context, self.exchange.seq, most)?;
        found.retain(|other| !differ(&other.user, &self.exchange.user));
        Ok(found)
    }

    pub fn link(&self) -> Result<Link, Error> {
        if let Some(original) = self.original()? {
            return self.as_copy_of(&original);
        }
        let mut link = match &self.call.continues {
            Some(id) => self.by_id(id)?,
            None => Link::default(),
        };
        if link.previous.is_none() {
            link = self.by_answer()?;
        }
        if link.previous.is_none() {
            link.previous = self.by_summary()?;
        }
        link.conversation = link.previous.as_ref().and_then(|previous| previous.conversation);
        if link.conversation.is_none() {
            self.by_session(&mut link)?;
        }
        if link.conversation.is_none() {
            link.conversation = self.first_attempt()?.and_then(|attempt| attempt.conversation);
        }
        link.is_orphan |= self.call.continues.is_some() && link.previous.is_none();
        Ok(link)
    }

    /// Returns the original of this call, if `tapstone resend` sent it as a copy.
    fn original(&self) -> Result<Option<Exchange>, Error> {
        let Some(id) = self.caller.resends else { return Ok(None) };
        let sql = "SELECT seq FROM entry WHERE id = ? AND seq < ?";
        Ok(self.index.exchanges(sql, params![id.0.to_be_bytes(), self.exchange.seq as i64])?.pop())
    }

    /// Links a copy. Copies carry the recorded answers, but are linked to each other as their originals are.
    fn as_copy_of(&self, original: &Exchange) -> Result<Link, Error> {
        let copy =
            |key: Option<Fingerprint>| key.map_or(Ok(None), |key| Ok::<_, Error>(self.earlier(key, None, 1)?.pop()));
        let [_, in_conversation] = self.copy_keys(original);
        let previous = copy(original.previous.map(|id| self.copy_key("copy of call", id)))?;
        Ok(Link {
            conversation: copy(in_conversation)?.and_then(|other| other.conversation),
            new_messages: original.notes.new_messages.filter(|_| previous.is_some()),
            previous,
            ..Link::default()
        })
    }

    /// Returns the link keys of a copy: a key for its original, and a key for the original's conversation.
    fn copy_keys(&self, original: &Exchange) -> [Option<Fingerprint>; 2] {
        let in_conversation = original.conversation.map(|id| self.copy_key("copy in conversation", id));
        [Some(self.copy_key("copy of call", original.id)), in_conversation]
    }

    fn copy_key(&self, kind: &str, id: Tag) -> Fingerprint {
        Fingerprint::of(kind, "").and(id.0).and(self.exchange.run.map_or(0, |run| run.0))
    }

    fn by_id(&self, id: &str) -> Result<Link, Error> {
        let mut candidates = self.earlier(id_key(id), None, MAX_CANDIDATES)?;
        // A server gives each id out once, but Ollama gives equal questions an equal `context`, which serves as the id.
        let is_alike = |other: &Exchange| {
            (agree(&other.user, &self.exchange.user), self.is_same_sender(other), other.run == self.exchange.run)
        };
        let best = candidates.iter().map(is_alike).max();
        candidates.retain(|other| Some(is_alike(other)) == best);
        let last_answer = self.outline.turns.iter().rfind(|turn| turn.is_answer);
        let new_messages = last_answer.map(|answer| self.outline.message_count() - answer.messages);
        let new_messages = new_messages.unwrap_or(self.outline.message_count());
        Ok(Link { previous: self.only_one(candidates)?, new_messages: Some(new_messages), ..Link::default() })
    }

    fn by_answer(&self) -> Result<Link, Error> {
        let turns = &self.outline.turns;
        let answers: Vec<usize> =
            (0..turns.len()).rev().filter(|&at| turns[at].is_answer).take(ANSWERS_TRIED).collect();
        for (tried, &at) in answers.iter().enumerate() {
            let candidates = self.best_fitting(at)?;
            if candidates.is_empty() {
                continue;
            }
            let Some(mut previous) = self.only_one(candidates)? else { break };
            let mut carried = at;
            // The client changed the later answers before resending them, so follow the questions to them instead.
            for &later in answers[..tried].iter().rev() {
                let asked = Some(turns[later - 1].fingerprint());
                let Some(next) = self.earlier(next_key(previous.seq), asked, 1)?.pop() else { break };
                previous = next;
                carried = later;
            }
            let trace = &previous.notes.trace;
            return Ok(Link {
                extends: trace.whole == Some(turns[carried].before) && trace.system == self.outline.system,
                new_messages: Some(self.outline.message_count() - turns[carried].messages),
                previous: Some(previous),
                ..Link::default()
            });
        }
        Ok(Link { is_orphan: !answers.is_empty(), ..Link::default() })
    }

    /// Returns the best-fitting calls among those that gave the answer at turn `at` of the history.
    fn best_fitting(&self, at: usize) -> Result<Vec<Exchange>, Error> {
        let answer = &self.outline.turns[at];
        let asked = at.checked_sub(1).map(|before| self.outline.turns[before].fingerprint());
        let seq = self.exchange.seq;
        let mut found = self.index.calls_with_key(answer.fingerprint(), asked, seq, MAX_CANDIDATES)?;
        if found.is_empty() {
            found = self.index.calls_with_key_in_any_context(answer.fingerprint(), seq)?;
        }
        if let Some(call_id) = answer.call_id.filter(|_| found.is_empty() && answer.has_tool_calls()) {
            found = self.index.calls_with_key(call_id, None, seq, MAX_CANDIDATES)?;
        }
        let is_crowded = found.len() == MAX_CANDIDATES;
        let mut fits = Vec::new();
        for other in found {
            if let Some(fit) = self.fit(&other, at).filter(|fit| !is_crowded || fit.same_session || fit.same_user) {
                fits.push((fit, other));
            }
        }
        let best = fits.iter().map(|(fit, _)| *fit).max();
        Ok(fits.into_iter().filter(|(fit, _)| Some(*fit) == best).map(|(_, other)| other).collect())
    }

    /// Returns how well `other` fits, or `None` if it cannot have given the answer at `at` or the evidence is too weak.
    fn fit(&self, other: &Exchange, at: usize) -> Option<Fit> {
        let answered = other.time.0.saturating_add_unsigned(other.notes.first_byte_micros.unwrap_or(0));
        let is_too_late = other.run == self.exchange.run && answered > self.exchange.time.0;
        if is_too_late || differ(&other.user, &self.exchange.user) {
            return None;
        }
        let trace = &other.notes.trace;
        let answer = &self.outline.turns[at];
        let pairs = || self.outline.turns[..at].iter().rev().zip(&trace.latest);
        let matching = || pairs().filter(|(ours, theirs)| ours.fingerprint() == **theirs);
        let weight = matching().fold(answer.weight, |weight, (ours, _)| weight.saturating_add(ours.weight));
        let is_whole = trace.whole == Some(answer.before);
        let fit = Fit {
            same_session: agree(&trace.session, &self.session()),
            same_user: agree(&other.user, &self.exchange.user),
            same_call_id: agree(&trace.call_id, &answer.call_id),
            has_no_conflict: matching().count() == pairs().count(),
            matching_turns: if is_whole { trace.turn_count } else { matching().count() as u32 },
            same_sender: self.is_same_sender(other),
            same_system: trace.system == self.outline.system,
            same_run: other.run == self.exchange.run,
        };
        let is_distinctive = answer.weight >= DISTINCTIVE_BYTES || (fit.same_call_id && answer.has_tool_calls());
        let is_same_application = fit.same_sender && fit.same_system;
        let is_convincing = match fit {
            _ if differ(&trace.session, &self.session()) => is_distinctive && is_whole,
            _ if is_distinctive || (fit.same_session && fit.same_system) => true,
            Fit { has_no_conflict: true, matching_turns: 1.., .. } => {
                weight >= MIN_MATCHING_BYTES || is_same_application
            }
            Fit { has_no_conflict: true, .. } => {
                fit.same_user || (is_same_application && weight >= MIN_MATCHING_BYTES / 2)
            }
            Fit { matching_turns, .. } => matching_turns >= 2 && is_same_application,
        };
        is_convincing.then_some(fit)
    }

    fn is_same_sender(&self, other: &Exchange) -> bool {
        other.client == self.exchange.client && other.app == self.exchange.app
    }

    /// Chooses among calls that fit equally, by whether each has been continued already. Returns `None` for a tie.
    fn only_one(&self, mut candidates: Vec<Exchange>) -> Result<Option<Exchange>, Error> {
        candidates.sort_by_key(|other| other.seq);
        let is_one_persons = |other: &Exchange| {
            agree(&other.notes.trace.session, &self.session()) && other.conversation == candidates[0].conversation
        };
        if candidates.len() <= 1 || candidates.iter().all(is_one_persons) {
            return Ok(candidates.pop());
        }
        let asked = self.outline.turns.last().map(Turn::fingerprint);
        let mut retried = Vec::new();
        let mut waiting = Vec::new();
        for other in candidates {
            let sql = "SELECT 1 FROM clue WHERE key = ? AND seq < ? LIMIT 1";
            let key = next_key(other.seq);
            if self.index.number(sql, [stored(key), self.exchange.seq as i64])?.is_none() {
                waiting.push(other);
            } else if self.earlier(key, asked, 1)?.iter().any(|attempt| self.may_repeat(attempt)) {
                retried.push(other);
            }
        }
        let age = |other: &Exchange| self.exchange.time.0.saturating_sub(other.time.0);
        let youngest = waiting.last().map_or(0, age);
        waiting.retain(|other| age(other) < youngest.saturating_mul(10).max(youngest.saturating_add(ABANDONED_MICROS)));
        if !retried.is_empty() && self.caller.is_retry {
            waiting.clear();
        }
        retried.append(&mut waiting);
        Ok(if retried.len() == 1 { retried.pop() } else { None })
    }

    fn may_repeat(&self, attempt: &Exchange) -> bool {
        attempt.outcome == Outcome::Failed && self.exchange.time.0.saturating_sub(attempt.time.0) < MAX_RETRY_MICROS
    }

    /// Finds the call whose answer opens this history. After a compaction, a history starts with a summary of the last.
    fn by_summary(&self) -> Result<Option<Exchange>, Error> {
        if self.outline.opening.len() < *PROBE_BYTES.start() {
            return Ok(None);
        }
        let db = self.index.db();
        let mut latest = db.prepare_cached("SELECT seq, probe FROM summary WHERE seq < ? ORDER BY seq DESC LIMIT ?")?;
        let mut rows = latest.query(params![self.exchange.seq as i64, SUMMARIES_SEARCHED])?;
        let mut found = Vec::new();
        while let Some(row) = rows.next()? {
            if memchr::memmem::find(&self.outline.opening, row.get::<_, String>(1)?.as_bytes()).is_some() {
                found.extend(self.index.exchanges("SELECT seq FROM entry WHERE seq = ?", [row.get::<_, i64>(0)?])?);
            }
        }
        found.retain(|other| !differ(&other.user, &self.exchange.user));
        found.retain(|other| !differ(&other.notes.trace.session, &self.session()));
        let is_one_conversation = found.iter().all(|other| other.conversation == found[0].conversation);
        Ok(found.into_iter().next().filter(|_| is_one_conversation))
    }

    /// Links by session. A session's side calls and sub-agents are in its conversation, but follow none of its turns.
    fn by_session(&self, link: &mut Link) -> Result<(), Error> {
        const LATEST: usize = 16;
        let Some(session) = self.session() else { return Ok(()) };
        let latest = self.earlier(session, None, LATEST)?;
        link.conversation = latest.first().and_then(|other| other.conversation);
        if link.conversation.is_none() {
            // The task's first call may be its main agent's or a sub-agent's.
            let task = self.parent_session().unwrap_or(session);
            let member = self.earlier(task, None, 1)?.pop().or(self.earlier(task, Some(task), 1)?.pop());
            link.conversation = member.and_then(|other| other.conversation);
        }
        let is_over = |other: &Exchange| {
            let took = other.notes.first_byte_micros.or(other.duration_micros);
            took.is_some_and(|took| other.time.0.saturating_add_unsigned(took) <= self.exchange.time.0)
        };
        let same_thread = latest.into_iter().find(|other| other.notes.trace.system == self.outline.system);
        link.previous = same_thread.filter(|other| is_over(other) && !other.notes.trace.awaits_results);
        Ok(())
    }

    /// Returns the failed call that this call repeats, if the client marks a retry or names the same user.
    fn first_attempt(&self) -> Result<Option<Exchange>, Error> {
        if !self.caller.is_retry && self.exchange.user.is_none() {
            return Ok(None);
        }
        let mut attempts = self.earlier(self.failure_key(), None, MAX_CANDIDATES)?;
        attempts
            .retain(|other| self.may_repeat(other) && self.is_same_sender(other) && other.user == self.exchange.user);
        let mut unanswered = Vec::new();
        for attempt in attempts {
            let latest = self.index.latest_in(attempt.conversation, self.exchange.seq)?;
            if latest == Some(attempt.seq) {
                unanswered.push(attempt);
            }
        }
        Ok(if unanswered.len() == 1 { unanswered.pop() } else { None })
    }

    fn failure_key(&self) -> Fingerprint {
        Fingerprint::of("failed", "").and(self.outline.whole().0).and(self.outline.system)
    }

    /// Stores the link keys by which later calls find this call.
    pub fn put_link_keys(&self, link: &Link) -> Result<LinkTrace, Error> {
        let index = self.index;
        let seq = self.exchange.seq;
        let last = self.outline.turns.last();
        let asked = last.map(Turn::fingerprint);
        let answer = self.call.answer.as_ref().map(Turn::of);
        if let Some(answer) = answer.filter(|_| self.exchange.outcome != Outcome::Open || self.call.finished) {
            index.put_link_key(answer.fingerprint(), asked, seq)?;
        }
        let last_call = self.call.answer.iter().flat_map(|answer| &answer.tool_calls).next_back();
        if let Some(id) = last_call.and_then(|call| call.id.as_deref()).filter(|id| id.len() >= MIN_CALL_ID_BYTES) {
            index.put_link_key(Fingerprint::of("call", id), None, seq)?;
        }
        for id in &self.call.answer_ids {
            index.put_link_key(id_key(id), None, seq)?;
        }
        let keys = self.original()?.map_or([self.session(), None], |original| self.copy_keys(&original));
        for key in keys.into_iter().flatten() {
            index.put_link_key(key, None, seq)?;
        }
        if let Some(task) = self.parent_session() {
            index.put_link_key(task, Some(task), seq)?;
        }
        match &link.previous {
            Some(previous) => index.put_link_key(next_key(previous.seq), asked, seq)?,
            None if self.exchange.outcome == Outcome::Failed => index.put_link_key(self.failure_key(), None, seq)?,
            None => {}
        }
        if let Some(probe) = link.previous.as_ref().and_then(|_| self.summary()) {
            index.execute("INSERT OR REPLACE INTO summary VALUES (?, ?)", params![seq as i64, probe])?;
        }
        Ok(LinkTrace {
            latest: self.outline.turns.iter().rev().take(TURNS_COMPARED).map(Turn::fingerprint).collect(),
            whole: Some(self.outline.whole()),
            turn_count: self.outline.turn_count,
            system: self.outline.system,
            session: self.session(),
            call_id: answer.and_then(|answer| answer.call_id).or(last.and_then(|turn| turn.call_id)),
            awaits_results: answer.is_some_and(|answer| answer.has_tool_calls()),
        })
    }

    /// Returns the end of the answer, if the request asks for a summary. Clients cut off a summary's start and its
    /// tags.
    fn summary(&self) -> Option<String> {
        let asked = self.call.messages.last().filter(|last| !last.is_tool_result())?.text.to_ascii_lowercase();
        SUMMARY_WORDS.iter().find(|word| asked.contains(**word))?;
        let answer = self.call.answer.as_ref()?.text.trim_end();
        let without_tag = answer.rsplit_once("</").filter(|(_, tag)| tag.len() < 24).map_or(answer, |(text, _)| text);
        let without_tag = without_tag.rsplit_once("<summary>").map_or(without_tag, |(_, text)| text);
        let text = String::from_utf8(as_resent(without_tag)).ok()?;
        let start =
            (text.len().saturating_sub(*PROBE_BYTES.end())..text.len()).find(|&at| text.is_char_boundary(at))?;
        Some(text[start..].to_owned()).filter(|probe| probe.len() >= *PROBE_BYTES.start())
    }
}
