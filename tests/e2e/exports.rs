//! Bundles, packages and disclosures. Signatures and anchors need other programs, and are in the evidence lane.

use std::fs;

use serde_json::{Value, json};

use crate::{questions::record_chats, support::*, traffic};

fn events(home: &Home, bundle: &str) -> Vec<String> {
    let operation = |file| {
        serde_json::from_slice::<Value>(&fs::read(file).unwrap()).unwrap()["core"]["operation"].as_str().unwrap().into()
    };
    let mut operations: Vec<String> = files_under(&home.path(bundle).join("events")).iter().map(operation).collect();
    operations.sort();
    operations
}

#[test]
fn a_whole_ledger_exports_closed_with_the_same_identities_and_the_export_is_noted() {
    let home = Home::new();
    let expected = traffic::expected();
    traffic::record(&home, &expected.keys().map(String::as_str).collect::<Vec<_>>(), "", 1 << 16);
    let identity = home.text("export --format package out");
    let report = home.json("verify out --complete");
    assert_eq!((&report["kind"], &report["identity"]), (&json!("package"), &json!(identity.trim())));
    assert_eq!(
        (&report["dimensions"]["coverage"], &report["dimensions"]["custody"]),
        (&json!("VERIFIED"), &json!("VERIFIED"))
    );
    for event in home.json("show last")["events"].as_array().unwrap() {
        assert!(
            home.path(&format!("out/evidence/events/sha256/{}.json", &event["event_identity"].as_str().unwrap()[7..]))
                .exists()
        );
    }
    assert_eq!(home.objects("history").last().unwrap()["facts"]["identity"], identity.trim());
    assert!(home.fails("export --format bundle out", 1).contains("already exists"));
    assert!(home.fails("export --format bundle ledger/out", 1).contains("inside the ledger"));
    assert!(home.fails(&format!("verify out --expect {}", home.text("head")), 2).contains("cannot check"));

    assert_eq!(
        home.text("export --format package parts --max-files 400").lines().count(),
        fs::read_dir(home.path("parts")).unwrap().count()
    );
    let parts: Vec<_> = fs::read_dir(home.path("parts")).unwrap().map(|part| part.unwrap().path()).collect();
    let requests = |part: &std::path::PathBuf| {
        events(&home, part.join("evidence").to_str().unwrap()).iter().filter(|it| *it == "http.request").count()
    };
    assert!(parts.len() > 2 && parts.iter().all(|part| files_under(part).len() <= 400));
    assert_eq!(parts.iter().map(requests).sum::<usize>(), 37);
    home.text("verify parts");
    fs::remove_dir_all(&parts[1]).unwrap();
    home.fails("verify parts", 1);
}

#[test]
fn a_part_has_whole_exchanges_their_runs_and_gaps_and_nothing_of_the_rest() {
    let home = Home::new();
    record_chats(&home, "", &[("a", &["wanted"]), ("b", &["private"])]);
    home.serve(echo_origin(), "").kill();
    home.text("record --value private");
    home.text("export --format bundle one --id last~1");
    assert_eq!(events(&home, "one"), ["http.request", "http.response", "model.call", "run.started", "run.stopped"]);
    home.text("export --format bundle model --model a");
    assert!(events(&home, "model").contains(&"gap".into()));
    assert_eq!([occurrences(&home.path("model"), "wanted"), occurrences(&home.path("model"), "private")], [1, 0]);
    assert_eq!(home.json("verify one")["dimensions"]["coverage"], "PARTIAL");
    home.fails("verify one --complete", 1);
    assert!(home.fails("export --format bundle none --session c", 1).contains("nothing in the ledger matches"));
    assert!(
        !home.path("none").exists()
            && !fs::read_dir(home.path("")).unwrap().any(|it| it
                .unwrap()
                .file_name()
                .to_str()
                .unwrap()
                .starts_with(".tapstone"))
    );
}

#[test]
fn finalize_names_the_manifest_that_the_range_exports_as() {
    let home = Home::new();
    fs::write(home.path("note.txt"), "approved").unwrap();
    assert_eq!(home.text("record --file note.txt --actor review --operation prompt.approved").trim(), hash("approved"));
    home.text("record --value withheld --digest-only");
    record_chats(&home, "", &[("a", &["one"])]);
    let last = home.json("head")["seq"].clone();
    let whole = home.text("finalize");
    let part = home.text("finalize --records 2..3");
    record_chats(&home, "", &[("a", &["two"])]);
    assert_eq!(home.text(&format!("export --format bundle whole --records 1..{last}")), whole);
    assert_eq!(home.text("export --format bundle part --records 2..3"), part);
    assert_eq!(
        (home.text(&format!("cat {}", hash("approved"))), occurrences(&home.ledger(), "withheld")),
        ("approved".into(), 0)
    );
    assert_eq!(home.objects("history")[1]["evidence_class"], "DECLARED");
}

#[test]
fn redaction_finds_a_text_that_escapes_and_tokens_have_split() {
    let home = Home::new();
    let answer = [
        r#"{"response":"key: s","done":false}"#,
        r#"{"response":"k-\u00e9\"","done":false}"#,
        r#"{"response":"X9 ok","done":true,"context":[71,82]}"#,
    ];
    let serve = home.serve(
        origin(move |mut wire| {
            wire.message();
            wire.send(ok(answer.join("\n")));
        }),
        "",
    );
    serve.connect().ask(post("/api/generate", r#"{"model":"m","prompt":"the key?"}"#));
    serve.stop();
    home.text("export --format package p");
    home.text("redact p d --text sk-é\"x9");
    let masked = [
        r#"{"response":"key: *","done":false}"#,
        r#"{"response":"**********","done":false}"#,
        r#"{"response":"** ok","done":true,"context":[*****]}"#,
    ];
    assert_eq!(fs::read_to_string(home.path("d/derivative.bin")).unwrap(), masked.join("\n"));
    assert_eq!(
        [home.json("verify d"), home.json("verify d --package p")].map(|it| it["dimensions"]["artifacts"].clone()),
        ["PARTIAL", "VERIFIED"]
    );

    let id = home.json("log")["id"].as_str().unwrap()[..8].to_owned();
    assert!(home.fails("redact p e --text key", 1).contains(&id));
    home.text(&format!("redact p e --source {id}:request --range 2:5 --range 4:7"));
    assert!(fs::read_to_string(home.path("e/derivative.bin")).unwrap().starts_with(r#"{"*****":"m""#));
    assert!(home.fails(&format!("redact p f --source {id}:request --range 2:900"), 1).contains("past the end"));
    assert!(home.fails(&format!("redact p f --source {id}:request --text absent"), 1).contains("is not in"));
    home.text("export --format package other");
    home.fails("verify d --package other", 1);
}

#[test]
fn a_ledger_that_is_replaced_after_verification_is_not_exported() {
    let home = Home::new();
    let other = Home::new();
    // Enough lines that the reader cannot have them all in its buffer, and must meet the new ones.
    for home in [&home, &other] {
        let serve = home.serve(echo_origin(), "--quiet --max-stall 60s");
        let mut client = serve.connect();
        (0..150).for_each(|_| assert_eq!(client.ask(post("/", "x")).0, 200));
        serve.stop();
    }
    let mut reader = tapstone_analysis::VerifiedReader::open(&home.ledger(), drop).unwrap();
    let segment = "ledger/events/0000000000000001.jsonl";
    fs::write(home.path(segment), fs::read(other.path(segment)).unwrap()).unwrap();
    let form = tapstone_export::Form::Bundle;
    assert!(tapstone_export::write_evidence(&mut reader, &Default::default(), form, None, &home.path("out")).is_err());
    assert!(!home.path("out").exists());
}

#[test]
fn a_compressed_body_is_not_redacted_by_text() {
    let home = Home::new();
    let body = zstd::encode_all(&b"a secret"[..], 1).unwrap();
    let serve = home.serve(echo_origin(), "");
    serve.connect().ask(
        [
            format!("POST / HTTP/1.1\r\nContent-Encoding: zstd\r\nContent-Length: {}\r\n\r\n", body.len()).as_bytes(),
            &body,
        ]
        .concat(),
    );
    serve.stop();
    home.text("export --format package p");
    assert!(home.fails("redact p d --source request --text secret", 1).contains("cannot be masked safely"));
    assert!(!home.path("d").exists());
    // The answer is a compressed file and has no coding, so all of that file goes.
    home.text("redact p d --source response --text secret");
    assert_eq!(fs::read(home.path("d/derivative.bin")).unwrap(), vec![b'*'; body.len()]);
}

#[test]
fn the_anchor_file_follows_the_head_and_catches_a_cut_or_a_rewrite() {
    let home = Home::new();
    record_chats(&home, "", &[]);
    let segment = files_under(&home.path("ledger/events")).remove(0);
    let anchors = home.path("anchors");
    let before = fs::read(&segment).unwrap();
    fs::write(&anchors, "# typed with no line end").unwrap();
    let serve = home.serve(echo_origin(), "--anchor-file anchors --anchor-every 10ms --policy fail-closed");
    serve.connect().ask(post("/", "x"));
    let head = home.text("head");
    eventually("the head is appended", || fs::read_to_string(&anchors).unwrap().ends_with(&head).then_some(()));
    serve.stop();
    assert!(fs::read_to_string(&anchors).unwrap().ends_with(&home.text("head")));
    assert_eq!(home.json("verify --expect-file anchors")["dimensions"]["anchor"], "VERIFIED");
    fs::write(segment, before).unwrap();
    assert!(home.fails("verify --expect-file anchors", 1).contains("ANCHOR_MISSING"));
    fs::remove_dir_all(home.ledger()).unwrap();
    record_chats(&home, "", &[("m", &["a"]), ("m", &["b"])]);
    assert!(home.fails("verify --expect-file anchors", 1).contains("ANCHOR_MISMATCH"));
}

#[test]
fn a_file_that_finder_left_fails_a_package_and_the_message_says_what_to_do() {
    let home = Home::new();
    home.text("record --value words");
    home.text("export --format package package");
    std::fs::write(home.path("package/evidence/.DS_Store"), "").unwrap();
    let said = home.fails("verify package", 1);
    assert!(said.contains("evidence/.DS_Store: Finder") && said.contains("delete it"), "{said}");
}

#[test]
fn a_signature_whose_line_end_was_changed_fails_for_that_cause() {
    let home = Home::new();
    home.text("record --value words");
    home.text("export --format package package");
    std::fs::write(home.path("signature"), "{}\r\n").unwrap();
    assert!(home.fails("verify package --signature signature", 1).contains("core.autocrlf"));
}

#[cfg(unix)]
#[test]
fn what_git_does_to_evidence_is_named_and_the_advice_mends_it() {
    for format in ["package", "bundle"] {
        let home = Home::new();
        home.play("", &[Script::of(post("/", "one\ntwo\n"), ok("three\r\n"))]);
        home.text(&format!("export --format {format} repo/out"));
        let shell = |script: &str| {
            let git = "git() { command git -c user.name=test -c user.email=test@example.invalid \"$@\"; }";
            let output = home.program("sh").arg("-ec").arg(format!("{git}; {script}")).output().unwrap();
            assert!(output.status.success(), "{}", text(&output.stderr));
        };

        // Windows converts on the way out too, and macOS's usual setting only on the way in.
        for setting in ["true", "input"] {
            let convert = format!("git -c core.autocrlf={setting}");
            let round_trip = format!(
                "rm -rf clone repo/.git; cd repo; git init -q; {convert} add .; git commit -qm.; {convert} clone -q . ../clone"
            );
            shell(&format!("rm -f repo/.gitattributes; {round_trip}"));
            let said = home.fails("verify clone/out", 1);
            assert!(said.contains("core.autocrlf"), "{format} {setting}: {said}");
            shell(&format!("echo 'out/** -text' >repo/.gitattributes; {round_trip}"));
            home.text("verify clone/out");
        }
    }
}

#[cfg(unix)]
#[test]
fn an_interrupted_export_leaves_no_hidden_copy() {
    let home = Home::new();
    let bodies = (0..20).map(|seed| Script::of(post("/", noise(seed, 400_000)), ok("")));
    home.play("", &Vec::from_iter(bodies));
    for format in ["har", "package"] {
        fs::create_dir(home.path(format)).unwrap();
        let mut export = home.spawn(home.command(&format!("export --format {format} {format}/out")));
        while fs::read_dir(home.path(format)).unwrap().next().is_none() {
            assert!(export.child.try_wait().unwrap().is_none(), "{}", export.said());
        }
        export.interrupt();
        assert!(!export.wait().success());
        assert_eq!(fs::read_dir(home.path(format)).unwrap().count(), 0, "{format}");
    }
}

#[test]
fn a_conversation_as_markdown_has_every_turn_and_no_markup_of_its_own() {
    let home = Home::new();
    let hostile = "```\n# Heading ![x](http://host/x.png)\u{1b}[31m";
    record_chats(&home, "", &[("m", &[hostile])]);
    home.text("export --format markdown --id last out.md");
    let page = fs::read_to_string(home.path("out.md")).unwrap();
    assert!(page.contains("**User**\n\n````text\n```\n# Heading ![x](http://host/x.png)\\u{1b}[31m\n````\n"), "{page}");
    assert!(page.contains("## Turn 1") && page.contains("**Assistant**"), "{page}");
    assert!(home.fails("export --format markdown --session none other.md", 1).contains("no conversation matches"));
}
