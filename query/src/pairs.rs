//! Pairing the model calls of two runs, so that each can be compared with its counterpart.

use std::collections::{HashMap, VecDeque};

use serde_json::json;
use tapstone_core::Id;

use crate::{Entry, Error, Filter, Reader};

/// A call of either run, or of both.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Pair {
    pub before: Option<Entry>,
    pub after: Option<Entry>,
}

const LIKENESSES: usize = 5;

struct Candidate {
    entry: Entry,
    /// What it may share with its counterpart, the surest sign first.
    likenesses: [Id; LIKENESSES],
}

impl Reader {
    /// The pairs come in the order of the first run, and then the calls that only the second has. The pairing is DERIVED: by the
    /// same messages, else the same last question, else the same opening and length, else their order.
    pub fn pair_calls(&mut self, before: &Filter, after: &Filter) -> Result<Vec<Pair>, Error> {
        let before = self.candidates(before)?;
        let after = self.candidates(after)?;
        let mut partners: Vec<Option<usize>> = vec![None; before.len()];
        let mut is_taken = vec![false; after.len()];
        for level in 0..LIKENESSES {
            let mut waiting = HashMap::<Id, VecDeque<usize>>::new();
            for (n, candidate) in after.iter().enumerate().filter(|(n, _)| !is_taken[*n]) {
                waiting.entry(candidate.likenesses[level]).or_default().push_back(n);
            }
            for (candidate, partner) in before.iter().zip(&mut partners).filter(|(_, partner)| partner.is_none()) {
                *partner = waiting.get_mut(&candidate.likenesses[level]).and_then(VecDeque::pop_front);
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
            let signs = [json!(messages), json!([last, count]), json!([first, count]), json!(count), json!(null)];
            let likenesses = signs.map(|sign| Id::of(json!([exchange.kind, sign]).to_string().as_bytes()));
            candidates.push(Candidate { entry, likenesses });
            Ok::<_, Error>(())
        })?;
        Ok(candidates)
    }
}
