//! The gate for CI. An assertion passes only if the ledger proves it.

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
    read::{EntryCursor, VerifiedReader},
    rows::{Entry, Filter},
};

impl VerifiedReader {
    pub fn gate(&mut self, filter: &Filter, requirements: &Requirements) -> Result<GateReport, Error> {
        self.ensure_derived()?;
        let mut tally = Tally::new(filter, requirements);
        // An exchange that could not be parsed has no model or path to filter by, so the tally applies the rest of the
        // filter.
        let period_and_session = filter.period_and_session();
        let mut entries = EntryCursor::new(&period_and_session);
        while let Some(entry) = entries.next(self)? {
            tally.add(self, &entry)?;
        }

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
                tally.add_leaks(&leaks(self, scanner, filter)?);
            }
        }
        Ok(tally.conclude(if self.whole().is_some() { "the ledger" } else { "the chosen part" }))
    }

    /// Describes each writer that died and whose gap is not declared yet, if it may affect what `filter` chooses.
    fn interruptions(&self, entries: &[Entry], filter: &Filter) -> Vec<String> {
        let markers = self.unsettled_runs();
        // Another writer may have recovered a run since the verification, in records that we do not see.
        let verifier_found_one = match self.whole() {
            Some(verified) => verified.report().dimensions.coverage == Coverage::Unknown,
            None => markers.iter().any(|(_, is_alive)| !is_alive),
        };
        let mut found = Vec::new();
        let mut is_explained = false;
        for entry in entries {
            let Entry::Run(run) = entry else { continue };
            let marker = markers.iter().find(|(id, _)| *id == run.id);
            let is_dead = marker.map_or(verifier_found_one, |(_, is_alive)| !is_alive);
            if run.until.is_none() && is_dead {
                is_explained = true;
                if filter.covers(entry) {
                    found.push(format!("after run {}, which was interrupted", run.id));
                }
            }
        }
        // A dead writer with no records always counts, since nothing says when it ran or in which session.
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
