//! The two lists. Both show the gaps, since what is looked for may lie in one.

use tapstone_analysis::{Conversation, Entry, Error, Filter, Reader, Terms};
use tapstone_core::Tag;

#[derive(Clone, PartialEq)]
pub enum Row {
    Entry(Entry),
    Conversation(Box<Conversation>),
}

/// Stays the same while a row changes.
#[derive(PartialEq)]
pub enum Key {
    Entry(u64),
    Conversation(Tag),
}

impl Row {
    pub fn key(&self) -> Key {
        match self {
            Self::Entry(entry) => Key::Entry(entry.seq()),
            Self::Conversation(conversation) => Key::Conversation(conversation.id),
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
