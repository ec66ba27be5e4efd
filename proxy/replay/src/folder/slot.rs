//! One file during a run: what it holds, how often it was asked for, and what is being recorded into it.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{file::Edit, recording::Recording, reply::Reply};
use crate::{
    hosts::RecordedServer,
    matching::{MatchRules, ParsedRequest},
};

#[derive(Clone)]
pub(super) struct Slot {
    pub path: PathBuf,
    /// The file's content as it is on the disk. A new file has no reply until the first is written.
    pub recording: Recording,
    /// The request without the parts that a match ignores.
    pub reduced: Arc<ParsedRequest>,
    pub recorded_at: RecordedServer,
    pub edit: Edit,
    pub times_asked: usize,
    /// Whether the file lies outside the test's own folder.
    pub is_borrowed: bool,
    /// Whether another worker recorded the file in this run.
    pub is_current: bool,
    /// This run's answers, in the order of their requests.
    pub attempts: Vec<Attempt>,
    /// The file's replies before this run recorded any.
    pub earlier: Vec<Arc<Reply>>,
    /// The scope's slot for the request as it was before a change, if this file has taken over its answer.
    pub former: Option<usize>,
    pub was_written: bool,
    /// Whether writing has stopped, because the file would hold a secret or could not be written.
    pub is_refused: bool,
}

#[derive(Clone)]
pub(super) enum Attempt {
    Pending,
    Failed,
    Done(Arc<Reply>),
}

/// How the test or command stands.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Verdict {
    Running,
    Passed,
    Failed,
}

impl Slot {
    pub fn new(path: PathBuf, recording: Recording, edit: Edit, rules: &MatchRules) -> Self {
        Self {
            reduced: Arc::new(rules.reduce_recorded(recording.request.clone())),
            recorded_at: recording.recorded_at(),
            earlier: recording.replies.clone(),
            path,
            recording,
            edit,
            times_asked: 0,
            is_borrowed: false,
            is_current: false,
            attempts: Vec::new(),
            former: None,
            was_written: false,
            is_refused: false,
        }
    }

    pub fn load(path: &Path, rules: &MatchRules) -> Result<Self, String> {
        let (recording, edit) = Recording::load(path)?;
        Ok(Self::new(path.into(), recording, edit, rules))
    }

    /// Returns this run's answers, in order.
    pub fn answers(&self) -> impl Iterator<Item = &Arc<Reply>> {
        self.attempts.iter().filter_map(|attempt| if let Attempt::Done(reply) = attempt { Some(reply) } else { None })
    }

    /// Returns whether `reply` is a new error, cut or timeout. Only a test that passes shows that it was meant.
    pub fn is_suspect(&self, reply: &Arc<Reply>) -> bool {
        reply.fault().is_some() && !self.earlier.contains(reply)
    }

    /// Returns what the file should hold now.
    pub fn replies(&self, verdict: Verdict, keeps_repeats: bool) -> Vec<Arc<Reply>> {
        let mut replies = Vec::new();
        for attempt in &self.attempts {
            match attempt {
                Attempt::Done(reply) if verdict == Verdict::Passed || !self.is_suspect(reply) => {
                    replies.push(reply.clone())
                }
                Attempt::Pending | Attempt::Done(_) if verdict == Verdict::Running => break,
                _ => {}
            }
        }
        let is_good = |reply: &Arc<Reply>| reply.fault().is_none();
        // An application with a fallback passes its test even when the key has expired or the server is down.
        let was_refused = replies
            .last()
            .is_some_and(|last| matches!(last.status, 401..=403 | 429 | 500..) && last.client_left.is_none());
        if was_refused && self.earlier.last().is_some_and(is_good) && !replies.iter().any(is_good) {
            return self.earlier.clone();
        }
        if verdict == Verdict::Failed {
            replies.splice(..self.earlier.len().min(replies.len()), self.earlier.iter().cloned());
        } else if verdict == Verdict::Running || replies.is_empty() {
            replies.extend(self.earlier.iter().skip(replies.len()).cloned());
        }
        if replies == self.earlier {
            return replies;
        }
        // A replay repeats the last answer anyway.
        let request = &self.recording.request;
        while let [.., before, last] = &replies[..]
            && !keeps_repeats
            && (before == last || (before.is_like(last, request) && !last.has_ids(request)))
        {
            replies.pop();
        }
        replies
    }
}
