//! Explaining a miss by the recording that is most like it.

use serde_json::json;
use tapstone_analysis::{Change, changes};

use crate::{
    hosts::{HostFilter, RecordedServer},
    matching::ParsedRequest,
};

/// Bounds the time that explaining a miss takes.
pub(crate) const MAX_COMPARED: usize = 2000;
const CHANGES_SHOWN: usize = 8;

pub(crate) struct Nearest<'a> {
    asked: &'a ParsedRequest,
    host_filter: HostFilter<'a>,
    best: Option<Candidate>,
}

pub(crate) struct Candidate {
    /// The number that the caller gave to this recording.
    pub number: usize,
    /// In order of weight: whether the path differs, the count of changes in the request line, whether the body is of
    /// another kind, and how much the body differs.
    distance: (bool, usize, bool, usize),
    changes: Vec<Change>,
}

impl<'a> Nearest<'a> {
    pub fn to(asked: &'a ParsedRequest, host_filter: HostFilter<'a>) -> Self {
        Self { asked, host_filter, best: None }
    }

    pub fn consider(&mut self, number: usize, recorded: &ParsedRequest, recorded_at: &RecordedServer) {
        let host = self.host_filter.host();
        let recorded_host = if recorded_at.is_for(self.host_filter) { host } else { recorded_at.host.as_deref() };
        let line = |request: &ParsedRequest, host| {
            let ParsedRequest { method, path, query, .. } = request;
            json!({"method": method, "path": path, "query": query, "host": host})
        };
        let in_line = changes(&line(recorded, recorded_host), &line(self.asked, host));
        let in_body = recorded.changes_in_body(self.asked);
        let size = in_body.iter().map(|change| 20 + change.size()).sum();
        let is_unlike = recorded.body.media != self.asked.body.media && recorded.body.value != self.asked.body.value;
        let distance = (recorded.path != self.asked.path, in_line.len(), is_unlike, size);
        if self.best.as_ref().is_none_or(|best| distance < best.distance) {
            self.best = Some(Candidate { number, distance, changes: [in_line, in_body].concat() });
        }
    }

    pub fn found(self) -> Option<Candidate> {
        self.best
    }
}

impl Candidate {
    pub fn has_other_path(&self) -> bool {
        self.distance.0
    }

    pub fn describe(&self, name: &str) -> String {
        let mut lines: Vec<String> = self.changes.iter().take(CHANGES_SHOWN).map(ToString::to_string).collect();
        let more = self.changes.len() - lines.len();
        if more > 0 {
            lines.push(format!("and {more} more"));
        }
        format!("the nearest recording, {name}, differs in\n  {}", lines.join("\n  "))
    }
}
