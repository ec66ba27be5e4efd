// These tests write events of their own, as only the released interface can.
#![allow(deprecated)]

use std::{
    cell::{Cell, RefCell},
    fs,
    io::{self, Write},
    path::Path,
    rc::Rc,
    sync::Arc,
};

use tapstone_core::{Anchor, Artifact, Draft, Observed, Operation, Tag, operations::RUN_STARTED};
use tapstone_verify::{Options, Report, verify_ledger};

use super::{platter::Platter, with_hook};
use crate::{Clock, Content, Error, Item, Ledger, Writer, WriterOptions, compact, pack::MAX_MEMBER, seal};

const NOTE: Operation<Observed> = Operation::new("note");

/// The newest anchor that a commit has returned.
type Promised = Rc<Cell<Option<Anchor>>>;

/// The length of the pack member that tests erase.
const ERASED_MEMBER: u64 = 700;

/// The byte that fills the test artifact of this length.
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
    let started = Item {
        entry: Draft::new(RUN_STARTED, "test", clock.now()).finish(),
        contents: Vec::new(),
        watermark: clock.now().wall,
    };
    Writer::start(&Ledger::create(root)?, WriterOptions { session: None, file_limit: 9000 }, clock, started)
}

/// A run that takes every kind of step: packs, objects copied and linked, new files, sealing, and a clean stop.
fn whole_run(root: &Path, promised: &Promised) {
    let clock = Clock::start();
    let mut writer = retried(|| start(root, clock));
    let mut encoder = writer.encoder();
    let ledger = Ledger::open(root).unwrap();
    for (n, len) in [700, 5000, MAX_MEMBER + 1, 6000, MAX_MEMBER + 2, 700].into_iter().enumerate() {
        let bytes = vec![filler(len); len as usize];
        let (artifact, mut content) = (Artifact::of(&bytes), Content::from(bytes.clone()));
        if n >= 3 {
            let mut file = retried(|| ledger.spool());
            file.write_all(&bytes).unwrap();
            content = Content::Spooled { file: Arc::new(file), len };
        }
        let item = |exchange: usize, ends, contents| {
            let entry = Draft::new(NOTE, "test", clock.now())
                .output("body", artifact)
                .finish()
                .within(Tag(exchange as u64), ends);
            Item { entry, contents, watermark: clock.now().wall }
        };
        // Each commit ends one exchange and leaves another open.
        writer
            .stage(encoder.encode(vec![item(n, true, vec![(artifact.id, content)]), item(n + 1, n == 5, Vec::new())]));
        promised.set(retried(|| writer.commit()));
        if n == 3 {
            retried(|| seal(&ledger, &|| true));
        }
    }
    promised.set(writer.stop(|stopped| stopped).ok().flatten().or(promised.get()));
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
    start(root, Clock::start())
        .and_then(|writer| writer.stop(|stopped| stopped))
        .unwrap_or_else(|error| panic!("{when}: {error}"));
}

/// Looks in every file, whether or not it counts.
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
    let (mut platter, mut rng, cuts) = (Platter::new(root), fastrand::Rng::with_seed(seed), Rc::new(Cell::new(0)));
    let counted = cuts.clone();
    let hook = move |action: &str, path: &Path| {
        for luck in if again { &[0.0, 0.5, 0.8, 1.0][..] } else { &[0.6] } {
            let image = tempfile::tempdir().unwrap();
            let (image, when) = (image.path(), format!("seed {seed}, luck {luck}, before {action} {path:?}"));
            platter.cut_power(image, *luck, &mut rng);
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
            platter.sync(path);
        }
        Ok(())
    };
    with_hook(hook, work);
    cuts.get()
}

#[test]
fn a_power_cut_at_any_step_loses_no_commit_and_leaves_no_line_without_its_bytes() {
    for seed in 0..seeds() {
        let (folder, promised) = (tempfile::tempdir().unwrap(), Promised::default());
        let cuts = cut_everywhere(folder.path(), promised.clone(), seed, true, &|| whole_run(folder.path(), &promised));
        println!("seed {seed}: {cuts} power cuts");
        assert!(cuts > 400);
    }
}

#[test]
fn a_failure_at_any_step_is_undone_and_the_retry_is_durable() {
    for (failing, in_a_row) in (0..).flat_map(|step| [(step, 1), (step, 3)]) {
        let (folder, promised, steps) = (tempfile::tempdir().unwrap(), Promised::default(), Rc::new(Cell::new(0)));
        let platter = Rc::new(RefCell::new(Platter::new(folder.path())));
        let (seen, counted, promised_so_far) = (platter.clone(), steps.clone(), promised.clone());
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
        let (image, when) = (tempfile::tempdir().unwrap(), format!("{in_a_row} failures from step {failing}"));
        platter.borrow_mut().cut_power(image.path(), 0.0, &mut fastrand::Rng::with_seed(0));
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
    // An object goes last, and until then would hide a member that is left unreported.
    for lengths in [&[ERASED_MEMBER][..], &[ERASED_MEMBER, MAX_MEMBER + 1]] {
        let (folder, promised) = (tempfile::tempdir().unwrap(), Promised::default());
        whole_run(folder.path(), &promised);
        let ledger = Ledger::open(folder.path()).unwrap();
        let artifacts = lengths.iter().map(|&len| Artifact::of(&vec![filler(len); len as usize])).collect();
        let erasure = crate::Erasure { planned_at: promised.get(), reason: "erase", artifacts, ..Default::default() };
        let erase = || promised.set(crate::erase(&ledger, &erasure).unwrap());
        assert!(cut_everywhere(folder.path(), promised.clone(), 0, true, &erase) > 80);
        assert!(sound(folder.path(), promised.get(), "erased").unsettled.is_empty());
    }
}
