//! What the server did not say, against a stand-in that loses input as Ollama does. `ci/lanes` has the real one.

use serde_json::{Value, json};

use crate::support::*;

/// One token for each word, and four for each message.
fn say(role: &str, words: usize) -> Value {
    json!({"role": role, "content": (0..words).map(|n| ["the", "cat", "sat", "down"][n % 4]).collect::<Vec<_>>().join(" ")})
}

fn answer(count: usize, more: Value) -> Value {
    let mut answer =
        json!({"message": say("assistant", 20), "done": true, "prompt_eval_count": count, "eval_count": 20});
    answer.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    answer
}

struct Ollama {
    home: Home,
    stand_in: StandIn,
    serve: Running,
}

impl Ollama {
    fn new(flags: &str) -> Self {
        let home = Home::new();
        let stand_in = StandIn::new();
        let serve = home.serve(stand_in.address, flags);
        Self { home, stand_in, serve }
    }

    fn chat(&self, messages: &[Value], window: Option<usize>, answer: Value) -> &Self {
        let request = json!({"model": "m", "messages": messages, "options": {"num_ctx": window}});
        self.stand_in.call(&mut self.serve.connect(), "POST /api/chat", &request, 200, &answer);
        self
    }

    fn load(&self, digest: &str, window: usize) {
        let model =
            json!({"name": "m:latest", "digest": digest, "context_length": window, "size": 200, "size_vram": 50});
        self.stand_in.loaded.lock().unwrap().0 = json!({"models": [model]});
    }

    fn stop(self, key: &str) -> (Home, Value, String) {
        let said = self.serve.stop();
        let column = self.home.objects("log --calls").iter().map(|row| row[key].clone()).collect();
        (self.home, column, said)
    }
}

#[test]
fn a_prompt_that_was_cut_to_the_window_or_to_half_of_it_is_marked() {
    for window in [Some(512), None] {
        let mut ollama = Ollama::new("");
        let padded = json!({"role": "user", "content": format!("a{}b", " ".repeat(9000))});
        ollama.chat(&[say("user", 240)], window, answer(258, json!({})));
        ollama.chat(&[padded], window, answer(300, json!({})));
        ollama.chat(&[say("user", 900)], window, answer(258, json!({})));
        ollama.chat(&[say("user", 900)], window, answer(512, json!({})));
        ollama.serve.wait_for("prompt-cut: The start of the prompt was cut off");
        let (home, warnings, said) = ollama.stop("warnings");
        assert_eq!(warnings, json!([[], [], ["prompt-cut"], ["prompt-cut"]]), "{window:?}");
        assert!(said.contains("2 calls had prompt-cut"), "{said}");
        let detail = &home.json("show last")["warning_details"][0];
        assert!(
            (350..450).contains(&detail["lost_tokens"].as_u64().unwrap()) && detail["needed_window"] == 2048,
            "{detail}"
        );
        assert!(
            home.text("show last").contains("set num_ctx to 2048")
                && home.text("stats").contains("2 calls with prompt-cut")
        );
        assert_eq!(home.objects("log --warning prompt-cut").len(), 2);
        assert!(home.fails("check --no-truncation", 1).contains("calls that lost input: 2"));
    }
}

#[test]
fn dropped_history_shows_in_the_counts_of_a_conversation() {
    let ollama = Ollama::new("");
    let mut history = vec![say("user", 100)];
    for (count, next) in [(110, 101), (239, 130), (393, 102), (396, 160), (456, 1)] {
        ollama.chat(&history, Some(512), answer(count, json!({})));
        history.extend([say("assistant", 20), say("user", next)]);
    }
    let (home, warnings, _) = ollama.stop("warnings");
    assert_eq!(warnings, json!([[], [], [], ["history-dropped"], ["history-dropped"]]));
    assert_eq!(home.json("show --conversation last")["transcript"][3]["unseen_messages"], 2);
}

#[test]
fn no_truncation_passes_only_where_it_could_be_seen() {
    let judged = |flags: &str, words: usize| {
        let ollama = Ollama::new(flags);
        ollama.load("aa", 1024);
        let request = json!({"model": "m", "messages": [say("user", words)]});
        let uncounted = json!({"system_fingerprint": "fp_ollama", "choices": [{"message": say("assistant", 1)}]});
        ollama.stand_in.call(&mut ollama.serve.connect(), "POST /v1/chat/completions", &request, 200, &uncounted);
        text(&ollama.stop("id").0.output("check --no-truncation").stdout)
    };
    assert!(judged("", 300).contains("FAIL  no-truncation: calls of which it cannot be told"));
    assert!(judged("--ask-ollama", 300).contains("pass  no-truncation"));
    assert!(judged("--ask-ollama", 3000).contains("OLLAMA_CONTEXT_LENGTH=4096"));
}

#[test]
fn a_low_count_from_a_server_that_may_be_ollama_is_no_warning_and_no_pass() {
    let ollama = Ollama::new("");
    let request = json!({"model": "m", "messages": [say("user", 9000), say("assistant", 9), say("user", 3000)]});
    let answer =
        json!({"type": "message", "content": [{"text": "a"}], "usage": {"input_tokens": 3040, "output_tokens": 1}});
    ollama.stand_in.call(&mut ollama.serve.connect(), "POST /v1/messages", &request, 200, &answer);
    let (home, warnings, _) = ollama.stop("warnings");
    assert_eq!(warnings, json!([[]]));
    assert!(home.fails("check --no-truncation", 1).contains("it cannot be told"));
}

#[test]
fn other_vendors_counts_are_not_held_against_them() {
    let ollama = Ollama::new("");
    let request = json!({"model": "m", "messages": [say("user", 900), say("assistant", 9), say("user", 900)]});
    let answer = json!({"choices": [{"message": say("assistant", 1)}], "usage": {"prompt_tokens": 1024, "completion_tokens": 1}});
    ollama.stand_in.call(&mut ollama.serve.connect(), "POST /v1/chat/completions", &request, 200, &answer);
    assert_eq!(ollama.stop("warnings").1, json!([[]]));
}

#[test]
fn a_prompt_that_may_have_fitted_exactly_is_not_said_to_be_cut_for_sure() {
    let ollama = Ollama::new("");
    ollama.chat(&[say("user", 500)], Some(512), answer(512, json!({})));
    let (home, warnings, _) = ollama.stop("warnings");
    assert_eq!(warnings, json!([["prompt-cut"]]));
    assert!(home.text("show last").contains("filled the window, so its start was probably cut off"));
}

#[test]
fn empty_and_stopped_answers_loads_waits_and_cut_embeddings_are_marked() {
    let ollama = Ollama::new("");
    let question = [say("user", 5)];
    let times = |load: u64, total: u64| {
        let second = 1_000_000_000u64;
        json!({"load_duration": load * second, "prompt_eval_duration": second, "eval_duration": 2 * second, "total_duration": total * second})
    };
    ollama.chat(&question, None, answer(15, times(4, 7)));
    ollama.chat(&question, None, answer(15, json!({"message": say("assistant", 0)})));
    ollama.chat(&question, None, answer(15, json!({"done_reason": "length"})));
    ollama.chat(&question, None, answer(15, times(0, 30)));
    ollama.chat(&question, Some(8192), answer(15, times(4, 7)));
    for (words, count) in [(400, 402), (900, 512)] {
        let request = json!({"model": "e", "input": say("", words)["content"]});
        let answer = json!({"embeddings": [[0.5]], "prompt_eval_count": count});
        ollama.stand_in.call(&mut ollama.serve.connect(), "POST /api/embed", &request, 200, &answer);
    }
    let (home, warnings, _) = ollama.stop("warnings");
    assert_eq!(
        warnings,
        json!([[], ["empty-answer"], ["length-limit"], ["long-wait"], ["model-reloaded"], [], ["embedding-cut"]])
    );
    assert!(home.text("show last~2").contains("because num_ctx went from the default to 8192"));
    let stats = home.json("stats");
    let spent = ["waited_micros", "load_micros", "prompt_micros", "generation_micros"].map(|key| &stats[key]);
    assert_eq!(json!(spent), json!([27_000_000, 8_000_000, 3_000_000, 6_000_000]));
}

#[test]
fn two_digests_under_one_name_are_told_apart_by_our_question_or_the_applications() {
    for asks_itself in [false, true] {
        let ollama = Ollama::new(if asks_itself { "" } else { "--ask-ollama" });
        for (n, digest) in ["aaaa", "bbbb"].into_iter().enumerate() {
            ollama.load(digest, 2048);
            ollama.chat(&[say("user", 5)], None, answer(15, json!({"load_duration": 900_000_000})));
            if asks_itself {
                ollama.serve.connect().ask("GET /api/ps HTTP/1.1\r\nHost: localhost\r\n\r\n");
            }
            eventually("it is known", || {
                ollama.home.objects("log --calls").get(2 * n).filter(|row| row["model_digest"] == digest).cloned()
            });
            ollama.chat(&[say("user", 5)], None, answer(15, json!({"load_duration": 1_000_000})));
        }
        let asked = ollama.stand_in.loaded.clone();
        let (home, digests, _) = ollama.stop("model_digest");
        assert_eq!((digests, asked.lock().unwrap().1), (json!(["aaaa", "aaaa", "bbbb", "bbbb"]), 2));
        assert_eq!(home.log().len(), if asks_itself { 6 } else { 4 });
        let groups = &home.json("stats")["groups"];
        assert_eq!(
            json!([groups[0]["model_digest"], groups[1]["model_digest"], groups[1]["calls"]]),
            json!(["aaaa", "bbbb", 2])
        );
        assert!(home.text("show last").contains("digest bbbb, a window of 2048 tokens, 25% on the GPU"));
        home.text("verify --complete");
    }
}

#[test]
fn calls_that_overtake_our_question_get_its_answer_too() {
    let ollama = Ollama::new("--ask-ollama --policy fail-closed");
    let chat = |load: u64| ollama.chat(&[say("user", 5)], None, answer(15, json!({"load_duration": load})));
    ollama.load("aaaa", 2048);
    let delay = ollama.stand_in.delay.lock().unwrap();
    chat(900_000_000);
    eventually("it is asked", || (ollama.stand_in.loaded.lock().unwrap().1 == 1).then_some(()));
    chat(1_000_000);
    drop(delay);
    eventually("it is known", || ollama.home.objects("log --calls")[0]["model_digest"].as_str().map(drop));
    chat(1_000_000);
    assert_eq!(ollama.stop("gpu_percent").1, json!([25, 25, 25]));
}

#[test]
fn the_remedy_follows_the_finish_reason() {
    let ollama = Ollama::new("");
    for reason in ["refusal", "model_context_window_exceeded"] {
        ollama.chat(
            &[say("user", 5)],
            None,
            answer(15, json!({"message": say("assistant", 0), "done_reason": reason})),
        );
    }
    let (home, ..) = ollama.stop("id");
    assert!(home.text("show last~1").contains("reword the prompt"));
    assert!(home.text("show last").contains("shorten the prompt"));
}

#[test]
fn only_a_call_that_is_shown_to_fit_passes() {
    for (words, window, counted, generated, outcome) in [
        (7800, Some(4096), 4095, 9, "prompt-cut"),
        (7800, Some(4096), 2061, 9, "prompt-cut"),
        (7800, None, 2061, 9, "prompt-cut"),
        (3700, Some(4096), 3750, 3000, "context-shifted"),
        (3700, None, 3750, 3000, "cannot be told"),
        (4000, None, 4095, 9, "cannot be told"),
        (3700, Some(4096), 3750, 346, "pass  no-truncation"),
        (1000, None, 1030, 9, "pass  no-truncation"),
    ] {
        let ollama = Ollama::new("");
        ollama.chat(&[say("user", words)], window, answer(counted, json!({"eval_count": generated})));
        let said = text(&ollama.stop("id").0.output("check --no-truncation").stdout);
        assert!(said.contains(outcome), "{words} words counted as {counted}: {said}");
    }
}

#[test]
fn a_gateway_that_leads_to_ollama_makes_no_other_model_ollamas() {
    let ollama = Ollama::new("");
    ollama.chat(&[say("user", 5)], None, answer(15, json!({})));
    let request = json!({"model": "other", "messages": [say("user", 900), say("assistant", 9), say("user", 300)]});
    let answer =
        json!({"choices": [{"message": say("assistant", 1)}], "usage": {"prompt_tokens": 310, "completion_tokens": 1}});
    ollama.stand_in.call(&mut ollama.serve.connect(), "POST /v1/chat/completions", &request, 200, &answer);
    let (home, warnings, _) = ollama.stop("warnings");
    assert_eq!(warnings, json!([[], []]));
    assert!(home.fails("check --no-truncation --model other", 1).contains("cannot be told"));
}
