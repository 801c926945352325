//! The Landlock backend of cagekit: Landlock and seccomp, with no daemon and no root.
//!
//! [`Landlock`] starts a sandbox on the host's own kernel, in one of two modes:
//!
//! - **With namespaces**, the sandbox gets its own root file system, processes and network. It sees
//!   the host's system folders or an image, and the host paths that the policy grants. With an
//!   image, its user can be root.
//! - **Bare mode** is for hosts that refuse user namespaces. The sandbox shares the host's
//!   namespaces, and is confined by Landlock, seccomp and a broker process.
//!
//! The backend tries namespaces first and falls back to bare mode, unless the policy's
//! `landlock_mode` chooses one. The sandbox's `enforcement` report says what is in place.
//!
//! Most programs use this backend through the `cagekit` crate, which adds approval, the audit log
//! and the network gateway. [`Landlock`] has an example of direct use.

#![cfg(target_os = "linux")]
#![forbid(unsafe_code)]

mod bare;
mod plan;
mod report;
mod sysfs;

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use cagekit_core::policy::{LandlockMode, ResolvedPolicy};
use cagekit_core::{Backend, Error, Result, Sandbox, WorkspaceSharing};
use cagekit_link::image::{ImageStore, PreparedImage};
use cagekit_link::{GuardSupport, Options, RootUser, layout};
use cagekit_stage::{
    Launched, OwnersLayer, Request, RootIdentity, check_owner_of_rootfs, choose_machine,
    namespace_refusal_cause, root_image, with_backend_name,
};
pub use cagekit_stage::{prune, warm_up};

use crate::plan::System;

const NAME: &str = "landlock";

/// Starts sandboxes on this machine's own kernel, with a read-only view of its system folders.
///
/// # Example
///
/// ```no_run
/// use cagekit_core::policy::Policy;
/// use cagekit_core::{Backend, Command, RunRequest};
/// use cagekit_landlock::Landlock;
///
/// # async fn example() -> cagekit_core::Result<()> {
/// let policy = Policy::default().resolve()?;
/// let sandbox = Landlock::new().start(&policy).await?;
///
/// let output = sandbox.run(RunRequest::new(Command::new("echo hello"))).await?;
/// assert!(output.success());
/// sandbox.close().await?;
/// # Ok(())
/// # }
/// ```
#[derive(Debug, Clone, Copy)]
pub struct Landlock {
    max_landlock_abi: u8,
}

impl Default for Landlock {
    fn default() -> Self {
        Self::new()
    }
}

impl Landlock {
    /// Makes the backend, which uses the newest Landlock ABI that the kernel has.
    pub fn new() -> Self {
        Self { max_landlock_abi: u8::MAX }
    }

    /// Stops the backend from using any feature of a Landlock ABI later than `max_landlock_abi`, to
    /// test what happens on an older kernel. The `enforcement` report shows the ABI in use.
    #[must_use]
    pub fn up_to_abi(self, max_landlock_abi: u8) -> Self {
        Self { max_landlock_abi }
    }

    /// Returns this backend with a store that supplies the policy's `image`. Without one, the backend
    /// takes only a `rootfs`.
    pub fn images(self, store: impl ImageStore) -> LandlockWithImages {
        LandlockWithImages { backend: self, images: Arc::new(store) }
    }

    async fn start_with(
        self,
        policy: &ResolvedPolicy,
        images: Option<&dyn ImageStore>,
    ) -> Result<Arc<dyn Sandbox>> {
        if policy.landlock_mode == LandlockMode::Bare {
            return self.start_bare(policy, "`landlock_mode` asks for it").await;
        }

        let mut options = Options::new(NAME, policy)?;
        options.workdir.clone_from(&policy.workdir);
        let mut image = root_image(policy, images).await?;
        let identity = choose_root_identity(policy).await?;
        let mut owners_layer = None;
        if let (Some(image), Some(identity)) = (&mut image, &identity) {
            let layer = OwnersLayer::take_from(image, identity, policy).await;
            owners_layer = layer.map_err(|error| with_backend_name(NAME, error))?;
        }
        let launching = self.launch(policy, image.as_ref(), identity.as_ref(), owners_layer);
        // The seccomp filter is compiled while the launch runs on another thread.
        let (result, ()) = tokio::join!(biased; launching, async { Options::warm_up() });

        let launched = match result {
            Ok(launched) => launched,
            Err(error) if policy.landlock_mode == LandlockMode::Namespaced => return Err(error),
            Err(error) => match self.namespace_refusal(policy, &error).await {
                Some(reason) => return self.start_bare(policy, &reason).await,
                None => return Err(error),
            },
        };
        options.enforcement = report::enforcement(policy, &launched.applied, identity.as_ref());
        options.boundary.guard_support = GuardSupport::MountsAndLinks;
        options.boundary.own_namespaces = true;
        if policy.shared_files.is_some() {
            options.workspace_sharing = WorkspaceSharing::FilesAndForks;
        }
        if let Some(image) = image {
            options.base_env = layout::base_env_of(policy.user, &image.unpacked.env);
            options.image_id = image.id;
            options.image_config = image.config;
            options.root =
                identity.map(|identity| RootUser { ids: identity.ids(), owners: image.owners });
        }
        connect(launched, options).await
    }

    async fn launch(
        self,
        policy: &ResolvedPolicy,
        image: Option<&PreparedImage>,
        identity: Option<&RootIdentity>,
        owners_layer: Option<OwnersLayer>,
    ) -> Result<Launched> {
        let system = match (image, identity) {
            (None, _) => System::Host,
            (Some(image), None) => System::Image(&image.unpacked.root),
            (Some(image), Some(identity)) => System::Writable(&image.unpacked.root, identity.ids()),
        };
        let machine = choose_machine(policy).map_err(|error| with_backend_name(NAME, error))?;
        let root = plan::root(policy, &machine, system)?;
        let mut request = Request::new(NAME, policy, machine, root)?;
        if let Some(image) = image {
            request.use_image(policy, image);
        }
        if let Some(identity) = identity {
            request.make_root(identity);
        }
        if let Some(layer) = owners_layer {
            request.use_owners_layer(layer);
        }
        request.use_landlock_up_to(self.max_landlock_abi);
        request.launch().await
    }

    /// If the launch failed with `error` because this host refuses namespaces, returns the cause.
    async fn namespace_refusal(self, policy: &ResolvedPolicy, error: &Error) -> Option<String> {
        if !matches!(error, Error::Config { .. }) {
            return namespace_refusal_cause(error);
        }
        // For a root caller, the stage opens the grants before it makes the namespaces. A container
        // refuses that step too, which looks like a bad grant. A launch without grants tells the
        // two apart.
        self.try_namespaces(policy).await
    }

    /// Launches a sandbox without grants. If this host refuses its namespaces, returns the cause.
    async fn try_namespaces(self, policy: &ResolvedPolicy) -> Option<String> {
        let machine = choose_machine(policy).ok()?;
        let mut root = plan::root(policy, &machine, System::Host).ok()?;
        root.clear_grants();
        let launching = async {
            let mut request = Request::new(NAME, policy, machine, root)?;
            request.use_landlock_up_to(self.max_landlock_abi);
            request.launch().await
        };
        let error_without_grants = launching.await.err()?;
        namespace_refusal_cause(&error_without_grants)
    }

    async fn start_bare(self, policy: &ResolvedPolicy, reason: &str) -> Result<Arc<dyn Sandbox>> {
        bare::start(self, policy, reason).await.map_err(|error| with_backend_name(NAME, error))
    }
}

#[async_trait]
impl Backend for Landlock {
    fn name(&self) -> &str {
        NAME
    }

    async fn would_use_bare_mode(&self, policy: &ResolvedPolicy) -> bool {
        match policy.landlock_mode {
            LandlockMode::Bare => true,
            LandlockMode::Namespaced => false,
            _ => self.try_namespaces(policy).await.is_some(),
        }
    }

    async fn start(&self, policy: &ResolvedPolicy) -> Result<Arc<dyn Sandbox>> {
        self.start_with(policy, None).await
    }
}

/// The [`Landlock`] backend with a store of images, as [`Landlock::images`] returns it.
#[derive(Clone)]
pub struct LandlockWithImages {
    backend: Landlock,
    images: Arc<dyn ImageStore>,
}

#[async_trait]
impl Backend for LandlockWithImages {
    fn name(&self) -> &str {
        NAME
    }

    async fn would_use_bare_mode(&self, policy: &ResolvedPolicy) -> bool {
        self.backend.would_use_bare_mode(policy).await
    }

    async fn start(&self, policy: &ResolvedPolicy) -> Result<Arc<dyn Sandbox>> {
        self.backend.start_with(policy, Some(&*self.images)).await
    }
}

impl fmt::Debug for LandlockWithImages {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LandlockWithImages").field("backend", &self.backend).finish_non_exhaustive()
    }
}

/// Chooses the host ids of a sandbox whose user is root. Returns `None` for the ordinary user.
async fn choose_root_identity(policy: &ResolvedPolicy) -> Result<Option<RootIdentity>> {
    if !policy.user.is_root() {
        return Ok(None);
    }
    check_owner_of_rootfs(policy)?;
    let identity = RootIdentity::choose(policy).await;
    identity.map(Some).map_err(|error| with_backend_name(NAME, error))
}

/// Connects to the guest, and tells it to apply each limit that no cgroup enforces.
async fn connect(launched: Launched, mut options: Options) -> Result<Arc<dyn Sandbox>> {
    options.watch_memory = launched.applied.limits.memory.is_err();
    options.limit_processes = launched.applied.limits.processes.is_err();
    options.keeper_joins_sandbox = launched.applied.keeper_joins_sandbox;
    options.pin_cores = launched.applied.pinned_cores.is_some();
    launched.connect(options).await
}
