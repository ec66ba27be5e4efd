//! Searches the ledger for text. The index only narrows the search: each hit is confirmed in the ledger's own bytes.

use std::{
    collections::{BTreeSet, HashSet},
    ops::Range,
};

use tapstone_adapters::{
    secrets::{MAX_SECRET_LEN, Redactor},
    terminal::short_id,
    text::{fold, fold_with_places},
};

use super::text_index;
use crate::{
    Error,
    read::{Reader, searchable_text, texts},
    rows::{Entry, Filter},
};

const CHARS_AROUND: usize = 50;
const TEXTS_SCANNED: usize = 16;
const MAX_UNSEARCHED: usize = 1000;

/// Phrases that must all occur, in any case and with any spacing. Nothing in them is syntax.
#[derive(Clone, Debug)]
pub struct Terms {
    folded: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Hit {
    pub entry: Entry,
    /// The text around the first phrase, or why this exchange could not be searched.
    pub excerpt: Result<String, String>,
}

impl Terms {
    /// Returns `None` if every phrase is blank.
    pub fn new(phrases: &[String]) -> Option<Self> {
        let folded = phrases.iter().map(|phrase| fold(phrase.as_bytes())).filter(|phrase| !phrase.is_empty());
        Some(Self { folded: folded.collect() }).filter(|it| !it.folded.is_empty())
    }

    /// Takes an excerpt from the latest text that has the first phrase, which in a chat is the newest turn.
    fn excerpt(&self, texts: &[String], redactor: &Redactor) -> Option<String> {
        let mut missing: Vec<&String> = self.folded.iter().collect();
        let mut holder = None;
        for text in texts.iter().rev() {
            let folded = fold(text.as_bytes());
            missing.retain(|term| !folded.contains(*term));
            holder = holder.or(folded.contains(&self.folded[0]).then_some(text));
        }
        let text = holder.filter(|_| missing.is_empty())?;
        // Show the redactor the newest texts first, since an answer may repeat a password that only the prompt labels.
        let newest = texts.iter().rev().take(TEXTS_SCANNED).filter(|text| text.len() <= MAX_SECRET_LEN);
        for text in newest {
            redactor.text(text);
        }
        let found = self.place_in(text)?;
        let near = found.start.saturating_sub(MAX_SECRET_LEN)..text.len().min(found.end + MAX_SECRET_LEN);
        let near = String::from_utf8_lossy(&text.as_bytes()[near]);
        let shown = redactor.text(&near);
        // The phrase may itself be a secret.
        let found = self.place_in(&shown).or_else(|| shown.find("***").map(|at| at..at))?;
        let is_space = |character: char| character.is_whitespace() || character.is_control();
        let spaced = |chars: &mut dyn Iterator<Item = char>| {
            let mut follows_space = false;
            let mut chars = chars.map(|character| if is_space(character) { ' ' } else { character });
            let mut chars =
                chars.by_ref().filter(|it| !(std::mem::replace(&mut follows_space, *it == ' ') && *it == ' '));
            let part: Vec<char> = chars.by_ref().take(CHARS_AROUND).collect();
            part.into_iter().chain(chars.find(|character| *character != ' ').map(|_| '…')).collect::<Vec<_>>()
        };
        let before = spaced(&mut shown[..found.start].chars().rev()).into_iter().rev();
        let after = spaced(&mut shown[found.end..].chars());
        let words = shown[found].split(is_space).filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
        Some(before.chain(words.chars()).chain(after).collect::<String>().trim().into())
    }

    fn place_in(&self, text: &str) -> Option<Range<usize>> {
        let (folded, place) = fold_with_places(text.as_bytes());
        let start = folded.find(&self.folded[0])?;
        let found = place(start..start + self.folded[0].len())?;
        let boundary = |at: usize| (at..).find(|&at| text.is_char_boundary(at)).unwrap_or(at);
        Some(boundary(found.start)..boundary(found.end))
    }
}

/// Says which of the exchanges that `filter` admits a search cannot read in full, if there are any.
pub fn unsearched(reader: &mut Reader, filter: &Filter) -> Result<Option<String>, Error> {
    let marked = reader.with_recovery(|reader| text_index::look_up(reader, &[]))?.1.unread;
    let mut rows = Vec::new();
    for seq in marked.into_iter().rev() {
        let row = reader.with_recovery(|reader| reader.index.row_at(seq))?;
        if filter.admits(&row.entry) {
            rows.push(row);
        }
        if rows.len() == MAX_UNSEARCHED {
            break;
        }
    }
    let Some(newest) = rows.first() else { return Ok(None) };
    let searched =
        reader.with_recovery(|reader| reader.read_row(newest.clone()).and_then(|it| searchable_text(reader, &it)))?;
    let id = newest.entry.id().map(short_id).unwrap_or_default();
    let count = match rows.len() {
        1 => "1 exchange".into(),
        MAX_UNSEARCHED => format!("at least {MAX_UNSEARCHED} exchanges"),
        count => format!("{count} exchanges"),
    };
    Ok(searched.unread.map(|why| format!("{count} could not be searched in full, such as {id}: {why}")))
}

/// Visits the exchanges that match, oldest first. If `newest` is given, only that many of the latest are visited.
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

/// Returns the newest match in each of the `count` conversations that matched last, newest first.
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

/// Returns the `seq` of every exchange that matches, and perhaps of some that do not.
fn may_match(reader: &mut Reader, terms: &Terms) -> Result<BTreeSet<u64>, Error> {
    let (mut found, uncovered) = reader.with_recovery(|reader| text_index::look_up(reader, &terms.folded))?;
    found.extend(uncovered.unindexed);
    Ok(found)
}

fn confirm(reader: &mut Reader, seq: u64, terms: &Terms, filter: &Filter) -> Result<Option<Hit>, Error> {
    let mut row = reader.with_recovery(|reader| reader.index.row_at(seq))?;
    reader.price(&mut row);
    if !filter.admits(&row.entry) {
        return Ok(None);
    }
    let texts = reader.with_recovery(|reader| reader.read_row(row.clone()).and_then(|detail| texts(reader, &detail)));
    let excerpt = texts.map(|texts| terms.excerpt(&texts, &reader.redactor)).map_err(|error| error.to_string());
    Ok(excerpt.transpose().map(|excerpt| Hit { entry: row.entry, excerpt }))
}
