//! The verifier against the PROVENANCE v1 vectors.

#![allow(clippy::unwrap_used)]

#[cfg(unix)]
use std::os::unix::fs::symlink;
#[cfg(windows)]
use std::os::windows::fs::symlink_file as symlink;
use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;
use tapstone_verify::{Options, Report, Signer, Verdict, verify_evidence};

fn vector(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/vectors/provenance").join(name)
}

fn json(name: &str) -> Value {
    serde_json::from_slice(&fs::read(vector(name)).unwrap()).unwrap()
}

fn verify(path: &Path, options: &Options) -> Report {
    verify_evidence(path, options, &mut |_, _| ()).unwrap().report
}

fn copy(name: &str) -> (tempfile::TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let copy = folder.path().join("copy");
    assert!(Command::new("cp").arg("-R").arg(vector(name)).arg(&copy).status().unwrap().success());
    (folder, copy)
}

fn trusting(key: &str) -> Options {
    let key = fs::read_to_string(vector(&format!("trust/{key}.pub"))).unwrap();
    Options { signers: vec![Signer::new(key.trim(), Vec::new()).unwrap()], ..Options::default() }
}

fn apply(root: &Path, op: &Value) {
    let text = |key: &str| op[key].as_str().unwrap();
    let path = root.join(text("path"));
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    match text("op") {
        "splice" => {
            let mut bytes = fs::read(&path).unwrap();
            for (at, length, new) in serde_json::from_value::<Vec<(usize, usize, String)>>(op["edits"].clone()).unwrap()
            {
                bytes.splice(at..at + length, new.bytes());
            }
            fs::write(path, bytes)
        }
        "write" => fs::write(path, text("text")),
        "rename" => fs::rename(path, root.join(text("to"))),
        "symlink" => symlink(text("to"), path),
        "delete" => fs::remove_file(path),
        "mkdir" => fs::create_dir_all(path),
        "rmdir" => fs::remove_dir(path),
        "fifo" => Command::new("mkfifo").arg(path).status().map(|status| assert!(status.success())),
        other => panic!("{other}"),
    }
    .unwrap();
}

#[test]
fn every_mutation_gets_the_recorded_verdict() {
    let mutations = json("mutations.json");
    assert_eq!(mutations.as_array().unwrap().len(), 115);
    for mutation in mutations.as_array().unwrap() {
        // Windows has no pipes among its files.
        if cfg!(windows) && mutation["ops"].as_array().unwrap().iter().any(|op| op["op"] == "fifo") {
            continue;
        }
        let (_folder, root) = copy(mutation["base"].as_str().unwrap());
        mutation["ops"].as_array().unwrap().iter().for_each(|op| apply(&root, op));
        let report = verify(&root, &Options::default());
        assert_eq!(report.ok, mutation["verdict"] == "accept", "{}: {:?}", mutation["name"], report.violations);
        assert_eq!(report.ok, report.dimensions.all().iter().all(|(_, verdict)| *verdict != Verdict::Failed));
    }
}

#[test]
fn each_vector_verifies_as_what_it_is() {
    let reports = json("reports.json");
    let package = Some(vector("package"));
    for (name, key) in [("bundle", "manifest_identity"), ("package", "package_identity")] {
        assert_eq!(reports[name][key], verify(&vector(name), &Options::default()).identity.unwrap().to_string());
    }
    let signature = Some(vector("trust/package.signature.json"));
    let signed = |options: Options| verify(&vector("package"), &Options { signature: signature.clone(), ..options });
    let verdicts = [Options::default(), trusting("sender"), trusting("receiver")]
        .map(signed)
        .map(|it| (it.ok, it.dimensions.signature));
    assert_eq!(verdicts, [(true, Verdict::Unknown), (true, Verdict::Verified), (false, Verdict::Failed)]);
    assert!(!verify(&vector("package"), &trusting("sender")).ok);

    let disclosed =
        |package| verify(&vector("disclosure"), &Options { package, ..Options::default() }).dimensions.artifacts;
    assert_eq!([disclosed(None), disclosed(package.clone())], [Verdict::Partial, Verdict::Verified]);
    assert!(
        verify(&vector("transfer"), &trusting("sender")).ok && !verify(&vector("transfer"), &trusting("receiver")).ok
    );
    assert!(
        verify(&vector("receipt"), &Options { package, transfer: Some(vector("transfer")), ..trusting("receiver") }).ok
    );
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

#[test]
fn a_changed_missing_or_linked_file_fails_any_kind() {
    for name in ["bundle", "disclosure", "transfer", "receipt"] {
        let (folder, root) = copy(name);
        for file in files(&root) {
            let original = fs::read(&file).unwrap();
            let outside = folder.path().join("outside");
            fs::rename(&file, &outside).unwrap();
            assert!(!verify(&root, &Options::default()).ok, "without {file:?}");
            symlink(&outside, &file).unwrap();
            assert!(!verify(&root, &Options::default()).ok, "{file:?} as a link");
            fs::rename(&outside, &file).unwrap();
            for at in (0..original.len()).step_by(original.len() / 3 + 1) {
                fs::write(&file, [&original[..at], &[original[at] ^ 1], &original[at + 1..]].concat()).unwrap();
                assert!(!verify(&root, &Options::default()).ok, "byte {at} of {file:?}");
            }
            fs::write(&file, original).unwrap();
        }
        assert!(verify(&root, &Options::default()).ok);
    }
}
