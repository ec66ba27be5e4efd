//! Bringing a store's copy up to date with the ledger. If a push stops at any step, the next push can resume.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, Read},
    path::Path,
};

use tapstone_analysis::{Reader, VerifiedReader};
use tapstone_core::{Hasher, Id, event::LedgerCreated};
use tapstone_store::{Ledger, Listing, Snapshot};

use super::{
    Store, is_ledger_id,
    pieces::{self, NOTES, PushedPiece},
    plan::{Plan, PlannedSegment, Upload, first_seq},
    stem,
};
use crate::{
    Error,
    error::refuse,
    views::{encode_parquet, rows::Row},
};

#[derive(Clone, Debug, Default)]
pub struct Pushed {
    /// The URL of the ledger's copy in the store.
    pub url: String,
    pub files: u64,
    pub bytes: u64,
}

struct Push<'a> {
    store: &'a Store,
    id: String,
    remote: BTreeMap<String, u64>,
    /// The names that this push has uploaded. An upload may have the name of a file that it replaces, which must then
    /// not be deleted.
    sent: BTreeSet<String>,
    pushed: Pushed,
}

/// A reader that fails at the end of its input unless the bytes have the `expected` hash.
struct HashCheckingReader<R> {
    inner: R,
    hasher: Hasher,
    expected: Option<Id>,
}

impl<R: Read> Read for HashCheckingReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        self.hasher.update(&buffer[..count]);
        if count == 0 && self.expected.is_some_and(|expected| expected != self.hasher.id()) {
            return Err(io::Error::other("the local file does not have the hash in its name; run `tapstone verify`"));
        }
        Ok(count)
    }
}

/// Pushes the ledger at `root` to `store`. Read access to the ledger is enough. Artifacts are uploaded before the
/// events that name them, and an erasure's record is uploaded before the erased files are deleted.
pub fn push(root: &Path, store: &Store) -> Result<Pushed, Error> {
    let ledger = Ledger::open(root)?;
    // Without write access, or where writing would upgrade the ledger, a run whose recorder died is copied as it was
    // left.
    if ledger.format() == tapstone_core::NEWEST_FORMAT {
        let _ = tapstone_analysis::settle_for_erasure(root);
    }
    let local = Listing::take(&ledger)?;
    let (id, created_format) = identity(root, &local)?;
    let remote = store.backend.list(&id).map_err(store.failed(&id))?;
    let pushed = Pushed { url: store.url_of(&id), ..Pushed::default() };
    let plan = Plan::new(&ledger, &local, &pushed.url, &remote)?;
    check_sealed_packs(&ledger, &plan)?;
    check_new_lines(root, &plan)?;

    let mut push = Push { store, id, remote, sent: BTreeSet::new(), pushed };
    let format = format!("{}\n", ledger.format());
    push.put_once("FORMAT", format.as_bytes())?;
    // A marker says that the copy may lack some of a run's records, which is true of any run while it is being pushed.
    let running: BTreeSet<String> = local.running.iter().map(|run| format!("runs/{run}")).collect();
    let marker_of =
        |pack: &Upload<'_>| Some(format!("runs/{}", pack.stem().strip_prefix("packs/")?.split_once('-')?.0));
    for marker in running.iter().cloned().chain(plan.artifacts.iter().filter_map(marker_of)) {
        push.put_once(&marker, b"")?;
    }
    plan.artifacts.iter().try_for_each(|upload| push.upload(upload))?;
    push.delete_plain_forms()?;

    push.update_parquet(root, &plan.segments)?;
    plan.segments.iter().flat_map(|segment| &segment.upload).try_for_each(|upload| push.upload(upload))?;
    if created_format != Some(ledger.format()) {
        push.update_format(&format)?;
    }
    plan.rewritten.iter().try_for_each(|upload| push.upload(upload))?;
    push.delete_plain_forms()?;
    let ended = push.remote.keys().filter(|name| name.starts_with("runs/") && !running.contains(*name));
    let outdated = plan.outdated.iter().filter(|name| !push.sent.contains(*name));
    let unwanted: Vec<String> = outdated.chain(ended).cloned().collect();
    unwanted.iter().try_for_each(|name| push.delete(name))?;
    Ok(push.pushed)
}

/// Returns the ledger's id, and the format in which it was created.
fn identity(root: &Path, local: &Listing) -> Result<(String, Option<u64>), Error> {
    let first = local.segments.first().map(|segment| segment.record_at(0)).transpose()?;
    let created = first.and_then(|record| record.get::<LedgerCreated>()).unwrap_or_default();
    let Some(id) = created.ledger.filter(|id| is_ledger_id(id)) else {
        return refuse(format!(
            "{} does not start with the record that names it; run `tapstone verify`",
            root.display()
        ));
    };
    Ok((id, created.format))
}

/// Checks the sealed packs that will be uploaded, since they may replace good data in the store. Pieces were checked
/// when their extents were measured.
fn check_sealed_packs(ledger: &Ledger, plan: &Plan<'_>) -> Result<(), Error> {
    let mut snapshot = Snapshot::take(ledger)?;
    let sealed = plan.artifacts.iter().chain(&plan.rewritten).filter(|upload| matches!(upload, Upload::Whole(_)));
    for pack in sealed.filter_map(|upload| upload.stem().strip_prefix("packs/")?.parse().ok()) {
        snapshot.check_members(pack)?;
    }
    Ok(())
}

/// Checks that the lines which the store does not have yet are in the chain, and that their content is all there.
fn check_new_lines(root: &Path, plan: &Plan<'_>) -> Result<(), Error> {
    let Some(first) = plan.segments.iter().find(|segment| segment.upload.is_some()) else { return Ok(()) };
    Ok(VerifiedReader::check_from(root, first.first_seq)?)
}

impl Push<'_> {
    fn upload(&mut self, upload: &Upload<'_>) -> Result<(), Error> {
        match *upload {
            Upload::Whole(file) => {
                let expected = file.name.split(['.', '/']).find_map(Id::from_hex);
                let mut bytes =
                    HashCheckingReader { inner: file.open()?.take(file.len), hasher: Hasher::default(), expected };
                self.put(&file.name, file.len, &mut bytes)
            }
            Upload::Plain(file, extent) => {
                self.put(&format!("{}.tar", file.stem), extent.end, &mut file.plain_bytes(extent)?)
            }
            Upload::Piece(file, extent) => {
                let mut excerpt = file.excerpt(extent)?;
                let fingerprint = pieces::short_fingerprint(file.fingerprint(extent)?);
                let piece = PushedPiece {
                    name: excerpt.name,
                    len: excerpt.len,
                    source: file.stem.clone(),
                    extent,
                    fingerprint,
                };
                self.put(&piece.note(), 0, &mut io::empty())?;
                self.put(&piece.name, piece.len, &mut excerpt.file)
            }
        }
    }

    /// Deletes each plain pack whose sealed form is in the store. Readers prefer the plain form, but it has only what
    /// was pushed while the pack was being filled.
    fn delete_plain_forms(&mut self) -> Result<(), Error> {
        let sealed = self.remote.keys().filter(|name| name.starts_with("packs/") && name.ends_with(".zst"));
        let plain: Vec<String> = sealed.map(|name| format!("{}.tar", stem(name))).collect();
        plain.iter().try_for_each(|name| self.delete(name))
    }

    /// Uploads `FORMAT` again after an upgrade. A listing does not show which number the file holds, so a note does.
    fn update_format(&mut self, format: &str) -> Result<(), Error> {
        let note = format!("{NOTES}format-{}", format.trim());
        if !self.remote.contains_key(&note) && !self.sent.contains("FORMAT") {
            self.put("FORMAT", format.len() as u64, &mut format.as_bytes())?;
        }
        self.put_once(&note, b"")
    }

    /// Writes Parquet rows for each segment of the copy. A row holds a URL, so an erasure makes all rows be written
    /// again.
    fn update_parquet(&mut self, root: &Path, segments: &[PlannedSegment<'_>]) -> Result<(), Error> {
        let tables: Vec<String> = self.remote.keys().filter(|name| name.starts_with("parquet/")).cloned().collect();
        let unsent = || segments.iter().filter(|segment| segment.upload.is_some());
        let is_idle = unsent().next().is_none() && !tables.is_empty();
        if is_idle || (tables.is_empty() && !cfg!(feature = "parquet")) {
            return Ok(());
        }
        let mut reader = Reader::open(root, drop)?;
        let ended = |reader: &mut Reader, segment: &PlannedSegment<'_>| {
            reader.ended_within(first_seq(&segment.file.stem), segment.start..segment.end)
        };
        let mut up_to_date: BTreeSet<u64> = tables.iter().map(|name| first_seq(name)).collect();
        let sent: BTreeSet<u64> = segments.iter().filter(|it| it.upload.is_none()).map(|it| it.first_seq).collect();
        up_to_date.retain(|seq| sent.contains(seq));
        for segment in unsent() {
            if !up_to_date.is_empty() && ended(&mut reader, segment)?.1 {
                up_to_date.clear();
            }
        }
        tables.iter().filter(|name| !up_to_date.contains(&first_seq(name))).try_for_each(|name| self.delete(name))?;

        for segment in segments.iter().filter(|it| cfg!(feature = "parquet") && !up_to_date.contains(&it.first_seq)) {
            let mut days = BTreeMap::<String, Vec<_>>::new();
            for entry in ended(&mut reader, segment)?.0 {
                days.entry(entry.span().0.to_string()[..10].into()).or_default().push(entry);
            }
            for (day, entries) in days {
                let mut table = Vec::new();
                let mut rows = entries.into_iter().map(|entry| Row::of(&mut reader, &self.id, entry, false));
                encode_parquet(&mut table, false, &mut rows)?;
                let name = format!("parquet/day={day}/{:016}.parquet", segment.first_seq);
                self.put(&name, table.len() as u64, &mut &table[..])?;
            }
        }
        Ok(())
    }

    fn put(&mut self, name: &str, len: u64, bytes: &mut dyn Read) -> Result<(), Error> {
        let path = format!("{}/{name}", self.id);
        self.store.backend.put(&path, bytes).map_err(self.store.failed(&path))?;
        self.remote.insert(name.into(), len);
        self.sent.insert(name.into());
        self.pushed.files += u64::from(!name.starts_with(NOTES));
        self.pushed.bytes += len;
        Ok(())
    }

    fn put_once(&mut self, name: &str, mut bytes: &[u8]) -> Result<(), Error> {
        if self.remote.contains_key(name) { Ok(()) } else { self.put(name, bytes.len() as u64, &mut bytes) }
    }

    fn delete(&mut self, name: &str) -> Result<(), Error> {
        let path = format!("{}/{name}", self.id);
        match self.remote.remove(name) {
            Some(_) => self.store.backend.delete(&path).map_err(self.store.failed(&path)),
            None => Ok(()),
        }
    }
}
