//! Pushing and pulling, with a folder as the store. S3 and Parquet are in the fleet lane.

use std::{fs, path::PathBuf};

use crate::{questions::record_chats, support::*};

fn push(home: &Home) -> (String, PathBuf) {
    let url = home.text(&format!("push file://{}", home.path("store").display())).trim().to_owned();
    (url.clone(), url["file://".len()..].into())
}

#[test]
fn a_push_is_incremental_and_its_pull_is_the_same_ledger_read_only() {
    let home = Home::new();
    record_chats(&home, "", &[("m", &["one"])]);
    let (url, copy) = push(&home);
    home.text(&format!("pull {url} pulled"));
    record_chats(&home, "", &[("m", &["two"])]);
    let written = |file: &PathBuf| file.metadata().unwrap().modified().unwrap();
    let files = files_under(&copy);
    let times = Vec::from_iter(files_under(&copy).iter().map(written));
    push(&home);
    assert_eq!(Vec::from_iter(files.iter().map(written)), times);
    assert!(home.fails("push file://store", 0).contains("pushed 0 files"));

    home.text(&format!("pull {url} --ledger pulled"));
    assert_eq!(
        (home.text("head pulled"), home.text("log --json --ledger pulled")),
        (home.text("head"), home.text("log --json"))
    );
    for words in ["serve --listen :0", "record --value x", "compact", "erase --yes last"] {
        assert!(home.fails(&format!("{words} --ledger pulled"), 1).contains("read-only"));
    }
    assert!(home.fails(&format!("pull {url} store"), 1).contains("neither empty nor an earlier pull"));
    assert!(home.fails(&format!("pull {url}"), 0).contains("has nothing that"));
}

#[test]
fn a_push_writes_nothing_to_the_ledger_and_many_pushes_leave_few_files() {
    let home = Home::new();
    let serve = home.serve(echo_origin(), "--policy fail-closed");
    let evidence = || {
        let files = files_under(&home.ledger()).into_iter().filter(|file| !file.starts_with(home.path("ledger/cache")));
        files.map(|file| (fs::read(&file).unwrap(), file)).collect::<Vec<_>>()
    };
    for n in 0..40 {
        serve.connect().ask(post("/", format!("exchange {n}")));
        home.ended(n + 1);
        let before = evidence();
        push(&home);
        assert!(evidence() == before);
    }
    serve.stop();
    let (url, copy) = push(&home);
    assert!(files_under(&copy.join("events")).len() < 20 && files_under(&copy.join("packs")).len() < 20);
    home.text(&format!("verify {url} --complete --expect {}", home.text("head")));
    home.text(&format!("pull {url} pulled"));
    assert_eq!(home.text("cat last~39 response --ledger pulled"), "exchange 0");
}

#[test]
fn another_history_is_refused_and_a_changed_object_is_caught() {
    let home = Home::new();
    record_chats(&home, "", &[("m", &["one"])]);
    assert!(home.program("cp").args(["-R", "ledger", "fork"]).status().unwrap().success());
    record_chats(&home, "", &[("m", &["two"])]);
    let (url, copy) = push(&home);
    record_chats(&home, "--ledger fork", &[("m", &["other"])]);
    let before = files_under(&copy);
    assert!(
        home.fails("push file://store --ledger fork", 1).contains("does not continue") && files_under(&copy) == before
    );

    home.text(&format!("verify {url} --complete --expect {}", home.text("head")));
    let pack = &files_under(&copy.join("packs"))[0];
    let mut bytes = fs::read(pack).unwrap();
    bytes[40] ^= 1;
    fs::write(pack, bytes).unwrap();
    assert!(home.fails("verify file://store", 1).contains("SEALED_NAME_MISMATCH"));
    home.fails(&format!("pull {url} pulled"), 1);
}

#[test]
fn an_erasure_reaches_the_store_and_the_pulled_copy() {
    let home = Home::new();
    record_chats(&home, "", &[("m", &["zebra-7741"]), ("m", &["other"])]);
    home.text("record --value zebra-7741");
    let (url, copy) = push(&home);
    home.text(&format!("pull {url} pulled"));
    assert_eq!(home.objects("search zebra --ledger pulled").len(), 1);
    home.text("erase --yes --containing zebra-7741");
    push(&home);
    home.text(&format!("pull {url} pulled"));
    assert_eq!([occurrences(&copy, "zebra"), occurrences(&home.path("pulled"), "zebra")], [0, 0]);
    assert_eq!(home.json(&format!("verify {url}"))["dimensions"]["artifacts"], "PARTIAL");
}

#[test]
fn a_killed_recorder_leaves_a_sound_copy_and_a_later_push_completes_it() {
    let home = Home::new();
    let serve = home.serve(echo_origin(), "--push file://store --push-every 5ms --policy fail-closed --quiet");
    let mut client = serve.connect();
    for n in 1..=20 {
        client.ask(post("/", noise(n, 3000)));
        let count = || {
            serde_json::from_slice::<serde_json::Value>(&home.output("verify file://store --json").stdout)
                .ok()
                .filter(|it| it["ok"] == true)
        };
        eventually("it is pushed", || count().filter(|report| report["exchange_count"] == n));
    }
    serve.kill();
    assert_eq!(home.json("verify file://store")["dimensions"]["coverage"], "UNKNOWN");
    home.serve(echo_origin(), "--push file://store").stop();
    let report = home.json("verify file://store");
    assert_eq!((&report["head"], &report["dimensions"]["coverage"]), (&home.json("head"), &"PARTIAL".into()));
}

#[test]
fn a_build_without_a_feature_says_how_to_get_it() {
    let home = Home::new();
    record_chats(&home, "", &[("m", &["one"])]);
    let said = home.fails("export --format parquet rows.parquet", i32::from(!cfg!(feature = "parquet")));
    assert_eq!(
        [said.contains("--features full"), !home.path("rows.parquet").exists()],
        [!cfg!(feature = "parquet"); 2]
    );
}

#[test]
fn a_damaged_store_never_replaces_a_good_copy_and_a_push_mends_what_is_missing() {
    let home = Home::new();
    let other = Home::new();
    for text in ["one", "two"] {
        record_chats(&home, "", &[("m", &[text])]);
        push(&home);
    }
    let (url, copy) = push(&home);
    home.text(&format!("pull {url} pulled"));
    fs::write(&files_under(&copy.join("packs"))[0], "junk").unwrap();
    assert!(home.fails(&format!("pull {url} pulled"), 1).contains("replaced no earlier copy"));
    home.text("verify pulled --complete");

    ["packs", "events"].iter().for_each(|folder| fs::remove_file(&files_under(&copy.join(folder))[0]).unwrap());
    push(&home);
    home.text(&format!("verify {url} --complete"));

    record_chats(&other, "", &[("m", &["other"])]);
    fs::remove_dir_all(&copy).unwrap();
    fs::rename(push(&other).1, &copy).unwrap();
    assert!(home.fails(&format!("verify {url}"), 1).contains("WRONG_LEDGER"));
}

#[test]
fn a_damaged_pack_is_never_pushed_and_an_erasure_excuses_no_stranger() {
    let home = Home::new();
    record_chats(&home, "", &[("m", &["zebra"]), ("m", &["other"])]);
    home.text("erase --yes --containing zebra");
    let (url, copy) = push(&home);
    let stranger = copy.join(format!("packs/{0}-00000001.{0}{0}{0}{0}.tar.zst", "a".repeat(16)));
    fs::write(&stranger, "").unwrap();
    assert!(home.fails("push file://store", 1).contains("no erasure explains"));
    fs::remove_file(stranger).unwrap();

    record_chats(&home, "", &[("m", &["hello"])]);
    let has_hello = |pack: &std::path::PathBuf| text(&fs::read(pack).unwrap()).contains("hello");
    let pack = files_under(&home.ledger().join("packs")).into_iter().find(has_hello).unwrap();
    fs::write(&pack, text(&fs::read(&pack).unwrap()).replace("hello", "HELLO")).unwrap();
    let mut serve = home.serve(echo_origin(), "--push file://store");
    serve.interrupt();
    assert_eq!(serve.wait().code(), Some(1));
    let said = serve.said();
    assert!(said.contains("no longer have that hash"), "{said}");
    home.text(&format!("verify {url}"));
}

#[cfg(unix)]
#[test]
fn a_file_url_may_name_localhost() {
    let home = Home::new();
    home.text("record --value words");
    home.text(&format!("push file://localhost{}", home.path("store").display()));
    assert!(home.path("store").is_dir() && !home.path("localhost").exists());
}
