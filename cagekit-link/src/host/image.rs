//! Container images, for a backend that takes its root file system from a host folder.

use std::collections::BTreeMap;
use std::path::PathBuf;

use async_trait::async_trait;
use cagekit_core::Result;
use cagekit_core::policy::ResolvedPolicy;

/// An image that has been unpacked to a folder on the host.
#[derive(Debug, Clone)]
pub struct UnpackedImage {
    /// The folder that holds the image's files. The path is canonical, and any user may enter it.
    pub root: PathBuf,
    /// The environment variables that the image sets.
    pub env: BTreeMap<String, String>,
}

/// A source of unpacked images.
///
/// # Example
///
/// A store that has only one image, which is unpacked already:
///
/// ```
/// use std::collections::BTreeMap;
///
/// use async_trait::async_trait;
/// use cagekit_core::policy::ResolvedPolicy;
/// use cagekit_core::{Error, Result};
/// use cagekit_link::image::{ImageStore, UnpackedImage};
///
/// struct DebianOnly;
///
/// #[async_trait]
/// impl ImageStore for DebianOnly {
///     async fn unpack(&self, policy: &ResolvedPolicy) -> Result<UnpackedImage> {
///         if policy.image.as_deref() != Some("debian") || policy.build_script.is_some() {
///             return Err(Error::config("this store has only plain `debian`", "use that image"));
///         }
///         Ok(UnpackedImage { root: "/srv/images/debian".into(), env: BTreeMap::new() })
///     }
/// }
/// ```
#[async_trait]
pub trait ImageStore: Send + Sync + 'static {
    /// Returns the policy's `image` with its `build_script` applied. The image is unpacked if that
    /// has not been done yet.
    async fn unpack(&self, policy: &ResolvedPolicy) -> Result<UnpackedImage>;
}
