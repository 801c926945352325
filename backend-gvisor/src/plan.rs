//! Decides what the root file system of `runsc` holds: its own programs, its OCI bundle, and a
//! folder that is the sandbox's root.

use std::collections::BTreeSet;
use std::path::Path;
use std::{fs, io};

use cagekit_core::policy::ResolvedPolicy;
use cagekit_core::text::shown;
use cagekit_core::{Error, Result};
use cagekit_guest::wire::plan::NodeKind;
use cagekit_link::usual_files::{IMAGE_PROFILE_PATH, PROFILE_PATH};
use cagekit_stage::{GrantAccess, Root};

use crate::runsc::{Runsc, SIDECAR_FOLDER};
use crate::spec;

// Paths as `runsc` sees them.
pub(crate) const RUNSC_PATH: &str = "/runsc";
pub(crate) const STATE_FOLDER: &str = "/tmp/state";
pub(crate) const ROOTFS: &str = "/rootfs";

// Paths as the sandbox sees them.
pub(crate) const GUEST_PATH: &str = "/.cagekit/guest";
const SHIM_PATH: &str = "/.cagekit/shim.so";

/// The folders at the top of the sandbox's root on which gVisor mounts its own file systems.
const KERNEL_FOLDERS: [&str; 3] = ["proc", "sys", "dev"];

pub(crate) fn root(policy: &ResolvedPolicy, runsc: &Runsc, image: Option<&Path>) -> Result<Root> {
    let mut root = Root::default();
    root.grant(&runsc.path, RUNSC_PATH.to_owned(), GrantAccess::ReadOnly);
    for (name, program) in runsc.sidecars(policy)? {
        root.grant(&program, format!("/{SIDECAR_FOLDER}/{name}"), GrantAccess::ReadOnly);
    }
    root.add("/config.json", NodeKind::File(spec::oci_config(policy).to_string().into_bytes()));
    root.add("/tmp", NodeKind::PrivateFolder(0o700));
    root.add("/proc", NodeKind::Proc);
    // The stage covers `/proc/meminfo`, from which `runsc` takes the size of its kernel. Linux lets
    // `runsc` mount a `/proc` of its own only while it can see one without a cover.
    root.add("/uncovered-proc", NodeKind::Proc);
    root.add("/dev/null", NodeKind::Device);

    root.add_sandbox_files(ROOTFS, policy);
    root.add(&format!("{ROOTFS}{GUEST_PATH}"), NodeKind::GuestBinary);
    if runsc.is_from_2022() {
        let shim = include_bytes!(concat!(env!("OUT_DIR"), "/shim.so"));
        root.add(&format!("{ROOTFS}{SHIM_PATH}"), NodeKind::File(shim.to_vec()));
        root.add(&format!("{ROOTFS}/etc/ld.so.preload"), NodeKind::File(SHIM_PATH.into()));
    }
    for folder in KERNEL_FOLDERS {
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

/// Adds an image's files to the sandbox's root, around the paths that `root` has already.
///
/// An image is shared and read-only, so nothing can be put into its folders. A folder that must
/// hold one of the sandbox's own paths is therefore made anew, and the image's entries are
/// bind-mounted into it one by one. No symlink is followed, because on the host it would lead out
/// of the image.
fn add_image(root: &mut Root, image: &Path) -> io::Result<()> {
    let sandbox_paths: BTreeSet<String> = root.paths().map(str::to_owned).collect();
    let holds_sandbox_path = |folder: &str| {
        let prefix = format!("{folder}/");
        sandbox_paths.range(prefix.clone()..).next().is_some_and(|next| next.starts_with(&prefix))
    };

    // Each pending folder is relative to the image. All but the top one end with a slash.
    let mut pending = vec![String::new()];
    while let Some(folder) = pending.pop() {
        for entry in fs::read_dir(image.join(&folder))? {
            let entry = entry?;
            let Ok(name) = entry.file_name().into_string() else { continue };
            let file_type = entry.file_type()?;
            let source = format!("{folder}{name}");
            let mut path = format!("{ROOTFS}/{source}");
            if path.strip_prefix(ROOTFS) == Some(PROFILE_PATH) {
                path = format!("{ROOTFS}{IMAGE_PROFILE_PATH}");
            }

            if root.has_node(&path) || KERNEL_FOLDERS.contains(&source.as_str()) {
                continue;
            }
            if holds_sandbox_path(&path) {
                if file_type.is_dir() {
                    pending.push(format!("{source}/"));
                }
                continue;
            }
            let is_covered_by_grant = sandbox_paths.contains(&path);
            if is_covered_by_grant {
                continue;
            }

            if file_type.is_symlink() {
                let target = fs::read_link(entry.path())?.to_string_lossy().into_owned();
                root.add(&path, NodeKind::Link(target));
            } else if file_type.is_dir() || file_type.is_file() {
                root.add(&path, NodeKind::HostBind { source, is_dir: file_type.is_dir() });
            }
        }
    }
    Ok(())
}
