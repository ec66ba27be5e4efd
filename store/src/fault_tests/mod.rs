//! Fails each file operation in turn, or cuts the power before it, and checks that the ledger still verifies.

mod simulated_disk;

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    rc::Rc,
    sync::Arc,
};

use tapstone_core::{
    Anchor, Artifact, Line, NewEvent, Tag,
    event::{Declaration, RunStarted, Typed},
};
use tapstone_verify::{Options, Report, verify_ledger};

use self::simulated_disk::SimulatedDisk;
use crate::{
    Clock, Content, Erasure, Error, Item, Ledger, Location, Position, Snapshot, Writer, WriterOptions, begin, compact,
    delete_content,
    faults::with_hook,
    gather::{MIN_GATHERED_PACKS, gather},
    seal,
};

/// The newest anchor that a commit has returned.
type Promised = Rc<Cell<Option<Anchor>>>;

/// The length of the pack member that tests erase.
const ERASED_MEMBER: u64 = 700;

/// The length of an erased artifact that is stored as chunks. It has the same filler as the erased member.
const ERASED_IN_CHUNKS: u64 = ERASED_MEMBER + 23 * 3000;

/// Returns the byte that fills the test artifact of this length.
fn filler(len: u64) -> u8 {
    b'a' + (len % 23) as u8
}

fn seeds() -> u64 {
    if std::env::var_os("TAPSTONE_LONG_TESTS").is_some() { 20 } else { 1 }
}

fn retried<T>(mut step: impl FnMut() -> Result<T, Error>) -> T {
    (0..4).find_map(|_| step().ok()).unwrap_or_else(|| step().unwrap())
}

fn start(root: &Path, clock: Clock) -> Result<Writer, Error> {
    let started = Item::of(RunStarted::default().entry(clock.now()), Vec::new(), clock.now().wall);
    Writer::start(&Ledger::create(root)?, WriterOptions { file_limit: 9000, ..Default::default() }, clock, started)
}

/// Returns an empty folder, or for format 1 a ledger with only its first record.
fn folder_for(format: u64) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    if format == 1 {
        let mut frozen = Snapshot::take(&Ledger::open(&frozen(1)).unwrap()).unwrap();
        fs::create_dir(folder.path().join("events")).unwrap();
        fs::write(folder.path().join("events/0000000000000001.jsonl"), frozen.line_of(1).unwrap().unwrap().1).unwrap();
        fs::write(folder.path().join("FORMAT"), "1\n").unwrap();
    }
    folder
}

fn frozen(format: u64) -> PathBuf {
    format!("{}/../tests/format-{format}/ledger", env!("CARGO_MANIFEST_DIR")).into()
}

fn copy_folder(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let to = to.join(entry.file_name());
        if entry.path().is_dir() {
            copy_folder(&entry.path(), &to);
        } else {
            fs::copy(entry.path(), to).unwrap();
        }
    }
}

fn note(content: Artifact, clock: Clock) -> NewEvent {
    Declaration { content: Some(content), ..Declaration::default() }.entry(clock.now())
}

fn commit_note(writer: &mut Writer, clock: Clock, exchange: u64, bytes: Vec<u8>) -> Option<Anchor> {
    let artifact = Artifact::of(&bytes);
    let event = note(artifact, clock).within(Tag(exchange), true);
    let item = Item::of(event, vec![(artifact.id, bytes.into())], clock.now().wall);
    writer.stage(writer.encoder().encode(vec![item]));
    writer.commit().unwrap()
}

/// Performs a run with every kind of step: packs, blocks, chunks, new files, sealing, and a clean stop.
fn whole_run(root: &Path, promised: &Promised) {
    let clock = Clock::start();
    let mut writer = retried(|| start(root, clock));
    let mut encoder = writer.encoder();
    let ledger = Ledger::open(root).unwrap();
    let large = ERASED_IN_CHUNKS;
    for (n, len) in [700, 5000, large, 6000, large + 1, 700].into_iter().enumerate() {
        let bytes = vec![filler(len); len as usize];
        let artifact = Artifact::of(&bytes);
        let mut content = Content::from(bytes.clone());
        if n >= 3 {
            let mut file = retried(|| ledger.spool());
            file.write_all(&bytes).unwrap();
            content = Content::Spooled { file: Arc::new(file), len };
        }
        let item = |exchange: usize, ends| {
            let event = note(artifact, clock).within(Tag(exchange as u64), ends);
            Item::of(event, vec![(artifact.id, content.clone())], clock.now().wall)
        };
        // Each commit ends one exchange and leaves another open.
        writer.stage(encoder.encode(vec![item(n, true), item(n + 1, n == 5)]));
        promised.set(retried(|| writer.commit()));
        if n == 3 {
            retried(|| seal(&ledger, &|| true));
        }
    }
    promised.set(writer.finish(0).ok().flatten().or(promised.get()));
    retried(|| compact(&ledger));
}

#[track_caller]
fn sound(root: &Path, promised: Option<Anchor>, when: &str) -> Report {
    let report =
        verify_ledger(root, &Options { expect: promised.into_iter().collect(), ..Options::default() }).unwrap();
    let not_begun = promised.is_none() && report.violations.iter().all(|violation| violation.code == "NO_RECORDS");
    assert!(report.ok || not_begun, "{when}: {:#?}", report.violations);
    report
}

fn recover(root: &Path, when: &str) {
    start(root, Clock::start()).and_then(|writer| writer.finish(0)).unwrap_or_else(|error| panic!("{when}: {error}"));
}

/// Searches every file under `path`, including those that readers of the ledger ignore.
fn holds_erased_bytes(path: &Path) -> bool {
    if path.is_dir() {
        return fs::read_dir(path).unwrap().any(|entry| holds_erased_bytes(&entry.unwrap().path()));
    }
    let bytes = fs::read(path).unwrap();
    let bytes = zstd::decode_all(&bytes[..]).unwrap_or(bytes);
    bytes.chunks(350).any(|chunk| chunk == [filler(ERASED_MEMBER); 350])
}

/// Cuts the power before each step of `work`. With `again`, some of the recoveries are cut in the same way.
fn cut_everywhere(root: &Path, promised: Promised, seed: u64, again: bool, work: &dyn Fn()) -> usize {
    let mut simulated_disk = SimulatedDisk::new(root);
    let mut rng = fastrand::Rng::with_seed(seed);
    let cuts = Rc::new(Cell::new(0));
    let counted = cuts.clone();
    let hook = move |action: &str, path: &Path| {
        for luck in if again { &[0.0, 0.5, 0.8, 1.0][..] } else { &[0.6] } {
            let image = tempfile::tempdir().unwrap();
            let image = image.path();
            let when = format!("seed {seed}, luck {luck}, before {action} {path:?}");
            simulated_disk.cut_power(image, *luck, &mut rng);
            let unsettled = image.join("FORMAT").exists() && sound(image, promised.get(), &when).unsettled.len() > 1;
            if again && unsettled && rng.u8(..4) == 0 {
                counted.set(
                    counted.get()
                        + cut_everywhere(image, promised.clone(), rng.u64(..), false, &|| recover(image, &when)),
                );
            } else {
                recover(image, &when);
            }
            let report = sound(image, promised.get(), &format!("{when}, recovered"));
            assert!(report.ok && report.unsettled.iter().all(|note| note.contains("erasure")), "{when}");
            if !report.erasures.is_empty() && report.unsettled.is_empty() {
                assert!(!holds_erased_bytes(image), "{when}");
            }
            counted.set(counted.get() + 1);
        }
        if action == "sync" {
            simulated_disk.sync(path);
        }
        Ok(())
    };
    with_hook(hook, work);
    cuts.get()
}

#[test]
fn a_power_cut_at_any_step_loses_no_commit_and_leaves_no_line_without_its_bytes() {
    for (seed, format) in (0..2 * seeds()).zip([1, 3].into_iter().cycle()) {
        let folder = folder_for(format);
        let promised = Promised::default();
        let cuts = cut_everywhere(folder.path(), promised.clone(), seed, true, &|| whole_run(folder.path(), &promised));
        println!("seed {seed}: {cuts} power cuts");
        assert!(cuts > 400);
    }
}

#[test]
fn a_failure_at_any_step_is_undone_and_the_retry_is_durable() {
    fail_everywhere(1);
    fail_everywhere(3);
}

fn fail_everywhere(format: u64) {
    for (failing, in_a_row) in (0..).flat_map(|step| [(step, 1), (step, 3)]) {
        let folder = folder_for(format);
        let promised = Promised::default();
        let steps = Rc::new(Cell::new(0));
        let simulated_disk = Rc::new(RefCell::new(SimulatedDisk::new(folder.path())));
        let seen = simulated_disk.clone();
        let counted = steps.clone();
        let promised_so_far = promised.clone();
        let hook = move |action: &str, path: &Path| {
            let step = counted.replace(counted.get() + 1);
            if action == "write" && path.extension().is_some_and(|kind| kind == "jsonl") && step > failing {
                let image = tempfile::tempdir().unwrap();
                seen.borrow_mut().cut_power(image.path(), 0.0, &mut fastrand::Rng::with_seed(0));
                sound(
                    image.path(),
                    promised_so_far.get(),
                    &format!("a cut at step {step} after a failure at {failing}"),
                );
            }
            match (action, (failing..failing + in_a_row).contains(&step)) {
                ("sync", false) => {
                    seen.borrow_mut().sync(path);
                    return Ok(());
                }
                (_, false) => return Ok(()),
                ("sync", true) => seen.borrow_mut().lose_unsynced(path),
                ("write", true) if path.extension().is_some() => {
                    fs::File::options().append(true).open(path)?.write_all(b"a short write")?
                }
                _ => {}
            }
            Err(io::ErrorKind::StorageFull.into())
        };
        with_hook(hook, || whole_run(folder.path(), &promised));
        let image = tempfile::tempdir().unwrap();
        let when = format!("{in_a_row} failures from step {failing}");
        simulated_disk.borrow_mut().cut_power(image.path(), 0.0, &mut fastrand::Rng::with_seed(0));
        for root in [folder.path(), image.path()] {
            assert_eq!(sound(root, promised.get(), &when).exchange_count, 7, "{when}");
        }
        if steps.get() <= failing {
            println!("{failing} steps");
            assert!(failing > 80);
            break;
        }
    }
}

#[test]
fn a_power_cut_at_any_step_of_an_erasure_loses_nothing_else() {
    for format in [1, 3] {
        let folder = folder_for(format);
        let promised = Promised::default();
        whole_run(folder.path(), &promised);
        let ledger = Ledger::open(folder.path()).unwrap();
        let erasure = erasure_of(folder.path(), &[ERASED_MEMBER, ERASED_IN_CHUNKS], promised.get());
        let erase = || promised.set(delete_content(&ledger, &erasure, || ledger.clear_cache(&[])).unwrap().head);
        assert!(cut_everywhere(folder.path(), promised.clone(), 0, true, &erase) > 80);
        assert!(sound(folder.path(), promised.get(), "erased").unsettled.is_empty());
        assert!(!holds_erased_bytes(folder.path()));
    }
}

/// Returns the erasure of the artifacts with these lengths, and of the detail blocks that list them.
fn erasure_of(root: &Path, lengths: &[u64], planned_at: Option<Anchor>) -> Erasure {
    let mut snapshot = Snapshot::take(&Ledger::open(root).unwrap()).unwrap();
    let mut stored = HashMap::new();
    for pack in snapshot.packs() {
        let members = snapshot.members(pack, 0).unwrap().members;
        stored.extend(members.into_iter().map(|member| (member.id, Location { pack, offset: member.offset })));
    }
    let mut erasure = Erasure { planned_at, reason: "erase", ..Default::default() };
    for found in Vec::from_iter(snapshot.lines_from(Position::default())) {
        let mut line = Line::read(&found.unwrap().1).unwrap();
        let Some(block) = line.block else { continue };
        let mut bytes = Vec::new();
        let opened = snapshot.open_member::<Error>(block.id, stored[&block.id], &mut |_| Ok(Vec::new()));
        opened.unwrap().unwrap().read_to_end(&mut bytes).unwrap();
        line.attach(&bytes).unwrap();
        let content = line.last().artifacts[0];
        if lengths.contains(&content.len) {
            erasure.artifacts.extend([block, content]);
            erasure.unnamed.insert(content.id);
        }
    }
    erasure
}

#[test]
fn a_power_cut_at_any_step_of_an_erasure_beside_a_writer_loses_nothing_else() {
    let folder = folder_for(3);
    let promised = Promised::default();
    let clock = Clock::start();
    let mut writer = start(folder.path(), clock).unwrap();
    for len in [ERASED_IN_CHUNKS, 5000, ERASED_MEMBER] {
        promised.set(commit_note(&mut writer, clock, len, vec![filler(len); len as usize]));
    }
    let ledger = Ledger::open(folder.path()).unwrap();
    let erasure = erasure_of(folder.path(), &[ERASED_MEMBER, ERASED_IN_CHUNKS], promised.get());
    let writer = RefCell::new(writer);
    let erase_and_go_on = || {
        promised.set(delete_content(&ledger, &erasure, || ledger.clear_cache(&[])).unwrap().head);
        // The writer had stored these bytes in a pack that has been rewritten since.
        promised.set(commit_note(&mut writer.borrow_mut(), clock, 1, vec![filler(5000); 5000]));
    };
    assert!(cut_everywhere(folder.path(), promised.clone(), 0, true, &erase_and_go_on) > 80);
    writer.into_inner().finish(4).unwrap();
    assert!(sound(folder.path(), promised.get(), "erased").unsettled.is_empty());
    assert!(!holds_erased_bytes(folder.path()));
}

#[test]
fn a_power_cut_at_any_step_of_gathering_loses_nothing() {
    let folder = folder_for(3);
    let promised = Promised::default();
    let clock = Clock::start();
    for run in 0..MIN_GATHERED_PACKS as u64 {
        let mut writer = start(folder.path(), clock).unwrap();
        commit_note(&mut writer, clock, run, run.to_string().into_bytes());
        promised.set(writer.finish(1).unwrap());
    }
    let ledger = Ledger::open(folder.path()).unwrap();
    let gather_packs = || assert!(gather(&ledger, 0, &|| true).unwrap().sealed.files > 0);
    assert!(cut_everywhere(folder.path(), promised.clone(), 0, false, &gather_packs) > MIN_GATHERED_PACKS);
    assert_eq!(fs::read_dir(folder.path().join("packs")).unwrap().count(), 1);
}

#[test]
fn a_power_cut_at_any_step_of_an_upgrade_keeps_every_old_record() {
    // The ledger of format 1 has a dead run too, with an open exchange and a torn line.
    for format in [1, 2] {
        let folder = folder_for(3);
        copy_folder(&frozen(format), folder.path());
        let promised = Promised::new(sound(folder.path(), None, "frozen").head.into());
        let upgrade = || assert_eq!(begin(&Ledger::create(folder.path()).unwrap()).unwrap().format(), 3);
        assert!(cut_everywhere(folder.path(), promised.clone(), 0, format == 1, &upgrade) > 5);
    }
}

#[test]
fn a_power_cut_at_any_step_of_appending_outside_a_run_leaves_no_line_without_its_bytes() {
    let folder = folder_for(1);
    let promised = Promised::default();
    let append_notes = || {
        for len in [5000, 40_000] {
            let bytes = vec![filler(len); len as usize];
            let artifact = Artifact::of(&bytes);
            let ledger = Ledger::create(folder.path()).unwrap();
            let appended =
                crate::append(&ledger, note(artifact, Clock::start()), vec![(artifact.id, bytes.into())], None);
            promised.set(Some(appended.unwrap().head));
        }
    };
    assert!(cut_everywhere(folder.path(), promised.clone(), 0, true, &append_notes) > 80);
}
