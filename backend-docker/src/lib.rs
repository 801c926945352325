//! The Docker backend of cagekit: any Linux image, with nothing installed in it.
//!
//! The guest goes into one thin layer over the image, and runs as a container's first process with
//! the stream on its standard input and output. No call goes through `docker exec`.
//!
//! The daemon may be Docker's or Podman's. `spec` describes the container to the first, and `podman`
//! to the second.

#![forbid(unsafe_code)]

mod container;
mod daemon;
mod errors;
mod image;
mod launch;
mod podman;
mod prune;
mod spec;

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use cagekit_core::policy::ResolvedPolicy;
use cagekit_core::{Backend, Progress, ProgressListener, Result, Sandbox};
use cagekit_link::Options;
use cagekit_link::image::{ImageStore, UnpackedImage};

use container::sweep;
use daemon::Daemon;
use image::unpack;
pub use prune::prune;

const NAME: &str = "docker";

/// Starts sandboxes as containers, and unpacks images for other backends.
#[derive(Clone, Default)]
pub struct Docker {
    listener: Option<ProgressListener>,
}

impl Docker {
    /// The backend.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reports pulls, builds and unpacking.
    #[must_use]
    pub fn on_progress(self, listener: Option<ProgressListener>) -> Self {
        Self { listener }
    }

    fn tell(&self, progress: &Progress) {
        if let Some(listener) = &self.listener {
            listener(progress);
        }
    }
}

impl fmt::Debug for Docker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Docker").finish_non_exhaustive()
    }
}

#[async_trait]
impl Backend for Docker {
    fn name(&self) -> &str {
        NAME
    }

    async fn start(&self, policy: &ResolvedPolicy) -> Result<Arc<dyn Sandbox>> {
        let options = Options::new(NAME, policy)?;
        let daemon = Daemon::reach(policy).await?;
        let launch = Box::pin(launch::launch(self, &daemon, policy, options));
        tokio::join!(launch, sweep::sweep_if_due(&daemon)).0
    }
}

#[async_trait]
impl ImageStore for Docker {
    async fn unpack(&self, policy: &ResolvedPolicy) -> Result<UnpackedImage> {
        unpack::unpack(self, policy).await
    }
}

/// A name for whatever is made from exactly these parts.
fn cache_key(parts: &[&str]) -> String {
    let mut hasher = blake3::Hasher::new();
    for part in parts {
        hasher.update(&(part.len() as u64).to_le_bytes()).update(part.as_bytes());
    }
    hasher.finalize().to_hex()[..32].to_owned()
}
