//! Images, for a backend that takes its root from a folder.

use std::collections::BTreeMap;
use std::path::PathBuf;

use async_trait::async_trait;
use cagekit_core::Result;
use cagekit_core::policy::ResolvedPolicy;

/// An image as a folder on this machine.
#[derive(Debug, Clone)]
pub struct UnpackedImage {
    /// The root of its files. It is canonical, and any user may enter it.
    pub root: PathBuf,
    /// The variables that the image sets.
    pub env: BTreeMap<String, String>,
}

/// Where images come from.
#[async_trait]
pub trait ImageStore: Send + Sync + 'static {
    /// The policy's `image` after its `build_script`, unpacked if that has not been done yet.
    async fn unpack(&self, policy: &ResolvedPolicy) -> Result<UnpackedImage>;
}
