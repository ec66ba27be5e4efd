//! A call's place in its conversation.

use tapstone_adapters::model::{Call, Kind, Message};

use crate::{Entry, Error, Filter, Reader};

/// How far back the turn before is looked for, and how many bodies are read for it.
const ENTRIES_BACK: usize = 200;
const CALLS_COMPARED: usize = 12;

fn is_same(a: &Message, b: &Message) -> bool {
    let names = |message: &Message| message.tool_calls.iter().map(|call| call.name.clone()).collect::<Vec<_>>();
    a.role == b.role && a.text.trim() == b.text.trim() && a.images == b.images && names(a) == names(b)
}

impl Reader {
    /// The earlier call to the same path that shares most messages with `call`, and how many of them `call` resends.
    pub fn turn_before(&mut self, entry: &Entry, call: &Call) -> Result<Option<(Entry, usize)>, Error> {
        let (path, mut best) = (entry.as_exchange().map(|exchange| exchange.path()), None::<(Entry, usize)>);
        let earlier = self.newest(&Filter { before: Some(entry.seq()), ..Filter::default() }, ENTRIES_BACK)?;
        let same_path = earlier.into_iter().rev().filter(|other| other.as_exchange().map(|other| other.path()) == path);
        for other in same_path.take(CALLS_COMPARED) {
            let Ok(Some(before)) = self.outline(&other).and_then(|detail| self.call(&detail)) else { continue };
            let shared = before
                .messages
                .iter()
                .chain(&before.answer)
                .zip(&call.messages)
                .take_while(|(a, b)| is_same(a, b))
                .count();
            if best.as_ref().map_or(shared > 0 || call.kind != Kind::Chat, |(_, most)| shared > *most) {
                best = Some((other, shared));
            }
            if shared > before.messages.len() {
                break;
            }
        }
        Ok(best)
    }
}
