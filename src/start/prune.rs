//! Clears away what no sandbox needs.

use cagekit_core::Result;

/// Removes what killed processes left, and cached images that are not in use. Gives a few words on
/// each thing that it removed. It leaves snapshots alone, and whatever has a live owner.
///
/// `docker_host` is as in a policy.
#[cfg_attr(not(feature = "docker"), expect(unused_variables))]
pub async fn prune(docker_host: Option<&str>) -> Result<Vec<String>> {
    #[allow(unused_mut, reason = "it depends on the features")]
    let mut removed = Vec::new();
    #[cfg(all(feature = "landlock", target_os = "linux"))]
    removed.extend(cagekit_landlock::prune());
    #[cfg(feature = "docker")]
    removed.extend(cagekit_docker::prune(docker_host).await?);
    Ok(removed)
}
