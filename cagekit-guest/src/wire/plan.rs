//! The exchange between a backend and the set-up stage.
//!
//! The backend decides everything and the stage only carries it out. They talk in packets over a
//! socket on the stage's standard output, which is closed before any command runs:
//!
//! 1. host: the [`GREETING`](super::GREETING), then an [`Order`]
//! 2. stage: [`Report::Forked`], with a pidfd of the broker if there is one, and of the guest
//! 3. host: [`Controls`], with the cgroup's files. It makes them while the stage works.
//! 4. stage: [`Report::Built`], or [`Report::Failed`] at any point

#![allow(missing_docs, reason = "plain fields are named for what they hold")]

use serde::{Deserialize, Serialize};

/// The argument that starts the guest as the set-up stage.
pub const STAGE_ARGUMENT: &str = "--stage";

/// The argument that has a guest, started as root under gVisor, become [`SANDBOX_USER`].
pub const LEAVE_ROOT_ARGUMENT: &str = "--leave-root";

/// Where a runtime may say why it crashed. The stage passes that on to the host.
pub const CRASH_LOG: &str = "/tmp/crash";

/// The sandbox's user, as the sandbox sees it.
pub const SANDBOX_USER: Ids = Ids { uid: 1000, gid: 1000 };

/// The largest packet.
pub const MAX_PACKET: usize = 192 * 1024;

/// The boundary to build.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Order {
    Namespaced(Plan),
    Bare(BarePlan),
}

/// A boundary with no namespaces.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct BarePlan {
    /// The user to become, if not the caller.
    pub user: Option<Ids>,
    /// Host paths with no links in them, and what may be done in each.
    pub paths: Vec<(Vec<u8>, Access)>,
    /// The broker removes it at the end.
    pub private_folder: Vec<u8>,
    /// For the range of the commands' marks.
    pub salt: u8,
    /// Nothing of a later Landlock ABI is used.
    pub newest_abi: u8,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Access {
    List,
    Read,
    Device,
    Write,
}

/// A boundary of namespaces.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    /// The sandbox's user, as the host sees it.
    pub outside: Ids,
    /// Whether `outside` is not the caller, so that grants have to be id-mapped.
    pub privileged: bool,
    pub hostname: String,
    /// The size in bytes of the one tmpfs behind the root and every private folder.
    pub private_bytes: u64,
    pub private_inodes: u64,
    /// The root file system, parents first.
    pub nodes: Vec<Node>,
    /// Host files and folders, parents first.
    pub grants: Vec<Grant>,
    /// The host folder at which relative sources of [`NodeKind::System`] start.
    pub image: Option<Vec<u8>>,
    /// A program to run inside, as that namespace's root, instead of becoming the guest.
    pub runtime: Option<Vec<String>>,
    /// Nothing of a later Landlock ABI is used.
    pub newest_abi: u8,
}

impl Plan {
    /// The one user of the new namespace.
    pub fn inside(&self) -> Ids {
        if self.runtime.is_some() { Ids::ROOT } else { SANDBOX_USER }
    }
}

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

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum NodeKind {
    /// An empty, read-only folder.
    Folder,
    /// A read-only file with this content.
    File(Vec<u8>),
    /// A symbolic link to this target.
    Link(String),
    /// A file or folder of the host's, read-only.
    System { source: String, is_dir: bool },
    /// A copy of the guest.
    Guest,
    /// The host's device of the same path.
    Device,
    /// An empty, writable folder with this mode.
    Private(u32),
    /// The sandbox's own `/proc`.
    Proc,
    /// The sandbox's own pseudo-terminals.
    Terminals,
}

/// A host file or folder that the policy lets in.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    /// A host path with no links in it.
    pub source: Vec<u8>,
    pub target: String,
    pub writable: bool,
    /// Whether the last name of both paths is a symbolic link, which is mounted on itself. It can
    /// then be neither removed nor replaced.
    pub is_link: bool,
}

/// The limits to join. The packet carries a descriptor for each file counted here, in this order.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Controls {
    /// How many files a command writes `0` to, to join its cgroups.
    pub joins: usize,
    /// Whether there is a file with an `oom_kill` counter.
    pub counts_oom_kills: bool,
    /// Whether there is a file with a `max` counter of refused forks.
    pub counts_refused_forks: bool,
    /// The cores to stay on, for want of a cgroup.
    pub cores: Option<Vec<usize>>,
}

/// What the stage tells the host.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Report {
    /// With the guest's process id.
    Forked(i32),
    /// `guest` is its process id, as commands see it.
    Built {
        landlock_abi: u8,
        guest: u32,
    },
    Failed(StageError),
}

/// A step that failed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StageError {
    pub step: Step,
    /// The path or the operation within the step.
    pub subject: String,
    /// The system's own words.
    pub reason: String,
}

/// The steps of a launch, told apart as far as their cures differ.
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
    /// What else only bare mode needs.
    Bare,
}
