//! Cost, from the user's own prices.

use std::fs;

use serde_json::{Value, json};

use crate::support::*;

fn recorded(calls: &[(&str, Value)]) -> Home {
    let home = Home::new();
    let stand_in = StandIn::new();
    let serve = home.serve(stand_in.address, "--quiet");
    for (model, usage) in calls {
        let answer = json!({"type": "message", "model": format!("{model}-0601"), "content": [], "usage": usage});
        let (status, answer) = if usage == "refused" { (429, json!({"error": "slow down"})) } else { (200, answer) };
        stand_in.call(
            &mut serve.connect(),
            "POST /v1/messages",
            &json!({"model": model, "messages": []}),
            status,
            &answer,
        );
    }
    serve.stop();
    home
}

fn costs(home: &Home, flags: &str) -> Value {
    home.objects(&format!("log {flags}")).iter().map(|row| row["cost_usd"].clone()).collect()
}

fn usage() -> Value {
    json!({"input_tokens": 1000, "cache_read_input_tokens": 10_000, "cache_creation_input_tokens": 3000,
        "cache_creation": {"ephemeral_1h_input_tokens": 1000}, "output_tokens": 100})
}

#[test]
fn each_part_has_its_rate_and_an_unpriced_call_is_never_free() {
    let home = recorded(&[("big", usage()), ("other", usage()), ("big", Value::Null), ("other", "refused".into())]);
    assert_eq!(costs(&home, ""), json!([null, null, null, null]));
    home.fails("check --max-cost 100", 1);
    let prices = "[[price]]\nmodel = \"big\"\ninput = 3\noutput = 15.0\ncached_input = 0.3\ncache_write = 3.75\n";
    fs::write(home.path("tapstone.toml"), format!("\u{feff}{}", prices.replace('\n', "\r\n"))).unwrap();
    assert_eq!(costs(&home, ""), json!([0.01875, null, null, 0.0]));
    let stats = home.json("stats");
    assert_eq!(
        json!([stats["cost_usd"], stats["unpriced_calls"], stats["cached_input_tokens"]]),
        json!([0.01875, 2, 20_000])
    );
    assert!(home.text("stats").contains("$0.0187 + 2 unpriced"));
    assert!(home.fails("check --max-cost 100", 1).contains("no price"));
}

#[test]
fn a_limit_on_cost_is_exact() {
    let home = recorded(&vec![("big", json!({"input_tokens": 100_000, "output_tokens": 0})); 3]);
    fs::write(home.path("tapstone.toml"), "[[price]]\nmodel = \"b*\"\ninput = 1\n").unwrap();
    home.text("check --max-cost 0.3");
    assert!(home.fails("check --max-cost 0.299", 1).contains("more than"));
    home.fails("check --max-cost 0,3", 2);
}

#[test]
fn a_price_file_in_litellms_form_has_tiers_and_goes_by_the_model_that_answered() {
    let long = json!({"input_tokens": 200_001, "output_tokens": 0});
    let home = recorded(&[("big", usage()), ("big", long), ("drawn", usage()), ("alias", usage())]);
    let file = json!({
        "sample_spec": {"input_cost_per_token": "dollars"},
        "big": {"input_cost_per_token": 3e-6, "output_cost_per_token": 15e-6, "cache_read_input_token_cost": 3e-7,
            "cache_creation_input_token_cost": 3.75e-6, "cache_creation_input_token_cost_above_1hr": 6e-6,
            "input_cost_per_token_above_200k_tokens": 6e-6},
        "drawn": {"output_cost_per_image": 0.04},
        "groq/drawn": {"input_cost_per_token": 0, "output_cost_per_token": 0},
        "alias": {"input_cost_per_token": 1, "output_cost_per_token": 1},
        "alias-0601": {"input_cost_per_token": 1e-6, "output_cost_per_token": 0},
    });
    fs::write(home.path("prices.json"), file.to_string()).unwrap();
    assert_eq!(costs(&home, "--prices prices.json"), json!([0.021, 1.200006, null, 0.014]));
    for (text, problem) in
        [("[]", "not a JSON object"), ("{}", "no model"), (r#"{"m": {"input_cost_per_token": -1}}"#, "not negative")]
    {
        fs::write(home.path("prices.json"), text).unwrap();
        assert!(home.fails("stats --prices prices.json", 2).contains(problem));
    }
}
