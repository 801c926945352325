//! The gVisor backend of cagekit: `runsc`, with no daemon and no root.
//!
//! [`Gvisor`] starts a sandbox on gVisor's own kernel, so the sandbox's system calls never reach
//! the host's kernel directly. Its root file system is a read-only view of the host's system
//! folders, the policy's `rootfs` folder, or an image from an [`ImageStore`]. If the sandbox's user is
//! root, gVisor puts a writable overlay on the image, and keeps the changes in one file on disk.
//!
//! `runsc` runs rootless for every caller, inside namespaces whose root holds only `runsc` and the
//! sandbox's files. Code that broke out of gVisor would still be confined by those namespaces.
//!
//! Most programs use this backend through the `cagekit` crate, which adds approval, the audit log
//! and the network gateway. [`Gvisor`] has an example of direct use.

#![cfg(target_os = "linux")]
#![forbid(unsafe_code)]

mod plan;
mod report;
mod runsc;
mod spec;

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use cagekit_core::policy::ResolvedPolicy;
use cagekit_core::{Backend, Error, Result, Sandbox, WorkspaceSharing};
use cagekit_guest::wire::RootIds;
use cagekit_link::image::ImageStore;
use cagekit_link::{GuardSupport, Options, RootUser, layout};
use cagekit_stage::{
    CgroupLimits, Request, check_owner_of_rootfs, choose_machine, root_image, with_backend_name,
};

use runsc::Runsc;

const NAME: &str = "gvisor";

/// The memory that gVisor itself may use is this much, and a sixteenth of the policy's limit.
const BASE_MEMORY_OVERHEAD: u64 = 128 << 20;

/// The cgroup allows this many host threads for each process that the policy allows.
const HOST_THREADS_PER_PROCESS: u32 = 8;
/// The cgroup allows this many more host threads for gVisor itself.
const SPARE_THREADS: u32 = 1024;
/// On its ptrace platform, gVisor may take a host thread for every pair of busy processes.
const SPARE_THREADS_ON_PTRACE: u32 = 12_288;
const MAX_HOST_THREADS: u32 = 4_000_000;

/// Starts sandboxes on gVisor's kernel.
///
/// `runsc` must be on `PATH`, unless the policy's `runsc` gives its path.
///
/// # Example
///
/// ```no_run
/// use cagekit_core::policy::Policy;
/// use cagekit_core::{Backend, Command, RunRequest};
/// use cagekit_gvisor::Gvisor;
///
/// # async fn example() -> cagekit_core::Result<()> {
/// let policy = Policy::default().resolve()?;
/// let sandbox = Gvisor::new().start(&policy).await?;
///
/// let output = sandbox.run(RunRequest::new(Command::new("echo hello"))).await?;
/// assert!(output.success());
/// sandbox.close().await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Default)]
pub struct Gvisor {
    images: Option<Arc<dyn ImageStore>>,
}

impl Gvisor {
    /// Makes the backend. Without [`images`](Self::images) it refuses a policy that has an `image`.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the store that supplies the policy's `image`.
    #[must_use]
    pub fn images(self, store: impl ImageStore) -> Self {
        Self { images: Some(Arc::new(store)) }
    }
}

#[async_trait]
impl Backend for Gvisor {
    fn name(&self) -> &str {
        NAME
    }

    async fn start(&self, policy: &ResolvedPolicy) -> Result<Arc<dyn Sandbox>> {
        let mut options = Options::new(NAME, policy)?;
        options.workdir.clone_from(&policy.workdir);
        if policy.copy_on_write && policy.user.is_root() {
            return Err(Error::config(
                "the gvisor backend cannot apply `copy_on_write` when `user` is `root`",
                "leave one of them out, or set `backend` to `landlock`",
            ));
        }
        if policy.shared_files.is_some() {
            options.workspace_sharing = WorkspaceSharing::Files;
        }
        let runsc = Runsc::find(policy).await?;
        let image = root_image(policy, self.images.as_deref()).await?;
        let image_folder = image.as_ref().map(|image| image.unpacked.root.as_path());

        let root = plan::root(policy, &runsc, image_folder)?;
        let machine = choose_machine(policy).map_err(|error| with_backend_name(NAME, error))?;
        let mut request = Request::new(NAME, policy, machine, root)?;
        request.run_runtime(runsc.command_line(policy)?);
        if policy.user.is_root() {
            check_owner_of_rootfs(policy)?;
            request.let_runtime_make_root();
        }
        if let Some(image) = &image {
            request.use_image(policy, image);
        }
        request.limits = cgroup_limits(policy, &runsc);
        let launched = request.launch().await?;

        options.enforcement = report::enforcement(policy, &runsc, &launched.applied);
        if let Some(image) = image {
            options.base_env = layout::base_env_of(policy.user, &image.unpacked.env);
            options.image_id = image.id;
            options.image_config = image.config;
            if policy.user.is_root() {
                // The users exist in gVisor's kernel, so they need no ids on the host.
                options.root = Some(RootUser { ids: RootIds::Range, owners: image.owners });
            }
        }
        options.watch_memory = true;
        options.limit_processes = true;
        options.own_kernel = true;
        options.boundary.own_namespaces = true;
        options.boundary.guard_support = GuardSupport::MountsAndLinks;
        launched.connect(options).await
    }
}

/// The limits of the cgroup that holds the whole sandbox, gVisor included.
///
/// The guest applies the policy's own limits to commands, and the sandbox survives when a command
/// reaches one. The cgroup is a backstop for what the guest misses, so its limits are higher.
fn cgroup_limits(policy: &ResolvedPolicy, runsc: &Runsc) -> CgroupLimits {
    let memory = policy.memory.bytes();
    let memory_overhead = memory / 16 + BASE_MEMORY_OVERHEAD;

    let spare_threads = if runsc.is_from_2022() { SPARE_THREADS_ON_PTRACE } else { SPARE_THREADS };
    let threads =
        policy.processes.saturating_mul(HOST_THREADS_PER_PROCESS).saturating_add(spare_threads);

    CgroupLimits {
        memory: memory.saturating_add(memory_overhead),
        processes: threads.min(MAX_HOST_THREADS),
        cpus: policy.cpus,
    }
}

impl fmt::Debug for Gvisor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gvisor").finish_non_exhaustive()
    }
}
