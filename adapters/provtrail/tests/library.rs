#![allow(clippy::unwrap_used)]

use std::fs;
#[cfg(unix)]
use std::os::unix::fs::symlink;
#[cfg(windows)]
use std::os::windows::fs::symlink_file as symlink;

use serde_json::json;
use tapstone_provtrail::{Content, Error, Ledger, Source};

#[test]
fn content_must_lie_in_its_root_once_links_are_followed() {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().join("root");
    let ledger = Ledger::new(folder.path().join("l.jsonl"));
    fs::create_dir(&root).unwrap();
    ["root/inside", "outside", "root-twin"].iter().for_each(|name| fs::write(folder.path().join(name), name).unwrap());
    symlink(std::path::Path::new("..").join("outside"), root.join("link")).unwrap();
    let add = |name: &str| {
        ledger.add(&Source {
            content: Some(Content::File(root.join(name))),
            content_root: Some(root.clone()),
            extra: json!({"score": 1e16, "tags": ["é"]}).as_object().cloned(),
            ..Source::default()
        })
    };
    for name in ["link", "../outside", "../root-twin"] {
        assert!(matches!(add(name), Err(Error::Rejected(_))), "{name}");
    }
    assert_eq!((ledger.head().unwrap(), add("inside").unwrap()["seq"].as_u64()), (None, Some(1)));
    assert!(ledger.verify(true, &[]).unwrap().ok);
}
