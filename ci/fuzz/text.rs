//! Any body can be walked, searched and masked. What is found lies within the body, and masked JSON is still JSON.

#![no_main]

use tapstone_adapters::{
    credentials::{Endpoint, Masker},
    secrets::Scanner,
    text::{Matcher, each_view, fold, fold_with_places, token_lists},
};

const TYPES: [&str; 4] = ["", "text/plain; charset=shift_jis", "multipart/form-data; boundary=B", "application/grpc"];

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let matcher = Matcher::new(&["a".into(), "\u{e9} b".into()]).expect("the texts are not blank");
    for content_type in TYPES {
        each_view(body, content_type, |view| {
            assert!(view.sources(0..view.bytes.len()).iter().all(|source| source.end <= body.len()));
            matcher.each_match(view, |_, place| assert!(!view.sources(place).is_empty()));
        });
    }
    assert_eq!(fold(body), fold_with_places(body).0.trim_end_matches(' '));
    assert!(token_lists(body).iter().all(|list| list.end <= body.len()));
    Scanner::default().find_in_part(body, false).mask(body);

    let masker = Masker::default();
    let is_json = |bytes: &[u8]| serde_json::from_slice::<serde_json::Value>(bytes).is_ok();
    for endpoint in [Endpoint::Other, Endpoint::Login, Endpoint::Model] {
        let masked = masker.body(body, endpoint);
        assert!(is_json(&masked) || !is_json(body) || !body.trim_ascii_start().starts_with(b"{"));
    }
    masker.command_line(body);
    masker.urls(body);
});
