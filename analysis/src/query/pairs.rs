//! Pairing the model calls of two runs, so that each can be compared with its counterpart.

use std::collections::{HashMap, HashSet, VecDeque};

use serde_json::json;
use tapstone_core::{Id, Tag};

use crate::{
    Error,
    read::Reader,
    rows::{Entry, Filter},
};

/// A call of either run, or of both.
#[derive(Clone, Debug)]
pub struct Pair {
    pub before: Option<Entry>,
    pub after: Option<Entry>,
}

const LIKENESSES: usize = 9;

struct Candidate {
    entry: Entry,
    /// What it may share with its counterpart, the surest sign first.
    likenesses: [Option<Id>; LIKENESSES],
    /// The call that it is a copy of.
    original: Option<Tag>,
}

/// A call that was sent again twice has one copy left over, which is no other call's counterpart.
fn keep_copies_for_originals(copies: &mut [Candidate], others: &[Candidate]) {
    let originals: HashSet<Tag> = others.iter().filter_map(|other| other.entry.id()).collect();
    for copy in copies.iter_mut().filter(|copy| copy.original.is_some_and(|id| originals.contains(&id))) {
        copy.likenesses[2..].fill(None);
    }
}

impl Reader {
    /// The pairs come in the order of the first run, and then the calls that only the second has. The pairing is DERIVED: a copy with its original, else by the
    /// same user and messages, else the same messages, else the same last question, else the same opening and length, else their order.
    pub fn pair_calls(&mut self, before: &Filter, after: &Filter) -> Result<Vec<Pair>, Error> {
        let mut before = self.candidates(before)?;
        let mut after = self.candidates(after)?;
        // In one direction a copy's original is on the left, and in the other on the right.
        after.iter_mut().for_each(|candidate| candidate.likenesses.swap(0, 1));
        keep_copies_for_originals(&mut before, &after);
        keep_copies_for_originals(&mut after, &before);
        let mut partners: Vec<Option<usize>> = vec![None; before.len()];
        let mut is_taken = vec![false; after.len()];
        for level in 0..LIKENESSES {
            let mut waiting = HashMap::<Id, VecDeque<usize>>::new();
            for (n, candidate) in after.iter().enumerate().filter(|(n, _)| !is_taken[*n]) {
                if let Some(likeness) = candidate.likenesses[level] {
                    waiting.entry(likeness).or_default().push_back(n);
                }
            }
            for (candidate, partner) in before.iter().zip(&mut partners).filter(|(_, partner)| partner.is_none()) {
                *partner = candidate.likenesses[level].and_then(|likeness| waiting.get_mut(&likeness)?.pop_front());
                partner.iter().for_each(|&n| is_taken[n] = true);
            }
        }
        let pair = |(candidate, partner): (Candidate, Option<usize>)| Pair {
            before: Some(candidate.entry),
            after: partner.map(|n| after[n].entry.clone()),
        };
        let added = after.iter().zip(is_taken).filter(|(_, is_taken)| !is_taken);
        let added = added.map(|(candidate, _)| Pair { before: None, after: Some(candidate.entry.clone()) });
        Ok(before.into_iter().zip(partners).map(pair).chain(added).collect())
    }

    fn candidates(&mut self, filter: &Filter) -> Result<Vec<Candidate>, Error> {
        let mut candidates = Vec::new();
        self.each(filter, |reader, entry| {
            let Some(exchange) = entry.as_exchange().filter(|exchange| exchange.is_model_call()) else { return Ok(()) };
            let detail = reader.outline(&entry)?;
            let messages = reader.call(&detail)?.map(|call| call.messages).unwrap_or_default();
            let mut questions = messages.iter().filter(|message| message.role == "user").map(|message| &message.text);
            let first = questions.clone().next();
            let last = questions.next_back();
            let count = messages.len();
            let original = exchange.notes.resends;
            let said = Id::of(json!(messages).to_string().as_bytes());
            let signs = [
                Some(json!(exchange.id)),
                original.map(|id| json!(id)),
                original.map(|id| json!(id)),
                Some(json!([said, exchange.user])),
                Some(json!(said)),
                Some(json!([last, count])),
                Some(json!([first, count])),
                Some(json!(count)),
                Some(json!(null)),
            ];
            let likenesses = signs.map(|sign| Some(Id::of(json!([exchange.kind, sign?]).to_string().as_bytes())));
            candidates.push(Candidate { entry, likenesses, original });
            Ok::<_, Error>(())
        })?;
        Ok(candidates)
    }
}
