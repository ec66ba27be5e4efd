//! The verifier, the index and recovery take any files. The input is a segment, `PACK:`, and a pack.

#![no_main]

use std::fs;

use serde_json::{Value, json};
use tapstone_analysis::{Direction, EntryCursor, Filter, Reader};
use tapstone_core::{Id, canonical, envelope::Kind};

/// Makes a mutated line's hashes right again, so that it gets past them.
fn rehash(line: &[u8], previous: &mut Value) -> Option<Vec<u8>> {
    let Some((start, _)) =
        str::from_utf8(line).ok()?.rsplit_once(r#","prev_hash":"#).filter(|_| line.starts_with(b"{\"time"))
    else {
        return rehash_old(line, previous);
    };
    let hashed = format!(r#"{start},"prev_hash":{previous}"#);
    *previous = json!(Id::of(hashed.as_bytes()));
    Some(format!("{hashed},\"record_hash\":{previous}}}\n").into_bytes())
}

fn rehash_old(line: &[u8], previous: &mut Value) -> Option<Vec<u8>> {
    let mut line: Value = serde_json::from_slice(line).ok()?;
    let facts = canonical::encode(line.pointer("/extra/facts")?).ok()?;
    let id = json!(Id::of(&facts));
    let record = line.pointer_mut("/extra/artifacts")?.as_array_mut()?.last_mut()?.as_object_mut()?;
    record.extend([("content_identity".into(), id.clone()), ("byte_count".into(), facts.len().into())]);
    *line.pointer_mut("/extra/event/core/outputs")?.as_array_mut()?.last_mut()? = id.clone();
    let core = canonical::encode(line.pointer("/extra/event/core")?).ok()?;
    line["extra"]["event"]["event_identity"] = json!(Kind::EVENT.identity(core.trim_ascii_end()));
    (line["content_hash"], line["prev_hash"]) = (id, previous.clone());
    line.as_object_mut()?.retain(|key, _| key != "id" && key != "record_hash");
    let hash = Id::of(canonical::encode(&line).ok()?.trim_ascii_end());
    *previous = json!(hash);
    (line["id"], line["record_hash"]) = (format!("ev_{}", &hash.hex()[..16]).into(), json!(hash));
    canonical::encode(&line).ok()
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (lines, pack) = input.split_at(input.windows(5).position(|bytes| bytes == b"PACK:").unwrap_or(input.len()));
    let pack = pack.get(5..).unwrap_or_default();
    let mut previous = Value::Null;
    let fixed = |line: &[u8]| rehash(line, &mut previous).unwrap_or_else(|| line.to_vec());
    let segment: Vec<u8> = lines.split_inclusive(|&byte| byte == b'\n').flat_map(fixed).collect();

    let folder = tempfile::tempdir().unwrap();
    let root = folder.path();
    let run = "0123456789abcdef";
    let ledger = tapstone_store::Ledger::create(root).unwrap();
    let sealed = if pack.starts_with(b"\x28") { format!("{}.tar.zst", Id::of(pack).hex()) } else { "tar".into() };
    fs::write(root.join("events/0000000000000001.jsonl"), segment).unwrap();
    fs::write(root.join(format!("packs/{run}-00000001.{sealed}")), pack).unwrap();
    if input.len().is_multiple_of(2) {
        fs::write(root.join("runs").join(run), "").unwrap();
    }

    let was_sound = tapstone_verify::verify_ledger(root, &Default::default()).unwrap().ok;
    let _ = Reader::open(root, drop).and_then(|mut reader| {
        let everything = Filter::default();
        let mut entries = EntryCursor::new(&everything);
        while let Some(entry) = entries.next(&mut reader)? {
            let detail = reader.outline(&entry)?;
            let _ = reader.call(&detail);
            let _ = reader.write_message(&detail, Direction::Response, true, &mut std::io::sink());
        }
        Ok(())
    });
    if input.len().is_multiple_of(8) && tapstone_store::compact(&ledger).is_ok() && was_sound {
        assert!(tapstone_verify::verify_ledger(root, &Default::default()).unwrap().ok);
    }
});
