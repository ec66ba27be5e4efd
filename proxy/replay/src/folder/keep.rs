//! Saving a server's answer in its recordings file.

use std::sync::Arc;

use tapstone_adapters::credentials::STAND_IN;

use super::{
    asked::Asked,
    credentials::looks_random,
    file::stem,
    guard,
    open::Open,
    reply::{LARGEST_ANSWER, Reply},
    scope::Ticket,
    shared::Shared,
    slot::{Slot, Take},
};
use crate::answer::Answer;

/// Saves an answer that is on its way. Dropping the writer before the answer is saved gives up its reservation.
pub(super) struct Keeper {
    pub shared: Arc<Shared>,
    pub asked: Arc<Asked>,
    open: Arc<Open>,
    ticket: Ticket,
}

impl Keeper {
    pub fn new(shared: Arc<Shared>, open: Arc<Open>, asked: Arc<Asked>, ticket: Ticket) -> Self {
        open.in_flight.send_modify(|count| *count += 1);
        Self { shared, asked, open, ticket }
    }

    /// Completes once the test is over and its grace period has passed.
    pub async fn abandoned(&self) {
        let _ = self.open.is_over.subscribe().wait_for(|is_over| *is_over).await;
    }

    pub fn warn(&self, warning: String) {
        self.open.scope.lock().report.warn(warning);
    }

    pub fn fail(&self, why: &str) {
        self.open.scope.lock().report.fail(format!("{} was not recorded, since {why}", self.asked.request.name()));
    }

    pub fn may_keep_earlier_ids(&self) -> bool {
        self.ticket.earlier.as_ref().is_some_and(|earlier| earlier.has_ids(&self.asked.request))
    }

    /// Saves the answer, and returns what to send to a client that has had none of it yet. This call blocks.
    pub fn keep(mut self, live: Reply, ending: Ending) -> Option<Answer> {
        let request = &self.asked.request;
        if ending == Ending::TooLarge {
            self.fail(&format!("its answer is over the limit of {} MiB", LARGEST_ANSWER >> 20));
            return None;
        }
        let live = Reply { has_other_caller: self.ticket.has_other_caller, ..live }.tidied(&request.method);
        let (reply, objection) = self.without_credentials(live.clone());
        let earlier = self.ticket.earlier.clone().filter(|earlier| earlier.is_like(&reply, request));
        let for_client = earlier.clone().filter(|earlier| earlier.has_ids(request)).unwrap_or_else(|| Arc::new(live));
        let reply = earlier.unwrap_or_else(|| Arc::new(reply));
        self.open.note_call(&self.shared, &self.asked, &reply, true);

        let mut scope = self.open.scope.lock();
        let slot = &mut scope.slots[self.ticket.slot];
        let answer = for_client.to_answer(stem(&slot.path)).unmarked();
        slot.takes[self.ticket.take] = if ending == Ending::ClientLeft { Take::Left(reply) } else { Take::Done(reply) };
        let was_refused = slot.is_refused;
        slot.is_refused |= objection.is_some();
        match objection.or_else(|| save(&self.shared, slot, false).err()) {
            Some(problem) if !was_refused => scope.report.fail(problem),
            Some(_) => {}
            None => {
                if let Some(turn) = &mut self.ticket.turn {
                    turn.mark_used();
                }
            }
        }
        Some(answer)
    }

    /// Returns the reply with its credentials replaced, and the reason not to write it if a secret remains.
    fn without_credentials(&self, mut reply: Reply) -> (Reply, Option<String>) {
        let Asked { request, key, masked, .. } = &*self.asked;
        let issued = self.shared.issuer().replace(&mut reply, &request.path, &format!("{key} {}", self.ticket.take));
        let mut stand_ins = self.shared.stand_ins.lock();
        for (real, stand_in) in issued {
            stand_ins.learn(stand_in, real.value);
        }
        // Servers echo the key that they refuse.
        let own =
            masked.values.iter().filter(|value| !value.contains(';')).filter_map(|value| value.rsplit(' ').next());
        let own: Vec<&str> =
            own.filter(|value| value.len() >= 12 && looks_random(value) && !value.contains(STAND_IN)).collect();
        stand_ins.hide_in(&mut reply, &own);
        let objection = guard::objection(&self.shared, request, &reply, own.iter().copied().chain(stand_ins.secrets()));
        (reply, objection)
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        let mut scope = self.open.scope.lock();
        let take = &mut scope.slots[self.ticket.slot].takes[self.ticket.take];
        if matches!(take, Take::Pending) {
            *take = Take::Failed;
        }
        self.ticket.turn = None;
        self.open.in_flight.send_modify(|count| *count -= 1);
    }
}

/// Writes the slot's file, unless its answers are unchanged or the file was refused.
pub(super) fn save(shared: &Shared, slot: &mut Slot, has_passed: bool) -> Result<(), String> {
    if slot.takes.is_empty() || slot.is_refused {
        return Ok(());
    }
    let replies = slot.replies(has_passed, shared.setup.once);
    if replies == slot.recording.replies {
        return Ok(());
    }
    let before = std::mem::replace(&mut slot.recording.replies, replies);
    if let Err(error) = slot.recording.save(&slot.path) {
        slot.recording.replies = before;
        slot.is_refused = true;
        return Err(format!("{} cannot be written: {error}", slot.path.display()));
    }
    slot.was_written = true;
    Ok(())
}

/// How the reading of an answer ended.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ending {
    Whole,
    ServerLeft,
    ClientLeft,
    TooLarge,
}
