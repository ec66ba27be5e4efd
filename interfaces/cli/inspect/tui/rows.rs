//! Loads the list of exchanges or of conversations. Both include the gaps, since what the user seeks may lie in one.

use tapstone_analysis::{Conversation, Entry, Error, Filter, Reader, Terms};
use tapstone_core::Tag;

#[derive(Clone, PartialEq)]
pub enum Row {
    Entry(Entry),
    Conversation(Box<Conversation>),
}

/// Identifies a row across reloads, even when the row's content changes.
#[derive(PartialEq)]
pub enum RowKey {
    Entry(u64),
    Conversation(Tag),
}

impl Row {
    pub fn key(&self) -> RowKey {
        match self {
            Self::Entry(entry) => RowKey::Entry(entry.seq()),
            Self::Conversation(conversation) => RowKey::Conversation(conversation.id),
        }
    }

    pub fn seq(&self) -> u64 {
        match self {
            Self::Entry(entry) => entry.seq(),
            Self::Conversation(conversation) => conversation.last_seq,
        }
    }
}

pub fn exchanges(reader: &mut Reader, filter: &Filter, terms: Option<&Terms>, limit: usize) -> Result<Vec<Row>, Error> {
    let Some(terms) = terms else { return Ok(reader.newest(filter, limit)?.into_iter().map(Row::Entry).collect()) };
    let mut rows = gaps(reader, filter)?;
    tapstone_analysis::search(reader, terms, filter, Some(limit), |hit| {
        rows.push(Row::Entry(hit.entry));
        Ok::<_, Error>(())
    })?;
    Ok(rows)
}

pub fn conversations(
    reader: &mut Reader,
    filter: &Filter,
    terms: Option<&Terms>,
    limit: usize,
) -> Result<Vec<Row>, Error> {
    let mut found = Vec::new();
    match terms {
        Some(terms) => {
            let hits = tapstone_analysis::search_conversations(reader, terms, filter, limit)?;
            for id in hits.iter().filter_map(|hit| hit.entry.as_exchange()?.conversation) {
                found.push(tapstone_analysis::conversation(reader, id)?);
            }
        }
        None => tapstone_analysis::conversations(reader, filter, |conversation| {
            found.push(conversation);
            Ok::<_, Error>(found.len() < limit)
        })?,
    }
    let mut rows = gaps(reader, filter)?;
    rows.extend(found.into_iter().map(|conversation| Row::Conversation(conversation.into())));
    Ok(rows)
}

fn gaps(reader: &mut Reader, filter: &Filter) -> Result<Vec<Row>, Error> {
    Ok(reader.gaps(filter)?.into_iter().map(Row::Entry).collect())
}
