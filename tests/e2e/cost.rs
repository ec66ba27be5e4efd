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
    assert_eq!(costs(&home, ""), json!([null, null, null, 0.0]));
    home.fails("check --max-cost 100", 1);
    let prices = "[[price]]\nmodel = \"big\"\ninput = 3\noutput = 15.0\ncached_input = 0.3\ncache_write = 3.75\n";
    fs::write(home.path("tapstone.toml"), prices).unwrap();
    assert!(home.fails("check --max-cost 100", 1).contains("no price for big's long_cache_write"));
    let prices = format!("{prices}long_cache_write = 6\n");
    fs::write(home.path("tapstone.toml"), format!("\u{feff}{}", prices.replace('\n', "\r\n"))).unwrap();
    assert_eq!(costs(&home, ""), json!([0.021, null, null, 0.0]));
    let stats = home.json("stats");
    assert_eq!(
        json!([stats["cost_usd"], stats["unpriced_calls"], stats["local_calls"], stats["cached_input_tokens"]]),
        json!([0.021, 1, 1, 20_000])
    );
    assert!(home.text("stats").contains("$0.0210 + 1 unpriced"));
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
        "alias-0601": {"input_cost_per_token": 1e-6, "output_cost_per_token": 0,
            "cache_creation_input_token_cost_above_1hr": 1e-6},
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

#[test]
fn a_call_has_its_real_rates_or_none() {
    let chat = |more: Value| {
        let mut answer = json!({"choices": [], "usage": {"prompt_tokens": 100, "completion_tokens": 10}});
        for (pointer, value) in more.as_object().unwrap() {
            *pointer.split('.').fold(&mut answer, |place, key| &mut place[key]) = value.clone();
        }
        ("/v1/chat/completions".to_owned(), answer)
    };
    let message = |more: Value| {
        let mut usage = json!({"input_tokens": 100, "output_tokens": 10});
        usage.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        ("/v1/messages".to_owned(), json!({"type": "message", "content": [], "usage": usage}))
    };
    let gemini = |model: &str, details: Value| {
        let usage = json!({"promptTokenCount": 100, "candidatesTokenCount": 10, "candidatesTokensDetails": details});
        (
            format!("/v1beta/models/{model}:generateContent"),
            json!({"candidates": [{"finishReason": "STOP"}], "usageMetadata": usage}),
        )
    };
    let advisor = |model| json!({"iterations": [{"type": "advisor_message", "model": model, "input_tokens": 5, "output_tokens": 1}]});
    let half_day = json!({"cache_write_tokens": 50, "cache_write_tokens_details": {"ttl_12h_tokens": 20}});
    let cases = [
        (chat(json!({"service_tier": "default"})), json!(200.0)),
        (chat(json!({"service_tier": "priority"})), json!(400.0)),
        (chat(json!({"service_tier": "next-year"})), Value::Null),
        (chat(json!({"usage.prompt_tokens_details.audio_tokens": 40})), json!(60.0 + 320.0 + 100.0)),
        (chat(json!({"usage.completion_tokens_details.audio_tokens": 4})), Value::Null),
        (chat(json!({"usage.prompt_tokens_details": half_day})), json!(50.0 + 60.0 + 60.0 + 100.0)),
        (message(json!({"speed": "fast", "service_tier": "standard"})), json!(600.0)),
        (message(json!({"inference_geo": "us"})), json!(300.0)),
        (message(json!({"server_tool_use": {"web_search_requests": 2}})), json!(214.0)),
        (message(advisor("wise")), json!(200.0 + 1500.0)),
        (message(advisor("unlisted")), Value::Null),
        (gemini("m", json!([{"modality": "IMAGE", "tokenCount": 8}])), json!(100.0 + 20.0 + 400.0)),
        (gemini("by-the-piece", json!([])), Value::Null),
    ];
    let home = Home::new();
    let scripts =
        cases.each_ref().map(|((path, answer), _)| Script::of(post(path, r#"{"model":"m"}"#), ok(answer.to_string())));
    let ids = home.play("", &scripts);
    let file = json!({
        "m": {"input_cost_per_token": 1, "output_cost_per_token": 10, "input_cost_per_token_priority": 2,
            "output_cost_per_token_priority": 20, "input_cost_per_audio_token": 8, "cache_creation_input_token_cost": 2,
            "cache_creation_input_token_cost_above_12hr": 3, "output_cost_per_image_token": 50,
            "provider_specific_entry": {"fast": 3, "us": 1.5}, "search_context_cost_per_query": {"low": 7, "high": 7}},
        "wise": {"input_cost_per_token": 100, "output_cost_per_token": 1000},
        "by-the-piece": {"input_cost_per_token": 0, "output_cost_per_token": 0, "output_cost_per_image": 0.08},
    });
    fs::write(home.path("prices.json"), file.to_string()).unwrap();
    assert_eq!(costs(&home, "--prices prices.json"), Value::from_iter(cases.map(|(_, cost)| cost)));
    assert!(home.fails("check --only-model m,by-the-piece", 1).contains("(wise)"));

    fs::write(home.path("tapstone.toml"), "[[price]]\nmodel = 'm'\ntier = 'Next-Year'\ninput = 1e6\noutput = 0\n")
        .unwrap();
    assert_eq!(costs(&home, "").as_array().unwrap()[..3], [Value::Null, Value::Null, json!(100.0)]);
    home.text(&format!("erase --yes {} {}", ids[0], ids[1]));
    assert_eq!(costs(&home, "--prices prices.json").as_array().unwrap()[..2], [json!(200.0), Value::Null]);
}
