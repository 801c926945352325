//! Describes a root file system.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use cagekit_core::Result;
use cagekit_core::policy::ResolvedPolicy;
use cagekit_guest::wire::plan::{Grant, Node, NodeKind, SANDBOX_USER};
use cagekit_link::{layout, system_view};

/// A root file system. Where a method takes `below`, it puts that in front of its paths.
#[derive(Debug, Default)]
pub struct Root {
    nodes: BTreeMap<String, NodeKind>,
    pub(crate) grants: Vec<Grant>,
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

    /// Adds the host's system folders.
    pub fn add_system(&mut self, below: &str) -> Result<()> {
        for (path, entry) in system_view::try_entries()?.iter() {
            let bound = |is_dir| NodeKind::System { source: path.clone(), is_dir };
            let kind = match entry {
                system_view::Entry::Link(target) => NodeKind::Link(target.clone()),
                system_view::Entry::Folder => bound(true),
                system_view::Entry::File => bound(false),
            };
            self.add(&format!("{below}{path}"), kind);
        }
        Ok(())
    }

    /// Adds what is the sandbox's own: its identity, its private folders and its grants.
    pub fn add_own(&mut self, below: &str, policy: &ResolvedPolicy) {
        for (path, content) in layout::identity_files(SANDBOX_USER.uid, SANDBOX_USER.gid) {
            self.add(&format!("{below}{path}"), NodeKind::File(content.into_bytes()));
        }
        self.add(&format!("{below}/etc/mtab"), NodeKind::Link("/proc/self/mounts".to_owned()));
        for (path, mode) in layout::private_folders(policy) {
            self.add(&format!("{below}{path}"), NodeKind::Private(mode));
        }
        if let Some(source) = &policy.workspace {
            self.grant(source, format!("{below}{}", layout::WORKSPACE), true);
        }
        for mount in &policy.mounts {
            self.grant(&mount.source, format!("{below}{}", mount.target), !mount.readonly);
        }
        for link in &policy.pinned_links {
            let source = link.source.as_os_str().as_bytes().to_vec();
            let target = format!("{below}{}", link.target);
            self.grants.push(Grant { source, target, writable: false, is_link: true });
        }
    }

    /// Lets in a host file or folder, by its canonical path.
    pub fn grant(&mut self, source: &Path, target: String, writable: bool) {
        self.grants.push(Grant {
            source: source.as_os_str().as_bytes().to_vec(),
            target,
            writable,
            is_link: false,
        });
    }

    /// Leaves only the nodes.
    pub fn forget_grants(&mut self) {
        self.grants.clear();
    }

    /// Every node's path and every grant's target.
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        let targets = self.grants.iter().map(|grant| &grant.target);
        self.nodes.keys().chain(targets).map(String::as_str)
    }

    /// Whether there is a node at this path that is more than the parent of another.
    pub fn has(&self, path: &str) -> bool {
        self.nodes.get(path).is_some_and(|kind| *kind != NodeKind::Folder)
    }

    /// A path sorts before the paths below it.
    pub(crate) fn take_nodes(&mut self) -> Vec<Node> {
        std::mem::take(&mut self.nodes)
            .into_iter()
            .map(|(path, kind)| Node { path, kind })
            .collect()
    }
}
