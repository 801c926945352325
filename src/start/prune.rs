//! Removes what no sandbox needs any more.

use cagekit_core::Result;

use super::backends::BACKENDS;

/// Removes what killed processes left behind, and the cached images and unpacked snapshots
/// that are not in use.
///
/// It returns a short description of each thing that it removed. It never removes a snapshot, or
/// anything whose owner is still running. `docker_host` means the same as the policy key.
///
/// ```no_run
/// # async fn example() -> cagekit::Result<()> {
/// for removed in cagekit::prune(None).await? {
///     println!("removed {removed}");
/// }
/// # Ok(()) }
/// ```
pub async fn prune(docker_host: Option<&str>) -> Result<Vec<String>> {
    let mut removed = Vec::new();
    // Docker's prune includes this one.
    #[cfg(all(feature = "image", not(feature = "docker")))]
    removed.extend(cagekit_image::prune()?);
    for layer in cagekit_snapshot::Layer::remove_unused() {
        removed.push(format!("the shared copy of a snapshot's files in {}", layer.display()));
    }
    for backend in BACKENDS {
        if let Some(implementation) = &backend.implementation
            && let Some(prune) = implementation.prune
        {
            removed.extend(prune(docker_host).await?);
        }
    }
    Ok(removed)
}
