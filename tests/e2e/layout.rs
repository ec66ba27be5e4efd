//! Dependencies between our crates point one way.

use std::{fs, path::Path};

/// Each crate may use only the crates named beside it, which all come before it.
const LAYERS: [(&str, &str); 14] = [
    ("core", ""),
    ("proxy", ""),
    ("config", ""),
    ("adapters", "core"),
    ("verify", "core"),
    ("store", "core verify"),
    ("recorder", "core proxy adapters store"),
    ("query", "core adapters store verify"),
    ("replay", "core adapters verify query"),
    ("provtrail", "core verify query"),
    ("export", "core adapters store verify query provtrail"),
    ("mcp", "core verify query provtrail export"),
    ("viewer", "core adapters store verify query export"),
    ("formal", "core store verify"),
];

fn manifest(folder: &str) -> toml::Table {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder).join("Cargo.toml")).unwrap().parse().unwrap()
}

#[test]
fn verify_depends_on_core_alone_and_no_crate_reaches_upwards() {
    assert_eq!(manifest("")["workspace"]["members"].as_array().unwrap().len(), LAYERS.len());
    for (folder, allowed) in LAYERS {
        let manifest = manifest(folder);
        assert!(!manifest.contains_key("build-dependencies"));
        assert!(!manifest.get("target").is_some_and(|by_system| by_system.to_string().contains("tapstone-")));
        for ours in
            manifest["dependencies"].as_table().unwrap().keys().filter_map(|name| name.strip_prefix("tapstone-"))
        {
            assert!(allowed.split(' ').any(|name| name == ours), "{folder} may not use {ours}");
        }
    }
}
