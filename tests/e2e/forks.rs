//! A ledger that Git has merged from two branches.

use std::fs;

use crate::{replay::record_counted, support::*};

/// Both branches record, and each that is named compacts. Every file of either is kept, whatever Git says.
fn merged(base_compacts: bool, compacting: &[&str], attributes: &str) -> Home {
    let home = Home::new();
    let git = |words: &str| {
        let identity = "-c user.name=test -c user.email=test@example.invalid";
        home.program("git").args(format!("{identity} {words}").split(' ')).output().unwrap().status.success()
    };
    let record = |name: &str, compacts: bool| {
        record_counted(&home, "", &[post("/", name)]);
        if compacts {
            home.text("compact");
        }
        assert!(git("add ledger") && git("commit -qm."));
    };
    assert!(git("init -qb base"));
    fs::write(home.path(".git/info/attributes"), attributes).unwrap();
    record("base", base_compacts);
    for branch in ["one", "two"] {
        assert!(git(&format!("checkout -qb {branch} base")));
        record(branch, compacting.contains(&branch));
    }
    git("merge -m. one");
    home
}

#[test]
fn a_forked_ledger_says_so_and_no_writer_extends_it() {
    for (base_compacts, compacting, attributes) in [
        (true, &["one", "two"][..], ""),
        (true, &["one"], ""),
        (false, &["two"], ""),
        (false, &[], ""),
        (false, &[], "*.jsonl merge=union"),
    ] {
        let home = merged(base_compacts, compacting, attributes);
        let events = || Vec::from_iter(files_under(&home.path("ledger/events")).iter().map(|it| fs::read(it).unwrap()));
        let before = events();
        for words in [
            "verify",
            "run --replay ledger -- true",
            "run --policy fail-closed -- true",
            "compact",
            "add --url http://a.invalid",
        ] {
            let said = home.fails(words, 1);
            assert!(
                said.contains("is forked") && said.contains("--format recordings"),
                "{words} {compacting:?}: {said}"
            );
        }
        assert!(home.fails("run -- true", 0).contains("is forked"));
        assert!(events() == before);
    }
}
