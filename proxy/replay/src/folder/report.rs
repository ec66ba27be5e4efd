//! What happened to the recordings, for a summary.

use std::{path::PathBuf, sync::Arc};

use super::{
    reply::Reply,
    slot::{Slot, Verdict},
};

const MAX_LISTED: usize = 1000;

#[derive(Clone, Debug, Default)]
pub struct Report {
    pub replayed: u64,
    /// Each file that was written, with a remark if an answer in it is an error or was cut.
    pub recorded: Vec<String>,
    /// Each file that was moved, and where to.
    pub moved: Vec<String>,
    /// How many files were recorded again and had the same answers.
    pub unchanged: u64,
    pub missed: u64,
    /// The first misses, each as its request and the reason.
    pub misses: Vec<(String, String)>,
    /// What else makes the run a failure, such as a secret that stopped a file.
    pub failures: Vec<String>,
    pub warnings: Vec<String>,
    pub used: Vec<PathBuf>,
    pub unused: Vec<PathBuf>,
    /// The files of tests that are gone, which another test has used.
    pub borrowed: Vec<PathBuf>,
}

impl Report {
    pub(super) fn miss(&mut self, request: &str, why: &str) {
        self.missed += 1;
        add(&mut self.misses, (request.into(), why.into()));
    }

    pub(super) fn fail(&mut self, problem: String) {
        add(&mut self.failures, problem);
    }

    pub(super) fn warn(&mut self, warning: String) {
        add(&mut self.warnings, warning);
    }

    /// Adds what became of a file, once it is saved.
    pub(super) fn add_file(&mut self, slot: &Slot, verdict: Verdict) {
        let path = slot.path.display();
        let replies = &slot.recording.replies;
        let remark_on = |reply: &Arc<Reply>| Some(format!(" ({})", reply.fault()?));
        let is_dropped = |reply: &&Arc<Reply>| match verdict {
            Verdict::Failed => !replies.contains(reply) && (reply.fault().is_some() || !slot.earlier.is_empty()),
            _ => reply.fault().is_some() && replies.iter().all(|kept| kept.fault().is_none()),
        };
        let dropped = slot.answers().find(is_dropped).filter(|_| !slot.is_refused);
        if let Some(reply) = dropped {
            let answer = remark_on(reply).unwrap_or_default();
            let why = match verdict {
                Verdict::Failed => "the test or command failed".into(),
                _ => format!("it would replace a good one. If you mean that, delete {path} first"),
            };
            self.warn(format!("the new answer{answer} to {} was not kept, since {why}", slot.recording.request.name()));
        }
        if slot.was_written && *replies != slot.earlier {
            let remark = replies.iter().find_map(remark_on).unwrap_or_default();
            self.recorded.push(format!("{path}{remark}"));
        } else if dropped.is_none() && slot.answers().next().is_some() && !slot.is_refused {
            self.unchanged += 1;
        }
        let paths = if slot.times_asked == 0 { &mut self.unused } else { &mut self.used };
        paths.push(slot.path.clone());
    }

    /// Takes out the misses and failures so far, as sentences.
    pub fn take_problems(&mut self) -> Vec<String> {
        let misses = self.misses.drain(..).map(|(request, why)| format!("tapstone has no answer to {request}: {why}"));
        misses.chain(self.failures.drain(..)).collect()
    }
}

fn add<T: PartialEq>(list: &mut Vec<T>, item: T) {
    if list.len() < MAX_LISTED && !list.contains(&item) {
        list.push(item);
    }
}
