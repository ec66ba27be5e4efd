//! Turning vcrpy's cassettes and HAR files into recordings.

mod cassette;
mod har;
mod interaction;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde::Deserialize;
use serde_json::Value;
use tapstone_adapters::terminal::shortened;

use self::interaction::Interaction;
use super::{
    Folder,
    context::FolderContext,
    file::{self, EXTENSION, Edit},
    masked_request::MaskedRequest,
    slot::{Attempt, Slot, Verdict},
    writer::without_credentials,
};
use crate::{Error, Setup, callers::CallerTracker, media::Content, network::identity};

const MAX_YAML_DEPTH: usize = 64;
const MAX_YAML_NODES: usize = 10_000_000;

#[derive(Debug, Default)]
pub struct Imported {
    pub written: u64,
    /// How many recordings the folder had already.
    pub unchanged: u64,
    /// Each file that cannot be read, with the reason.
    pub unread: Vec<String>,
    /// Each request that has no recording, with its file and the reason.
    pub left_out: Vec<String>,
    /// The servers on this machine that must be added to the folder's settings, which exist already.
    pub servers_to_add: Vec<String>,
}

#[derive(Deserialize)]
struct Document<B> {
    interactions: Option<Vec<cassette::Entry<B>>>,
    log: Option<har::Log>,
}

/// Adds the requests in `files` to the folder at `out`. No recording that is there is replaced. `project` is the
/// folder from which tests are named.
pub fn import(files: &[PathBuf], project: &Path, out: &Path, setup: Setup) -> Result<Imported, Error> {
    let context = Folder::open(out, Setup { is_by_test: true, ..setup })?.context;
    let mut importer = Importer { context: &context, imported: Imported::default(), local_servers: BTreeSet::new() };
    for path in files {
        let from_top = path.strip_prefix(project).unwrap_or(path);
        match read(path) {
            Ok(interactions) => {
                importer.add(path, &out.join(cassette::test_folder(from_top).unwrap_or_default()), interactions)?
            }
            Err(problem) => importer.imported.unread.push(format!("{}: {problem}", path.display())),
        }
    }
    let Importer { mut imported, local_servers, .. } = importer;
    imported.servers_to_add.extend(local_servers);
    if !imported.servers_to_add.is_empty() && !context.settings_file().exists() {
        fs::write(
            context.settings_file(),
            format!("servers = {}\n", Value::from(std::mem::take(&mut imported.servers_to_add))),
        )?;
    }
    Ok(imported)
}

fn read(path: &Path) -> Result<Vec<Interaction>, String> {
    let text = file::read_text(path)?;
    if text.trim_start().starts_with('{') {
        let document: Document<Value> = serde_json::from_str(&text).map_err(|error| error.to_string())?;
        return document.interactions(|value| (value, None));
    }
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: MAX_YAML_DEPTH,
            max_nodes: MAX_YAML_NODES,
            max_events: 2 * MAX_YAML_NODES,
            max_total_scalar_bytes: text.len().saturating_mul(4),
        },
        ignore_binary_tag_for_string: true,
        strict_booleans: true,
        // A quoted line of the file may hold a key.
        with_snippet: false,
    };
    let document: Document<cassette::YamlBody> = serde_saphyr::from_str_with_options(&text, options)
        .map_err(|error| format!("it is no cassette or HAR file that can be read: {error}"))?;
    document.interactions(|body| (body.0, body.1))
}

impl<B> Document<B> {
    fn interactions(self, untag: fn(B) -> (Value, Option<String>)) -> Result<Vec<Interaction>, String> {
        match (self.interactions, self.log) {
            (Some(entries), _) => Ok(entries.into_iter().map(|entry| entry.interaction(untag)).collect()),
            (_, Some(log)) => Ok(log.interactions()),
            _ => Err("it has neither the `interactions` of a cassette nor the `log` of a HAR file".into()),
        }
    }
}

struct Importer<'a> {
    context: &'a FolderContext,
    imported: Imported,
    /// The servers on this machine that a replay would let requests through to.
    local_servers: BTreeSet<String>,
}

impl Importer<'_> {
    fn add(&mut self, source: &Path, folder: &Path, interactions: Vec<Interaction>) -> Result<(), Error> {
        let context = self.context;
        // Each file has logins of its own.
        *context.stand_ins.lock() = Default::default();
        let mut callers = CallerTracker::default();
        let mut slots = BTreeMap::<String, Slot>::new();
        for interaction in interactions {
            let url = context.rules.read(&interaction.method, &interaction.url, Content::read("", b""));
            let (received, mut reply) = match interaction.read() {
                Ok(read) => read,
                Err(why) => {
                    self.leave_out(source, &format!("{} is left out, since {why}", shortened(&url.name(), 120)));
                    continue;
                }
            };
            let asked = MaskedRequest::new(context, received);
            let mut new = Slot::new(folder.into(), asked.recording(), Edit::Nothing, &context.rules);
            let name = file::name(&asked.reduced, &new.recorded_at);
            new.path.push(format!("{name}{EXTENSION}"));
            let slot = slots.entry(name).or_insert(new);
            reply.has_other_caller = callers.is_other_caller(asked.key, &asked.masked);
            callers.add(asked.key, &asked.masked);
            let (reply, refusal) = without_credentials(context, &asked, reply, slot.attempts.len());
            slot.attempts.push(Attempt::Done(Arc::new(reply)));
            if let Some(why) = refusal.filter(|_| !slot.is_refused) {
                slot.is_refused = true;
                self.leave_out(source, &why);
            }
        }
        slots.into_values().filter(|slot| !slot.is_refused).try_for_each(|slot| self.save(source, slot))
    }

    fn save(&mut self, source: &Path, mut slot: Slot) -> Result<(), Error> {
        slot.recording.replies = slot.replies(Verdict::Passed, self.context.setup.once);
        let request = &slot.recording.request;
        if !slot.path.exists() {
            slot.recording.save(&slot.path)?;
            self.imported.written += 1;
        } else if Slot::load(&slot.path, &self.context.rules).is_ok_and(|old| {
            old.earlier.len() == slot.recording.replies.len()
                && old.earlier.iter().zip(&slot.recording.replies).all(|(old, new)| old.is_like(new, request))
        }) {
            self.imported.unchanged += 1;
        } else {
            self.leave_out(
                source,
                &format!("{} is left out, since {} has another answer to it", request.name(), slot.path.display()),
            );
        }
        let known = self.context.servers.lock();
        if let Some(server) = slot.recording.server.as_ref().filter(|server| server.is_loopback())
            && slot.recording.replies.iter().all(|reply| reply.call(request).is_none())
            && known.iter().all(|known| identity(known) != identity(server))
        {
            self.local_servers.insert(server.host_and_port());
        }
        Ok(())
    }

    fn leave_out(&mut self, source: &Path, why: &str) {
        self.imported.left_out.push(format!("{}: {why}", source.display()));
    }
}
