//! Lays out the volume that holds the sandbox's private folders, and its own files of `/etc`.
//!
//! Each path of the sandbox is the same path within the volume, and is mounted from there by itself.
//! The kubelet would make a missing path a folder of root's. So the loader makes them all first, as the
//! sandbox's user, before the kubelet comes to the sandbox's container.

use std::collections::BTreeSet;
use std::path::Path;

use cagekit_core::policy::{ResolvedPolicy, Storage};
use cagekit_guest::wire::pod::{MEMINFO, PodPlan, VOLUME};
use cagekit_link::layout;
use cagekit_link::usual_files::{self, IMAGE_PROFILE_PATH, PROFILE, PROFILE_PATH};
use serde_json::{Value, json};

/// The names of the pod's volumes.
pub(super) const FILES_VOLUME: &str = "files";
const SHARED_MEMORY_VOLUME: &str = "shared-memory";

/// This folder is in memory whatever the policy's `storage` is.
pub(crate) const SHARED_MEMORY: &str = "/dev/shm";

/// The kubelet mounts a file that anyone may write, and copies it to the pod's status. The folder of
/// this path has the mode 0 and is on a read-only mount, so no command can reach the file.
pub(super) const TERMINATION_LOG: &str = "/run/.closed/termination-log";
const CLOSED_FOLDER: &str = "/run/.closed";

const RUN_FOLDER: &str = "/run";
/// CRI-O mounts a file here, and could not make the mount point in a read-only folder.
const CRI_O_MARKER: &str = "/run/.containerenv";
/// CRI-O mounts the node's subscription keys here, unless the pod has a mount of its own.
const NODES_SECRETS: &str = "/run/secrets";

const ACCOUNT_FILES: [&str; 2] = ["/etc/passwd", "/etc/group"];
const ADDRESS_ORDER_FILE: &str = "/etc/gai.conf";
const HOSTS_FILE: &str = "/etc/hosts";

/// How far past `disk` the files may get before the kubelet evicts the pod, at least. The relay's
/// watch acts long before, and spares the sandbox.
const MIN_EVICTION_MARGIN: u64 = 1 << 30;

pub(crate) struct Folders<'a> {
    policy: &'a ResolvedPolicy,
    /// The private folders on the volume, with their modes. The workspace is the first.
    private: Vec<(&'a str, u32)>,
}

impl<'a> Folders<'a> {
    pub(crate) fn new(policy: &'a ResolvedPolicy) -> Self {
        let mut private = layout::private_folders_with_workdir(policy);
        private.retain(|(path, _)| *path != SHARED_MEMORY || policy.storage != Storage::Disk);
        private.sort_by_key(|(path, _)| *path != policy.workdir);
        Self { policy, private }
    }

    fn is_on_disk(&self) -> bool {
        self.policy.storage == Storage::Disk
    }

    /// Another runtime may bring a kernel that describes the sandbox itself, or refuse the mount.
    fn covers_meminfo(&self) -> bool {
        self.policy.kubernetes_runtime_class.is_none()
    }

    fn read_only_files(&self) -> Vec<&'static str> {
        let mut files = [
            &ACCOUNT_FILES[..],
            &[ADDRESS_ORDER_FILE, HOSTS_FILE, PROFILE_PATH, IMAGE_PROFILE_PATH],
        ]
        .concat();
        if self.covers_meminfo() {
            files.push(MEMINFO);
        }
        files
    }

    /// The size at which the kubelet evicts the pod, if the files are on the node's disk.
    pub(super) fn eviction_bytes(&self) -> Option<u64> {
        let disk = self.policy.disk.bytes();
        self.is_on_disk().then(|| disk.saturating_add(disk.max(MIN_EVICTION_MARGIN)))
    }

    pub(super) fn volumes(&self) -> Vec<Value> {
        let size = layout::private_bytes(self.policy).to_string();
        let in_memory = json!({ "medium": "Memory", "sizeLimit": size });
        match self.eviction_bytes() {
            None => vec![json!({ "name": FILES_VOLUME, "emptyDir": in_memory })],
            Some(bytes) => vec![
                json!({ "name": FILES_VOLUME, "emptyDir": { "sizeLimit": bytes.to_string() } }),
                json!({ "name": SHARED_MEMORY_VOLUME, "emptyDir": in_memory }),
            ],
        }
    }

    /// The mounts of the sandbox's container.
    pub(super) fn mounts(&self) -> Vec<Value> {
        let mount = |source: &str, target: &str, is_read_only: bool| {
            let source = source.trim_start_matches('/');
            json!({
                "name": FILES_VOLUME, "subPath": source, "mountPath": target, "readOnly": is_read_only,
            })
        };

        let mut mounts = Vec::new();
        for path in self.read_only_files().into_iter().chain([RUN_FOLDER, NODES_SECRETS]) {
            mounts.push(mount(path, path, true));
        }
        // Images keep this folder closed to other users, who could then not reach a workspace in it.
        if self.policy.workdir.starts_with("/root/") {
            mounts.push(mount("/root", "/root", true));
        }
        for (path, _) in &self.private {
            mounts.push(mount(path, path, false));
        }
        // A pod can have no symlink there, so the workspace is mounted again.
        for link in self.policy.workspace_links() {
            mounts.push(mount(&self.policy.workdir, link, false));
        }
        if self.is_on_disk() {
            mounts.push(json!({ "name": SHARED_MEMORY_VOLUME, "mountPath": SHARED_MEMORY }));
        }
        mounts
    }

    /// What the loader is to make, with parents first. A folder's path ends with a slash.
    pub(super) fn paths_to_make(&self) -> BTreeSet<String> {
        let files = self.read_only_files().into_iter().chain([TERMINATION_LOG, CRI_O_MARKER]);
        let mut paths = BTreeSet::new();
        let mut folders: Vec<&Path> = self.private.iter().map(|(path, _)| path.as_ref()).collect();
        folders.push(NODES_SECRETS.as_ref());
        for file in files {
            paths.insert(format!("{VOLUME}{file}"));
            folders.extend(Path::new(file).parent());
        }
        for folder in folders.iter().flat_map(|folder| folder.ancestors()) {
            if folder.parent().is_some() {
                paths.insert(format!("{VOLUME}{}/", folder.display()));
            }
        }
        paths
    }

    /// What the relay is to write, for a sandbox whose user and group have this id.
    pub(crate) fn plan(&self, user_id: u32) -> PodPlan {
        let mut plan = PodPlan { user: self.policy.account.to_owned(), ..PodPlan::default() };
        for (path, text) in layout::identity_files_for(self.policy, user_id, user_id) {
            if ACCOUNT_FILES.contains(&path) {
                plan.account_files.push((path.to_owned(), text));
            }
        }
        // Commands may have no IPv6, and many servers try only the first address that they are given.
        // So `localhost` must not stand for `::1`, and `0.0.0.0` must come before `::`.
        let ipv4_first = "precedence ::ffff:0:0/96 100\n".to_owned();
        plan.files.push((ADDRESS_ORDER_FILE.to_owned(), ipv4_first));
        let hosts = format!("127.0.0.1 localhost {}\n", layout::HOSTNAME);
        plan.files.push((HOSTS_FILE.to_owned(), hosts));
        plan.files.push((PROFILE_PATH.to_owned(), PROFILE.to_owned()));
        plan.copies.push((PROFILE_PATH.to_owned(), IMAGE_PROFILE_PATH.to_owned()));

        for (path, target) in usual_files::run_links(&[Path::new(&self.policy.workdir)]) {
            if Path::new(path).starts_with(RUN_FOLDER) {
                plan.links.push((path.to_owned(), target.to_owned()));
            }
        }
        for (path, mode) in &self.private {
            plan.modes.push(((*path).to_owned(), *mode));
            plan.guest.writable_folders.push((*path).to_owned());
        }
        plan.modes.push((CLOSED_FOLDER.to_owned(), 0));
        plan.guest.shown_memory = self.covers_meminfo().then_some(self.policy.memory.bytes());
        if self.is_on_disk() {
            plan.guest.writable_folders.push(SHARED_MEMORY.to_owned());
            plan.watched_bytes = Some(self.policy.disk.bytes());
        }
        plan
    }
}
