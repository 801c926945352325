//! The gVisor backend of cagekit: `runsc`, with no daemon and no root.
//!
//! `runsc` runs rootless for every caller, in namespaces whose root holds only the sandbox's files.
//! Code that broke out of gVisor would find itself there.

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
use cagekit_core::{Backend, Error, Result, Sandbox};
use cagekit_link::image::{ImageStore, UnpackedImage};
use cagekit_link::{GuardSupport, Options, layout};
use cagekit_stage::{Request, Wanted};

use runsc::Runsc;

const NAME: &str = "gvisor";

/// Starts sandboxes on gVisor's kernel.
#[derive(Clone, Default)]
pub struct Gvisor {
    images: Option<Arc<dyn ImageStore>>,
}

impl Gvisor {
    /// The backend. Without [`images`](Self::images) it refuses a policy that has an `image`.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes images from this store.
    #[must_use]
    pub fn images(self, store: impl ImageStore) -> Self {
        Self { images: Some(Arc::new(store)) }
    }

    /// The root file system, unless it is the host's system.
    async fn image(&self, policy: &ResolvedPolicy) -> Result<Option<UnpackedImage>> {
        let refusal = |cause, cure| Err(Error::config(cause, cure));
        match (&policy.image, &policy.rootfs, &self.images) {
            (Some(_), Some(_), _) => refusal("there is both an `image` and a `rootfs`", "give one"),
            (Some(_), None, Some(store)) => store.unpack(policy).await.map(Some),
            (Some(_), None, None) => refusal(
                "gVisor gets an `image` through Docker, which this build of cagekit does not have",
                "turn on the cargo feature `docker`, or unpack the image and set `rootfs`",
            ),
            (None, ..) if policy.build_script.is_some() => {
                refusal("`build_script` has no image to run in", "set `image`")
            }
            (None, folder, _) => {
                Ok(folder.clone().map(|root| UnpackedImage { root, env: Default::default() }))
            }
        }
    }
}

#[async_trait]
impl Backend for Gvisor {
    fn name(&self) -> &str {
        NAME
    }

    async fn start(&self, policy: &ResolvedPolicy) -> Result<Arc<dyn Sandbox>> {
        let mut options = Options::new(NAME, policy)?;
        let runsc = Runsc::find(policy).await?;
        let image = self.image(policy).await?;
        let folder = image.as_ref().map(|image| image.root.as_path());

        let mut request = Request::new(NAME, policy, plan::root(policy, &runsc, folder)?)?;
        request.run_runtime(runsc.command_line(), folder);
        request.limits = host_limits(policy, &runsc);
        let launched = request.launch().await?;

        options.enforcement = report::enforcement(policy, &runsc, &launched.applied);
        options.guard_support = GuardSupport::MountsAndLinks;
        if let Some(image) = &image {
            options.base_env = layout::base_env_in_image(&image.env);
        }
        (options.watch_memory, options.own_kernel, options.limit_processes) = (true, true, true);
        options.own_namespaces = true;
        launched.connect(options).await
    }
}

/// The guest keeps commands to the policy's limits, and the sandbox survives that. These are for
/// what gets past it, and so leave room for gVisor itself.
fn host_limits(policy: &ResolvedPolicy, runsc: &Runsc) -> Wanted {
    // On ptrace, gVisor may take a host thread for every pair of busy processes.
    let spare_threads = if runsc.is_from_2022() { 12_288 } else { 1024 };
    let memory = policy.memory.bytes();
    Wanted {
        memory: memory.saturating_add(memory / 16 + (128 << 20)),
        processes: policy.processes.saturating_mul(8).saturating_add(spare_threads).min(4_000_000),
        cpus: policy.cpus,
    }
}

impl fmt::Debug for Gvisor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gvisor").finish_non_exhaustive()
    }
}
