//! Dependencies between our crates point one way.

use std::{fs, path::Path};

/// Each crate may use only the crates named beside it, which all come before it.
const LAYERS: [(&str, &str); 17] = [
    ("core", ""),
    ("config", ""),
    ("verify", "core"),
    ("adapters", "core"),
    ("adapters/provtrail", "core verify"),
    ("store", "core verify"),
    ("store/ingest", "core verify adapters provtrail store"),
    ("analysis", "core verify adapters provtrail store"),
    ("export", "core verify adapters provtrail store analysis"),
    ("proxy/relay", ""),
    ("proxy/recorder", "core adapters store relay"),
    ("proxy/replay", "core verify adapters analysis relay"),
    ("proxy/supervisor", "core config adapters store analysis export relay recorder replay"),
    ("interfaces/hook", "core verify provtrail analysis"),
    ("interfaces/mcp", "core verify adapters provtrail ingest analysis export"),
    ("interfaces/viewer", "core verify adapters store ingest analysis export"),
    ("tests/formal", "core verify store"),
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
