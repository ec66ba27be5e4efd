//! What is kept of a body, and the record of what is not.

use std::fs;

use crate::support::*;

#[test]
fn rules_weights_and_size_make_a_body_digest_only_and_the_record_says_which() {
    let home = Home::new();
    let rules = "[[retention]]\npath = '/private/kept'\nkeep = 'content'\n[[retention]]\nhost = '127.0.0.1'\npath = '/private'\nkeep = 'digest'\n\
                 [[retention]]\nhost = 'elsewhere'\nkeep = 'digest'";
    fs::write(home.path("tapstone.toml"), rules).unwrap();
    home.text("trust");
    let serve = home.serve(echo_origin(), "--max-body 100 --digest-only /flag");
    let cases = [
        ("/private/a", 50, Some("retention-rule")),
        ("/%70rivate", 50, Some("retention-rule")),
        ("/private/kept", 50, None),
        ("/flag", 50, Some("retention-rule")),
        ("/api/blobs/sha256:00", 50, Some("retention-rule")),
        ("/at-limit", 100, None),
        ("/past-limit", 101, Some("too-large")),
    ];
    let body = |n: usize| noise(n as u64, cases[n].1);
    for (n, case) in cases.iter().enumerate() {
        serve.connect().send(post(case.0, body(n))).expect(ok(body(n)));
    }
    serve.stop();
    for (n, entry) in home.log().iter().enumerate() {
        let omitted = cases[n].2;
        let shown = home.json(&format!("show {}", entry["id"].as_str().unwrap()));
        assert_eq!((&entry["response_body"], &entry["outcome"]), (&hash(body(n)).into(), &"complete".into()));
        assert_eq!(occurrences(&home.ledger(), body(n)), usize::from(omitted.is_none()), "{}", cases[n].0);
        assert_eq!(shown["events"][0]["facts"]["omitted"].as_str(), omitted);
        assert_eq!(shown["events"][1]["artifacts"][1]["retention"] == "DIGEST_ONLY", omitted.is_some());
    }
    assert!(
        home.fails("cat last request", 1).contains(&hash(body(6)))
            && home.text("show last").contains("only its hash was kept")
    );
    home.text("verify --complete");
}

#[test]
fn bodies_larger_than_the_memory_budget_are_spooled_and_kept_whole() {
    let home = Home::new();
    let serve = home.serve(echo_origin(), "--memory 1MiB --policy fail-closed");
    let bodies = [noise(1, 3 << 20), noise(2, 12 << 20), noise(3, 700 << 10)];
    std::thread::scope(|scope| {
        for body in &bodies {
            scope.spawn(|| {
                serve.connect().send(post("/", &*body)).expect(ok(&*body));
            });
        }
    });
    serve.stop();
    home.text("compact");
    let kept: Vec<_> = (0..3).map(|back| home.bytes(&format!("cat last~{back} response"))).collect();
    assert!(bodies.iter().all(|body| kept.contains(body)));
    home.text("verify --complete");
}
