//! A call's place in its conversation.

use tapstone_adapters::model::{Call, Message};

use crate::{Entry, Error, Reader};

fn is_same(a: &Message, b: &Message) -> bool {
    let names = |message: &Message| message.tool_calls.iter().map(|call| call.name.clone()).collect::<Vec<_>>();
    a.role == b.role && a.text.trim() == b.text.trim() && a.images == b.images && names(a) == names(b)
}

impl Reader {
    /// The call that `entry` goes on from.
    pub fn previous(&mut self, entry: &Entry) -> Result<Option<Entry>, Error> {
        let previous = self.entry_at(entry.seq())?.as_exchange().and_then(|exchange| exchange.previous);
        previous.map(|id| self.find(&id.to_string())).transpose()
    }

    /// As [`Self::previous`], with how many of the first messages of `call` are resent unchanged.
    pub fn turn_before(&mut self, entry: &Entry, call: &Call) -> Result<Option<(Entry, usize)>, Error> {
        let Some(previous) = self.previous(entry)? else { return Ok(None) };
        let detail = self.outline(&previous)?;
        let shared = self.call(&detail)?.map_or(0, |before| {
            let earlier = before.messages.iter().chain(&before.answer);
            earlier.zip(&call.messages).take_while(|(a, b)| is_same(a, b)).count()
        });
        Ok(Some((previous, shared)))
    }
}
