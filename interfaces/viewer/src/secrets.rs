//! Which rows of a list sent a secret, and which secrets the latest exchanges sent.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::Serialize;
use tapstone_adapters::secrets::Scanner;
use tapstone_analysis::{Entry, Filter, LeakSearch, Outcome, Reader};

use crate::Error;

const MAX_ROWS: usize = 100;
/// How many of the latest exchanges are searched for one answer, or for one conversation.
const MAX_SEARCHED: usize = 2000;
const MAX_REMEMBERED: usize = 200_000;

/// The headings of the secrets in each exchange that has ended, by its `seq` and whether it was erased.
#[derive(Default)]
pub(crate) struct SecretFinder(HashMap<(u64, bool), BTreeSet<String>>);

#[derive(Serialize)]
pub(crate) struct SentSecrets {
    /// Each secret's heading, with the `seq` of the first exchange that sent it.
    first_sent: BTreeMap<String, u64>,
    /// How many exchanges were searched, if there are more.
    only_latest: Option<usize>,
}

impl SecretFinder {
    /// Returns how many secrets each row sent. A row is named by a conversation's id or an exchange's `seq`.
    pub fn in_rows(&mut self, reader: &mut Reader, rows: &str) -> Result<BTreeMap<String, usize>, Error> {
        let mut counts = BTreeMap::new();
        let scanner = Scanner::default();
        let mut search = LeakSearch::new(&scanner);
        for row in rows.split_terminator(',').take(MAX_ROWS) {
            let entries = match row.parse().ok().filter(|_| row.len() < 16) {
                Some(seq) => vec![reader.entry_at(seq)?],
                None => reader
                    .newest(&Filter::from_pairs([("conversation", row)]).map_err(Error::Refused)?, MAX_SEARCHED)?,
            };
            counts.insert(row.into(), self.first_sent(reader, &mut search, &entries)?.len());
        }
        Ok(counts)
    }

    pub fn in_latest(&mut self, reader: &mut Reader, filter: &Filter) -> Result<SentSecrets, Error> {
        let entries = reader.newest(filter, MAX_SEARCHED + 1)?;
        let left_out = entries.len().saturating_sub(MAX_SEARCHED);
        let first_sent = self.first_sent(reader, &mut LeakSearch::new(&Scanner::default()), &entries[left_out..])?;
        Ok(SentSecrets { first_sent, only_latest: (left_out > 0).then_some(MAX_SEARCHED) })
    }

    fn first_sent(
        &mut self,
        reader: &mut Reader,
        search: &mut LeakSearch<'_>,
        entries: &[Entry],
    ) -> Result<BTreeMap<String, u64>, Error> {
        if self.0.len() > MAX_REMEMBERED {
            self.0.clear();
        }
        let mut first_sent = BTreeMap::new();
        for entry in entries {
            let Some(exchange) = entry.as_exchange() else { continue };
            let key = (exchange.seq, exchange.erased.is_some());
            let headings = match self.0.get(&key) {
                Some(known) => known.clone(),
                None => search.headings_in(reader, entry)?,
            };
            if exchange.outcome != Outcome::Open {
                self.0.insert(key, headings.clone());
            }
            for heading in headings {
                first_sent.entry(heading).or_insert(exchange.seq);
            }
        }
        Ok(first_sent)
    }
}
