//! Checkpoints, and proofs against them.

use std::{
    fs,
    io::{Seek, Write},
    path::Path,
};

use serde_json::Value;
use tapstone_verify::{
    Options, Signer,
    tlog::{Checkpoint, Published},
    verify_against,
};

use crate::{
    signing::{Key, copy},
    support::{Home, Script, eventually, files_under, message, noise, occurrences, ok, origin, post},
};

const SEGMENT: &str = "events/0000000000000001.jsonl";

fn chat(word: &str) -> Script {
    let request = format!(r#"{{"model":"m","messages":[{{"role":"user","content":"ask {word}"}}]}}"#);
    let answer = format!(r#"{{"model":"m","message":{{"role":"assistant","content":"say {word}"}},"done":true}}"#);
    Script::of(
        message("POST /api/chat HTTP/1.1\r\nHost: localhost\r\n", request),
        message("HTTP/1.1 200 OK\r\n", answer),
    )
}

fn with_key() -> Home {
    let home = Home::new();
    Key::new(1).save(&home.path("key"));
    home
}

fn publish(home: &Home, name: &str) -> Checkpoint {
    let note = home.bytes("head --checkpoint --key key");
    fs::write(home.path(name), &note).unwrap();
    Checkpoint::read(&note).unwrap()
}

/// Three exchanges of two lines each, as fail-closed writes them, under the checkpoint `published`, and the ids of all
/// three.
fn published_chats() -> (Home, Vec<String>) {
    let home = with_key();
    let ids = home.play("", &["first", "kestrel", "the third"].map(chat));
    publish(&home, "published");
    (home, ids)
}

fn prove(home: &Home, id: &str) {
    home.text(&format!("export --format proof --id {id} --checkpoint published proof"));
}

#[track_caller]
fn codes(home: &Home, words: &str) -> Vec<String> {
    let report: Value = serde_json::from_str(&home.fails(&format!("verify {words} --json"), 1)).unwrap();
    report["violations"].as_array().unwrap().iter().map(|it| it["code"].as_str().unwrap().into()).collect()
}

/// Another ledger with the same first record, as its owner could write it. Its checkpoint is `rewritten`.
fn rewrite(home: &Home, words: [&str; 3]) -> Vec<String> {
    let lines = fs::read_to_string(home.ledger().join(SEGMENT)).unwrap();
    let format = fs::read(home.ledger().join("FORMAT")).unwrap();
    fs::rename(home.ledger(), home.path("original")).unwrap();
    fs::create_dir_all(home.ledger().join("events")).unwrap();
    fs::write(home.ledger().join("FORMAT"), format).unwrap();
    fs::write(home.ledger().join(SEGMENT), lines.split_inclusive('\n').next().unwrap()).unwrap();
    home.forget_heads();
    let ids = home.play("", &words.map(chat));
    home.text("verify --complete");
    publish(home, "rewritten");
    ids
}

#[test]
fn a_proof_holds_one_exchange_and_is_checked_without_the_ledger() {
    let (home, ids) = published_chats();
    home.play("", &[chat("later")]);
    home.text("compact");
    prove(&home, &ids[1]);
    assert_eq!(home.objects("history").last().unwrap()["operation"], "export");
    fs::remove_dir_all(home.ledger()).unwrap();

    let report = home.json("verify proof --checkpoint published --signer key.pub --complete");
    for dimension in ["chain", "artifacts", "events", "signature", "anchor"] {
        assert_eq!(report["dimensions"][dimension], "VERIFIED", "{report}");
    }
    assert!(report["notes"][0].as_str().unwrap().contains(&ids[1]), "{report}");
    home.text(&format!("verify proof --checkpoint published --signer {}", Key::new(1).fingerprint()));
    assert_eq!(codes(&home, &format!("proof --signer {}", Key::new(2).fingerprint())), ["UNTRUSTED_SIGNER"]);
    let alone = home.json("verify proof");
    assert_eq!([&alone["dimensions"]["signature"], &alone["dimensions"]["anchor"]], ["UNKNOWN", "NOT_PRESENT"]);

    assert_eq!(occurrences(&home.path("proof"), "ask kestrel"), 1);
    for other in ["ask first", "the third", "later", &ids[0], &ids[2]] {
        assert_eq!(occurrences(&home.path("proof"), other), 0, "{other}");
    }
    assert!(home.text("show proof").contains("say kestrel"));
    assert_eq!(home.json("show proof")["id"], ids[1]);
    assert!(home.text("cat last request --ledger proof").contains("ask kestrel"));
    home.fails("record --value stray --ledger proof", 1);
    assert_eq!(home.json("verify proof")["kind"], "proof");
}

fn passes(folder: &Path) -> bool {
    verify_against(folder, &Options::default(), &[], &mut |_, _| ()).is_ok_and(|evidence| evidence.report.ok)
}

/// With no checkpoint and no signer to help, each byte of each file is changed, and each file cut, grown and removed.
fn assert_no_change_passes(folder: &Path) {
    let mut rng = fastrand::Rng::with_seed(22);
    for path in files_under(folder) {
        let bytes = fs::read(&path).unwrap();
        let mut file = fs::File::options().write(true).open(&path).unwrap();
        for (at, byte) in bytes.iter().enumerate() {
            file.write_all(&[byte ^ (1 << rng.u8(..8))]).unwrap();
            assert!(!passes(folder), "{path:?} at {at}");
            file.seek_relative(-1).unwrap();
            file.write_all(&[*byte]).unwrap();
        }
        assert!(passes(folder));
        file.write_all(b"\n").unwrap();
        assert!(!passes(folder), "{path:?} with one more byte");
        file.set_len(bytes.len() as u64 - 1).unwrap();
        assert!(!passes(folder), "{path:?} without its last byte");
        drop(file);
        fs::remove_file(&path).unwrap();
        assert!(!passes(folder), "without {path:?}");
        fs::write(&path, bytes).unwrap();
    }
    assert!(passes(folder));
    fs::write(folder.join("withheld-too"), "").unwrap();
    assert!(!passes(folder));
}

#[test]
fn any_changed_byte_of_a_proof_fails() {
    let (home, ids) = published_chats();
    prove(&home, &ids[1]);
    assert_no_change_passes(&home.path("proof"));
    assert!(home.fails("show proof", 1).contains("fails verification"));
    publish(&home, "newer");
    home.text("export --format consistency --checkpoint published --checkpoint newer grown");
    assert_no_change_passes(&home.path("grown"));
}

#[test]
fn a_proof_with_a_line_left_out_or_from_another_exchange_fails() {
    let (home, ids) = published_chats();
    prove(&home, &ids[1]);
    home.text(&format!("export --format proof --id {} --checkpoint published other", ids[0]));
    let lines = files_under(&home.path("proof/lines"));
    assert!(lines.len() >= 4);
    for line_and_proof in lines.chunks(2) {
        copy(&home.path("proof"), &home.path("changed"));
        for path in line_and_proof {
            fs::remove_file(home.path("changed/lines").join(path.file_name().unwrap())).unwrap();
        }
        let found = codes(&home, "changed");
        assert!(found == ["RECORDS_DISAGREE"] || found == ["EXCHANGE_UNENDED"], "{found:?}");
    }
    copy(&home.path("other"), &home.path("proof"));
    assert_eq!(codes(&home, "proof"), ["RECORDS_DISAGREE"]);
}

#[test]
fn a_rewritten_or_cut_ledger_fails_against_a_checkpoint_and_so_do_its_proofs() {
    let (home, ids) = published_chats();
    let report = home.json("verify --checkpoint published --signer key.pub");
    assert_eq!([&report["dimensions"]["signature"], &report["dimensions"]["anchor"]], ["VERIFIED", "VERIFIED"]);
    assert_eq!(
        codes(&home, &format!("--checkpoint published --signer {}", Key::new(2).fingerprint())),
        ["UNTRUSTED_SIGNER"]
    );
    prove(&home, &ids[1]);
    let url = home.text(&format!("push file://{}", home.path("store").display()));
    home.text(&format!("verify {url} --checkpoint published --signer key.pub"));

    let forged = rewrite(&home, ["first", "sparrow", "the third"]);
    assert_eq!(codes(&home, "--checkpoint published"), ["CHECKPOINT_MISMATCH"]);
    assert_eq!(codes(&home, &format!("{url} --checkpoint rewritten")), ["CHECKPOINT_MISMATCH"]);
    assert_eq!(codes(&home, "proof --checkpoint rewritten --signer key.pub"), ["CHECKPOINT_MISMATCH"]);
    assert_eq!(codes(&home, "proof --checkpoint published --checkpoint rewritten"), ["CHECKPOINT_MISMATCH"]);
    let both = ["published", "rewritten"].map(|name| fs::read(home.path(name)).unwrap()).concat();
    fs::write(home.path("both"), both).unwrap();
    assert_eq!(codes(&home, "proof --checkpoint both"), ["CHECKPOINT_MISMATCH"]);
    let export = format!("export --format proof --id {} forged --checkpoint", forged[1]);
    assert!(home.fails(&format!("{export} published"), 1).contains("was rewritten"));
    home.text(&format!("{export} rewritten"));
    assert_eq!(codes(&home, "forged --checkpoint published"), ["CHECKPOINT_MISMATCH"]);

    let lines = fs::read_to_string(home.path("original").join(SEGMENT)).unwrap();
    fs::write(home.ledger().join(SEGMENT), lines.split_inclusive('\n').next().unwrap()).unwrap();
    assert!(codes(&home, "--checkpoint published").contains(&"CHECKPOINT_MISSING".into()));
    home.text("record --value elsewhere --ledger another");
    assert_eq!(codes(&home, "another --checkpoint published"), ["WRONG_LEDGER"]);
}

#[test]
fn a_consistency_proof_shows_growth_and_cannot_be_made_across_a_rewrite() {
    let (home, _) = published_chats();
    home.play("", &[chat("later")]);
    publish(&home, "newer");
    home.text("export --format consistency --checkpoint newer --checkpoint published grown");
    home.text("verify grown --checkpoint published --checkpoint newer --signer key.pub");

    rewrite(&home, ["first", "sparrow", "the third"]);
    home.play("", &[chat("later")]);
    let forked = publish(&home, "forked");
    let refusal = home.fails("export --format consistency --checkpoint published --checkpoint forked across", 1);
    assert!(refusal.contains("was rewritten"), "{refusal}");
    assert_eq!(codes(&home, "grown --checkpoint published --checkpoint forked"), ["CHECKPOINT_MISMATCH"]);
    // The owner's own proof between the rewritten checkpoints, passed off as one from the published.
    home.text("export --format consistency --checkpoint rewritten --checkpoint forked across");
    assert!(fs::read_to_string(home.path("across/consistency")).unwrap().ends_with(forked.note()));
    fs::copy(home.path("published"), home.path("across/older.checkpoint")).unwrap();
    assert_eq!(codes(&home, "across --checkpoint published"), ["BAD_PROOF"]);
}

#[test]
fn erasing_something_else_leaves_a_proof_whole_and_what_was_erased_is_withheld() {
    let (home, ids) = published_chats();
    home.text(&format!("erase {} --yes", ids[0]));
    prove(&home, &ids[1]);
    home.text("verify proof --checkpoint published --complete");
    home.text("verify --checkpoint published");

    home.text(&format!("export --format proof --id {} --checkpoint published erased", ids[0]));
    assert_eq!(home.json("verify erased --checkpoint published")["dimensions"]["artifacts"], "PARTIAL");
    assert_eq!(codes(&home, "erased --complete"), ["INCOMPLETE"]);
    assert!(home.text("show erased").contains("erased before this copy was made"));
    let listed = fs::read(home.path("erased/withheld")).unwrap();
    fs::write(home.path("erased/withheld"), &listed[..listed.len() - 1]).unwrap();
    assert_eq!(codes(&home, "erased"), ["RECORDS_DISAGREE"]);
}

#[test]
fn every_exchange_of_each_frozen_ledger_and_a_chunked_body_can_be_proved() {
    let tests = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests");
    for format in ["format-1", "format-2", "format-3"] {
        let home = with_key();
        copy(&tests.join(format).join("ledger"), &home.ledger());
        home.play("", &[Script::of(message("PUT / HTTP/1.1\r\nHost: localhost\r\n", noise(1, 200_000)), ok("done"))]);
        publish(&home, "published");
        home.text("verify --checkpoint published");
        let exchanges: Vec<Value> =
            home.objects("log -n 1000").into_iter().filter(|it| it["type"] == "exchange").collect();
        assert!(exchanges.len() > 1);
        for id in exchanges.iter().map(|exchange| exchange["id"].as_str().unwrap()) {
            home.text(&format!("export --format proof --id {id} --checkpoint published proof-{id}"));
            assert_eq!(home.json(&format!("show proof-{id}"))["id"], id);
        }
    }
}

#[test]
fn the_tree_that_is_kept_agrees_with_the_verifier_as_the_ledger_grows() {
    let home = with_key();
    let mut published = Vec::<Published>::new();
    for count in [1, 120, 135, 270] {
        home.play("--seal-at 64KiB", &vec![chat("again"); count]);
        published.push(publish(&home, "published").into());
    }
    assert!(published[3].checkpoints()[0].size() > 512);
    let options = Options { signers: Signer::read_all(&Key::new(1).fingerprint()).unwrap(), ..Options::default() };
    let report = verify_against(&home.ledger(), &options, &published, &mut |_, _| ()).unwrap().report;
    assert!(report.ok, "{report:?}");
    fs::remove_dir_all(home.ledger().join("cache")).unwrap();
    assert_eq!(publish(&home, "again").note(), published[3].checkpoints()[0].note());
}

#[test]
fn no_checkpoint_is_signed_over_a_broken_chain() {
    let (home, _) = published_chats();
    home.play("", &[chat("later")]);
    // The index has seen these lines whole, and the tree has not seen them yet.
    let mut lines = fs::read(home.ledger().join(SEGMENT)).unwrap();
    let at = memchr::memmem::rfind(&lines, b"model.call").unwrap();
    lines[at] = b'n';
    let seq = 1 + lines[..at].iter().filter(|&&byte| byte == b'\n').count();
    fs::write(home.ledger().join(SEGMENT), lines).unwrap();
    assert!(home.fails("head --checkpoint --key key", 1).contains(&format!("the chain is broken at record {seq}")));
    fs::remove_dir_all(home.ledger().join("cache")).unwrap();
    assert!(home.fails("head --checkpoint --key key", 1).contains(&format!("damaged at record {seq}")));
}

#[test]
fn serve_appends_a_checkpoint_with_each_anchor() {
    let home = with_key();
    assert!(home.fails("serve --listen :0 --checkpoint-key key", 2).contains("--anchor-file"));
    assert!(home.fails("serve --listen :0 --checkpoint-key key.pub --anchor-file heads", 1).contains("ssh-add"));
    let upstream = origin(|mut wire| {
        wire.expect(post("/", "hello"));
        wire.send(ok("there"));
    });
    let serve = home.serve(upstream, "--anchor-file heads --anchor-every 20ms --checkpoint-key key");
    let mut client = serve.connect();
    client.send(post("/", "hello"));
    client.expect(ok("there"));
    home.ended(1);
    let is_proved = || home.output("export --format proof --id last --checkpoint heads proof").status.success();
    eventually("a checkpoint covers it", || is_proved().then_some(()));
    assert!(!serve.stop().contains("warning"));
    assert_eq!(
        home.json("verify --expect-file heads --checkpoint heads --signer key.pub")["notes"],
        serde_json::json!([])
    );
    home.text("verify proof --checkpoint heads");
    home.text("export --format consistency --checkpoint heads grown");
}

#[test]
fn a_checkpoint_is_read_as_people_save_it_and_a_faulty_one_is_named() {
    let (home, ids) = published_chats();
    prove(&home, &ids[1]);
    let note = fs::read_to_string(home.path("published")).unwrap();
    let utf16 = format!("\u{feff}{}", note.replace('\n', "\r\n")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    let cosigned = format!("{note}— witness.example AAAAAAAA\n");
    for saved in
        [utf16, note.trim_end().into(), format!("# Monday\n\n{}", note.replace('\n', " \n")).into(), cosigned.into()]
    {
        fs::write::<_, Vec<u8>>(home.path("saved"), saved).unwrap();
        home.text("verify proof --checkpoint saved");
    }
    let faulty = [
        (String::new(), 2, "no line starts with"),
        (note.replace('—', "-"), 2, "em dash"),
        (note.replacen(&format!("\n{}\n", note.lines().nth(1).unwrap()), "\n2\n", 1), 1, "altered or forged"),
        (format!("{note}x{note}"), 2, "line 6"),
    ];
    for (saved, code, cause) in faulty {
        fs::write(home.path("saved"), saved).unwrap();
        let said = home.fails("verify proof --checkpoint saved", code);
        assert!(said.contains(cause), "{said}");
    }
}

#[test]
fn what_cannot_be_proved_is_refused_with_the_reason() {
    let (home, _) = published_chats();
    home.play("", &[chat("later")]);
    home.text("export --format package --id last package");
    assert!(home.text("show package").contains("say later"));
    let refusals = [
        ("export --format proof --id last --checkpoint published out", 1, "after every checkpoint"),
        ("export --format proof --checkpoint published out", 2, "--id"),
        ("export --format proof --id last out", 2, "--checkpoint"),
        ("export --format proof --id last --since 1h --checkpoint published out", 2, "no filter"),
        ("export --format consistency --checkpoint published out", 1, "two checkpoints"),
        ("export --format har --checkpoint published out", 2, "--checkpoint is for"),
        ("verify package --checkpoint published", 2, "--checkpoint cannot check"),
        ("head --key key", 2, "--checkpoint"),
        ("head --checkpoint --key published", 1, "not an OpenSSH Ed25519 key"),
        ("head --checkpoint", 1, "there is no key"),
    ];
    for (words, code, cause) in refusals {
        let said = home.fails(words, code);
        assert!(said.contains(cause), "{words}: {said}");
    }
    assert!(!home.path("out").exists());
}
