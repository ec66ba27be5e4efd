//! Pairs the model calls of two runs, so that each call can be compared with its counterpart.

use std::collections::{HashMap, HashSet, VecDeque};

use serde_json::json;
use tapstone_core::{Id, Tag};

use crate::{
    Error,
    read::{EntryCursor, Reader},
    rows::{Entry, Filter},
};

/// A call of either run, or of both.
#[derive(Clone, Debug)]
pub struct Pair {
    pub before: Option<Entry>,
    pub after: Option<Entry>,
}

const MATCH_KEYS: usize = 9;

struct Candidate {
    entry: Entry,
    /// Hashes of what the call may share with its counterpart, the surest sign first.
    match_keys: [Option<Id>; MATCH_KEYS],
    /// The original call, if `tapstone resend` sent this call as a copy.
    original: Option<Tag>,
}

/// Lets a copy pair only with its original, if that is among `others`. A call that was resent twice has one copy left
/// over, which is no other call's counterpart.
fn keep_copies_for_originals(copies: &mut [Candidate], others: &[Candidate]) {
    let originals: HashSet<Tag> = others.iter().filter_map(|other| other.entry.id()).collect();
    for copy in copies.iter_mut().filter(|copy| copy.original.is_some_and(|id| originals.contains(&id))) {
        copy.match_keys[2..].fill(None);
    }
}

impl Reader {
    /// Returns the pairs in the order of the first run, and then the calls that only the second run has. The pairing is
    /// DERIVED. It tries, in order: a copy and its original, the same user and messages, the same messages, the same
    /// last question, the same opening and length, and the order of the calls.
    pub fn pair_calls(&mut self, before: &Filter, after: &Filter) -> Result<Vec<Pair>, Error> {
        let mut before = self.candidates(before)?;
        let mut after = self.candidates(after)?;
        // The first two keys are a call's own id and its original's id. Swapped in one run, they match a copy to its
        // original whichever run has the copy.
        for candidate in &mut after {
            candidate.match_keys.swap(0, 1);
        }
        keep_copies_for_originals(&mut before, &after);
        keep_copies_for_originals(&mut after, &before);
        let mut partners: Vec<Option<usize>> = vec![None; before.len()];
        let mut is_taken = vec![false; after.len()];
        for level in 0..MATCH_KEYS {
            let mut waiting = HashMap::<Id, VecDeque<usize>>::new();
            for (n, candidate) in after.iter().enumerate().filter(|(n, _)| !is_taken[*n]) {
                if let Some(key) = candidate.match_keys[level] {
                    waiting.entry(key).or_default().push_back(n);
                }
            }
            for (candidate, partner) in before.iter().zip(&mut partners).filter(|(_, partner)| partner.is_none()) {
                *partner = candidate.match_keys[level].and_then(|key| waiting.get_mut(&key)?.pop_front());
                if let Some(n) = *partner {
                    is_taken[n] = true;
                }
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
        let mut entries = EntryCursor::new(filter);
        while let Some(entry) = entries.next(self)? {
            let Some(exchange) = entry.as_model_call() else { continue };
            let detail = self.outline(&entry)?;
            let messages = self.call(&detail)?.map(|call| call.messages).unwrap_or_default();
            let mut questions = messages.iter().filter(|message| message.role == "user").map(|message| &message.text);
            let first = questions.clone().next();
            let last = questions.next_back();
            let count = messages.len();
            let original = exchange.notes.resends;
            let messages_hash = Id::of(json!(messages).to_string().as_bytes());
            let signs = [
                Some(json!(exchange.id)),
                original.map(|id| json!(id)),
                original.map(|id| json!(id)),
                Some(json!([messages_hash, exchange.user])),
                Some(json!(messages_hash)),
                Some(json!([last, count])),
                Some(json!([first, count])),
                Some(json!(count)),
                Some(json!(null)),
            ];
            let match_keys = signs.map(|sign| Some(Id::of(json!([exchange.kind, sign?]).to_string().as_bytes())));
            candidates.push(Candidate { entry, match_keys, original });
        }
        Ok(candidates)
    }
}
