//! `run --recordings`, with curl as the application.

use std::{
    collections::BTreeMap,
    fs,
    net::SocketAddr,
    path::PathBuf,
    process::Command,
    sync::{Arc, Mutex},
    time::Duration,
};

use serde_json::{Value, json};

use crate::{leaks::key, support::*};

/// A project, and a server that answers as `respond` says, given the request's number, head and body.
struct Project {
    home: Home,
    upstream: SocketAddr,
    heard: Arc<Mutex<Vec<String>>>,
}

struct Ran {
    code: i32,
    out: String,
    said: String,
}

const ASK: &str = r#"ask() { curl -s "$OLLAMA_HOST/api/chat" -d "{\"model\":\"m\",\"messages\":[{\"role\":\"user\",\"content\":\"$1\"}]}"; }"#;

impl Project {
    fn new(respond: impl Fn(usize, &str, &str) -> Vec<u8> + Send + Sync + 'static) -> Self {
        let heard = Arc::<Mutex<Vec<String>>>::default();
        let to_heard = heard.clone();
        let upstream = origin(move |mut wire| {
            let (head, body) = wire.message();
            let mut heard = to_heard.lock().unwrap();
            heard.push(format!("{head}{}", text(&body)));
            let number = heard.len();
            drop(heard);
            let _ = wire.try_send(respond(number, &head, &text(&body)));
        });
        Self { home: Home::new(), upstream, heard }
    }

    /// Says "Answer" and the request's number.
    fn counting() -> Self {
        Self::new(|number, _, _| stream(number, &["Ans", "wer ", &number.to_string()]))
    }

    fn command(&self, flags: &str, script: &str) -> Command {
        let mut command =
            self.home.command(&format!("run --upstream {} --recordings rec {flags} -- sh -ec", self.upstream));
        command.arg(format!("{ASK}\n{script}"));
        command
    }

    #[track_caller]
    fn run(&self, flags: &str, script: &str, code: i32) -> Ran {
        let ran = Ran::of(&mut self.command(flags, script));
        assert_eq!(ran.code, code, "{}{}", ran.out, ran.said);
        ran
    }

    fn files(&self) -> BTreeMap<PathBuf, String> {
        files_under(&self.home.path("rec"))
            .into_iter()
            .map(|path| (path.clone(), text(&fs::read(path).unwrap())))
            .collect()
    }

    fn count(&self) -> usize {
        self.heard.lock().unwrap().len()
    }
}

impl Ran {
    fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        Self { code: output.status.code().unwrap(), out: text(&output.stdout), said: text(&output.stderr) }
    }

    fn answer(&self) -> String {
        let content = |line| Some(serde_json::from_str::<Value>(line).ok()?["message"]["content"].as_str()?.to_owned());
        self.out.lines().filter_map(content).collect()
    }
}

/// The time and the duration differ with `number`, as a real server's do.
fn stream(number: usize, words: &[&str]) -> Vec<u8> {
    let line = |word: &str, done: bool| {
        let message = json!({"role": "assistant", "content": word});
        chunk(&format!(
            "{}\n",
            json!({"created_at": number, "message": message, "done": done, "total_duration": number})
        ))
    };
    let chunks: String = words.iter().map(|word| line(word, false)).chain([line("", true)]).collect();
    format!("HTTP/1.1 200 OK\r\nDate: {number}\r\nTransfer-Encoding: chunked\r\n\r\n{chunks}0\r\n\r\n").into()
}

#[test]
fn only_what_is_missing_is_recorded_and_a_reviewer_sees_the_prompt_and_the_answer_first() {
    let project = Project::counting();
    let live = project.run("", "ask 'Name a fish.'", 0);
    let (path, file) = project.files().pop_first().unwrap();
    assert!(live.said.contains("recorded rec/chat-name-a-fish-") && path.to_string_lossy().ends_with(".http.toml"));
    assert!(
        file.starts_with("# POST /api/chat to m\n#\n# user:\n#   Name a fish.\n#\n# answer:\n#   Answer 1\n"),
        "{file}"
    );

    let again = project.run("", "ask 'Name a fish.'; ask 'Name a bird.'", 0);
    assert!(again.out.starts_with(&live.out) && again.answer() == "Answer 1Answer 2");
    assert!(again.said.contains("replayed 1 answer; 1 recorded, 0 missed, 0 unused") && project.count() == 2);
    assert!(!project.home.ledger().exists());
}

#[test]
fn under_ci_a_miss_reaches_no_server_shows_the_difference_and_fails_the_run() {
    let project = Project::counting();
    project.run("", "ask 'Name a fish.'", 0);
    let ran = Ran::of(project.command("--drop-unused", "ask 'Name a bird.'").env("CI", "true"));
    assert!(ran.code == 1 && project.count() == 1 && project.files().len() == 1);
    for words in [r#"was "Name a fish.", now "Name a bird.""#, "missed POST /api/chat", "unused rec/chat-name-a-fish"] {
        assert!(ran.said.contains(words), "{}", ran.said);
    }
    assert_eq!(Ran::of(project.command("--record missing", "ask 'Name a bird.'").env("CI", "true")).code, 0);
}

#[test]
fn recording_the_same_answer_again_changes_no_byte_and_another_answer_replaces_it() {
    let project =
        Project::new(|number, _, _| stream(number, [&["Sa", "me"][..], &["Same"], &["Other"]][(number - 1).min(2)]));
    project.run("", "ask hello", 0);
    let before = project.files();
    assert!(project.run("--record all", "ask hello", 0).said.contains("0 recorded and 1 unchanged"));
    assert!(project.files() == before && project.count() == 2);
    project.run("--record all", "ask hello; ask hello", 0);
    assert_eq!(project.run("--record none", "ask hello", 0).answer(), "Other");
    assert_eq!(project.files().values().next().unwrap().matches("[[answer]]").count(), 1);
}

#[test]
fn a_tool_calls_id_stays_that_of_the_file_so_that_the_next_turn_still_matches() {
    let project = Project::new(|number, _, _| {
        let call = json!({"id": format!("call_{number}"), "function": {"name": "f", "arguments": "{}"}});
        let choice =
            json!({"index": 0, "message": {"role": "assistant", "tool_calls": [call]}, "finish_reason": "stop"});
        ok(json!({"id": number, "choices": [choice]}).to_string())
    });
    let turn = r#"curl -s $OLLAMA_HOST/v1/chat/completions -d "{\"model\":\"m\",\"user\":\"$id\"}""#;
    let script = format!("id=$({turn} | grep -o 'call_[0-9]'); {turn}");
    project.run("", &script, 0);
    let before = project.files();
    project.run("--record all --drop-unused", &script, 0);
    assert!(project.files() == before && project.count() == 4);
}

#[test]
fn repeats_keep_their_order_and_a_failed_run_replaces_nothing() {
    let project = Project::counting();
    project.run("", "ask a; ask a; ask a", 0);
    assert_eq!(project.run("", "ask a; ask a; ask a; ask a", 0).answer(), "Answer 1Answer 2Answer 3Answer 3");
    project.run("--record all", "ask a; false", 1);
    assert_eq!(project.run("", "ask a; ask a", 0).answer(), "Answer 1Answer 2");
    project.run("--record all", "ask a", 0);
    assert_eq!(project.run("", "ask a; ask a", 0).answer(), "Answer 5Answer 5");
}

#[test]
fn a_file_is_replayed_however_it_was_saved_and_an_edit_is_named() {
    let project = Project::counting();
    let live = project.run("", "ask hello", 0);
    let (path, file) = project.files().pop_first().unwrap();
    let replay = |bytes: Vec<u8>, code| {
        fs::write(&path, bytes).unwrap();
        project.run("", "ask hello", code)
    };
    let utf16 = [0xff, 0xfe].into_iter().chain(file.encode_utf16().flat_map(u16::to_le_bytes)).collect();
    for bytes in [file.replace('\n', "\r\n").into(), format!("\u{feff}{}", file.trim_end()).into(), utf16] {
        let ran = replay(bytes, 0);
        assert!(ran.out == live.out && !ran.said.contains("edited"), "{}", ran.said);
    }
    let ran = replay(file.replace(r#""wer ""#, r#""wering ""#).into(), 0);
    assert!(ran.answer() == "Answering 1" && ran.said.contains("was edited, and is replayed"));
    let ran = replay(file.replace("Answer 1", "Changed").into(), 0);
    assert!(ran.answer() == "Answer 1" && ran.said.contains("only in its comments"));
    assert!(replay(format!("<<<<<<< HEAD\n{file}").into(), 1).said.contains("merge conflict"));
    assert!(replay(file.replace("status =", "state =").into(), 1).said.contains("unknown field `state`"));
    assert_eq!(project.count(), 1);
    project.run("--record all", "ask hello", 0);
    assert_eq!(project.files().len(), 1);
}

#[test]
fn a_binary_body_lies_beside_its_file_and_goes_with_it_only_after_a_successful_run() {
    let project = Project::new(|_, head, _| match head.contains("/zipped") {
        true => message("HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n", gzip("plain words")),
        false => ok(noise(1, 5000)),
    });
    let zipped = "curl -s --compressed $OLLAMA_HOST/zipped";
    project.run("", &format!("curl -so live $OLLAMA_HOST/sound; {zipped}"), 0);
    let ran = project.run("--record none", &format!("curl -so again $OLLAMA_HOST/sound; {zipped}"), 0);
    assert!(fs::read(project.home.path("again")).unwrap() == noise(1, 5000) && ran.out == "plain words");
    assert!(project.files().len() == 4 && occurrences(&project.home.path("rec"), "plain words") == 2);

    let (path, file) = project.files().into_iter().find(|(_, file)| file.contains("file = ")).unwrap();
    fs::write(&path, file.replace("file = '", "file = '../")).unwrap();
    assert!(project.run("", zipped, 1).said.contains("in the same folder"));
    fs::write(&path, file).unwrap();

    project.run("--drop-unused", &format!("{zipped}; false"), 1);
    project.run("--drop-unused", "true", 0);
    assert_eq!(project.files().len(), 4);
    assert!(project.run("--drop-unused", zipped, 0).said.contains("dropped rec/get-sound-"));
    assert_eq!(project.files().len(), 2);
}

#[test]
fn a_secret_stops_its_file_even_when_a_stream_splits_it() {
    let key = key("ghp_", 9, 36);
    let halves = [key[..20].to_owned(), key[20..].to_owned()];
    let project = Project::new(move |number, _, body| match body.contains("tell") {
        true => stream(number, &[&halves[0], &halves[1]]),
        false => stream(number, &["Fine"]),
    });
    let mut said = String::new();
    for (prompt, place) in [(key.as_str(), "request"), ("tell", "answer")] {
        said = project.run("", &format!("ask {prompt}"), 1).said;
        assert!(
            said.contains(&format!("its {place} holds a secret: github-pat")) && !said.contains(&key[8..]),
            "{said}"
        );
    }
    fs::write(project.home.path(".env"), "DB_PASSWORD=open-sesame").unwrap();
    assert!(project.run("--secrets-from .env", "ask open-sesame", 1).said.contains("DB_PASSWORD"));
    assert!(project.files().is_empty());

    let advice = &said[said.find("not-secret").unwrap()..said.find(" to rec/settings.toml").unwrap()];
    fs::create_dir(project.home.path("rec")).unwrap();
    fs::write(project.home.path("rec/settings.toml"), advice).unwrap();
    project.run("", "ask tell", 0);

    project.home.play("", &[Script::of(post("/x", &key), ok(""))]);
    assert!(project.home.fails("export --format recordings out", 1).contains("github-pat"));
    assert!(!project.home.path("out").exists());
}

#[test]
fn a_login_is_safe_to_commit_replays_and_is_sent_after_all_when_a_new_request_needs_it() {
    let project = Project::new(|_, head, body| {
        if head.starts_with("POST /oauth/token") && body.contains("client_secret=real-secret") {
            let cookie = "HTTP/1.1 200 OK\r\nSet-Cookie: csrf=real1cookie; Path=/\r\n";
            return message(cookie, r#"{"access_token": "real1token", "expires_in": 60}"#);
        }
        let is_known =
            head.contains("Bearer real1token") && head.contains("csrf=real1cookie") && body == "echo=real1cookie";
        if is_known { ok("welcome, holder of real1token") } else { message("HTTP/1.1 401 No\r\n", "") }
    });
    let login = r#"token=$(curl -sc jar $OLLAMA_HOST/oauth/token -d "grant_type=client_credentials&client_secret=$SECRET" | cut -d'"' -f4)
        get() { curl -sfb jar -H "Authorization: Bearer $token" -d "echo=$(grep csrf jar | cut -f7)" $OLLAMA_HOST/$1; }"#;
    let run = |flags, secret, rest: &str| project.run(flags, &format!("SECRET={secret}; {login}; {rest}"), 0);
    assert_eq!(run("", "real-secret", "get first").out, "welcome, holder of real1token");
    assert!(run("--record none", "unset-in-ci", "get first").out.starts_with("welcome, holder of stand-in-"));
    assert_eq!(project.count(), 2);

    assert!(run("", "real-secret", "get first; get second; get third").said.contains("was also sent to its server"));
    assert_eq!(project.count(), 5);
    run("--record none", "unset-in-ci", "get third; get second");
    let before = project.files();
    run("--record all", "real-secret", "get first; get second; get third");
    assert!(project.files() == before && occurrences(&project.home.path("rec"), "real") == 0, "{before:#?}");
}

#[test]
fn a_second_key_is_recorded_apart_and_its_replay_is_not_silent() {
    let project = Project::counting();
    let with = |key: &str| format!("curl -s -H 'Authorization: Bearer {key}' $OLLAMA_HOST/me; ");
    project.run("", &with("one"), 0);
    assert!(!project.run("", &with("two"), 0).said.contains("masked"));
    assert_eq!(project.run("", &(with("one") + &with("two")), 0).answer(), "Answer 1Answer 2");
    assert!(project.run("--record none", &with("two"), 0).said.contains("may differ only in a masked value"));
}

#[test]
fn settings_in_the_folder_apply_to_recording_and_to_replay() {
    let project = Project::new(|number, _, _| stream(number, &["Same"]));
    fs::create_dir(project.home.path("rec")).unwrap();
    let settings = project.home.path("rec/settings.toml");
    fs::write(&settings, "\u{feff}ignore-pattern = ['\\d\\d:\\d\\d']\r\n").unwrap();
    project.run("", "ask 'At 10:15 then'", 0);
    let before = project.files();
    assert!(before.keys().any(|path| path.to_string_lossy().contains("chat-at-then-")));
    project.run("--record all", "ask 'At 11:20 then'", 0);
    assert!(project.files() == before);
    let mut replay = project.home.command("run --replay rec -- sh -c");
    assert_eq!(Ran::of(replay.arg(format!("{ASK}; ask 'At 23:59 then'"))).answer(), "Same");
    fs::write(&settings, "ignor = ['seed']").unwrap();
    assert!(project.run("", "true", 2).said.contains("unknown field `ignor`"));
}

#[test]
fn parallel_runs_record_a_request_once_and_all_get_that_answer() {
    let project = Project::new(|number, _, _| {
        std::thread::sleep(Duration::from_millis(300));
        stream(number, &[&number.to_string()])
    });
    let answers = std::thread::scope(|scope| {
        [0; 4].map(|_| scope.spawn(|| project.run("", "ask hello", 0).answer())).map(|worker| worker.join().unwrap())
    });
    assert!(answers == ["1"; 4] && project.count() == 1 && project.files().len() == 1, "{answers:?}");
}

#[test]
fn what_no_server_answered_is_not_recorded_and_a_cut_answer_stays_cut() {
    let (_socket, closed) = closed_port();
    let dead = Project { upstream: closed, ..Project::counting() };
    assert!(dead.run("", "ask hello", 1).said.contains("cannot be recorded") && dead.files().is_empty());

    let project = Project::new(|number, _, _| stream(number, &["Half"]).strip_suffix(b"0\r\n\r\n").unwrap().into());
    const CURL_PARTIAL_FILE: i32 = 18;
    assert!(project.run("", "ask hello", CURL_PARTIAL_FILE).said.contains("(cut off) to POST /api/chat was not kept"));
    assert!(project.files().is_empty() && project.run("", "! ask hello", 0).said.contains(".toml (cut off)"));
    assert_eq!(project.run("--record none", "ask hello", CURL_PARTIAL_FILE).answer(), "Half");
}

#[test]
fn an_answer_that_its_client_left_is_kept_only_if_the_run_succeeds() {
    let endless = origin(|mut wire| {
        wire.message();
        wire.send(format!("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n{}", chunk("first\n")));
        let _ = wire.rest();
    });
    let project = Project { upstream: endless, ..Project::counting() };
    let leave = "curl -sN $OLLAMA_HOST/events >got & until test -s got; do sleep 0.05; done; kill $!; rm got";
    project.run("", &format!("{leave}; false"), 1);
    assert!(project.files().is_empty());
    assert!(project.run("", leave, 0).said.contains("(its client left after"));
}

#[test]
fn a_request_that_is_still_unanswered_at_the_end_fails_the_run() {
    let home = Home::new();
    let heard = home.path("heard");
    let silent = origin(move |mut wire| {
        wire.message();
        fs::write(&heard, "").unwrap();
        drop(wire.rest());
    });
    let project = Project { upstream: silent, home, ..Project::counting() };
    let said = project
        .run("", "curl -sm 20 $OLLAMA_HOST/slow >/dev/null 2>&1 & until test -e heard; do sleep 0.05; done", 1)
        .said;
    assert!(said.contains("GET /slow was not recorded") && project.files().is_empty(), "{said}");
}

#[test]
fn another_server_on_this_machine_is_recorded_only_once_it_is_named() {
    let project = Project::counting();
    let other = echo_origin();
    let script = format!("curl -s http://{other}/things -d hello");
    assert!(project.run("", &script, 0).said.contains(&format!("add servers = [\"{other}\"]")));
    fs::create_dir(project.home.path("rec")).unwrap();
    fs::write(project.home.path("rec/settings.toml"), format!("servers = [\"{other}\"]")).unwrap();
    project.run("", &script, 0);
    assert!(project.run("--record none", &script, 0).said.contains("replayed 1 answer;"));
}

#[test]
fn a_ledger_is_not_taken_for_a_folder_nor_the_flags_of_one_for_the_other() {
    let home = Home::new();
    home.play("", &[Script::of(post("/", ""), ok(""))]);
    assert!(home.fails("run --recordings ledger -- true", 2).contains("export --format recordings"));
    home.fails("run --replay ledger --record all -- true", 2);
    home.text("export --format recordings rec");
    home.fails("export --format recordings rec", 2);
    assert!(home.fails("run --recordings rec --digest-only /api -- true", 2).contains("--digest-only is for a ledger"));
    home.fails("replay rec --listen :0 --model m", 2);
}

#[test]
fn other_probabilities_are_another_answer() {
    let answer = |number| json!({"message": {"content": "yes"}, "logprobs": [{"logprob": number}], "done": true});
    let project = Project::new(move |number, _, _| ok(answer(number).to_string()));
    project.run("", "ask hello", 0);
    assert!(project.run("--record all", "ask hello", 0).said.contains("1 recorded,"));
}

#[test]
fn a_named_field_of_a_model_call_and_a_password_of_digits_are_masked() {
    let project = Project::counting();
    let send = |path: &str, body: &str| format!("curl -s $OLLAMA_HOST{path} -d '{body}'");
    let script =
        [send("/api/chat", r#"{"model":"m","tenant":"acme-corp"}"#), send("/login", r#"{"password":83920174}"#)];
    project.run("--mask tenant", &script.join("; "), 0);
    let files = project.files();
    assert!(files.len() == 2 && files.values().all(|text| !text.contains("acme-corp") && !text.contains("83920174")));
    project.run("--mask tenant --record none", &script.join("; "), 0);
}

#[test]
fn a_client_that_timed_out_does_so_again_whether_or_not_its_server_ever_answered() {
    const CURL_TIMEOUT: i32 = 28;
    let late = Project::new(|_, _, _| {
        std::thread::sleep(Duration::from_millis(1500));
        ok("late")
    });
    let never = Project { upstream: origin(|mut wire| drop(wire.rest())), ..Project::counting() };
    for project in [&late, &never] {
        let script = format!("curl -sm 0.5 $OLLAMA_HOST/slow || test $? = {CURL_TIMEOUT}");
        assert!(project.run("", &script, 0).said.contains("(its client left after"));
        project.run("--record none", "curl -sm 0.5 $OLLAMA_HOST/slow", CURL_TIMEOUT);
    }
    assert_eq!(late.run("--record none", "curl -s $OLLAMA_HOST/slow", 0).out, "late");
}

#[test]
fn an_error_is_kept_only_by_a_run_that_passes() {
    let project = Project::new(|_, head, _| match head.contains("good") {
        true => ok("fine"),
        false => message("HTTP/1.1 401 Unauthorized", "bad key"),
    });
    let ask = |key: &str| format!("curl -sf $OLLAMA_HOST/v1/models -H 'Authorization: {key}'");
    assert!(project.run("", &ask("expired"), 22).said.contains("(status 401) to GET /v1/models was not kept"));
    assert!(project.files().is_empty() && project.run("", &ask("good"), 0).out == "fine");
    let before = project.files();
    project.run("--record all", &ask("expired"), 22);
    assert!(project.files() == before);
    let with_fallback = format!("! {}", ask("expired"));
    assert!(project.run("--record all", &with_fallback, 0).said.contains("would replace a good one"));
    assert!(project.files() == before);
    fs::remove_dir_all(project.home.path("rec")).unwrap();
    assert!(project.run("", &with_fallback, 0).said.contains(".toml (status 401)"));
}

#[test]
fn a_changed_prompt_with_the_same_answer_changes_only_the_prompts_lines() {
    let project = Project::new(|number, _, _| stream(number, &["Sa", "me"]));
    project.run("", "ask 'Name a fish.'", 0);
    let (_, before) = project.files().pop_first().unwrap();
    project.run("--drop-unused", "ask 'Name one fish.'", 0);
    let [after] = &Vec::from_iter(project.files().into_values())[..] else { panic!() };
    let changed = after.lines().filter(|line| !before.contains(line) && !line.starts_with("written"));
    assert!(changed.map(|line| line.contains("Name one fish.")).eq([true; 2]), "{after}");
}
