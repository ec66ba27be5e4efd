//! A credential, a secret and a name, planted in every place and encoding and looked for through every command.

use std::{fs, io::Write};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::{
    leaks::key,
    support::{websocket::*, *},
};

/// What is planted, in a template.
const HOLE: &str = "§";
const ANSWER: &str = r#"{"model":"m","message":{"role":"assistant","content":"Noted."},"done":true}"#;

fn typed(path: &str, content_type: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    message(&format!("POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: {content_type}\r\n"), body)
}

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

fn part(name: &str, content: impl AsRef<[u8]>) -> Vec<u8> {
    let head = format!("--B\r\nContent-Disposition: form-data; {name}\r\n\r\n");
    let picture =
        b"\r\n--B\r\nContent-Disposition: form-data; name=\"p\"; filename=\"a.png\"\r\n\r\n\x89PNG\0\xff\r\n--B--\r\n";
    [head.as_bytes(), content.as_ref(), picture].concat()
}

fn zipped(text: &str) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    archive.start_file("word/document.xml", zip::write::SimpleFileOptions::default()).unwrap();
    let (start, end) = text.split_at(text.char_indices().nth(text.chars().count() - 5).unwrap().0);
    write!(archive, "<w:p><w:t>{start}</w:t><w:t>{end}</w:t></w:p>").unwrap();
    archive.finish().unwrap().into_inner()
}

fn prompt(content: Value) -> Vec<u8> {
    post("/v1/chat/completions", json!({"model": "m", "messages": [{"role": "user", "content": content}]}).to_string())
}

/// Each of these has `credential` where only its name, its shape or its place says that it is one.
fn credential_places(credential: &str, vendors_key: &str) -> Vec<Script> {
    let fill = |template: &str| template.replace(HOLE, credential);
    let bodies = [
        r#"{"a":[{"b":{"newPassword":"§"}}]}"#,
        r#"{"payload":"{\"signing_secret\":\"§\"}"}"#,
        r#"{"query":"mutation { login(password: \"§\") { id } }"}"#,
        r#"{"url":"https://bucket/f?X-Amz-Expires=60&X-Amz-Signature=§"}"#,
        r#"{"env":[{"name":"DB_PASS","value":"§"}]}"#,
        "data: {\"worker_jwt\":\"§\"}\n\n",
        "log=ann&pwd=§",
        "<s:Envelope><n:logIn><n:password>§</n:password></n:logIn></s:Envelope>",
    ];
    let bodies = bodies.map(|body| fill(body).into_bytes()).into_iter().chain([
        part("name=\"password\"", credential),
        utf16(&fill(r#"{"password":"§"}"#)),
        json!({"note": vendors_key}).to_string().into(),
    ]);
    let compressed = |coding: &str, body| message(&format!("HTTP/1.1 200 OK\r\nContent-Encoding: {coding}\r\n"), body);
    let mut scripts = Vec::new();
    for body in bodies {
        scripts.push(Script::of(post("/a", &body), compressed("gzip", gzip(&body))));
        scripts.push(Script::of(post("/b", ""), compressed("zstd", zstd::encode_all(&body[..], 1).unwrap())));
    }
    for path in
        ["/services/T0123ABCD/B0123ABCD/§", "/api/webhooks/1234567890123456789/§", "/f?sig=§", "/f?homepage_token=§"]
    {
        scripts.push(Script::of(post(&fill(path), ""), ok("")));
    }
    for header in
        ["Cookie: theme=dark; sid=§", "X-Statuspage-Token: §", "Sec-WebSocket-Protocol: chat, access_token, §"]
    {
        scripts.push(Script::of(
            message(&format!("POST /h HTTP/1.1\r\nHost: localhost\r\n{}\r\n", fill(header)), ""),
            ok(""),
        ));
    }
    let call = json!({"model": vendors_key, "messages": [{"role": "user", "content": "heron"}], "mcp_servers": [{"authorization_token": credential}]});
    scripts.push(Script::of(post("/api/chat", call.to_string()), ok(ANSWER)));
    scripts.push(Script::of(post("/auth/login/", ""), ok(fill(r#"{"key":"§"}"#))));
    scripts.push(Script::of(post("/v1/issueToken", ""), ok(credential)));
    scripts
}

/// Each of these has `text` as free text. The flag says whether `redact` can mask it there.
fn text_places(text: &str) -> Vec<(Script, bool)> {
    let sentence = format!("Dear heron, see {text}");
    let escaped: String = sentence.encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect();
    let percent: String =
        sentence.bytes().map(|byte| if byte == b' ' { "+".into() } else { format!("%{byte:02X}") }).collect();
    let latin1: Vec<u8> = sentence.chars().map(|letter| letter as u8).collect();
    let (start, end) = sentence.split_at(sentence.char_indices().nth(sentence.chars().count() - 5).unwrap().0);
    let file = |kind: &str, bytes: &[u8]| {
        prompt(
            json!([{"type": "file", "file": {"file_data": format!("data:{kind};base64,{}", BASE64_STANDARD.encode(bytes))}}]),
        )
    };
    let requests = [
        prompt(json!(sentence)),
        prompt(json!(format!("{} {sentence}", "word ".repeat(33)))),
        prompt(json!(format!("\u{1b}[32m{start}\u{1b}[0m{end}"))),
        prompt(json!(format!(r#"{{"stdout":"{escaped}"}}"#))),
        file("text/plain", sentence.as_bytes()),
        file("text/plain", format!("{} {sentence}", "long ".repeat(900)).as_bytes()),
        file("application/zip", &zipped(&sentence)),
        typed("/note", "text/plain; charset=iso-8859-1", latin1),
        typed("/note", "application/json; charset=utf-16", utf16(&json!({"note": sentence}).to_string())),
        typed("/note", "application/x-www-form-urlencoded", format!("note={percent}")),
        typed("/note", "multipart/form-data; boundary=B", part("name=\"note\"", &sentence)),
        typed("/note", "multipart/form-data; boundary=B", part("name=\"f\"; filename=\"a.gz\"", gzip(&sentence))),
        typed("/note", "application/zip", zipped(&sentence)),
    ];
    let tokens: Vec<String> = sentence.chars().collect::<Vec<_>>().chunks(3).map(String::from_iter).collect();
    let line = |token: &String| json!({"message": {"role": "assistant", "content": token}, "done": false}).to_string();
    let stream = tokens.iter().map(|token| line(token) + "\n").collect::<String>() + r#"{"done":true}"#;
    let frames: Vec<u8> = tokens.iter().flat_map(|token| text_frame(&line(token), false)).collect();
    let mut places = Vec::from_iter(requests.map(|request| (Script::of(request, ok(ANSWER)), true)));
    places.extend([
        (Script::of(post("/api/chat", r#"{"model":"m"}"#), ok(stream)), true),
        (
            Script::of(post("/note", ""), message("HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n", gzip(&sentence))),
            false,
        ),
        (Script::of(upgrade("/"), ACCEPT).then(deflated_frame(&sentence, true), text_frame("ok", false)), false),
        (Script::of(upgrade("/"), ACCEPT).then(text_frame("hello", true), frames), false),
    ]);
    places
}

/// All that every command, export and question gives for these exchanges, by what was asked. `cat` is left out.
fn all_views(home: &Home, ids: &[String]) -> Vec<(String, String)> {
    let listings = [
        "log",
        "conversations",
        "sessions",
        "history",
        "stats",
        "search heron",
        "search --secrets",
        "check --no-secrets",
    ];
    let mut commands = Vec::from_iter(listings.iter().flat_map(|words| [words.to_string(), format!("{words} --json")]));
    commands.push("erase --secrets --dry-run".into());
    for (id, next) in ids.iter().zip(ids.iter().cycle().skip(1)) {
        let flags = ["-v", "--json", "--curl", "--conversation", "--conversation --json"];
        commands.extend(flags.map(|flags| format!("show {id} {flags}")));
        commands.extend([format!("diff {id} {next}"), format!("diff {id} {next} --json")]);
    }
    let formats = ["html", "markdown", "har", "jsonl", "recordings", "provtrail", "package", "bundle"];
    commands.extend(formats.map(|format| format!("export --with-text --format {format} out/{format}")));
    let printed = |words: String| (home.output(&words), words);
    let mut views = Vec::from_iter(
        commands.into_iter().map(printed).map(|(it, words)| (words, text(&it.stdout) + &text(&it.stderr))),
    );
    views.extend(
        files_under(&home.path("out")).iter().map(|file| (file.display().to_string(), text(&fs::read(file).unwrap()))),
    );

    let viewer = Viewer::start(home);
    let mut questions = Vec::from(["entries", "entries?text=heron", "conversations", "overview"].map(String::from));
    let mut calls = vec![json!({"name": "provenance_search", "arguments": {"text": "heron"}})];
    for entry in home.log() {
        let (seq, id) = (&entry["seq"], entry["id"].as_str().unwrap());
        let of_entry = [
            "exchange?",
            "answer?",
            "context?",
            "diff?",
            "timing?",
            "body?side=request&",
            "body?side=response&",
            "bytes?side=request&",
            "bytes?side=response&",
        ];
        questions.extend(of_entry.map(|question| format!("{question}seq={seq}")));
        questions.push(format!("transcript?id={id}"));
        calls.extend([
            json!({"name": "provenance_inspect", "arguments": {"identity": id}}),
            json!({"name": "provenance_transcript", "arguments": {"id": id}}),
        ]);
    }
    views.extend(questions.into_iter().map(|question| (question.clone(), viewer.ask(&question))));
    let requests = Vec::from_iter(calls.into_iter().map(|call| ("tools/call", call)));
    let replies = ask_mcp(home, "mcp", &requests);
    assert!(replies.iter().all(|reply| reply["error"].is_null()), "{replies:?}");
    views.extend(requests.iter().zip(replies).map(|((_, call), reply)| (call.to_string(), reply.to_string())));
    views
}

/// Whether `view` has ten letters in a row from past the start of `value`: plainly, in hex, in base64, or a token at a time.
fn gives_away(view: &str, value: &str) -> bool {
    let joined: String = view
        .split("content")
        .skip(1)
        .map(|rest| rest.trim_start_matches(['"', '\\', ':']).split(['"', '\\']).next().unwrap())
        .collect();
    value.as_bytes()[8..].windows(12).any(|part| {
        let spellings = [text(&part[..10]), const_hex::encode(&part[..10]), BASE64_STANDARD.encode(part)];
        spellings.iter().any(|spelling| view.contains(spelling)) || joined.contains(&spellings[0])
    })
}

fn assert_hidden(views: &[(String, String)], value: &str) {
    let leaking = Vec::from_iter(views.iter().filter(|(_, view)| gives_away(view, value)).map(|(name, _)| name));
    assert!(leaking.is_empty(), "{leaking:#?}");
    assert!(views.iter().filter(|(_, view)| view.contains("heron")).count() > 15);
}

#[test]
fn a_credential_is_in_no_file_and_no_output() {
    for seed in 0..rounds(1, 10) {
        let home = Home::new();
        let [credential, vendors_key] = [key("", seed, 32), key("ghp_", seed + 100, 36)];
        let ids = home.play(&format!("--session {vendors_key}"), &credential_places(&credential, &vendors_key));
        for line in ["mysql -uroot -p§", "docker login -p §", "env SECRET_KEY_BASE=§", &format!("app -k {vendors_key}")]
        {
            home.output(&format!("run --upstream 127.0.0.1:9 -- absent-program {}", line.replace(HOLE, &credential)));
        }
        let mut views = all_views(&home, &ids);
        for words in ids.iter().flat_map(|id| ["request", "response"].map(|side| format!("cat {id} {side} --wire"))) {
            let exact = home.bytes(&words);
            views.push((words, text(&exact).replace('\0', "")));
        }
        for value in [&credential, &vendors_key] {
            assert_hidden(&views, value);
            assert_eq!([occurrences(&home.ledger(), value), occurrences(&home.ledger(), &utf16(value)[2..])], [0, 0]);
        }
        assert!(home.path("out/package").exists() && home.path("out/recordings").exists());
        home.text("verify --complete");
    }
}

#[test]
fn a_secret_in_free_text_is_stored_exactly_and_is_in_nothing_made_for_reading() {
    for seed in 0..rounds(1, 10) {
        let home = Home::new();
        let secret = key("ghp_", seed, 36);
        let ids = home.play("", &Vec::from_iter(text_places(&secret).into_iter().map(|(script, _)| script)));
        assert_hidden(&all_views(&home, &ids), &secret);
        assert!(home.path("out/html").exists() && home.path("out/markdown").exists() && home.path("out/har").exists());
        for id in &ids {
            let said = home.fails(&format!("export --format package --id {id} {id}"), 1);
            assert!(said.contains(&format!("exchange {}: github-pat", &id[..8])) && !home.path(id).exists(), "{said}");
        }
        assert!(home.fails("export --format markdown again.md", 0).contains("masked github-pat"));
        for words in [format!("cat {} request", ids[0]), format!("show {} --reveal", ids[0])] {
            assert!(home.text(&words).contains(&secret), "{words}");
        }
        assert!(Viewer::start(&home).ask(&format!("transcript?id={}&reveal=1", ids[0])).contains(&secret));
        home.text("export --format package --with-secrets evidence");
        assert!(occurrences(&home.path("evidence"), &secret) > 0);
        home.text("erase --secrets --yes");
        assert!(home.log().iter().all(|entry| entry["erased"].is_string()), "{}", home.text("log"));
    }
}

#[test]
fn a_password_is_masked_where_it_stands_without_the_name_that_gave_it_away() {
    let home = Home::new();
    let password = key("", 7, 24);
    let answer = ANSWER.replace("Noted.", &format!("So {password} and blue-falcon-42 it is."));
    home.play(
        "",
        &[
            Script::of(prompt(json!(password)), ok("{}")),
            Script::of(crate::questions::chat("m", &[format!("DB_PASSWORD={password}")]), ok(answer)),
        ],
    );
    assert!(!home.text("show last").contains(&password));
    fs::write(home.path(".env"), "DOOR_CODE=blue-falcon-42").unwrap();
    for format in ["html", "markdown", "har", "jsonl"] {
        let said = home.fails(&format!("export --format {format} --with-text --secrets-from .env out/{format}"), 0);
        assert!(said.contains("masked generic-api-key") && said.contains("masked DOOR_CODE"), "{said}");
    }
    assert_eq!([&password, "blue-falcon"].map(|value| occurrences(&home.path("out"), value)), [0, 0]);
}

#[test]
fn search_erase_and_redact_agree_on_a_text() {
    for seed in 0..rounds(1, 10) {
        let home = Home::new();
        let name = format!("Zoë Müller-{}", key("", seed, 8));
        let mut places = text_places(&name);
        for spelling in [name.to_uppercase(), name.replace('ë', "e\u{308}").replace(' ', "\r\n\t")] {
            places.push((Script::of(prompt(json!(spelling)), ok(ANSWER)), true));
        }
        let other = Script::of(prompt(json!(name.replace('ë', "e"))), ok("other"));
        let ids = home.play("", &Vec::from_iter(places.iter().map(|(script, _)| script.clone()).chain([other])));
        let with_name = |words: &str| home.command(words).arg(name.to_lowercase()).output().unwrap();

        let hits = text(&with_name("search --json").stdout);
        assert_eq!(
            Vec::from_iter(ids.iter().filter(|id| hits.contains(&format!("\"id\":\"{id}\"")))),
            Vec::from_iter(&ids[..places.len()])
        );
        for (id, (_, can_be_masked)) in ids.iter().zip(&places) {
            home.text(&format!("export --format package --id {id} {id}"));
            let redacted = with_name(&format!("redact {id} {id}-masked --text"));
            assert_eq!(redacted.status.success(), *can_be_masked, "{}", text(&redacted.stderr));
            if *can_be_masked {
                home.text(&format!("record --file {id}-masked/derivative.bin --ledger masked"));
            }
        }
        let left = with_name("erase --ledger masked --dry-run --containing");
        assert!(text(&left.stdout).starts_with("0 items"), "{}", text(&left.stdout));

        assert!(with_name("erase --yes --containing").status.success());
        let erased = home.log().into_iter().map(|entry| entry["erased"].is_string());
        assert!(erased.eq(ids.iter().map(|id| Some(id) != ids.last())), "{}", home.text("log"));
    }
}

#[test]
fn a_key_that_is_streamed_across_a_pause_is_masked_in_the_viewers_timing() {
    let home = Home::new();
    let key = key("ghp_", 7, 36);
    let (start, end) = key.split_at(20);
    let lines = [
        json!({"response": format!("Use {start}"), "done": false}),
        json!({"response": format!("{end} now"), "done": true}),
    ];
    let upstream = origin(move |mut wire| {
        wire.message();
        wire.send(format!(
            "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n{}",
            chunk(&format!("{}\n", lines[0]))
        ));
        std::thread::sleep(std::time::Duration::from_millis(600));
        wire.send(chunk(&format!("{}\n", lines[1])) + "0\r\n\r\n");
    });
    let serve = home.serve(upstream, "");
    let mut wire = serve.connect();
    wire.send(post("/api/generate", r#"{"model": "m", "prompt": "Which key?"}"#));
    let seq = home.ended(1)[0]["seq"].clone();
    serve.stop();
    let timing = Viewer::start(&home).ask(&format!("timing?seq={seq}"));
    assert!(timing.contains(" now") && !timing.contains(&key[8..20]) && !timing.contains(&key[20..32]), "{timing}");
}
