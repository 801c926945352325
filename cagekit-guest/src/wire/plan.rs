//! The exchange between a backend and the set-up stage.
//!
//! The backend decides everything, and the stage only carries it out. They exchange packets over a
//! socket on the stage's standard output, which is closed before any command runs:
//!
//! 1. The host sends the [`GREETING`](super::GREETING), then a [`BoundaryPlan`]. The plan may come
//!    with a user namespace that has the caller's range of ids, which the stage enters first.
//! 2. If the plan has a storage folder, the stage sends [`StageReport::Keeping`]. Then it sends [`StageReport::Forked`], with a pidfd of the broker (in bare mode) and one of
//!    the guest.
//! 3. The host sends [`ResourceControls`], with the cgroup's files. It creates the cgroup while the
//!    stage works.
//! 4. The stage sends [`StageReport::Built`].
//!
//! The stage may send [`StageReport::Failed`] at any point instead.
//!
//! A stage whose plan is a [`LauncherPlan`] stays, and forks the first process of later sandboxes. The
//! host asks for one with the sandbox's [`Ids`] on the host, the guest's stream, and a socket for this
//! exchange. The launcher answers there with [`StageReport::Forked`], and only then does the host send
//! the plan.

#![allow(missing_docs, reason = "plain fields are named for what they hold")]

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{RootIds, SeccompProgram};
use crate::machine::Machine;

/// The argument that starts the guest as the set-up stage.
pub const STAGE_ARGUMENT: &str = "--stage";

/// The argument that makes a guest that gVisor started as root switch to [`SANDBOX_USER`].
pub const LEAVE_ROOT_ARGUMENT: &str = "--leave-root";

/// The argument for a guest that gVisor started, and that stays root.
pub const STAY_ROOT_ARGUMENT: &str = "--stay-root";

/// The argument that makes the program wait until its standard input ends. It serves as a process
/// through which a user namespace's ids are mapped.
pub const WAIT_ARGUMENT: &str = "--wait";

/// Like [`WAIT_ARGUMENT`], but the program first enters a new user namespace and prints one line.
pub const NEW_NAMESPACE_ARGUMENT: &str = "--wait-in-new-namespace";

/// How many user ids and group ids a sandbox with [`RootIds::Range`] has.
pub const ID_RANGE_LENGTH: u32 = 65_536;

/// The file to which the runtime (`runsc`) writes why it crashed. The stage forwards its start to
/// the host.
pub const CRASH_LOG: &str = "/tmp/crash";

/// Where a runtime finds the plan's storage folder.
pub const RUNTIME_STORAGE: &str = "/storage";

/// The name of the file system's image in the storage folder, until the stage has opened it.
pub const DISK_IMAGE_NAME: &str = "image";

/// The read-only folder with which the guest covers `/dev`, if it is root under gVisor. Each entry
/// that is not a symlink is a mount point for gVisor's own entry of that name.
pub const DEVICE_COVER: &str = "/.cagekit/dev";

/// The sandbox's user, as the sandbox sees it.
pub const SANDBOX_USER: Ids = Ids { uid: 1000, gid: 1000 };

/// The size of the largest packet, in bytes.
pub const MAX_PACKET_BYTES: usize = 192 * 1024;

/// How long a launcher waits for the next request before it exits.
pub const LAUNCHER_IDLE_TIMEOUT: Duration = Duration::from_secs(3);

/// The boundary to build.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[allow(clippy::large_enum_variant, reason = "a launch has only one plan")]
pub enum BoundaryPlan {
    Namespaced(NamespacePlan),
    Bare(BarePlan),
    /// No boundary. The stage only removes this storage folder, whose keeper has died.
    Removal(Vec<u8>),
    /// No boundary. The stage only fills an [`ImageFolder::owners_layer`], with the entries that its
    /// standard input lists.
    OwnedCopy {
        image: Vec<u8>,
        layer: Vec<u8>,
    },
    /// No boundary yet. The stage becomes a launcher.
    Launcher(LauncherPlan),
}

/// The plan for a launcher: a process that builds a root file system once, and forks the first
/// process of each sandbox inside it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LauncherPlan {
    /// The [`NamespacePlan::nodes`] of those sandboxes.
    pub nodes: Vec<Node>,
    /// Their [`NamespacePlan::privileged`].
    pub privileged: bool,
}

/// The plan for bare mode: a boundary without namespaces.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct BarePlan {
    /// The user to become, if not the caller.
    pub user: Option<Ids>,
    /// The host paths that the sandbox may use, with the access to each. They contain no symlinks.
    pub paths: Vec<(Vec<u8>, Access)>,
    /// The sandbox's private folder on the host, which the broker removes at the end.
    pub private_folder: Vec<u8>,
    /// The limit on that folder, which the broker keeps.
    pub disk: DiskLimit,
    /// The salt for the sandbox's range of marks. See `MarkRange::new`.
    pub mark_salt: u8,
    pub machine: Machine,
    /// The newest Landlock ABI version to use, even if the kernel has a later one.
    pub max_landlock_abi: u8,
}

/// What a bare sandbox may do at and below a path.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Access {
    /// List folders.
    List,
    /// List folders, and read and execute files.
    Read,
    /// Read, write and control a device.
    Device,
    /// Read, write, create and remove, except that no device can be created.
    Write,
}

/// The plan for a boundary made of namespaces.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct NamespacePlan {
    /// The sandbox's user, as the host sees it. With [`RootIds::Range`] these are the range's first
    /// ids, as the user namespace that came with the plan sees them, if one came.
    pub host_ids: Ids,
    /// Whether the caller is root and `host_ids` is another user. Grants must then be id-mapped.
    pub privileged: bool,
    pub hostname: String,
    pub machine: Machine,
    /// The size in bytes of the one tmpfs behind the root and every private folder.
    pub private_bytes: u64,
    /// The most inodes on that tmpfs.
    pub private_inodes: u64,
    /// The root file system, parents first.
    pub nodes: Vec<Node>,
    /// Host files and folders, parents first.
    pub grants: Vec<Grant>,
    /// The mounts to make last, on top of the grants.
    pub private_mounts: Vec<PrivateMount>,
    /// The host folder that relative sources of [`NodeKind::HostBind`] are resolved against.
    pub image: Option<ImageFolder>,
    /// Present if the workspace shares a snapshot's files until it changes them.
    pub shared_workspace: Option<SharedWorkspace>,
    /// Present if private files are on the host's disk. The stage then leaves a keeper behind.
    pub storage: Option<StoragePlan>,
    /// If set, the sandbox's user is root, and its system is an overlay on the `nodes` and the
    /// `image`. The changes go to `storage`.
    pub root: Option<RootIds>,
    /// The sandbox's limit on processes and threads.
    pub max_processes: u32,
    /// If set, the stage runs this as the namespace's root user instead of becoming the guest.
    pub runtime: Option<Runtime>,
    /// The newest Landlock ABI version to use, even if the kernel has a later one.
    pub max_landlock_abi: u8,
}

impl NamespacePlan {
    /// Returns the ids of the first process in the new user namespace, as seen from inside.
    pub fn sandbox_ids(&self) -> Ids {
        if self.runtime.is_some() || self.root.is_some() { Ids::ROOT } else { SANDBOX_USER }
    }

    /// Whether the keeper has to enter the sandbox's user namespace, to get the right to read all of
    /// its files. Its threads then count among that user's processes.
    pub fn keeper_joins_sandbox(&self) -> bool {
        self.storage.is_some() && !self.privileged && self.root != Some(RootIds::Range)
    }

    /// Whether a launcher can start this sandbox. A launcher has left the host's mounts behind, so it
    /// can open no path of the host's.
    pub fn suits_a_launcher(&self) -> bool {
        let is_in = |folder: &Node, node: &Node| {
            node.path.strip_prefix(&folder.path).is_some_and(|rest| rest.starts_with('/'))
        };
        let mut private_folders =
            self.nodes.iter().filter(|node| matches!(node.kind, NodeKind::PrivateFolder(_)));
        self.grants.is_empty()
            && self.private_mounts.is_empty()
            && self.image.is_none()
            && self.shared_workspace.is_none()
            && self.storage.is_none()
            && self.root.is_none()
            && self.runtime.is_none()
            && !private_folders.any(|folder| self.nodes.iter().any(|node| is_in(folder, node)))
    }

    /// Returns how many ids the sandbox has.
    pub fn id_count(&self) -> u32 {
        if self.root == Some(RootIds::Range) { ID_RANGE_LENGTH } else { 1 }
    }
}

/// The host folder for a sandbox's private files. The keeper watches it, and removes it at the end.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoragePlan {
    /// The host path, which contains no symlinks. The plan's `host_ids` own the folder.
    pub folder: Vec<u8>,
    pub limit: DiskLimit,
    /// Whether the folder has a file [`DISK_IMAGE_NAME`], with an empty ext4 file system to use in
    /// the folder's place.
    pub has_image: bool,
}

/// The limits on private files that are on the host's disk.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct DiskLimit {
    pub bytes: u64,
    /// Whether the files must also leave a floor of free space to the host.
    pub keeps_floor: bool,
}

/// A runtime such as `runsc`, which starts the guest.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Runtime {
    pub argv: Vec<String>,
    /// Present if the sandbox's user is root.
    pub filters: Option<RuntimeFilters>,
}

/// The seccomp filters that keep a runtime from making a set-id file. One of them is installed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RuntimeFilters {
    /// Passes a `chmod` with a set-id bit to the stage.
    pub forwarding: SeccompProgram,
    /// Refuses that call, on a kernel that cannot pass it on.
    pub refusing: SeccompProgram,
}

/// The host folder that has an image's files.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImageFolder {
    /// The host path, which contains no symlinks.
    pub path: Vec<u8>,
    /// Whether a root caller's sandbox is to see the files as its own, as an ordinary caller's does.
    pub maps_ids: bool,
    /// A host folder with copies of those files that root does not own. It lies above the image in
    /// root's writable system.
    pub owners_layer: Option<Vec<u8>>,
}

/// A workspace that is an overlay on a snapshot's files. Its changes are private files.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SharedWorkspace {
    /// The host folder with the snapshot's files. Its path contains no symlinks.
    pub source: Vec<u8>,
    /// The workspace's path. Unless the sandbox's user is root, a private folder's node is there.
    pub target: String,
}

/// A user id and a group id.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ids {
    pub uid: u32,
    pub gid: u32,
}

impl Ids {
    pub const ROOT: Self = Self { uid: 0, gid: 0 };
}

/// One entry of the root file system.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    /// An absolute path inside the sandbox.
    pub path: String,
    pub kind: NodeKind,
}

/// What to create at a [`Node`]'s path.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum NodeKind {
    /// An empty, read-only folder.
    Folder,
    /// A read-only file with this content.
    File(Vec<u8>),
    /// A symbolic link to this target.
    Link(String),
    /// A read-only bind mount of a host file or folder.
    HostBind { source: String, is_dir: bool },
    /// A copy of the guest.
    GuestBinary,
    /// The host's device of the same path.
    Device,
    /// An empty, writable folder with this mode.
    PrivateFolder(u32),
    /// The sandbox's own `/proc`.
    Proc,
    /// The sandbox's own pseudo-terminals.
    Terminals,
    /// An empty, read-only folder with this mode, which matters below an overlay.
    FolderWithMode(u32),
    /// Like `PrivateFolder`, but in the plan's storage folder.
    StoredFolder(u32),
}

/// A host file or folder that the policy makes visible inside the sandbox.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    /// The host path, which contains no symlinks.
    pub source: Vec<u8>,
    pub target: String,
    pub writable: bool,
    /// Whether the last component of both paths is a symlink. The symlink is mounted on itself, so
    /// that the sandbox can neither remove nor replace it.
    pub is_link: bool,
}

/// One of the root's own nodes, which is shown in the place of a file or a folder in a grant.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PrivateMount {
    /// The path of the node. A folder can be mounted on a folder, and a symlink on a file.
    pub source: String,
    pub target: String,
}

/// The cgroup that limits the sandbox.
///
/// The packet carries one file descriptor for each file that the fields count, in the fields'
/// order.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ResourceControls {
    /// How many files a command writes `0` to, to join its cgroups.
    pub join_file_count: usize,
    /// Whether there is a file with an `oom_kill` counter.
    pub has_oom_kill_counter: bool,
    /// Whether there is a file with a `max` counter of refused forks.
    pub has_refused_fork_counter: bool,
    /// Whether there is a `memory.stat` file.
    pub has_memory_stat: bool,
}

/// What the stage tells the host.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum StageReport {
    /// The stage has forked the guest, which has this process id on the host.
    Forked(i32),
    /// The boundary is complete. `guest_pid` is the guest's process id as commands see it.
    Built {
        landlock_abi: u8,
        guest_pid: u32,
    },
    Failed(StageError),
    /// The stage has forked the keeper of the storage folder, whose pidfd is in the packet.
    Keeping {
        /// Whether the storage folder's image has been mounted.
        has_hard_cap: bool,
    },
}

/// Describes the step of the set-up that failed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StageError {
    pub step: Step,
    /// The path or the operation within the step.
    pub subject: String,
    /// The underlying error's message.
    pub reason: String,
}

/// The steps of a launch. Two failures are separate steps only if the user must fix them
/// differently.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    Exchange,
    Namespaces,
    Identity,
    Root,
    Proc,
    Grant,
    IdMap,
    Network,
    Landlock,
    Privileges,
    /// Opening one of a bare plan's paths.
    Path,
    /// Any other step that only bare mode has.
    Bare,
    /// Mounting root's writable system, or a shared workspace.
    Overlay,
}
