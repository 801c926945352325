//! The properties that decoding a manifest must have for any input. `scripts/fuzz` searches for an
//! input that breaks them.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use cagekit_link::archive::system_time;

use crate::manifest::{Content, Manifest, in_unpack_order};

/// Decodes a manifest, and returns whether it was accepted. An accepted manifest must survive a
/// round trip, and must unpack inside its folder.
pub fn manifest(bytes: &[u8]) -> bool {
    let Some(manifest) = Manifest::decode(bytes) else { return false };
    assert_eq!(Manifest::decode(&manifest.encode()).as_ref(), Some(&manifest));
    system_time(manifest.created);

    let mut folders = vec![Path::new("")];
    for (path, entry) in in_unpack_order(&manifest.tree) {
        let path = Path::new(OsStr::from_bytes(path));
        assert!(path.components().all(|name| matches!(name, Component::Normal(_))), "{path:?}");
        assert!(path.parent().is_some_and(|parent| folders.contains(&parent)), "{path:?}");
        if entry.content == Content::Folder {
            folders.push(path);
        }
        system_time(entry.modified);
    }
    true
}

#[test]
fn the_seed_manifest_is_accepted() {
    assert!(manifest(&std::fs::read("../fuzz/seeds/manifest/tree").unwrap()));
}
