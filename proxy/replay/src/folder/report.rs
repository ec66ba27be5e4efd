//! What happened to the recordings, for a summary.

use std::path::PathBuf;

const MAX_LISTED: usize = 1000;

#[derive(Clone, Debug, Default)]
pub struct Report {
    pub replayed: u64,
    /// Each file that was written, with a remark if an answer in it is an error or was cut.
    pub recorded: Vec<String>,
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
