//! Resolves the host path of an upload or a download.

use std::path::Path;

use cagekit_core::Result;
use cagekit_core::host::HostPath;
use cagekit_core::policy::ResolvedPolicy;

use super::archive::host_error;

/// Resolves the symlinks in a host path. `description` names the path in errors.
///
/// Fails if the path leaves a writable grant through a symlink inside that grant, because a sandbox
/// could have planted the symlink.
pub(super) fn resolve_host_path(
    policy: &ResolvedPolicy,
    description: &'static str,
    path: &Path,
) -> Result<HostPath> {
    let writable_grants = policy.writable_grants().and_earlier();
    writable_grants.follow_for_call(description, path, |error| host_error(path, &error))
}
