//! Finding text. The index only narrows the search: each hit is confirmed in the ledger's own bytes.

use std::collections::{BTreeSet, HashSet};

use crate::{
    Entry, Error, Filter, Reader, passages, text,
    words::{fold, fold_letter, words},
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

    /// Takes an excerpt from the latest text that has the first phrase, which in a chat is the newest turn.
    fn excerpt(&self, texts: &[String]) -> Option<String> {
        let mut missing: Vec<&String> = self.0.iter().collect();
        let mut place = None;
        for text in texts.iter().rev() {
            let folded = fold(text);
            missing.retain(|term| !folded.contains(*term));
            place = place.or_else(|| Some((text, folded.find(&self.0[0])?)));
        }
        let (text, start) = place.filter(|_| missing.is_empty())?;
        let letters = || words(text).flat_map(|word| [" ", word]).skip(1).flat_map(str::chars);
        let mut folded_length = 0;
        let mut before = 0;
        for letter in letters() {
            folded_length += fold_letter(letter).map(char::len_utf8).sum::<usize>();
            if folded_length > start {
                break;
            }
            before += 1;
        }
        let skipped = usize::saturating_sub(before, LETTERS_AROUND);
        let mut rest = letters().skip(skipped);
        let shown: String = rest.by_ref().take(before - skipped + self.0[0].chars().count() + LETTERS_AROUND).collect();
        let dots = |is_cut| if is_cut { "…" } else { "" };
        Some(format!("{}{shown}{}", dots(skipped > 0), dots(rest.next().is_some())))
    }
}

/// Visits the exchanges that match, oldest first: all of them, or the `newest` so many.
pub fn search<E: From<Error>>(
    reader: &mut Reader,
    terms: &Terms,
    filter: &Filter,
    newest: Option<usize>,
    mut visit: impl FnMut(Hit) -> Result<(), E>,
) -> Result<(), E> {
    let candidates = may_match(reader, terms)?;
    let confirm = |seq| confirm(reader, seq, terms, filter).transpose();
    let Some(count) = newest else {
        return candidates.into_iter().filter_map(confirm).try_for_each(|hit| visit(hit?));
    };
    let hits: Vec<Hit> = candidates.into_iter().rev().filter_map(confirm).take(count).collect::<Result<_, _>>()?;
    hits.into_iter().rev().try_for_each(visit)
}

/// The newest match in each of the `count` conversations that matched last, newest first.
pub fn search_conversations(
    reader: &mut Reader,
    terms: &Terms,
    filter: &Filter,
    count: usize,
) -> Result<Vec<Hit>, Error> {
    let mut found = HashSet::new();
    let mut hits = Vec::new();
    for seq in may_match(reader, terms)?.into_iter().rev() {
        if hits.len() == count {
            break;
        }
        let conversation = reader.entry_at(seq)?.as_exchange().and_then(|exchange| exchange.conversation);
        if let Some(id) = conversation.filter(|id| !found.contains(id))
            && let Some(hit) = confirm(reader, seq, terms, filter)?
        {
            found.insert(id);
            hits.push(hit);
        }
    }
    Ok(hits)
}

/// Every exchange that matches, and perhaps some that do not.
fn may_match(reader: &mut Reader, terms: &Terms) -> Result<BTreeSet<u64>, Error> {
    reader.with_recovery(|reader| {
        let unindexed = passages::index_text(reader)?;
        let each: Vec<BTreeSet<u64>> =
            terms.0.iter().map(|term| passages::may_hold(reader, term)).collect::<Result<_, _>>()?;
        Ok(&each.into_iter().reduce(|some, others| &some & &others).unwrap_or_default() | &unindexed)
    })
}

fn confirm(reader: &mut Reader, seq: u64, terms: &Terms, filter: &Filter) -> Result<Option<Hit>, Error> {
    let mut row = reader.with_recovery(|reader| reader.index.row_at(seq))?;
    reader.price(&mut row);
    if !filter.admits(&row.entry) {
        return Ok(None);
    }
    let texts =
        reader.with_recovery(|reader| reader.read_row(row.clone()).and_then(|detail| text::texts(reader, &detail)));
    let excerpt = texts.map(|texts| terms.excerpt(&texts)).map_err(|error| error.to_string());
    Ok(excerpt.transpose().map(|excerpt| Hit { entry: row.entry, excerpt }))
}
