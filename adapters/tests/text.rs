//! The limits of the walk over a body.

#![allow(clippy::unwrap_used)]

use std::io::Write;

use base64::{Engine, prelude::BASE64_STANDARD};
use tapstone_adapters::text::{Extent, Matcher, TextExtractor, Unread, each_view};

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn files_are_opened_four_deep_and_a_deeper_one_is_said_to_be_unread() {
    let matcher = Matcher::new(&["kestrel".into()]).unwrap();
    let nested = |depth| (0..depth).fold("Kestrel ".repeat(50).into_bytes(), |inner, _| gzip(&inner));
    assert!(matcher.is_in(&nested(4)));
    assert_eq!(each_view(&nested(4), "", |_| {}).extent, Extent::Whole);
    assert_eq!(each_view(&nested(5), "", |_| {}).extent, Extent::Opaque(Unread::TooDeep(4)));
}

#[test]
fn a_file_that_unpacks_past_the_limit_is_read_only_so_far() {
    let picture = [&b"\x89PNG"[..], &vec![0; 1 << 20]].concat();
    let mut largest = 0;
    let coverage = each_view(&gzip(&picture).repeat(200), "", |view| largest = largest.max(view.bytes.len()));
    assert_eq!((largest, coverage.extent.unread()), (128 << 20, Some(&Unread::TooLarge(128 << 20))));
}

#[test]
fn a_text_is_found_across_the_windows_of_a_large_body() {
    let matcher = Matcher::exact(&["kestrel-4417".into()]).unwrap();
    let mut is_found = false;
    let mut texts = TextExtractor::new("", |view| is_found |= matcher.is_in_view(view));
    texts.push(&vec![b' '; (64 << 20) - 3]);
    texts.push(b"kestrel");
    texts.push(b"-4417");
    assert_eq!((texts.finish().extent, is_found), (Extent::Whole, true));
}

#[test]
fn quoted_base64_that_only_starts_like_text_leaves_a_prompt_read_but_a_declared_file_does_not() {
    let data = BASE64_STANDARD
        .encode([&b"a header that is long enough to be taken for the text of a file"[..], b"\0\xff"].concat());
    let extent = |json: String| each_view(json.as_bytes(), "", |_| {}).extent;
    assert_eq!(extent(format!(r#"{{"prompt":"const KEY = \"{data}\";"}}"#)), Extent::Whole);
    assert_eq!(extent(format!(r#"{{"file":"data:text/plain;base64,{data}"}}"#)), Extent::Partial(Unread::Binary));
}
