//! Saving a server's answer in its recordings file.

use std::sync::Arc;

use tapstone_adapters::credentials::STAND_IN;

use super::{
    active_scope::ActiveScope,
    context::FolderContext,
    credentials::looks_random,
    file::stem,
    masked_request::MaskedRequest,
    reply::{MAX_ANSWER_BYTES, Reply},
    reuse,
    scope::Reservation,
    secret_check,
    slot::{Attempt, Slot, Verdict},
};
use crate::answer::Answer;

/// Saves an answer that is on its way. Dropping the writer before the answer is saved gives up its reservation.
pub(super) struct AnswerWriter {
    pub context: Arc<FolderContext>,
    pub asked: Arc<MaskedRequest>,
    active: Arc<ActiveScope>,
    reservation: Reservation,
}

impl AnswerWriter {
    pub fn new(
        context: Arc<FolderContext>,
        active: Arc<ActiveScope>,
        asked: Arc<MaskedRequest>,
        reservation: Reservation,
    ) -> Self {
        active.in_flight.send_modify(|count| *count += 1);
        Self { context, asked, active, reservation }
    }

    /// Completes once the test is over and its grace period has passed.
    pub async fn abandoned(&self) {
        let _ = self.active.is_over.subscribe().wait_for(|is_over| *is_over).await;
    }

    pub fn warn(&self, warning: String) {
        self.active.scope.lock().report.warn(warning);
    }

    pub fn fail(&self, why: &str) {
        self.active.scope.lock().report.fail(format!("{} was not recorded, since {why}", self.asked.request.name()));
    }

    pub fn may_keep_earlier_ids(&self) -> bool {
        self.reservation.earlier.as_ref().is_some_and(|earlier| earlier.has_ids(&self.asked.request))
    }

    /// Saves the answer, and returns what to send to a client that has had none of it yet. This call blocks.
    pub fn save_answer(mut self, live: Reply, ending: Ending) -> Option<Answer> {
        let request = &self.asked.request;
        if ending == Ending::TooLarge {
            self.fail(&format!("its answer is over the limit of {} MiB", MAX_ANSWER_BYTES >> 20));
            return None;
        }
        let live = Reply { has_other_caller: self.reservation.has_other_caller, ..live }.tidied(&request.method);
        let (reply, refusal) = without_credentials(&self.context, &self.asked, live.clone(), self.reservation.attempt);
        let mut earlier = self.reservation.earlier.clone().filter(|earlier| earlier.is_like(&reply, request));
        if self.reservation.former.is_some() {
            earlier = earlier.and_then(|earlier| reuse::with_counts_of(&earlier, &reply)).map(Arc::new);
        }
        let former = self.reservation.former.filter(|_| earlier.is_some());
        let for_client = earlier.clone().filter(|earlier| earlier.has_ids(request)).unwrap_or_else(|| Arc::new(live));
        let reply = earlier.unwrap_or_else(|| Arc::new(reply));
        self.active.note_call(&self.context, &self.asked, &reply, true);

        let mut scope = self.active.scope.lock();
        let slot = &mut scope.slots[self.reservation.slot];
        let answer = for_client.to_answer(stem(&slot.path), false).unmarked();
        slot.attempts[self.reservation.attempt] = Attempt::Done(reply);
        slot.former = slot.former.or(former);
        let was_refused = slot.is_refused;
        slot.is_refused |= refusal.is_some();
        match refusal.or_else(|| save(&self.context, slot, Verdict::Running).err()) {
            Some(problem) if !was_refused => scope.report.fail(problem),
            Some(_) => {}
            None => {
                if let Some(lock) = &mut self.reservation.lock {
                    lock.mark_used();
                }
            }
        }
        Some(answer)
    }
}

/// Returns the reply with its credentials replaced, and the reason not to write it if a secret remains.
pub(super) fn without_credentials(
    context: &FolderContext,
    asked: &MaskedRequest,
    mut reply: Reply,
    attempt: usize,
) -> (Reply, Option<String>) {
    let MaskedRequest { request, key, masked, .. } = asked;
    let issued = context.credential_finder().replace(&mut reply, &request.path, &format!("{key} {attempt}"));
    let mut stand_ins = context.stand_ins.lock();
    for (real, stand_in) in issued {
        stand_ins.learn(stand_in, real.value);
    }
    // Servers echo the key that they refuse.
    let own = masked.values.iter().filter(|value| !value.contains(';')).filter_map(|value| value.rsplit(' ').next());
    let own: Vec<&str> =
        own.filter(|value| value.len() >= 12 && looks_random(value) && !value.contains(STAND_IN)).collect();
    stand_ins.hide_in(&mut reply, &own);
    let refusal = secret_check::refusal(context, request, &reply, own.iter().copied().chain(stand_ins.secrets()));
    (reply, refusal)
}

impl Drop for AnswerWriter {
    fn drop(&mut self) {
        let mut scope = self.active.scope.lock();
        let attempt = &mut scope.slots[self.reservation.slot].attempts[self.reservation.attempt];
        if matches!(attempt, Attempt::Pending) {
            *attempt = Attempt::Failed;
        }
        self.reservation.lock = None;
        self.active.in_flight.send_modify(|count| *count -= 1);
    }
}

/// Writes the slot's file, unless its answers are unchanged or the file was refused.
pub(super) fn save(context: &FolderContext, slot: &mut Slot, verdict: Verdict) -> Result<(), String> {
    if slot.attempts.is_empty() || slot.is_refused {
        return Ok(());
    }
    let replies = slot.replies(verdict, context.setup.once);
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
