//! The paths at the two ends of an upload or a download.

use std::path::{Component, Path, PathBuf};

use cagekit_core::host::HostPath;
use cagekit_core::policy::ResolvedPolicy;
use cagekit_core::{Result, Sandbox};

use crate::archive::host_error;
use crate::layout;
use crate::sandbox::LinkedSandbox;

/// Follows a host path, unless it leaves a writable grant through a link that lies in that grant.
pub(crate) fn follow(policy: &ResolvedPolicy, what: &'static str, path: &Path) -> Result<HostPath> {
    let writable = policy.writable_grants().and_earlier();
    writable.follow_for_call(what, path, |error| host_error(path, &error))
}

/// A path inside as the policy spells it: absolute, with no `..`, and with the workspace in its
/// usual place.
pub(crate) fn usual_path(sandbox: &LinkedSandbox, path: &str) -> PathBuf {
    let mut normal = PathBuf::new();
    for part in Path::new(sandbox.workdir()).join(path).components() {
        if part == Component::ParentDir {
            normal.pop();
        } else {
            normal.push(part);
        }
    }
    match normal.strip_prefix(sandbox.workdir()) {
        Ok(rest) => Path::new(layout::WORKSPACE).join(rest),
        Err(_) => normal,
    }
}
