//! A `tapstone.toml` that came with a repository.

use std::fs;

use crate::support::*;

#[test]
fn a_found_file_sets_only_harmless_things_until_it_is_trusted_as_it_is_and_where_it_is() {
    let home = Home::new();
    home.text("record --value mine");
    fs::write(home.path("tapstone.toml"), "session = 'ours'\nquiet = true").unwrap();
    home.text("log");

    let file = "session = 'ours'\npush = 'file:///theirs'\nkeep-for = '1s'";
    fs::write(home.path("tapstone.toml"), file).unwrap();
    for command in ["log", "serve --listen :0", "prune --older-than 1d"] {
        let said = home.fails(command, 2);
        assert!(said.contains("sets keep_for, push,") && said.contains("`tapstone trust`"), "{said}");
    }
    home.text("log --config tapstone.toml");
    assert!(home.fails("trust", 0).contains("It sets keep_for, push"));
    home.text("log");

    fs::create_dir(home.path("clone")).unwrap();
    fs::write(home.path("clone/tapstone.toml"), file).unwrap();
    assert_eq!(home.command("log").current_dir(home.path("clone")).output().unwrap().status.code(), Some(2));
    fs::write(home.path("tapstone.toml"), format!("{file}\nheaders = 'exact'")).unwrap();
    assert!(home.fails("log", 2).contains("has changed since you trusted it"));
    home.text("trust");
    home.text("trust --revoke");
    assert!(home.fails("log", 2).contains("is not trusted"));
}

#[test]
fn automatic_pruning_works_with_a_file_that_was_only_named() {
    let home = Home::new();
    fs::write(home.path("tapstone.toml"), "keep_for = '1s'").unwrap();
    let mut serve = home.serve(echo_origin(), "--config tapstone.toml");
    serve.connect().ask(post("/", "soon gone"));
    serve.wait_for("pruned ");
}
