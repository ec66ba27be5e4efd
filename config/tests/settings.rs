#![allow(clippy::unwrap_used)]

use std::time::Duration;

use tapstone_config::{Address, Headers, Listen, Policy, Retention, Settings, Sources, Upstream};

fn load(file: &[u8], environment: &[(&str, &str)], flags: &[(&str, &str)]) -> Result<Settings, String> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("tapstone.toml"), file).unwrap();
    let mut sources = Sources {
        flags: flags.iter().map(|&(key, value)| (key.into(), vec![value.into()])).collect(),
        environment: environment.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
        working_folder: folder.path().into(),
        config_folder: None,
        data_folder: Some("/data".into()),
    };
    sources.environment.insert("TAPSTONE_CONFIG".into(), "tapstone.toml".into());
    Settings::load(&sources).map_err(|error| error.to_string())
}

/// Returns the settings that result from a trusted project's file and the user's own file.
fn layered(project: &str, users: &str) -> Settings {
    let folders = [project, users].map(|file| {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("tapstone.toml"), file).unwrap();
        folder
    });
    let [working_folder, own] = folders.each_ref().map(|folder| folder.path().to_owned());
    let sources =
        Sources { working_folder, config_folder: Some(own.clone()), data_folder: Some(own), ..Sources::default() };
    tapstone_config::trust(&sources, true).unwrap();
    Settings::load(&sources).unwrap()
}

#[test]
fn a_project_adds_to_the_users_settings_and_weakens_none_of_their_privacy_rules() {
    let users = "session = 'mine'\nquiet = true\nmask = ['x-tenant']\ndigest_only = ['/patients']\nheaders = 'masked'\n\
                 keep_for = '7d'\nmax_body = 100\notlp_content = false\n[[retention]]\npath = '/notes'\nkeep = 'digest'";
    let project = "session = 'ours'\nmask = ['x-other']\ndigest_only = []\nheaders = 'exact'\nkeep_for = '1y'\nmax_body = 999\n\
                   otlp_content = true\nkeep_header = ['X_Tenant', 'x-trace']\n[[retention]]\nkeep = 'content'";
    let settings = layered(project, users);
    assert_eq!((settings.session.as_deref(), settings.quiet), (Some("ours"), true));
    assert_eq!(
        (settings.mask, settings.keep_headers),
        (vec!["x-other".into(), "x-tenant".into()], vec!["x-trace".into()])
    );
    assert_eq!((settings.headers, settings.max_body, settings.otlp_content), (Headers::Masked, 100, false));
    assert_eq!(settings.keep_for, Some(Duration::from_secs(7 * 24 * 3600)));
    let rules: Vec<_> = settings.retention.iter().map(|rule| (&*rule.path, rule.keeps_content)).collect();
    assert_eq!(rules, [("/patients", false), ("/notes", false), ("", true)]);
    assert_eq!(layered("headers = 'names'", users).headers, Headers::Names);
}

#[test]
fn a_flag_beats_a_variable_which_beats_the_file() {
    let file = b"max_stall = '1s'\nmax-body = 3\npolicy = 'fail-closed'\nmemory = '2 MiB'";
    let environment = [("TAPSTONE_MAX_STALL", "2s"), ("TAPSTONE_MAX_BODY", "4KiB"), ("TAPSTONE_MEMORY", "")];
    let settings = load(file, &environment, &[("max_stall", "0")]).unwrap();
    assert_eq!((settings.max_stall, settings.max_body), (Duration::ZERO, 4096));
    assert_eq!((settings.policy, settings.memory, settings.seal_at), (Policy::FailClosed, 2 << 20, 64 << 20));
}

#[test]
fn a_path_in_the_file_starts_from_the_file() {
    let settings =
        load(b"ledger = 'evidence'\nca_dir = '~/ca'", &[("HOME", "/me"), ("USERPROFILE", "/me")], &[]).unwrap();
    assert_eq!(settings.ledger, settings.files[0].with_file_name("evidence"));
    assert_eq!(settings.ca_dir.unwrap().to_str(), Some("/me/ca"));
}

#[test]
fn a_mistake_is_named_with_its_file_its_key_and_its_fix() {
    for (file, expected) in [
        ("polcy = 'fail-open'", "polcy: unknown key; did you mean policy?"),
        ("policy = 'fail-close'", "policy: \"fail-close\" is not known; did you mean fail-closed?"),
        ("[serve]\nlisten = ':1'", "serve: unknown key; remove the [serve] line"),
        ("max_stall = 250", "max_stall: \"250\" is not a duration"),
        ("memory = 5", "memory: \"5\" is not between"),
        ("listen = ['a']", "listen: write it as"),
        ("[[retention]]\nhots = 'a'", "retention rule 1: unknown key \"hots\"; did you mean host?"),
        ("policy = fail-open", "TOML parse error at line 1"),
        ("quiet = \u{0}", "it is not UTF-8 text"),
    ] {
        let error = load(file.as_bytes(), &[], &[("policy", "fail-open")]).unwrap_err();
        assert!(error.contains(&format!("tapstone.toml: {expected}")), "{error}");
    }
    assert!(load(b"", &[("TAPSTONE_QUIET", "maybe")], &[]).unwrap_err().starts_with("TAPSTONE_QUIET: "));
    let warnings = load(b"", &[("TAPSTONE_POLCY", "x"), ("TAPSTONE_BIN", "x")], &[]).unwrap().warnings;
    assert_eq!(warnings, ["TAPSTONE_POLCY is not a setting; did you mean TAPSTONE_POLICY?"]);
}

#[test]
fn the_file_reads_the_same_however_an_editor_saved_it() {
    let text = "session = 'café'\r\n[[retention]]\r\npath = 'files'\r\nkeep = 'Digest'\r\n";
    let utf16: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.as_bytes(), format!("\u{feff}{text}").as_bytes(), &utf16] {
        let settings = load(bytes, &[], &[]).unwrap();
        assert_eq!(settings.session.as_deref(), Some("café"));
        assert_eq!(settings.retention, [Retention { host: "*".into(), path: "/files".into(), keeps_content: false }]);
    }
}

#[test]
fn addresses_are_read_as_ollama_reads_them() {
    for (typed, meant) in [
        ("", "http://127.0.0.1:11434"),
        ("0.0.0.0", "http://127.0.0.1:11434"),
        (":11434", "http://127.0.0.1:11434"),
        ("LocalHost", "http://localhost:11434"),
        ("21434", "http://127.0.0.1:21434"),
        (" \"http://127.0.0.1:21434/\" ", "http://127.0.0.1:21434"),
        ("http://127.0.0.1", "http://127.0.0.1"),
        ("HTTPS://example.com", "https://example.com"),
        ("'127.0.0.1:21434/app/a/'", "http://127.0.0.1:21434/app/a"),
        ("[::1]:21434", "http://[::1]:21434"),
        ("::1", "http://[::1]:11434"),
        ("[::]", "http://[::1]:11434"),
    ] {
        assert_eq!(typed.parse::<Address>().unwrap().to_string(), meant);
    }
    for typed in ["127.0.0.1:99999", "http://u:hunter2@h:1", "u:hunter2/x@h", "h/?key=hunter2", "ftp://h", "a b", "h:0"]
    {
        assert!(!typed.parse::<Address>().unwrap_err().contains("hunter2"));
    }
    for (typed, meant) in [("8080", "127.0.0.1:8080"), ("localhost", "127.0.0.1:11435"), ("http://[::1]:0/", "[::1]:0")]
    {
        assert_eq!(typed.parse::<Listen>().unwrap().0.to_string(), meant);
    }
    let named: Upstream = "/openai = https://api.openai.com/v1".parse().unwrap();
    assert_eq!((named.name.as_deref(), &*named.address.prefix), (Some("openai"), "/v1"));
}
