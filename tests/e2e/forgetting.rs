//! After `erase --containing` succeeds, the text is gone, however it was sent and whatever was erased before.

use std::fs;

use fastrand::Rng;
use serde_json::json;

use crate::support::{websocket::*, *};

/// One exchange, and the side that holds the text, if any does.
struct Sent {
    script: Script,
    holder: Option<&'static str>,
}

fn tokens(rng: &mut Rng, text: &str) -> Vec<String> {
    let letters: Vec<char> = text.chars().collect();
    letters.chunks(rng.usize(1..5)).map(String::from_iter).collect()
}

/// As an encoder that escapes more than it has to.
fn escaped(rng: &mut Rng, json: String) -> String {
    let letter = *rng.choice(&['q', 'é', 'z']).unwrap();
    json.replace(letter, &format!("\\u{:04x}", u32::from(letter)))
}

/// The path, and an answer that says `text` in the manner of some API.
fn answer(rng: &mut Rng, text: &str) -> (&'static str, String) {
    let lines =
        |pieces: Vec<String>, line: &dyn Fn(&str) -> String| pieces.iter().map(|it| line(it)).collect::<String>();
    let pieces = tokens(rng, text);
    match rng.u8(..6) {
        0 => ("/notes", text.into()),
        1 => ("/api/chat", escaped(rng, json!({"message": {"content": text}, "done": true}).to_string())),
        2 => {
            let token = |it: &str| format!("{}\n", json!({"message": {"content": it}, "done": false}));
            ("/api/chat", lines(pieces, &token) + r#"{"done":true}"#)
        }
        3 => {
            let token =
                |it: &str| format!("data: {}\n\n", json!({"choices": [{"index": 0, "delta": {"content": it}}]}));
            ("/v1/chat/completions", escaped(rng, lines(pieces, &token)) + "data: [DONE]\n\n")
        }
        4 => {
            let arguments = escaped(rng, json!({"note": text}).to_string());
            let token = |it: &str| {
                format!(
                    "data: {}\n\n",
                    json!({"type": "content_block_delta", "index": 0, "delta": {"partial_json": it}})
                )
            };
            ("/v1/messages", lines(tokens(rng, &arguments), &token))
        }
        _ => ("/unknown/vendor", lines(pieces, &|it| format!("{}\n", json!({"piece": it})))),
    }
}

fn coded(rng: &mut Rng, start: &str, body: &str) -> Vec<u8> {
    match rng.u8(..4) {
        0 => message(&format!("{start}Content-Encoding: gzip\r\n"), gzip(body)),
        1 => message(&format!("{start}Content-Encoding: zstd\r\n"), zstd::encode_all(body.as_bytes(), 1).unwrap()),
        2 => {
            let chunks: String = tokens(rng, body).iter().map(|piece| chunk(piece)).collect();
            format!("{start}Transfer-Encoding: chunked\r\n\r\n{chunks}0\r\n\r\n").into()
        }
        _ => message(start, body),
    }
}

fn socket_frames(rng: &mut Rng, text: &str, is_masked: bool) -> Vec<u8> {
    let (start, end) = text.as_bytes().split_at(text.len() / 2);
    match rng.u8(..4) {
        0 => text_frame(&escaped(rng, json!({"text": text}).to_string()), is_masked),
        1 => deflated_frame(text, is_masked),
        2 => [frame(0x02, start, is_masked), frame(0x89, b"", is_masked), frame(0x80, end, is_masked)].concat(),
        _ => tokens(rng, text).iter().flat_map(|it| text_frame(&json!({"delta": it}).to_string(), is_masked)).collect(),
    }
}

/// The side without the text is often the same as another exchange's, and so is lost when that one is erased.
fn exchange(rng: &mut Rng, secret: &str) -> Sent {
    let holder = *rng.choice(&[None, Some("request"), Some("response"), Some("response")]).unwrap();
    let mut words = |side| if holder == Some(side) { format!("{} {secret}.", rng.u32(..)) } else { "the same".into() };
    let asked = words("request");
    let answered = words("response");
    if rng.u8(..4) == 0 {
        let sent = socket_frames(rng, &asked, true);
        let received = socket_frames(rng, &answered, false);
        return Sent { script: Script::of(upgrade("/socket"), ACCEPT).then(sent, received), holder };
    }
    let (path, body) = answer(rng, &answered);
    let request = escaped(rng, json!({"model": "m", "messages": [{"role": "user", "content": asked}]}).to_string());
    let replay = if rng.u8(..4) == 0 { "Tapstone-Replay: 1\r\n" } else { "" };
    let request = coded(rng, &format!("POST {path} HTTP/1.1\r\nHost: localhost\r\n"), &request);
    Sent { script: Script::of(request, coded(rng, &format!("HTTP/1.1 200 OK\r\n{replay}"), &body)), holder }
}

/// All that the commands print or write, whether they succeed or not.
fn everything_shown(home: &Home, ids: &[String], secret: &str) -> String {
    let mut commands = ["log", "sessions", "history", "stats"].map(String::from).to_vec();
    commands.push(format!("search {secret}"));
    for id in ids {
        commands.extend([format!("show {id} --verbose"), format!("show {id} --json"), format!("show {id} --curl")]);
        commands.extend([format!("cat {id} request --wire"), format!("cat {id} response"), format!("diff {id} last")]);
    }
    for format in ["har", "html", "jsonl --with-text", "provtrail", "package"] {
        commands.push(format!("export --format {format} out/{}", &format[..3]));
    }
    let printed = commands.iter().map(|words| home.output(words)).map(|it| text(&it.stdout) + &text(&it.stderr));
    let printed: String = printed.collect();
    let written: String = files_under(&home.path("out")).iter().map(|file| text(&fs::read(file).unwrap())).collect();
    fs::remove_dir_all(home.path("out")).unwrap();
    (printed + &written).to_lowercase()
}

#[test]
fn once_erasing_a_text_succeeds_no_command_prints_it() {
    let mut kinds_of_holder = std::collections::BTreeSet::new();
    for seed in 0..rounds(4, 150) {
        let mut rng = Rng::with_seed(seed);
        let secret = format!("zqé-{}-quiz", rng.u32(..));
        let sent: Vec<Sent> = (0..10).map(|_| exchange(&mut rng, &secret)).collect();
        let home = Home::new();
        let ids = home.play("--seal-at 16KiB", &sent.iter().map(|it| it.script.clone()).collect::<Vec<_>>());
        let bystander = &home.play("", &[Script::of(post("/other", "a bystander"), ok("its answer"))])[0];
        for (id, _) in ids.iter().zip(&sent).filter(|(_, sent)| sent.holder.is_none() && rng.bool()) {
            home.text(&format!("erase --yes {id}"));
        }
        let holders = || ids.iter().zip(&sent).filter_map(|(id, sent)| Some((id, sent.holder?)));
        let printed = |id: &str, side: &str| home.output(&format!("cat {id} {side}")).stdout;
        assert!(holders().all(|(id, side)| !printed(id, side).is_empty()), "seed {seed}");
        if seed == 0 {
            assert!(everything_shown(&home, &ids, "x").contains(&secret));
        }

        let flags = if rng.bool() { "--keep-shared" } else { "" };
        home.text(&format!("erase --yes {flags} --containing {}", secret.to_uppercase()));
        assert!(!everything_shown(&home, &ids, &secret).contains(&secret), "seed {seed}");
        for (id, side) in holders() {
            assert_eq!(text(&printed(id, side)), "", "seed {seed}: the {side} of {id} is still there");
            kinds_of_holder.insert((side, home.json(&format!("show {id}"))["status"].as_u64()));
        }
        assert_eq!(home.bytes(&format!("cat {bystander} response --wire")), ok("its answer"));
        home.text("verify");
    }
    assert_eq!(kinds_of_holder.len(), 4, "{kinds_of_holder:?}");
}

fn streamed(tokens: &[&str]) -> Vec<u8> {
    let line = |token| format!("{}\n", json!({"message": {"content": token}, "done": false}));
    ok(tokens.iter().map(line).collect::<String>() + r#"{"done":true}"#)
}

#[test]
fn an_exchange_with_the_same_request_keeps_all_its_content_unless_it_holds_the_text() {
    let home = Home::new();
    let asked = post("/api/chat", r#"{"model":"m","messages":[]}"#);
    home.play("", &[Script::of(&asked, streamed(&["kestrel"])), Script::of(&asked, streamed(&["pass", "wo", "rd"]))]);
    home.text("erase --yes --containing kestrel");
    assert_eq!(home.bytes("cat last request --wire"), asked);
    assert!(home.text("show last").contains("[answer]\n  password"));
    let erased = home.text("show last~1");
    assert!(erased.contains("[request body]\n  (erased)") && !erased.contains("sha256"), "{erased}");
    assert_eq!(home.objects("search password").len(), 1);
    home.text("erase --yes --containing password");
    assert!(home.fails("cat last response", 1).contains("was erased"));
}

#[test]
fn a_text_is_found_past_every_limit_of_reading() {
    let filler = json!({"message": {"content": "x".repeat(1 << 20)}, "done": false}).to_string().repeat(17);
    let tokens = r#"{"message":{"content":"pass"},"done":false}{"message":{"content":"word"},"done":true}"#;
    let wide = format!(r#"{{"done":false,"a":[{}0]}}"#, r#"{"a":0},"#.repeat(200_000));
    let home = Home::new();
    let answer = message("HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n", gzip(wide + &filler + tokens));
    home.play("", &[Script::of(post("/api/chat", r#"{"model":"m"}"#), answer)]);
    assert!(home.text("show last").contains("more than the limit of 96 MiB"));
    assert!(home.text("erase --yes --containing password").contains("of 1 exchange"));
}

#[test]
fn a_text_is_found_past_the_limit_of_parts() {
    let calls = format!(r#"[{}{{"function":{{"name":"password"}}}}]"#, "0,".repeat(100_000));
    let answer = message("HTTP/1.1 200 OK\r\n", format!(r#"{{"done":true,"message":{{"tool_calls":{calls}}}}}"#));
    let home = Home::new();
    home.play("", &[Script::of(post("/api/chat", r#"{"model":"m"}"#), answer)]);
    assert!(home.text("show last").contains("limit of 100000 tool calls"));
    assert!(home.text("erase --yes --containing password").contains("of 1 exchange"));
}

#[test]
fn what_cannot_be_read_is_named_and_fails_the_erasure() {
    let home = Home::new();
    let unknown = message("HTTP/1.1 200 OK\r\nContent-Encoding: lz4\r\n", "?");
    let scrambled = Script::of(upgrade("/"), ACCEPT).then(frame(0x83, b"secret", true), text_frame("what?", false));
    let ids =
        home.play("", &[Script::of(post("/", "a"), unknown), scrambled, Script::of(post("/", "secret"), ok("b"))]);
    let said = home.fails("erase --yes --containing secret", 1);
    assert!(said.contains(&format!("{}, since its response cannot be read in full", &ids[0][..8])), "{said}");
    assert!(said.contains(&format!("{}, since not all of its WebSocket", &ids[1][..8])), "{said}");
    assert!(home.fails("cat last request", 1).contains("was erased"));
    home.text(&format!("erase --yes {} {}", ids[0], ids[1]));
    home.text("erase --yes --containing secret");
}

#[test]
fn a_text_that_a_record_holds_fails_the_erasure() {
    let home = Home::new();
    home.play("--session for-alice", &[Script::of(post("/", "dear alice"), ok("hello"))]);
    assert!(home.fails("erase --yes --containing alice", 1).contains("Records can never be erased"));
    assert_eq!(occurrences(&home.ledger(), "dear alice"), 0);
}

#[test]
fn a_text_is_found_in_a_url_a_trailer_an_unfinished_frame_and_a_runs_rules() {
    let trailer =
        format!("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n{}0\r\nNote: größe\r\n\r\n", chunk("a"));
    let unfinished = &text_frame("größe and more", true)[..16];
    for script in [
        Script::of(post("/%47r%C3%B6%C3%9Fe", ""), ok("")),
        Script::of(post("/", ""), trailer),
        Script::of(upgrade("/"), ACCEPT).then(unfinished, text_frame("a", false)),
    ] {
        let home = Home::new();
        home.play("", &[script]);
        assert!(home.text("erase --yes --containing größe").contains("of 1 exchange"));
    }
    let home = Home::new();
    home.play("--digest-only /größe", &[]);
    home.text("erase --yes --containing größe");
    assert_eq!(occurrences(&home.ledger(), "größe"), 0);
}

#[test]
fn an_erasure_spares_what_another_exchange_uses_until_that_goes_too() {
    let home = Home::new();
    let ids = home.play("", &["first", "second"].map(|answer| Script::of(post("/", "in common"), ok(answer))));
    let said = home.text(&format!("erase --yes {}", ids[0]));
    assert!(said.contains("1 more stay for other exchanges") && !said.contains(&ids[1][..8]), "{said}");
    assert_eq!([occurrences(&home.ledger(), "in common"), occurrences(&home.path("ledger/packs"), "first")], [1, 0]);
    assert!(home.log()[1]["erased"].is_null() && home.text("cat last request") == "in common");
    assert!(home.fails("cat last~1 request", 1).contains("was erased"));
    home.text(&format!("erase --yes --keep-shared {}", ids[1]));
    assert_eq!([occurrences(&home.ledger(), "in common"), occurrences(&home.ledger(), "POST / ")], [0, 0]);
}

#[test]
fn an_answer_with_no_context_is_not_taken_to_hold_the_text_of_its_prompt() {
    let home = Home::new();
    let ask = |prompt| {
        let request = json!({"model": "m", "prompt": prompt}).to_string();
        Script::of(post("/api/generate", request), ok(r#"{"response": "Hello", "done": true}"#))
    };
    home.play("", &[ask("kestrel"), ask("heron")]);
    home.text("erase --yes --keep-shared --containing kestrel");
    assert!(home.log()[1]["erased"].is_null() && home.text("cat last response").contains("Hello"));
}

#[test]
fn a_folder_in_the_cache_does_not_stop_an_erasure() {
    let home = Home::new();
    home.text("record --value secret");
    fs::create_dir_all(home.path("ledger/cache/old/older")).unwrap();
    fs::write(home.path("ledger/cache/old/older/copy"), "secret").unwrap();
    home.text("erase --yes --containing secret");
    assert_eq!(occurrences(&home.ledger(), "secret"), 0);
}

#[test]
fn a_text_is_found_in_another_charset_and_with_its_accents_apart() {
    let utf16: Vec<u8> = "\u{feff}J\u{fc}rgen".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin1 = message("HTTP/1.1 200 OK\r\nContent-Type: text/plain; charset=ISO-8859-1\r\n", b"J\xfcrgen");
    let home = Home::new();
    home.play("", &[Script::of(post("/a", utf16), ok("a")), Script::of(post("/b", "b"), latin1)]);
    home.play("", &[Script::of(post("/c", "Ju\u{308}rgen"), ok("c")), Script::of(post("/d", "Jurgen"), ok("dd"))]);
    assert!(home.text("erase --yes --keep-shared --containing J\u{fc}rgen").contains("of 3 exchanges"));
    assert_eq!(home.text("cat last request"), "Jurgen");
}

#[test]
fn prune_says_when_the_records_alone_are_over_its_limit() {
    let home = Home::new();
    home.play("", &[Script::of(post("/", "a"), ok("b"))]);
    assert!(!home.fails("prune --max-ledger-size 1MiB", 0).contains("records alone"));
    assert!(home.fails("prune --max-ledger-size 1KiB", 0).contains("the records alone take"));
}

#[test]
fn an_erased_exchange_shows_nothing_though_its_bytes_stay_for_another_or_are_recorded_again() {
    let same = || Script::of(post("/symptoms", "private question"), ok("private answer"));
    for (before, command) in [(2, "erase --yes"), (1, "erase --yes"), (1, "prune --older-than now")] {
        let home = Home::new();
        let first = home.play("", &vec![same(); before]).remove(0);
        home.text(&format!("{command} {}", if command.starts_with("erase") { &first } else { "" }));
        home.play("", &[same()]);
        assert_eq!(home.text("cat last request"), "private question");
        assert!(home.fails(&format!("cat {first} response --wire"), 1).contains("was erased"));
        assert!(!home.text(&format!("show -v {first}")).contains("private"));
        assert!(home.objects("search private").iter().all(|hit| hit["id"] != first));
        for format in ["har", "html", "package", "provtrail"] {
            home.text(&format!("export --format {format} --id {first} out/{format}"));
        }
        assert_eq!([occurrences(&home.path("out"), "private "), occurrences(&home.path("out"), "symptoms")], [0, 0]);
        home.text("verify");
    }
}

#[test]
fn a_conversation_keeps_its_id_and_totals_whichever_turns_are_erased() {
    let home = Home::new();
    let mut history = Vec::new();
    let turn = |n: u64| {
        history.push(json!({"role": "user", "content": format!("Question number {n}, which is long enough to tell")}));
        let asked = post("/api/chat", json!({"model": "m", "messages": history}).to_string());
        history
            .push(json!({"role": "assistant", "content": format!("Answer number {n}, which nobody else would give")}));
        Script::of(asked, ok(json!({"message": history.last(), "done": true, "eval_count": n}).to_string()))
    };
    let ids = home.play("", &Vec::from_iter((1..=4).map(turn)));
    for (erased, id) in [(1, &ids[0]), (2, &ids[2])] {
        home.text(&format!("erase --yes {id}"));
        let [listed] = &home.objects("conversations")[..] else { panic!("{}", home.text("conversations")) };
        let totals = ["id", "turns", "output_tokens", "erased_turns"].map(|key| &listed[key]);
        assert_eq!(json!(totals), json!([ids[0], 4, 10, erased]));
        assert_eq!(home.text("show --conversation last").matches("this call was erased").count(), erased);
    }
}

#[test]
fn a_text_is_followed_into_the_token_ids_that_later_calls_carry() {
    let home = Home::new();
    let turn = |prompt: &str, taken: &[u32], given: &[u32]| {
        let asked = json!({"model": "m", "prompt": prompt, "context": taken});
        Script::of(
            post("/api/generate", asked.to_string()),
            ok(json!({"response": "ok", "done": true, "context": given}).to_string()),
        )
    };
    let chain = [
        turn("hello", &[], &[1]),
        turn("kestrel", &[1], &[1, 4417]),
        turn("thanks", &[1, 4417], &[1, 4417, 2]),
        turn("bye", &[1, 4417, 2], &[1, 4417, 2, 3]),
    ];
    home.play("", &chain);
    home.text("erase --yes --containing kestrel");
    assert_eq!(occurrences(&home.path("ledger/packs"), ",4417"), 0);
    assert!(home.log()[0]["erased"].is_null());
    home.play("", &[turn("again", &[9, 9], &[9, 9, 9])]);
    assert!(home.fails("erase --yes --containing kestrel", 1).contains("`context`"));
}

#[test]
fn a_document_that_cannot_be_opened_fails_the_erasure_and_a_picture_is_only_counted() {
    let home = Home::new();
    let attached = |url: &str| {
        let content = json!([{"type": "file", "file": {"file_data": url}}]);
        let asked = json!({"model": "m", "messages": [{"role": "user", "content": content}]});
        Script::of(post("/v1/chat/completions", asked.to_string()), ok("{}"))
    };
    home.play(
        "",
        &[attached("data:image/png;base64,iVBORw0KGgoAAAANSUhEUg=="), Script::of(post("/", b"\xff\xd8\xff\0"), ok(""))],
    );
    assert!(home.fails("erase --yes --containing ann", 0).contains("2 of them stay"));
    let pdf = format!("data:application/pdf;base64,JVBERi0xLjcK{}", "AAAA".repeat(5000));
    let id = &home.play("", &[attached(&pdf)])[0][..8];
    for command in ["erase --yes --containing ann", "erase --yes --secrets"] {
        let said = home.fails(command, 1);
        assert!(said.contains(id) && said.contains("a PDF file"), "{said}");
    }
    assert!(home.fails("search ann", 0).contains(&format!("1 exchange could not be searched in full, such as {id}")));
}

#[test]
fn each_recorded_file_that_cannot_be_read_is_named_and_can_be_erased_by_its_record() {
    let home = Home::new();
    fs::write(home.path("scan"), "%PDF-1.7\n\0").unwrap();
    home.text("record --file scan");
    home.text("record --file scan");
    let said = home.fails("erase --yes --containing ann", 1);
    assert!(said.contains("`tapstone erase record-2`") && said.contains("`tapstone erase record-3`"), "{said}");
    home.text("erase --yes record-2 record-3");
    assert_eq!(occurrences(&home.ledger(), "%PDF"), 0);
    home.text("erase --yes --containing ann");
}

#[test]
fn erasing_secrets_takes_exact_values_within_the_filters() {
    let home = Home::new();
    let key = crate::leaks::key("ghp_", 1, 36);
    let chat = |text: &str| Script::of(crate::questions::chat("m", &[text.into()]), ok(hash(text)));
    home.play("--session other", &[chat(&format!("also {key}"))]);
    let prompts =
        [&key, &key.to_uppercase(), "Is postgres fast?", "postgres://app:postgres@db", "DB_PASSWORD=postgres"];
    home.play("--session ours", &prompts.map(chat));
    fs::write(home.path(".env"), "DB_PASSWORD=postgres").unwrap();
    home.text("erase --yes --secrets --secrets-from .env --session ours");
    let erased = Vec::from_iter(home.log().iter().map(|entry| entry["erased"].is_string()));
    assert_eq!(erased, [false, true, false, false, true, true]);
    home.fails("erase --yes --containing postgres --session ours", 2);
}

#[test]
fn an_open_viewer_forgets_what_is_erased() {
    let home = Home::new();
    home.play(
        "",
        &[Script::of(
            post("/api/chat?for=kestrel", r#"{"model":"m","messages":[{"role":"user","content":"kestrel"}]}"#),
            streamed(&["no"]),
        )],
    );
    let viewer = Viewer::start(&home);
    let seq = &home.log()[0]["seq"];
    let questions = [
        "entries",
        "entries?text=kestrel",
        "conversations",
        "overview",
        &format!("exchange?seq={seq}"),
        &format!("bytes?seq={seq}&side=request"),
    ];
    assert!(questions.iter().filter(|question| viewer.ask(question).contains("kestrel")).count() >= 5);
    home.text("erase --yes last");
    for question in questions {
        assert!(!viewer.ask(question).contains("kestrel"), "{question}: {}", viewer.ask(question));
    }
}
