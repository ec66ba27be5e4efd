//! HTTP/1 framing gives the same result however its input is split, and masking takes any head.

#![no_main]

#[path = "../../proxy/relay/tests/frame/mod.rs"]
mod frame;

use tapstone_adapters::{credentials::Masker, http::Head};
use tapstone_relay::Direction;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    for direction in [Direction::Request, Direction::Response] {
        let whole = frame::frame(input, direction, || input.len());
        let mut sizes = input.iter().cycle().map(|byte| usize::from(byte % 19) + 1);
        assert_eq!(frame::frame(input, direction, || sizes.next().unwrap_or(1)), whole);
        assert_eq!(frame::frame(input, direction, || 1), whole);
    }
    let mut masked = Vec::new();
    Masker::default().head(input, &mut masked);
    let _ = (Head(&masked).status(), Head(&masked).path_and_query(), Head(&masked).fields().count());
});
