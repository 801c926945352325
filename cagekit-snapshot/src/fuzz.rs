//! What must hold of a manifest for any input. `scripts/fuzz` looks for one where it does not.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use cagekit_link::archive::system_time;

use crate::manifest::{Content, Manifest, in_order};

/// Reads a manifest. One that is accepted survives a round trip, and unpacks inside its folder.
pub fn manifest(bytes: &[u8]) -> bool {
    let Some(manifest) = Manifest::decode(bytes) else { return false };
    assert_eq!(Manifest::decode(&manifest.encode()).as_ref(), Some(&manifest));
    system_time(manifest.created);
    let mut folders = vec![Path::new("")];
    for (path, entry) in in_order(&manifest.tree) {
        let path = Path::new(OsStr::from_bytes(path));
        assert!(path.components().all(|name| matches!(name, Component::Normal(_))), "{path:?}");
        assert!(path.parent().is_some_and(|parent| folders.contains(&parent)), "{path:?}");
        folders.extend((entry.content == Content::Folder).then_some(path));
        system_time(entry.modified);
    }
    true
}

#[test]
fn it_holds_for_the_seed() {
    assert!(manifest(&std::fs::read("../fuzz/seeds/manifest/tree").unwrap()));
}
