//! A gate for CI. It passes only what it has established.

mod provtrail;
mod requirements;
mod tally;
mod unread;

pub use requirements::{Assertion, Finding, GateReport, Presence, Requirements, Verdict};

use tapstone_core::event::{Source, Typed};
use tapstone_verify::Verdict as Coverage;

use self::tally::Tally;
use crate::{
    Error,
    query::leaks,
    read::VerifiedReader,
    rows::{Entry, Filter},
};

impl VerifiedReader {
    pub fn gate(&mut self, filter: &Filter, requirements: &Requirements) -> Result<GateReport, Error> {
        self.read_calls()?;
        let mut tally = Tally::new(filter, requirements);
        // What could not be read has no model or path to be chosen by, so the tally applies the rest of the filter.
        self.each(&filter.period_and_session(), |reader, entry| tally.add(reader, &entry))?;

        let others = self.non_exchanges()?;
        for entry in others.iter().filter(|entry| filter.covers(entry)) {
            match entry {
                Entry::Event(event) if event.operation == Source::OPERATION => tally.add_source(event.seq),
                Entry::Run(_) => tally.add_run(),
                _ => {}
            }
        }
        for interruption in self.interruptions(&others, filter) {
            tally.add_interruption(interruption);
        }
        for assertion in &requirements.assertions {
            if let Assertion::NoSecrets(scanner) = assertion {
                tally.add_leaks(&leaks::leaks(self, scanner, filter)?);
            }
        }
        Ok(tally.conclude())
    }

    /// Each writer that died and whose gap is not declared yet, if it may bear on what `filter` chooses.
    fn interruptions(&self, entries: &[Entry], filter: &Filter) -> Vec<String> {
        let markers = self.unsettled_runs();
        // Another writer may have recovered a run since the verification, in records that we do not see.
        let verifier_found_one = self.verified().report().dimensions.coverage == Coverage::Unknown;
        let mut found = Vec::new();
        let mut is_explained = false;
        for entry in entries {
            let Entry::Run(run) = entry else { continue };
            let marker = markers.iter().find(|(id, _)| *id == run.id);
            let is_dead = marker.map_or(verifier_found_one, |(_, is_alive)| !is_alive);
            if run.until.is_none() && is_dead {
                is_explained = true;
                found.extend(filter.covers(entry).then(|| format!("after run {}, which was interrupted", run.id)));
            }
        }
        // Nothing says when such a writer ran, or in which session.
        for (id, is_alive) in markers {
            if !is_alive && entries.iter().all(|entry| entry.id() != Some(*id)) {
                is_explained = true;
                found.push(format!("of run {id}, which was interrupted and has no records"));
            }
        }
        if verifier_found_one && !is_explained {
            found.push("of a run that is unsettled; see `tapstone verify`".into());
        }
        found
    }
}
