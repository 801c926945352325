//! The parts of an enforcement report that come from the stage alone.

use cagekit_core::Status;
use cagekit_core::policy::{ResolvedPolicy, Size};
use cagekit_link::layout;

use crate::Applied;

/// How far `cpus` holds.
pub fn cpus(policy: &ResolvedPolicy, applied: &Applied) -> Status {
    match (policy.cpus, &applied.limits.cpus, applied.cores) {
        (Some(cpus), Ok(version), _) => Status::enforced(format!("{cpus} by cgroup {version}")),
        (Some(_), Err(why), Some(cores)) => {
            Status::approximate(format!("kept on {cores} of the host's cores, since {why}"))
        }
        _ => Status::absent("`cpus` is not set"),
    }
}

/// How far `disk` holds.
pub fn disk(policy: &ResolvedPolicy) -> Status {
    let size = Size::from_bytes(layout::private_bytes(policy));
    let capped = format!("{size} of tmpfs for all private folders");
    if policy.workspace.is_some() || policy.mounts.iter().any(|mount| !mount.readonly) {
        Status::approximate(format!("{capped}; writable host folders are not capped"))
    } else {
        Status::enforced(capped)
    }
}
