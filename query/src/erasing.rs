//! Working out what an erasure must take. The ledger must have been verified, and the store carries it out.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    io::Read,
};

use tapstone_adapters::{http::coding, process::STREAMS};
use tapstone_core::{
    Artifact, Id, Micros, Record, Retention, Tag,
    operations::{ERASURE, GAP, RUN_STARTED},
};
use tapstone_store::Erasure;

use crate::{Detail, Entry, Error, Filter, Reader, Side, text::fold, unless_erased};

/// Many exchanges have the same one of these. It goes only when all of them do.
const OFTEN_SHARED: [&str; 4] = ["head", "target", "detail", "framing"];

/// What is to go.
#[derive(Clone, Debug, Default)]
pub struct Doomed {
    pub exchanges: Vec<Tag>,
    /// Everything that holds one of these texts.
    pub containing: Vec<String>,
    /// Content that nothing has referred to since.
    pub unused_since: Option<Micros>,
    /// The oldest content, until no more than this is left.
    pub keep_bytes: Option<u64>,
}

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Plan {
    pub erasure: Erasure,
    pub chosen: Vec<Entry>,
    /// Not chosen, but they have the very same bytes, and so lose them.
    pub sharing: Vec<Entry>,
    /// Not chosen, and they keep their own copy of a chosen message.
    pub repeating: Vec<Entry>,
    /// Bytes that a crash left, which belong to no exchange and could be a copy of any.
    pub scraps: usize,
    /// Records whose facts hold the text, and cannot be erased.
    pub in_lines: u64,
}

/// What the chain says of one stored artifact.
struct Use {
    len: u64,
    /// When the latest exchange or event that refers to it began, and its `seq`.
    latest: (Micros, u64),
    is_wanted_gone: bool,
    is_needed: bool,
}

/// A text in the forms in which bytes may hold it.
struct Needle {
    folded: String,
    spellings: Vec<Vec<u8>>,
}

impl Needle {
    fn new(text: &str) -> Self {
        let in_url = |space| {
            text.bytes()
                .map(|byte| match byte {
                    b' ' => String::from(space),
                    _ if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) => char::from(byte).into(),
                    _ => format!("%{byte:02x}"),
                })
                .collect()
        };
        let spellings = BTreeSet::from_iter(crate::json_spellings(text).into_iter().chain(["%20", "+"].map(in_url)));
        Self {
            folded: fold(text),
            spellings: spellings.iter().map(|spelling: &String| spelling.to_ascii_lowercase().into()).collect(),
        }
    }
}

/// Bytes that cannot be decoded to their end are searched as far as they can be.
fn holds_any(mut bytes: impl Read, needles: &[Needle]) -> bool {
    let spellings = || needles.iter().flat_map(|needle| &needle.spellings);
    let (overlap, mut window) = (spellings().map(Vec::len).max().unwrap_or(0), Vec::new());
    loop {
        let more = bytes.by_ref().take(1 << 20).read_to_end(&mut window).is_ok_and(|count| count > 0);
        window.make_ascii_lowercase();
        let is_found = spellings().any(|spelling| memchr::memmem::find(&window, spelling).is_some());
        if is_found || !more {
            return is_found;
        }
        window.drain(..window.len().saturating_sub(overlap));
    }
}

fn retained(record: &Record) -> impl Iterator<Item = (&str, Artifact)> {
    record
        .roles()
        .filter(|(_, artifact)| artifact.retention == Retention::Content && artifact.len > 0 && !record.is(RUN_STARTED))
}

impl Reader {
    pub fn plan_erasure(&mut self, doomed: &Doomed) -> Result<Plan, Error> {
        let needles: Vec<Needle> = doomed.containing.iter().map(|text| Needle::new(text)).collect();
        let mut plan = Plan::default();
        let chosen_records = self.choose(doomed, &needles, &mut plan)?;

        let (mut uses, mut erased, mut begun) = (HashMap::<Id, Use>::new(), HashSet::<Id>::new(), HashMap::new());
        let (is_pruning, mut exempt) =
            (doomed.unused_since.is_some() || doomed.keep_bytes.is_some(), HashSet::from([Id::of(b"")]));
        let (takes_scraps, mut torn) = (!plan.chosen.is_empty() || !needles.is_empty(), Vec::new());
        self.each_record(|_, _, record| {
            if record.is(ERASURE) {
                for id in &record.event.inputs {
                    uses.remove(id);
                    erased.insert(*id);
                }
            } else if record.is(GAP) {
                torn.extend(record.artifacts.iter().map(|artifact| artifact.id));
            } else if record.is(RUN_STARTED) {
                exempt.extend(&record.event.outputs);
            }
            let mut latest = (record.time, record.anchor().seq);
            if let Some(exchange) = record.exchange() {
                latest = begun.remove(&exchange).unwrap_or(latest);
                begun.extend((!record.ends()).then_some((exchange, latest)));
            }
            let is_chosen = chosen_records.contains(&record.anchor().seq) || (record.is(GAP) && takes_scraps);
            for (role, artifact) in retained(&record) {
                let found = uses.entry(artifact.id).or_insert(Use {
                    len: artifact.len,
                    latest,
                    is_wanted_gone: false,
                    is_needed: false,
                });
                found.latest = found.latest.max(latest);
                found.is_wanted_gone |= is_chosen;
                found.is_needed |= !is_chosen && OFTEN_SHARED.contains(&role);
            }
            let names = ["model", "origin", "session", "finish_reason", "declared_actor", "declared_operation"]
                .map(|key| record.facts.text(key));
            plan.in_lines += u64::from(
                !needles.is_empty() && names.iter().flatten().any(|name| holds_any(name.as_bytes(), &needles)),
            );
            Ok::<_, Error>(())
        })?;

        let too_old = doomed
            .unused_since
            .map(|time| (time, 0))
            .max(doomed.keep_bytes.and_then(|bytes| oldest_kept(&uses, bytes)));
        let goes = |found: &Use| (found.is_wanted_gone && !found.is_needed) || Some(found.latest) < too_old;
        let mut gone: BTreeMap<Id, u64> =
            uses.iter().filter(|(_, found)| goes(found)).map(|(id, found)| (*id, found.len)).collect();
        plan.scraps = torn.iter().filter(|id| gone.contains_key(id)).count();
        for (id, len) in self.all_stored()?.into_iter().filter(|(id, _)| !uses.contains_key(id) && !exempt.contains(id))
        {
            if erased.contains(&id) {
                plan.erasure.lingering.push(id);
            } else if takes_scraps || (is_pruning && !gone.is_empty()) {
                plan.scraps += usize::from(gone.insert(id, len).is_none());
            }
        }

        let (mut losing, chosen) = (BTreeSet::new(), HashSet::<u64>::from_iter(plan.chosen.iter().map(Entry::seq)));
        self.each_record(|_, _, record| {
            losing.extend(
                record.exchange().filter(|_| retained(&record).any(|(_, artifact)| gone.contains_key(&artifact.id))),
            );
            Ok::<_, Error>(())
        })?;
        for id in losing.iter().filter(|_| !is_pruning) {
            plan.sharing
                .extend(self.index.row(*id)?.map(|row| row.entry).filter(|entry| !chosen.contains(&entry.seq())));
        }
        plan.sharing.sort_by_key(Entry::seq);
        plan.erasure.artifacts =
            gone.into_iter().map(|(id, len)| Artifact { id, len, retention: Retention::Content }).collect();
        (plan.erasure.planned_at, plan.erasure.exchanges) = (self.head(), losing.into_iter().collect());
        plan.erasure.reason = if is_pruning { "prune" } else { "erase" };
        Ok(plan)
    }

    /// Fills in the entries that are chosen and that repeat them. Returns the `seq` of each chosen record.
    fn choose(&mut self, doomed: &Doomed, needles: &[Needle], plan: &mut Plan) -> Result<HashSet<u64>, Error> {
        let (mut records, mut said) = (HashSet::new(), HashSet::new());
        if doomed.exchanges.is_empty() && needles.is_empty() {
            return Ok(records);
        }
        for id in &doomed.exchanges {
            let detail = self.index.row(*id)?.ok_or(Error::Stale).and_then(|row| self.read_row(row))?;
            said.extend(self.turns(&detail)?);
        }
        self.rows(0, &Filter::default(), |reader, row| {
            let is_named = row.entry.id().is_some_and(|id| doomed.exchanges.contains(&id));
            let detail = reader.read_row(row)?;
            if is_named || (!needles.is_empty() && reader.contains(&detail, needles)?) {
                records.extend(detail.records.iter().map(|record| record.anchor().seq));
                plan.chosen.push(detail.entry);
            } else if !said.is_empty() && reader.turns(&detail)?.iter().any(|turn| said.contains(turn)) {
                plan.repeating.push(detail.entry);
            }
            Ok::<_, Error>(())
        })?;
        Ok(records)
    }

    /// A system prompt is left out: every call of an application repeats that.
    fn turns(&mut self, detail: &Detail) -> Result<Vec<Id>, Error> {
        let Some(call) = self.read_call(detail)? else { return Ok(Vec::new()) };
        let turns =
            call.messages.iter().chain(&call.answer).filter(|turn| !["system", "developer"].contains(&&*turn.role));
        Ok(turns
            .map(|turn| fold(&turn.text))
            .filter(|text| !text.is_empty())
            .map(|text| Id::of(text.as_bytes()))
            .collect())
    }

    fn contains(&mut self, detail: &Detail, needles: &[Needle]) -> Result<bool, Error> {
        // A URL is left to the search of the heads, since its origin is in a line and stays.
        let url = detail.entry.as_exchange().and_then(|exchange| exchange.url.as_ref());
        let texts = self
            .texts(detail)?
            .into_iter()
            .filter(|text| Some(text) != url)
            .map(|text| fold(&text))
            .collect::<Vec<_>>();
        if needles.iter().any(|needle| texts.iter().any(|text| text.contains(&needle.folded))) {
            return Ok(true);
        }
        for message in Side::BOTH
            .into_iter()
            .filter_map(|side| detail.message(side))
            .filter(|message| message.is_kept() && !message.codings.is_empty())
        {
            let body = unless_erased(self.stored(message.body))?;
            if body
                .is_some_and(|body| coding::decode(body, &message.codings).is_ok_and(|plain| holds_any(plain, needles)))
            {
                return Ok(true);
            }
        }
        // A text may lie across two pieces of a stream, so each piece is searched after the end of the one before.
        let (longest, mut ends) =
            (needles.iter().flat_map(|needle| &needle.spellings).map(Vec::len).max().unwrap_or(0), HashMap::new());
        for (role, artifact) in detail.records.iter().flat_map(retained) {
            let Some(mut bytes) = unless_erased(self.stored(artifact))? else { continue };
            if STREAMS.contains(&role) || ["sent", "received"].contains(&role) {
                let end: &mut Vec<u8> = ends.entry(role).or_default();
                end.drain(..end.len().saturating_sub(longest));
                bytes.read_to_end(end)?;
                bytes = Box::new(std::io::Cursor::new(end.clone()));
            }
            if holds_any(bytes, needles) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn all_stored(&mut self) -> Result<BTreeMap<Id, u64>, Error> {
        let mut all = BTreeMap::from_iter(self.snapshot.objects()?);
        all.extend(self.snapshot.superseded_members()?.into_iter().map(|member| (member.id, member.len)));
        for pack in self.snapshot.packs() {
            all.extend(self.snapshot.members(pack, 0)?.0.into_iter().map(|member| (member.id, member.len)));
        }
        Ok(all)
    }
}

/// The age from which on everything fits in `bytes`. `None` if all of it does.
fn oldest_kept(uses: &HashMap<Id, Use>, bytes: u64) -> Option<(Micros, u64)> {
    let mut by_age: Vec<_> = uses.values().map(|found| (found.latest, found.len)).collect();
    by_age.sort_unstable();
    let mut total = 0;
    let ((time, seq), _) = by_age.into_iter().rev().find(|(_, len)| {
        total += len;
        total > bytes
    })?;
    Some((time, seq + 1))
}
