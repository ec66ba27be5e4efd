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
    /// Whether the file lies at the top of the folder, for any test to use.
    pub is_borrowed: bool,
    /// Whether another worker recorded the file in this run.
    pub is_current: bool,
    /// This run's answers, in the order of their requests.
    pub attempts: Vec<Attempt>,
    /// The file's replies before this run recorded any.
    pub earlier: Vec<Arc<Reply>>,
    pub was_written: bool,
    /// Whether writing has stopped, because the file would hold a secret or could not be written.
    pub is_refused: bool,
}

#[derive(Clone)]
pub(super) enum Attempt {
    Pending,
    Failed,
    /// The client left before the end, either because the test does so or because of Ctrl-C.
    Left(Arc<Reply>),
    Done(Arc<Reply>),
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
            was_written: false,
            is_refused: false,
        }
    }

    pub fn load(path: &Path, rules: &MatchRules) -> Result<Self, String> {
        let (recording, edit) = Recording::load(path)?;
        Ok(Self::new(path.into(), recording, edit, rules))
    }

    /// Returns what the file should hold now. Earlier answers beyond this run's stay, unless the run `has_passed`.
    pub fn replies(&self, has_passed: bool, keeps_repeats: bool) -> Vec<Arc<Reply>> {
        let mut replies = Vec::new();
        for attempt in &self.attempts {
            match attempt {
                Attempt::Done(reply) => replies.push(reply.clone()),
                Attempt::Left(reply) if has_passed => replies.push(reply.clone()),
                Attempt::Failed => {}
                Attempt::Pending | Attempt::Left(_) => break,
            }
        }
        if !has_passed || replies.is_empty() {
            replies.extend(self.earlier.iter().skip(replies.len()).cloned());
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
