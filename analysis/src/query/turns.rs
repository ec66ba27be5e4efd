//! Finds the call before a given call in its conversation.

use tapstone_adapters::model::{Call, Message};

use crate::{Error, read::Reader, rows::Entry};

fn is_same(a: &Message, b: &Message) -> bool {
    let names = |message: &Message| message.tool_calls.iter().map(|call| call.name.clone()).collect::<Vec<_>>();
    a.role == b.role && a.text.trim() == b.text.trim() && a.images == b.images && names(a) == names(b)
}

/// Returns the call that `entry` continues.
pub fn previous(reader: &mut Reader, entry: &Entry) -> Result<Option<Entry>, Error> {
    let previous = reader.entry_at(entry.seq())?.as_exchange().and_then(|exchange| exchange.previous);
    previous.map(|id| reader.find(&id.to_string())).transpose()
}

/// Works as [`previous`], and also returns how many of the first messages of `call` are resent unchanged.
pub fn turn_before(reader: &mut Reader, entry: &Entry, call: &Call) -> Result<Option<(Entry, usize)>, Error> {
    let Some(previous) = previous(reader, entry)? else { return Ok(None) };
    let detail = reader.outline(&previous)?;
    let shared = reader.call(&detail)?.map_or(0, |before| {
        let earlier = before.messages.iter().chain(&before.answer);
        earlier.zip(&call.messages).take_while(|(a, b)| is_same(a, b)).count()
    });
    Ok(Some((previous, shared)))
}
