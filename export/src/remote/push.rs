//! Bringing a store's copy up to the ledger. Each step leaves something that the next push can go on from.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, Read},
    path::Path,
};

use tapstone_analysis::Reader;
use tapstone_core::{Hasher, Id, event::LedgerCreated};
use tapstone_store::{Ledger, Listing, Snapshot};

use super::{
    Store, is_ledger_id,
    pieces::{self, NOTES, Piece},
    plan::{Plan, Segment, Upload, first_seq},
};
use crate::{
    Error,
    error::refuse,
    views::{encode_parquet, rows::Row},
};

#[derive(Clone, Debug, Default)]
pub struct Pushed {
    /// This is the URL of this ledger in the store.
    pub url: String,
    pub files: u64,
    pub bytes: u64,
}

struct Push<'a> {
    store: &'a Store,
    id: String,
    there: BTreeMap<String, u64>,
    /// What this push has put. It may have the name of something that it was meant to replace.
    sent: BTreeSet<String>,
    pushed: Pushed,
}

/// Fails at its end unless what was read has the hash in its name.
struct Checked<R>(R, Hasher, Option<Id>);

impl<R: Read> Read for Checked<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1.update(&buffer[..count]);
        if count == 0 && self.2.is_some_and(|named| named != self.1.id()) {
            return Err(io::Error::other("the local file does not have the hash in its name; run `tapstone verify`"));
        }
        Ok(count)
    }
}

/// It needs only read access to the ledger. Artifacts go before the events that name them, and an erasure's record
/// before its deletions.
pub fn push(root: &Path, store: &Store) -> Result<Pushed, Error> {
    let ledger = Ledger::open(root)?;
    // Where we may not write, a dead run is copied as it was left.
    let _ = tapstone_analysis::settle_for_erasure(root);
    let here = Listing::take(&ledger)?;
    let first = here.segments.first().map(|segment| segment.record_at(0)).transpose()?;
    let created = first.and_then(|record| record.get::<LedgerCreated>()).unwrap_or_default();
    let Some(id) = created.ledger.filter(|id| is_ledger_id(id)) else {
        return refuse(format!(
            "{} does not start with the record that names it; run `tapstone verify`",
            root.display()
        ));
    };
    let there = store.backend.list(&id).map_err(store.failed(&id))?;
    let pushed = Pushed { url: store.url_of(&id), ..Pushed::default() };
    let plan = Plan::new(&ledger, &here, &pushed.url, &there)?;
    check_sealed_packs(&ledger, &plan)?;

    let mut push = Push { store, id, there, sent: BTreeSet::new(), pushed };
    let format = format!("{}\n", ledger.format());
    push.put_once("FORMAT", format.as_bytes())?;
    // A marker says that its run's story is not all there yet, which is true of any run while it is being pushed.
    let running: BTreeSet<String> = here.running.iter().map(|run| format!("runs/{run}")).collect();
    let marker_of =
        |pack: &Upload<'_>| Some(format!("runs/{}", pack.stem().strip_prefix("packs/")?.split_once('-')?.0));
    for marker in running.iter().cloned().chain(plan.artifacts.iter().filter_map(marker_of)) {
        push.put_once(&marker, b"")?;
    }
    plan.artifacts.iter().try_for_each(|upload| push.upload(upload))?;
    push.delete_plain_forms()?;

    push.rows(root, &plan.segments)?;
    plan.segments.iter().flat_map(|segment| &segment.upload).try_for_each(|upload| push.upload(upload))?;
    if created.format != Some(ledger.format()) {
        push.announce_upgrade(&format)?;
    }
    plan.rewritten.iter().try_for_each(|upload| push.upload(upload))?;
    push.delete_plain_forms()?;
    let ended = push.there.keys().filter(|name| name.starts_with("runs/") && !running.contains(*name));
    let outdated = plan.outdated.iter().filter(|name| !push.sent.contains(*name));
    let unwanted: Vec<String> = outdated.chain(ended).cloned().collect();
    unwanted.iter().try_for_each(|name| push.delete(name))?;
    Ok(push.pushed)
}

/// They may replace what the store has, so they must be sound. Pieces were checked as they were measured.
fn check_sealed_packs(ledger: &Ledger, plan: &Plan<'_>) -> Result<(), Error> {
    let mut snapshot = Snapshot::take(ledger)?;
    let sealed = plan.artifacts.iter().chain(&plan.rewritten).filter(|upload| matches!(upload, Upload::Whole(_)));
    for pack in sealed.filter_map(|upload| upload.stem().strip_prefix("packs/")?.parse().ok()) {
        snapshot.check_members(pack)?;
    }
    Ok(())
}

impl Push<'_> {
    fn upload(&mut self, upload: &Upload<'_>) -> Result<(), Error> {
        match *upload {
            Upload::Whole(file) => {
                let named = file.name.split(['.', '/']).find_map(Id::from_hex);
                self.put(&file.name, file.len, &mut Checked(file.open()?.take(file.len), Hasher::default(), named))
            }
            Upload::Plain(file, extent) => {
                self.put(&format!("{}.tar", file.stem), extent.end, &mut file.plain_bytes(extent)?)
            }
            Upload::Piece(file, extent) => {
                let mut excerpt = file.excerpt(extent)?;
                let fingerprint = pieces::shortened(file.fingerprint(extent)?);
                let piece =
                    Piece { name: excerpt.name, len: excerpt.len, source: file.stem.clone(), extent, fingerprint };
                self.put(&piece.note(), 0, &mut io::empty())?;
                self.put(&piece.name, piece.len, &mut excerpt.file)
            }
        }
    }

    /// A plain pack counts over its sealed form, and has only what was there while it was being filled.
    fn delete_plain_forms(&mut self) -> Result<(), Error> {
        let sealed = self.there.keys().filter(|name| name.starts_with("packs/") && name.ends_with(".zst"));
        let plain: Vec<String> = sealed.map(|name| format!("{}.tar", super::stem(name))).collect();
        plain.iter().try_for_each(|name| self.delete(name))
    }

    /// A listing does not show which number `FORMAT` holds, so a note does.
    fn announce_upgrade(&mut self, format: &str) -> Result<(), Error> {
        let note = format!("{NOTES}format-{}", format.trim());
        if !self.there.contains_key(&note) && !self.sent.contains("FORMAT") {
            self.put("FORMAT", format.len() as u64, &mut format.as_bytes())?;
        }
        self.put_once(&note, b"")
    }

    /// Parquet for each segment of the copy. A row has its URL, so after an erasure all are written again.
    fn rows(&mut self, root: &Path, segments: &[Segment<'_>]) -> Result<(), Error> {
        let tables: Vec<String> = self.there.keys().filter(|name| name.starts_with("parquet/")).cloned().collect();
        let unsent = || segments.iter().filter(|segment| segment.upload.is_some());
        let is_idle = unsent().next().is_none() && !tables.is_empty();
        if is_idle || (tables.is_empty() && !cfg!(feature = "parquet")) {
            return Ok(());
        }
        let mut reader = Reader::open(root, drop)?;
        let ended = |reader: &mut Reader, segment: &Segment<'_>| {
            reader.ended_within(first_seq(&segment.file.stem), segment.start..segment.end)
        };
        let mut done: BTreeSet<u64> = tables.iter().map(|name| first_seq(name)).collect();
        let sent: BTreeSet<u64> = segments.iter().filter(|it| it.upload.is_none()).map(|it| it.first_seq).collect();
        done.retain(|seq| sent.contains(seq));
        for segment in unsent() {
            if !done.is_empty() && ended(&mut reader, segment)?.1 {
                done.clear();
            }
        }
        tables.iter().filter(|name| !done.contains(&first_seq(name))).try_for_each(|name| self.delete(name))?;

        for segment in segments.iter().filter(|it| cfg!(feature = "parquet") && !done.contains(&it.first_seq)) {
            let mut days = BTreeMap::<String, Vec<_>>::new();
            for entry in ended(&mut reader, segment)?.0 {
                days.entry(entry.span().0.to_string()[..10].into()).or_default().push(entry);
            }
            for (day, entries) in days {
                let mut table = Vec::new();
                encode_parquet(&mut table, false, &mut |take| {
                    entries.iter().try_for_each(|entry| take(Row::of(&mut reader, &self.id, entry, false)?))
                })?;
                let name = format!("parquet/day={day}/{:016}.parquet", segment.first_seq);
                self.put(&name, table.len() as u64, &mut &table[..])?;
            }
        }
        Ok(())
    }

    fn put(&mut self, name: &str, len: u64, bytes: &mut dyn Read) -> Result<(), Error> {
        let path = format!("{}/{name}", self.id);
        self.store.backend.put(&path, bytes).map_err(self.store.failed(&path))?;
        self.there.insert(name.into(), len);
        self.sent.insert(name.into());
        self.pushed.files += u64::from(!name.starts_with(NOTES));
        self.pushed.bytes += len;
        Ok(())
    }

    fn put_once(&mut self, name: &str, mut bytes: &[u8]) -> Result<(), Error> {
        if self.there.contains_key(name) { Ok(()) } else { self.put(name, bytes.len() as u64, &mut bytes) }
    }

    fn delete(&mut self, name: &str) -> Result<(), Error> {
        let path = format!("{}/{name}", self.id);
        self.there.remove(name).map_or(Ok(()), |_| self.store.backend.delete(&path).map_err(self.store.failed(&path)))
    }
}
