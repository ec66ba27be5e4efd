//! Bringing a store's copy up to the ledger. Each step leaves something that the next push can go on from.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, Read},
    path::Path,
};

use tapstone_core::{FORMAT_VERSION, Hasher, Id};
use tapstone_query::{Reader, VerifiedReader};
use tapstone_store::{Copyable, Ledger, Snapshot, StoredFile};

use super::{Store, segments, stem};
use crate::{
    Error, refuse,
    rows::{Row, encode_parquet},
};

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Pushed {
    /// Of this ledger in the store.
    pub url: String,
    pub files: u64,
    pub bytes: u64,
}

struct Push<'a> {
    store: &'a Store,
    id: String,
    there: BTreeMap<String, u64>,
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

/// Artifacts go before the events that name them, and an erasure's record before its deletions.
pub fn push(root: &Path, store: &Store) -> Result<Pushed, Error> {
    Ledger::open(root)?;
    let here = Copyable::take(&Ledger::create(root)?)?;
    let mut reader = Reader::open(root, drop)?;
    let id = reader.ledger_id()?;
    let there = store.backend.list(&id).map_err(store.failed(&id))?;
    let mut push = Push { store, pushed: Pushed { url: store.url_of(&id), ..Pushed::default() }, id, there };
    push.continues(&here)?;
    let outdated = push.outdated(&here, root)?;
    let outdated_stems: BTreeSet<&str> = outdated.iter().map(|name| stem(name)).collect();
    let (replacing, new): (Vec<_>, Vec<_>) =
        (here.artifacts.iter().filter(|file| push.there.get(&file.name) != Some(&file.len)))
            .partition(|file| outdated_stems.contains(stem(&file.name)));

    // The store's plain form of a pack is about to be replaced, so what replaces it must be sound.
    let mut snapshot = Snapshot::take(reader.ledger())?;
    let packs = new.iter().chain(&replacing).filter_map(|file| stem(file.name.strip_prefix("packs/")?).parse().ok());
    packs.into_iter().try_for_each(|pack| snapshot.check_members(pack))?;

    push.put_once("FORMAT", format!("{FORMAT_VERSION}\n").as_bytes())?;
    // A marker says that its run's story is not all there yet, which is true of any run while it is being pushed.
    let running: BTreeSet<String> = here.running.iter().map(|run| format!("runs/{run}")).collect();
    let arriving =
        new.iter().filter_map(|file| Some(format!("runs/{}", file.name.strip_prefix("packs/")?.split_once('-')?.0)));
    running.iter().cloned().chain(arriving).try_for_each(|marker| push.put_once(&marker, b""))?;
    new.into_iter().try_for_each(|file| push.put_file(file))?;
    for file in here.artifacts.iter().filter(|file| file.name.ends_with(".zst")) {
        push.delete(&format!("{}.tar", stem(&file.name)))?;
    }

    push.rows(&mut reader, &here.segments)?;
    let unsent = Vec::from_iter(here.segments.iter().filter(|file| !push.there.contains_key(&file.name)));
    unsent.into_iter().chain(replacing).try_for_each(|file| push.put_file(file))?;
    let ended: Vec<String> =
        push.there.keys().filter(|name| name.starts_with("runs/") && !running.contains(*name)).cloned().collect();
    outdated.iter().chain(&ended).try_for_each(|name| push.delete(name))?;
    Ok(push.pushed)
}

impl Push<'_> {
    /// Every segment of the copy must be one of ours.
    fn continues(&self, here: &Copyable) -> Result<(), Error> {
        let (ours, url) = (BTreeSet::from_iter(here.segments.iter().map(|file| &*file.name)), &self.pushed.url);
        if !segments(&self.there).all(|name| ours.contains(name)) {
            return refuse(format!(
                "{url} holds a history that this ledger does not continue, so nothing was pushed. One of the two was cut short, restored or rewritten: compare them with `tapstone pull`"
            ));
        }
        let has_changed = |file: &&StoredFile| {
            !file.name.ends_with(".tar") && self.there.get(&file.name).is_some_and(|len| *len != file.len)
        };
        match here.segments.iter().chain(&here.artifacts).find(has_changed) {
            Some(file) => refuse(format!(
                "{url}/{} was changed after it was pushed; delete it there to have it pushed again",
                file.name
            )),
            None => Ok(()),
        }
    }

    /// What the copy has and the ledger no longer does. Only a verified erasure may explain that.
    fn outdated(&self, here: &Copyable, root: &Path) -> Result<Vec<String>, Error> {
        let current: BTreeSet<&str> = here.artifacts.iter().map(|file| &*file.name).collect();
        let is_artifact =
            |name: &&String| name.starts_with("objects/") || (name.starts_with("packs/") && name.ends_with(".zst"));
        let outdated: Vec<String> =
            self.there.keys().filter(is_artifact).filter(|name| !current.contains(name.as_str())).cloned().collect();
        if outdated.is_empty() {
            return Ok(outdated);
        }
        let mut reader = VerifiedReader::open(root, drop)?;
        let has_erased = !reader.verified().report().erasures.is_empty();
        let current_stems: BTreeSet<&str> = current.iter().map(|name| stem(name)).collect();
        for name in &outdated {
            let is_explained = match name.strip_prefix("objects/sha256/").and_then(Id::from_hex) {
                Some(id) => reader.erased_at(id)?.is_some(),
                None => current_stems.contains(stem(name)),
            };
            if !has_erased || !is_explained {
                return refuse(format!(
                    "{}/{name} is not a file of this ledger, and no erasure explains that, so nothing was pushed",
                    self.pushed.url
                ));
            }
        }
        Ok(outdated)
    }

    /// Parquet for each segment that has none yet. A row has its URL, so after an erasure all are written again.
    fn rows(&mut self, reader: &mut Reader, segments: &[StoredFile]) -> Result<(), Error> {
        let first_seq = |name: &str| stem(name.rsplit('/').next().unwrap_or(name)).parse::<u64>().unwrap_or(0);
        let tables: Vec<String> = self.there.keys().filter(|name| name.starts_with("parquet/")).cloned().collect();
        let mut done: BTreeSet<u64> = tables.iter().map(|name| first_seq(name)).collect();
        let unsent = Vec::from_iter(
            segments.iter().filter(|file| !self.there.contains_key(&file.name)).map(|file| first_seq(&file.name)),
        );
        for segment in unsent {
            done.remove(&segment);
            if !tables.is_empty() && reader.ended_in(segment)?.1 {
                tables.iter().try_for_each(|name| self.delete(name))?;
                done.clear();
            }
        }
        for segment in segments
            .iter()
            .map(|file| first_seq(&file.name))
            .filter(|seq| cfg!(feature = "parquet") && !done.contains(seq))
        {
            let mut days = BTreeMap::<String, Vec<_>>::new();
            reader
                .ended_in(segment)?
                .0
                .into_iter()
                .for_each(|entry| days.entry(entry.span().0.to_string()[..10].into()).or_default().push(entry));
            for (day, entries) in days {
                let mut table = Vec::new();
                encode_parquet(&mut table, false, &mut |take| {
                    entries.iter().try_for_each(|entry| take(Row::of(reader, &self.id, entry, false)?))
                })?;
                self.put(&format!("parquet/day={day}/{segment:016}.parquet"), table.len() as u64, &mut &table[..])?;
            }
        }
        Ok(())
    }

    fn put(&mut self, name: &str, len: u64, bytes: &mut dyn Read) -> Result<(), Error> {
        let path = format!("{}/{name}", self.id);
        self.store.backend.put(&path, bytes).map_err(self.store.failed(&path))?;
        self.there.insert(name.into(), len);
        (self.pushed.files, self.pushed.bytes) = (self.pushed.files + 1, self.pushed.bytes + len);
        Ok(())
    }

    fn put_once(&mut self, name: &str, mut bytes: &[u8]) -> Result<(), Error> {
        if self.there.contains_key(name) { Ok(()) } else { self.put(name, bytes.len() as u64, &mut bytes) }
    }

    fn put_file(&mut self, file: &StoredFile) -> Result<(), Error> {
        let named = file.name.split(['.', '/']).find_map(Id::from_hex);
        self.put(&file.name, file.len, &mut Checked(file.open()?.take(file.len), Hasher::default(), named))
    }

    fn delete(&mut self, name: &str) -> Result<(), Error> {
        let path = format!("{}/{name}", self.id);
        self.there.remove(name).map_or(Ok(()), |_| self.store.backend.delete(&path).map_err(self.store.failed(&path)))
    }
}
