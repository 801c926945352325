//! The Landlock backend of cagekit: Landlock and seccomp, with no daemon and no root.

#![cfg(target_os = "linux")]
#![forbid(unsafe_code)]

mod bare;
mod plan;
mod report;

use std::sync::Arc;

use async_trait::async_trait;
use cagekit_core::policy::{LandlockMode, ResolvedPolicy};
use cagekit_core::{Backend, Error, Result, Sandbox};
use cagekit_link::{GuardSupport, Options};
use cagekit_stage::{Launched, Request, Root};
pub use cagekit_stage::{prune, warm_up};

const NAME: &str = "landlock";

/// Starts sandboxes on this machine's own kernel, with a read-only view of its system folders.
#[derive(Debug, Clone, Copy)]
pub struct Landlock {
    newest_abi: u8,
}

impl Default for Landlock {
    fn default() -> Self {
        Self::new()
    }
}

impl Landlock {
    /// The backend.
    pub fn new() -> Self {
        Self { newest_abi: u8::MAX }
    }

    /// Uses nothing of a later ABI, to test what an older kernel does. `enforcement` shows it.
    #[must_use]
    pub fn up_to_abi(self, newest_abi: u8) -> Self {
        Self { newest_abi }
    }

    async fn launch(self, policy: &ResolvedPolicy, root: Root) -> Result<Launched> {
        let mut request = Request::new(NAME, policy, root)?;
        request.use_landlock_up_to(self.newest_abi);
        request.launch().await
    }

    /// Why this host gives no namespaces, if that is what `error` means.
    async fn refusal(self, policy: &ResolvedPolicy, error: &Error) -> Option<String> {
        let refusal = cagekit_stage::refusal_of_namespaces;
        match error {
            // Root opens its grants first, and a container refuses that already.
            Error::Config { .. } => {
                let mut root = plan::root(policy).ok()?;
                root.forget_grants();
                refusal(&self.launch(policy, root).await.err()?)
            }
            _ => refusal(error),
        }
    }
}

#[async_trait]
impl Backend for Landlock {
    fn name(&self) -> &str {
        NAME
    }

    async fn start(&self, policy: &ResolvedPolicy) -> Result<Arc<dyn Sandbox>> {
        let bare = async |why: &str| {
            let started = bare::start(*self, policy, why).await;
            started.map_err(|error| cagekit_stage::for_backend(NAME, error))
        };
        if policy.landlock_mode == LandlockMode::Bare {
            return bare("`landlock_mode` asks for it").await;
        }
        let mut options = Options::new(NAME, policy)?;
        let launching = self.launch(policy, plan::root(policy)?);
        match tokio::join!(biased; launching, async { Options::warm_up() }).0 {
            Ok(launched) => {
                options.enforcement = report::enforcement(policy, &launched.applied);
                options.guard_support = GuardSupport::MountsAndLinks;
                options.own_namespaces = true;
                connect(launched, options).await
            }
            Err(error) if policy.landlock_mode == LandlockMode::Namespaced => Err(error),
            Err(error) => bare(&self.refusal(policy, &error).await.ok_or(error)?).await,
        }
    }
}

/// The guest stands in for each cgroup that the launch could not make.
async fn connect(launched: Launched, mut options: Options) -> Result<Arc<dyn Sandbox>> {
    options.watch_memory = launched.applied.limits.memory.is_err();
    options.limit_processes = launched.applied.limits.processes.is_err();
    options.pin_cores = launched.applied.cores.is_some();
    launched.connect(options).await
}
