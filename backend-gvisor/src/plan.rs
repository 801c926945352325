//! Decides what `runsc` sees: its own programs, its bundle, and the sandbox's root in a folder.

use std::collections::BTreeSet;
use std::path::Path;
use std::{fs, io};

use cagekit_core::policy::ResolvedPolicy;
use cagekit_core::text::shown;
use cagekit_core::{Error, Result};
use cagekit_guest::wire::plan::NodeKind;
use cagekit_stage::Root;

use crate::runsc::{Runsc, SIDECAR_FOLDER};
use crate::spec;

pub(crate) const RUNSC: &str = "/runsc";
pub(crate) const STATE: &str = "/tmp/state";
pub(crate) const ROOTFS: &str = "/rootfs";
/// The guest's path in the sandbox.
pub(crate) const GUEST: &str = "/.cagekit/guest";
const SHIM: &str = "/.cagekit/statx.so";

pub(crate) fn root(policy: &ResolvedPolicy, runsc: &Runsc, image: Option<&Path>) -> Result<Root> {
    let mut root = Root::default();
    root.grant(&runsc.path, RUNSC.to_owned(), false);
    for (name, program) in runsc.sidecars(policy)? {
        root.grant(&program, format!("/{SIDECAR_FOLDER}/{name}"), false);
    }
    root.add("/config.json", NodeKind::File(spec::spec(policy).to_string().into_bytes()));
    root.add("/tmp", NodeKind::Private(0o700));
    root.add("/proc", NodeKind::Proc);
    root.add("/dev/null", NodeKind::Device);

    root.add_own(ROOTFS, policy);
    root.add(&format!("{ROOTFS}{GUEST}"), NodeKind::Guest);
    if runsc.is_from_2022() {
        let shim = include_bytes!(concat!(env!("OUT_DIR"), "/statx.so"));
        root.add(&format!("{ROOTFS}{SHIM}"), NodeKind::File(shim.to_vec()));
        root.add(&format!("{ROOTFS}/etc/ld.so.preload"), NodeKind::File(SHIM.into()));
    }
    for folder in ["proc", "sys", "dev"] {
        root.add(&format!("{ROOTFS}/{folder}"), NodeKind::Folder);
    }
    match image {
        None => root.add_system(ROOTFS)?,
        Some(folder) => add_image(&mut root, folder).map_err(|error| {
            let cause = format!("cannot read {}: {error}", shown(folder));
            Error::config(cause, "make the root file system's folders readable")
        })?,
    }
    Ok(root)
}

/// An image is shared and read-only, so nothing can be put into its folders. Each folder that needs
/// something of the sandbox's is made anew, and its entries are bound one by one. No link is
/// followed, since on the host it would lead out of the image.
fn add_image(root: &mut Root, image: &Path) -> io::Result<()> {
    let own = BTreeSet::from_iter(root.paths().map(str::to_owned));
    let is_above_own = |path: &str| {
        let below = format!("{path}/");
        own.range(below.clone()..).next().is_some_and(|next| next.starts_with(&below))
    };
    let mut folders = vec![String::new()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(image.join(&folder))? {
            let entry = entry?;
            let Ok(name) = entry.file_name().into_string() else { continue };
            let (source, kind) = (format!("{folder}{name}"), entry.file_type()?);
            let path = format!("{ROOTFS}/{source}");
            if root.has(&path) || ["proc", "sys", "dev"].contains(&source.as_str()) {
                continue;
            } else if is_above_own(&path) {
                folders.extend(kind.is_dir().then(|| format!("{source}/")));
            } else if own.contains(&path) {
                // A grant covers it.
            } else if kind.is_symlink() {
                let target = fs::read_link(entry.path())?.to_string_lossy().into_owned();
                root.add(&path, NodeKind::Link(target));
            } else if kind.is_dir() || kind.is_file() {
                root.add(&path, NodeKind::System { source, is_dir: kind.is_dir() });
            }
        }
    }
    Ok(())
}
