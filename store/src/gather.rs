//! Gathering many small packs into one, so that short runs do not leave a file each. Format 1 does not allow it.

use std::{
    collections::{BTreeSet, HashSet},
    fs,
    time::SystemTime,
};

use tapstone_core::Id;

use crate::{
    Ledger, PackName, Sealed, disk,
    error::{Error, IoContext},
    file_reader::FileReader,
    ledger::{FileForms, GATHERED},
    locks::{CommitLock, RemovalLock},
    new_pack::NewPack,
    nofollow,
    pack::{self, Header, MemberKind},
    sealer::{FinishedPack, finished_packs},
};

/// Gathering fewer packs than this is not worth the work.
pub(crate) const MIN_GATHERED_PACKS: usize = 32;
const SMALL_PACK: u64 = 16 << 20;
/// The pack count and the byte count bound the work of one gathering, which may have to be abandoned.
const MAX_GATHERED_PACKS: usize = 512;
const MAX_GATHERED_BYTES: u64 = 64 << 20;
#[derive(Default)]
pub(crate) struct Gathered {
    pub sealed: Sealed,
    pub was_held_off: bool,
}

struct SmallPack {
    name: PackName,
    forms: FileForms,
    len: u64,
    modified: SystemTime,
}

/// Gathers small packs while there are enough of them. The caller must hold the lock for sealing.
///
/// A pack that is not its run's last is taken only if it is smaller than `cut_short_below`. A larger one is taken to
/// have reached its run's size limit.
pub(crate) fn gather(ledger: &Ledger, cut_short_below: u64, keep_going: &dyn Fn() -> bool) -> Result<Gathered, Error> {
    let mut total = Gathered::default();
    if ledger.current_format()? < 2 {
        return Ok(total);
    }
    let mut damaged = BTreeSet::new();
    while keep_going() {
        let mut finished = finished_packs(ledger)?;
        finished.retain(|pack| !damaged.contains(&pack.name));
        let chosen = choose(ledger, finished, cut_short_below);
        if chosen.len() < MIN_GATHERED_PACKS {
            break;
        }
        // Check the lock first, or during a long verification the packs would be copied again and again for nothing.
        if RemovalLock::take_if_free(ledger)?.is_none() {
            total.was_held_off = true;
            break;
        }
        let Some(sealed) = gather_once(ledger, &chosen, &mut damaged, keep_going)? else {
            total.was_held_off = true;
            break;
        };
        total.sealed.add(sealed);
    }
    Ok(total)
}

fn choose(ledger: &Ledger, finished: Vec<FinishedPack>, cut_short_below: u64) -> Vec<SmallPack> {
    if finished.len() < MIN_GATHERED_PACKS {
        return Vec::new();
    }
    let as_small = |FinishedPack { name, forms, is_last }| {
        let limit = if is_last { SMALL_PACK } else { cut_short_below.min(SMALL_PACK) };
        let path = forms.path(ledger, name);
        let file = fs::metadata(&path).ok().filter(|file| file.len() < limit)?;
        let len = FileReader::open_path(path).ok()?.len;
        Some(SmallPack { name, forms, len, modified: file.modified().ok()? }).filter(|_| len < limit)
    };
    let mut small: Vec<SmallPack> = finished.into_iter().filter_map(as_small).collect();
    small.sort_by_key(|pack| pack.len);
    // A pack is copied again only together with a fair amount of others, so that the work stays near linear.
    let room = ledger.file_limit(u64::MAX);
    let mut count = 0;
    let mut sum = 0;
    for (place, pack) in small.iter().enumerate().take(MAX_GATHERED_PACKS) {
        if sum + pack.len > if place < MIN_GATHERED_PACKS { room } else { room.min(MAX_GATHERED_BYTES) } {
            break;
        }
        if pack.len <= 4 * sum + (1 << 20) {
            count = place + 1;
        }
        sum += pack.len;
    }
    small.truncate(count);
    small.sort_by_key(|pack| pack.modified);
    small
}

/// Merges `chosen` into one pack. Returns `None` if told to stop, or if a verifier needs the packs to stay.
fn gather_once(
    ledger: &Ledger,
    chosen: &[SmallPack],
    damaged: &mut BTreeSet<PackName>,
    keep_going: &dyn Fn() -> bool,
) -> Result<Option<Sealed>, Error> {
    let mut new = NewPack::start(ledger)?;
    let mut seen = HashSet::new();
    let mut taken = Vec::new();
    for pack in chosen {
        if !keep_going() {
            return Ok(None);
        }
        // A damaged pack stays as it was found, for `verify` to report.
        let Ok(mut reader) = verified(ledger, pack) else {
            damaged.insert(pack.name);
            continue;
        };
        // Two recipes for one artifact may list different chunks.
        let stays = |header: Header| {
            matches!(header.kind, MemberKind::Recipe | MemberKind::Merged) || seen.insert((header.kind, header.id))
        };
        new.add_from(&mut reader, stays)?;
        taken.push(pack);
    }
    if taken.len() < 2 {
        return Ok(Some(Sealed::default()));
    }
    let Some(_no_verifier) = RemovalLock::take_if_free(ledger)? else { return Ok(None) };
    let (_, sealed_bytes) = new.publish(taken.iter().map(|pack| pack.name).collect())?;
    // A crash from here on leaves some artifacts twice, until the next gathering.
    let lock = CommitLock::take(ledger)?;
    for pack in &taken {
        pack.forms.paths(ledger, pack.name).try_for_each(|path| disk::unlink(&path))?;
    }
    drop(lock);
    disk::sync_folder(&ledger.root().join("packs"))?;
    let plain = taken.iter().filter(|pack| pack.forms.plain);
    Ok(Some(Sealed { files: taken.len() as u64, plain_bytes: plain.map(|pack| pack.len).sum(), sealed_bytes }))
}

/// Opens a pack after checking every hash in it.
fn verified(ledger: &Ledger, pack: &SmallPack) -> Result<FileReader, Error> {
    let path = pack.forms.path(ledger, pack.name);
    let named = path.file_name().and_then(|name| Id::from_hex(name.to_str()?.split('.').nth(1)?));
    if let Some(named) = named
        && Id::of(&nofollow::read_start(&path, SMALL_PACK).doing("read", &path)?) != named
    {
        return Err(Error::Altered(named));
    }
    let mut reader = FileReader::open_path(path)?;
    reader.check_members().map(|()| reader)
}

impl Ledger {
    /// Returns those of `packs` that were merged into a gathered pack. The newest gathered packs are searched first.
    pub fn gathered_among(&self, mut packs: BTreeSet<PackName>) -> Result<BTreeSet<PackName>, Error> {
        let mut found = BTreeSet::new();
        if packs.is_empty() {
            return Ok(found);
        }
        let gathered = self.list::<PackName>()?.into_iter().filter(|(name, _)| name.number == GATHERED);
        let mut paths: Vec<_> = gathered.map(|(name, forms)| forms.path(self, name)).collect();
        paths.sort_by_cached_key(|path| fs::metadata(path).and_then(|file| file.modified()).ok());
        for path in paths.into_iter().rev() {
            if packs.is_empty() {
                break;
            }
            FileReader::open_path(path)?.each_member(0, |reader, member| {
                if member.header.kind == MemberKind::Merged {
                    for name in pack::names_in(&reader.verified_content_of(member)?) {
                        found.extend(packs.take(&name));
                    }
                }
                Ok(())
            })?;
        }
        Ok(found)
    }
}
