//! What a backend tells [`connect`](crate::connect()) about the sandbox that it has built.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use cagekit_core::policy::{ResolvedPolicy, Storage};
use cagekit_core::{Enforcement, ImageConfig, PackOptions, Result, WorkspaceSharing};
use cagekit_guest::machine::Machine;
use cagekit_guest::wire::{
    DiskWatch, FileOwner, Limits, RootIds, RootSetup, SeccompProgram, Setup,
};

use crate::host::layout;
use crate::host::path_map::PathMap;
use crate::report::GuardSupport;
use crate::seccomp::{self, BareParameters, RootParameters, Variant};

/// A call waits at least this long for a silent guest, however short `call_timeout` is.
const MIN_STALL_TIMEOUT: Duration = Duration::from_secs(30);

/// What [`Options::watch_memory`] counts on Linux and what it misses, for a backend's report.
#[doc(hidden)]
pub const WATCHED_MEMORY: &str = "watching processes, page tables, memory files, System V objects, \
    pipes and sockets, which misses the kernel's other records, shared memory that is neither \
    mapped nor open, the descriptors of a non-dumpable process, in transit or not yet reached by \
    its search, and sockets that sock_diag does not list";

/// What a backend tells [`connect`](crate::connect()) about the sandbox that it has built.
///
/// Start from [`Options::new`], and change the fields that differ. They have four purposes:
///
/// | Purpose | Fields |
/// |---|---|
/// | Report the protections in place | `enforcement` |
/// | Describe the inside of the sandbox | `workdir`, `base_env`, `image_config`, `private_folders` |
/// | Have the guest apply a limit that the boundary cannot | `watch_memory`, `limit_processes`, `pin_cores` |
/// | Say what the boundary provides | `own_kernel`, `boundary` |
///
/// # Example
///
/// ```
/// use cagekit_core::policy::Policy;
/// use cagekit_core::{Protection, Status};
/// use cagekit_link::Options;
///
/// let policy = Policy::default().resolve()?;
/// let mut options = Options::new("my-backend", &policy)?;
///
/// // This backend has no cgroup, so the guest has to watch memory.
/// options.watch_memory = true;
/// options.enforcement = options
///     .enforcement
///     .with(Protection::Network, Status::enforced("a network namespace"))
///     .with(Protection::Memory, Status::approximate("watched by the guest"));
/// # Ok::<(), cagekit_core::Error>(())
/// ```
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Options {
    /// The protections that the backend applied. [`connect`](crate::connect()) adds `syscalls`,
    /// because the guest installs the seccomp filter.
    pub enforcement: Enforcement,

    // The inside of the sandbox.
    /// The workspace's path inside the sandbox.
    pub workdir: String,
    /// The environment of commands, before the policy's `env` is added.
    pub base_env: BTreeMap<String, String>,
    /// What the sandbox's image says about its containers.
    pub image_config: ImageConfig,
    /// One folder on each private file system. The guest checks them to tell when the disk is full.
    pub private_folders: Vec<String>,

    // Limits that the guest applies because the boundary cannot.
    /// Makes the guest watch memory use. Set it when nothing else limits memory.
    pub watch_memory: bool,
    /// Makes the guest apply the policy's `processes` with `RLIMIT_NPROC`. Linux counts that limit
    /// for each user, so the sandbox must not share its user.
    pub limit_processes: bool,
    /// Keeps commands on the cores that the guest was started on. Ignored if `own_kernel` is set.
    pub pin_cores: bool,

    // What the boundary provides.
    /// Whether the sandbox has a kernel to itself, as on gVisor.
    ///
    /// Setting this field selects the seccomp filter for gVisor, which overrides `pin_cores`. A
    /// guest that watches memory then also uses that kernel's own count.
    ///
    /// The field is not in [`BoundaryFeatures`], because moving it would break the backends that
    /// set it here.
    pub own_kernel: bool,
    /// The boundary's other features.
    pub boundary: BoundaryFeatures,

    /// The settings of a sandbox that has no namespaces.
    #[doc(hidden)]
    pub bare: Option<BareMode>,
    /// Present if the backend has started the guest as root, on a writable system. Without it, a
    /// policy whose `user` is root is refused.
    #[doc(hidden)]
    pub root: Option<RootUser>,
    /// Identifies the content of the sandbox's image. A whole snapshot records it.
    #[doc(hidden)]
    pub image_id: Option<String>,
    /// Present if the backend keeps private files on disk. Without it, a policy whose `storage` is
    /// `disk` is refused.
    #[doc(hidden)]
    pub disk: Option<DiskControl>,
    /// Whether the keeper of the storage folder runs as the sandbox's user, in its user namespace.
    #[doc(hidden)]
    pub keeper_joins_sandbox: bool,
    /// What the backend has made of the policy's shared files.
    #[doc(hidden)]
    pub workspace_sharing: WorkspaceSharing,
    /// The cores that the guest is to move to, if the boundary has not moved it.
    #[doc(hidden)]
    pub cores: Option<Vec<usize>>,
    /// Present if the guest is in a Kubernetes pod.
    #[doc(hidden)]
    pub pod: Option<InPod>,

    pub(crate) settings: PolicySettings,
}

/// What a boundary provides, as [`Options::boundary`] states it.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct BoundaryFeatures {
    /// Whether the sandbox has IPC and network namespaces to itself. A guest that watches memory
    /// then counts everything in them, and removes System V objects that exceed the limit.
    pub own_namespaces: bool,
    /// Which guards on host folders the boundary can apply.
    #[doc(hidden)]
    pub guard_support: GuardSupport,
}

/// The settings of a sandbox whose user is root.
///
/// The guest must start with `CAP_SETPCAP` and the capabilities that it keeps, which
/// `cagekit-guest/src/capabilities.rs` lists.
#[derive(Debug, Clone)]
pub struct RootUser {
    /// How many user ids the sandbox has.
    pub ids: RootIds,
    /// The image's entries that the guest is to give their owners back.
    pub owners: Vec<FileOwner>,
}

/// What limits private files that are on disk.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DiskControl {
    /// A watch measures them, and the guest has a socket to it.
    Watch,
    /// They have a file system of their own. The guest has a socket to a watch that keeps the host's
    /// floor.
    CapAndWatch,
    /// The backend limits them without the guest.
    Backend,
}

/// The settings of a sandbox in bare mode, which has no namespaces and so no mounts.
#[derive(Debug, Clone)]
pub struct BareMode {
    /// Where the workspace and the other usual folders really are.
    pub path_map: PathMap,
    /// The Landlock ABI version that is in force.
    pub landlock_abi: u8,
    /// The guest's process id.
    pub guest_pid: u32,
}

/// The settings of a sandbox in a pod.
#[derive(Debug, Clone, Copy)]
pub struct InPod {
    /// Whether the sandbox is in the pod's network, so that the guest must pin its sockets to loopback.
    pub pins_sockets: bool,
    /// How many threads of the sandbox's user run in the pod's other container.
    pub threads_elsewhere: u32,
    /// What `watch_memory` keeps the sandbox to, which is a little less than the pod's own limit.
    pub watched_memory_bytes: u64,
}

/// The policy and the backend's name as given to [`Options::new`], and what follows from them.
#[derive(Debug, Clone)]
pub(crate) struct PolicySettings {
    /// The backend's name, for error messages.
    pub(crate) backend: String,
    pub(crate) policy: Arc<ResolvedPolicy>,
    /// The policy's `deny_syscalls`, compiled. Compiling also validates the names.
    command_filter: Option<SeccompProgram>,
}

impl Options {
    /// Makes the default options for a policy. Call this before launching anything, because it
    /// fails for an invalid policy.
    pub fn new(backend: &str, policy: &ResolvedPolicy) -> Result<Self> {
        let command_filter = seccomp::denylist(&policy.deny_syscalls)?;
        Ok(Self {
            enforcement: Enforcement::default(),
            workdir: layout::WORKSPACE.to_owned(),
            base_env: layout::base_env_of(policy.user, &BTreeMap::new()),
            image_config: ImageConfig::default(),
            // `/dev/shm` is the private folder that no mount can cover.
            private_folders: vec!["/dev/shm".to_owned()],
            watch_memory: false,
            limit_processes: false,
            pin_cores: false,
            own_kernel: false,
            boundary: BoundaryFeatures {
                own_namespaces: false,
                guard_support: GuardSupport::Mounts,
            },
            bare: None,
            root: None,
            keeper_joins_sandbox: false,
            image_id: None,
            disk: None,
            workspace_sharing: WorkspaceSharing::None,
            cores: None,
            pod: None,
            settings: PolicySettings {
                backend: backend.to_owned(),
                policy: Arc::new(policy.clone()),
                command_filter,
            },
        })
    }

    /// Compiles the usual seccomp filter, which each process does once. A backend can call this
    /// while it waits for its launch, to save time in `connect`.
    #[doc(hidden)]
    pub fn warm_up() {
        seccomp::allowlist(Variant::Plain, None, None);
    }

    /// The map from usual paths to real ones. Outside bare mode it changes nothing.
    pub(crate) fn path_map(&self) -> PathMap {
        self.bare.as_ref().map(|bare| bare.path_map.clone()).unwrap_or_default()
    }

    /// The first message to the guest, which tells it how to confine itself and its commands.
    pub(crate) fn setup_message(&self) -> Setup {
        let policy = &self.settings.policy;
        let mut env = self.base_env.clone();
        env.extend(policy.env.clone());

        // gVisor answers `sysinfo` itself, and in bare mode the broker does.
        let answers_sysinfo = policy.own_sysinfo && !self.own_kernel && self.bare.is_none();
        // gVisor cannot pass a call to the guest.
        let answers_set_id = self.root.is_some() && !self.own_kernel;
        let has_range = self.root.as_ref().is_some_and(|root| root.ids == RootIds::Range);
        let answers_chown = answers_set_id && has_range && !self.writable_host_folders().is_empty();
        let root = self.root.as_ref().map(|root| RootParameters::with_new_key(root.ids));
        let key = root.map_or_else(seccomp::mark_key, |root| root.key);
        let socket_key = self.pod.filter(|pod| pod.pins_sockets).map(|_| seccomp::new_socket_key());
        Setup {
            workdir: self.workdir.clone(),
            env: self.path_map().map_env(env),
            filter: self.allowlist(root),
            command_filter: self.command_filter(),
            mark_key: key,
            machine: Machine { memory_bytes: policy.memory.bytes(), cores: self.cores.clone() },
            forwarding_filter: seccomp::forwarding_filter(
                answers_sysinfo,
                answers_set_id,
                answers_chown,
                key,
                socket_key,
            ),
            socket_key,
            filter_without_listener: answers_set_id.then(|| seccomp::set_id_refusal(key)),
            limits: self.limits(),
            root: self.root.as_ref().map(|root| self.root_setup(root)),
        }
    }

    fn root_setup(&self, root: &RootUser) -> RootSetup {
        let policy = &self.settings.policy;
        // These paths do not show the image's files. The guest must not touch what is there instead.
        let mut covered = vec!["/dev", "/proc", "/sys"];
        covered.extend(policy.mounts.iter().map(|mount| mount.target.as_str()));
        if policy.workspace.is_some() {
            covered.push(&policy.workdir);
        }
        if policy.has_workspace_link() {
            covered.push(layout::WORKSPACE);
        }
        let is_shown = |path: &Path| !covered.iter().any(|folder| path.starts_with(folder));

        let mut folders = Vec::new();
        for (path, mode) in layout::private_folders_with_workdir(policy) {
            if is_shown(Path::new(path)) {
                folders.push((path.to_owned(), mode));
            }
        }
        let mut owners = if root.ids == RootIds::Range { root.owners.clone() } else { Vec::new() };
        owners
            .retain(|owner| is_shown(&Path::new("/").join(&*String::from_utf8_lossy(&owner.path))));
        RootSetup { ids: root.ids, folders, owners }
    }

    fn allowlist(&self, root: Option<RootParameters>) -> SeccompProgram {
        let variant = if self.own_kernel {
            Variant::Gvisor
        } else if self.pin_cores {
            Variant::PinnedCores
        } else {
            Variant::Plain
        };
        let bare = self.bare.as_ref().map(|bare| BareParameters {
            landlock_abi: bare.landlock_abi,
            guest_pid: bare.guest_pid,
            answers_sysinfo: self.settings.policy.own_sysinfo,
        });
        seccomp::allowlist(variant, bare, root)
    }

    fn limits(&self) -> Limits {
        let policy = &self.settings.policy;
        let has_watch = matches!(self.disk, Some(DiskControl::Watch | DiskControl::CapAndWatch));
        let watched_bytes = self.pod.map_or(policy.memory.bytes(), |pod| pod.watched_memory_bytes);
        Limits {
            max_processes: policy.processes,
            use_rlimit_nproc: self.limit_processes,
            rlimit_counts_keeper: self.keeper_joins_sandbox,
            threads_elsewhere: self.pod.map_or(0, |pod| pod.threads_elsewhere),
            memory_limit: self.watch_memory.then_some(watched_bytes),
            has_own_kernel: self.own_kernel,
            has_own_namespaces: self.boundary.own_namespaces,
            private_folders: self.private_folders.clone(),
            disk_watch: has_watch.then(|| DiskWatch { host_folders: self.writable_host_folders() }),
        }
    }

    /// The writable grants, as commands see them.
    fn writable_host_folders(&self) -> Vec<String> {
        let policy = &self.settings.policy;
        let path_map = self.path_map();
        let mounts = policy.mounts.iter().filter(|mount| !mount.readonly);
        let mut folders: Vec<String> =
            mounts.map(|mount| path_map.real_path(&mount.target)).collect();
        if policy.workspace.is_some() {
            folders.push(self.workdir.clone());
        }
        folders
    }

    fn command_filter(&self) -> Option<SeccompProgram> {
        let policy = &self.settings.policy;
        let is_watched = policy.storage == Storage::Disk && self.disk == Some(DiskControl::Watch);
        if is_watched || policy.has_size_watch {
            return Some(seccomp::denylist_without_allocation(&policy.deny_syscalls));
        }
        self.settings.command_filter.clone()
    }
}

impl PolicySettings {
    /// How long a call waits for a silent guest.
    pub(crate) fn stall_timeout(&self) -> Duration {
        self.policy.call_timeout.duration().max(MIN_STALL_TIMEOUT)
    }

    /// The largest download. A limit is needed because a sparse file costs the sandbox nothing,
    /// and could fill the host's disk.
    pub(crate) fn max_download_bytes(&self) -> u64 {
        let has_grants = self.policy.workspace.is_some() || !self.policy.mounts.is_empty();
        let disk = self.policy.max_workspace_bytes();
        if has_grants { disk.max(PackOptions::default().most_bytes) } else { disk }
    }
}
