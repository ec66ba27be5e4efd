//! Whatever is done to the files of any kind of evidence, a pass is only ever for the original content.
//!
//! `TAPSTONE_VERIFIER` names another binary to do the verifying, to show that this test catches a faulty one.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    process::Output,
};

use fastrand::Rng;
use serde_json::Value;

use crate::{
    questions::record_chats,
    signing::{Key, copy},
    support::*,
};

/// Each is the folder `KIND/`, with the evidence in it under this name and any sidecars beside that.
const KINDS: [&str; 9] =
    ["ledger", "store", "bundle", "package", "parts", "disclosure", "transfer", "receipt", "provtrail"];
const EVIDENCE: &str = "evidence";

/// Names that mean something to some check. `RUN` stands for a run of the original ledger.
const NAMES: [&str; 24] = [
    "part-0-of-0",
    "part-0000-of-0000",
    "part-0001-of-0001",
    "part-0002-of-0003",
    "part-0001-of-0001.signature.json",
    "runs/RUN",
    "runs/0123456789abcdef",
    "runs/.RUN",
    "runs/notes",
    "FORMAT",
    "PULLED",
    "events",
    "events/0000000000000001.jsonl",
    "packs",
    "packs/RUN-00000002.tar",
    "cache",
    "manifest.json",
    "package.json",
    "verification.json",
    "disclosure.json",
    "transfer.json",
    "receipt.json",
    "evidence.signature.json",
    "evidence.git-anchor.json",
];

/// Makes every kind of evidence of one ledger. It is signed by `key`, but for the parts after the first.
fn make_evidence(word: &str, key: &Key, later_parts_key: &Key) -> Home {
    let home = Home::new();
    record_chats(&home, "", &[("m", &[word]), ("m", &["again"])]);
    home.text("compact");
    record_chats(&home, "", &[("m", &["later"])]);
    home.text(&format!("record --value {word}-note"));
    home.text("export --format bundle all/bundle/evidence");
    home.text("export --format package all/package/evidence");
    home.text("export --format package all/parts/evidence --max-files 60");
    home.text("export --format provtrail all/provtrail/evidence");
    home.text(&format!("redact all/package/evidence all/disclosure/evidence --text {word}-note"));
    let of = |kind: &str| home.path(&format!("all/{kind}/{EVIDENCE}"));
    key.sign_package(&of("package"));
    let parts = tapstone_verify::part_folders(&of("parts")).unwrap();
    assert!(parts.len() > 2);
    key.sign_package(&parts[0]);
    for part in &parts[1..] {
        later_parts_key.sign_package(part);
    }
    key.hand_over(&of("package"), &of("transfer"), &of("receipt"));
    copy(&home.ledger(), &of("ledger"));
    let pushed = home.text(&format!("push file://{}", home.path("pushed").display()));
    copy(Path::new(&pushed.trim()["file://".len()..]), &of("store"));
    home
}

/// The arguments with which a careful receiver checks `work/evidence`.
fn arguments(home: &Home, kind: &str, key: &Key) -> String {
    let signer = format!("--signer {}", key.fingerprint());
    let trust = match kind {
        "ledger" | "store" => format!("--expect {}", home.text("head")),
        "provtrail" => format!("--expect {}", home.text("head all/provtrail/evidence")),
        "disclosure" => "--package all/package/evidence".into(),
        "receipt" => format!("{signer} --transfer all/transfer/evidence"),
        // A bundle has no signature, so its receiver compares the identity in the report.
        "bundle" => String::new(),
        _ => signer,
    };
    format!("verify {} --complete --json {trust}", address(home, kind))
}

fn address(home: &Home, kind: &str) -> String {
    let path = home.path("work").join(EVIDENCE);
    format!("{}{}", if kind == "store" { "file://" } else { "" }, path.display())
}

fn run_verifier(home: &Home, words: &str) -> Output {
    let program = std::env::var("TAPSTONE_VERIFIER").unwrap_or(env!("CARGO_BIN_EXE_tapstone").into());
    home.program(&program).args(words.split_whitespace()).output().unwrap()
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::from_iter(fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path()));
    paths.sort();
    paths
}

/// Everything that somebody who reads the evidence would find, worked out without tapstone's verifier.
fn content(home: &Home, kind: &str) -> BTreeSet<String> {
    let work = home.path("work");
    let evidence = work.join(EVIDENCE);
    let describe = |file: &PathBuf| format!("{} {:?}", file.display(), fs::read(file).map(hash).ok());
    match kind {
        "ledger" => ledger_content(&evidence),
        "store" => {
            remove(&home.path("pulled"));
            run_verifier(home, &format!("pull {} pulled", address(home, kind)));
            ledger_content(&home.path("pulled"))
        }
        "provtrail" => {
            let lines = fs::read_to_string(&evidence).unwrap_or_default();
            let records = lines.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
            let named = records.filter_map(|record| Some(work.join(record["path"].as_str()?)));
            named.chain([evidence]).map(|file| describe(&file)).collect()
        }
        _ => files_under(&evidence).iter().map(describe).collect(),
    }
}

/// Its lines, its artifacts and its markers. The format has readers pass over hidden files.
fn ledger_content(root: &Path) -> BTreeSet<String> {
    let visible = |folder: &str| {
        entries(&root.join(folder))
            .into_iter()
            .filter(|file| !file.file_name().unwrap().to_str().unwrap().starts_with('.'))
    };
    let plain = |file: PathBuf| {
        let bytes = fs::read(file).unwrap_or_default();
        zstd::decode_all(&bytes[..]).unwrap_or(bytes)
    };
    let mut content = BTreeSet::new();
    for segment in visible("events").map(plain) {
        content.extend(segment.split_inclusive(|&byte| byte == b'\n').map(|line| format!("line {}", hash(line))));
    }
    for pack in visible("packs").map(plain) {
        for member in tar::Archive::new(&pack[..]).entries().unwrap().flatten() {
            let bytes =
                pack.get(member.raw_file_position() as usize..).and_then(|rest| rest.get(..member.size() as usize));
            content.insert(format!("artifact {}", hash(bytes.unwrap_or_default())));
        }
    }
    content
        .extend(visible("objects/sha256").map(|file| format!("artifact {}", hash(fs::read(file).unwrap_or_default()))));
    content.extend(visible("runs").map(|file| format!("marker {:?}", file.file_name())));
    content
}

fn remove(path: &Path) {
    let _ = fs::remove_file(path).or_else(|_| fs::remove_dir_all(path));
}

/// Makes `path` a free name, by removing whatever is there or stands in the way of its folders.
fn clear_way(path: &Path) {
    if let Some(file) = path.ancestors().find(|above| above.is_file()) {
        remove(file);
    }
    remove(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
}

struct Forger {
    rng: Rng,
    work: PathBuf,
    /// Holds each kind of evidence of another, genuine ledger.
    donor: PathBuf,
    run: String,
}

impl Forger {
    /// A file or folder under `root`. Walking down from the top makes the few that give the structure likely.
    fn pick(&mut self, root: &Path) -> PathBuf {
        let mut path = self.rng.choice(entries(root)).unwrap_or(root.join(EVIDENCE));
        while self.rng.u8(..4) > 0 {
            let Some(inner) = self.rng.choice(entries(&path)) else { break };
            path = inner;
        }
        path
    }

    /// A name that means something, most often at the top of the evidence.
    fn pick_name(&mut self) -> PathBuf {
        let work = self.work.clone();
        let folder = if self.rng.u8(..4) > 0 { work.join(EVIDENCE) } else { self.pick(&work).with_file_name("") };
        folder.join(self.rng.choice(NAMES).unwrap().replace("RUN", &self.run))
    }

    /// Makes one change, and says what it was.
    fn change(&mut self, kind: &str) -> String {
        let work = self.work.clone();
        let target = self.pick(&work);
        let other = self.pick(&work);
        let name = self.pick_name();
        let are_apart = |a: &Path, b: &Path| a.exists() && !a.starts_with(b) && !b.starts_with(a);
        match self.rng.u8(..9) {
            0 => {
                remove(&target);
                format!("remove {target:?}")
            }
            1 if target.is_file() => {
                fs::write(&target, "").unwrap();
                format!("empty {target:?}")
            }
            1 | 2 if target.is_dir() => {
                entries(&target).iter().for_each(|inner| remove(inner));
                format!("empty {target:?}")
            }
            3 if are_apart(&target, &name) => {
                clear_way(&name);
                fs::rename(&target, &name).unwrap();
                format!("rename {target:?} to {name:?}")
            }
            4 if are_apart(&target, &other) => {
                let aside = work.with_file_name("aside");
                for (from, to) in [(&target, &aside), (&other, &target), (&aside, &other)] {
                    fs::rename(from, to).unwrap();
                }
                format!("swap {target:?} and {other:?}")
            }
            5 if are_apart(&target, &other) => {
                clear_way(&other);
                copy(&target, &other);
                format!("copy {target:?} over {other:?}")
            }
            6 | 7 => {
                let of_kind = if self.rng.u8(..4) > 0 { kind } else { self.rng.choice(KINDS).unwrap() };
                let donor = self.donor.join(of_kind);
                let foreign = self.pick(&donor);
                let place = work.join(foreign.strip_prefix(&donor).unwrap());
                clear_way(&place);
                copy(&foreign, &place);
                format!("bring {foreign:?}")
            }
            _ => {
                clear_way(&name);
                if self.rng.bool() { fs::create_dir(&name) } else { fs::write(&name, "") }.unwrap();
                format!("add {name:?}")
            }
        }
    }
}

#[test]
fn tampered_evidence_never_passes_as_the_original() {
    let trusted = Key::new(1);
    let home = make_evidence("original", &trusted, &trusted);
    // The trusted signer's parts of another export must not pass among these. All of such an export rightly would.
    let donor = make_evidence("foreign", &Key::new(2), &trusted);
    let run = home.log()[0]["run"].as_str().unwrap().to_owned();
    let work = home.path("work");
    let mut forgeries = Vec::new();
    for (kind, number) in KINDS.into_iter().zip(0..) {
        let restore = || {
            remove(&work);
            copy(&home.path("all").join(kind), &work);
        };
        restore();
        let words = arguments(&home, kind, &trusted);
        let genuine: Value = serde_json::from_str(&home.text(&words)).unwrap();
        let original = content(&home, kind);
        assert!(original.len() > 2, "{kind}: {original:?}");

        for round in 0..rounds(50, 1500) {
            restore();
            let rng = Rng::with_seed(number << 32 | round);
            let mut forger = Forger { rng, work: work.clone(), donor: donor.path("all"), run: run.clone() };
            let changes = Vec::from_iter((0..=round % 4).map(|_| forger.change(kind)));
            let output = run_verifier(&home, &words);
            assert!(matches!(output.status.code(), Some(0..=2)), "{kind} {changes:#?}: {}", text(&output.stderr));
            if !output.status.success() {
                continue;
            }
            let report: Value = serde_json::from_slice(&output.stdout).unwrap();
            let is_another_bundle = kind == "bundle" && report["identity"] != genuine["identity"];
            if !is_another_bundle && content(&home, kind) != original {
                forgeries.push(format!("{kind}, round {round}: {changes:?}"));
            }
        }
    }
    assert!(forgeries.is_empty(), "these passed with other content:\n{}", forgeries.join("\n"));
}
