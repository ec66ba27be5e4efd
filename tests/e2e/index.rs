//! The index gives speed, and changes no answer.

use std::{fs, path::PathBuf};

use rusqlite::OpenFlags;
use tapstone_analysis::{Error, Filter, Reader, Requirements, VerifiedReader};
use tapstone_verify::VerifiedLedger;

use crate::{
    questions::{self, record_chats},
    support::*,
};

const QUESTIONS: [&str; 8] = [
    "check --session s --min-calls 4 --max-calls 4",
    "log --json",
    "log --session s --since 1h",
    "show last~1",
    "stats --json",
    "search needle",
    "sessions --json",
    "history",
];

fn in_cache(home: &Home, extension: &str) -> PathBuf {
    let mut files = files_under(&home.path("ledger/cache"));
    files.retain(|file| file.extension().is_some_and(|found| found == extension));
    assert_eq!(files.len(), 1, "{files:?}");
    files.remove(0)
}

pub fn file(home: &Home) -> PathBuf {
    in_cache(home, "sqlite")
}

fn answers(home: &Home) -> [String; 8] {
    QUESTIONS.map(|words| home.text(words))
}

fn indexed() -> Home {
    let home = Home::new();
    record_chats(
        &home,
        "--session s",
        &[("a", &["gone"]), ("large", &["first"]), ("large", &["a needle"]), ("b", &["x"])],
    );
    home.text("erase --yes --containing gone");
    assert!(answers(&home).iter().all(|answer| !answer.is_empty()));
    home
}

#[test]
fn no_lost_or_edited_row_of_any_table_changes_an_answer() {
    let home = indexed();
    let before = answers(&home);
    for edit in [
        "DELETE FROM entry WHERE seq = (SELECT max(seq) FROM entry WHERE is_exchange)",
        "DELETE FROM entry WHERE NOT is_exchange",
        "UPDATE entry SET session = 'other', latest = 0",
        "DELETE FROM file WHERE kind = 0",
        "UPDATE file SET last = 1000000 WHERE kind = 1",
        "DELETE FROM member",
        "DELETE FROM content_use",
        "DELETE FROM erased",
    ] {
        let index = rusqlite::Connection::open(file(&home)).unwrap();
        assert!(index.execute(edit, []).unwrap() > 0, "{edit}");
        drop(index);
        assert_eq!(answers(&home), before, "{edit}");
    }
}

#[test]
fn no_changed_or_lost_file_of_the_index_changes_an_answer() {
    let home = indexed();
    let before = answers(&home);
    let parts = || {
        let mut files = files_under(&home.path("ledger/cache"));
        files.retain(|file| file.extension().is_some_and(|found| found == "part"));
        files.sort_by_key(|file| file.metadata().unwrap().len());
        files
    };
    assert_eq!(parts().len(), 2, "one of rows and one of text");
    for which in 0..2 {
        for tenth in [0, 3, 6, 9] {
            let path = parts().remove(which);
            let mut bytes = fs::read(&path).unwrap();
            let at = bytes.len() * tenth / 10;
            bytes[at] ^= 1;
            fs::write(path, bytes).unwrap();
            assert_eq!(answers(&home), before, "{which} {tenth}");
        }
        fs::remove_file(parts().remove(which)).unwrap();
        assert_eq!(answers(&home), before);
    }
}

#[test]
fn an_erasure_keeps_the_index_and_leaves_it_as_a_new_one_would_be() {
    let home = indexed();
    let index = file(&home);
    home.text("erase --yes last~1");
    assert_eq!(file(&home), index);
    let questions = ["log --json", "stats --json", "conversations --json", "search first", "show last~1"];
    let kept = questions.map(|words| home.text(words));
    fs::remove_dir_all(home.path("ledger/cache")).unwrap();
    assert_eq!(questions.map(|words| home.text(words)), kept);
}

#[test]
fn a_long_ledger_that_is_indexed_in_one_pass_gives_the_same_answers() {
    const CALLS: usize = 10_400;
    let home = Home::new();
    let serve = home.serve(questions::model(), "--quiet --max-stall 60s");
    let mut wire = serve.connect();
    let question = |n: usize| format!("number-{n}-of-them.");
    for n in 0..CALLS {
        // The model's answer is the question reversed, so these calls go on from one that is many lines back.
        let turns = match n {
            3000.. if n % 100 == 0 => {
                vec![question(n - 2999), question(n - 2999).chars().rev().collect(), "And?".into()]
            }
            501 => vec!["a long needle ".repeat(5000), "Yes".into(), question(n)],
            _ => vec![question(n)],
        };
        assert_eq!(wire.ask(questions::chat("m", &turns)).0, 200);
    }
    drop(wire);
    serve.stop();
    let entries = |reader: &mut Reader| Vec::from_iter(reader.entries(&Filter::default()).map(Result::unwrap));
    for has_erasure in [false, true] {
        let _ = fs::remove_dir_all(home.path("ledger/cache"));
        let in_one_pass = entries(&mut Reader::open(&home.ledger(), drop).unwrap());
        let index = rusqlite::Connection::open_with_flags(file(&home), OpenFlags::SQLITE_OPEN_READ_ONLY).unwrap();
        let count = index.query_row("SELECT count(*) FROM file WHERE kind = 1", [], |row| row.get::<_, i64>(0));
        assert_eq!(count.unwrap(), i64::from(!has_erasure), "the text files that were built on the way");
        drop(index);
        // A verified reader indexes all lines before it reads any call.
        assert!(in_one_pass == entries(&mut VerifiedReader::open(&home.ledger(), drop).unwrap()));
        assert!(in_one_pass[8000].as_exchange().unwrap().previous == in_one_pass[5001].id());
        let found = |text: &str| home.objects(&format!("search {text}")).len();
        assert_eq!([&question(2), "needle", &question(CALLS - 1)].map(found), [1; 3]);
        assert_eq!(found(&question(4002)), usize::from(!has_erasure));
        home.text(&format!("erase --yes {}", in_one_pass[4002].id().unwrap()));
    }
}

#[test]
fn a_cache_that_came_with_a_ledger_or_from_another_user_is_not_used() {
    let home = indexed();
    let own = file(&home);
    answers(&home);
    assert_eq!(file(&home), own);

    let receiver = Home::new();
    assert!(home.program("cp").arg("-a").args([home.ledger(), receiver.ledger()]).status().unwrap().success());
    assert_eq!(answers(&receiver), answers(&home));
    assert_ne!(file(&receiver).file_name(), own.file_name());

    // On a shared disk the file itself is the same, and only the secret tells who stamped it.
    receiver.text(&format!("log --ledger {}", home.ledger().display()));
    assert_ne!(file(&home), own);
}

#[test]
fn content_that_is_not_there_does_not_cost_the_index() {
    let home = indexed();
    let index = file(&home);
    let known = home.log()[1]["request_body"].as_str().unwrap().to_owned();
    let last_digit = if known.ends_with('0') { '1' } else { '0' };
    for mistyped in [hash("never recorded"), format!("{}{last_digit}", &known[..70])] {
        assert!(home.fails(&format!("cat {mistyped}"), 1).contains("no content with this id"));
    }
    fs::remove_file(&files_under(&home.path("ledger/packs"))[0]).unwrap();
    assert!(home.fails("cat last request", 1).contains("is not in the ledger"));
    assert_eq!(file(&home), index);
}

#[test]
fn an_index_that_another_reader_holds_is_left_to_it() {
    let home = indexed();
    let index = file(&home);
    let log = home.text("log");
    let stamp = fs::File::open(in_cache(&home, "stamp")).unwrap();
    stamp.lock().unwrap();
    assert_eq!(home.text("log"), log);
    assert_eq!(file(&home), index);
}

#[test]
fn a_verified_reader_sees_the_verified_records_and_no_others() {
    let home = Home::new();
    let other = Home::new();
    record_chats(&home, "", &[("m", &["verified"])]);
    record_chats(&other, "", &[("m", &["replaced"])]);
    let verified = VerifiedLedger::check(&home.ledger(), &mut |_, _| ()).unwrap();
    record_chats(&home, "", &[("m", &["appended"])]);
    let mut reader = VerifiedReader::of(verified.clone(), drop).unwrap();
    reader.refresh().unwrap();
    assert_eq!(reader.head(), verified.head());
    assert!(reader.gate(&Filter::default(), &Requirements::default()).unwrap().reason.contains("exchanges: 1,"));

    let segment = "ledger/events/0000000000000001.jsonl";
    let mut reader = VerifiedReader::of(verified.clone(), drop).unwrap();
    let entry = reader.find("last").unwrap();
    let mut padded = fs::read(other.path(segment)).unwrap();
    padded.resize(1 << 20, b'\n');
    fs::write(home.path(segment), padded).unwrap();
    assert!(matches!(VerifiedReader::of(verified, drop), Err(Error::Changed)));
    // What it has read already may stay in its memory, but it must never give the other ledger's records.
    match reader.outline(&entry) {
        Ok(detail) => assert_eq!(detail.records[0].exchange(), entry.id()),
        Err(error) => assert!(matches!(error, Error::Changed)),
    }
}

#[cfg(unix)]
#[test]
fn a_link_or_a_pipe_in_a_ledger_is_refused_and_not_followed() {
    for name in ["FORMAT", "events/0000000000000001.jsonl", "events", "objects/sha256/OBJECT"] {
        for is_link in [true, false] {
            let home = Home::new();
            fs::write(home.path("words"), noise(1, 40_000)).unwrap();
            let id = home.text("record --file words");
            let path = home.ledger().join(name.replace("OBJECT", &id.trim()[7..]));
            fs::rename(&path, home.path("outside")).unwrap();
            match is_link {
                true => std::os::unix::fs::symlink(home.path("outside"), &path).unwrap(),
                false => assert!(home.program("mkfifo").arg(&path).status().unwrap().success()),
            }
            let said = home.fails(&format!("cat {id}"), 1);
            assert!(said.contains("link or a special file") || said.contains("not a directory"), "{name}: {said}");
        }
    }
}

#[cfg(unix)]
#[test]
fn a_cache_that_is_a_link_is_neither_written_nor_emptied() {
    let home = Home::new();
    home.text("record --value words");
    fs::remove_dir_all(home.path("ledger/cache")).unwrap();
    fs::create_dir(home.path("mine")).unwrap();
    fs::write(home.path("mine/index-of-my-book"), "").unwrap();
    std::os::unix::fs::symlink(home.path("mine"), home.path("ledger/cache")).unwrap();
    assert!(home.text("history").contains("record"));
    assert!(home.fails("erase --yes --containing words", 1).contains("link"));
    assert_eq!(files_under(&home.path("mine")), [home.path("mine/index-of-my-book")]);
}
