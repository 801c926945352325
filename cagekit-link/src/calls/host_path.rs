//! The path at the host's end of an upload or a download.

use std::path::Path;

use cagekit_core::Result;
use cagekit_core::host::HostPath;
use cagekit_core::policy::ResolvedPolicy;

use crate::archive::host_error;

/// Follows a host path, unless it leaves a writable grant through a link that lies in that grant.
pub(crate) fn follow(policy: &ResolvedPolicy, what: &'static str, path: &Path) -> Result<HostPath> {
    let writable = policy.writable_grants().and_earlier();
    writable.follow_for_call(what, path, |error| host_error(path, &error))
}
