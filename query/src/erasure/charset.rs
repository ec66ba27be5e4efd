//! Looking for texts in a body that is not UTF-8, which the viewer shows all the same.

use encoding_rs::{Decoder, Encoding, UTF_8};
use tapstone_adapters::http::{Head, charset_in};

use super::scan::{Needles, Scan};

/// A search of a body as its byte order mark or its declared charset has it.
pub(super) struct CharsetScan<'a> {
    decoder: Decoder,
    scan: Scan<'a>,
}

impl<'a> CharsetScan<'a> {
    pub fn new(needles: &'a Needles, head: Head<'_>) -> Self {
        let content_type = head.values("content-type").next().unwrap_or_default();
        let content_type = String::from_utf8_lossy(content_type).to_ascii_lowercase();
        let declared = charset_in(&content_type).and_then(|label| Encoding::for_label_no_replacement(label.as_bytes()));
        Self { decoder: declared.unwrap_or(UTF_8).new_decoder(), scan: needles.scan() }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        let mut text = String::with_capacity(self.decoder.max_utf8_buffer_length(bytes.len()).unwrap_or(0));
        let _ = self.decoder.decode_to_string(bytes, &mut text, false);
        // The bytes themselves are searched elsewhere.
        if self.decoder.encoding() != UTF_8 {
            self.scan.push(text.as_bytes());
        }
    }

    pub fn finish(self) -> bool {
        self.scan.finish()
    }
}
