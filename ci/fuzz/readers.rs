//! The readers take any bytes, as any API's request and answer, under any coding.

#![no_main]

use tapstone_adapters::{
    http::{coding::Coding, framing, websocket},
    model::{Api, Body, Bytes, Depth, Kept},
};

const PATHS: [&str; 10] = [
    "/api/chat",
    "/api/generate",
    "/api/embed",
    "/api/pull",
    "/v1/chat/completions",
    "/v1/completions",
    "/v1/responses",
    "/v1/embeddings",
    "/v1/messages",
    "/v1beta/models/m:streamGenerateContent",
];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let codings: &[Coding] = match input {
        [0x1f, ..] => &[Coding::Gzip],
        [0x28, ..] => &[Coding::Zstd],
        [0x1b, ..] => &[Coding::Brotli],
        _ => &[],
    };
    for path in PATHS {
        for (depth, in_memory) in [(Depth::Facts, true), (Depth::Facts, false), (Depth::Everything, true)] {
            let bytes = || if in_memory { Bytes::Memory(input) } else { Bytes::Stream(Box::new(input)) };
            let body = || Some(Body { bytes: bytes(), codings });
            let kept = Kept { path, status: Some(200), request: body(), response: body() };
            let _ = Api::find("POST", path).unwrap().read(kept, depth).map(|call| call.problem());
        }
    }
    let mut socket = websocket::Decoder::default();
socket.feed(input);
while let Ok(Some(_)) = socket.next_message() {}
let _ = framing::rebuild(b"head", &mut &*input, Some(input), &mut std::io::sink());
});
