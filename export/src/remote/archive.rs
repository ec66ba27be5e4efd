//! The *archive*: the files that a copy keeps after a size limit has evicted their content from the ledger.
//!
//! Like pieces, they are described by the names of empty notes. Each belongs to a *round*, which is the `seq` of the last
//! eviction when it was archived. Other notes say up to which record the erasures of each reason have been carried out.

use std::collections::BTreeMap;

use tapstone_analysis::Reader;
use tapstone_core::event::ErasureReason;

use super::pieces::NOTES;
use crate::Error;

#[derive(Debug, Default)]
pub(super) struct Archive {
    /// The round of each file, by the file's name.
    pub files: BTreeMap<String, u64>,
    /// The last erasure that has been carried out, by the word for its reason.
    done: BTreeMap<String, u64>,
}

/// What the erasures since the last push ask of the archive.
#[derive(Debug, Default)]
pub(super) struct Due {
    /// The files that hold nothing that is still wanted.
    pub expired: Vec<String>,
    /// The files that have to be read and rewritten.
    pub to_sweep: Vec<String>,
    /// The erasures that are done once those are, and those that are done already, as a reason and a `seq`.
    pub waiting: Vec<(ErasureReason, u64)>,
    pub done: Vec<(ErasureReason, u64)>,
}

pub(super) fn note_of(name: &str, round: u64) -> String {
    format!("{NOTES}archived_{round}_{}.note", name.replace('/', "_"))
}

pub(super) fn done_note(reason: &ErasureReason, seq: u64) -> String {
    format!("{NOTES}done_{}_{seq}.note", reason.word())
}

impl Archive {
    pub fn noted_in(files: &BTreeMap<String, u64>) -> Self {
        let mut archive = Self::default();
        for note in files.keys().filter_map(|name| name.strip_prefix(NOTES)?.strip_suffix(".note")) {
            match note.splitn(3, '_').collect::<Vec<_>>()[..] {
                ["archived", round, name] => {
                    archive.files.extend(round.parse().ok().map(|it| (name.replace('_', "/"), it)))
                }
                ["done", reason, seq] => {
                    let done = archive.done.entry(reason.into()).or_default();
                    *done = seq.parse().unwrap_or(0).max(*done);
                }
                _ => {}
            }
        }
        archive
    }

    pub fn done_up_to(&self, reason: &ErasureReason) -> u64 {
        self.done.get(reason.word()).copied().unwrap_or(0)
    }

    pub fn due(&self, reader: &Reader) -> Result<Due, Error> {
        let first_live = reader.first_live_eviction()?.unwrap_or(u64::MAX);
        let names = |is_meant: &dyn Fn(u64) -> bool| {
            Vec::from_iter(self.files.iter().filter(|(_, round)| is_meant(**round)).map(|(name, _)| name.clone()))
        };
        let mut due = Due { expired: names(&|round| round < first_live), ..Due::default() };
        let live = || self.files.values().copied().filter(|round| *round >= first_live);
        let mut last_swept = 0;
        // Content gets old in the order in which it was evicted, so an age limit reaches into the oldest round only.
        for (reason, reach) in [(ErasureReason::Prune, live().min()), (ErasureReason::Erase, live().max())] {
            let Some(new) = reader.erasures_after(self.done_up_to(&reason), &reason)? else { continue };
            match reach.filter(|round| new.oldest_entry < *round) {
                Some(round) => {
                    last_swept = round;
                    due.waiting.push((reason, new.last));
                }
                None => due.done.push((reason, new.last)),
            }
        }
        due.to_sweep = names(&|round| (first_live..=last_swept).contains(&round));
        Ok(due)
    }
}
