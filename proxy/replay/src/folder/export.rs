//! Exporting a ledger's exchanges as a folder of recordings.

use std::{collections::BTreeMap, fs, path::Path, sync::Arc};

use tapstone_analysis::{Detail, Direction, EntryCursor, Exchange, Filter, Reader, VerifiedReader};
use tapstone_core::Tag;

use super::{
    Folder,
    context::FolderContext,
    file::{self, EXTENSION, Edit},
    recording::Recording,
    reply::{MAX_ANSWER_BYTES, Reply},
    secret_check,
    slot::{Attempt, Slot, Verdict},
};
use crate::{
    Error, Setup,
    answer::Answer,
    ledger::{RecordedRequest, had_base_url, is_servers_answer, server_of, why_not_kept},
    matching::{MaskedValues, ParsedRequest},
    media::Content,
};

#[derive(Clone, Debug, Default)]
pub struct Exported {
    pub files: u64,
    /// Each exchange whose answer cannot be replayed, with the reason.
    pub left_out: Vec<(Tag, String)>,
}

/// Writes a file for each distinct request that matches, with the answers of the newest run that has it. `out` may
/// hold its settings, and no recordings yet. If any file would hold a secret, none is written.
pub fn export(reader: &mut VerifiedReader, filter: &Filter, out: &Path, setup: Setup) -> Result<Exported, Error> {
    if !file::list(out, true)?.is_empty() {
        return Err(Error::Setup(format!("{} already has recordings; choose a new folder", out.display())));
    }
    let context = Folder::open(out, setup)?.context;
    let mut exported = Exported::default();
    let mut slots = BTreeMap::<String, (Option<Tag>, Slot)>::new();
    let mut entries = EntryCursor::new(filter);
    while let Some(entry) = entries.next(reader)? {
        let detail = reader.outline(&entry)?;
        let Some(exchange) = entry.as_exchange().filter(|_| is_servers_answer(&detail)) else { continue };
        if let Some(why) = why_left_out(&detail) {
            exported.left_out.push((exchange.id, why));
            continue;
        }
        let server = server_of(exchange).filter(|_| !had_base_url(&detail));
        let recording =
            Recording { server, request: request(&context, reader, &detail, exchange)?, replies: Vec::new() };
        let mut slot = Slot::new(out.into(), recording, Edit::Nothing, &context.rules);
        let name = file::name(&slot.reduced, &slot.recorded_at);
        if let Some((_, earlier)) = slots.remove(&name).filter(|(run, _)| *run == exchange.run) {
            slot = earlier;
        }
        let mut reply = reply(&context, reader, &detail, &slot)?;
        if let Some(Attempt::Done(before)) = slot.attempts.last() {
            let was_masked = detail.message(Direction::Request).is_some_and(|request| request.masked);
            let differs = before.status != reply.status || (!exchange.is_model_call() && before.body != reply.body);
            reply.has_other_caller = was_masked && differs;
        }
        slot.attempts.push(Attempt::Done(Arc::new(reply)));
        slots.insert(name, (exchange.run, slot));
    }
    for (_, slot) in slots.values_mut() {
        slot.recording.replies = slot.replies(Verdict::Passed, context.setup.once);
        let Recording { request, replies, .. } = &slot.recording;
        let known = context.stand_ins.lock();
        if let Some(why) =
            replies.iter().find_map(|reply| secret_check::refusal(&context, request, reply, known.secrets()))
        {
            return Err(Error::Secret(why));
        }
    }
    if slots.is_empty() {
        return Err(Error::Empty);
    }
    fs::create_dir_all(out)?;
    for (name, (_, slot)) in &slots {
        slot.recording.save(&out.join(format!("{name}{EXTENSION}")))?;
    }
    exported.files = slots.len() as u64;
    Ok(exported)
}

fn why_left_out(detail: &Detail) -> Option<String> {
    let (Some(request), Some(response)) = (detail.message(Direction::Request), detail.message(Direction::Response))
    else {
        return Some("its request is not in the ledger".into());
    };
    let not_kept = why_not_kept(&response).or(why_not_kept(&request)).map(|why| format!("it is digest-only. {why}"));
    let is_large = response.body.len > MAX_ANSWER_BYTES as u64;
    not_kept.or(is_large.then(|| format!("its answer is over the limit of {} MiB", MAX_ANSWER_BYTES >> 20)))
}

fn request(
    context: &FolderContext,
    reader: &mut Reader,
    detail: &Detail,
    exchange: &Exchange,
) -> Result<ParsedRequest, Error> {
    let message = detail.message(Direction::Request).ok_or(Error::Empty)?;
    let sent = RecordedRequest::read(reader, &message)?;
    let stand_ins = context.stand_ins.lock();
    let content = match &sent.decoded {
        Some(body) => Content::read(sent.content_type.as_deref().unwrap_or_default(), &stand_ins.hide(body)),
        None => Content::of_hash(message.body.id),
    };
    let target = exchange.target_to_resend(&sent.written);
    let target = String::from_utf8_lossy(&stand_ins.hide(target.as_bytes())).into_owned();
    let mut request = context.rules.read(exchange.method.as_deref().unwrap_or_default(), &target, content);
    context.rules.mask_fixture(&mut request, &mut MaskedValues::default());
    Ok(request)
}

fn reply(context: &FolderContext, reader: &mut Reader, detail: &Detail, slot: &Slot) -> Result<Reply, Error> {
    let request = &slot.recording.request;
    let mut answer = Answer::load(reader, detail)?;
    let mut body = Vec::new();
    answer.body.read_to_end(&mut body)?;
    let text = |value: &[u8]| String::from_utf8_lossy(value).into_owned();
    let mut reply = Reply {
        status: answer.head.status().as_u16(),
        headers: answer.head.headers().iter().map(|(name, value)| (name.to_string(), text(value.as_bytes()))).collect(),
        body: body.into(),
        chunks: answer.chunks.iter().map(|(after, length)| (after.as_millis() as u64, *length as usize)).collect(),
        is_cut: answer.is_cut,
        ..Reply::default()
    }
    .tidied(&request.method);
    let seed = format!("{} {}", slot.reduced.key(), slot.attempts.len());
    let mut stand_ins = context.stand_ins.lock();
    for (real, stand_in) in context.credential_finder().replace(&mut reply, &request.path, &seed) {
        stand_ins.learn(stand_in, real.value);
    }
    stand_ins.hide_in(&mut reply, &[]);
    Ok(reply)
}
