//! Finding text. The index only narrows the search: each hit is confirmed in the ledger's own bytes.

use std::collections::BTreeSet;

use crate::{
    Entry, Error, Filter, Reader,
    text::{fold, fold_letter, words},
};

const LETTERS_AROUND: usize = 50;

/// Phrases that must all occur, in any case and with any spacing. Nothing in them is syntax.
#[derive(Clone, Debug)]
pub struct Terms(Vec<String>);

#[derive(Clone, Debug)]
pub struct Hit {
    pub entry: Entry,
    /// The text around the first phrase, or why this exchange could not be searched.
    pub excerpt: Result<String, String>,
}

impl Terms {
    /// `None` if there is nothing to look for.
    pub fn new(phrases: &[String]) -> Option<Self> {
        let folded: Vec<String> =
            phrases.iter().map(|phrase| fold(phrase)).filter(|phrase| !phrase.is_empty()).collect();
        (!folded.is_empty()).then_some(Self(folded))
    }

    /// From the latest text that has the first phrase, which in a chat is the newest turn.
    fn excerpt(&self, texts: &[String]) -> Option<String> {
        let folded: Vec<String> = texts.iter().map(|text| fold(text)).collect();
        self.0.iter().all(|term| folded.iter().any(|text| text.contains(term))).then_some(())?;
        let (text, start) =
            texts.iter().zip(&folded).rev().find_map(|(text, folded)| Some((text, folded.find(&self.0[0])?)))?;
        let (spaced, mut folded_length) = (words(text).collect::<Vec<_>>().join(" "), 0);
        let before = spaced.chars().take_while(|&letter| {
            folded_length += fold_letter(letter).map(char::len_utf8).sum::<usize>();
            folded_length <= start
        });
        let before = before.count();
        let skipped = before.saturating_sub(LETTERS_AROUND);
        let shown: String =
            spaced.chars().skip(skipped).take(before - skipped + self.0[0].chars().count() + LETTERS_AROUND).collect();
        let dots = |is_cut| if is_cut { "…" } else { "" };
        Some(format!("{}{shown}{}", dots(skipped > 0), dots(!spaced.ends_with(&shown))))
    }
}

impl Reader {
    /// Visits the exchanges that match, oldest first: all of them, or the `newest` so many.
    pub fn search<E: From<Error>>(
        &mut self,
        terms: &Terms,
        filter: &Filter,
        newest: Option<usize>,
        mut visit: impl FnMut(Hit) -> Result<(), E>,
    ) -> Result<(), E> {
        let candidates = self.healing(|reader| {
            let unindexed = reader.index_text()?;
            let each: Vec<BTreeSet<u64>> =
                terms.0.iter().map(|term| reader.may_hold(term)).collect::<Result<_, _>>()?;
            Ok(&each.into_iter().reduce(|some, others| &some & &others).unwrap_or_default() | &unindexed)
        })?;
        let confirm = |seq| self.confirm(seq, terms, filter).transpose();
        let Some(count) = newest else {
            return candidates.into_iter().filter_map(confirm).try_for_each(|hit| visit(hit?));
        };
        let hits: Vec<Hit> = candidates.into_iter().rev().filter_map(confirm).take(count).collect::<Result<_, _>>()?;
        hits.into_iter().rev().try_for_each(visit)
    }

    fn confirm(&mut self, seq: u64, terms: &Terms, filter: &Filter) -> Result<Option<Hit>, Error> {
        let row = self.healing(|reader| reader.index.row_at(seq))?;
        if !filter.admits(&row.entry) {
            return Ok(None);
        }
        let texts = self.healing(|reader| reader.read_row(row.clone()).and_then(|detail| reader.texts(&detail)));
        let excerpt = texts.map(|texts| terms.excerpt(&texts)).map_err(|error| error.to_string());
        Ok(excerpt.transpose().map(|excerpt| Hit { entry: row.entry, excerpt }))
    }
}
