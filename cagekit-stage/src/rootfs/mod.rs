//! Describes the root file system that the stage builds for a sandbox.
//!
//! A root has *nodes*, which are the system's files and the sandbox's own, and *grants*, which are
//! the host paths that the sandbox is given. The stage mounts the grants on top of the nodes.

mod image;
mod usual_files;

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use cagekit_core::Result;
use cagekit_core::policy::{ResolvedPolicy, Storage};
use cagekit_guest::wire::plan::{
    Grant, Node, NodeKind, PrivateMount, SANDBOX_USER, SharedWorkspace,
};
use cagekit_link::{layout, system_view};
pub use image::KERNEL_FOLDERS;

/// The devices in `/dev` that a sandbox may use.
pub const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];

/// The symlinks in `/dev`, with their targets.
pub const DEVICE_LINKS: [(&str, &str); 5] = [
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
    ("ptmx", "pts/ptmx"),
];

/// A description of a root file system.
///
/// Some methods take a `prefix`, which they put in front of every path that they add. gVisor uses
/// it to build the sandbox's root in a subfolder of the root that `runsc` sees.
///
/// # Example
///
/// ```
/// use cagekit_guest::wire::plan::NodeKind;
/// use cagekit_stage::Root;
///
/// let mut root = Root::default();
/// root.add("/dev/null", NodeKind::Device);
/// assert_eq!(root.paths().collect::<Vec<_>>(), ["/dev", "/dev/null"]);
/// ```
#[derive(Debug, Default)]
pub struct Root {
    nodes: BTreeMap<String, NodeKind>,
    pub(crate) grants: Vec<Grant>,
    pub(crate) private_mounts: Vec<PrivateMount>,
    pub(crate) shared_workspace: Option<SharedWorkspace>,
}

/// Whether the sandbox may write to a grant.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GrantAccess {
    /// The grant is mounted read-only.
    ReadOnly,
    /// The grant is mounted writable.
    ReadWrite,
}

impl Root {
    /// Adds a node, and the folders above it.
    pub fn add(&mut self, path: &str, kind: NodeKind) {
        let parents = Path::new(path).ancestors().skip(1);
        for parent in parents.filter(|parent| parent.parent().is_some()) {
            self.nodes.entry(parent.to_string_lossy().into_owned()).or_insert(NodeKind::Folder);
        }
        self.nodes.insert(path.to_owned(), kind);
    }

    /// Adds the host's system folders and files, read-only.
    pub fn add_system(&mut self, prefix: &str) -> Result<()> {
        for (path, entry) in system_view::try_entries()?.iter() {
            let bind_mount = |is_dir| NodeKind::HostBind { source: path.clone(), is_dir };
            let kind = match entry {
                system_view::Entry::Link(target) => NodeKind::Link(target.clone()),
                system_view::Entry::Folder => bind_mount(true),
                system_view::Entry::File => bind_mount(false),
            };
            self.add(&format!("{prefix}{path}"), kind);
        }
        self.add_stand_ins(prefix);
        Ok(())
    }

    /// Adds what belongs to this sandbox: its files in `/etc`, its private folders and its grants.
    pub fn add_sandbox_files(&mut self, prefix: &str, policy: &ResolvedPolicy) {
        let user = SANDBOX_USER;
        for (path, content) in layout::identity_files_for(policy, user.uid, user.gid) {
            self.add(&format!("{prefix}{path}"), NodeKind::File(content.into_bytes()));
        }
        self.add(&format!("{prefix}/etc/mtab"), NodeKind::Link("/proc/self/mounts".to_owned()));
        self.add_usual_files(prefix, policy);
        for (path, mode) in layout::private_folders_with_workdir(policy) {
            let kind = if policy.storage == Storage::Disk && path != "/dev/shm" {
                NodeKind::StoredFolder(mode)
            } else {
                NodeKind::PrivateFolder(mode)
            };
            self.add(&format!("{prefix}{path}"), kind);
        }
        self.add_grants(prefix, policy);
    }

    /// Adds the workspace and the mounts, with the links and the private mounts that go with them.
    fn add_grants(&mut self, prefix: &str, policy: &ResolvedPolicy) {
        self.shared_workspace = policy.shared_files.as_ref().map(|files| SharedWorkspace {
            source: files.folder.as_os_str().as_bytes().to_vec(),
            target: format!("{prefix}{}", policy.workdir),
        });
        for link in policy.workspace_links() {
            self.add(&format!("{prefix}{link}"), NodeKind::Link(policy.workdir.clone()));
        }

        for (path, destination) in &policy.toolchain_extras.links {
            self.add_link_if_free(&format!("{prefix}{path}"), destination);
        }

        let mut grants = Vec::new();
        if let Some(source) = &policy.workspace {
            grants.push((&policy.workdir, source, GrantAccess::ReadWrite));
        }
        for mount in &policy.mounts {
            let access =
                if mount.readonly { GrantAccess::ReadOnly } else { GrantAccess::ReadWrite };
            grants.push((&mount.target, &mount.source, access));
        }
        // The workspace may lie inside a mount, and a parent must be mounted before its children.
        grants.sort_by_key(|(target, ..)| *target);
        for (target, source, access) in grants {
            self.grant(source, format!("{prefix}{target}"), access);
        }
        for link in &policy.pinned_links {
            let source = link.source.as_os_str().as_bytes().to_vec();
            let target = format!("{prefix}{}", link.target);
            self.grants.push(Grant { source, target, writable: false, is_link: true });
        }
        for mount in &policy.private_mounts {
            let source = format!("{prefix}{}", mount.node_path());
            let node = if mount.is_dir {
                NodeKind::Folder
            } else {
                NodeKind::Link(mount.copy_path.clone())
            };
            self.add(&source, node);
            let target = format!("{prefix}{}", mount.target);
            self.private_mounts.push(PrivateMount { source, target });
        }
    }

    /// Adds a symlink, unless its path is taken or lies below anything but the root's own folders.
    /// The stage would follow a symlink above it on the host, and create this one there.
    fn add_link_if_free(&mut self, path: &str, destination: &str) {
        let is_own_folder = |parent: &Path| {
            let node = parent.to_str().and_then(|parent| self.nodes.get(parent));
            matches!(
                node,
                None | Some(
                    NodeKind::Folder | NodeKind::PrivateFolder(_) | NodeKind::StoredFolder(_)
                )
            )
        };
        if !self.nodes.contains_key(path) && Path::new(path).ancestors().skip(1).all(is_own_folder)
        {
            self.add(path, NodeKind::Link(destination.to_owned()));
        }
    }

    /// Shows a host file or folder at `target`. `source` must be a canonical path.
    pub fn grant(&mut self, source: &Path, target: String, access: GrantAccess) {
        self.grants.push(Grant {
            source: source.as_os_str().as_bytes().to_vec(),
            target,
            writable: access == GrantAccess::ReadWrite,
            is_link: false,
        });
    }

    /// Removes all grants, and keeps the nodes.
    pub fn clear_grants(&mut self) {
        self.grants.clear();
        self.private_mounts.clear();
        self.shared_workspace = None;
    }

    /// Every node's path and every grant's target.
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        let targets = self.grants.iter().map(|grant| &grant.target);
        self.nodes.keys().chain(targets).map(String::as_str)
    }

    /// Whether there is a node at `path`. A plain folder, which only holds other nodes, does not
    /// count.
    pub fn has_node(&self, path: &str) -> bool {
        self.nodes.get(path).is_some_and(|kind| *kind != NodeKind::Folder)
    }

    /// Takes the nodes in sorted order, which puts each folder before its content.
    pub(crate) fn take_nodes(&mut self) -> Vec<Node> {
        std::mem::take(&mut self.nodes)
            .into_iter()
            .map(|(path, kind)| Node { path, kind })
            .collect()
    }
}
