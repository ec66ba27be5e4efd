//! The parsers of format 3 take any bytes. The input is a line without its end, a zero byte, and a detail block.

#![no_main]

use tapstone_core::{Derivation, Id, Line, block::Block, canonical};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut parts = input.splitn(2, |&byte| byte == 0);
    let (start, block) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    if let Some(parsed) = Block::read(block) {
        assert_eq!(parsed.artifacts(Id::of(block)).len(), parsed.rows.len());
    }
    let mut bytes = [start, br#","seq":1,"prev_hash":null"#].concat();
    bytes.extend(format!(",\"record_hash\":\"{}\"}}\n", Id::of(&bytes)).into_bytes());
    let Ok(mut line) = Line::read(&bytes) else { return };
    let _ = line.attach(block);
    // Whatever verifies can be exported.
    let mut derivation = Derivation::default();
    for record in &line.records {
        let _ = record.typed();
        canonical::check(&derivation.next(record).unwrap().facts).unwrap();
    }
});
