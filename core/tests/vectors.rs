//! The PROVENANCE v1 vectors, and lines against a general JSON parser.
#![allow(clippy::unwrap_used)]

use proptest::{prelude::*, test_runner::RngSeed};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tapstone_core::{
    block::BlockBuilder,
    envelope::{self, Core, Kind},
    event::{ModelCall, Typed},
    portable::{Disclosure, GitAnchor, Offer, Package, Receipt, RedactionSpec, Signature, Transfer, TransferSignature},
    provenance::{ArtifactRecord, Custody, Event, Manifest},
    *,
};

fn file(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/../tests/vectors/provenance/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn cases(name: &str, list: &str, count: usize) -> Vec<Value> {
    let all: Value = serde_json::from_slice(&file(name)).unwrap();
    let cases = all.pointer(list).unwrap().as_array().unwrap().clone();
    assert_eq!(cases.len(), count);
    cases
}

fn text<'a>(case: &'a Value, key: &str) -> &'a str {
    case[key].as_str().unwrap()
}

#[test]
fn values_encode_to_their_canonical_bytes() {
    for case in cases("canonical.json", "/encode", 18) {
        let bytes = canonical::encode(&serde_json::from_str::<Value>(text(&case, "input")).unwrap()).unwrap();
        assert_eq!(const_hex::encode(&bytes), text(&case, "canonical_hex"), "{case}");
        assert_eq!(Id::of(&bytes).to_string(), text(&case, "sha256"));
    }
}

#[test]
fn values_with_no_canonical_form_are_refused() {
    for case in cases("canonical.json", "/unencodable", 7) {
        let parsed = serde_json::from_str::<Value>(text(&case, "input"));
        assert!(parsed.ok().and_then(|value| canonical::encode(&value).ok()).is_none(), "{case}");
    }
}

#[test]
fn bytes_that_are_not_canonical_are_refused() {
    for case in cases("canonical.json", "/reject", 38) {
        assert!(canonical::check(&const_hex::decode(text(&case, "hex")).unwrap()).is_err(), "{case}");
    }
    assert!(matches!(canonical::check(&[b'['; 100_000]), Err(canonical::Error::TooDeep)));
}

#[test]
fn timestamps_are_judged_as_the_reference_does() {
    for case in cases("canonical.json", "/timestamps", 20) {
        assert_eq!(Micros::parse(text(&case, "text")).is_some(), case["valid"], "{case}");
    }
}

/// Returns the identity of the record in `bytes` and its file written again, or `None` if `domain` is not `T`'s.
fn reseal<T: Core>(domain: &str, bytes: &[u8]) -> Option<(Id, Vec<u8>)> {
    if domain != T::KIND.domain {
        return None;
    }
    let (identity, core) = envelope::open::<T>(bytes).unwrap();
    Some((identity, envelope::seal(&core).unwrap().bytes))
}

#[test]
fn every_record_type_has_its_published_identity() {
    let types = [
        reseal::<ArtifactRecord>,
        reseal::<Event>,
        reseal::<Manifest>,
        reseal::<Custody>,
        reseal::<Package>,
        reseal::<Signature>,
        reseal::<GitAnchor>,
        reseal::<RedactionSpec>,
        reseal::<Disclosure>,
        reseal::<Offer>,
        reseal::<Transfer>,
        reseal::<Receipt>,
        reseal::<TransferSignature>,
    ];
    for case in cases("records.json", "", 13) {
        let bytes = case["file_text"].as_str().map_or_else(|| file(text(&case, "file")), Into::into);
        let (identity, resealed) = types.iter().find_map(|reseal| reseal(text(&case, "domain"), &bytes)).unwrap();
        assert_eq!(identity.to_string(), text(&case, "identity"));
        assert_eq!(resealed, bytes, "{case}");
    }
}

/// A custody record with any fields at all, so that a wrong one can be sealed.
#[derive(Serialize, Deserialize)]
struct UncheckedCustody(Map<String, Value>);

impl Core for UncheckedCustody {
    const KIND: Kind = Kind::CUSTODY;
}

#[test]
fn a_record_with_a_missing_or_extra_key_is_refused_even_when_resealed() {
    let custody = &cases("records.json", "", 13)[3];
    let (_, UncheckedCustody(fields)) = envelope::open(text(custody, "file_text").as_bytes()).unwrap();
    let mut fewer = fields.clone();
    let mut more = fields;
    fewer.remove("previous_custody");
    more.insert("note".into(), json!(1));
    for fields in [fewer, more] {
        assert!(envelope::open::<Custody>(&envelope::seal(&UncheckedCustody(fields)).unwrap().bytes).is_err());
    }
}

fn block() -> Vec<u8> {
    let mut block = BlockBuilder::new([1; 16]);
    block.add_inside(Id::of(b"in"), b"in");
    block.finish()
}

fn line(name: &str, count: u64) -> Vec<u8> {
    let call = ModelCall {
        model: Some(name.into()),
        input_tokens: Some(count),
        request_body: Some(Artifact::of(b"in")),
        ..ModelCall::default()
    };
    let event = call.entry(Moment { wall: Micros(1_798_217_390_000_100), mono: 5 });
    let context = Context { run: Some(Tag(1)), part: 1, block: Some(Artifact::of(&block())), ..Context::default() };
    let mut line = Vec::new();
    let previous = Anchor { seq: 6, record_hash: Id::of(b"six") };
    UnlinkedLine::new(vec![event.within(Tag(2), true)], context).link(Some(previous), &mut line);
    line
}

#[test]
fn any_changed_byte_spoils_a_line() {
    let good = line("smol", 3);
    for at in 0..good.len() {
        for flip in [0x01, 0x20, 0x80] {
            let mut bad = good.clone();
            bad[at] ^= flip;
            assert!(Line::read(&bad).is_err(), "byte {at} ^ {flip:#x}");
        }
    }
}

fn json_value() -> impl Strategy<Value = Value> {
    let string = || "[\\x00-\\x22\\\\a/\u{7f}é😀]{0,12}";
    let leaf = prop_oneof![Just(Value::Null), (-20..20).prop_map(Value::from), string().prop_map(Value::from)];
    leaf.prop_recursive(3, 16, 4, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((string(), inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

fn has_fraction(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_fraction),
        Value::Object(members) => members.values().any(has_fraction),
        other => other.is_f64(),
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 1000, failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_scanner_accepts_exactly_what_survives_a_round_trip(value in json_value(), at: prop::sample::Index, byte in 0..128u8) {
        let mut bytes = canonical::encode(&value).unwrap();
        *at.get_mut(&mut bytes) = byte;
        let again = serde_json::from_slice::<Value>(&bytes).ok().filter(|value| !has_fraction(value));
        let round_trips = again.is_some_and(|value| format!("{value}\n").as_bytes() == bytes);
        prop_assert_eq!(canonical::check(&bytes).is_ok(), round_trips);
    }

    #[test]
    fn a_line_is_json_that_ends_in_the_hash_of_its_start(name in "(?s).{0,40}|,\"seq\":1,|x{256}", count: u64) {
        let bytes = line(&name, count);
        let mut line = Line::read(&bytes).unwrap();
        let erased = Derivation::default().next(line.last()).unwrap();
        prop_assert_eq!(erased.event.inputs, [Id::of(&block())]);
        line.attach(&block()).unwrap();
        let call = ModelCall::read(line.last());
        prop_assert_eq!(call.model.as_deref(), (name.len() < 256).then_some(&*name));
        prop_assert_eq!(call.input_tokens, (count < 1 << 53).then_some(count));

        let derived = Derivation::default().next(line.last()).unwrap();
        prop_assert_eq!((derived.event.inputs, derived.event.outputs), (vec![Id::of(b"in")], vec![Id::of(&derived.facts)]));
        let facts: Value = canonical::decode(&derived.facts).unwrap();
        let value: Value = serde_json::from_slice(&bytes).unwrap();
        prop_assert_eq!(&facts["model"], &value["events"][0]["facts"]["model"]);
        prop_assert_eq!(&facts["record_hash"], &value["record_hash"]);
        prop_assert_eq!(line.anchor(), Anchor { seq: 7, record_hash: Id::of(&bytes[..bytes.len() - 90]) });
    }
}
